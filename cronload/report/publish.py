"""The end of every run: history, step summary, annotations, alerts and heartbeat. No step can stop another."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cronload.core.errors import CronloadError, explain
from cronload.core.outcomes import RunOutcome
from cronload.core.settings import runner, setting
from cronload.report import alerts, volume
from cronload.report.text import plain
from cronload.warehouse import history, notices
from cronload.warehouse.connect import connect

PATIENCE = 10  # seconds

_told_here: dict[str, notices.Notice] = {}  # so that --follow does not repeat itself while the database is down


@dataclass
class _Past:
    """What the history says about this run."""

    reached: bool = False
    told: dict[str, notices.Notice] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    minutes: int | None = None


def publish(outcomes: list[RunOutcome], *, remembered: Collection[str]) -> list[str]:
    """Tell everyone who should know. Never raises: returns a line for each thing that could not be done."""
    problems: list[str] = []
    past, kept = _Past(), [outcome for outcome in outcomes if outcome.pipeline in remembered]
    failed = any(outcome.status in ("failed", "blocked") for outcome in outcomes)
    if kept:
        with _noting(problems, "The run history could not be stored"):
            if failed:  # the database is often the cause, and then the run has already waited for it
                _within(PATIENCE, lambda: _record(kept[:1]))
            _record(kept[1:] if failed else kept)
            past = _recall(kept)
    with _noting(problems, "The run summary could not be written"):
        _summarise(outcomes, past)
    if alerts.wanted():
        with _noting(problems, "No alert could be sent"):
            _alert(outcomes, past, remembered, problems)
    if setting("HEARTBEAT_URL") and not failed and not problems:
        with _noting(problems, "The heartbeat could not be sent"):
            from cronload.report.channels import heartbeat

            heartbeat()
    return problems


def _record(outcomes: Sequence[RunOutcome]) -> None:
    with connect() as db:
        for outcome in outcomes:
            history.record(db, outcome)


def _recall(outcomes: Sequence[RunOutcome]) -> _Past:
    """Asks only for what somebody will be shown."""
    past, now = _Past(reached=True), datetime.now(UTC)
    if not alerts.wanted() and not setting("GITHUB_STEP_SUMMARY"):
        return past
    with connect() as db:
        recent = history.recent(db, volume.WINDOW + 1)
        flags = {outcome.pipeline: volume.unusual(recent.get(outcome.pipeline, [])) for outcome in outcomes}
        past.flags = {name: flag for name, flag in flags.items() if flag}
        if alerts.wanted():
            past.told = notices.every(db)
        if setting("GITHUB_STEP_SUMMARY"):
            past.minutes = history.job_minutes(db, datetime(now.year, now.month, 1, tzinfo=UTC))
    return past


def _summarise(outcomes: Sequence[RunOutcome], past: _Past) -> None:
    path, on_github = setting("GITHUB_STEP_SUMMARY"), runner() == "GitHub"
    if path or on_github:
        from cronload.report.summary import annotations, summary

        for command in annotations(outcomes, past.flags) if on_github else []:
            print(command, flush=True)
        if path:  # the file is this step's own, and --follow replaces what it wrote before
            with open(path, "w", encoding="utf-8") as file:
                file.write(summary(outcomes, past.flags, past.minutes))


def _alert(outcomes: Sequence[RunOutcome], past: _Past, remembered: Collection[str], problems: list[str]) -> None:
    items, changes = alerts.news(outcomes, past.told | _told_here, past.flags)
    if not items:
        return
    from cronload.report import channels

    message, delivered = alerts.compose(items), False
    ways = [("mail", alerts.wants_mail(), channels.mail), ("webhook", setting("ALERT_WEBHOOK_URL"), channels.webhook)]
    for name, is_set, send in ways:
        if is_set:
            with _noting(problems, f"The alert could not be sent by {name}"):
                try:
                    send(message)
                except channels.PartlySent as error:
                    problems.append(plain(str(error)))
                delivered = True
    if not delivered:
        return  # so the next run tries again
    for name, notice in changes.items():
        _told_here.pop(name, None)
        _told_here.update({name: notice} if notice else {})
    if past.reached and (kept := {name: notice for name, notice in changes.items() if name in remembered}):
        with _noting(problems, "The alert was sent, but that could not be stored"), connect() as db:
            notices.save(db, kept)


def _within(seconds: float, work: Callable[[], None]) -> None:
    """Give up on `work` after so long. A driver that waits for a silent server cannot be interrupted, only left."""
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise CronloadError(f"The database did not answer within {seconds:g} s.")
    if errors:
        raise errors[0]


@contextmanager
def _noting(problems: list[str], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        problems.append(plain(f"{what}: {explain(error)}"))
