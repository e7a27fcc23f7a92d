"""Running the jobs of a round: order, retries, waits and lanes."""

import heapq
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from cronload import destinations
from cronload.core.contracts import Destination
from cronload.core.errors import CronloadError
from cronload.core.outcomes import TaskOutcome
from cronload.core.settings import seconds, setting
from cronload.engine.executors import Executor, failure
from cronload.engine.ledger import Ledger
from cronload.engine.manifest import Result
from cronload.engine.plan import Job
from cronload.engine.work import Order
from cronload.pipeline.nodes import STAGES, Load, Model, Wait

_TRANSIENT_RETRIES = 2
_LOG_LINES = 200


class Watcher(Protocol):
    """Whoever shows a run as it goes."""

    def started(self, pipeline: str, task: str) -> None: ...

    def progressed(self, pipeline: str, task: str, rows: int) -> None: ...

    def printed(self, pipeline: str, task: str, line: str) -> None: ...

    def ended(self, pipeline: str, outcome: TaskOutcome, private: str) -> None: ...

    def tick(self) -> None: ...


@dataclass
class Stop:
    """Set by a signal. Jobs that are under way get until `at` to end."""

    at: float = float("inf")

    @property
    def asked(self) -> bool:
        return self.at != float("inf")

    @property
    def now(self) -> bool:
        return time.monotonic() >= self.at


@dataclass(eq=False)
class _Entry:
    ledger: Ledger
    job: Job
    waiting_for: int = 0
    tries: int = 0
    started: float = 0
    log: deque[str] = field(default_factory=lambda: deque(maxlen=_LOG_LINES))

    @property
    def pipeline(self) -> str:
        return self.ledger.plan.pipeline.name


