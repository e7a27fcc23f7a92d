"""Everything that can be known to be wrong with a pipeline before a row moves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cronload.columns.names import find, lookup
from cronload.core.contracts import Traits
from cronload.core.errors import CronloadError
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.graph import Graph, Route, routes
from cronload.pipeline.nodes import Command, Load, Node, Table, Transform
from cronload.transforms.checks import Check
from cronload.transforms.masks import Mask
from cronload.transforms.shaping import Select

_READ_ALL = "pass full=True to extract() to read everything on each run"


@dataclass(frozen=True)
class Problem:
    message: str
    line: str = ""
    step: str = "check"


def problems(pipeline: Pipeline) -> list[Problem]:
    if not pipeline.nodes:
        return [Problem("The pipeline has no steps. Add pipeline.extract(...) or pipeline.task(...).")]
    try:
        graph = Graph(pipeline)
    except CronloadError as error:
        return [Problem(str(error))]
    found = [*_columns(graph), *_shared_destinations(graph.loads)]
    for node in graph.nodes:
        found += [(node, message) for message in _inputs(node)]
    for load in graph.loads:
        for route in routes(load):
            masks = mask_problems(load, route, route.extract.source.traits())
            found += [(load, message) for message in (*_new_rows_only(load, route), *masks)]
    return list(dict.fromkeys(Problem(message, node.line, node.name) for node, message in found))


def _inputs(node: Node) -> Iterator[str]:
    for table in node.inputs:
        if not isinstance(table, Table) or (isinstance(table, Command) and not table.gives_table()):
            yield f'{table.name!r} gives no table. A command gives one if it has "{{output}}" among its arguments.'


def _columns(graph: Graph) -> Iterator[tuple[Node, str]]:
    known: dict[Node, list[str] | None] = {}
    # A selected name may stand for a nested object's columns, which matters only if a nested path is named too.
    named = [getattr(node, "verb", None) for node in graph.nodes] + [
        load.destination.load_key() for load in graph.loads
    ]
    is_flat = not re.search(r"__|[.*]", repr(named))
    for node in graph.order:
        columns = known.get(node.inputs[0]) if len(node.inputs) == 1 else None
        try:
            if isinstance(node, Transform) and isinstance(node.verb, Select) and columns is None and is_flat:
                known[node] = list(node.verb.names)
            elif isinstance(node, Transform):
                known[node] = node.verb.columns(columns)
            elif isinstance(node, Load) and columns is not None:
                for key in node.destination.load_key():
                    find(key, columns)
        except CronloadError as error:
            yield node, str(error)


def _shared_destinations(loads: list[Load]) -> Iterator[tuple[Node, str]]:
    first: dict[tuple[str, str], Load] = {}
    for load in loads:
        own_database = "" if load.uses_warehouse() else repr(getattr(load.destination, "url", ""))
        other = first.setdefault((load.cursor_name, own_database), load)
        if other is not load:
            yield load, f"It would share a cursor with the load at {other.line}. Union the tables, or set name= on one."
        other = first.setdefault(("", repr(load.destination)), load)
        if other is not load and load.destination.needs_all_rows():
            yield load, f"It would overwrite the load at {other.line}. Union the tables, and load them once."


def _new_rows_only(load: Load, route: Route) -> Iterator[str]:
    """Whatever would give a wrong result when it sees only the new rows."""
    source, mode = route.extract, load.destination.load_mode()
    if not source.is_incremental():
        return
    only_new = f"{source.name!r} gives only its new rows"
    if load.destination.needs_all_rows():
        yield f'{only_new}, but this load treats them as all that there are. Use mode="merge", or {_READ_ALL}.'
    for before, step in zip((source, *route.steps), route.steps, strict=False):
        if isinstance(step, Transform):
            looks_up = getattr(step.verb, "keeps_left_rows", False) and step.inputs[1:].count(before) == 0
            if step.verb.is_row_wise() or (looks_up and mode != "merge"):
                continue
        yield (
            f"{only_new}, but {step.name!r} needs all of them. "
            f"Load the rows as they are and do this in pipeline.model(name, sql), or {_READ_ALL}."
        )


def mask_problems(load: Load, route: Route, traits: Traits) -> Iterator[str]:
    if traits.cursor and route.extract.is_incremental():
        for verb, _ in route.follow(traits.cursor)[1]:
            if type(verb) is Mask:
                yield f"{traits.cursor!r} is masked, but as the cursor its value would be stored. Use another cursor."
    keys = list(load.destination.load_key())
    if not keys and (traits.rereads or load.destination.load_mode() in ("merge", "history")):
        keys = [route.follow(key)[0] for key in traits.key]
    for place, verb in enumerate(route.verbs):
        rest = Route(route.extract, tuple(step for step in route.steps if isinstance(step, Transform))[place + 1 :])
        for column in verb.masked if isinstance(verb, Mask) else ():
            if verb.hides(column) != "hash" and lookup(rest.follow(column)[0], keys):
                yield f'This mask of {column!r} would give different rows the same key. Use mask({column!r}, "hash").'
        if isinstance(verb, Check) and verb.rejects and (opaque := [later for later in rest.verbs if later.opaque]):
            yield (
                f"Rejected rows could not be masked as the load is, because {opaque[0].label()}() follows the check. "
                "Move the check after it."
            )
