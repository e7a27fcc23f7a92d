"""`cronload run --follow`: the incremental run in a loop."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from cronload.cli.session import LAST_STAGE, Session, session
from cronload.core.outcomes import RunOutcome
from cronload.engine.manifest import Options
from cronload.engine.plan import appends_whole_source
from cronload.engine.rounds import next_options
from cronload.pipeline.checks import Problem
from cronload.pipeline.discover import Found

GRACE = 3  # seconds for the round that is under way: Actions allows about 7 for the whole stop
REPORT_EVERY = 300
LONGEST_BACK_OFF = 60
LONGEST_SCHEDULED_BACK_OFF = 3600  # a scheduled run is heavier than a poll


def follow_pipelines(
    found: Sequence[Found], options: Options, folder: Path, executor: str | None, every: float, span: float
) -> NoReturn:
    with session(executor, grace=GRACE) as current:
        engine, stop, ends = current.engine, current.engine.stop, time.monotonic() + span
        current.terminal.quiet = True
        active = {one.name: _followable(one, options) for one in found}
        totals: dict[str, RunOutcome] = {}
        due, failures, reported = dict.fromkeys(active, 0.0), Counter[str](), time.monotonic()
        while active and not stop.asked and (now := time.monotonic()) < ends:
            ready = [one for name, one in active.items() if due[name] <= now and not _held_back(one, failures)]
            this = engine.begin(ready, replace(options, budget=min(options.budget, ends - now)), folder)
            settled = [
                name
                for name, total in totals.items()
                if total.status == "ok" and not _has_schedule(active, name, options)
            ]
            outcomes = engine.end(this, engine.run(this, LAST_STAGE, settled))
            if stop.now:  # that round was cut short, so it committed nothing or the next run finds that it did
                break
            current.remembered |= this.remembered
            current.terminal.failures(outcomes)
            news = _take_in(current, totals, outcomes, active, options)
            if news or time.monotonic() > reported + REPORT_EVERY:
                current.report(news or list(totals.values()))
                reported = time.monotonic()
            for name in this.not_due:
                due[name] = now + every
            for outcome in outcomes:
                name = outcome.pipeline
                failures[name] = failures[name] + 1 if outcome.status in ("failed", "blocked") else 0
                longest = LONGEST_SCHEDULED_BACK_OFF if _has_schedule(active, name, options) else LONGEST_BACK_OFF
                back_off = max(every, min(every * 2 ** min(failures[name], 20), longest))
                due[name] = time.monotonic() + back_off if failures[name] else now + every
                if active[name].problems:
                    del active[name]
            options = next_options(options, options.budget)
            wake = min(
                (due[name] for name, one in active.items() if not _held_back(one, failures)), default=now + every
            )
            while not stop.asked and (left := min(wake, ends) - time.monotonic()) > 0 and active:
                time.sleep(min(left, 0.1))
        current.outcomes = list(totals.values())
        current.report([total for name, total in totals.items() if name in active])
        current.exit()


def _has_schedule(active: dict[str, Found], name: str, options: Options) -> bool:
    pipeline = active[name].pipeline if name in active else None
    return bool(options.scheduled and pipeline and pipeline.schedule.cron)


def _held_back(one: Found, failures: Counter[str]) -> bool:
    return bool(one.pipeline and any(failures[earlier] for earlier in one.pipeline.after))


def _followable(one: Found, options: Options) -> Found:
    if not one.pipeline or _has_schedule({one.name: one}, one.name, options):
        return one
    message = "Following would append the whole source again in every round. Give the source a cursor, or merge."
    loads = filter(appends_whole_source, one.pipeline.nodes.values())
    return replace(one, problems=[*one.problems, *(Problem(message, load.line, load.name) for load in loads)])


def _take_in(
    current: Session,
    totals: dict[str, RunOutcome],
    outcomes: list[RunOutcome],
    active: dict[str, Found],
    options: Options,
) -> list[RunOutcome]:
    """Rounds with one status add up to one run in the history. Returns the runs that are new."""
    news = []
    for outcome in outcomes:
        total = totals.get(outcome.pipeline)
        if total and total.status == outcome.status and not _has_schedule(active, outcome.pipeline, options):
            before = {task.name: task for task in total.tasks}
            for task in outcome.tasks:
                if (earlier := before.get(task.name)) is not None:
                    for count in ("read", "written", "deleted", "rejected", "seconds"):
                        setattr(task, count, getattr(task, count) + getattr(earlier, count))
                    task.status = earlier.status if task.status == "skipped" else task.status
                    task.started = earlier.started or task.started
                    task.schema_changes = [*earlier.schema_changes, *task.schema_changes][-100:]
            outcome.id, outcome.started = total.id, total.started
        else:
            current.remember([total] if total else [])
            news.append(outcome)
        totals[outcome.pipeline] = outcome
    return news
