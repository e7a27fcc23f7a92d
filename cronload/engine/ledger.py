"""What has become of each job of one run, and what that means for the jobs after it."""

import pickle
from dataclasses import replace
from datetime import UTC, datetime

from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.core.settings import job_url
from cronload.engine.manifest import Result
from cronload.engine.plan import Job, Plan
from cronload.pipeline.nodes import Command
from cronload.transforms.union import Union

_BAD = ("failed", "blocked")


class Ledger:
    def __init__(self, plan: Plan, *, only_on_change: bool = False) -> None:
        self.plan, self.only_on_change = plan, only_on_change
        self.jobs = [job for job in plan.jobs.values() if not job.inline]
        self.results: dict[Job, Result] = {}
        self.held: set[Job] = set()  # what follows a partial read
        self.changed: dict[Job, bool] = {}  # for a load and what follows it: whether any row changed
        self.path = plan.folder / "results"
        if self.path.exists():
            with self.path.open("rb") as file:
                while file.peek(1):
                    name, result = pickle.load(file)
                    self._remember(plan.jobs[name], result)

    def needs(self, job: Job) -> list[Job]:
        """An inline job is not among them: whoever runs it waits for what it needs."""
        found = (earlier for step in (job, *job.inlined()) for earlier in step.before() if not earlier.inline)
        return list(dict.fromkeys(found))

    def add(self, job: Job, result: Result) -> None:
        """Record a job's end, on disk too, so that the next stage script goes on even if this one is killed."""
        self._remember(job, result)
        if not self.plan.start.options.fused:
            with self.path.open("ab") as file:
                file.write(pickle.dumps((job.name, replace(result, private=""))))

    def _remember(self, job: Job, result: Result) -> None:
        outcome, needs = result.outcome, self.needs(job)
        outcome.name, outcome.kind, outcome.line = job.name, job.kind, job.node.line
        self.results[job] = result
        if outcome.status == "partial" or self.held.intersection(needs):
            self.held.add(job)
        earlier = [self.changed[other] for other in needs if other in self.changed]
        if job.kind == "load" or earlier:
            self.changed[job] = any(earlier) or (job.kind == "load" and bool(outcome.written or outcome.deleted))

    def status(self, job: Job) -> str:
        return self.results[job].outcome.status

    def verdict(self, job: Job) -> TaskOutcome | None:
        """The outcome of a job that is not to run, or None if it is. Everything that it needs has ended."""
        needs, when, options = self.needs(job), job.node.policy.when, self.plan.start.options
        broken = any(self.status(other) in _BAD for other in needs)
        if job.kind == "load" and (error := self.plan.load_start(job.node).error):
            return _outcome("failed", error=error) if self._is_chosen(job) else _outcome("skipped")
        if job.kind == "settle":
            return _outcome("skipped") if broken else None
        if broken and (when == "success" or any(self.status(t) in _BAD for t in _tables(job))):
            return _outcome("blocked")
        if options.preview:
            moves_rows = job.kind in ("extract", "transform", "load") or (job.kind == "command" and _gives_table(job))
            return None if moves_rows else _outcome("skipped")
        if not self._is_chosen(job) or (when == "failure" and not broken):
            return _outcome("skipped")
        if when != "success":
            return None
        if any(self._nothing_before_it_ran(step) for step in (job, *job.inlined())):
            return _outcome("skipped")
        if job.kind not in ("transform", "load") and self.held.intersection(needs):
            return _outcome("skipped", notes=["It waits for the run that completes the read."])
        earlier = [self.changed[other] for other in needs if other in self.changed]
        idle = self.only_on_change and job.kind not in ("extract", "transform", "load") and earlier and not any(earlier)
        return _outcome("skipped") if idle else None

    def _is_chosen(self, job: Job) -> bool:
        return all(self.results[choice].value == branch for choice, branch in job.gates)

    def _nothing_before_it_ran(self, job: Job) -> bool:
        """A join after a choice runs if any branch did. Of verbs, only a union can do without one of its tables."""

        def skipped(other: Job) -> bool:
            if other.inline:
                return not self._is_chosen(other) or self._nothing_before_it_ran(other)
            return self.status(other) == "skipped"

        tables = (all if isinstance(job.verb, Union) else any)(map(skipped, job.inputs))
        return (bool(job.inputs) and tables) or (bool(job.after) and all(map(skipped, job.after)))

    def outcome(self) -> RunOutcome:
        tasks: dict[Job, TaskOutcome] = {}
        for job, result in self.results.items():
            own, inlined = result.outcome, job.inlined()
            culprit = next((step for step in inlined if step.name == result.culprit), None)
            for step in inlined:
                ran = own.status if own.status in ("skipped", "blocked") else "ok"
                if culprit and culprit in step.upstream():
                    ran = "blocked"
                tasks[step] = TaskOutcome(step.name, step.kind, ran, line=step.node.line, started=own.started)
            if culprit:
                tasks[culprit] = replace(own, name=culprit.name, kind=culprit.kind, line=culprit.node.line)
                own = TaskOutcome(job.name, job.kind, "blocked", line=job.node.line)
            tasks[job] = own
        for job, task in tasks.items():
            task.after = [earlier.name for earlier in job.before() if earlier.declared] if job.declared else []
        shown = [tasks[job] for job in self.plan.jobs.values() if job.declared or tasks[job].status == "failed"]
        statuses = {task.status for task in shown}
        status = next((status for status in ("failed", "blocked", "partial") if status in statuses), "ok")
        run, trigger = self.plan.start.run, self.plan.start.options.trigger
        return RunOutcome(
            run.id, run.pipeline, status, trigger, run.scheduled_for, run.started, _now(), shown, job_url()
        )


def _now() -> datetime:
    return datetime.now(UTC)


def _outcome(status: str, *, error: str = "", notes: list[str] | None = None) -> TaskOutcome:
    return TaskOutcome("", "", status, error=error, notes=notes or [])


def _tables(job: Job) -> list[Job]:
    return [table for step in (job, *job.inlined()) for table in step.tables() if not table.inline]


def _gives_table(job: Job) -> bool:
    return isinstance(job.node, Command) and job.node.gives_table()
