"""The verbs that take SQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cronload.columns.names import find
from cronload.core.contracts import Rows, Verb, VerbContext
from cronload.core.errors import CronloadError
from cronload.transforms import sqltext

if TYPE_CHECKING:
    from cronload.transforms.selects import Params


def check_sql(verb: str, sql: object, params: Params, example: str) -> None:
    if not isinstance(sql, str) or not sql.strip():
        raise CronloadError(f"{verb}() takes SQL as text.", f"Write it like {verb}({example}).")
    if not callable(params) and (unset := sqltext.parameters(sql) - set(params or ())):
        raise CronloadError(f"The SQL uses ${min(unset)}, which has no value.", f"Pass params={{{min(unset)!r}: ...}}.")


def is_row_wise(condition: str) -> bool:
    """Only a condition that names the table can look at other rows, so most need no parser."""
    if not {"this", "from"} <= sqltext.words(condition):
        return True
    from cronload.transforms.syntax import judge

    return judge(f"select * from this where ({condition}\n)")[0]


@dataclass(frozen=True)
class Filter(Verb):
    condition: str
    params: Params = None

    def __post_init__(self) -> None:
        check_sql("filter", self.condition, self.params, '"amount > 0"')

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.selects import filtered

        return filtered(inputs[0], self.condition, self.params, context, row_wise=self.is_row_wise())

    def is_row_wise(self) -> bool:
        return is_row_wise(self.condition)

    def drops_rows(self) -> bool:
        return True


@dataclass(frozen=True)
class Sql(Verb):
    query: str
    tables: tuple[str, ...] = ()  # what the query calls the inputs after the first
    params: Params = None
    opaque = True

    def __post_init__(self) -> None:
        check_sql("sql", self.query, self.params, '"select * from this"')
        if "this" in map(str.lower, self.tables):
            raise CronloadError("In sql(), `this` is the table that it is called on.", "Give the other another name.")

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.selects import select

        self._judge()
        return select(self.query, self._named(inputs), self.params, context)

    def unfiltered(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.selects import without_filters

        return without_filters(self.query, self._named(inputs), self.params, context)

    def _named(self, inputs: Sequence[Rows]) -> dict[str, Rows]:
        return dict(zip(("this", *self.tables), inputs, strict=True))

    def _judge(self) -> tuple[bool, bool]:
        from cronload.transforms.syntax import judge

        return judge(self.query)

    def is_row_wise(self) -> bool:
        return self._judge()[0]

    def drops_rows(self) -> bool:
        return self._judge()[1]


@dataclass(frozen=True)
class Aggregate(Verb):
    by: tuple[str, ...]
    values: Mapping[str, str]  # each new column's SQL
    params: Params = None
    opaque = True

    def __post_init__(self) -> None:
        if not self.by and not self.values:
            raise CronloadError("aggregate() has nothing to do.", 'Write it like aggregate("country", n="count(*)").')
        for expression in self.values.values():
            check_sql("aggregate", expression, self.params, '"country", n="count(*)"')

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.selects import select

        keys = [sqltext.quoted(find(name, inputs[0].schema.names)) for name in self.by]
        listed = ", ".join([*keys, *(f"({sql}\n) as {sqltext.quoted(name)}" for name, sql in self.values.items())])
        query = f"select {listed} from this group by {', '.join(keys) or '()'}"
        return select(query, {"this": inputs[0]}, self.params, context)

    def is_row_wise(self) -> bool:
        return False

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None if known is None else [*(find(name, known) for name in self.by), *self.values]
