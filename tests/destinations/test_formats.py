import csv
import io
import math
from datetime import UTC
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.columns.arrow import field_of, rows_of
from cronload.columns.kinds import JSON, NUMBER
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from cronload.destinations.files import formats
from cronload.destinations.files.formats import write_file
from cronload.destinations.files.writers import explained
from cronload.destinations.spelling import identities, key_text
from tests.destinations.readers import parse
from tests.support.parts import rows, scratch

COLUMNS = {
    "n": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "f": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    "d": (pa.decimal128(38, 9), st.decimals(-(10**17), 10**17, places=9)),
    "t": (pa.string(), st.text()),
    "b": (pa.bool_(), st.booleans()),
    "raw": (pa.binary(), st.binary()),
    "day": (pa.date32(), st.dates()),
    "at": (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(UTC))),
}
SCHEMA = pa.schema({name: held for name, (held, _) in COLUMNS.items()})
RECORDS = st.lists(st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()}))


def written(table, format, **options):
    path = scratch() / "file"
    write_file(rows_of(table) if isinstance(table, pa.Table) else table, path, format, **options)
    return path.read_bytes()


@settings(max_examples=30)
@given(RECORDS)
def test_any_values_come_back(records):
    table = pa.Table.from_pylist(records, SCHEMA).slice(1)
    assert parse(written(table, "avro"), "avro") == records[1:]
    for format in ("json", "jsonl"):
        found = [(r["n"], r["f"] and float(r["f"]), r["d"], r["t"]) for r in parse(written(table, format), format)]
        assert found == [(r["n"], r["f"], r["d"], r["t"]) for r in records[1:]]
    cells = csv.DictReader(io.StringIO(written(table, "csv", for_spreadsheets=False).decode(), newline=""))
    assert [row["t"] for row in cells] == [row["t"] or "" for row in records[1:]]


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl", "json", "csv"])
def test_bytes_do_not_depend_on_batches(format, monkeypatch):
    monkeypatch.setattr(formats, "ROW_GROUP_BYTES", 5000)
    monkeypatch.setattr(formats, "AVRO_BLOCK_BYTES", 5000)
    table = pa.table({"id": range(1000), "name": ["x" * (n % 17) + "," * (n == 500) for n in range(1000)]})
    whole, pieces = (written(pa.Table.from_batches(table.to_batches(size)), format) for size in (1000, 77))
    assert whole == pieces
    assert [int(row["id"]) for row in parse(whole, format)] == list(range(1000))


def test_a_formula_stays_text_and_numbers_are_left_alone():
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", " =x", "\tx", "=a\nb"]
    table, notes = pa.table({"=h": [*formulas, "+0700", "-", "a=b"], "n": [-1] * 10}), Notes()
    found = parse(written(table, "csv", notes=notes), "csv")
    assert [row["'=h"] for row in found] == [*(f"'{text}" for text in formulas), "+0700", "-", "a=b"]
    assert {row["n"] for row in found} == {"-1"}
    assert notes.counted[formats.GUARDED] == 8


def test_csv_tells_null_from_empty_and_loses_no_row():
    assert written(pa.table({"a": [None, ""], "b": [1, None]}), "csv") == b'a,b\n,1\n"",\n'
    assert len(parse(written(pa.table({"a": [None, "x"]}), "csv"), "csv")) == 2


def test_json_is_valid_whatever_the_spelling():
    schema = pa.schema([field_of('a"', NUMBER), field_of("j", JSON), ("f", pa.float64())])
    table = pa.table(
        [["007", "-.5", "5.e3"], ['{\n"k": [1]\r\n}', None, '"x"'], [math.nan, math.inf, 1.0]], schema=schema
    )
    assert parse(written(table, "jsonl"), "jsonl") == [
        {'a"': 7, "j": {"k": [1]}, "f": "nan"},
        {'a"': Decimal("-0.5"), "j": None, "f": "inf"},
        {'a"': 5000, "j": "x", "f": 1},
    ]


def test_a_row_keeps_its_identity_as_columns_drift():
    def identity(row):
        return identities(next(iter(rows([row]))))[0]

    assert identity({"a": 20, "d": "2030-01-01"}) == identity(
        {"n": None, "d": "2030-01-01 00:00", "a": Decimal("20.00")}
    )
    assert identity({"a": "x", "b": "yz"}) != identity({"a": "xy", "b": "z"})
    assert identity({"a": ""}) != identity({"a": None})
    assert key_text(next(iter(rows([{"a": 'x"', "b": 1}]))), ["a", "b"]).to_pylist() == ['["x\\"","1"]']


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl", "csv"])
def test_a_full_disk_is_named(format):
    with pytest.raises(CronloadError, match="disk is full"), explained():
        write_file(rows_of(pa.table({"id": range(50_000)})), Path("/dev/full"), format)
