import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.core.contracts import Traits
from cronload.core.errors import CronloadError
from cronload.destinations.files import Files, index, partitions, parts
from cronload.destinations.files.bucket import Bucket
from cronload.destinations.files.manifest import NAME
from cronload.destinations.files.stores import Disk
from cronload.testing import Subject
from tests.destinations.readers import from_disk, from_s3
from tests.support.parts import rows, scratch

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
REREADS = Traits(("id",), "at", rereads=True)


def folder(path="out", format="jsonl", **options):
    return Subject(Files(path, format=format, **options), lambda: from_disk(Path(path), format), pipeline="main")


def numbered(*ids, **columns):
    return [{"id": number, **columns} for number in ids]


def names(path="out"):
    return sorted(str(file.relative_to(path)) for file in Path(path).rglob("*") if file.is_file())


def manifest():
    return json.loads(Path("out", NAME).read_text())


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def anywhere(request):
    """Makes a new folder on each call."""

    def make(**options):
        if request.param == "disk":
            return folder(scratch(), **options)
        s3 = request.getfixturevalue("s3")
        url = s3.new_url()
        return Subject(Files(url, format="jsonl", **options), lambda: from_s3(s3, url, "jsonl"))

    return make


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_run_killed_at_any_step_leaves_each_row_once_after_a_rerun(anywhere, mode, monkeypatch):
    monkeypatch.setattr(parts, "MERGE_FILES", 2)
    options = {"traits": REREADS, "next_rereads_from": NOON}
    for last_step in count():
        out, steps = anywhere(mode=mode, partition_by="part"), count()
        for number in (1, 2):
            out.load(numbered(number, at=NOON, part="a"), **options)
        before, new = out.cursor(), numbered(3, at=NOON, part="a") + numbered(4, at=NOON, part="b")

        def mortal(method, steps=steps, last_step=last_step):
            def call(*arguments):
                if next(steps) >= last_step:
                    raise Killed
                return method(*arguments)

            return call

        with monkeypatch.context() as patch:
            for store, name in ((store, name) for store in (Disk, Bucket) for name in ("swap", "publish", "remove")):
                patch.setattr(store, name, mortal(getattr(store, name)))
            try:
                out.load(new, **options)
                break
            except Killed:
                pass
        if out.cursor() == before:
            out.load(new, **options)
        assert out.ids() == out.after([1, 2], [3, 4])
    assert last_step > 5


def test_a_run_that_starts_its_commit_later_wins_whole(anywhere, monkeypatch):
    out = anywhere()
    out.load(numbered(1))
    for store in (Disk, Bucket):

        def publish(self, file, name, original=store.publish):
            if name.startswith("part") and not interrupted:
                interrupted.append(name)
                out.load(numbered(3))
            original(self, file, name)

        monkeypatch.setattr(store, "publish", publish)
    interrupted = []
    with pytest.raises(CronloadError, match="Another run"):
        out.load(numbered(2))
    assert out.ids() == [1, 3]


