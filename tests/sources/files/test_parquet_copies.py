"""A large Parquet file is staged as it is. That must give what decoding it first would give."""

import io
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.columns.arrow import CELL, field_of, tagged
from cronload.columns.kinds import JSON
from cronload.columns.staging import stage
from cronload.core.contracts import Notes, ParquetCopy
from cronload.core.errors import CronloadError
from cronload.sources.files import parquet
from tests.sources.files.reading import Read, read, write
from tests.support.parts import dicts, scratch

VALUES = {
    pa.int32(): st.integers(-9, 9),
    pa.int64(): st.sampled_from([0, 7, 2**53 + 1, -(2**63)]),
    pa.uint64(): st.sampled_from([1, 2**64 - 1]),
    pa.float32(): st.sampled_from([0.1, 3.0]),
    pa.float64(): st.floats(allow_nan=False),
    pa.decimal128(38, 0): st.sampled_from([Decimal(1), Decimal(10**37)]),
    pa.decimal128(12, 4): st.just(Decimal("2.5")),
    pa.bool_(): st.booleans(),
    pa.large_string(): st.sampled_from(["", "00420", "2030-01-02"]),
    pa.dictionary(pa.int32(), pa.string()): st.sampled_from("ab"),
    pa.date32(): st.dates(),
    pa.timestamp("ms"): st.sampled_from([0, 1500]),
    pa.timestamp("ns", "Europe/Oslo"): st.sampled_from([0, 1000, 1]),
    pa.null(): st.none(),
    pa.list_(pa.int64()): st.just([1]),
    pa.struct({"b": pa.int64()}): st.just({"b": 1}),
}


@st.composite
def tables(draw):
    rows, names = draw(st.integers(0, 4)), draw(st.sets(st.sampled_from(["a", "a.b", "A", "c"]), min_size=1))
    types = {name: draw(st.sampled_from(list(VALUES))) for name in sorted(names)}
    cells = {name: draw(st.lists(st.none() | VALUES[t], min_size=rows, max_size=rows)) for name, t in types.items()}
    return pa.table(cells, pa.schema(types))


def packed(table, **options):
    pq.write_table(table, out := io.BytesIO(), **options)
    return out.getvalue()


def items(location, smallest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "_SMALL_BYTES", smallest)
        patch.setattr("tests.sources.files.reading.stage", lambda *_: stage([], scratch(), Notes()))
        return Read(location).batches


@given(st.lists(tables(), min_size=1, max_size=3), st.sampled_from(["null", "float", "decimal(20)"]), st.booleans())
def test_copies_give_the_same_rows_and_types(files, known, with_csv):
    folder, results = scratch(), []
    for number, table in enumerate(files):
        write(folder / f"{number}.parquet", packed(table, row_group_size=3))
    if with_csv:
        write(folder / "1.csv", "a,c\n0.123456,2030-01-02\n")
    for smallest in (0, 2**40):
        rows = stage(items(folder, smallest), scratch(), Notes(), {"a": known})
        last = [value for batch in rows.read(rows.schema.names[-1:]) for value in batch[0].to_pylist()]
        results.append((rows.schema, dicts(rows), last, rows.count, sum(map(len, rows.read([])))))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("field", "value", "copied"),
    [
        (pa.field("a", pa.int64()), 1, True),
        (field_of("a", JSON), "[1]", True),
        (pa.field("a", pa.timestamp("ns")), 1000, True),
        (pa.field("a", pa.timestamp("ns")), 1, False),
        (pa.field("a", pa.list_(pa.int64())), [1], False),
        (tagged("a", CELL), "1", False),
    ],
)
def test_only_a_file_with_nothing_to_prove_is_copied(field, value, copied):
    path = write(scratch() / "t.parquet", packed(pa.table([[value]], schema=pa.schema([field]))))
    assert isinstance(items(path, 0)[0], ParquetCopy) == copied


def test_a_file_that_changes_after_the_read():
    path = write(scratch() / "t.parquet", packed(pa.table({"a": [1]})))
    rows = stage(items(path, 0), scratch(), Notes())
    write(path, packed(pa.table({"a": [2]})))
    assert dicts(rows) == [{"a": 1}]


def test_the_limit_on_a_cell_holds(monkeypatch):
    monkeypatch.setattr(parquet, "_SMALL_BYTES", 0)
    for module in ("parquet", "staging"):
        monkeypatch.setattr(f"cronload.columns.{module}.MAX_CELL_BYTES", 2**20)
    with pytest.raises(CronloadError, match="a value of over 1 MB"):
        read(packed(pa.table({"a": ["x" * 2**21]})), "t.parquet")


def large(first, **options):
    at = pa.repeat(datetime(2030, 1, 1, tzinfo=UTC), 150_000)
    table = pa.table({"id": pa.arange(first, first + len(at)), "at": at})
    return packed(table, compression="none", use_dictionary=False, **options)


def test_damage_fails_the_load_and_names_the_file(project):
    project.write("t.parquet", large(0))
    project.pipeline(
        "pipeline.extract('t', sources.Files('t.parquet')).load(destinations.Database('t', mode='replace'))"
    )
    assert project.stages().code == 0
    damaged = bytearray(large(10**6, write_page_checksum=True))
    damaged[2**20] ^= 1
    project.write("t.parquet", bytes(damaged))
    assert "t.parquet: It is a Parquet file that is damaged" in " ".join(project.fails().split())
    assert project.query("select count(*), max(id) from t") == [(150_000, 149_999)]


def test_after_an_unfinished_run_only_other_rows_are_appended(project):
    project.pipeline("""
        pipeline.extract("t", sources.Files("t.parquet")).load(destinations.Database("t", mode="append"))
        pipeline.task("broken", lambda: 1 / 0)
    """)
    for first in (0, 0, 10**6):
        project.write("t.parquet", large(first))
        project.fails()
    assert project.query("select count(*), count(distinct id) from t") == [(300_000, 300_000)]
