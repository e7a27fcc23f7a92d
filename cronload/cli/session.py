"""What the commands that run pipelines share: their options, the engine's lifetime, and the report at the end."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from cronload.core.errors import CronloadError
from cronload.core.outcomes import RunOutcome
from cronload.core.settings import seconds, setting
from cronload.engine.executors import open_executor
from cronload.engine.ledger import Ledger
from cronload.engine.manifest import Options
from cronload.engine.rounds import Engine, Round, next_options
from cronload.engine.scheduler import Stop
from cronload.pipeline.discover import Found
from cronload.pipeline.nodes import STAGES
from cronload.report.publish import publish
from cronload.report.terminal import Terminal

F = TypeVar("F", bound=Callable[..., Any])
LAST_STAGE = len(STAGES) - 1

_SELECTION = [
    click.argument("names", nargs=-1, metavar="[NAME or FILE]..."),
    click.option("--scheduled", is_flag=True, envvar="CRONLOAD_SCHEDULED", help="Only the pipelines that are due."),
    click.option("--full-refresh", is_flag=True, envvar="CRONLOAD_FULL_REFRESH", help="Read from the beginning."),
    click.option("--drop", is_flag=True, help="Discard the stored rows, and load from the beginning."),
    click.option("--keep", is_flag=True, help="Go on although stored rows repeat, or stay masked the old way."),
    click.option("--from", "start", metavar="TIME", help="Backfill from this ISO date or time."),
    click.option("--to", "end", metavar="TIME", help="Backfill up to this date or time, which is left out."),
    click.option("--at", metavar="TIME", help="Run the interval that was due at this time."),
    click.option("--budget", default="45m", envvar="CRONLOAD_BUDGET", show_default=True, help="Time for reading."),
    click.option("--executor", envvar="CRONLOAD_EXECUTOR", metavar="ADDRESS", help="A Dask scheduler to run on."),
]


def selection(command: F) -> F:
    for option in reversed(_SELECTION):
        command = option(command)
    return command


def options_from(given: dict[str, Any], **more: Any) -> Options:
    """The workflow passes its inputs as settings, never as part of a command line."""
    names = given["names"] or tuple((setting("CRONLOAD_PIPELINE") or "").replace(",", " ").split())
    answers = {answer for answer in ("drop", "keep") if given[answer] or setting("CRONLOAD_STORED_ROWS") == answer}
    start, end, at = (_time(given[name], flag) for name, flag in (("start", "--from"), ("end", "--to"), ("at", "--at")))
    if len(answers) > 1:
        raise CronloadError("--drop and --keep cannot go together.")
    if bool(start) != bool(end):
        raise CronloadError("A backfill needs both --from and --to.")
    if start and "drop" in answers:
        raise CronloadError("--drop cannot go with a backfill, which would then leave only its own span.")
    return Options(
        names,
        scheduled=given["scheduled"] and not start,
        full_refresh=given["full_refresh"],
        stored_rows=answers.pop() if answers else None,
        backfill=(start, end) if start and end else None,
        at=at,
        budget=seconds(given["budget"]),
        **more,
    )


def _time(text: str | None, flag: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise CronloadError(f"{flag} {text} is not a time.", "Write it like 2030-01-31 or 2030-01-31T06:00.") from None


@dataclass
class Session:
    engine: Engine
    terminal: Terminal
    started: float = field(default_factory=time.monotonic)
    outcomes: list[RunOutcome] = field(default_factory=list)
    remembered: set[str] = field(default_factory=set)
    unreported: bool = False  # a part of the report failed

    def complete(self, this: Round, found: Sequence[Found], folder: Path) -> list[Ledger]:
        """Finish a round, then one for each interval that is left. Returns the ledgers of the last."""
        while True:
            ledgers = self.engine.run(this, LAST_STAGE)
            outcomes = self.engine.end(this, ledgers)
            self.terminal.failures(outcomes)
            self.outcomes += outcomes
            self.remembered |= this.remembered
            done = {outcome.pipeline for outcome in outcomes if outcome.status == "ok"}
            starts = [start for start in this.starts.values() if start.later and start.run.pipeline in done]
            # A catch-up that is out of time stays due, and goes on with the next run.
            todo = {s.run.pipeline: s.later for s in starts if s.run.backfill or time.time() < s.deadline}
            if not todo or self.engine.stop.asked:
                self.engine.executor.close()  # the workers give back their memory while the report is made
                return ledgers
            self.remember([outcome for outcome in outcomes if outcome.pipeline in todo])
            left = starts[0].deadline - time.time()
            this = self.engine.begin(
                [one for one in found if one.name in todo], next_options(this.options, left), folder, todo
            )

    def remember(self, outcomes: Sequence[RunOutcome]) -> None:
        """Store history ahead of the report, so that a kill does not make finished work due again."""
        from cronload.warehouse import history
        from cronload.warehouse.connect import connect

        try:
            for outcome in (outcome for outcome in outcomes if outcome.pipeline in self.remembered):
                with connect() as db:
                    history.record(db, outcome)
        except CronloadError:
            pass  # the report tries again, and tells if it cannot

    def report(self, outcomes: list[RunOutcome]) -> None:
        problems = publish(outcomes, remembered=self.remembered)
        self.unreported = bool(problems)
        for problem in problems:
            self.terminal.say(problem, "failed")

    def exit(self) -> NoReturn:
        self.terminal.conclude(self.outcomes, time.monotonic() - self.started)
        sys.exit(self.unreported or any(outcome.status in ("failed", "blocked") for outcome in self.outcomes))


@contextmanager
def session(executor: str | None, *, grace: float = 0) -> Iterator[Session]:
    """After SIGINT or SIGTERM, jobs get `grace` seconds; then they are stopped, and the run is reported."""
    stop = Stop()

    def on_signal(*_: object) -> None:
        stop.at = time.monotonic() + (0 if stop.asked else grace)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    with closing(open_executor(executor)) as workers, closing(Terminal()) as terminal:
        yield Session(Engine(workers, terminal, stop), terminal)


def run_once(found: Sequence[Found], options: Options, folder: Path, executor: str | None = None) -> NoReturn:
    with session(executor) as current:
        current.complete(current.engine.begin(found, options, folder), found, folder)
        current.report(current.outcomes)
        current.exit()
