"""PostgreSQL. Nothing outlives a transaction, neither a setting nor a lock nor a table, so a pooler can sit between."""

from __future__ import annotations

import json
import re
import select
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import psycopg2
import psycopg2.extensions

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError
from cronload.warehouse import postgres_views
from cronload.warehouse.address import patience, reach
from cronload.warehouse.db import Db
from cronload.warehouse.faults import fault
from cronload.warehouse.tables import MARK, Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

_JSON_AS_TEXT = psycopg2.extensions.new_type((114, 3802), "JSON_AS_TEXT", lambda value, _: value)
# Rows of up to a page stay whole: compressing them one by one takes longer than all the rest of a load.
_WHOLE_ROWS = "toast_tuple_target=8160"
_KINDS = {
    **dict.fromkeys(("smallint", "integer", "bigint"), kinds.INTEGER),
    **dict.fromkeys(("text", "character varying", "character", "bpchar", "citext"), kinds.TEXT),
    **dict.fromkeys(("double precision", "real"), kinds.FLOAT),
    **dict.fromkeys(("json", "jsonb", "super"), kinds.JSON),
    **dict.fromkeys(("bytea", "binary varying"), kinds.BINARY),
    **{name: Kind(name) for name in ("boolean", "date", "uuid", "interval")},
    "numeric": kinds.NUMBER,
    "time without time zone": kinds.TIME,
    "timestamp without time zone": kinds.TIMESTAMP,
    "timestamp with time zone": kinds.TIMESTAMPTZ,
}
_CAUSES = {  # by SQLSTATE, or its class
    "23505": "duplicate",
    "23502": "null",
    "23503": "foreign key",
    "23": "check",
    "22": "value",
    "54": "limit",
    "53": "full",
    "25006": "read-only",
    "42501": "denied",
    "55P03": "lock",
    **dict.fromkeys(("42", "0A", "2B", "3F"), "sql"),
    **dict.fromkeys(("40", "42P07", "42P06"), "race"),
    **dict.fromkeys(("08", "57P01", "57P02", "57P03", "25P03"), "lost"),
}
_INSPECT = """
select n.nspname, c.relname, c.relkind in ('v', 'm'), obj_description(c.oid, 'pg_class'), c.reloptions,
  (select json_agg(json_build_array(attname,
            case typtype when 'd' then format_type(typbasetype, typtypmod) else format_type(atttypid, atttypmod) end,
            atthasdef or attidentity <> '') order by attnum)
     from pg_attribute join pg_type t on t.oid = atttypid where attrelid = c.oid and attnum > 0 and not attisdropped),
  (select json_agg(json_build_array(i.relname, indisprimary, array(
            select attname from unnest(indkey) with ordinality k(number, place)
              join pg_attribute on attrelid = c.oid and attnum = number order by place)))
     from pg_index join pg_class i on i.oid = indexrelid where indrelid = c.oid),
  (select json_agg(json_build_array(pn.nspname, p.relname))
     from pg_constraint join pg_class p on p.oid = confrelid join pg_namespace pn on pn.oid = p.relnamespace
    where conrelid = c.oid and confrelid <> c.oid),
  exists (select from pg_constraint where confrelid = c.oid and conrelid <> c.oid)
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname in (?, lower(?)) and c.relname in (?, lower(?)) and c.relkind in ('r', 'p', 'f', 'v', 'm')
order by c.relname = ? desc, n.nspname = ? desc limit 1
"""


def parse_column(name: str, declared: str, automatic: bool = False) -> Column:
    sizes = [int(size) for size in re.findall(r"(?<=[(,])-?\d+", declared)]
    kind = _KINDS.get(re.sub(r"\(.*\)", "", declared))
    if kind == kinds.NUMBER and sizes:
        return Column(name, declared, Kind("decimal", sizes[-1]), automatic=automatic)
    return Column(name, declared, kind, 32 if declared == "real" else next(iter(sizes), None), automatic)


