"""What can be done to a table. Each verb returns a new table, and does no work until the pipeline runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from cronload.core.contracts import Verb
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secrets, named
from cronload.core.settings import Duration, several
from cronload.transforms.checks import Check
from cronload.transforms.join import Join
from cronload.transforms.maps import Map, MapBatches, MapFrame
from cronload.transforms.masks import Drop, Mask, ScrubEmails
from cronload.transforms.shaping import Cast, Rename, Select
from cronload.transforms.sql import Aggregate, Filter, Sql

if TYPE_CHECKING:
    from cronload.transforms.selects import Params

Names = str | Sequence[str]


class Verbs:
    def _then(self, verb: Verb, *others: Self) -> Self:
        raise NotImplementedError

    def filter(self, condition: str, *, params: Params = None) -> Self:
        """Keep the rows for which a SQL condition is true. `$name` stands for `params["name"]`."""
        return self._then(Filter(condition, params))

    def select(self, *columns: Names) -> Self:
        """Keep these columns, in this order. The name of a nested object stands for all of its columns."""
        return self._then(Select(_flat(columns)))

    def drop(self, *columns: Names) -> Self:
        """Remove columns, or paths inside JSON columns."""
        return self._then(Drop(_flat(columns)))

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """`rename(old="new")`, or `rename({"Old name": "new"})`."""
        return self._then(Rename(_pairs("rename", 'old="new"', names, more)))

    def cast(self, types: Mapping[str, str] | None = None, /, **more: str) -> Self:
        """`cast(amount="decimal(2)")`. A value that would change is an error."""
        return self._then(Cast(_pairs("cast", 'amount="decimal(2)"', types, more)))

    def sql(self, query: str, /, *, params: Params = None, **tables: Self) -> Self:
        """Run a DuckDB SELECT in which this table is `this`, and other tables have their keywords' names."""
        return self._then(Sql(query, tuple(tables), params), *map(self._table, tables.values()))

    def join(self, other: Self, on: Names | Mapping[str, str], *, how: str = "inner", suffix: str = "_right") -> Self:
        """Join on columns that both tables have, or on `{"ours": "theirs"}`."""
        keys = dict(on) if isinstance(on, Mapping) else {name: name for name in several(on)}
        return self._then(Join(keys, how, suffix), self._table(other))

    def aggregate(self, by: Names = (), *, params: Params = None, **values: str) -> Self:
        """One row for each group: `aggregate("country", total="sum(amount)")`."""
        return self._then(Aggregate(several(by), values, params))

    def mask(self, columns: Names, how: str = "redact") -> Self:
        """Hide columns or nested paths: "redact", "partial", "hash" (keyed by the secret MASK_KEY) or "drop"."""
        return self._then(Mask(several(columns), how))

    def scrub_emails(self) -> Self:
        """Replace every e-mail address with `[email]`: in text, at any depth of JSON, and in keys and names."""
        return self._then(ScrubEmails())

    def map(self, function: Callable[[dict[str, Any]], Any], *, secrets: Secrets = ()) -> Self:
        """Call a function on each row, as a dict. It returns a dict, several, or None to drop the row."""
        return self._then(Map(function, named(secrets)))

    def map_batches(self, function: Callable[[Any], Any], *, secrets: Secrets = ()) -> Self:
        """Call a function on each Arrow batch. It returns a batch, a table or None."""
        return self._then(MapBatches(function, named(secrets)))

    def map_frame(self, function: Callable[[Any], Any], *, secrets: Secrets = ()) -> Self:
        """Call a function on the whole table, as a pandas DataFrame in memory. It returns one, or None."""
        return self._then(MapFrame(function, named(secrets)))

    def check(
        self,
        *conditions: str,
        not_null: Names = (),
        unique: Names = (),
        min_rows: int | None = None,
        max_rows: int | None = None,
        fresh: Mapping[str, Duration] | None = None,
        on_fail: str = "fail",
        params: Params = None,
    ) -> Self:
        """Fail the run on a breach, or with `on_fail="reject"` send the failing rows to a reject table."""
        rules = _flat(conditions), several(not_null), several(unique)
        return self._then(Check(*rules, min_rows, max_rows, fresh or {}, on_fail, params))

    def _table(self, other: Self) -> Self:
        if not isinstance(other, Verbs):
            raise CronloadError(
                f"A table was expected, not a {type(other).__name__}.",
                "Make one with pipeline.extract(). Values for SQL go in params=.",
            )
        return other


def _flat(names: Sequence[Any]) -> tuple[str, ...]:
    return tuple(name for some in names for name in (some if isinstance(some, list | tuple) else [some]))


def _pairs(verb: str, example: str, given: Mapping[str, str] | None, more: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise CronloadError(f"{verb}() takes keywords or a dict.", f"Write it like {verb}({example}).")
    return {**(given or {}), **more}
