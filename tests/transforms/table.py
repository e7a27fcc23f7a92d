"""The verbs as users call them, applied at once and with no engine."""

from dataclasses import dataclass, field

import pyarrow as pa

from cronload.columns.arrow import field_of, kind_of, rows_of
from cronload.columns.kinds import parse_kind
from cronload.core.contracts import Notes, Rows, VerbContext
from cronload.pipeline.verbs import Verbs
from tests.support.parts import a_run, dicts, rows, scratch


def a_context(**options):
    return VerbContext(a_run(), Notes(), scratch(), **options)


@dataclass
class Table(Verbs):
    rows: Rows
    options: dict = field(default_factory=dict)

    def _then(self, verb, *others):
        return Table(verb.apply([self.rows, *(other.rows for other in others)], a_context(**self.options)))

    def dicts(self):
        return dicts(self.rows)

    def values(self, name):
        return [row[name] for row in self.dicts()]

    def kinds(self):
        return {field.name: str(kind_of(field)) for field in self.rows.schema}


class Declared(Verbs):
    """`declared.drop("a")` is the verb itself."""

    def _then(self, verb, *others):
        return verb


declared = Declared()


def table(*records, **options):
    return Table(rows(list(records)), options)


def typed(**columns):
    """A table from `name=(kind, values)`."""
    schema = pa.schema([field_of(name, parse_kind(kind)) for name, (kind, _) in columns.items()])
    return Table(rows_of(pa.table([values for _, values in columns.values()], schema=schema)))
