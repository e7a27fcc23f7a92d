"""Values arrive exact. Each is read back in the database's own form, and compared after one explicit step."""

import json
import math
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.columns import kinds
from cronload.columns.arrow import field_of, rows_of
from cronload.columns.kinds import Kind
from cronload.core.contracts import Traits
from cronload.core.errors import CronloadError
from tests.warehouse.conftest import on

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("\\'\"\t\n\r%?N "))


def table(**columns):
    """Rows with an id and with columns given as (kind, values)."""
    count = len(next(iter(columns.values()))[1])
    columns = {"id": (kinds.INTEGER, list(range(count))), **columns}
    schema = pa.schema([field_of(name, kind) for name, (kind, _) in columns.items()])
    return rows_of(pa.table({name: values for name, (_, values) in columns.items()}, schema))


def column(warehouse, name, read=lambda value: value):
    return [None if v is None else read(v) for (v,) in warehouse.query(f"select {name} from t order by id")]


def exact(value):
    return Decimal(str(value))


def instant(value):
    return datetime.fromisoformat(value) if isinstance(value, str) else value


@pytest.mark.parametrize("extra", [{}, {"u": uuid.UUID(int=7)}], ids=["binary-copy", "text-copy"])
def test_any_values_come_back_and_are_then_seen_as_unchanged(warehouse, extra):
    @settings(max_examples=6)
    @given(st.data(), st.integers(0, 30))
    def check(data, scale):
        def some(strategy):
            return data.draw(st.lists(st.none() | strategy, min_size=8, max_size=8))

        digits = st.integers(-(10**38) + 1, 10**38 - 1) | st.integers(-(10**5), 10**5)
        given = {
            "i": (kinds.INTEGER, some(st.integers(-(2**63), 2**63 - 1)), int),
            "f": (kinds.FLOAT, some(st.floats(allow_nan=False, allow_infinity=False)), float),
            "d": (Kind("decimal", scale), some(digits.map(lambda n: Decimal(f"{n}e-{scale}"))), exact),
            "s": (kinds.TEXT, some(TEXT), str),
            "b": (kinds.BOOLEAN, some(st.booleans()), bool),
            "day": (kinds.DATE, some(st.dates()), lambda value: date.fromisoformat(str(value))),
            "z": (
                kinds.TIMESTAMPTZ,
                some(st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(UTC))),
                instant,
            ),
        }
        columns = {name: given[name][:2] for name in given} | {n: (kinds.UUID, [str(v)] * 8) for n, v in extra.items()}
        warehouse.load(table(**columns), "merge", key="id", drop=True)
        for name, (_, values, read) in given.items():
            assert column(warehouse, name, read) == values, name
        assert warehouse.load(table(**columns), "merge", key="id").rows == 0

    check()


@on("postgres")
def test_binary_copy_keeps_decimals_of_every_scale(warehouse):
    digits = [0, 1, -1, 9999, 10000, 10**8, -(10**12) - 1, 123456789, 10**37, 10**38 - 1, -(10**38) + 1]
    columns = {f"d{s}": (Kind("decimal", s), [Decimal(f"{n}e-{s}") for n in digits]) for s in range(39)}
    warehouse.load(table(**columns))
    assert all(column(warehouse, name) == values for name, (_, values) in columns.items())


