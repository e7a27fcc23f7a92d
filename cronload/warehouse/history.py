"""The run history: one row for each run of a pipeline, in SQL that every supported database reads alike."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any

from cronload.columns.kinds import FLOAT, INTEGER, TEXT, TIMESTAMP
from cronload.core.errors import CronloadError
from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.warehouse.db import Db

FORMAT = 1
KEEP_DAYS, KEEP_RUNS = 90, 100
TASKS_BYTES = 65_000  # just under Redshift's longest text
_COLUMNS = {
    "pipeline": TEXT,
    "id": TEXT,
    "status": TEXT,
    "triggered_by": TEXT,
    "scheduled_utc": TIMESTAMP,
    "started_utc": TIMESTAMP,
    "finished_utc": TIMESTAMP,
    "url": TEXT,
    "rows_read": INTEGER,
    "rows_written": INTEGER,
    "rows_rejected": INTEGER,
    "first_error": TEXT,
    "seconds": FLOAT,
    "format": INTEGER,
    "tasks": TEXT,
}
_HEAD = "id, pipeline, status, triggered_by, url, scheduled_utc, started_utc, finished_utc"
_ALWAYS = ("name", "kind", "status")  # the other facts of a task are left out when they are empty
_MINUTE = timedelta(minutes=1)
_COMPLETED = "status = 'ok' and triggered_by <> 'backfill'"


@dataclass(frozen=True)
class Entry:
    """A run without its tasks, which is quick to list by the thousand."""

    id: str
    pipeline: str
    status: str
    trigger: str
    url: str
    scheduled_for: datetime
    started: datetime
    finished: datetime
    read: int
    written: int
    rejected: int
    error: str

    @property
    def seconds(self) -> float:
        return (self.finished - self.started).total_seconds()


def record(db: Db, outcome: RunOutcome) -> None:
    """Store a run, in place of any earlier account of it, and prune that pipeline's history."""
    table = db.own_table("runs", _COLUMNS, ("pipeline", "id"))
    row = [
        *(outcome.pipeline, outcome.id, outcome.status, outcome.trigger),
        *(stored(outcome.scheduled_for), stored(outcome.started), stored(outcome.finished), outcome.url),
        *(outcome.read, outcome.written, sum(task.rejected for task in outcome.tasks)),
        next((_storable(f"{task.name}: {task.error}")[:2000] for task in outcome.failures), ""),
        *(round((outcome.finished - outcome.started).total_seconds(), 3), FORMAT),
        _packed(outcome.tasks, must_fit=db.address.dialect == "redshift"),
    ]
    # The nested `from (...)` is for MySQL, which otherwise cannot read the table that it deletes from.
    newest = f"select started_utc from {table} where pipeline = ? order by started_utc desc limit {KEEP_RUNS}"
    completed = f"select max(scheduled_utc) as due from {table} where pipeline = ? and {_COMPLETED}"
    expired = (
        f"started_utc < ? and started_utc < (select min(started_utc) from ({newest}) newest) "
        f"and not ({_COMPLETED} and scheduled_utc = (select due from ({completed}) completed))"
    )
    name, horizon = outcome.pipeline, stored(outcome.started - timedelta(days=KEEP_DAYS))
    with db.transaction():
        db.execute(
            f"delete from {table} where pipeline = ? and (id = ? or {expired})", [name, outcome.id, horizon, name, name]
        )
        db.execute(f"insert into {table} ({', '.join(_COLUMNS)}) values ({', '.join('?' * len(row))})", row)


def last_completed(db: Db, now: datetime | None = None) -> dict[str, datetime]:
    """For each pipeline, the latest scheduled time that a run has dealt with in full.

    One that is after `now` does not count: a run with `--at` in the future must not silence the schedule until then.
    """
    past = f"{_COMPLETED} and scheduled_utc <= ?"
    until = stored(now or datetime(9999, 1, 1, tzinfo=UTC))
    rows = _select(db, f"select pipeline, max(scheduled_utc) from {{runs}} where {past} group by pipeline", until)
    return {pipeline: restored(time) for pipeline, time in rows}


def latest(db: Db, pipeline: str) -> RunOutcome | None:
    return next(iter(runs(db, pipeline, 1)), None)