class Postgres(Db):
    TYPES: ClassVar = {
        "boolean": "boolean",
        "integer": "bigint",
        "float": "double precision",
        "decimal": "numeric",
        "number": "numeric",
        "text": "text",
        "json": "jsonb",
        "binary": "bytea",
        "uuid": "uuid",
        "date": "date",
        "time": "time without time zone",
        "timestamp": "timestamp without time zone",
        "timestamptz": "timestamp with time zone",
        "interval": "interval",
    }
    # For a user called cronload, our schema would come first in the search path as soon as it exists.
    GREETING = """select (array_remove(current_schemas(false), 'cronload'))[1], to_regnamespace('cronload') is not null
        and has_schema_privilege(to_regnamespace('cronload')::oid, 'usage')
        or to_regnamespace('cronload') is null and has_database_privilege(current_database(), 'create')"""
    errors = psycopg2.Error
    placeholder = "%s"
    replaces_nul = True

    def open(self) -> Any:
        def attempt() -> Any:
            connection = psycopg2.connect(psycopg2.extensions.make_dsn(**self.address.libpq()))
            connection.autocommit = True
            psycopg2.extensions.register_type(_JSON_AS_TEXT, connection)
            with connection.cursor() as cursor:
                cursor.execute(self.GREETING)
                schema, self.has_own_schema = cursor.fetchall()[0]
            self.default_schema = schema or "public"
            return connection

        return reach(self.address, attempt, psycopg2.Error)

    def is_alive(self, idle_seconds: float) -> bool:
        if self.connection.closed:
            return False
        # A server that has hung up has left something to read, so a quiet socket needs no round trip.
        quiet = idle_seconds < 30 and not select.select([self.connection], [], [], 0)[0]
        return quiet or super().is_alive(idle_seconds)

    def explain(self, error: Any) -> CronloadError:
        code, facts = error.pgcode or "08", error.diag
        place = re.match(r"COPY [^\n]*?, line (\d+)(?:, column (\w+))?", facts.context or "")
        column = facts.column_name or (place and place[2])
        cause = _CAUSES.get(code) or _CAUSES.get(code[:2], "other")
        message = str(error).removeprefix("ERROR:  ").replace("\nDETAIL:  ", ": ", code == "2BP01")
        row = place and int(place[1])
        return fault(cause, message, error.pgcode, column=column, row=row, constraint=facts.constraint_name)

    def parameter(self, value: object) -> object:
        return value.replace("\0", "\ufffd") if isinstance(value, str) else value

    def begin(self, lock: str | None, altering: bool) -> None:
        # While a change of schema waits for its lock, every new reader waits behind it.
        settings = {"lock_timeout": int(patience(10 if altering else 120, least=2) * 1000), "statement_timeout": "6h"}
        if lock:
            settings |= {"extra_float_digits": 3, "jit": "off"}
        turn = (
            f"; select pg_advisory_xact_lock({zlib.crc32(b'cronload') >> 1}, {zlib.crc32((lock or '').encode()) >> 1})"
        )
        local = "".join(f"; set local {name} = '{value}'" for name, value in settings.items())
        self.execute(f"begin isolation level read committed{local}{turn * bool(lock)}")

    def inspect(self, schema: str, name: str) -> Table:
        return self._first_of([(schema, name)])

    def _first_of(self, places: Sequence[tuple[str, str]]) -> Table:
        """The first that exists, or else the first. It is one query, since a hosted server is far away."""
        params = [word for schema, name in places for word in (schema, schema, name, name, name, schema)]
        found = self.query(" union all ".join([f"({_INSPECT})"] * len(places)), params)
        if not found:
            return self.blank(*places[0])
        schema, name, is_view, comment, options, columns, indexes, parents, referenced = found[0]
        table, indexes = self.blank(schema, name), json.loads(indexes or "[]")
        table.columns = {column[0]: parse_column(*column) for column in json.loads(columns or "[]")}
        # A table of ours stays ours when its owner documents it with another comment.
        table.comment = (comment or "") + MARK * (_WHOLE_ROWS in (options or ()))
        table.indexes = {index: tuple(names) for index, _, names in indexes}
        table.primary_key = next((tuple(names) for _, primary, names in indexes if primary), ())
        table.parents = tuple(self.label(*parent) for parent in json.loads(parents or "[]"))
        table.is_view, table.referenced = is_view, referenced
        return table

    def own_place(self, name: str) -> Table:
        """Our schema, or a prefix for a user who may not have it."""
        self.connected()
        prefixed = self.default_schema, f"_cronload_{name}"
        table = self._first_of([("cronload", name), prefixed] if self.has_own_schema else [prefixed])
        table.check_format()
        return table

    def storage(self, kind: Kind, stored: Kind, fit_floats: Callable[[], bool]) -> Kind:
        return kinds.NUMBER if kind.name == "decimal" else kind

    def create(self, table: Table, columns: Iterable[Column], key: Sequence[str] = ()) -> None:
        self.create_schema(table.schema)
        self.execute(
            f"create table {table.sql} ({self.definitions(columns, key)}) with ({_WHOLE_ROWS}); "
            f"comment on table {table.sql} is '{MARK}'"
        )

    def add_columns(self, table: Table, columns: Sequence[Column]) -> None:
        additions = (f"add column if not exists {self.definitions([column])}" for column in columns)
        self.execute(f"alter table {table.sql} {', '.join(additions)}")

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        changes = []
        for column in columns:
            name, old = self.quote(column.name), table.columns[column.name].kind
            # Through text, because a float that is cast straight to numeric keeps only 15 digits.
            value = f"{self.as_text(name, old)}::{column.type}"
            if column.kind == kinds.JSON:
                value = (
                    f"to_jsonb({name if old and old.name in (*kinds.NUMERIC, 'boolean') else self.as_text(name, old)})"
                )
            changes.append(f"alter column {name} type {column.type} using {value}")
        with postgres_views.set_aside(self, table, [column.name for column in columns]):
            self.execute(f"set local intervalstyle = iso_8601; alter table {table.sql} {', '.join(changes)}")

    def as_text(self, value: str, kind: Kind | None) -> str:
        if kind in (kinds.TIMESTAMP, kinds.TIMESTAMPTZ):
            zone, suffix = (" at time zone 'UTC'", '"Z"') if kind == kinds.TIMESTAMPTZ else ("", "")
            return f"""replace(to_char({value}{zone}, 'YYYY-MM-DD"T"HH24:MI:SS.US{suffix}'), '.000000', '')"""
        if kind == kinds.BINARY:
            return f"replace(encode({value}, 'base64'), chr(10), '')"
        return f"to_char({value}, 'YYYY-MM-DD')" if kind == kinds.DATE else f"{value}::text"

    def create_temporary(self, name: str, columns: Sequence[Column], key: Sequence[Column]) -> None:
        self.execute(f"create temporary table {name} ({self.definitions(columns)}) with ({_WHOLE_ROWS}) on commit drop")

    def prepare_to_join(self, name: str, key: Sequence[Column]) -> None:
        # The planner needs only a rough idea, and the usual sample takes ten times as long.
        self.execute(
            f"set local default_statistics_target = 10; analyze {name} ({self.listed(column.name for column in key)})"
        )

    def join_in_order(self) -> None:
        # The planner cannot know that their sort is nearly free, and its hash of the stored rows would spill.
        self.execute("set local enable_hashjoin = off")

    def publish(self, table: Table, select: str, view: bool) -> None:
        if not table.exists:
            super().publish(table, select, view)
        else:
            postgres_views.republish(self, table, select, view)

    def same(self, left: str, right: str) -> str:
        return f"array[{left}] = array[{right}]"  # IS NOT DISTINCT FROM cannot be hashed

    def differ(self, columns: Sequence[Column], left: str, right: str) -> str:
        one, other = (
            ", ".join(self.comparable(f"{t}.{self.quote(c.name)}", c) for c in columns) for t in (left, right)
        )
        return f"({one}) is distinct from ({other})"

    def comparable(self, value: str, column: Column) -> str:
        loose = column.kind in (None, kinds.INTERVAL) or column.type in ("json", "citext")
        return f"{value}::text" if loose else value

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        from cronload.warehouse.postgres_copy import copy

        with self.explained():
            copy(self.connected(), f"{table} ({self.listed(column.name for column in columns)})", columns, batches)