def test_the_other_kinds(warehouse):
    document = '{"k": [1, "y,z\\n\\\\"], "n": 12345678901234567890.123456789}'
    rows = table(
        j=(kinds.JSON, [document, "1.10", None]),
        n=(kinds.NUMBER, ["9" * 80, "-0.5", None]),
        u=(kinds.UUID, [str(uuid.UUID(int=7))] * 3),
        naive=(kinds.TIMESTAMP, [datetime(2030, 6, 1, 12), datetime(9999, 12, 31, 23, 59, 59, 999999), None]),
        clock=(kinds.TIME, [time(12, 30, 1, 5)] * 3),
        span=(kinds.INTERVAL, ["P1M2DT3.5S"] * 3),
    )
    warehouse.load(rows, "merge", key="id")
    assert warehouse.load(rows, "merge", key="id").rows == 0
    assert column(warehouse, "j", lambda text: json.loads(text, parse_float=Decimal)) == [
        json.loads(document, parse_float=Decimal),
        Decimal("1.10"),
        None,
    ]
    assert column(warehouse, "n", exact) == [Decimal("9" * 80), Decimal("-0.5"), None]
    assert column(warehouse, "u", str)[0] == str(uuid.UUID(int=7))
    assert column(warehouse, "naive", lambda v: str(v)[:26].removesuffix("+00:00")) == [
        "2030-06-01 12:00:00",
        "9999-12-31 23:59:59.999999",
        None,
    ]
    assert column(warehouse, "clock", str)[0] == "12:30:01.000005"
    assert column(warehouse, "span", str)[0] in ("P1M2DT3.5S", "32 days, 0:00:03.500000")


@on("postgres", "sqlite", "mariadb", "duckdb")
def test_bytes(warehouse):
    values = [b"\0\xff\\'", b"", None]
    warehouse.load(table(b=(kinds.BINARY, values)))
    warehouse.load(table(b=(kinds.BINARY, values), u=(kinds.UUID, [None] * 3)), "merge", key="id")
    assert column(warehouse, "b", bytes) == values


@on("postgres", "sqlite", "duckdb")
def test_nan_is_not_null(warehouse):
    warehouse.load(table(f=(kinds.FLOAT, [math.nan, math.inf, None, 1.5])))
    assert list(map(str, column(warehouse, "f", float))) == ["nan", "inf", "None", "1.5"]


def test_nul_characters(warehouse):
    warehouse.load([{"id": 1, "s": "a\0b", "j": [{"k\0": "\0"}, "\\u0000"], "ok": "\\u0000"}] * 2, "merge", key="id")
    [(s, j, ok)] = warehouse.rows("s, j, ok")
    nul = "\ufffd" if warehouse.dialect in ("postgres", "redshift") else "\0"
    assert (s, ok) == (f"a{nul}b", "\\u0000")
    if warehouse.dialect != "redshift":
        assert json.loads(j) == [{f"k{nul}": nul}, "\\u0000"]
    if warehouse.dialect == "postgres":
        assert warehouse.notes.lines() == ["NUL characters replaced by U+FFFD: 6"]


def test_sqlite_decimals_compare_as_numbers_until_one_is_too_long(lite):
    lite.load([{"id": 1, "d": Decimal("9.50")}, {"id": 2, "d": Decimal("10.25")}, {"id": 3, "d": Decimal("100")}])
    assert lite.rows("d", "d > 10") == [(10.25,), (100,)]
    lite.load([{"id": 4, "d": Decimal("1234567890.0123456789")}])
    assert column(lite, "d") == ["9.5", "10.25", "100", "1234567890.0123456789"]


def test_long_numbers_and_fractions_of_a_second_order_rightly_as_cursors(warehouse):
    later = {"n": Decimal(10**30), "at": datetime(2030, 1, 1, 0, 0, 0, 5, UTC), "v": "later"}
    earlier = {"n": Decimal(10**30 - 1), "at": datetime(2030, 1, 1, tzinfo=UTC), "v": "earlier"}
    for cursor in ("n", "at"):
        warehouse.load([{"id": 1} | later, {"id": 1} | earlier], "merge", traits=Traits(("id",), cursor))
        assert warehouse.rows("v") == [("later",)]


