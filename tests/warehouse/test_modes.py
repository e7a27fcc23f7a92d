from datetime import UTC, datetime

import pytest

from cronload.core.contracts import Rows, Traits
from cronload.core.errors import CronloadError
from tests.support.parts import rows
from tests.warehouse.conftest import on


def items(*pairs):
    return [{"id": id, "v": v} for id, v in pairs]


def day(number):
    return datetime(2030, 1, number, tzinfo=UTC)


def test_append_adds_and_replace_replaces(warehouse):
    assert not warehouse.target().exists
    warehouse.load(items((1, "a")))
    assert warehouse.load(items((1, "a"), (2, "b"))).rows == 2
    assert warehouse.rows() == [(1, "a"), (1, "a"), (2, "b")]
    warehouse.load(items((3, "c")), "replace")
    assert warehouse.rows() == [(3, "c")]
    assert warehouse.target().filled


@pytest.mark.parametrize("many", [1, 100])
def test_merge_writes_only_what_changed(warehouse, monkeypatch, many):
    monkeypatch.setattr("cronload.warehouse.modes._MANY_ROWS", many)
    assert warehouse.load(items((1, "a"), (2, "b"), (3, None), (5, "e")), "merge", key="id").rows == 4
    assert warehouse.load(items((2, "B"), (1, "a"), (3, None), (4, "d"), (5, "e ")), "merge", key="id").rows == 3
    assert warehouse.rows() == [(1, "a"), (2, "B"), (3, None), (4, "d"), (5, "e ")]
    assert warehouse.load(items((1, "a"), (3, "c"), (6, None)), "merge", key="id").rows == 2  # in the key's order
    assert warehouse.rows() == [(1, "a"), (2, "B"), (3, "c"), (4, "d"), (5, "e "), (6, None)]


@pytest.mark.parametrize(("cursor", "winner"), [("t", "new"), (None, "none")])
def test_of_a_repeated_key_the_highest_cursor_wins_else_the_last(warehouse, cursor, winner):
    versions = [{"id": 1, "v": "new", "t": 10}, {"id": 1, "v": "old", "t": 9}, {"id": 1, "v": "none", "t": None}]
    for _ in ("into a new table", "into a filled one"):
        warehouse.load(versions, "merge", traits=Traits(key=("id",), cursor=cursor))
        assert warehouse.rows("id, v") == [(1, winner)]


def test_merge_replaces_the_whole_row(warehouse):
    warehouse.load([{"id": 1, "a": 1, "b": 1}, {"id": 2, "a": 2, "b": 2}], "merge", key="id")
    warehouse.load([{"id": 1, "a": 9}], "merge", key="id")
    warehouse.load([{"id": 2, "a": None, "b": 9}], "merge", key="id")
    assert warehouse.rows() == [(1, 9, None), (2, None, 9)]


def test_composite_keys_match_with_nulls_and_by_exact_text(warehouse):
    keys = [("x", "yz"), ("xy", "z"), ("X", "yz"), ("x", None), (None, "x"), ("x", None)]
    for v in (1, 2):
        warehouse.load([{"a": a, "b": b, "v": v} for a, b in keys], "merge", key=["a", "b"])
    assert warehouse.rows() == sorted({(*key, 2) for key in keys}, key=repr)


def test_a_key_must_exist_and_have_a_value(warehouse):
    with pytest.raises(CronloadError, match=r"Row 2 has no value for its key \(id\)"):
        warehouse.load(items((1, "a"), (None, "b")), "merge", key="id")
    with pytest.raises(CronloadError, match="Row 1 has no value for its key"):
        warehouse.load([{"k": None, "v": "b"}], "merge", key="k")
    with pytest.raises(CronloadError, match="Did you mean 'id'"):
        warehouse.load(items((1, "a")), "merge", key="idd")
    with pytest.raises(CronloadError, match="needs a key"):
        warehouse.load(items((1, "a")), "merge")
    assert not warehouse.target().filled
    assert warehouse.cursor() is None


