import re
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.columns.arrow import CELL, kind_of, tagged
from cronload.columns.proof import Evidence
from cronload.columns.readings import Spelling
from cronload.columns.staging import Stager, stage
from cronload.columns.stored import column_types
from cronload.core import exact_json
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from tests.support.parts import dicts, scratch


class Read:
    """One read, with each argument staged as a batch of its own."""

    def __init__(self, *batches, known=None, declared=None):
        folder, self.notes = scratch(), Notes()
        stager = Stager(folder, self.notes, known, declared)
        for batch in batches:
            stager.add(batch)
            stager.add(pa.table({}))  # so that dicts do not wait for more
        rows = stager.finish()
        self.rows, self.known = dicts(rows), column_types(folder)
        self.kinds = {field.name: str(kind_of(field)) for field in rows.schema}
        self.said = " ".join(self.notes.lines())

    def column(self):
        return self.kinds["v"], [row["v"] for row in self.rows]


def cells(*values, name="v", **spelling):
    return Spelling(**spelling).mark(pa.record_batch([list(values)], schema=pa.schema([tagged(name, CELL)])))


def records(*values):
    return [{"v": value} for value in values]


def parsed(*texts):
    return records(*(exact_json.decode(text.encode()) for text in texts))


def whole_and_apart(make, values):
    """What is proved must not depend on where batches end."""
    whole, apart = Read(make(*values)).column(), Read(*map(make, values)).column()
    assert whole == apart
    return whole


@pytest.mark.parametrize(
    ("written", "kind", "values"),
    [
        (["9007199254740993", "3000000000", None], "integer", [2**53 + 1, 3 * 10**9, None]),
        ([" 1", "-9223372036854775808"], "integer", [1, -(2**63)]),
        (["1", "18446744073709551616"], "decimal(0)", [1, 2**64]),
        (["1", "9" * 80], "number", [1, 10**80 - 1]),
        (["5", "0.000001"], "decimal(6)", [5, Decimal("0.000001")]),
        (["1,234.50", "7"], "decimal(2)", [Decimal("1234.5"), 7]),
        (["1.5e-40", "2.5e+40"], "float", [1.5e-40, 2.5e40]),
        (["TRUE", "false"], "boolean", [True, False]),
        (["2030-01-02", "9999-12-31"], "date", [date(2030, 1, 2), date(9999, 12, 31)]),
        (["01/02/2030", "13/02/2030"], "date", [date(2030, 2, 1), date(2030, 2, 13)]),
        (["Jan 2, 2030", "March 3rd 2030"], "date", [date(2030, 1, 2), date(2030, 3, 3)]),
        (["2030-01-02", "2030-06-01 12:00"], "timestamp", [datetime(2030, 1, 2), datetime(2030, 6, 1, 12)]),
        (["1/13/2030 12:05 AM"], "timestamp", [datetime(2030, 1, 13, 0, 5)]),
        (["2030-06-01 12:00+02", "2030-06-01T10:00:00Z"], "timestamptz", [datetime(2030, 6, 1, 10, tzinfo=UTC)] * 2),
        (["10:00:00"], "time", [time(10)]),
        ([None, None], "null", [None, None]),
    ],
)
def test_cells_that_prove_a_type(written, kind, values):
    assert whole_and_apart(cells, written) == (kind, values)


@pytest.mark.parametrize(
    "written",
    [
        *(["00420", "12345", "+0700"], ["NO", "false"], ["12E3", "1"], ["0x10"], ["1.50", "n/a"], ["1", "true"]),
        *(["01/02/2030"], ["01-02-03"], ["13/01/2030", "01/13/2030"], ["2030-02-30"], ["2030-01-02", "infinity"]),
        *(["2030-06-01 12:00", "2030-06-01 12:00Z"], ["2030-01-02T00:00:00.123456789"], ["192.168.100.200"]),
        *(["555 123 456"], ["1\n2"], ["１２"], ["25:00:00"]),
    ],
)
def test_cells_that_prove_nothing_stay_as_written(written):
    assert whole_and_apart(cells, written) == ("text", written)


def test_one_late_value_decides():
    assert Read(cells(*["17"] * 20_000), cells("X17")).column() == ("text", ["17"] * 20_000 + ["X17"])
    assert Read(parsed(*["5"] * 2000), parsed("0.000001")).column()[0] == "decimal(6)"


def test_a_doubt_names_its_option_and_the_option_settles_it():
    assert "date_format" in Read(cells("01/02/2030")).said
    assert Read(cells("01/02/2030", date_format="%m/%d/%Y")).column() == ("date", [date(2030, 1, 2)])
    assert Read(cells("2,50", separator=";")).column() == ("decimal(2)", [Decimal("2.5")])
    assert "decimal=" in Read(cells("1.250", separator=";")).said


