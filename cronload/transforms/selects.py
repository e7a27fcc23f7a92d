"""Running the user's SQL over our tables."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal
from itertools import chain, islice, product
from typing import Any, TypeVar

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import field_of, grouped, kind_of, tag_of
from cronload.columns.names import find, shown
from cronload.core.contracts import Rows, Run, VerbContext
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret
from cronload.transforms import duck, sqltext, sqltypes, syntax
from cronload.transforms.lazy import beside, where
from cronload.transforms.query import Plan, Query, describe, plan_of, query, run, unique
from cronload.transforms.sqltext import quoted

_QUERY_BYTES = 16 * 2**20
T = TypeVar("T")
Params = Mapping[str, Any] | Callable[[Run], Mapping[str, Any]] | None


def select(sql: str, tables: Mapping[str, Rows], params: Params, context: VerbContext) -> Query:
    prefix = unique("p") + "_"
    values = {prefix + name: value for name, value in _values(sql, params, context.run).items()}
    columns = list(dict.fromkeys(name for rows in tables.values() for name in rows.schema.names))
    matched = sqltext.match(sqltext.tidied(sql, prefix), columns)
    plans = {table: plan_of(rows) for table, rows in tables.items()}

    def bind(guesses: Mapping[str, str]) -> tuple[Plan, list[tuple[str, Any]]]:
        views = [f"{quoted(name)} as ({_view(tables[name], plan, matched, guesses)})" for name, plan in plans.items()]
        base = Plan.over("", list(plans.values()), values)

        def whole(sql: str) -> Plan:
            return replace(base, sql=sqltext.with_tables(views, sql))

        with closing(duck.cursor(context)) as connection:
            plan = whole(syntax.dividing_exactly(connection, matched.sql, lambda sql: describe(whole(sql), context)))
        return plan, describe(plan, context)

    untyped = [f.name for rows in tables.values() for f in rows.schema if f.name in matched.used and f.type == "null"]
    try:
        plan, described = _first_that_binds(bind, untyped)
    except duck.UnknownColumn as unknown:
        find(unknown.name, columns)  # for its suggestion
        raise
    outputs = list(_outputs(described, tables, matched))
    if twice := [name for name, count in Counter(field.name for field, _ in outputs).items() if count > 1]:
        raise CronloadError(
            f"The SQL gives two columns called {shown(twice[0])}.", "Name one with AS, or leave it out."
        )
    listed = ", ".join(f"{value} as c{place}" for place, (_, value) in enumerate(outputs))
    places = ", ".join(f"c{place}" for place in range(len(described)))
    plan = replace(plan, sql=f"select {listed} from ({plan.sql}) as result({places})")
    return query(plan, pa.schema([field for field, _ in outputs]), context)


def _first_that_binds(bind: Callable[[Mapping[str, str]], T], untyped: Sequence[str]) -> T:
    """A column with no value yet suits most SQL as it is. For the rest, such as year(x), it is lent a type."""
    try:
        return bind({})
    except CronloadError:
        choices = product(("null", "timestamp", "varchar", "double", "json"), repeat=len(untyped))
        for types in islice(choices, 1, 125):
            with suppress(CronloadError):
                return bind({name: held for name, held in zip(untyped, types, strict=True) if held != "null"})
        raise


def _values(sql: str, params: Params, run: Run) -> dict[str, Any]:
    given, values = params(run) if callable(params) else params or {}, {}
    for name in sqltext.parameters(sql):
        if name not in given:
            raise CronloadError(f"The SQL uses ${name}, which has no value.", f"Pass params={{{name!r}: ...}}.")
        value = given[name]
        if isinstance(value, float) and math.isfinite(value) and "e" not in repr(value):
            value = Decimal(repr(value))  # as a float it would round every exact number that it met
        values[name] = value.reveal() if isinstance(value, Secret) else value
    return values


def _view(rows: Rows, plan: Plan, matched: sqltext.Matched, guesses: Mapping[str, str]) -> str:
    columns = []
    for place, name in enumerate(rows.schema.names):
        value = f"c{place}"
        if name in guesses and rows.schema.field(name).type == pa.null():
            value = f"null::{guesses[name]}"
        elif name in matched.used:  # other tagged text passes through as it is
            value = sqltypes.inward(rows, name, value)
        columns.append(f"{value} as {quoted(matched.names[name])}")
    return f"select {', '.join(columns) or 'c0 as _nothing'} from ({plan.sql})"


def _outputs(
    described: Sequence[tuple[str, Any]], tables: Mapping[str, Rows], matched: sqltext.Matched
) -> Iterator[tuple[pa.Field, str]]:
    sources = {spoken: name for name, spoken in matched.names.items()}
    tagged = {field.name: kind_of(field) for rows in tables.values() for field in rows.schema if tag_of(field)}
    for place, (spoken, held) in enumerate(described):
        if spoken == "_nothing":
            continue
        for name, kind, value in sqltypes.outward(sources.get(spoken, spoken), f"c{place}", held):
            if name in tagged and name not in matched.used and kind == kinds.TEXT:
                kind = tagged[name]
            elif tagged.get(name) == kinds.NUMBER and kind.name == "decimal":
                kind, value = kinds.NUMBER, f"{value}::varchar"
            yield field_of(name, kind), value


def computed(rows: Rows, name: str, expression: str, params: Params, context: VerbContext) -> Rows:
    """`rows` with one more column, from an expression that looks at one row at a time.

    DuckDB gets a few batches at a time, in the columns that the expression names, so it never reads ahead, order is
    kept, and the other columns are not copied.
    """
    plain = Rows(rows.schema, rows.read, rows.count)
    result = select(f"select {expression} as value from this", {"this": plain}, params, context)
    everything = sqltext.words(expression) & {"columns", "this"} or "#" in expression
    used = rows.schema.names if everything else sqltext.match(expression, rows.schema.names).used
    field = result.schema.field(0).with_name(name)

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        needed = [column for column in dict.fromkeys([*names, *used]) if column != name]
        given = rows.read(needed)
        # The first batch goes alone, so that whoever waits for rows can begin.
        for batches in chain(grouped(islice(given, 1), _QUERY_BYTES), grouped(given, _QUERY_BYTES)):
            yield from (batch.select(list(names)) for batch in beside(batches, field, values(batches)))

    def values(batches: list[pa.RecordBatch]) -> Iterator[pa.Array]:
        count = sum(map(len, batches))
        some = Rows(rows.schema, lambda names: (_with_nulls(batch, names, rows.schema) for batch in batches), count)
        plan = replace(result.plan, scans=dict.fromkeys(result.plan.scans, some))
        return iter([part[0] for part in run(plan, result.schema, ["value"], context, count)])

    return Rows(rows.schema.append(field), read, rows.count)


def _with_nulls(batch: pa.RecordBatch, names: Sequence[str], schema: pa.Schema) -> pa.RecordBatch:
    """A query that needs no column still scans one, to count the rows."""
    for name in set(names) - set(batch.schema.names):
        batch = batch.append_column(name, pa.nulls(len(batch), schema.field(name).type))
    return batch.select(list(names))


def filtered(rows: Rows, condition: str, params: Params, context: VerbContext, *, row_wise: bool) -> Rows:
    whole = select(f"select * from this where ({condition}\n)", {"this": rows}, params, context)
    if not row_wise:
        return whole
    flag = unique("kept")
    flagged = computed(rows, flag, f"({condition}\n)::boolean", params, context)
    kept = where(flagged, flag, lambda truths: truths, hidden=True)
    # Its SQL goes along, so that a join or an aggregate after it is still one query.
    return Query(kept.schema, kept.read, plan=whole.plan) if whole.schema.equals(kept.schema, True) else kept


def without_filters(sql: str, tables: Mapping[str, Rows], params: Params, context: VerbContext) -> Rows:
    """The query's rows if it dropped none, in those of its columns that these tables are enough for."""
    with closing(duck.cursor(context)) as connection:
        tree = syntax.parse(connection, sql)
        syntax.without_filters(tree)
        top = tree["statements"][0]["node"]

        def attempt(**changes: object) -> Query | None:
            top.update(changes)
            try:
                return select(syntax.unparse(connection, tree), tables, params, context)
            except CronloadError:
                return None

        if (result := attempt()) is None and (items := top.get("select_list")):
            top["modifiers"] = [modifier for modifier in top["modifiers"] if modifier["type"] != "ORDER_MODIFIER"]
            usable = [item for item in map(_tolerant, items) if attempt(select_list=[item])]
            result = attempt(select_list=usable) if usable else None
    return result or Rows(pa.schema([]), lambda _: tables["this"].read([]), tables["this"].count)


def _tolerant(item: syntax.Node) -> syntax.Node:
    """`* exclude (x)` fails where there is no x, and more columns do no harm here."""
    return item | {"exclude_list": []} if item["class"] == "STAR" else item
