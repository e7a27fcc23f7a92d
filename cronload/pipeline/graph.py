"""What follows from a pipeline's declarations: order, stages, branches, and the routes from sources to loads."""

import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from cronload.core.contracts import Verb
from cronload.core.errors import CronloadError
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.nodes import STAGES, Choice, Extract, Load, Model, Node, Table, Transform


@dataclass(frozen=True)
class Route:
    """One way by which a source's rows reach a node."""

    extract: Extract
    steps: tuple[Table, ...]

    @property
    def verbs(self) -> list[Verb]:
        return [step.verb for step in self.steps if isinstance(step, Transform)]

    def follow(self, column: str) -> tuple[str, list[tuple[Verb, str]]]:
        """A source column's name at the end, and the verbs that hide it on the way, with how they do."""
        hidden = []
        for verb in self.verbs:
            if how := verb.hides(column):
                hidden.append((verb, how))
            column = verb.renamed(column)
        return column, hidden


def routes(node: Node) -> Iterator[Route]:
    for table in node.inputs:
        if isinstance(table, Extract):
            yield Route(table, ())
        yield from (Route(route.extract, (*route.steps, table)) for route in routes(table))


def extracts(node: Node) -> list[Extract]:
    return [node] if isinstance(node, Extract) else list(dict.fromkeys(route.extract for route in routes(node)))


def is_complete(load: Load) -> bool:
    """Whether every run gives it all the rows that there are."""
    return not any(extract.is_incremental() for extract in extracts(load))


def mode_of(load: Load) -> str:
    return "replace" if load.destination.replaces_if_complete() and is_complete(load) else load.destination.load_mode()


class Graph:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.nodes = list(pipeline.nodes.values())
        self.loads = [node for node in self.nodes if isinstance(node, Load)]
        self.after = {node: list(dict.fromkeys(node.after + self._implied(node))) for node in self.nodes}
        self.gates: dict[Node, list[tuple[Choice, str]]] = defaultdict(list)
        for choice in (node for node in self.nodes if isinstance(node, Choice)):
            for branch, ends in choice.branches.items():
                for node in self._branch(choice, ends):
                    self.gates[node].append((choice, branch))
        try:
            self.order = list(graphlib.TopologicalSorter({n: self.before(n) for n in self.nodes}).static_order())
        except graphlib.CycleError as error:
            cycle = " >> ".join(node.name for node in error.args[1])
            raise CronloadError(f"These steps wait for each other: {cycle}.", "Remove one of those links.") from None
        # A pipeline that follows another, or its own earlier interval, cannot start before those loads are done.
        floor = STAGES.index("load") if pipeline.after or pipeline.schedule.catch_up else 0
        self.stage: dict[Node, int] = {}
        for node in self.order:
            self.stage[node] = max(floor, node.earliest_stage(), *(self.stage[n] for n in self.before(node)))

    def before(self, node: Node) -> list[Node]:
        return list(dict.fromkeys([*node.inputs, *self.after[node], *(choice for choice, _ in self.gates[node])]))

    def _implied(self, node: Node) -> list[Node]:
        if node.policy.when != "success" and not node.after:
            return [n for n in self.nodes if n.policy.when == "success" and not _follows(n, node)]
        if not isinstance(node, Model):
            return []
        words = set(re.findall(r"\w+", node.sql.lower()))
        tables = {n: n.table for n in self.nodes if isinstance(n, Model) and n is not node}
        named = (tables | {load: load.destination.label() for load in self.loads}).items()
        found: list[Node] = [other for other, table in named if table.rpartition(".")[2].lower() in words]
        found = [other for other in found if not _follows(other, node)]
        # Of two models, only the later follows the earlier: a name in SQL may be just a column's.
        found = [n for n in found if isinstance(n, Load) or self.nodes.index(n) < self.nodes.index(node)]
        return found or ([] if node.after else [load for load in self.loads if not _follows(load, node)])

    def _branch(self, choice: Choice, ends: list[Node]) -> set[Node]:
        """A branch is its named nodes and whatever leads to them alone."""
        later: dict[Node, set[Node]] = defaultdict(set)
        for node in self.nodes:
            for earlier in (*node.inputs, *(self.after[node] if node.policy.when == "success" else ())):
                later[earlier].add(node)
        branch, frontier = set(ends), list(ends)
        while frontier:
            node = frontier.pop()
            own = [n for n in (*node.inputs, *node.after) if n not in branch and later[n] <= branch]
            own = [n for n in own if n is not choice and not _follows(choice, n)]
            branch.update(own)
            frontier += own
        return branch


def _follows(node: Node, earlier: Node) -> bool:
    seen, frontier = {node}, [node]
    while frontier and earlier not in seen:
        step = frontier.pop()
        new = {*step.inputs, *step.after} - seen
        seen |= new
        frontier += new
    return earlier in seen
