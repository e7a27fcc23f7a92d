"""Getting a job's rows: from the work folder, or by running its verb on the spot. None is a table with no rows."""

import hmac
import shutil
from dataclasses import replace

from cronload.core.contracts import Notes, Rows, VerbContext
from cronload.core.errors import CronloadError, explain
from cronload.core.settings import setting
from cronload.engine.extract import new_stager, state_of
from cronload.engine.manifest import Made, restore, save
from cronload.engine.plan import Job, Plan
from cronload.pipeline.graph import routes
from cronload.transforms.dropped_keys import DroppedKeys, Superseding


class VerbFailed(CronloadError):
    job = ""


def made(job: Job) -> Made | None:
    """None if the job did not run."""
    path = job.folder / "made"
    return restore(path) if path.exists() else None


def source_key(job: Job) -> tuple[str, ...]:
    """The key of the one source that feeds a load, by its columns' names there."""
    sources = [table for table in job.upstream() if table.kind == "extract"]
    read = made(sources[0]) if len(sources) == 1 else None
    if not read:
        return ()
    route = next(routes(job.node))
    return tuple(route.follow(column)[0] for column in read.traits.key)


def rows_of(plan: Plan, job: Job, notes: Notes) -> Rows | None:
    if job.inline:
        return _apply(plan, job, notes)
    table = made(job)
    if not table or table.count == 0:
        return None
    from cronload.columns.stored import staged

    return staged(job.folder / "table")


def columns_without_rows(job: Job) -> Rows | None:
    """The table of a job that gave no rows, if it knows its columns."""
    if not made(job) or not (job.folder / "table").exists():
        return None
    from cronload.columns.stored import staged

    return rows if (rows := staged(job.folder / "table")).schema else None


def no_rows() -> Rows:
    from cronload.columns.arrow import NO_ROWS

    return NO_ROWS


def transform(plan: Plan, job: Job, notes: Notes) -> int:
    """Run a verb, with the inline ones before it, and stage its rows."""
    rows, folder = _apply(plan, job, notes), job.folder / "table"
    if rows is None:
        return 0
    from cronload.columns.stored import keep

    count = rows.count or 0 if folder.exists() else keep(rows, folder)
    save(job.folder / "made", replace(restore(job.folder / "made"), count=count))
    return count


def _apply(plan: Plan, job: Job, notes: Notes) -> Rows | None:
    verb, inputs = job.verb, [rows_of(plan, table, notes) for table in job.inputs]
    assert verb
    shutil.rmtree(job.folder, ignore_errors=True)  # of an earlier try
    job.folder.mkdir(parents=True)
    starts = [plan.load_start(reader) for reader in job.readers]
    known = {k: v for start in starts for k, v in start.cursor.get("functions", {}).get(job.node.name, {}).items()}
    reads = {table: read for table in job.upstream() if table.kind == "extract" and (read := made(table))}
    incremental = any(read.partial or state_of(plan, table) is not None for table, read in reads.items())
    incremental |= plan.start.run.backfill or not job.declared
    context = VerbContext(plan.start.run, notes if job.declared else Notes(), job.folder, known, incremental)
    if isinstance(verb, DroppedKeys | Superseding) and not verb.key:
        verb = replace(verb, key=source_key(plan.jobs[job.readers[0].name]))
    if isinstance(verb, Superseding) and len(cursors := {read.traits.cursor for read in reads.values()}) == 1:
        verb = replace(verb, cursor=cursors.pop())
    try:
        if all(rows is None for rows in inputs):
            if job.declared:
                verb.on_empty(context)
            save(job.folder / "made", Made())
            return None
        tables = [rows or _known_columns(plan, table, job) for rows, table in zip(inputs, job.inputs, strict=True)]
        result = verb.unfiltered(tables, context) if job.unfiltered else verb.apply(tables, context)
    except (Exception, SystemExit) as error:
        cause = explain(error)
        failure = VerbFailed(str(cause), private=cause.private)
        failure.job = job.name
        raise failure from None
    table = Made(result.count)
    if "MASK_KEY" in verb.secrets() and (key := setting("MASK_KEY")):
        table.mask_key = hmac.new(key.encode(), b"cronload", "sha256").hexdigest()[:8]
    if hasattr(verb, "function") and (job.folder / "table").exists():
        from cronload.columns.stored import column_types

        table.types = column_types(job.folder / "table")
    save(job.folder / "made", table)
    return None if result.count == 0 else result


def _known_columns(plan: Plan, table: Job, reader: Job) -> Rows:
    """A source with no rows tonight still gives a join the columns that it had before."""
    folder = reader.folder / f"known-{table.folder.name}"  # not the source's own, which other jobs may be reading
    return new_stager(plan, table, Notes(), folder).finish() if table.kind == "extract" else no_rows()