def test_a_declared_type_beats_a_proved_one():
    assert Read(cells("20300101", "2.50"), declared={"V": "text"}).column() == ("text", ["20300101", "2.50"])
    assert Read(cells("007"), declared={"v": "integer"}).column() == ("integer", [7])
    assert Read(records({"a": 1}), declared={"v": "json"}).column() == ("json", [{"a": 1}])
    with pytest.raises(CronloadError, match="row 2"):
        Read(cells("1", "2.5"), declared={"v": "integer"})


def test_types_are_steady_from_run_to_run():
    first = Read(records(2), [{"gone": "2030-01-02"}])
    second = Read(parsed("2.5"), known=first.known)
    assert second.kinds == Read(records(3), known=second.known).kinds == {"v": "decimal(1)", "gone": "date"}
    assert Read(cells("1"), known={"v": "text"}).column() == ("text", ["1"])
    assert Read(cells("01/02/2030"), known=Read(cells("13/01/2030")).known).column() == ("date", [date(2030, 2, 1)])


def test_zero_dates_become_null_and_are_counted():
    read = Read(cells("2030-01-01 10:00:00", "0000-00-00 00:00:00", "9999-12-31 23:59:59"))
    assert read.column() == ("timestamp", [datetime(2030, 1, 1, 10), None, datetime(9999, 12, 31, 23, 59, 59)])
    assert "stored as null: 1" in read.said


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["9007199254740993", "3000000000", "null"], "integer", [2**53 + 1, 3 * 10**9, None]),
        (["1", "18446744073709551616"], "decimal(0)", [1, 2**64]),
        (["9" * 80], "number", [10**80 - 1]),
        (["2", "1234567890.0123456789"], "decimal(10)", [2, Decimal("1234567890.0123456789")]),
        (['"1"', '"2"'], "text", ["1", "2"]),
        (['"true"'], "text", ["true"]),
        (["1", '"a"', "true", "1.50"], "text", ["1", "a", "true", "1.50"]),
        (['"2030-01-02"', "null"], "date", [date(2030, 1, 2), None]),
        (["null", '[{"v":1}]', "[]"], "json", [None, [{"v": 1}], []]),
        (["[1]", '"[1]"', "2", '"2030-01-02"'], "json", [[1], "[1]", 2, "2030-01-02"]),
        ([r'"a\u0000b"', r'"\\u0000"'], "text", ["a\0b", r"\u0000"]),
        ([r'"x\ud83d"', r'"\ud83d\ude00"'], "text", ["x\ufffd", "😀"]),
        (['{"1001": 1}', '{"1002": 2}'], "json", [{"1001": 1}, {"1002": 2}]),
    ],
)
def test_json_values(texts, kind, values):
    assert whole_and_apart(parsed, texts) == (kind, values)


def test_lone_surrogates_from_python_are_replaced_and_counted():
    read = Read([{"s": "x\ud83d", "j": ["\udc00"], "k\ud83d": 1}])
    assert read.rows == [{"s": "x\ufffd", "j": ["\ufffd"], "k\ufffd": 1}]
    assert "U+FFFD: 3" in read.said


def test_a_null_where_an_object_was_makes_no_column():
    assert Read([{"p": None}], [{"p": {"q": 1}}, {"p": None}, {}]).kinds == {"p__q": "integer"}


def test_two_keys_never_share_a_column():
    with pytest.raises(CronloadError, match=r"'p'\.'q' and 'p__q'"):
        Read([{"p": {"q": 1}}], [{"p__q": 2}])


@pytest.mark.parametrize(
    "read",
    [
        lambda: Read(cells("01/02/2030", name="ann@example.com")).said,
        lambda: Read([{"n": 1, "ann@example.com": {"q": 1}, "ann@example.com__q": 2}]),
        lambda: Read(pa.table([[1], [2]], names=["ann@example.com"] * 2)),
        lambda: Read(cells("x", name="ann@example.com"), declared={"ann_example_com": "date"}),
    ],
)
def test_messages_withhold_a_key_that_is_an_address(read):
    try:
        message = read()
    except CronloadError as error:
        message = str(error)
    assert "a name of" in message
    assert "ann@" not in message


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([datetime(2030, 6, 1, 12)], "timestamp"),
        ([datetime(2030, 6, 1, 12, tzinfo=timezone(timedelta(hours=2)))], "timestamptz"),
        ([uuid.UUID(int=1)], "uuid"),
        ([b"\0\xff"], "binary"),
        ([1, 0.5, float("inf")], "float"),
        ([2**53 + 1, 0.5], None),
        ([1e300, 1], "float"),
    ],
)
def test_python_values(values, kind):
    for found, loaded in (Read(records(*values)).column(), Read(*map(records, values)).column()):
        assert (found, loaded) == (kind or found, values)


