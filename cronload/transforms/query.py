"""Tables that DuckDB computes as they are read. A query over a query is one query."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from duckdb._sources import ArrowScanSource

from cronload.columns.arrow import batch_of, field_of, grouped, kind_of
from cronload.core.contracts import Rows, VerbContext
from cronload.core.threads import noting, raising_first
from cronload.transforms import duck

_numbers = itertools.count()
_BATCH_ROWS = 4096  # few, since rows may be wide; narrow ones are joined afterwards
_BATCH_BYTES = 2 * 2**20


def unique(word: str) -> str:
    return f"_{word}{next(_numbers)}"


@dataclass(frozen=True)
class Plan:
    """SQL whose columns are c0, c1 and so on, in the types that our Arrow columns have, and what it needs to run."""

    sql: str
    scans: Mapping[str, Rows] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def over(sql: str, inputs: Sequence["Plan"], params: Mapping[str, Any] | None = None) -> "Plan":
        scans = {name: rows for plan in inputs for name, rows in plan.scans.items()}
        return Plan(sql, scans, {**(params or {}), **{name: v for plan in inputs for name, v in plan.params.items()}})


@dataclass(frozen=True)
class Query(Rows):
    plan: Plan = field(kw_only=True)


def plan_of(rows: Rows) -> Plan:
    if isinstance(rows, Query):
        return rows.plan
    name = unique("scan")
    return Plan(f"from {name}", {name: rows})


def query(plan: Plan, schema: pa.Schema, context: VerbContext) -> Query:
    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        groups = grouped(run(plan, schema, names, context), _BATCH_BYTES)
        try:
            first = list(itertools.islice(groups, 1))
        except duck.OutOfMemory:
            if not duck.raise_limit(context):
                raise
            first, groups = [], grouped(run(plan, schema, names, context), _BATCH_BYTES)
        yield from map(pa.concat_batches, itertools.chain(first, groups))

    return Query(schema, read, plan=plan)


class _Scan(ArrowScanSource):
    """Lets DuckDB read rows as often as it needs to, in just the columns that it needs."""

    def __init__(self, rows: Rows, failures: list[Exception]) -> None:
        super().__init__(rows)
        self.failures = failures
        types = [field.type for field in rows.schema] or [pa.null()]  # DuckDB has no table without columns
        self.fields = [pa.field(f"c{place}", held) for place, held in enumerate(types)]

    def __arrow_c_schema__(self) -> object:
        return pa.schema(self.fields).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def rows(self) -> int | None:
        count: int | None = self.obj.count
        return count

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Any]) -> tuple[object, bool]:
        places = range(len(self.fields)) if columns is None else columns
        schema, names = pa.schema([self.fields[place] for place in places]), self.obj.schema.names

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self.obj.read([names[place] for place in places if names]):
                arrays = batch.columns if names else [pa.nulls(len(batch))] * len(schema)
                yield batch_of(list(zip(schema, arrays, strict=True)), len(batch))

        reader = pa.RecordBatchReader.from_batches(schema, noting(batches(), self.failures))
        return reader.__arrow_c_stream__(), columns is not None


def _connect(plan: Plan, context: VerbContext, failures: list[Exception]) -> Any:
    connection = duck.cursor(context)
    for name, rows in plan.scans.items():
        connection.register(name, _Scan(rows, failures))
    return closing(connection)


def describe(plan: Plan, context: VerbContext) -> list[tuple[str, Any]]:
    """The names and DuckDB types of a query's columns. No row is read."""
    with _connect(plan, context, []) as connection, duck.explained(saw_rows=False):
        relation = connection.sql(plan.sql, params=dict(plan.params) or None)
        return list(zip(relation.columns, relation.types, strict=True))


def run(
    plan: Plan, schema: pa.Schema, names: Sequence[str], context: VerbContext, batch_rows: int = _BATCH_ROWS
) -> Iterator[pa.RecordBatch]:
    places = [schema.get_field_index(name) for name in names]
    fields = [field_of(name, kind_of(schema.field(place))) for name, place in zip(names, places, strict=True)]
    sql = f"select {', '.join(f'c{place}' for place in places) or 'true'} from ({plan.sql})"
    failures: list[Exception] = []
    with raising_first(failures), _connect(plan, context, failures) as connection, duck.explained(saw_rows=True):
        for batch in connection.sql(sql, params=dict(plan.params) or None).to_arrow_reader(batch_rows):
            yield batch_of([(f, _as(batch[n], f.type)) for n, f in enumerate(fields)], len(batch))


def _as(array: pa.Array, held: pa.DataType) -> pa.Array:
    if array.type == held:
        return array
    return pa.nulls(len(array)) if held == pa.null() else array.cast(held)
