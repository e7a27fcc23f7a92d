"""The start of a pipeline's run: whether it is due, and where each of its loads stands."""

from contextlib import closing
from datetime import UTC, datetime

from cronload.core import contracts
from cronload.core.contracts import Notes, Run
from cronload.core.errors import explain
from cronload.core.secrets import redact
from cronload.core.settings import runner
from cronload.engine.cursors import start_of
from cronload.engine.manifest import LoadStart, Options, Origin, Start
from cronload.engine.plan import pipeline_of
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.nodes import Load
from cronload.pipeline.schedule import Interval
from cronload.warehouse import history
from cronload.warehouse.connect import connect, is_configured


def prepare(
    origin: Origin, run_id: str, options: Options, deadline: float, todo: list[Interval] | None
) -> Start | None:
    """Start on the first of `todo`, or of the intervals that are due. None means that there is none."""
    pipeline, now = pipeline_of(origin), datetime.now(UTC)
    remembered = not options.preview and not isinstance(origin, Pipeline) and is_remembered(pipeline)
    todo = todo or _intervals(pipeline, options, now, remembered)
    if not todo:
        return None
    (start, end), *later = todo
    run = Run(run_id, pipeline.name, end, start, end, now, backfill=bool(options.backfill))
    loads = (node for node in pipeline.nodes.values() if isinstance(node, Load))
    starts = {load.name: LoadStart() if options.preview else _load_start(load, run, options) for load in loads}
    return Start(origin, run, options, deadline, starts, later, remembered)


def is_remembered(pipeline: Pipeline | None) -> bool:
    """Whether its runs go into a database. One that only writes files needs none, unless it has a schedule."""
    nodes = list(pipeline.nodes.values()) if pipeline else []
    if is_configured() or (pipeline and pipeline.schedule.cron) or any(node.uses_warehouse() for node in nodes):
        return True
    return not runner() and not any(isinstance(node, Load) for node in nodes)


def _intervals(pipeline: Pipeline, options: Options, now: datetime, remembered: bool) -> list[Interval]:
    schedule, last = pipeline.schedule, None
    if options.backfill:
        return schedule.between(*options.backfill)
    if options.at:
        now = options.at if options.at.tzinfo else options.at.replace(tzinfo=schedule.zone)
    if remembered and (schedule.cron or not options.follow):
        with connect() as db:
            last = history.last_completed(db, now).get(pipeline.name)
    if options.scheduled:
        return schedule.due(now, last)
    return (schedule.due(now, last) if schedule.catch_up else []) or [schedule.current(now, last)]


def _load_start(load: Load, run: Run, options: Options) -> LoadStart:
    try:
        with closing(load.destination.open(contracts.Load(load.cursor_name, run, Notes()))) as writer:
            return start_of(load, writer.cursor(), writer.target(), options)
    except Exception as error:  # the other loads go on
        return LoadStart(error=redact(str(explain(error))))
