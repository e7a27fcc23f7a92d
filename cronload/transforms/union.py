"""The rows of several tables, one after the other, with columns matched by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cronload.columns.names import snake_case
from cronload.core.contracts import Rows, Verb, VerbContext


@dataclass(frozen=True)
class Union(Verb):
    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.columns.arrow import field_of
        from cronload.transforms.lazy import Column, columns_of, reshape
        from cronload.transforms.retype import common_kind, widened

        sources = _lined_up([rows.schema.names for rows in inputs])
        types = {
            name: common_kind([(inputs[place], own) for place, own in found.items()]) for name, found in sources.items()
        }
        parts = []
        for place, rows in enumerate(inputs):
            own = columns_of(rows)
            columns = [
                widened(own[sources[name][place]], kind).called(name)
                if place in sources[name]
                else Column(field_of(name, kind), None)
                for name, kind in types.items()
            ]
            parts.append(reshape(rows, columns))
        counts = [rows.count for rows in inputs if rows.count is not None]
        return Rows(
            parts[0].schema,
            lambda names: (batch for part in parts if part.count != 0 for batch in part.read(names)),
            sum(counts) if len(counts) == len(inputs) else None,
        )

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None


def _lined_up(tables: Sequence[list[str]]) -> dict[str, dict[int, str]]:
    """Each output column's name in each table. Names that load alike are one column, unless a table has both."""
    loaded = [list(map(snake_case, names)) for names in tables]
    twice = {name for names in loaded if len(set(names)) < len(names) for name in names if names.count(name) > 1}
    first: dict[str, str] = {}
    sources: dict[str, dict[int, str]] = {}
    for place, names in enumerate(tables):
        for name in names:
            shared = name if snake_case(name) in twice else first.setdefault(snake_case(name), name)
            sources.setdefault(shared, {})[place] = name
    return sources