class Scheduler:
    """`earlier` has the status of each pipeline of this round that ended without running."""

    def __init__(
        self, ledgers: Sequence[Ledger], earlier: dict[str, str], executor: Executor, watcher: Watcher, stop: Stop
    ) -> None:
        self.ledgers, self.ended, self.executor, self.watcher, self.stop = ledgers, earlier, executor, watcher, stop
        self.ready: deque[_Entry] = deque()
        self.delayed: list[tuple[float, int, _Entry]] = []
        self.running: dict[Order, _Entry] = {}
        self.followers: dict[Job, list[_Entry]] = defaultdict(list)
        self.lanes: dict[str, deque[_Entry]] = {}  # a busy lane, and who waits for it
        self.counter = itertools.count()

    def run(self, stage: int) -> None:
        """Run every job of this stage and, in a run of all stages, of those before it."""
        self.stage, self.closed = stage, list(self.ledgers)
        self._open_pipelines()
        while (self.ready or self.delayed or self.running) and not self.stop.now:
            while self.delayed and self.delayed[0][0] <= time.monotonic():
                self.ready.append(heapq.heappop(self.delayed)[2])
            while self.ready and self.executor.has_room():
                self._start(self.ready.popleft())
            if self.running or self.delayed:
                self._listen(min(0.1, self.delayed[0][0] - time.monotonic()) if self.delayed else 0.1)
        if self.stop.now:
            self.executor.close()
            for ledger in self.ledgers:
                self._give_up(ledger, stage, "The run was stopped by a signal.")

    def _open_pipelines(self) -> None:
        """Start on each pipeline whose predecessors have ended."""
        unfinished = {ledger.plan.pipeline.name for ledger in self.ledgers} - set(self.ended)
        for ledger in [one for one in self.closed if not unfinished.intersection(one.plan.pipeline.after)]:
            if ledger not in self.closed:
                continue
            self.closed.remove(ledger)
            if not ledger.plan.start.options.fused and self.stage:
                self._give_up(
                    ledger, self.stage - 1, f"The {STAGES[self.stage - 1]} step was stopped before this ended."
                )
            for job in ledger.jobs:
                if job.stage <= self.stage and job not in ledger.results:
                    entry, needs = _Entry(ledger, job), [n for n in ledger.needs(job) if n not in ledger.results]
                    entry.waiting_for = len(needs)
                    self.ready += [] if needs else [entry]
                    for earlier in needs:
                        self.followers[earlier].append(entry)
            self._close_if_done(ledger)

    def _close_if_done(self, ledger: Ledger) -> None:
        if len(ledger.results) == len(ledger.jobs):
            self.ended[ledger.plan.pipeline.name] = ledger.outcome().status
            self._open_pipelines()

    def _give_up(self, ledger: Ledger, stage: int, why: str) -> None:
        left = [job for job in ledger.jobs if job.stage <= stage and job not in ledger.results]
        first = {job for job in left if all(earlier in ledger.results for earlier in ledger.needs(job))}
        for job in left:
            ledger.add(job, failure(why) if job in first else Result(TaskOutcome("", "", "blocked")))

    def _start(self, entry: _Entry) -> None:
        job, ledger = entry.job, entry.ledger
        for other in ledger.plan.pipeline.after:
            if (status := self.ended.get(other, "ok")) != "ok":
                note = f"The pipeline {other!r} {'is not complete yet' if status == 'partial' else 'did not succeed'}."
                status = "partial" if status == "partial" else "blocked"
                return self._end(entry, Result(TaskOutcome("", "", status, notes=[note])))
        if not entry.tries and (verdict := ledger.verdict(job)):
            return self._end(entry, Result(verdict))
        if lane := _lane(job):
            if lane in self.lanes:
                return self.lanes[lane].append(entry)
            self.lanes[lane] = deque()
        entry.tries += 1
        entry.started = entry.started or time.time()
        timeout = job.node.policy.timeout if job.declared else None
        order = Order(ledger.plan.folder, job.name, entry.tries, seconds(timeout) if timeout else None)
        self.running[order] = entry
        self.executor.submit(order)
        return self.watcher.started(entry.pipeline, job.name) if job.declared else None

    def _listen(self, patience: float) -> None:
        for order, message in self.executor.events(max(0, patience)):
            entry = self.running[order]
            if isinstance(message, str):
                entry.log.append(message)
                self.watcher.printed(entry.pipeline, entry.job.name, message)
            elif isinstance(message, int):
                self.watcher.progressed(entry.pipeline, entry.job.name, message)
            else:
                del self.running[order]
                self.ready += self.lanes.pop(_lane(entry.job) or "", ())
                self._tried(entry, message)
        self.watcher.tick()

    def _tried(self, entry: _Entry, result: Result) -> None:
        node, outcome = entry.job.node, result.outcome
        pause = None
        if isinstance(node, Wait) and outcome.status == "ok" and not result.value:
            left = entry.started + seconds(node.policy.timeout or 0) - time.time()
            if left > 0:
                pause = min(node.every, left)
            else:
                result = failure(f"It did not come within {node.policy.timeout}. Look into why, or raise timeout=.")
        elif outcome.status == "failed" and entry.tries <= max(
            node.policy.retries, _TRANSIENT_RETRIES * result.transient
        ):
            first_wait = node.policy.retry_wait
            pause = seconds(setting("CRONLOAD_RETRY_WAIT") or 1 if first_wait is None else first_wait)
            pause *= 2 ** (entry.tries - 1)
            entry.log.append(f"Try {entry.tries} failed, so the next is in {pause:g} s. {outcome.error}")
            self.watcher.printed(entry.pipeline, entry.job.name, entry.log[-1])
        if pause is None:
            self._end(entry, result)
        else:
            heapq.heappush(self.delayed, (time.monotonic() + pause, next(self.counter), entry))

    def _end(self, entry: _Entry, result: Result) -> None:
        job, ledger, outcome = entry.job, entry.ledger, result.outcome
        if entry.tries:
            outcome.tries, outcome.started, outcome.log = entry.tries, entry.started, list(entry.log)
            outcome.seconds = time.time() - entry.started
            outcome.notes[:0] = ledger.plan.load_start(job.node).notes if job.kind == "load" else []
        ledger.add(job, result)
        if job.declared or outcome.status == "failed":
            self.watcher.ended(entry.pipeline, outcome, result.private)
        for follower in self.followers.pop(job, ()):
            follower.waiting_for -= 1
            if not follower.waiting_for:
                self.ready.append(follower)
        self._close_if_done(ledger)


def _lane(job: Job) -> str | None:
    if job.kind in ("load", "settle") and isinstance(job.node, Load):
        return job.node.destination.lane()
    if isinstance(job.node, Model):  # in a database that is one file, models take turns with the loads
        with suppress(CronloadError):  # the model's own try will say what is wrong with its URL
            database: Destination = destinations.Database("models", mode="replace", url=job.node.url)
            return database.lane()
    return None
