"""How each pipeline stands now, from its file and its history. `status` and the dashboard both show this."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from cronload.core.secrets import redact
from cronload.pipeline.discover import Found, discover
from cronload.pipeline.schedule import Schedule
from cronload.report import volume
from cronload.report.text import relative
from cronload.warehouse import history
from cronload.warehouse.db import Db

_GRACE = timedelta(hours=24)  # GitHub has started scheduled jobs most of a day late
# The worst first, each with the outcome whose colour it takes.
TONES = {
    "broken": "failed",
    "failing": "failed",
    "blocked": "blocked",
    "overdue": "partial",
    "unusual": "partial",
    "catching up": "ok",
    "healthy": "ok",
    "never run": "skipped",
    "no file": "skipped",
}


Plans = Mapping[str, Schedule | str]  # by pipeline: its schedule, or why its file does not load


@dataclass(frozen=True)
class Standing:
    name: str
    health: str
    reason: str
    schedule: str
    next_run: datetime | None
    runs: Sequence[history.Entry]  # the last few, newest first

    @property
    def needs_attention(self) -> bool:
        return TONES[self.health] not in ("ok", "skipped")


def read_plans() -> Plans:
    """This runs the pipeline files. What they print is dropped, since it would spoil `status --json`."""
    with redirect_stdout(io.StringIO()):
        found = discover()
    return {one.name: one.pipeline.schedule if one.pipeline and not one.problems else _why(one) for one in found}


def _why(broken: Found) -> str:
    return redact(" ".join(f"{problem.line}: " * bool(problem.line) + problem.message for problem in broken.problems))


def standings(db: Db, plans: Plans, only: str | None = None) -> list[Standing]:
    """The worst first, then by name."""
    recent, found = history.recent(db, volume.WINDOW + 1, only), []
    for name in plans.keys() | recent.keys():
        if only in (None, name):
            plan, runs = plans.get(name), recent.get(name, [])
            schedule = None if isinstance(plan, str) else plan
            upcoming = schedule.next_after(datetime.now(UTC)) if schedule else None
            found.append(Standing(name, *_judge(plan, runs), schedule.describe() if schedule else "", upcoming, runs))
    return sorted(found, key=lambda standing: (list(TONES).index(standing.health), standing.name))


def _judge(plan: Schedule | str | None, runs: Sequence[history.Entry]) -> tuple[str, str]:
    if plan is None:
        return "no file", ""
    if isinstance(plan, str):
        return "broken", plan
    if not runs:
        return "never run", ""
    last = next((run for run in runs if run.trigger != "backfill"), runs[0])
    if last.status == "failed":
        return "failing", last.error
    if last.status == "blocked":
        return "blocked", "A pipeline that it comes after did not succeed."
    if (due := _due_after(plan, runs)) and due + _GRACE < datetime.now(UTC):
        return "overdue", f"It was due {relative(due)}. Check that the workflow is still enabled."
    if flag := volume.unusual(runs):
        return "unusual", flag
    return ("catching up", "") if last.status == "partial" else ("healthy", "")


def _due_after(schedule: Schedule, runs: Sequence[history.Entry]) -> datetime | None:
    """A pipeline that runs with the workflow has no cron line of its own, so its longest recent pause stands in."""
    if schedule.when:
        return schedule.next_after(runs[0].finished)
    pauses = [later - earlier for later, earlier in pairwise(run.started for run in runs if run.trigger == "schedule")]
    return runs[0].finished + max(pauses) if len(pauses) >= 7 else None
