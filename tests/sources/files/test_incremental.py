import gzip
import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from tests.sources.files.reading import Read, write
from tests.sources.files.test_typed_formats import avro, parquet, workbook

WRITERS = {
    "t.csv": lambda ids: "\n".join(["id", *map(str, ids)]),
    "t.csv.gz": lambda ids: gzip.compress("".join(f"{cell}\r\n" for cell in ["id", *ids]).encode()),
    "t.jsonl": lambda ids: "".join(f'{{"id": {n}}}\n' for n in ids),
    "t.json": lambda ids: json.dumps([{"id": n} for n in ids], indent=2),
    "t.xlsx": lambda ids: workbook(s=[["id"], *([n] for n in ids)]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_grew_gives_its_new_rows_and_any_other_change_is_flagged(tmp_path, name):
    state = None
    for ids, expected, rereads in [
        ([1, 2], [1, 2], False),
        ([1, 2], [], False),
        ([1, 2, 3, 3], [3, 3], False),
        ([1, 2, 3, 35], [1, 2, 3, 35], True),
        ([1], [1], True),
        ([1, 4], [4], False),
    ]:
        result = Read(write(tmp_path / name, WRITERS[name](ids)), state, incremental=True)
        assert (result.column("id"), result.rereads) == (expected, rereads)
        state = result.state


@pytest.mark.parametrize(
    "make", [lambda ids: parquet(pa.table({"id": ids})), lambda ids: avro({"id": "long"}, [{"id": n} for n in ids])]
)
def test_a_binary_file_that_was_written_again_is_flagged(tmp_path, make):
    first = Read(write(tmp_path / "t", make([1])), incremental=True)
    second = Read(write(tmp_path / "t", make([1, 2])), first.state, incremental=True)
    assert second.rereads and second.column("id") == [1, 2]


def test_a_fresh_checkout_changes_nothing_and_an_unchanged_time_hides_nothing(tmp_path):
    first = Read(write(tmp_path / "one/1.csv", "id\n1\n").parent, incremental=True)
    file = write(tmp_path / "two/1.csv", "id\n1\n")
    assert Read(file.parent, first.state, incremental=True).state == first.state
    before = file.stat()
    os.utime(write(file, "id\n2\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Read(file.parent, first.state, incremental=True).column("id") == [2]


def test_each_checkpoint_resumes_just_after_its_file(tmp_path):
    for n in range(3):
        write(tmp_path / f"{n}.csv", f"id\n{n}\n")
    checkpoints = Read(tmp_path, deadline=0, incremental=True).checkpoints
    assert [point.more for point in checkpoints] == [True, True, False]
    assert [Read(tmp_path, point.state, incremental=True).column("id") for point in checkpoints] == [[1, 2], [2], []]


def test_nothing_new_loads_no_pyarrow(tmp_path):
    state = Read(write(tmp_path / "t.csv.gz", gzip.compress(b"id\n1\n")), incremental=True).state
    code = f"""
import sys
from cronload.core.contracts import ReadContext
from cronload.sources.files import Files
items = Files({str(tmp_path)!r}, incremental=True).read(ReadContext(None, {state}, None, None, None, None, None))
print(len(list(items)), "pyarrow" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 False\n"


def test_a_folder_with_a_manifest_hides_uncommitted_files_and_flags_joined_ones(tmp_path):
    manifest = {"format": 1, "pending": ["k=1/2.csv"], "replaced": []}
    write(tmp_path / "_cronload_manifest", json.dumps(manifest))
    write(tmp_path / "k=1/2.csv", "id\n9\n")
    small = write(tmp_path / "k=1/1.csv", "id\n1\n")
    first = Read(tmp_path, incremental=True)
    assert first.rows == [{"id": 1, "k": 1}]
    write(small.rename(tmp_path / "k=1/3.csv"), "id\n1\n2\n")
    second = Read(tmp_path, first.state, incremental=True)
    assert second.rereads and not Read(tmp_path, second.state, incremental=True).rereads
