"""The keys that were read but did not get through the verbs. A merge deletes them, as a full run would lack them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cronload.columns.kinds import BOOLEAN
from cronload.columns.names import find, lookup
from cronload.core.contracts import Records, Rows, Verb, VerbContext
from cronload.core.errors import CronloadError
from cronload.transforms.sql import Sql
from cronload.transforms.sqltext import quoted


@dataclass(frozen=True)
class DroppedKeys(Verb):
    """Its inputs are the rows as if none had been dropped, and the rows that were kept."""

    key: tuple[str, ...]

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.columns.arrow import field_of, kind_of, rows_of
        from cronload.columns.staging import stage
        from cronload.transforms import lazy, retype
        from cronload.transforms.query import Plan, plan_of, query, unique

        seen, kept = inputs
        if kept.count == 0 and not all(lookup(name, kept.schema.names) for name in self.key):
            kept = rows_of(self._keys(seen).schema.empty_table())
        names = [find(name, kept.schema.names) for name in self.key]
        keys = lazy.reshape(kept, [lazy.columns_of(kept)[name] for name in names])
        if lazy.count_of(seen) == lazy.count_of(kept):
            return rows_of(keys.schema.empty_table())

        seen = self._keys(seen)
        seen = lazy.reshape(
            seen, [c.called(name) for c, name in zip(lazy.columns_of(seen).values(), names, strict=True)]
        )
        # A key that does not fit the kept rows' type was never loaded.
        types = {field.name: kind_of(field) for field in keys.schema if kind_of(field).name != "null"}
        seen = retype.cast_what_fits(seen, types)
        sides = [
            lazy.reshape(rows, [retype.comparable(c, kind_of(c.field)) for c in lazy.columns_of(rows).values()])
            for rows in (seen, keys)
        ]
        plans = [plan_of(rows) for rows in sides]
        listed = ", ".join(f"c{place}" for place in range(len(names)))
        both = f"select *, true as seen from ({plans[0].sql}) union all select *, false from ({plans[1].sql})"
        lone = f"select {listed}, bool_or(seen) from ({both}) group by all having bool_or(seen) = bool_and(seen)"
        schema = seen.schema.append(field_of(unique("seen"), BOOLEAN))
        found = query(Plan.over(f"from ({lone}) as lone({listed}, c{len(names)})", plans), schema, context)

        def checked() -> Iterator[Records]:
            yield seen.schema.empty_table()
            for batch in found:
                if batch[len(names)].false_count:
                    raise self._computed()
                yield batch.select(names)

        return stage(checked(), context.folder / "table", context.notes)

    def _keys(self, seen: Rows) -> Rows:
        from cronload.transforms.lazy import columns_of, reshape

        columns = columns_of(seen)
        if not all(lookup(name, columns) for name in self.key):
            raise self._computed()
        return reshape(seen, [columns[find(name, columns)] for name in self.key])

    def _computed(self) -> CronloadError:
        return CronloadError(
            f"Rows were dropped, and the merge must delete their keys, but the key ({', '.join(self.key)}) is made by "
            "Python or after the rows are dropped, so it is not known for them.",
            "Make the key first, with sql() or in the source, and drop rows after that.",
        )

    def is_row_wise(self) -> bool:
        return False

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None


@dataclass(frozen=True)
class Superseding(Verb):
    """The latest row of each key that comes more than once. If the `later` verbs drop that one, the key is deleted."""

    key: tuple[str, ...]  # as it is called after `later`
    later: tuple[Verb, ...]
    cursor: str | None = None

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        [rows] = inputs
        final = {functools.reduce(lambda name, verb: verb.renamed(name), self.later, c): c for c in rows.schema.names}
        found = [lookup(name, final) for name in self.key]
        if not found or not all(found):  # it is made later, so rows cannot be matched here
            return Rows(rows.schema, lambda _: iter(()), 0)
        key = [quoted(final[name]) for name in found if name]
        cursor = self.cursor and lookup(self.cursor, rows.schema.names)
        order = f"{quoted(cursor)} desc nulls last, _place desc" if cursor else "_place desc"
        repeated = f"select {', '.join(key)} from this group by all having count(*) > 1"
        if not any(map(len, Sql(f"{repeated} limit 1").apply(inputs, context))):
            return Rows(rows.schema, lambda _: iter(()), 0)
        same = " and ".join(f"numbered.{name} is not distinct from repeated.{name}" for name in key)
        return Sql(
            "select * exclude (_place) from (select *, row_number() over () as _place from this) numbered "
            f"semi join ({repeated}) repeated on {same} "
            f"qualify row_number() over (partition by {', '.join(key)} order by {order}) = 1"
        ).apply(inputs, context)
