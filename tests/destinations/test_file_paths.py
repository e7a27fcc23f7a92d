from pathlib import Path

import pytest

from cronload.core.errors import CronloadError
from cronload.destinations.files import Files
from tests.destinations.test_files import folder, numbered


def test_a_runners_disk_is_refused_unless_it_is_committed(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    for options in ({}, {"commit": False}, {"mode": "replace"}):
        with pytest.raises(CronloadError, match=r"thrown away.*s3://.*commit=True"):
            folder(**options).cursor()
    assert folder(commit=True).cursor() is None and folder(mode="replace", commit=False).cursor() is None
    assert (Files("./data/x/", commit=True).committed_path, Files("data/x").committed_path) == ("data/x", None)


@pytest.mark.parametrize(
    ("path", "options", "said"),
    [
        ("", {}, "takes the path"),
        ("gs://bucket/x", {}, "no other URL"),
        ("out.xlsx", {}, "cannot be written"),
        ("out.csv", {"mode": "append"}, "replaced whole"),
        ("out.csv", {"partition_by": "a"}, "no partitions"),
        ("out", {"mode": "merge"}, "append, replace"),
        ("out", {"format": "orc"}, "parquet, avro"),
        ("../out", {"commit": True}, "inside the repository"),
        ("s3://bucket/x", {"commit": True}, "inside the repository"),
    ],
)
def test_bad_options_are_named(path, options, said):
    with pytest.raises(CronloadError, match=said):
        Files(path, **options)


def test_dots_do_not_make_every_path_a_file():
    assert {Files(path).load_mode() for path in ("lake/v1.2", "s3://my.bucket", "a.b/", ".data")} == {"append"}


def test_a_file_in_the_way_is_named():
    Path("out").write_text("mine")
    with pytest.raises(CronloadError, match="Not a directory"):
        folder().load(numbered(1))
    with pytest.raises(CronloadError, match="not a folder"):
        Files("out/x").probe()


@pytest.mark.slow
def test_s3_refusals_name_the_fix(s3, monkeypatch):
    with pytest.raises(CronloadError, match=r"NoSuchBucket\. Create the bucket"):
        Files("s3://absent/x").probe()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-key")
    with pytest.raises(CronloadError, match=r"SignatureDoesNotMatch\. Check AWS_ACCESS_KEY_ID"):
        Files(s3.new_url()).probe()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(CronloadError, match="AWS_ACCESS_KEY_ID is not set"):
        Files(s3.new_url()).probe()
