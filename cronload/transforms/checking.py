"""Finding the rows that fail a check."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import field_of, kind_of
from cronload.columns.convert import as_json, each
from cronload.columns.names import find
from cronload.columns.stored import keep, staged
from cronload.core import exact_json
from cronload.core.contracts import Rows, VerbContext
from cronload.core.errors import CronloadError
from cronload.core.settings import Duration, seconds
from cronload.transforms.checks import REASON, Check
from cronload.transforms.lazy import beside, count_of, values_of, where
from cronload.transforms.retype import canonical
from cronload.transforms.sqltext import literal, quoted

_PLACE = "_cronload_place"
_REJECTS = {"id": kinds.TEXT, "reason": kinds.TEXT, "row": kinds.JSON, "rejected_at": kinds.TIMESTAMPTZ}


def checked(check: Check, rows: Rows, context: VerbContext) -> Rows:
    count, failed, breaches = _tally(check, rows, context)
    if failed and not check.rejects:
        found = "; ".join(f"{reason} ({number:,} of {count:,} rows)" for reason, number in breaches.items())
        raise CronloadError(f"The check failed: {found}.", 'Correct the rows, or set them aside with on_fail="reject".')
    if failed:
        rows = where(with_reasons(check, rows, context), REASON, lambda reasons: reasons.is_null(), hidden=True)
    check.check_count(count - failed, context)
    for name, age in check.fresh.items():
        _check_age(rows, find(name, rows.schema.names), age, context)
    return replace(rows, count=count - failed)


def _tally(check: Check, rows: Rows, context: VerbContext) -> tuple[int, int, dict[str, int]]:
    """How many rows there are, how many fail, and how many fail for each set of reasons."""
    if not (check.conditions or check.not_null or check.unique):
        return count_of(rows), 0, {}
    from cronload.transforms.selects import select

    sql = (
        f"select reason, count(*) from (select {_reasons(check, rows)} as reason from this) group by 1 order by 2 desc"
    )
    batches = select(sql, {"this": rows}, check.params, context)
    counts = {reason: n for batch in batches for reason, n in zip(*batch.to_pydict().values(), strict=True)}
    passed = counts.pop(None, 0)
    return passed + sum(counts.values()), sum(counts.values()), counts


def _reasons(check: Check, rows: Rows) -> str:
    """SQL for why a row fails, or null. As in a database, a condition or a key that is null is no breach."""
    names = rows.schema.names
    breaches = {f"not true: {' '.join(sql.split())}": f"not ({sql}\n)" for sql in check.conditions}
    breaches |= {f"null: {name}": f"{quoted(find(name, names))} is null" for name in check.not_null}
    if key := [quoted(find(name, names)) for name in check.unique]:
        repeated = f"count(*) over (partition by {', '.join(key)}) > 1"
        breaches[f"not unique: {', '.join(check.unique)}"] = " and ".join(
            [repeated, *(f"{k} is not null" for k in key)]
        )
    cases = ", ".join(f"case when {breach} then {literal(reason)} end" for reason, breach in breaches.items())
    return f"nullif(concat_ws('; ', {cases}), '')"


def with_reasons(check: Check, rows: Rows, context: VerbContext) -> Rows:
    from cronload.transforms.selects import computed, select

    if check.is_row_wise() and not check.unique:
        return computed(rows, REASON, _reasons(check, rows), check.params, context)
    # Rows are compared in the columns that matter, and matched to their reasons by place. A query may give its rows
    # in another order each time, so they are staged first.
    rows = _staged(rows, context.folder / "rows")
    sql = f"select {_PLACE}, {_reasons(check, rows)} as {REASON} from this"
    # Two queries, since a window and a sort in one do not spill well.
    found = _staged(select(sql, {"this": _numbered(rows)}, check.params, context), context.folder / "found")
    in_order = select(f"select {REASON} from this order by {_PLACE}", {"this": found}, None, context)
    reasons = _staged(in_order, context.folder / "reasons")
    field = reasons.schema.field(0)

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        batches = rows.read([name for name in names if name != REASON])
        return (batch.select(list(names)) for batch in beside(batches, field, values_of(reasons, REASON)))

    return Rows(rows.schema.append(field), read, rows.count)


def _staged(rows: Rows, folder: Path) -> Rows:
    keep(rows, folder)
    return staged(folder)


def _numbered(rows: Rows) -> Rows:
    field = field_of(_PLACE, kinds.INTEGER)

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in rows.read([name for name in names if name != _PLACE]):
            yield batch.append_column(field, pa.arange(done, done := done + len(batch))).select(list(names))

    return Rows(rows.schema.append(field), read, rows.count)


def _check_age(rows: Rows, name: str, age: Duration, context: VerbContext) -> None:
    run, kind = context.run, kind_of(rows.schema.field(name))
    if kind not in (kinds.DATE, kinds.TIMESTAMP, kinds.TIMESTAMPTZ, kinds.NULL):
        raise CronloadError(f"fresh= needs dates or timestamps, and {name!r} is {kind}.", "Cast it first.")
    newest = max(filter(None, (pc.max(array).as_py() for array in values_of(rows, name))), default=None)
    if newest is not None and kind != kinds.TIMESTAMPTZ:
        newest = newest if kind == kinds.TIMESTAMP else datetime.combine(newest, time.max)
        newest = newest.replace(tzinfo=run.scheduled_for.tzinfo)
    now = (run.interval_end if run.backfill else run.started).astimezone(UTC)
    if newest is None or newest < now - timedelta(seconds=seconds(age)):
        raise CronloadError(
            f"The check failed: no row's {name!r} is newer than {age}.",
            "See whether the source is still being updated.",
            private=f"The newest is {newest}.",
        )


def reject_table(rows: Rows, now: datetime) -> Rows:
    schema = pa.schema([field_of(name, kind) for name, kind in _REJECTS.items()])

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in rows:
            members, essence = [], [batch[REASON]]
            for field in (field for field in rows.schema if field.name != REASON):
                key, kind, array = exact_json.encode(field.name).decode(), kind_of(field), batch[field.name]
                value = as_json(array, kind).fill_null("null")
                members.append(pc.binary_join_element_wise(key, value, ":"))
            # The id ignores the order and types of columns, and those that are null, since all three may drift.
            for name in sorted(set(rows.schema.names) - {REASON}):
                value = canonical(batch[name], kind_of(rows.schema.field(name)))
                essence.append(pc.binary_join_element_wise(name, value, "\x1f"))
            whole = pc.binary_join_element_wise(*essence, "\x1e", null_handling="skip")
            inside = pc.binary_join_element_wise(*members, ",") if members else pa.repeat("", len(batch))
            columns = [
                each(whole, lambda text: hashlib.sha256(text.encode()).hexdigest()[:32]),
                batch[REASON],
                pc.binary_join_element_wise("{", inside, "}", ""),
                pa.repeat(pa.scalar(now, schema.field("rejected_at").type), len(batch)),
            ]
            yield pa.record_batch(columns, schema=schema).select(list(names))

    return Rows(schema, read, rows.count)
