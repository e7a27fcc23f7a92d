"""From a graph and its loads' cursors to jobs. Loads whose cursors are equal share the jobs before them."""

import graphlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from cronload.core.contracts import Verb
from cronload.core.errors import CronloadError
from cronload.engine.manifest import LoadStart, Origin, Start
from cronload.pipeline import discover
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.graph import Graph, extracts, is_complete, mode_of
from cronload.pipeline.nodes import Load, Node, Table, Transform
from cronload.transforms.checks import AsLoaded, Check, Rejected, RejectTable
from cronload.transforms.dropped_keys import DroppedKeys, Superseding


def pipeline_of(origin: Origin) -> Pipeline:
    if isinstance(origin, Pipeline):
        return origin
    found = discover.read(origin)
    if found.problems or not found.pipeline:
        raise CronloadError(found.error)
    return found.pipeline


@dataclass(eq=False, repr=False)
class Job:
    name: str
    node: Node
    kind: str
    stage: int
    folder: Path
    inputs: list["Job"]
    after: list["Job"] = field(default_factory=list)
    gates: list[tuple["Job", str]] = field(default_factory=list)  # it runs if each choice names that branch
    readers: list[Node] = field(default_factory=list)  # the loads and other steps that its rows are for
    verb: Verb | None = None
    unfiltered: bool = False
    gone: list["Job"] = field(default_factory=list)  # of a load: the keys that a filter dropped
    rejects: list["Job"] = field(default_factory=list)  # of a load
    declared: bool = True  # False for the engine's own jobs, which are reported only if they fail
    inline: bool = False  # its one reader runs it, so its rows are never staged

    def tables(self) -> list["Job"]:
        return [*self.inputs, *self.rejects, *self.gone]

    def before(self) -> list["Job"]:
        return list(dict.fromkeys([*self.tables(), *self.after, *(choice for choice, _ in self.gates)]))

    def upstream(self) -> list["Job"]:
        """The jobs whose rows reach it."""
        return list(dict.fromkeys(job for table in self.inputs for job in (*table.upstream(), table)))

    def inlined(self) -> list["Job"]:
        return [job for table in self.tables() if table.inline for job in (*table.inlined(), table)]


