import bz2
import gzip
import io
import json
import re
import zipfile

import pyarrow as pa
import pytest

from cronload.core.errors import CronloadError
from cronload.core.secrets import secret
from cronload.sources.files import Files
from tests.sources.files.reading import Read, read, refusal, write
from tests.sources.files.test_typed_formats import parquet
from tests.support.s3 import s3_server
from tests.support.servers import ROOT
from tests.support.web import Response, serve


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(b"a\n1\n") + gzip.compress(b"2\n")),
        ("T.JSONL.zst", pa.compress(b'{"a":1}\n{"a":2}', "zstd", asbytes=True)),
        ("t.bz2", bz2.compress(b'[{"a":1},{"a":2}]')),
        ("t.zip", zipped({"1.csv": "a\n1", "2.json.gz": gzip.compress(b'{"a":2}'), "__MACOSX/1.csv": "", "x.md": ""})),
        ("export", parquet(pa.table({"a": [1, 2]}))),
    ],
)
def test_packed_and_unnamed_files(name, content):
    result = read(content, name)
    assert result.column("a") == [1, 2] and not list(result.folder.iterdir())


def test_an_archive_that_is_cut_short_is_refused():
    text = json.dumps([{"a": n} for n in range(999)]).encode()
    for content in (gzip.compress(text), pa.compress(text, "zstd", asbytes=True), zipped({"t.json": text})):
        assert "cut short" in refusal(content[:-30], "t.json")
    assert "b.csv: Line 2" in refusal(zipped({"a.csv": "a\n1", "b.csv": "a,b\n1,2,3\n4,5"}), "t.zip")


def test_folders_and_globs_skip_bookkeeping_and_keep_natural_order(tmp_path):
    for name in ("10.csv", "2.csv", "more/11.csv", "_old/5.csv", ".6.csv", "~$7.csv", "README.md"):
        write(tmp_path / "[in]" / name, "a\n" + re.sub(r"\D", "", name))
    assert Read(tmp_path / "[in]").column("a") == [2, 10, 11]
    assert Read(f"{tmp_path}/*/*.csv").column("a") == [2, 10]
    assert Read(tmp_path / "[in]/_old/5.csv").column("a") == [5]


def test_small_files_are_joined_and_keep_their_spelling(tmp_path):
    for n in range(50):
        write(tmp_path / f"{n}.csv", f"id;day\n{n};0102{2000 + n}\n")
    result = Read(tmp_path, date_format="%d%m%Y")
    assert len(result.batches) == 1 and result.types == {"id": "integer", "day": "date"}


def test_partition_folders_become_columns(tmp_path):
    write(tmp_path / "year=2030/city=A%2FB/1.parquet", parquet(pa.table({"a": [1]})))
    write(tmp_path / "year=2031/city=__HIVE_DEFAULT_PARTITION__/1.jsonl", '{"a": 2}')
    assert Read(tmp_path).rows == [{"a": 1, "year": 2030, "city": "A/B"}, {"a": 2, "year": 2031, "city": None}]
    write(tmp_path / "year=2032/city=Marker/1.jsonl", "{")
    with pytest.raises(CronloadError, match=r"year=\*/city=\*/1.jsonl: Line 1"):
        Read(tmp_path)


def test_nothing_matching_is_an_error_unless_incremental(tmp_path):
    with pytest.raises(CronloadError, match="No file matches"):
        Read(tmp_path / "*.csv")
    assert Read(tmp_path / "*.csv", incremental=True).rows == []


def test_a_url_is_asked_by_etag_and_its_secret_is_kept(monkeypatch):
    def answer(request):
        if request.headers["If-None-Match"] == '"1"':
            return Response(status=304)
        return Response("a;b\n1;2\n", headers={"ETag": '"1"'})

    with serve(answer) as server:
        monkeypatch.setenv("FILE_URL", f"{server.url}/Marker123?key=Marker456")
        Files(secret("FILE_URL")).probe()
        first = Read(secret("FILE_URL"), incremental=True)
        assert first.rows == [{"a": 1, "b": 2}] and "Marker" not in str(first.state)
        assert Read(secret("FILE_URL"), first.state, incremental=True).state == first.state
        assert server.requests[-1].status == 304
        server.handler = lambda request: Response(status=404)
        with pytest.raises(CronloadError, match=r"^secret\('FILE_URL'\) answered 404"):
            Read(secret("FILE_URL"))


@pytest.mark.slow
def test_s3(monkeypatch):
    with s3_server() as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        url = s3.new_url()
        s3.put(f"{url}/k=1/a.csv.gz", gzip.compress(b"a\n1\n"))
        s3.put(f"{url}/b.csv", b"a\n2\n")
        s3.put(f"{url}/_c.csv", b"a\n9\n")
        assert Read(f"{url}/b.csv").rows == Read(f"{url}/*.csv").rows == [{"a": 2}]
        assert Read(f"{url}/**/*.gz").rows == [{"a": 1, "k": 1}]
        first = Read(url, incremental=True)
        assert first.column("a") == [2, 1] and all(entry[0] for entry in first.state["files"].values())
        s3.put(f"{url}/b.csv", b"a\n2\n3\n")
        assert Read(url, first.state, incremental=True).column("a") == [3]
        with pytest.raises(CronloadError, match="No file matches"):
            Read(f"{url}/none.csv")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(CronloadError, match="cannot be read"):
            Read(url, incremental=True)


def test_the_examples_in_the_docs_run(project):
    project.write("data/orders-1.csv", "id;ordered;total;zip\n1;01/02/2030;NA;00420\n")
    for page in ("files", "types"):
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)):
            project.pipeline(code, f"{page}_{number}")
    project.run()
    assert project.query("select id, ordered from orders") == [(1, "2030-02-01")]
    assert project.query("select id, zip from typed_orders") == [("1", "00420")]
