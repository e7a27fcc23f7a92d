import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from cronload.transforms.dropped_keys import DroppedKeys
from tests.support.parts import dicts, rows
from tests.transforms.table import a_context, declared

ORDERS = [{"id": "1", "paid": True, "n": "1"}, {"id": "2", "paid": False, "n": "x"}, {"id": "x", "paid": False}]
PAID = declared.filter("paid")


def gone(records, *verbs, key=("id",)):
    seen = kept = rows(records)
    for verb in verbs:
        seen = verb.unfiltered([seen], a_context())
        kept = verb.apply([kept], a_context()) if kept.count != 0 else kept
    return sorted(dicts(DroppedKeys(key).apply([seen, kept], a_context())), key=repr)


@pytest.mark.parametrize(
    "verbs",
    [
        [PAID],
        [PAID, declared.cast(n="integer")],
        [declared.sql("select id, n::int as n from this where paid")],
        [declared.sql("with p as (from this where paid = $yes) from p", params={"yes": True})],
        [declared.check("paid", on_fail="reject")],
        [declared.map(lambda row: row if row["paid"] else None)],
        [
            declared.map(lambda row: row | {"score": int(row["paid"])}),
            declared.cast(score="float"),
            declared.sql("select * exclude (score), score * 2 as twice from this where score > 0 order by score"),
            declared.mask("twice"),
            declared.select("id", "twice"),
        ],
    ],
)
def test_the_keys_of_dropped_rows(verbs):
    assert gone(ORDERS, *verbs) == [{"id": "2"}, {"id": "x"}]


def test_keys_come_in_the_names_and_types_that_are_loaded(monkeypatch):
    monkeypatch.setenv("MASK_KEY", "k" * 16)
    assert gone(ORDERS, PAID, declared.cast(id="integer"), declared.rename(id="itemId"), key=("item_id",)) == [
        {"itemId": 2}
    ]
    assert gone(ORDERS, PAID, declared.map(lambda row: {"id": int(row["id"])})) == [{"id": 2}]
    hashes = dicts(declared.mask("id", "hash").apply([rows([{"id": "2"}, {"id": "x"}])], a_context()))
    assert gone(ORDERS, PAID, declared.mask("id", "hash")) == sorted(hashes, key=repr)


def test_all_rows_dropped():
    assert len(gone(ORDERS, declared.map(lambda row: None))) == len(gone(ORDERS, declared.filter("false"))) == 3


def test_a_computed_key_is_fine_while_nothing_is_dropped():
    assert gone(ORDERS, declared.map(lambda row: {"key": row["id"] + "!"}), key=("key",)) == []


@pytest.mark.parametrize("function", [lambda row: {"key": row["id"]}, lambda row: {"key": row["n"] + "!"}])
@pytest.mark.parametrize("before", [[], [declared.sql("select *, n as key from this")]])
def test_a_key_that_is_computed_after_rows_are_dropped_is_refused(function, before):
    records = [{"id": "a", "n": "b", "paid": True}, {"id": "c", "n": "d", "paid": False}]
    with pytest.raises(CronloadError, match="Make the key first"):
        gone(records, *before, PAID, declared.map(function), key=("key",))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([1, 2, None]), st.sampled_from(["a", "A", None]), st.booleans()), min_size=1))
def test_composite_null_and_repeated_keys(triples):
    expected = {(a, b) for a, b, _ in triples} - {(a, b) for a, b, paid in triples if paid}
    found = gone([dict(zip(("a", "b", "paid"), triple, strict=True)) for triple in triples], PAID, key=("a", "b"))
    assert [tuple(row.values()) for row in found] == sorted(expected, key=repr)