@pytest.mark.parametrize(
    ("array", "kind", "values"),
    [
        (pa.array([2**64 - 1], pa.uint64()), "decimal(0)", [2**64 - 1]),
        (pa.array([0.1], pa.float32()), "float", [0.1]),
        (pa.array([10**50], pa.decimal256(60, 2)), "number", [10**50]),
        (pa.array([1000], pa.timestamp("ns")), "timestamp", [datetime(1970, 1, 1, 0, 0, 0, 1)]),
        (pa.array([1], pa.timestamp("ns")), "text", ["1970-01-01T00:00:00.000000001"]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "timestamptz", [datetime(1970, 1, 1, tzinfo=UTC)]),
        (pa.array(["1"]).dictionary_encode(), "text", ["1"]),
        (pa.array([["x", "y,z"], None]), "json", [["x", "y,z"], None]),
        (pa.array([1500], pa.duration("ms")), "interval", ["PT1.500S"]),
    ],
)
def test_arrow_types(array, kind, values):
    assert Read(pa.table({"v": array})).column() == (kind, values)


digits = st.integers(0, 99) | st.integers(0, 10**21)
numbers = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    digits,
    st.just("") | digits.map(".{:02}".format),
    st.sampled_from(["", "", "e+3", "E-02", "e+30", "e-45"]),
)


@given(st.lists(numbers, min_size=1, max_size=4), st.sampled_from([cells, parsed]), st.booleans())
def test_every_digit_of_any_numbers_is_kept(texts, make, apart):
    kind, values = (Read(*map(make, texts)) if apart else Read(make(*texts))).column()
    assert kind != "text"
    assert [Decimal(str(value)) for value in values] == list(map(Decimal, texts))


@given(st.lists(numbers | st.text("0123456789.,-+e/: T", max_size=10) | st.dates().map(str), min_size=1, max_size=4))
def test_any_cells_are_typed_alike_however_they_are_batched(written):
    kind, values = whole_and_apart(cells, written)
    assert kind != "text" or values == written


scalars = st.none() | st.booleans() | st.integers() | st.text('ab\0"\\é') | numbers.map(Decimal)
documents = st.recursive(
    scalars, lambda x: st.lists(x, max_size=2) | st.dictionaries(st.sampled_from("ab"), x), max_leaves=5
)


def leaves(value, path=()):
    if isinstance(value, dict):
        return {name: leaf for key, item in value.items() for name, leaf in leaves(item, (*path, key)).items()}
    return {} if value is None else {"__".join(path): value}


@given(st.lists(st.dictionaries(st.sampled_from("xy"), documents, min_size=1), min_size=1, max_size=4), st.booleans())
def test_no_value_of_any_records_is_lost(given_records, apart):
    given_records = [record | {"id": place} for place, record in enumerate(given_records)]
    read = Read(*([record] for record in given_records)) if apart else Read(given_records)
    for record, row in zip(given_records, read.rows, strict=True):
        assert leaves(row).keys() == leaves(record).keys()
        for name, value in leaves(record).items():
            loaded = row[name]
            if isinstance(loaded, str) and not isinstance(value, str):  # a column of mixed kinds is text
                loaded = exact_json.decode(loaded.encode())
            assert (Decimal(repr(loaded)) if isinstance(loaded, float) else loaded) == value


def test_a_wide_table_whose_halves_are_proved_side_by_side():
    spellings = {"integer": "{}", "decimal(1)": "{}.5", "text": "0{}"}
    columns = {
        f"{kind} {n}": [spelling.format(row) for row in range(1100)]
        for n in range(9)
        for kind, spelling in spellings.items()
    }
    read = Read(pa.record_batch(list(columns.values()), schema=pa.schema([tagged(name, CELL) for name in columns])))
    assert list(read.kinds.items()) == [(name, name.split()[0]) for name in columns]
    assert {name: [str(row[name]) for row in read.rows] for name in columns} == columns


@pytest.mark.parametrize("day", ["13/01/2030", "1.2.2030", "2030/01/13", "Jan 13, 2030 5:00 PM"])
def test_json_dates_in_another_spelling_stay_text_with_a_note(day):
    read = Read(records(day, None))
    assert read.column() == ("text", [day, None]) and "not in ISO 8601" in read.said
    assert not Read(records(day), records("soon")).said


@given(st.lists(st.none() | st.from_regex(r"[-+ ]?(0[xX])?[0-2]{1,3} ?", fullmatch=True), min_size=1, max_size=4))
def test_cells_are_staged_as_integers_only_if_those_give_back_the_same_text(cells):
    field, staged = Evidence().see(tagged("a", CELL), pa.array(cells, pa.string()), Spelling())
    assert staged.cast(pa.string()).to_pylist() == cells
    written = [cell for cell in cells if cell]
    assert (field.type == pa.int64()) == (bool(written) and all(re.fullmatch(r"0|-?[1-9]\d*", c) for c in written))


def test_sparse_rows_take_little_room_on_the_disk(tmp_path):
    records = [{f"f{number % 100}": number} for number in range(5000)]
    rows = stage([records], tmp_path, Notes())
    assert [{name: v for name, v in row.items() if v is not None} for row in dicts(rows)] == records
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 5000 * 100 * 8 // 4
