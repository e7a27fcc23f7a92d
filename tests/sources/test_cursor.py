import json
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from cronload.sources.cursor import Cursor, CursorSource
from cronload.sources.cursor_values import instant, parse, spell, text_bound
from tests.sources.polling import backfill, context

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
zones = st.integers(-12 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
offsets = st.integers(0, 3600 * 10**6).map(lambda micros: timedelta(microseconds=micros))
zoned = st.builds(lambda offset, zone: (NOON + offset).astimezone(zone), offsets, zones)
zoneless = zoned.map(lambda value: value.astimezone(UTC).replace(tzinfo=None))
decimals = st.decimals(-100, 100, places=20)
sorts = [zoned, zoneless, st.dates(date(2020, 1, 1), date(2020, 1, 9)), st.integers(-(2**63), 2**63 - 1), decimals]
two_reads = st.sampled_from(sorts).flatmap(lambda values: st.tuples(*[st.lists(values | st.none(), max_size=8)] * 2))


def read(cursor, state, values, run=None):
    """The values that are kept, and the next state."""
    scan = cursor.scan(context(state, run))
    kept = scan.keep([{"t": value} for value in values])
    return [row["t"] for row in kept], json.loads(json.dumps(scan.checkpoint().state))


def since(cursor, *values):
    return cursor.scan(context(read(cursor, None, values)[1])).since


@given(two_reads)
def test_dicts_text_and_arrow_follow_one_rule(reads):
    cursor, results = Cursor("t"), []
    for form in ("native", "text", "arrow", "arrow text"):
        state, ids = None, []
        for values in reads:
            values = [spell(v) if v is not None and "text" in form else v for v in values]
            page, scan = [{"id": n, "t": value} for n, value in enumerate(values)], cursor.scan(context(state))
            kept = scan.keep(pa.Table.from_pylist(page)).to_pylist() if "arrow" in form else scan.keep(page)
            state = scan.checkpoint().state
            ids.append([row["id"] for row in kept])
        results.append((ids, cursor.rereads_from(state)))
    assert all(result == results[0] for result in results)


@given(two_reads)
def test_a_row_is_kept_unless_it_is_below_the_mark_less_the_lookback(reads):
    first, second = reads
    kept, state = read(Cursor("t"), None, first)
    assert kept == first
    mark = max((value for value in first if value is not None), default=None)
    back = timedelta(minutes=5) if isinstance(mark, datetime) else timedelta(days=1) if isinstance(mark, date) else 0
    assert read(Cursor("t"), state, second)[0] == [v for v in second if None in (v, mark) or v >= mark - back]


@given(st.lists(st.lists(zoned, max_size=3), max_size=4), st.integers(0, 20))
def test_parts_end_in_the_state_of_one_whole_read(pages, position):
    cursor, state = Cursor("t"), None
    for page in pages:
        scan = cursor.scan(context(state))
        assert (scan.low, scan.position) == (None, state and position)
        scan.keep([{"t": value} for value in page])
        state = json.loads(json.dumps(scan.checkpoint(position).state))
    assert read(cursor, state, [])[1] == read(cursor, None, [value for page in pages for value in page])[1]


@given(st.one_of(*sorts))
def test_a_value_survives_being_stored(value):
    assert parse(spell(value)) == value


@given(zoned, zoned)
def test_a_text_bound_is_on_the_safe_side_of_every_spelling(one, other):
    low, high = sorted([one, other])
    assert text_bound(low) <= high.isoformat(" ")
    assert low.isoformat() < text_bound(high, upper=True)


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("2020-01-01T12:00:00+05:00", {}, "2020-01-01T06:55:00Z"),
        ("2020-01-01 12:00:00 UTC", {}, "2020-01-01T11:55:00Z"),
        ("2020-01-01 12:00:00", {}, "2020-01-01T11:55:00"),
        ("2020-01-01T12:00:00.123456789Z", {"lookback": 0}, "2020-01-01T12:00:00.123456Z"),
        ("2020-01-02", {}, "2020-01-01"),
        ("2020-01-09", {"lookback": "7d"}, "2020-01-02"),
        ("0001-01-01T00:00:00Z", {}, "0001-01-01T00:00:00Z"),
        (1_600_000_000, {"epoch": "s"}, "1599999700"),
        ("1600000000000", {"epoch": "ms"}, "1599999700000"),
        (2**64 + 1, {}, "18446744073709551617"),
        (Decimal("1" * 40 + ".5"), {"lookback": 1}, "1" * 39 + "0.5"),
        (100, {"lookback": 10}, "90"),
        ("2020-01-01T00:01:00Z", {"start": "2020-01-01"}, "2020-01-01"),
    ],
)
def test_what_goes_back_to_the_source(value, options, expected):
    assert since(Cursor("t", **options), value) == expected


def test_instants_are_compared_and_not_their_spelling():
    _, state = read(Cursor("t"), None, ["2030-01-01T12:00:00+05:00"])
    later, earlier = "2030-01-01T08:00:00Z", "2030-01-01T13:00:00+09:00"
    assert read(Cursor("t"), state, [later, earlier]) == ([later], {"format": 1, "mark": later})


