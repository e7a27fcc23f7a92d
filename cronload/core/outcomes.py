"""What happened in a run, as it is stored and reported. All text here is already redacted."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass
class TaskOutcome:
    name: str
    kind: str  # extract, transform, load, model, task, command, choice or wait
    status: str  # ok, partial, failed, skipped (not chosen, or nothing to do) or blocked (by a failure before it)
    after: list[str] = field(default_factory=list)
    line: str = ""  # where it is declared, as file:line
    started: float = 0  # as time.time()
    seconds: float = 0
    tries: int = 0
    read: int = 0
    written: int = 0
    deleted: int = 0
    rejected: int = 0
    error: str = ""
    notes: list[str] = field(default_factory=list)
    schema_changes: list[str] = field(default_factory=list)
    log: list[str] = field(default_factory=list)  # the last lines that it printed, which may hold users' data


@dataclass
class RunOutcome:
    id: str
    pipeline: str
    status: str  # ok, partial, failed, or blocked (by a pipeline that it comes after)
    trigger: str  # manual, schedule, backfill or follow
    scheduled_for: datetime
    started: datetime
    finished: datetime
    tasks: list[TaskOutcome] = field(default_factory=list)
    url: str = ""  # of the CI job, if there is one

    @property
    def read(self) -> int:
        return sum(task.read for task in self.tasks)

    @property
    def written(self) -> int:
        return sum(task.written for task in self.tasks)

    @property
    def failures(self) -> list[TaskOutcome]:
        return [task for task in self.tasks if task.status == "failed"]
