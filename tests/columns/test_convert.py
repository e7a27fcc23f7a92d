import itertools
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.columns import kinds
from cronload.columns.arrow import type_of
from cronload.columns.convert import as_json, convert, holds, measure
from cronload.columns.kinds import parse_kind, widen
from cronload.core.errors import CronloadError

KINDS = [parse_kind(name) for name in (*set(kinds.NAMES) - {"decimal"}, "decimal(0)", "decimal(2)")]
VALUES = {
    "boolean": st.booleans(),
    "integer": st.integers(-(2**63), 2**63 - 1),
    "decimal(9)": st.integers(-(10**28) + 1, 10**28 - 1).map(lambda n: Decimal(n).scaleb(-9)),
    "float": st.floats(allow_nan=False),
    "date": st.dates(),
    "time": st.times(),
    "timestamp": st.datetimes(),
    "timestamptz": st.datetimes(timezones=st.just(UTC)),
    "uuid": st.uuids().map(str),
}
typed_values = st.one_of(st.tuples(st.just(kind), values) for kind, values in VALUES.items())


def one(value, source, target):
    source, target = parse_kind(source), parse_kind(target)
    array = convert(pa.array([value, None], type_of(source)), source, target, column="c")
    assert (array.type, array[1].as_py()) == (type_of(target), None)
    return array[0].as_py()


def test_widening_does_not_depend_on_order():
    for a, b, c in itertools.product(KINDS, repeat=3):
        assert widen(a, b) == widen(b, a) == widen(a, widen(a, b))
        assert widen(widen(a, b), c) == widen(a, widen(b, c))


@pytest.mark.parametrize(
    ("text", "kind"), [("BIGINT", "integer"), ("numeric(10, 2)", "decimal(2)"), ("varchar(20)", "text")]
)
def test_types_as_users_write_them(text, kind):
    assert str(parse_kind(text)) == kind


@given(typed_values)
def test_any_value_survives_text(pair):
    kind, value = pair
    assert one(one(value, kind, "text"), "text", kind) == value


@given(typed_values)
def test_any_value_becomes_valid_json(pair):
    kind, value = pair
    json.loads(one(value, kind, "json"), parse_constant=pytest.fail)


@given(
    st.builds(
        "{}{}{}{}".format,
        st.sampled_from(["", "+", "-"]),
        st.sampled_from(["{}", "{}.", ".{}", "0{}.50", "{0}.{0}"]).flatmap(lambda f: st.integers(0).map(f.format)),
        st.sampled_from(["", "0" * 30]),
        st.sampled_from(["", "e3", "E-2", "e+30"]),
    ),
    st.sampled_from(["integer", "decimal(0)", "decimal(2)", "decimal(30)", "float", "number"]),
)
def test_a_number_converts_exactly_or_not_at_all(text, kind):
    try:
        value = one(text, "text", kind)
    except CronloadError:
        assert kind != "number"
    else:
        assert Decimal(str(value)) == Decimal(text) == json.loads(one(value, kind, "json"), parse_float=Decimal)


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (" 2.0 ", "text", "integer", 2),
        ("0" * 50 + "2." + "0" * 50, "text", "integer", 2),
        (2.0, "float", "integer", 2),
        (True, "boolean", "integer", 1),
        ("null", "json", "integer", None),
        (0, "integer", "boolean", False),
        (date(2030, 1, 2), "date", "timestamp", datetime(2030, 1, 2)),
        ("2030-06-01 12:00 +02", "text", "timestamptz", datetime(2030, 6, 1, 10, tzinfo=UTC)),
        ("10:00:00.250000000", "text", "time", time(10, 0, 0, 250_000)),
        ("P1DT2.5S", "text", "interval", "P1DT2.5S"),
        (Decimal("0.0000001"), "decimal(7)", "text", "0.0000001"),
        ('"2030-01-02"', "json", "date", date(2030, 1, 2)),
    ],
)
def test_conversions(value, source, target, expected):
    assert one(value, source, target) == expected


@pytest.mark.parametrize(
    ("value", "source", "target"),
    [
        ("2.5", "text", "integer"),
        ("0x10", "text", "integer"),
        ("1e9999999999999999999", "text", "integer"),
        ("1e9999999999999999999", "text", "float"),
        (str(2**63), "text", "integer"),
        (2**53 + 1, "integer", "float"),
        (2**62, "integer", "decimal(20)"),
        (Decimal("2.555"), "decimal(3)", "decimal(2)"),
        (float("nan"), "float", "decimal(2)"),
        (2, "integer", "boolean"),
        (datetime(2030, 1, 2, 3), "timestamp", "date"),
        (datetime(2030, 1, 2), "timestamp", "timestamptz"),
        (datetime(2030, 1, 2, tzinfo=UTC), "timestamptz", "timestamp"),
        ("2030-02-30", "text", "date"),
        ("2030-01-02T00:00:00.0000001", "text", "timestamp"),
        ("{a: 1}", "text", "json"),
        ("marker", "text", "uuid"),
        ("marker", "text", "interval"),
    ],
)
def test_a_value_that_would_change_is_refused_and_not_quoted(value, source, target):
    with pytest.raises(CronloadError, match="Column 'c', row 1: ") as raised:
        one(value, source, target)
    assert len(str(value)) < 3 or str(value) not in str(raised.value)


@given(st.integers(0, 40), st.integers(0, 40))
def test_the_error_gives_the_first_bad_row(before, after):
    array = pa.array(["1"] * before + ["x"] + ["1", "y"] * after)
    with pytest.raises(CronloadError, match=f"row {101 + before}:"):
        convert(array, kinds.TEXT, kinds.INTEGER, column="c", first_row=101)


@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=3))
def test_text_becomes_json_strings(texts):
    assert [json.loads(text) for text in as_json(pa.array(texts, pa.string()), kinds.TEXT).to_pylist()] == texts


def test_holds_and_measure_see_only_their_slice():
    numbers = pa.array(["1e50", "-12.345", None, "1234"])
    assert (holds(numbers, "e"), holds(numbers[1:], "e")) == (True, False)
    assert (measure(numbers), measure(numbers[1:])) == ((51, 3), (4, 3))
