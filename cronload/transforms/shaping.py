"""The verbs that choose, name and type columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cronload.columns.kinds import TEXT, parse_kind
from cronload.columns.names import find, lookup
from cronload.core.contracts import Rows, Verb, VerbContext
from cronload.core.errors import CronloadError
from cronload.transforms.paths import below, family

if TYPE_CHECKING:
    from cronload.transforms.lazy import Column


def check_names(verb: str, names: Sequence[object]) -> None:
    if not names or not all(name and isinstance(name, str) for name in names):
        raise CronloadError(f"{verb}() needs the names of one or more columns.", "Give each as text, in quotes.")


class ColumnVerb(Verb):
    """A verb that keeps every row, and makes each column from one column of its input."""

    def plan(self, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
        """Unless `strict`, a name that matches no column is passed over."""
        raise NotImplementedError

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.lazy import reshape

        return reshape(inputs[0], self.plan(inputs[0], context, strict=True))

    def unfiltered(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.lazy import reshape

        return reshape(inputs[0], self.plan(inputs[0], context, strict=False))


@dataclass(frozen=True)
class Select(ColumnVerb):
    names: tuple[str, ...]
    private = True

    def __post_init__(self) -> None:
        check_names("select", self.names)

    def plan(self, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
        from cronload.transforms.lazy import columns_of

        columns = columns_of(rows)
        return [columns[name] for name in self._chosen(list(columns), strict)]

    def _chosen(self, columns: list[str], strict: bool) -> list[str]:
        return list(dict.fromkeys(name for wanted in self.names for name in family(wanted, columns, required=strict)))

    def hides(self, column: str) -> str | None:
        return None if self._chosen([column], strict=False) else "drop"

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None if known is None else self._chosen(known, strict=True)


@dataclass(frozen=True)
class Rename(ColumnVerb):
    names: Mapping[str, str]  # old to new

    def __post_init__(self) -> None:
        check_names("rename", [*self.names, *self.names.values()])

    def plan(self, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
        from cronload.transforms.lazy import columns_of

        new = self._new_names(rows.schema.names, strict)
        return [column.called(new[name]) for name, column in columns_of(rows).items()]

    def _new_names(self, columns: list[str], strict: bool) -> dict[str, str]:
        names = {name: name for name in columns}
        for old in sorted(self.names, key=len):  # so that a child's own new name beats its parent's
            names |= {name: f"{self.names[old]}{below(old, name)}" for name in family(old, columns, required=strict)}
        return names

    def renamed(self, column: str) -> str:
        return self.names.get(column) or self._new_names([column], strict=False)[column]

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None if known is None else list(self._new_names(known, strict=True).values())


@dataclass(frozen=True)
class Cast(Verb):
    types: Mapping[str, str]

    def __post_init__(self) -> None:
        check_names("cast", list(self.types))
        for kind in self.types.values():
            parse_kind(kind)

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms import lazy, retype

        columns = lazy.columns_of(inputs[0])
        for wanted, kind in self.types.items():
            name = find(wanted, columns)
            columns[name] = retype.cast(columns[name], retype.with_scale(inputs[0], name, parse_kind(kind)))
        return lazy.reshape(inputs[0], list(columns.values()))

    def unfiltered(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms import retype

        names = inputs[0].schema.names
        types = {name: parse_kind(kind) for wanted, kind in self.types.items() if (name := lookup(wanted, names))}
        return retype.cast_what_fits(inputs[0], types)

    def text_columns(self) -> Sequence[str]:
        return [name for name, kind in self.types.items() if parse_kind(kind) == TEXT]

    def columns(self, known: list[str] | None) -> list[str] | None:
        for wanted in self.types if known is not None else ():
            find(wanted, known or ())
        return known
