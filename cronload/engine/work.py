"""What a worker does with an order, on this machine or another."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cronload.core.contracts import Notes
from cronload.core.errors import Transient, explain
from cronload.core.outcomes import TaskOutcome
from cronload.core.secrets import redact
from cronload.engine import steps, tables
from cronload.engine.extract import extract
from cronload.engine.load import load, settle
from cronload.engine.manifest import Result, restore, save
from cronload.engine.plan import Job, Plan
from cronload.engine.prepare import prepare
from cronload.engine.preview import preview
from cronload.pipeline import nodes
from cronload.warehouse.models import build_model

Progress = Callable[[int], None]


@dataclass(frozen=True, eq=False)
class Order:
    """One try of one job. With no job, it is an order to call `prepare` with `arguments`."""

    folder: Path
    job: str = ""
    tries: int = 1
    timeout: float | None = None
    arguments: tuple[Any, ...] = ()


@functools.lru_cache(maxsize=16)
def plan_in(folder: Path) -> Plan:
    return Plan(restore(folder / "start"), folder)


def work(order: Order, progress: Progress) -> Result:
    result, notes, job = Result(TaskOutcome(order.job, "", "ok", tries=order.tries)), Notes(), None
    try:
        if order.job:
            job = plan_in(order.folder).jobs[order.job]
            result.value = _do(plan_in(order.folder), job, notes, result.outcome, progress)
        else:
            result.value = prepare(*order.arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code and job and job.kind == "task":
            return result
        cause = explain(error, saw_rows=not job or job.kind not in ("task", "choice", "wait"))
        result.outcome.status, result.outcome.error = "failed", redact(str(cause))
        result.private, result.transient = redact(cause.private), isinstance(cause, Transient)
        result.culprit = cause.job if isinstance(cause, tables.VerbFailed) else ""
    result.outcome.notes = list(map(redact, notes.lines()))
    return result


def _do(plan: Plan, job: Job, notes: Notes, outcome: TaskOutcome, progress: Progress) -> object:
    node, run = job.node, plan.start.run
    shutil.rmtree(job.folder, ignore_errors=True)  # of an earlier try
    if job.kind == "extract":
        made = extract(plan, job, notes, progress)
        save(job.folder / "made", made)
        outcome.read, outcome.status = made.count or 0, "partial" if made.partial else "ok"
    elif job.kind == "transform":
        tables.transform(plan, job, notes)
    elif job.kind == "settle":
        settle(plan, job, notes)
    elif job.kind == "load" and not plan.start.options.preview:
        load(plan, job, notes, outcome)
    elif isinstance(node, nodes.Model):
        written = build_model(node.table, node.sql, view=node.view, url=node.url)
        outcome.written, outcome.schema_changes = written.rows, written.schema_changes
    elif isinstance(node, nodes.Command):
        outcome.read = steps.command(plan, job, node, notes)
    elif isinstance(node, nodes.Choice):
        branch = steps.choose(node, run)
        notes.say(f"It chose {branch}.")
        return branch
    elif isinstance(node, nodes.Wait):
        return steps.has_come(node, run)
    elif isinstance(node, nodes.Task):
        steps.call(node.function, run, node.secrets)
    return preview(plan, job, notes) if plan.start.options.preview and node in job.readers else None