def test_deletes_by_marker_by_filter_and_by_absence(warehouse):
    marked = [{"id": id, "gone": id == 9} for id in (1, 2, 3, 4, 5, 9)]
    warehouse.load(marked, "merge", key="id", deleted="gone")
    assert warehouse.load([{"id": 1, "gone": True}], "merge", key="id", deleted="gone").deleted == 1
    assert warehouse.load([], "merge", key="id", gone=rows([{"id": 2}])).deleted == 1
    again = [{"id": 3, "gone": False}, {"id": 4, "gone": False}]
    warehouse.load(again, "merge", key="id", gone=rows([{"id": 3}, {"id": None}]))
    assert warehouse.rows("id") == [(4,), (5,)]
    warehouse.load([{"id": 5}], "merge", key="id", delete_missing=True)
    assert warehouse.rows("id") == [(4,), (5,)], "the read was not complete"
    warehouse.load([{"id": 5}], "merge", key="id", delete_missing=True, complete=True)
    assert warehouse.rows("id") == [(5,)]


def test_history_keeps_every_version(warehouse):
    for state in ([(1, "a"), (2, "b")], [(1, "A")], [(1, "A"), (2, "b")]):
        warehouse.load(items(*state), "history", key="id", complete=True, loaded_at="seen")
    warehouse.load(items((3, "c")), "history", key="id", gone=rows([{"id": 1}]), loaded_at="seen")
    assert warehouse.query("select id, v, _valid_from, _valid_to from t order by 1, 3") == [
        (1, "a", day(1), day(2)),
        (1, "A", day(2), day(4)),
        (2, "b", day(1), day(2)),
        (2, "b", day(3), None),
        (3, "c", day(4), None),
    ]


def test_snapshot_keeps_one_copy_for_each_scheduled_time(warehouse):
    for at, v in ((1, "a"), (2, "b"), (2, "c")):
        warehouse.load(items((1, v)), "snapshot", at=day(at))
    assert warehouse.rows() == [(1, "a", day(1)), (1, "c", day(2))]


def test_the_load_time_is_not_compared(warehouse):
    warehouse.load(items((1, "a"), (2, "b")), "merge", key="id", loaded_at="loaded")
    warehouse.load(items((1, "a"), (2, "c")), "merge", key="id", loaded_at="loaded")
    assert warehouse.rows() == [(1, "a", day(1)), (2, "c", day(2))]


def test_append_skips_rows_that_are_read_again(warehouse):
    traits = Traits(key=("id",), cursor="v", rereads=True)
    warehouse.load(items((1, 10), (1, 10), (3, None)), traits=traits)
    for added in (2, 0):
        assert warehouse.load(items((1, 10), (2, 10), (1, 11), (3, None)), traits=traits).rows == added
    assert warehouse.rows() == [(1, 10), (1, 11), (2, 10), (3, None)]


def test_with_no_key_rows_that_are_read_again_are_counted(warehouse):
    traits = Traits(cursor="id", rereads=True)
    warehouse.load(items((1, "a"), (1, "a"), (1, None)), traits=traits)
    assert warehouse.load(items((1, "a"), (1, "a"), (1, "a"), (1, None), (1, "b")), traits=traits).rows == 2
    with pytest.raises(CronloadError, match="cannot be told apart"):
        warehouse.load(items((1, "a")), traits=Traits(rereads=True))


@pytest.mark.parametrize("mode", ["replace", "merge", "history", "snapshot"])
def test_an_empty_read_wipes_nothing_unless_allowed(warehouse, mode):
    options = {"key": "id", "complete": True, "delete_missing": mode == "merge", "at": day(1)}
    current = "_valid_to is null" if mode == "history" else "1 = 1"
    warehouse.load([], mode, **options)
    warehouse.load(items((1, "a")), mode, **options)
    with pytest.raises(CronloadError, match="allow_empty=True"):
        warehouse.load([], mode, **options)
    assert warehouse.rows("id", current) == [(1,)]
    warehouse.load([], mode, allow_empty=True, **options)
    assert warehouse.rows("id", current) == []


