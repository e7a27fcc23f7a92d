import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from cronload.core.errors import CronloadError
from cronload.transforms.checks import REASON, AsLoaded, Rejected, RejectTable
from tests.transforms.table import a_context, declared, table

ORDERS = [
    {"id": 1, "amount": 5, "email": "a@x.org"},
    {"id": 2, "amount": -777, "email": None},
    {"id": 3, "amount": None, "email": "c@x.org"},
    {"id": 1, "amount": 6, "email": "d@x.org"},
    {"id": None, "amount": 7, "email": "e@x.org"},
    {"id": None, "amount": 8, "email": "f@x.org"},
]


def rejects(given, check, *later):
    for verb in (Rejected(check), *map(AsLoaded, later), RejectTable()):
        given = given._then(verb)
    return given


def test_rows_that_pass_are_unchanged():
    orders = table(*ORDERS)
    checked = orders.check("amount > $least", unique=["id", "amount"], min_rows=6, max_rows=6, params={"least": -1000})
    assert checked.dicts() == ORDERS


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (declared.check("amount >= 0"), "not true: amount >= 0 (1 of 6 rows)"),
        (declared.check(not_null="id"), "null: id (2 of 6 rows)"),
        (declared.check(unique="id"), "not unique: id (2 of 6 rows)"),
        (declared.check("amount >= (select median(amount) from this)"), "(2 of 6 rows)"),
        (declared.check(min_rows=7), "the row count is 6, and min_rows is 7"),
        (declared.check(max_rows=5), "max_rows is 5"),
        (declared.check("amount >= 0", min_rows=6, on_fail="reject"), "the row count is 5"),
        (declared.check(fresh={"amount": "1d"}), "needs dates or timestamps"),
    ],
)
def test_a_breach_fails_before_any_row_is_read_and_quotes_none(check, message):
    with pytest.raises(CronloadError) as raised:
        table(*ORDERS)._then(check)
    assert message in str(raised.value)
    assert "777" not in str(raised.value)


@pytest.mark.parametrize(
    ("newest", "fresh"),
    [
        ("2030-01-01T12:00:00Z", True),
        ("2030-01-01T12:00:00+01:00", False),
        ("2030-01-01T11:59:59", False),
        ("2030-01-01", True),
        ("2029-12-31", False),
        (None, False),
    ],
)
def test_freshness(newest, fresh):
    given = table({"at": newest}, {"at": None})
    if fresh:
        assert given.check(fresh={"at": "12h"}).rows.count == 2
    else:
        with pytest.raises(CronloadError, match="no row's 'at' is newer than 12h"):
            given.check(fresh={"at": "12h"})


def test_a_backfill_is_fresh_for_its_own_interval():
    context = a_context()
    run = replace(context.run, started=datetime(2031, 1, 1, tzinfo=UTC), backfill=True)
    given = table({"at": "2030-01-01"}).rows
    assert declared.check(fresh={"at": "1d"}).apply([given], replace(context, run=run)).count == 1


@pytest.mark.parametrize("check", [declared.check(min_rows=1), declared.check(fresh={"at": "1d"})])
def test_no_rows_is_a_breach_unless_the_read_was_incremental(check):
    check.on_empty(a_context(incremental=True))
    with pytest.raises(CronloadError, match="The check failed"):
        check.on_empty(a_context())


@pytest.mark.parametrize(
    ("unique", "reasons"),
    [
        ((), ["not true: amount >= 0; null: email"]),
        ("id", ["not unique: id", "not true: amount >= 0; null: email", "not unique: id"]),
    ],
)
def test_each_row_is_either_kept_or_rejected(unique, reasons):
    check = declared.check("amount >= 0", not_null="email", unique=unique, on_fail="reject")
    kept, failed = table(*ORDERS)._then(check), table(*ORDERS)._then(Rejected(check))
    assert failed.values(REASON) == reasons
    assert kept.dicts() == [row for row in ORDERS if row not in failed.drop(REASON).dicts()]
    assert kept.rows.count == 6 - len(reasons)
    assert (check.rejects, check.drops_rows(), check.is_row_wise()) == (True, True, True)


def test_rejected_rows_are_hidden_as_the_load_would_be():
    given = table({"n": "x", "tel": "MARK", "note": "to MARK@x.org", "raw": '{"tel": "MARK"}', "left": "MARK"})
    later = [
        declared.cast(n="integer", raw="json"),
        declared.filter("false"),
        declared.rename(tel="phone", absent="x"),
        declared.mask(["phone", "raw.tel", "absent"]),
        declared.scrub_emails(),
        declared.select("n", "phone", "note", "raw", "absent"),
    ]
    [row] = rejects(given, declared.check("n = 'y'", on_fail="reject"), *later).dicts()
    assert row["row"] == {"n": "x", "phone": "[redacted]", "note": "to [email]", "raw": "[redacted]"}
    assert (row["reason"], row["rejected_at"]) == ("not true: n = 'y'", a_context().run.started)
    assert "MARK" not in json.dumps(row, default=str)


def test_a_reject_keeps_its_id_when_the_table_drifts():
    def one(record):
        result = rejects(table(record), declared.check("n > 5", on_fail="reject"))
        assert result.kinds() == {"id": "text", "reason": "text", "row": "json", "rejected_at": "timestamptz"}
        return result.values("id")[0]

    assert one({"n": 1, 's"': "a"}) == one({'s"': "a", "n": Decimal("1.00"), "late": None}) != one({"n": 2, 's"': "a"})


def test_a_reject_with_every_column_dropped_is_still_counted():
    result = rejects(table({"n": 1}), declared.check("n > 5", on_fail="reject"), declared.drop("n"))
    assert result.values("row") == [{}]