class Plan:
    def __init__(self, start: Start, folder: Path) -> None:
        self.start, self.folder, self.pipeline = start, folder, pipeline_of(start.origin)
        self.graph = Graph(self.pipeline)
        self.jobs: dict[str, Job] = {}
        self._of: dict[Node, dict[str, Job]] = defaultdict(dict)
        read = {table for node in self.graph.nodes for table in node.inputs}
        for node in self.graph.order:
            if node not in read:
                self._job(node, node)
        for node, jobs in list(self._of.items()):
            for job in jobs.values():
                job.after = [earlier for other in self.graph.after[node] for earlier in self._of[other].values()]
                job.gates = [(self.jobs[choice.name], branch) for choice, branch in self.graph.gates[node]]
                if self.load_start(node).error and not job.before():
                    job.stage = 0  # where it went wrong
        loads = [self.jobs[load.name] for load in self.graph.loads if not self.start.loads[load.name].error]
        for job in loads if not start.options.preview else ():
            self._add_rejects(job)
            self._add_gone(job)
        self._follow_foreign_keys(loads)
        self._add_settling(loads)
        self._choose_inline()

    def load_start(self, node: Node) -> LoadStart:
        return self.start.loads.get(node.name) or LoadStart()

    def _add(self, name: str, node: Node, inputs: list[Job], kind: str = "", verb: Verb | None = None) -> Job:
        unique = name if name not in self.jobs else f"{name} ({len(self.jobs)})"
        stage = max(self.graph.stage[node], *(job.stage for job in inputs), 0)
        job = Job(unique, node, kind or node.kind, stage, self.folder / str(len(self.jobs)), inputs, verb=verb)
        job.declared = not kind
        self.jobs[unique] = job
        return job

    def _job(self, node: Node, reader: Node) -> Job:
        start = self.load_start(reader)
        states = repr([start.state(extract.name) for extract in extracts(node)]) if isinstance(node, Table) else ""
        inputs = [] if start.error else [self._job(table, reader) for table in node.inputs]
        if states not in self._of[node]:
            verb = node.verb if isinstance(node, Transform) else None
            name = f"{node.name} (for {reader.name})" if self._of[node] else node.name
            self._of[node][states] = self._add(name, node, inputs, verb=verb)
        job = self._of[node][states]
        job.readers += [reader] * (reader not in job.readers)
        return job

    def _derived(self, like: Job, verb: Verb, *inputs: Job) -> Job:
        job = self._add(f"{like.name}.{verb.label()}", like.node, list(inputs), "transform", verb)
        job.gates, job.readers = like.gates, like.readers
        return job

    def _add_rejects(self, load: Job) -> None:
        """Rejected rows take the rest of the way to the load, so that they are masked as it is."""

        def rejects(job: Job) -> list[Job]:
            found = [table for source in job.inputs for table in rejects(source)]
            if job.verb:
                found = [self._derived(job, AsLoaded(job.verb), table) for table in found]
            if isinstance(job.verb, Check) and job.verb.rejects:
                found.append(self._derived(job, Rejected(job.verb), *job.inputs))
            return found

        last = load.inputs[0]
        load.rejects = [self._derived(last, RejectTable(), table) for table in rejects(last)]

    def _add_gone(self, load: Job) -> None:
        """A merge deletes the keys that were read but filtered out, so the verbs also run with their filters off."""
        node, [kept] = load.node, load.inputs
        assert isinstance(node, Load)
        if node.destination.load_mode() not in ("merge", "history") or not _drops_rows(kept):
            return
        first = len(self.jobs)
        key, chain = node.destination.load_key(), [kept]
        # An empty table has nothing to delete, but a key that cannot be followed should fail on the first night.
        if self.load_start(node).target.filled or any(job.verb and job.verb.opaque for job in (kept, *kept.upstream())):
            load.gone.append(self._derived(kept, DroppedKeys(key), self._unfiltered(kept), kept))
        # One read can hold a row twice, paid and then refunded. The verbs run again on the latest of such rows.
        while len(chain[0].inputs) == 1 and _drops_rows(chain[0].inputs[0]):
            chain.insert(0, chain[0].inputs[0])
        if len(chain[0].inputs) == 1:
            steps = [(job, job.verb) for job in chain if job.verb and not isinstance(job.verb, Check)]
            latest = self._derived(chain[0], Superseding(key, tuple(verb for _, verb in steps)), *chain[0].inputs)
            for job, verb in steps:
                latest = self._derived(job, verb, latest)
            if _drops_rows(latest):
                load.gone.append(self._derived(kept, DroppedKeys(key), self._unfiltered(latest), latest))
        for job in list(self.jobs.values())[first:]:
            job.readers = [node]

    def _unfiltered(self, job: Job) -> Job:
        if not job.verb or not _drops_rows(job):
            return job
        twin = self._derived(job, job.verb, *map(self._unfiltered, job.inputs))
        twin.unfiltered = True
        return twin

    def _follow_foreign_keys(self, loads: list[Job]) -> None:
        tables = {job.node.destination.label(): job for job in loads if isinstance(job.node, Load)}
        for job in loads:
            for parent in (tables[name] for name in self.load_start(job.node).target.parents if name in tables):
                job.after.append(parent)
                try:
                    graphlib.TopologicalSorter({job: job.before() for job in self.jobs.values()}).prepare()
                except graphlib.CycleError:  # no order suits tables that point at each other
                    job.after.pop()

    def _add_settling(self, loads: list[Job]) -> None:
        """Appending a whole source is the one load that a cursor cannot make repeatable; see `load.settle`."""
        everything = list(self.jobs.values())
        for job in loads if not self.start.options.preview else ():
            if appends_whole_source(job.node):
                self._add(f"{job.name}.settle", job.node, [], "settle").after = everything

    def _choose_inline(self) -> None:
        readers: dict[Job, Job] = {table: job for job in self.jobs.values() for table in job.tables()}
        uses = Counter(table for job in self.jobs.values() for table in job.tables())
        awaited = {earlier for job in self.graph.nodes for earlier in job.after}
        for job, reader in readers.items():
            same_process = self.start.options.fused or reader.stage == job.stage
            # A user's function gets a worker of its own, so that two of them run side by side.
            runs_python = not job.unfiltered and hasattr(job.verb, "function")
            job.inline = bool(job.verb) and uses[job] == 1 and same_process and not runs_python
            job.inline &= not job.declared or job.node not in awaited


def _drops_rows(job: Job) -> bool:
    """Whether it, or a verb before it, leaves rows out. One that needs all rows makes a new table."""
    if not job.verb or isinstance(job.verb, Superseding):
        return False
    return (job.verb.drops_rows() or any(map(_drops_rows, job.inputs))) and job.verb.is_row_wise()


def appends_whole_source(node: Node) -> bool:
    return isinstance(node, Load) and mode_of(node) == "append" and is_complete(node)
