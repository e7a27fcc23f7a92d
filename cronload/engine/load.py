"""A load job: name the columns, write the rows, and commit them with the cursor."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from cronload import destinations
from cronload.columns.names import assign_names, find, snake_case
from cronload.core import contracts
from cronload.core.contracts import Destination, Notes, Rows, VerbContext, Written
from cronload.core.outcomes import TaskOutcome
from cronload.engine import cursors
from cronload.engine.manifest import Made, restore, save
from cronload.engine.next_cursor import digest, is_same, must_cover, next_cursor
from cronload.engine.plan import Job, Plan, appends_whole_source
from cronload.engine.tables import columns_without_rows, made, no_rows, rows_of, source_key
from cronload.engine.traits import refuse_scrubbed_key, traits_at_load
from cronload.pipeline.nodes import Extract, Load
from cronload.transforms.union import Union


def load(plan: Plan, job: Job, notes: Notes, outcome: TaskOutcome) -> None:
    node, start, options = job.node, plan.load_start(job.node), plan.start.options
    assert isinstance(node, Load)
    rows = rows_of(plan, job.inputs[0], notes)
    gone = _gone(plan, job, notes)
    tables = {table: found for table in job.upstream() if (found := made(table))}
    reads = {table.node: found for table, found in tables.items() if isinstance(table.node, Extract)}
    complete = not options.backfill and not any(extract.is_incremental() for extract in reads)
    # An empty result still has columns for a new table or file. A poll that found nothing has nothing to write.
    if rows is None and (complete or not tables.get(job.inputs[0], Made()).types):
        rows = columns_without_rows(job.inputs[0])
    columns = rows.schema.names if rows else gone.schema.names if gone else []
    names = assign_names(columns, start.cursor.get("names", {}))
    cursor = next_cursor(plan, node, start, tables, names)
    traits = traits_at_load(job, node, reads, {column: names[column] for column in columns}, rows is not None)
    if rows:
        refuse_scrubbed_key(node, rows, node.destination.load_key() or source_key(job))

    request = contracts.Load(
        node.cursor_name,
        plan.start.run,
        notes,
        expected=start.expected,
        column=lambda name: names[find(name, columns)] if columns else snake_case(name),
        traits=traits,
        complete=complete,
        gone=_renamed(gone, names) if gone else None,
        afresh=all(start.state(extract.name) is None for extract in reads),
        drop=options.stored_rows == "drop",
        must_cover=must_cover(plan, node, start, cursor),
    )
    if len(reads) == 1 and traits.cursor:
        [(extract, read)] = reads.items()
        before, after = (extract.source.rereads_from(state) for state in (start.state(extract.name), read.state))
        request = replace(request, rereads_from=before, next_rereads_from=after)

    whole = complete or node.destination.needs_all_rows()
    has_work = bool(rows or gone or whole or request.drop or request.must_cover)
    if appends_whole_source(node):
        cursor["unsettled"] = digest(job, cursor)
        if cursor["unsettled"] == start.cursor.get("unsettled"):
            notes.say("A run that did not finish has already appended these very rows, so they are not added again.")
            has_work = False
    outcome.rejected = _store_rejects(plan, job, node, notes)
    if not has_work and is_same(cursor, start.expected):
        save(job.folder / "committed", start.expected)
        return
    with closing(node.destination.open(request)) as writer:
        # An earlier try may have committed and lost its connection before it heard so.
        if (writer.cursor() or {}).get("revision") != cursor["revision"]:
            written = writer.write(_renamed(rows, names) if rows else no_rows()) if has_work else Written()
            writer.commit(cursor)
            outcome.written, outcome.deleted = written.rows, written.deleted
            outcome.schema_changes = written.schema_changes
    save(job.folder / "committed", cursor)


def settle(plan: Plan, job: Job, notes: Notes) -> None:
    """Mark an append as part of a finished run.

    Until then, a run that reads the same rows counts as its rerun, and does not append them a second time.
    """
    node, committed = job.node, plan.jobs[job.node.name].folder / "committed"
    assert isinstance(node, Load)
    if committed.exists():
        cursor = restore(committed)
        settled = {key: value for key, value in cursor.items() if key != "unsettled"}
        settled["revision"] = f"{plan.start.run.id}-settled"
        with closing(node.destination.open(contracts.Load(node.cursor_name, plan.start.run, notes, cursor))) as writer:
            if writer.cursor() == cursor:
                writer.commit(settled)


def _gone(plan: Plan, job: Job, notes: Notes) -> Rows | None:
    found = [rows for table in job.gone if (rows := rows_of(plan, table, notes))]
    if len(found) < 2:
        return found[0] if found else None
    return Union().apply(found, VerbContext(plan.start.run, notes, job.folder))


def _renamed(rows: Rows, names: dict[str, str]) -> Rows:
    import pyarrow as pa

    if all(names[name] == name for name in rows.schema.names):
        return rows
    schema = pa.schema([field.with_name(names[field.name]) for field in rows.schema])
    original = dict(zip(schema.names, rows.schema.names, strict=True))

    def read(wanted: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in rows.read([original[name] for name in wanted]):
            yield batch.rename_columns(list(wanted)) if wanted else batch

    return Rows(schema, read, rows.count)


def _store_rejects(plan: Plan, job: Job, node: Load, notes: Notes) -> int:
    """Rejects go first and are merged by id, so a rerun neither loses nor repeats them."""
    count = 0
    for rows in filter(None, (rows_of(plan, table, notes) for table in job.rejects)):
        found = sum(len(batch) for batch in rows.read(["id"]))
        if found:
            table = f"{snake_case(plan.pipeline.name)}_rejects"
            place: Destination = node.destination.rejects() or destinations.Database(table, mode="merge", key="id")
            request = contracts.Load(f"{node.cursor_name} rejects", plan.start.run, Notes())
            with closing(place.open(request)) as writer:
                request = replace(request, expected=writer.cursor(), drop=plan.start.options.stored_rows == "drop")
            with closing(place.open(replace(request, drop=request.drop and not count))) as writer:
                writer.write(rows)
                writer.commit({"format": cursors.FORMAT, "revision": f"{plan.start.run.id}-{count}"})
            notes.say(f"Rejected rows are in {place.label()}.")
            count += found
    return count