def runs(db: Db, pipeline: str, limit: int, skip: int = 0) -> list[RunOutcome]:
    """Newest first."""
    return _outcomes(db, f"pipeline = ? order by started_utc desc limit {limit:d} offset {skip:d}", pipeline)


def find(db: Db, pipeline: str, run_id: str) -> RunOutcome | None:
    return next(iter(_outcomes(db, "pipeline = ? and id = ?", pipeline, run_id)), None)


def recent(db: Db, limit: int, pipeline: str | None = None) -> dict[str, list[Entry]]:
    """The last `limit` runs of each pipeline, or of one, newest first."""
    columns, only = f"{_HEAD}, rows_read, rows_written, rows_rejected, first_error", [pipeline] if pipeline else []
    place = "row_number() over (partition by pipeline order by started_utc desc) as place"
    ranked = f"select {columns}, {place} from {{runs}}" + " where pipeline = ?" * len(only)
    found: dict[str, list[Entry]] = {}
    for row in _select(db, f"select {columns} from ({ranked}) ranked where place <= {limit:d} order by place", *only):
        facts: list[Any] = [*row[:5], *map(restored, row[5:8]), *row[8:]]
        found.setdefault(row[1], []).append(Entry(*facts))
    return found


def job_minutes(db: Db, since: datetime) -> int:
    """The whole minutes that runs on hosted runners have taken. Setting a job up is not seen, so it is a floor."""
    hosted = "from {runs} where url <> '' and started_utc >= ? group by url, id order by 1, 2"
    jobs: list[tuple[str, datetime, datetime]] = []
    for url, *times in _select(db, f"select url, min(started_utc), max(finished_utc) {hosted}", stored(since)):
        start, end = map(restored, times)
        # A job can hold many runs, back to back. One that is run again later has the same address.
        if jobs and jobs[-1][0] == url and start - jobs[-1][2] < _MINUTE:
            _, start, earlier_end = jobs.pop()
            end = max(end, earlier_end)
        jobs.append((url, start, end))
    return sum((end - start) // _MINUTE + 1 for _, start, end in jobs)


def stored(time: datetime) -> str:
    """UTC with no zone, which no driver or session setting can shift and which SQLite sorts rightly."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"


def restored(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).replace(tzinfo=UTC)


def _select(db: Db, sql: str, *params: object) -> Sequence[Sequence[Any]]:
    table = db.find_own_table("runs")
    return db.query(sql.format(runs=table), list(params)) if table else []


def _outcomes(db: Db, condition: str, *params: object) -> list[RunOutcome]:
    outcomes = []
    for row in _select(db, f"select {_HEAD}, format, tasks from {{runs}} where {condition}", *params):
        run_id, pipeline, status, trigger, url, scheduled, started, finished, version, packed = row
        if version > FORMAT:
            raise CronloadError("The run history was written by a newer cronload.", "Update this copy.")
        tasks = [TaskOutcome(**task) for task in json.loads(packed)]
        times = restored(scheduled), restored(started), restored(finished)
        outcomes.append(RunOutcome(run_id, pipeline, status, trigger, *times, tasks, url))
    return outcomes


def _storable(text: str) -> str:
    return text.replace("\0", " ").encode(errors="replace").decode()


def _packed(tasks: list[TaskOutcome], must_fit: bool) -> str:
    """The tasks as JSON. A large run loses most logs and, where it must fit, the last tasks that did not fail."""
    texts = [_task_json(task) for task in tasks]
    if sum(map(len, texts)) + len(texts) > TASKS_BYTES:
        ends = ([line[:200] for line in task.log[-20:]] if task.status == "failed" else [] for task in tasks)
        texts = [_task_json(replace(task, log=end)) for task, end in zip(tasks, ends, strict=True)]
    if must_fit:
        order = sorted(range(len(tasks)), key=lambda index: tasks[index].status != "failed")
        sizes = accumulate(len(texts[index]) + 1 for index in order)
        texts = [texts[index] for index in sorted(order[: sum(size <= TASKS_BYTES for size in sizes)])]
    return f"[{','.join(texts)}]"


def _task_json(task: TaskOutcome) -> str:
    facts = vars(task) | {"started": round(task.started, 3), "seconds": round(task.seconds, 3)}
    return json.dumps({name: fact for name, fact in facts.items() if fact or name in _ALWAYS}, separators=(",", ":"))
