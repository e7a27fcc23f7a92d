"""A run as it goes: a live display on a terminal, and plain lines everywhere else."""

import sys
from collections.abc import Sequence
from typing import Any

from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.core.settings import logs_may_be_public
from cronload.report.text import counted, duration, plain, verdict

_COLOURS = {"ok": "green", "partial": "yellow", "failed": "bold red", "blocked": "red", "skipped": "dim"}


class Terminal:
    def __init__(self) -> None:
        self.quiet = False  # leave out the steps that had nothing to do
        self.told: set[tuple[str, str, str]] = set()
        self.bars: dict[tuple[str, str], Any] = {}
        self.live: Any = None
        if sys.stdout.isatty() and not logs_may_be_public():
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            text = TextColumn("{task.description}  {task.fields[rows]}", markup=False)
            # No refresh thread, because workers are forked from this process.
            self.live = Progress(SpinnerColumn(), text, TimeElapsedColumn(), auto_refresh=False, transient=True)

    def say(self, text: str, status: str = "") -> None:
        label = f"{status:<8}" if status else ""
        if self.live:
            from rich.text import Text

            self.live.console.print(Text.assemble((label, _COLOURS.get(status, "")), plain(text)), soft_wrap=True)
        else:
            print(label + plain(text), flush=True)

    def started(self, pipeline: str, task: str) -> None:
        if self.live and not self.quiet and (pipeline, task) not in self.bars:
            self.bars[pipeline, task] = self.live.add_task(plain(f"{pipeline} / {task}"), rows="")
            self.live.start()

    def progressed(self, pipeline: str, task: str, rows: int) -> None:
        if (pipeline, task) in self.bars:
            self.live.update(self.bars[pipeline, task], rows=counted(rows, "row"))

    def printed(self, pipeline: str, task: str, line: str) -> None:
        self.say(f"        {pipeline} / {task} | {line}")

    def ended(self, pipeline: str, outcome: TaskOutcome, private: str = "") -> None:
        if (pipeline, outcome.name) in self.bars:
            self.live.remove_task(self.bars.pop((pipeline, outcome.name)))
        if self.quiet and not (outcome.error or outcome.written or outcome.deleted or outcome.rejected):
            return
        self.told.add((pipeline, outcome.line, outcome.error))
        place = f" ({outcome.line})" if outcome.error and outcome.line else ""
        self.say(f"{pipeline} / {outcome.name}{place}{_result(outcome)}", outcome.status)
        for note in (*outcome.schema_changes, *outcome.notes):
            self.say(f"        {note}")
        if private and not logs_may_be_public():
            self.say(f"        Shown here only: {private}")

    def tick(self) -> None:
        if self.bars:
            self.live.refresh()

    def failures(self, outcomes: Sequence[RunOutcome]) -> None:
        """Tell of the failures that did not happen in front of this terminal, such as those of an earlier stage."""
        for outcome in outcomes:
            for task in outcome.failures:
                if not any(told[0] == outcome.pipeline and told[2] == task.error for told in self.told):
                    self.ended(outcome.pipeline, task)

    def conclude(self, outcomes: Sequence[RunOutcome], seconds: float) -> None:
        self.close()
        read, written = sum(one.read for one in outcomes), sum(one.written for one in outcomes)
        rows = f": {counted(read, 'row')} read, {written:,} written" if read or written else ""
        self.say(f"{verdict(outcomes)}{rows} ({duration(seconds)})")

    def close(self) -> None:
        if self.live and self.live.live.is_started:
            self.live.stop()


def _result(outcome: TaskOutcome) -> str:
    if outcome.error:
        return f": {outcome.error}"
    if not outcome.tries:
        return ""
    parts = [f"{counted(outcome.read, 'row')} read"] if outcome.kind == "extract" or outcome.read else []
    parts += [f"{counted(outcome.written, 'row')} written"] if outcome.kind == "load" or outcome.written else []
    parts += [f"{number:,} {what}" for what in ("deleted", "rejected") if (number := getattr(outcome, what))]
    return f"{': ' * bool(parts)}{', '.join(parts)} ({duration(outcome.seconds)})"