def test_a_failure_or_no_commit_leaves_the_rows_and_the_cursor(warehouse):
    warehouse.load(items((1, "a")))
    cursor, good = warehouse.cursor(), rows(items((2, "b")))

    def failing(names):
        yield from good.read(names)
        raise CronloadError("The second batch failed.")

    with pytest.raises(CronloadError, match="second batch"):
        warehouse.load(Rows(good.schema, failing), "replace")
    with warehouse.open("replace") as writer:
        writer.write(good)
    assert (warehouse.rows(), warehouse.cursor()) == ([(1, "a")], cursor)


def test_a_load_fails_if_the_cursor_moved(warehouse):
    warehouse.load(items((1, "a")))
    for stale in (None, {"revision": "older"}):
        with pytest.raises(CronloadError, match="Another run"):
            warehouse.load(items((2, "b")), expected=stale)
        with pytest.raises(CronloadError, match="Another run"), warehouse.open(expected=stale) as writer:
            writer.commit({"revision": "newer"})
    assert warehouse.rows() == [(1, "a")]


@pytest.mark.parametrize("mode", ["append", "merge", "history", "snapshot"])
def test_a_changed_mask_must_reach_every_stored_row(warehouse, mode):
    warehouse.load(items((1, "a"), (2, "b")), mode, key="id")
    with pytest.raises(CronloadError, match="A mask changed"):
        warehouse.load(items((1, "*")), mode, key="id", must_cover=True)
    with (
        pytest.raises(CronloadError, match="A mask changed"),
        warehouse.open(mode, key="id", must_cover=True) as writer,
    ):
        writer.commit({"revision": "no rows"})
    warehouse.load(items((1, "*"), (2, "*")), mode, key="id", must_cover=True, drop=mode != "merge")
    assert warehouse.rows("id, v") == [(1, "*"), (2, "*")]


def test_drop_starts_types_and_columns_afresh(warehouse):
    warehouse.load([{"id": 1, "v": "x", "w": 5, "old": 1}], "merge", key="id")
    warehouse.load([{"id": 2, "v": 7, "w": "y"}], "merge", key="id", drop=True)
    assert list(warehouse.described().columns) == ["id", "v", "w"]
    assert warehouse.rows() == [(2, 7, "y")]
    with warehouse.open("merge", key="id", drop=True) as writer:
        writer.commit({"revision": "no rows"})
    assert warehouse.rows() == []


@on("postgres", "sqlite", "mariadb")
def test_the_key_and_the_mode_can_change(warehouse):
    warehouse.load(items((1, "a")), "merge", key="id", indexes=["v", ("v", "id")])
    warehouse.load(items((1, "b")), "merge", key=["id", "v"])
    warehouse.load(items((1, "b")))
    assert sorted(warehouse.described().indexes.values()) == [("v",), ("v", "id")]
    with pytest.raises(CronloadError, match="several rows with the same id"):
        warehouse.load(items((1, "c")), "merge", key="id")
    warehouse.load(items((1, "c")), "merge", key="id", drop=True)
    assert warehouse.rows() == [(1, "c")]


@on("postgres", "sqlite", "mariadb")
def test_replace_does_not_cascade(warehouse):
    warehouse.run(
        "create table t (id int primary key, v text)",
        "create table child (parent int, foreign key (parent) references t (id) on delete cascade)",
        "insert into t values (1, 'a'), (2, 'b')",
        "insert into child values (1)",
    )
    warehouse.load(items((1, "A"), (3, "c")), "replace")
    assert (warehouse.rows(), warehouse.query("select * from child")) == ([(1, "A"), (3, "c")], [(1,)])
    warehouse.table = "child"
    assert warehouse.target().parents == ("t",)
    with pytest.raises(CronloadError, match="foreign key"):
        warehouse.load([{"parent": 99}])


@on("postgres", "mariadb")
def test_a_reader_never_sees_a_replaced_table_empty(warehouse):
    warehouse.load(items((1, "a")))
    with warehouse.open("replace") as writer:
        writer.write(rows(items((2, "b"))))
        assert warehouse.rows() == [(1, "a")]
        writer.commit({"revision": "next"})
    assert warehouse.rows() == [(2, "b")]
