"""Amazon Redshift: PostgreSQL's protocol, with no COPY from a client, no index, no savepoint and no change of type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.threads import ahead
from cronload.warehouse.db import Db
from cronload.warehouse.postgres import Postgres, parse_column
from cronload.warehouse.tables import Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

_STATEMENT_BYTES = 8 * 2**20  # of the 16 MB that it allows
_LARGEST_SCALE = 37
_INSPECT = """
select attname, format_type(atttypid, atttypmod), atthasdef, relkind = 'v', d.description
from pg_class c join pg_namespace n on n.oid = c.relnamespace join pg_attribute a on a.attrelid = c.oid
  left join pg_description d on d.objoid = c.oid and d.objsubid = 0
where nspname = ? and relname = ? and attnum > 0 and not attisdropped order by attnum
"""


class Redshift(Postgres):
    # A bare VARCHAR would hold 256 bytes. JSON is text as well, which JSON_PARSE reads.
    TYPES: ClassVar = {
        **{name: Postgres.TYPES[name] for name in ("boolean", "integer", "float", "date", "time", "timestamp")},
        "timestamptz": "timestamp with time zone",
        "decimal": "numeric(38,{scale})",
        "text": "character varying(65535)",
    }
    GREETING = "select current_schema(), true"
    ddl_in_transactions = False
    has_indexes = False

    # Where PostgreSQL has a way of its own, Redshift has only the common one.
    create = Db.create
    add_columns = Db.add_columns
    create_temporary = Db.create_temporary
    prepare_to_join = Db.prepare_to_join
    publish = Db.publish
    as_text = Db.as_text
    begin = Db.begin

    def inspect(self, schema: str, name: str) -> Table:
        table = self.blank(schema.lower(), name.lower())
        for column, declared, automatic, is_view, comment in self.query(_INSPECT, [table.schema, table.name]):
            table.columns[column] = parse_column(column, declared, automatic)
            table.is_view, table.comment = is_view, comment or ""
        return table

    def own_place(self, name: str) -> Table:
        return self.describe(f"cronload.{name}")

    def create_schema(self, schema: str) -> None:
        if not self.query("select 1 from pg_namespace where nspname = ?", [schema]):
            self.execute(f"create schema if not exists {self.quote(schema)}")

    def storage(self, kind: Kind, stored: Kind, fit_floats: Callable[[], bool]) -> Kind:
        return kinds.TEXT if (kind.scale or 0) > _LARGEST_SCALE else Db.storage(self, kind, stored, fit_floats)

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        """A new column takes the old one's values and then its name, so it moves to the end."""
        with self.transaction():
            for column in columns:
                name, old = self.quote(column.name), table.columns[column.name].kind
                value = self.as_text(name, old) if column.kind == kinds.TEXT else f"cast({name} as {column.type})"
                self.execute(f"alter table {table.sql} add column _cronload_new {column.type}")
                self.execute(f"update {table.sql} set _cronload_new = {value}")
                self.drop_column(table, column.name)
                self.execute(f"alter table {table.sql} rename column _cronload_new to {name}")

    def same(self, left: str, right: str) -> str:
        return f"({left} = {right} or ({left} is null and {right} is null))"

    def differ(self, columns: Sequence[Column], left: str, right: str) -> str:
        alike = (self.same(*(self.comparable(self.listed([c.name], t), c) for t in (left, right))) for c in columns)
        return f"case when {' and '.join(alike)} then 0 else 1 end = 1"

    def comparable(self, value: str, column: Column) -> str:
        if column.kind == kinds.TEXT:
            return f"({value} || '.')"  # a comparison ignores trailing spaces
        return f"json_serialize({value})" if column.type == "super" else value

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        from cronload.warehouse.encodings import value_lists

        insert = f"insert into {table} ({self.listed(column.name for column in columns)}) values ".encode()
        with self.explained(), closing(ahead(value_lists(batches, _literals, _STATEMENT_BYTES))) as lists:
            for values, _ in lists:
                self.connected().cursor().execute(insert + values)


def _literals(array: pa.Array, kind: Kind) -> pa.Array:
    import pyarrow.compute as pc

    from cronload.warehouse.encodings import quoted

    text = quoted(array, kind, zone="+00:00")
    function = {kinds.JSON: "json_parse(", kinds.BINARY: "from_hex("}.get(kind)
    return pc.binary_join_element_wise(function, text, ")", "") if function else text
