"""Late, dropped and doubled cron events do no harm."""

import itertools
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from cronload.core.errors import CronloadError
from cronload.pipeline.schedule import Schedule

OSLO = ZoneInfo("Europe/Oslo")
MONTHS = [datetime(2030, 3, 15, tzinfo=UTC), datetime(2030, 10, 12, tzinfo=UTC)]  # each holds a clock change


def expected_ticks(cron, start):
    """Worked out from the documented rule, not by the cron library."""
    if cron == "0 * * * *":
        return [start + timedelta(hours=n) for n in range(1, 31 * 24)]
    days = (start.replace(hour=2, minute=30, tzinfo=OSLO) + timedelta(days=n) for n in range(31))
    skipped = datetime(2030, 3, 31, 2, 30, tzinfo=OSLO)
    return [(day.replace(hour=3, minute=0) if day == skipped else day).astimezone(UTC) for day in days]


@pytest.mark.parametrize("catch_up", [False, True])
@pytest.mark.parametrize("cron", ["30 2 * * *", "0 * * * *"])
@pytest.mark.parametrize("start", MONTHS)
def test_a_month_of_unreliable_events(start, cron, catch_up):
    chance, schedule, ticks = random.Random(7), Schedule(cron, "Europe/Oslo", catch_up), expected_ticks(cron, start)
    events = [
        tick + timedelta(hours=chance.uniform(0, 19)) for tick in ticks for _ in range(chance.choice([0, 1, 1, 2]))
    ]
    events = sorted(event for event in events if ticks[0] < event < ticks[-1])
    last, ran = ticks[0], []
    for event in events:
        for first, end in schedule.due(event, last):
            ran.append((first.astimezone(UTC), last := end.astimezone(UTC)))
        assert last == max(tick for tick in ticks if tick <= event)
    assert ran[0][0] == ticks[0]
    assert all(before[1] == after[0] for before, after in itertools.pairwise(ran))  # no gap, no overlap
    ends = [end for _, end in ran]
    assert ends == ticks[1 : len(ends) + 1] if catch_up else len(set(ends)) == len(ends) > 15


def test_a_new_pipeline_is_due_at_once_for_its_latest_interval():
    [(start, end)] = Schedule("17 3 * * *").due(datetime(2030, 1, 5, 3, 17, tzinfo=UTC), None)
    assert (start.day, end.day) == (4, 5)


def test_a_backfill_is_cut_at_each_tick():
    cut = Schedule("0 0 * * *", "Europe/Oslo").between(datetime(2030, 3, 30), datetime(2030, 4, 1, 6))
    assert [(end.timestamp() - start.timestamp()) / 3600 for start, end in cut] == [24, 23, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "daily"}, "not a cron line"),
        ({"when": "0 0 31 2 *"}, "not a cron line"),
        ({"when": "0 0 * * *", "timezone": "Europe/Olso"}, "Europe/Oslo"),
        ({"catch_up": True}, "needs a schedule"),
    ],
)
def test_a_bad_schedule_says_what_to_write(options, message):
    with pytest.raises(CronloadError, match=message):
        Schedule(**options)


LOG = "pipeline.task('t', lambda run: print(f'<{run.interval_start:%d}-{run.interval_end:%d}>'))"


def intervals(output):
    return [part.partition(">")[0] for part in output.split("<")[1:]]


@pytest.mark.parametrize("how", ["cli", "stages"])
@pytest.mark.parametrize(("catch_up", "expected"), [(False, ["05-08"]), (True, ["05-06", "06-07", "07-08"])])
def test_the_stored_history_decides_what_is_due(project, how, catch_up, expected):
    project.pipeline(f"pipeline = Pipeline(schedule='0 3 * * *', catch_up={catch_up})\n{LOG}")
    project.pipeline(f"pipeline = Pipeline(schedule='manual')\n{LOG}", "by_hand")

    def event(at):
        arguments = ("--scheduled", "--at", at)
        return intervals(project.stages(*arguments).output if how == "stages" else project.run(*arguments))

    project.run("--at", "2099-01-01")
    assert event("2020-01-05T22:00") == ["04-05"]
    assert event("2020-01-05T22:01") == []
    assert event("2020-01-08T03:00") == expected
