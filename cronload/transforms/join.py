"""Joining two tables on keys, which are first widened to one type so that no match is made by rounding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cronload.columns import kinds
from cronload.columns.names import find, snake_case
from cronload.core.contracts import Rows, Verb, VerbContext
from cronload.core.errors import CronloadError, one_of
from cronload.transforms.shaping import check_names

if TYPE_CHECKING:
    from cronload.transforms.lazy import Column

_MANY_ROWS = 500_000  # a table with fewer is held without spilling


@dataclass(frozen=True)
class Join(Verb):
    on: Mapping[str, str]  # left to right
    how: str = "inner"
    suffix: str = "_right"
    opaque = True

    def __post_init__(self) -> None:
        check_names("join", [*self.on, *self.on.values()])
        one_of("how", self.how, ("inner", "left", "right", "full", "semi", "anti"))

    @property
    def keeps_left_rows(self) -> bool:
        """Whether each output row comes from one left row, whatever the other left rows are."""
        return self.how not in ("right", "full")

    def is_row_wise(self) -> bool:
        return False

    def drops_rows(self) -> bool:
        return self.how not in ("left", "full")

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        import pyarrow as pa

        from cronload.columns.arrow import field_of
        from cronload.transforms.query import Plan, plan_of, query
        from cronload.transforms.retype import common_kind

        left, left_keys = _keyed(inputs[0], list(self.on))
        right, right_keys = _keyed(inputs[1], list(self.on.values()))
        types = [common_kind([(left, one), (right, other)]) for one, other in zip(left_keys, right_keys, strict=True)]
        (ours, our_keys), (theirs, their_keys) = _widened(left, left_keys, types), _widened(right, right_keys, types)
        if self.keeps_left_rows:
            theirs = _within_reach(theirs, their_keys[0], ours, our_keys[0])

        columns = {field.name: (field, f"l.c{place}") for place, field in enumerate(left.schema)}
        for name, kind, one, other in zip(left_keys, types, our_keys, their_keys, strict=True):
            if not self.keeps_left_rows:
                columns[name] = field_of(name, kind), f"coalesce(l.c{one}, r.c{other})"
        taken = set(map(snake_case, columns))
        for place, field in enumerate(right.schema if self.how not in ("semi", "anti") else ()):
            if field.name not in right_keys:
                name = field.name + self.suffix * (snake_case(field.name) in taken)
                if name in columns:
                    raise CronloadError(f"Both tables have a column {name!r}.", "Choose another suffix=, or rename it.")
                columns[name] = field.with_name(name), f"r.c{place}"

        plans = [plan_of(ours), plan_of(theirs)]
        listed = ", ".join(f"{value} as c{place}" for place, (_, value) in enumerate(columns.values()))
        equal = " and ".join(f"l.c{one} = r.c{other}" for one, other in zip(our_keys, their_keys, strict=True))
        sql = f"select {listed} from ({plans[0].sql}) as l {self.how} join ({plans[1].sql}) as r on {equal}"
        return query(Plan.over(sql, plans), pa.schema([field for field, _ in columns.values()]), context)


def _keyed(rows: Rows, keys: list[str]) -> tuple[Rows, list[str]]:
    """A table that has never had a row has no columns either, so it is given its keys."""
    from cronload.columns.arrow import field_of
    from cronload.transforms.lazy import Column, reshape

    if rows.count == 0 and not rows.schema.names:
        rows = reshape(rows, [Column(field_of(name, kinds.NULL), None) for name in dict.fromkeys(keys)])
    return rows, [find(name, rows.schema.names) for name in keys]


def _widened(rows: Rows, keys: list[str], types: list[kinds.Kind]) -> tuple[Rows, list[int]]:
    """The table with a further column for each key that needs another type, and the places of the keys to compare."""
    from cronload.columns.arrow import kind_of
    from cronload.transforms import lazy, query, retype

    columns, places = lazy.columns_of(rows), []
    more: list[Column] = []
    for name, kind in zip(keys, types, strict=True):
        if kind == kind_of(columns[name].field) != kinds.NUMBER:
            places.append(list(columns).index(name))
        else:
            places.append(len(columns) + len(more))
            more.append(retype.comparable(columns[name], kind).called(query.unique("key")))
    return lazy.reshape(rows, [*columns.values(), *more]) if more else rows, places


def _within_reach(right: Rows, right_key: int, left: Rows, left_key: int) -> Rows:
    """The right rows whose key is in the range of the left keys. DuckDB cannot see that range, and would spill all."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from cronload.transforms import lazy

    key = right.schema.field(right_key)
    if min(left.count or 0, right.count or 0) < _MANY_ROWS or key.type != pa.int64():
        return right
    ends = [pc.min_max(keys).values() for keys in lazy.values_of(left, left.schema.names[left_key])]
    low, high = pc.min_max(pa.array([end for pair in ends for end in pair], key.type)).values()
    kept = lazy.where(right, key.name, lambda keys: pc.and_(pc.greater_equal(keys, low), pc.less_equal(keys, high)))
    count = lazy.count_of(kept)
    return right if count == right.count else replace(kept, count=count)
