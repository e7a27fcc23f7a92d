"""An extract job: read a source into the work folder, as far as the time allows."""

import functools
import math
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

from cronload.columns.kinds import parse_kind, widen
from cronload.columns.names import lookup, snake_case
from cronload.core.contracts import Checkpoint, Json, Notes, ReadContext, Traits
from cronload.core.errors import CronloadError, OutOfTime
from cronload.core.http import Http
from cronload.engine.manifest import Made
from cronload.engine.plan import Job, Plan
from cronload.pipeline.graph import Route, routes
from cronload.pipeline.nodes import Extract, Load
from cronload.warehouse import credentials

if TYPE_CHECKING:
    from cronload.columns.staging import Stager

PREVIEW_SECONDS = 10


def extract(plan: Plan, job: Job, notes: Notes, progress: Callable[[int], None]) -> Made:
    node = job.node
    assert isinstance(node, Extract)
    context = _context(plan, job, node, notes)
    made = Made(state=context.state, traits=node.source.traits())
    stager, safe_count, started = None, 0, time.time()
    items = node.source.read(context)
    try:
        for item in items:
            if isinstance(item, Traits):
                made.traits = item
            elif isinstance(item, Checkpoint):
                made.state, safe_count = item.state, stager.count if stager else 0
                if item.more and time.time() > context.deadline and item.state != context.state:
                    made.partial = True
                    break
            elif len(item) or not isinstance(item, list):
                stager = stager or new_stager(plan, job, notes, job.folder / "table")
                stager.add(item)
                progress(stager.count)
                if plan.start.options.preview and time.time() > started + PREVIEW_SECONDS:
                    notes.say(f"The preview stopped reading after {PREVIEW_SECONDS} s, so a run may prove other types.")
                    break
    except OutOfTime as error:
        if context.deadline == math.inf or made.state == context.state:
            raise CronloadError(str(error), "It stopped before any checkpoint, so nothing was kept.") from None
        made.partial = True
    finally:
        if isinstance(items, Generator):
            items.close()
    if made.partial:
        notes.say("Time ran out, so this run stopped at a checkpoint. The next one carries on from there.")
    if stager:
        made.count = stager.finish(safe_count if made.partial else None).count
        made.types = _proved_types(job, node, stager, notes)
    return made


def state_of(plan: Plan, job: Job) -> Json:
    return plan.load_start(job.readers[0]).state(job.node.name)


def _context(plan: Plan, job: Job, node: Extract, notes: Notes) -> ReadContext:
    takes_parts = all(isinstance(reader, Load) and not plan.load_start(reader).must_cover for reader in job.readers)
    in_parts = takes_parts and node.is_incremental() and not plan.start.run.backfill
    deadline = plan.start.deadline if in_parts else math.inf
    folder = plan.folder / "sources"
    folder.mkdir(exist_ok=True)
    peers = [
        (other.node.source, state_of(plan, other))
        for other in plan.jobs.values()
        if isinstance(other.node, Extract) and other.declared and type(other.node.source) is type(node.source)
    ]
    saved = functools.partial(credentials.load, plan.pipeline.name)
    save = functools.partial(credentials.save, plan.pipeline.name)
    return ReadContext(plan.start.run, state_of(plan, job), Http(deadline), notes, folder, saved, save, deadline, peers)


def new_stager(plan: Plan, job: Job, notes: Notes, folder: Path) -> "Stager":
    from cronload.columns.staging import Stager

    assert isinstance(job.node, Extract)
    known: dict[str, str] = {}
    for reader in job.readers:
        stored = plan.load_start(reader).cursor.get("extracts", {}).get(job.node.name, {})
        for name, kind in stored.get("columns", {}).items():
            if known.setdefault(name, kind) != kind:
                known[name] = str(widen(*(parse_kind(text.split()[0]) for text in (known[name], kind))))
    wanted = [
        _wanted_as_text(route, plan.load_start(reader).target.text_columns)
        for reader in job.readers
        for route in routes(reader)
        if route.extract is job.node
    ]
    as_text = set.intersection(*wanted) if wanted else set()
    stager = Stager(folder, notes, known, dict.fromkeys(as_text, "text") | dict(job.node.types))
    stager.shredder.whole |= set.intersection(*({*plan.load_start(r).target.json_columns} for r in job.readers))
    return stager


def _wanted_as_text(route: Route, text_in_target: tuple[str, ...]) -> set[str]:
    """Columns that end as text, so that 2.50 must not pass through a number, unless a verb uses them before that."""
    wanted, used = set(), ""
    for verb in route.verbs:
        wanted |= {name for name in map(snake_case, verb.text_columns()) if name not in used}
        if verb.opaque:
            return wanted
        used += "" if verb.private else snake_case(repr(verb))
    return wanted | {name for name in map(snake_case, text_in_target) if name not in used}


def _proved_types(job: Job, node: Extract, stager: "Stager", notes: Notes) -> dict[str, str]:
    from cronload.columns.stored import column_types

    types = column_types(job.folder / "table")
    for name in node.types:
        if stager.count and not lookup(name, types):
            notes.say(f"types= names {name!r}, which is not among the columns.")
    for name, before in stager.known.items():
        if types.get(name) == "text" and before not in ("text", "null") and not lookup(name, stager.declared):
            notes.say(f"Column {name!r} was {before.split()[0]} on earlier runs, but now holds other text.")
    return types
