"""A round: each due pipeline runs once. `run` does its three stages at one go, and each stage script does one."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from cronload.core.errors import CronloadError, explain
from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.core.plugins import registered
from cronload.core.secrets import redact
from cronload.core.settings import job_url
from cronload.engine.executors import Executor, failure
from cronload.engine.ledger import Ledger
from cronload.engine.manifest import Options, Origin, Result, Start, save
from cronload.engine.plan import Plan
from cronload.engine.prepare import is_remembered
from cronload.engine.scheduler import Scheduler, Stop, Watcher
from cronload.engine.work import Order
from cronload.pipeline.checks import Problem
from cronload.pipeline.discover import Found
from cronload.pipeline.schedule import Interval
from cronload.warehouse.connect import connect


@dataclass
class Round:
    """The manifest that the stages share. Each job's result is added beside it, once."""

    id: str
    folder: Path
    options: Options
    starts: dict[Path, Start] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)  # a digest of each pipeline's files
    refused: list[RunOutcome] = field(default_factory=list)  # the pipelines that could not start
    not_due: list[str] = field(default_factory=list)
    remembered: set[str] = field(default_factory=set)

    def refuse(self, pipeline: str, problems: Sequence[Problem]) -> None:
        now = datetime.now(UTC)
        tasks = [TaskOutcome(p.step, "task", "failed", line=p.line, error=redact(p.message)) for p in problems]
        self.refused.append(
            RunOutcome(self.id, pipeline, "failed", self.options.trigger, now, now, now, tasks, job_url())
        )


@dataclass
class Engine:
    executor: Executor
    watcher: Watcher
    stop: Stop

    def begin(
        self, found: Sequence[Found], options: Options, folder: Path, todo: dict[str, list[Interval]] | None = None
    ) -> Round:
        """Decide what is due, and read every cursor."""
        run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"
        this, deadline = Round(run_id, folder / run_id, options), time.time() + options.budget
        for number, one in enumerate(found):
            if one.pipeline and one.pipeline.schedule.when == "manual" and not options.selection:
                this.not_due.append(one.name)
                continue
            if one.path and not options.preview and is_remembered(one.pipeline):
                this.remembered.add(one.name)
                with suppress(CronloadError), connect():
                    pass  # this only imports the driver: once, before the workers are forked
            if one.problems or not one.pipeline:
                this.refuse(one.name, one.problems)
                continue
            origin: Origin = one.path or one.pipeline
            result = self._ask(Order(folder, arguments=(origin, run_id, options, deadline, (todo or {}).get(one.name))))
            if error := result.outcome.error or (result.value and _call_hooks("before_run", result.value.run)):
                this.refuse(one.name, [Problem(error, f"{one.path}:1" if one.path else "", "start")])
                if result.outcome.error:  # it could not read the history, so writing would only say the same again
                    this.remembered.discard(one.name)
            elif result.value:
                this.starts[this.folder / str(number)], this.code[one.name] = result.value, _digest(one.pipeline.code)
                save(this.folder / str(number) / "start", result.value)
            else:
                this.not_due.append(one.name)
        return this

    def _ask(self, order: Order) -> Result:
        if not self.stop.now:
            self.executor.submit(order)
        while not self.stop.now:
            for _, message in self.executor.events(0.1):
                if isinstance(message, Result):
                    return message
            self.watcher.tick()
        return failure("The run was stopped by a signal.")

    def run(self, this: Round, stage: int, settled: Collection[str] = ()) -> list[Ledger]:
        """In the `settled` pipelines, what follows a load runs only if the load changed something."""
        ledgers = []
        for folder, start in list(this.starts.items()):
            try:
                plan = Plan(start, folder)
                if _digest(plan.pipeline.code) != this.code[start.run.pipeline]:
                    raise RuntimeError("its file changed after extract.py ran; run all three scripts again")
                ledgers.append(Ledger(plan, only_on_change=plan.pipeline.name in settled))
            except Exception as error:  # such as a setting that only the first step was given
                this.refuse(this.starts.pop(folder).run.pipeline, [Problem(str(explain(error, saw_rows=False)))])
        refused = {outcome.pipeline: outcome.status for outcome in this.refused}
        Scheduler(ledgers, refused, self.executor, self.watcher, self.stop).run(stage)
        return ledgers

    def end(self, this: Round, ledgers: Sequence[Ledger]) -> list[RunOutcome]:
        outcomes = [*this.refused, *(ledger.outcome() for ledger in ledgers)]
        shutil.rmtree(this.folder, ignore_errors=True)
        for outcome in outcomes if not this.options.preview else ():
            if error := _call_hooks("after_run", outcome):
                outcome.status = "failed"
                outcome.tasks.append(TaskOutcome("after_run", "task", "failed", error=error))
        return outcomes


def next_options(options: Options, budget: float) -> Options:
    """What was asked for once, such as --drop, is not done again in later rounds."""
    return replace(options, full_refresh=False, stored_rows=None, fused=True, budget=budget)


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()


def _call_hooks(name: str, argument: object) -> str:
    for hook in registered["hook"].values():
        try:
            if hook.__name__ == name:
                hook(argument)
        except Exception as error:
            return redact(str(explain(error, saw_rows=False)))
    return ""
