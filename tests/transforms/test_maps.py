from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from cronload.core.errors import CronloadError
from cronload.core.secrets import secret
from tests.support.parts import rows
from tests.transforms.table import Table, declared, table, typed


def every_kind():
    values = {
        "integer": 2**53 + 1,
        "decimal(3)": Decimal("1.5"),
        "float": 0.1,
        "number": "12",
        "text": "2030-01-01",
        "json": '{"k":{"j":1.10}}',
        "binary": b"\0",
        "uuid": "0a1b2c3d-0000-4000-8000-00000000000f",
        "boolean": True,
        "date": date(2030, 1, 1),
        "time": time(1, 2, 3),
        "timestamp": datetime(9999, 1, 1),
        "timestamptz": datetime(2030, 1, 1, tzinfo=UTC),
        "interval": "PT1S",
        "null": None,
    }
    columns = {kind: (kind, [value, None, value]) for kind, value in values.items()}
    return typed(**columns, empty=("date", [None] * 3), scalar=("json", ['"a"', "1", None]))


@pytest.mark.parametrize(
    ("verb", "kept"),
    [
        (declared.map(lambda row: row), slice(3)),
        (declared.map(lambda row: {**row} if row["boolean"] else None), slice(0, 3, 2)),
        (declared.map_batches(lambda batch: batch), slice(3)),
        (declared.map_batches(lambda batch: {name: batch[name][:2] for name in batch.schema.names}), slice(2)),
        (declared.map_frame(lambda frame: frame), slice(3)),
        (declared.map_frame(lambda frame: frame.iloc[:2]), slice(2)),
    ],
)
def test_columns_that_pass_through_keep_their_types(verb, kept):
    result = every_kind()._then(verb)
    assert (result.kinds(), result.dicts()) == (every_kind().kinds(), every_kind().dicts()[kept])


def test_map_may_give_no_row_or_several():
    def each_tag(row):
        for tag in row.pop("tags"):
            row["tag"] = tag
            yield row

    tags = table({"id": 1, "tags": ["a", "b"]}, {"id": 2, "tags": []}, {"id": 3, "tags": ["c"]}).map(each_tag)
    assert tags.dicts() == [{"id": 1, "tag": "a"}, {"id": 1, "tag": "b"}, {"id": 3, "tag": "c"}]


def test_what_a_function_makes_or_changes_is_proved():
    def change(row):
        row["tags"].append("b")
        return row | {"n": row["n"] / Decimal(4), "o": {"at": "2030-01-01"}}

    result = table({"n": 1, "tags": ["a"]}).map(change)
    assert result.dicts() == [{"n": Decimal("0.25"), "tags": ["a", "b"], "o__at": date(2030, 1, 1)}]


def test_a_function_runs_once_and_its_types_are_steady():
    calls = []
    result = table({"n": 1}, known={"x": "decimal(2)", "late": "text"}).map(lambda row: calls.append(1) or {"x": 1})
    assert result.dicts() == result.dicts() == [{"x": 1, "late": None}]
    assert (result.kinds(), calls) == ({"x": "decimal(2)", "late": "text"}, [1])


def test_map_batches_and_map_frame_compute():
    given = table({"k": "a", "n": 1}, {"k": "a", "n": 2})
    assert given.map_batches(lambda b: b.append_column("m", pc.multiply(b["n"], 2))).values("m") == [2, 4]
    assert given.map_batches(lambda batch: batch.to_pylist()[:1]).values("n") == [1]
    assert given.map_frame(lambda frame: frame.groupby("k").sum()).dicts() == [{"k": "a", "n": 3}]
    assert given.map_frame(lambda frame: frame.assign(o=[{"a": 1}, None])).values("o__a") == [1, None]


def test_text_that_replaces_json_is_not_taken_for_json():
    changed = typed(j=("json", ["[1]"])).map_batches(lambda b: b.set_column(0, b.schema.field(0), pa.array(["one"])))
    assert (changed.kinds(), changed.dicts()) == ({"j": "text"}, [{"j": "one"}])


@pytest.mark.parametrize(
    ("verb", "message"),
    [
        (declared.map(lambda row: {"n": int(row["n"])}), "Row 3: ValueError at tests/transforms/test_maps.py:"),
        (declared.map(lambda row: row["n"]), "Row 1: The function gave text of 1 character. Return a dict"),
        (declared.map_batches(lambda batch: {"n": batch["n"].cast("int64")}), "Rows 3 to 3: ArrowInvalid at tests"),
        (declared.map_batches(lambda batch: 3), "The function gave an integer"),
        (declared.map_frame(lambda frame: frame.astype(int)), "ValueError at tests/transforms/test_maps.py:"),
        (declared.map_frame(lambda frame: frame["n"]), "Return a DataFrame"),
    ],
)
def test_an_exception_says_where_and_quotes_no_value(verb, message):
    with pytest.raises(CronloadError) as raised:
        Table(rows(pa.table({"n": ["1", "2"]}), pa.table({"n": ["marker"]})))._then(verb)
    assert message in str(raised.value)
    assert "marker" not in str(raised.value)


def test_secrets_are_declared_and_must_be_set():
    verb = declared.map(print, secrets=["MAP_ONE", secret("MAP_TWO")])
    assert verb.secrets() == ["MAP_ONE", "MAP_TWO"]
    with pytest.raises(CronloadError, match="MAP_ONE is not set"):
        table({"n": 1})._then(verb)


def test_only_map_frame_needs_the_whole_table():
    verbs = [declared.map(print), declared.map_batches(print), declared.map_frame(print)]
    assert [(verb.is_row_wise(), verb.opaque) for verb in verbs] == [(True, True), (True, True), (False, True)]
