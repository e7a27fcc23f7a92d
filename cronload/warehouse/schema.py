"""What a table has to become so that it holds a load's rows, and making it so."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import as_text
from cronload.columns.kinds import Kind, widen
from cronload.columns.names import snake_case
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError, shape
from cronload.warehouse.db import Db
from cronload.warehouse.faults import Duplicate
from cronload.warehouse.tables import Column, Table
from cronload.warehouse.values import as_floats, first_stray

_UNIQUE_PREFIX = "cronload_key_"


@dataclass
class Plan:
    table: Table  # as it was before the load
    columns: dict[str, Column] = field(default_factory=dict)  # where each column of the rows goes
    added: list[Column] = field(default_factory=list)
    retyped: list[Column] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    untyped: list[str] = field(default_factory=list)  # not created, since they have had no value yet

    def changes(self) -> list[str]:
        if not self.table.exists:
            return []
        old = self.table.columns
        return [
            *(f"added {column.name} ({_named(column)})" for column in self.added),
            *(f"changed {c.name} from {_named(old[c.name])} to {_named(c)}" for c in self.retyped),
            *[f"dropped {len(self.dropped)} column(s) that the rows no longer have"] * bool(self.dropped),
        ]


def _named(column: Column) -> str:
    return "decimal" if column.type == "numeric" else str(column.kind or column.type)


def plan(db: Db, table: Table, rows: Rows, *, policy: str, key: Sequence[str], afresh: bool) -> Plan:
    """With `afresh` the stored rows are about to go, so a table of ours forgets its types."""
    made = Plan(table)
    stored_as = _match(rows.schema.names, table)
    afresh = afresh and table.ours and len(rows.schema) > 0
    for name, kind in zip(rows.schema.names, map(kind_of, rows.schema), strict=True):
        stored = stored_as.get(name)
        if kind == kinds.NULL and (stored is None or afresh):
            made.untyped.append(name)
        elif stored is None:
            made.columns[name] = db.column(name, _storage(db, rows, name, kind, kinds.NULL), key)
            made.added.append(made.columns[name])
        elif not table.ours or stored.kind is None or kind == kinds.NULL:
            made.columns[name] = stored
        else:
            held = kinds.NULL if afresh else stored.kind
            wanted = _storage(db, rows, name, widen(held, kind), held)
            if widen(held, kind).name in ("text", "json") and held.name not in ("null", "text", "json"):
                wanted = wanted if policy == "loose" else _insist_on(held, rows, name)
            made.columns[name] = stored if wanted == stored.kind else db.column(stored.name, wanted, key)
            made.retyped += [made.columns[name]] * (wanted != stored.kind)
    if afresh and made.columns:
        made.dropped = [column.name for column in leftovers(made)]
    if policy == "strict" and not afresh and made.changes():
        raise CronloadError(
            f"The rows need a change to the table, and schema='strict' refuses it: {'; '.join(made.changes())}.",
            "Change the table yourself, drop or cast the column, or remove schema='strict'.",
        )
    return made


def leftovers(made: Plan) -> list[Column]:
    """The stored columns that the rows lack and that nothing else fills."""
    used = {column.name for column in made.columns.values()}
    return [column for column in made.table.columns.values() if column.name not in used and not column.automatic]


def _match(names: Collection[str], table: Table) -> dict[str, Column]:
    """A table that someone else made may spell a name its own way: OrderID, "Order ID" or orderid for order_id."""
    found = {name: table.columns[name] for name in names if name in table.columns}
    for spell in () if table.ours else (snake_case, lambda name: snake_case(name).replace("_", "")):
        free = {spell(column.name): column for column in table.columns.values() if column not in found.values()}
        found |= {name: free.pop(spell(name)) for name in names if name not in found and spell(name) in free}
    return found


def _storage(db: Db, rows: Rows, name: str, wanted: Kind, stored: Kind) -> Kind:
    def fit_floats() -> bool:
        try:
            for batch in rows.read([name]):
                as_floats(batch[0], kind_of(rows.schema.field(name)))
        except ValueError:
            return False
        return True

    if stored == kinds.FLOAT and wanted == kinds.NUMBER and fit_floats():
        return stored
    return db.storage(wanted, stored, fit_floats)


def _insist_on(stored: Kind, rows: Rows, name: str) -> Kind:
    kind, done = kind_of(rows.schema.field(name)), 0
    for batch in rows.read([name]):
        if (row := first_stray(batch[0], kind, stored)) is not None:
            value = as_text(batch[0].slice(row, 1), kind)[0].as_py()
            found = shape(value) if kind == kinds.TEXT else f"a value of type {kind.name}"
            held = "numbers" if stored.name in kinds.NUMERIC else f"the type {stored.name}"
            raise CronloadError(
                f"Column {name!r}, row {done + row + 1:,}: {found} does not belong in a column of {held}.",
                "Correct the value, or set schema='loose' on the destination to let the column become text.",
                private=f"The value is {value[:200]!r}.",
            )
        done += len(batch)
    return stored


def apply(db: Db, made: Plan) -> None:
    table = made.table
    if not table.exists:
        db.create(table, made.added)
        return
    if made.retyped:
        db.retype(table, made.retyped)
    if made.added:
        db.add_columns(table, made.added)
    for name in list(made.dropped):
        made.dropped.remove(name)
        # One that a view or an index needs stays, empty.
        with suppress(CronloadError), db.savepoint() if db.has_indexes and db.in_transaction else nullcontext():
            db.drop_column(table, name)
            made.dropped.append(name)


def index(db: Db, table: Table, wanted: Mapping[tuple[str, ...], bool]) -> None:
    """Have an index on each set of columns, a unique one where the value is true."""
    for columns, unique in wanted.items() if db.has_indexes else ():
        alike = [name for name, indexed in table.indexes.items() if indexed[: len(columns)] == columns]
        if not any(name.startswith(_UNIQUE_PREFIX) or not unique for name in alike):
            name = f"{_UNIQUE_PREFIX if unique else 'cronload_index_'}{uuid.uuid4().hex[:12]}"
            try:
                db.create_index(table, name, columns, unique)
            except Duplicate:
                raise Duplicate(
                    f"The table holds several rows with the same {', '.join(columns)}, so it cannot be merged by that.",
                    "Choose another key, or run once with --drop to discard the stored rows and load again.",
                ) from None
            table.indexes[name] = columns


def drop_stale_keys(db: Db, table: Table, wanted: Mapping[tuple[str, ...], bool]) -> None:
    """Our unique index for an earlier key or mode would refuse rows that are right now."""
    for name, columns in list(table.indexes.items()):
        if name.startswith(_UNIQUE_PREFIX) and not wanted.get(columns):
            db.drop_index(table, name)
            del table.indexes[name]


def with_constants(rows: Rows, constants: Mapping[str, pa.Scalar]) -> Rows:
    """The rows with more columns, each of one value."""
    if clash := next((name for name in constants if name in rows.schema.names), None):
        raise CronloadError(f"The rows have a column {clash!r}, which this load fills in itself.", "Rename it.")
    schema = pa.schema([*rows.schema, *(pa.field(name, value.type) for name, value in constants.items())])

    def extend(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
        arrays = [pa.repeat(constants[name], len(batch)) if name in constants else batch[name] for name in names]
        return pa.record_batch(arrays, schema=pa.schema([schema.field(name) for name in names]))

    return Rows(
        schema,
        lambda names: (extend(batch, names) for batch in rows.read([n for n in names if n not in constants])),
        rows.count,
    )