def test_a_users_table_keeps_its_types_spellings_and_own_columns(warehouse):
    quote = "`" if warehouse.dialect == "mariadb" else '"'
    name = f"{quote}Zip Code{quote}"
    warehouse.run(
        f"create table t (orderid int, {name} varchar(5), price decimal(6,2), notes varchar(9), n int default 4)"
    )
    assert warehouse.target().text_columns == ("Zip Code", "notes")
    before = warehouse.described().columns
    warehouse.load([{"order_id": "1", "zip_code": 420, "price": 2}], "merge", key="order_id")
    warehouse.run("update t set notes = 'by hand'")
    warehouse.load([{"order_id": 1, "zip_code": "00420", "price": Decimal("2.5")}], "merge", key="order_id")
    assert warehouse.rows() == [(1, "00420", 2.5, "by hand", 4)]
    assert warehouse.described().columns == before


@on("postgres", "mariadb")
@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("decimal(6,2)", Decimal("1.5"), Decimal("1.555")),
        ("int", 1, Decimal("2.5")),
        ("int", 1, 31415926535),
        ("varchar(3)", "abc", "ab      "),
        ("float(24)", 0.1, 0.123456789012),
        ("timestamp(0)", "2030-01-01T00:00:00{}", "2030-01-01T00:00:00.777{}"),
        ("date", datetime(2030, 1, 1), datetime(2030, 1, 1, 12)),
    ],
)
def test_a_value_that_a_users_table_would_round_or_cut_is_an_error(warehouse, declared, good, bad):
    good, bad = (v.format("Z" * (warehouse.dialect == "mariadb")) if isinstance(v, str) else v for v in (good, bad))
    warehouse.run(f"create table t (v {declared})")
    warehouse.load([{"v": good}])
    with pytest.raises(CronloadError, match=r"olumn 'v', row 2") as raised:
        warehouse.load([{"v": good}, {"v": bad}], "replace")
    assert str(bad) not in str(raised.value)
    assert len(warehouse.rows()) == 1


def test_sqlite_does_not_round_into_a_users_numeric_column(lite):
    lite.run("create table t (v numeric)")
    with pytest.raises(CronloadError, match="Column 'v', row 2"):
        lite.load([{"v": Decimal("1.5")}, {"v": Decimal("1234567890.0123456789")}])


def test_a_broken_constraint_is_named_without_the_row(warehouse):
    warehouse.run("create table t (id int not null, v varchar(20) unique)", "insert into t values (1, 'a')")
    with pytest.raises(CronloadError, match=r"no value where the table requires one.*id") as null:
        warehouse.load([{"id": 2, "v": "b"}, {"id": None, "v": "row-marker"}], "replace")
    with pytest.raises(CronloadError, match="must be unique") as twice:
        warehouse.load([{"id": 2, "v": "row-marker"}] * 2, "replace")
    assert "row-marker" not in f"{null.value} {twice.value}"
    assert warehouse.rows() == [(1, "a")]


def test_postgres_parses_its_own_types(pg):
    pg.run("create type mood as enum ('ok')", "create table t (id serial, m mood, tags text[], doc json, ip inet)")
    row = {"ip": "10.0.0.1", "m": "ok", "tags": ["x", 'y,"z\\', None], "doc": [1]}
    pg.load([row], "merge", key="ip")
    assert pg.load([row], "merge", key="ip").rows == 0
    assert pg.rows("id, m, tags, doc") == [(1, "ok", ["x", 'y,"z\\', None], "[1]")]


def test_many_rows_in_many_batches(warehouse):
    ids = list(range(7000))
    amounts = [Decimal(n * 7919 % 10**6 - 5000).scaleb(-2) for n in ids]
    whole = table(d=(Kind("decimal", 2), amounts), s=(kinds.TEXT, [f"{n:>200}" for n in ids]))
    uneven = pa.Table.from_batches([b.slice(*cut) for b in whole for cut in ((0, 3), (3, 6000), (6003,))])
    warehouse.load(rows_of(uneven), "merge", key="id")
    assert column(warehouse, "d", exact) == amounts
    assert column(warehouse, "s", int) == ids
