"""A load job: name the columns, write the rows, and commit them with the cursor."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from cronload import destinations
from cronload.columns.names import assign_names, find, lookup, snake_case
from cronload.core import contracts
from cronload.core.contracts import Destination, Notes, Rows, Traits, VerbContext, Written, left_unmasked
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.core.outcomes import TaskOutcome
from cronload.engine import cursors
from cronload.engine.manifest import LoadStart, Made, restore, save
from cronload.engine.plan import Job, Plan, appends_whole_source
from cronload.engine.tables import made, no_rows, rows_of, source_key
from cronload.pipeline.checks import mask_problems
from cronload.pipeline.graph import mode_of, routes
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
    columns = rows.schema.names if rows else gone.schema.names if gone else []
    names = assign_names(columns, start.cursor.get("names", {}))
    cursor = _next_cursor(plan, node, start, tables, names)
    traits = _traits(job, node, reads, {column: names[column] for column in columns}, rows is not None)
    if rows:
        _refuse_scrubbed_key(node, rows, node.destination.load_key() or source_key(job))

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
        must_cover=_must_cover(plan, node, start, cursor),
    )
    if len(reads) == 1 and traits.cursor:
        [(extract, read)] = reads.items()
        before, after = (extract.source.rereads_from(state) for state in (start.state(extract.name), read.state))
        request = replace(request, rereads_from=before, next_rereads_from=after)

    whole = complete or node.destination.needs_all_rows()
    has_work = bool(rows or gone or whole or request.drop or request.must_cover)
    if appends_whole_source(node):
        cursor["unsettled"] = _digest(job, cursor)
        if cursor["unsettled"] == start.cursor.get("unsettled"):
            notes.say("A run that did not finish has already appended these very rows, so they are not added again.")
            has_work = False
    outcome.rejected = _store_rejects(plan, job, node, notes)
    if not has_work and _same(cursor, start.expected):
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


def _next_cursor(
    plan: Plan, node: Load, start: LoadStart, tables: dict[Job, Made], names: dict[str, str]
) -> dict[str, Any]:
    earlier = start.cursor
    cursor: dict[str, Any] = {"format": cursors.FORMAT, "revision": plan.start.run.id, "names": names}
    cursor |= {"extracts": dict(earlier.get("extracts", {})), "functions": {}, **cursors.fingerprints(node)}
    cursor["mode"] = node.destination.load_mode()
    cursor["mask_key"] = next((table.mask_key for table in tables.values() if table.mask_key), earlier.get("mask_key"))
    for job, table in tables.items():
        name, types = job.node.name, cursors.storable(table.types, names, plan.pipeline.code) if table.types else {}
        if isinstance(job.node, Extract):
            incremental = job.node.is_incremental()
            entry = {"source": fingerprint(job.node.source), "state": table.state if incremental else None}
            if plan.start.run.backfill:  # it leaves the live cursor where it was
                live = (start.expected or {}).get("extracts", {}).get(name, entry | {"state": None})
                entry = {"source": live["source"], "state": live["state"]}
            columns = types or earlier.get("extracts", {}).get(name, {}).get("columns", {})
            cursor["extracts"][name] = entry | {"columns": columns, "whole": not incremental}
        elif types := types or earlier.get("functions", {}).get(name, {}):
            cursor["functions"][name] = types
    # A branch that was never chosen has nothing to remember.
    cursor["extracts"] = {name: entry for name, entry in cursor["extracts"].items() if "source" in entry}
    cursor["shown"] = cursors.shown(node, {name for entry in cursor["extracts"].values() for name in entry["columns"]})
    return cursor


def _same(cursor: dict[str, Any], stored: dict[str, Any] | None) -> bool:
    return stored is not None and cursor | {"revision": ""} == stored | {"revision": ""}


def _must_cover(plan: Plan, node: Load, start: LoadStart, cursor: dict[str, Any]) -> bool:
    """MASK_KEY is known only once the verbs have run, so a change of it is found here and not at the start."""
    mode, options = mode_of(node), plan.start.options
    rekeyed = start.cursor.get("mask_key") not in (None, cursor["mask_key"])
    if not rekeyed or not start.target.filled or options.stored_rows or mode in ("replace", "send"):
        return start.must_cover
    if mode != "merge":
        raise left_unmasked()
    return True


def _traits(job: Job, node: Load, reads: dict[Extract, Made], names: dict[str, str], has_rows: bool) -> Traits:
    """What the sources know of their rows, in the destination's names."""

    def common(trait: str) -> str | None:
        ways = [
            (route, getattr(reads[route.extract].traits, trait)) for route in routes(node) if route.extract in reads
        ]
        found = {lookup(route.follow(name)[0], names) for route, name in ways if name}
        return names[column] if len(found) == 1 and (column := found.pop()) else None

    for route in (route for route in routes(node) if route.extract in reads):
        for problem in mask_problems(node, route, reads[route.extract].traits):  # a read may be the first to name them
            raise CronloadError(problem)
    found = [lookup(column, names) for column in source_key(job)]
    key = tuple(names[column] for column in found if column) if all(found) else ()
    rereading = [extract for extract, read in reads.items() if read.traits.rereads and extract.is_incremental()]
    if has_rows and rereading and node.destination.load_mode() == "append":
        if len(reads) > 1 and all(reads[extract].traits.key for extract in rereading):
            key = tuple(names.values())  # two sources may use one id
        key = key or tuple(names[find(column, names)] for column in node.destination.load_key())
        if not key:
            raise CronloadError(
                f"{rereading[0].name!r} reads some rows again (recent ones, or those of a changed file), "
                "and with no key they would be appended twice.",
                "Set key= on the source, and keep that column in the table.",
            )
        if not common("cursor") and len(reads) == 1 and (column := reads[rereading[0]].traits.cursor):
            raise CronloadError(
                f"Without the cursor column {column!r}, a changed row cannot be told from one that was read again.",
                'Keep that column, or use mode="merge".',
            )
    deleted = common("deleted")
    if has_rows and not deleted and node.destination.load_mode() in ("merge", "history"):
        for extract, read in reads.items():
            if read.traits.deleted and read.types.get(read.traits.deleted, "null") != "null":
                raise CronloadError(
                    f"{extract.name!r} marks deleted rows in {read.traits.deleted!r}, which does not reach the load.",
                    "Keep that column.",
                )
    return Traits(key, common("cursor"), deleted, bool(rereading))


def _refuse_scrubbed_key(node: Load, rows: Rows, key: Sequence[str]) -> None:
    scrubbed = any(verb.label() == "scrub_emails" for route in routes(node) for verb in route.verbs)
    if scrubbed and node.destination.load_mode() in ("merge", "history", "append"):
        from cronload.columns.convert import holds

        columns = [column for name in key if (column := lookup(name, rows.schema.names))]
        for column in (name for name in columns if rows.schema.field(name).type == "string"):
            if any(holds(batch[0], r"\[email\]") for batch in rows.read([column])):
                raise CronloadError(
                    f"The key {column!r} holds e-mail addresses, so scrubbing gives different rows the same key.",
                    f'Put mask({column!r}, "hash") before scrub_emails().',
                )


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


def _digest(job: Job, cursor: dict[str, Any]) -> str:
    checksum = 0
    for table in (table for table in job.upstream() if not table.inputs):
        for path in sorted(table.folder.glob("table/*.arrow")):
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
    return hashlib.sha256(f"{checksum} {cursor['verbs']}".encode()).hexdigest()[:16]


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