def test_racing_runs_leave_the_rows_of_those_that_succeeded(anywhere):
    out, succeeded = anywhere(), []

    def run(first):
        for number in range(first, first + 8):
            try:
                out.load(numbered(number))
                succeeded.append(number)
            except CronloadError:
                pass

    threads = [threading.Thread(target=run, args=(first,)) for first in (0, 100, 200)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert succeeded
    assert out.ids() == sorted(succeeded)


def test_a_commit_whose_answer_is_lost_keeps_its_files(monkeypatch):
    out, swap = folder(), Disk.swap

    def lose_the_answer(self, name, version, content):
        version = swap(self, name, version, content)
        if json.loads(content)["files"]:
            raise CronloadError("No answer.")
        return version

    monkeypatch.setattr(Disk, "swap", lose_the_answer)
    with pytest.raises(CronloadError):
        out.load(numbered(1))
    assert out.cursor() and out.ids() == [1]


def test_other_peoples_files_and_nested_loads_stay():
    inner, outer = folder("out/inner"), folder(mode="replace")
    inner.load(numbered(7))
    Path("out/part-1.jsonl").write_text('{"id": 8}\n')
    outer.load(numbered(1))
    outer.load(numbered(2), drop=True)
    assert outer.ids() == [2, 7, 8]


def test_a_folder_has_one_owner():
    first, second = folder(), folder()
    second.pipeline = "other"
    first.load(numbered(1))
    with pytest.raises(CronloadError, match="belongs to the load 'suite' of the pipeline 'main'"):
        second.load(numbered(2), complete=True)
    assert first.ids() == [1]
    second.load(numbered(2), drop=True)
    assert second.ids() == [2]


def test_with_no_mode_whole_reads_replace_and_incremental_ones_append():
    out = folder()
    out.load(numbered(1), complete=True)
    out.load(numbered(1, 2), complete=True)
    assert out.ids() == [1, 2]
    out.load(numbered(1, 2, 3))  # the first incremental read starts from the beginning
    out.load(numbered(4))
    with pytest.raises(CronloadError, match="filled by appending"):
        out.load(numbered(9), complete=True)
    assert out.ids() == [1, 2, 3, 4]


def test_a_lost_manifest_is_noticed(anywhere):
    out = anywhere(partition_by="part")
    out.load(numbered(1, part="a", at=NOON), traits=REREADS)
    with out.open() as writer:
        writer.store.remove(NAME)
    with out.open() as writer:
        assert writer.cursor() is None and writer.target().filled
    with pytest.raises(CronloadError, match="rows would repeat"):
        out.load(numbered(1, part="a", at=NOON), traits=REREADS)
    out.load(numbered(2, part="a"), drop=True)
    assert out.ids() == [2]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("<<<<<<< HEAD", "damaged"),
        ('{"format": 1, "replaced": ["../x"]}', "damaged"),
        ('{"format": 2}', "later release"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(content, said):
    Path("out").mkdir()
    Path("out", NAME).write_text(content)
    with pytest.raises(CronloadError, match=said):
        folder().cursor()


def test_changes_that_an_append_cannot_take_are_refused():
    folder().load(numbered(1, part="a"))
    for changed, options, said in [
        (folder(format="csv"), {}, "holds jsonl files"),
        (folder(partition_by="part"), {}, "no partitions"),
        (folder(), {"must_cover": True}, "mask changed"),
        (folder(), {"traits": REREADS}, "cannot tell which it holds"),
    ]:
        with pytest.raises(CronloadError, match=said):
            changed.load(numbered(2, part="a", at=NOON), **options)
    assert folder().ids() == [1]


def test_an_empty_replace_needs_the_setting():
    for path in ("out", "one/rows.jsonl"):
        folder(path, mode="replace").load(numbered(1))
        assert folder(path, mode="replace", allow_empty=True).load([]).rows == 0
    assert from_disk(Path(), "jsonl") == []


def test_partition_values_stay_inside_and_come_back(monkeypatch):
    monkeypatch.setattr(partitions, "SORT_BYTES", 1)
    values = ["../../x", "a/b", "..", "", None, "NULL", "é=%20 *", "NO"]
    records = [{"id": number, "place": values[number % 8], "year": 2030} for number in range(32)]
    batches = pa.Table.from_pylist(records).to_batches(11)
    folder(format="parquet", partition_by=["year", "place"]).load(*batches)
    assert os.listdir() == ["out"] and len(names()) == len(values) + 1
    found = duckdb.sql("select id, place from 'out/**/*.parquet' where year = 2030 order by id").fetchall()
    assert found == [(row["id"], row["place"]) for row in records]


def test_partitions_that_cannot_be_are_refused(monkeypatch):
    monkeypatch.setattr(partitions, "MAX_PARTITIONS", 5)
    for by, said in [("id", "more than 5 folders"), ("long", "too long"), (["id", "long"], "every column")]:
        with pytest.raises(CronloadError, match=said):
            folder(partition_by=by).load(numbered(*range(9), long="é" * 50))
    assert names() == []


def test_a_large_load_is_several_files(monkeypatch):
    monkeypatch.setattr(parts, "FILE_BYTES", 1000)
    out = folder()
    out.load(*pa.table({"id": range(1000)}).to_batches(100))
    assert [file["rows"] for file in manifest()["files"]] == [200] * 5
    assert [row["id"] for row in out.read()] == list(range(1000))


def test_every_parquet_file_has_the_same_types_after_drift():
    out = folder(format="parquet")
    out.load([{"id": 1, "qty": 2, "late": None, "tags": "a"}])
    written = out.load([{"id": 2, "qty": Decimal("2.25"), "late": NOON.date(), "tags": ["b"], "new": True}])
    out.load([{"id": 3, "qty": Decimal("0.5"), "late": None}])
    assert "qty: integer to decimal(2)" in written.schema_changes
    assert duckdb.sql("select qty, late, tags, new from 'out/*.parquet'").fetchall() == [
        (2, None, '"a"', None),
        (Decimal("2.25"), NOON.date(), '["b"]', True),
        (Decimal("0.5"), None, None, None),
    ]


def test_a_stray_word_does_not_turn_stored_numbers_into_text():
    folder(format="parquet").load(numbered(1, qty=2))
    with pytest.raises(CronloadError, match="schema='loose'"):
        folder(format="parquet").load(numbered(2, qty="many"))
    folder(format="parquet", schema="loose").load(numbered(2, qty="many"))
    assert [row["qty"] for row in from_disk(Path("out"), "parquet")] == ["2", "many"]


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl", "csv"])
def test_many_small_commits_leave_few_files_in_order(format, monkeypatch):
    monkeypatch.setattr(parts, "MERGE_FILES", 3)
    out = folder(format=format)
    for number in range(14):
        out.load(numbered(number))
        if number == 1:
            Path("out", manifest()["files"][0]["path"]).unlink()
    assert [int(row["id"]) for row in out.read()] == list(range(1, 14))
    assert names() == [NAME, *(file["path"] for file in manifest()["files"])]
    assert len(names()) <= 5 and sum(file["rows"] for file in manifest()["files"]) == 13


@settings(max_examples=8)
@given(
    st.lists(st.lists(st.tuples(st.integers(0, 5), st.none() | st.integers(0, 3)), max_size=6), max_size=4), st.data()
)
def test_each_version_of_a_row_is_held_once_whatever_the_window(nights, data):
    out, source, mark = folder(scratch() / "it's [1]/place=x"), [], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "SEAL_ROWS", 1)
        for night in nights:
            low = data.draw(st.none() | st.integers(0, mark))
            source += [(key, None if later is None else mark + later) for key, later in night]
            mark = max([mark, *(at for _, at in source if at)])
            read = [{"id": key, "at": at, "v": 1} for key, at in source if None in (at, low) or at >= low]
            out.load(read, traits=REREADS, rereads_from=low, next_rereads_from=mark)
    assert sorted(((row["id"], row["at"]) for row in out.read()), key=str) == sorted(set(source), key=str)


@pytest.mark.slow
def test_ties_keep_the_state_small():
    out, window = folder(format="parquet"), {"traits": REREADS, "next_rereads_from": NOON}
    for size, added in [(300_000, 300_000), (300_001, 1), (300_001, 0)]:
        table = pa.table({"id": range(size), "at": pa.repeat(NOON, size), "v": range(size)})
        assert out.load(*table.to_batches(70_000), rereads_from=NOON, **window).rows == added
    assert duckdb.sql("select count(*), count(distinct id) from 'out/*.parquet'").fetchall() == [(300_001, 300_001)]
    assert Path("out", NAME).stat().st_size < 1000
    assert sum(path.stat().st_size for path in Path("out").glob("_*")) < 500_000


def test_a_read_of_the_window_opens_no_sealed_file(monkeypatch):
    monkeypatch.setattr(index, "SEAL_ROWS", 2)
    out, old = folder(), numbered(1, 2, at=NOON - timedelta(days=1))
    window = {"traits": REREADS, "next_rereads_from": NOON}
    out.load(old + numbered(3, at=NOON), **window)
    [sealed] = [name for name, below in manifest()["index"].items() if below]
    Path("out", sealed).unlink()
    assert out.load(numbered(3, 4, at=NOON), rereads_from=NOON, **window).rows == 1
    with pytest.raises(CronloadError, match="index is missing"):
        out.load(old, **window)


def test_rejects_lie_beside_the_files_once_each():
    rejects = Subject(Files("out/rows.csv").rejects(), lambda: from_disk(Path("out/rows_rejects"), "jsonl"))
    rejects.load(numbered(1, run="a"))
    rejects.load(numbered(1, 2, run="b"))
    assert rejects.ids() == [1, 2]
    assert Files("s3://bucket").rejects().label() == "s3://bucket/_rejects"


def test_a_single_file_is_alone_and_untouched_when_nothing_changed():
    out = folder("out/rows.parquet", format="parquet")
    out.load(numbered(1, 2))
    before = Path("out/rows.parquet").stat()
    with out.open() as writer:
        writer.write(rows(numbered(1, 2)))
        assert len(list(Path("out").rglob("*.parquet"))) == 1
        writer.commit({"revision": "r"})
    assert os.listdir("out") == ["rows.parquet"]
    assert Path("out/rows.parquet").stat().st_ino == before.st_ino


def test_reading_a_cursor_loads_no_pyarrow():
    folder().load(numbered(1))
    script = """
import sys, types
from cronload.core.contracts import Load, Notes
from cronload.destinations import Callback, Files, Kafka, Logstash
for destination in (Files("out"), Callback(print), Kafka("b", topic="t"), Logstash("http://b")):
    writer = destination.open(Load("suite", types.SimpleNamespace(pipeline="main"), Notes()))
    print(writer.cursor() is not None, writer.target().filled, "pyarrow" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["True True False"] + ["False False False"] * 3