def test_the_repeated_hour_of_autumn_keeps_its_order():
    oslo = ZoneInfo("Europe/Oslo")
    first, second = datetime(2020, 10, 25, 2, 50, tzinfo=oslo), datetime(2020, 10, 25, 2, 10, tzinfo=oslo, fold=1)
    assert since(Cursor("t"), second, first) == "2020-10-25T01:05:00Z"


def test_rows_with_no_value_are_kept_even_as_a_whole_first_page():
    nothing = [None, "", "0000-00-00 00:00:00", float("nan"), "infinity"]
    scan = Cursor("t").scan(context(read(Cursor("t"), None, [5])[1]))
    assert len(scan.keep([{"t": value} for value in nothing] + [{}])) == 6
    assert scan.keep([{"t": 4}, {"t": 6}]) == [{"t": 6}]


def test_a_value_in_the_future_does_not_hide_the_present():
    soon = datetime.now(UTC) + timedelta(hours=2)
    kept, state = read(Cursor("t"), None, [soon, NOON, "9999-12-31T00:00:00Z"])
    assert (len(kept), state["mark"]) == (3, "2020-01-01T12:00:00Z")
    assert read(Cursor("t"), state, [soon]) == ([soon], state)
    assert since(Cursor("t"), "9999-12-31") is None
    assert since(Cursor("t", epoch="s"), 1_600_000_000, 1_600_000_000_000) == "1599999700"


def test_a_long_read_looks_back_further_but_the_bound_never_falls(monkeypatch):
    def slowly(state, value):
        scan, now = Cursor("t").scan(context(state)), time.time()
        scan.keep([{"t": value}])
        monkeypatch.setattr(time, "time", lambda: now + 30.5 * 60)
        return scan.checkpoint().state

    assert Cursor("t").rereads_from(slowly(None, NOON)) == NOON - timedelta(minutes=35)
    quick = read(Cursor("t"), None, [NOON])[1]
    assert Cursor("t").rereads_from(slowly(quick, NOON + timedelta(minutes=2))) == NOON - timedelta(minutes=5)


def test_a_backfill_reads_its_interval_on_the_clock_of_the_pipeline():
    start = datetime(2020, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo"))
    run, state = backfill(start, start + timedelta(days=1)), {"format": 1, "mark": "2024-01-01T00:00:00Z"}
    times = ["2020-01-01T14:59:59Z", "2020-01-01T15:00:00Z", "2020-01-02T15:00:00Z", None]
    assert read(Cursor("t"), state, times, run)[0] == times[1:2]
    assert read(Cursor("t"), state, ["2020-01-01", "2020-01-02", "2020-01-03"], run)[0] == ["2020-01-02"]
    assert read(Cursor("t", epoch="s"), None, [int(instant(parse(t)).timestamp()) for t in times[:3]], run)[0] == [
        start.timestamp()
    ]


@pytest.mark.parametrize("name", ["meta.changedAt", "meta__changed_at", "Meta.ChangedAt"])
def test_a_nested_column_is_found_by_any_spelling(name):
    page = [{"meta": None}, {"meta": {"changedAt": 1}}, {"meta": {"changedAt": 7}}]
    for records in (page, pa.Table.from_pylist(page)):
        scan = Cursor(name, start=5).scan(context())
        assert (len(scan.keep(records)), scan.checkpoint().state["mark"]) == (2, "7")


@pytest.mark.parametrize(
    ("cursor", "values", "message"),
    [
        (Cursor("tt"), [1], "no column 'tt'"),
        (Cursor("t"), ["01/02/2030"], "text of 10 characters"),
        (Cursor("t"), [True], "a boolean"),
        (Cursor("t"), [1, "2030-01-01"], "both dates and numbers"),
        (Cursor("t"), ["2030-01-01T00:00:00", "2030-01-01T00:00:00Z"], "without a zone"),
        (Cursor("t", start="2030-01-01"), [1], "epoch="),
        (Cursor("t", lookback="5m"), [1], "lookback= is a duration"),
    ],
)
def test_what_cannot_be_put_in_order_is_refused_without_quoting_it(cursor, values, message):
    with pytest.raises(CronloadError, match=message) as caught:
        read(cursor, None, values)
    assert "2030" not in str(caught.value)


@pytest.mark.parametrize(
    "options", [{"start": 1}, {"cursor": "t", "start": "soon"}, {"cursor": "t", "epoch": "us"}, {"cursor": ["a"]}]
)
def test_bad_options_are_refused_when_declared(options):
    with pytest.raises(CronloadError):
        CursorSource(**options)


def test_a_newer_format_is_not_misread():
    with pytest.raises(CronloadError, match="Upgrade"):
        Cursor("t").scan(context({"format": 2}))


def test_declaring_these_sources_loads_nothing_heavy():
    code = "import sys, cronload.sources as s; s.Database, s.Mongo, s.Python; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pyarrow", "sqlalchemy", "psycopg2", "pymongo", "pymysql"} & set(loaded)
