"""SQLite. A declared type is only a hint to it, so ours are chosen such that it never converts a value with loss."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError
from cronload.core.threads import ahead
from cronload.warehouse.address import patience
from cronload.warehouse.db import Db
from cronload.warehouse.faults import fault
from cronload.warehouse.tables import MARK, Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

_SHORT_DECIMAL = Kind("decimal")  # its values survive being floats
_AFFINITIES = {
    "INT": kinds.INTEGER,
    "CHAR|CLOB|TEXT": kinds.TEXT,
    "BLOB|^$|^ANY$|DATE|TIME|UUID": None,
    "REAL|FLOA|DOUB": kinds.FLOAT,
    "BOOL": kinds.BOOLEAN,
    "JSON": kinds.JSON,
    "": _SHORT_DECIMAL,
}
_CAUSES = {  # by a part of the error's name
    "UNIQUE": "duplicate",
    "PRIMARYKEY": "duplicate",
    "NOTNULL": "null",
    "FOREIGNKEY": "foreign key",
    "DATATYPE": "value",
    "MISMATCH": "value",
    "CONSTRAINT": "check",
    "BUSY": "lock",
    "LOCKED": "lock",
    "FULL": "full",
    "IOERR": "full",
    "READONLY": "read-only",
    "TOOBIG": "limit",
    **dict.fromkeys(("CANTOPEN", "NOTADB", "CORRUPT"), "file"),
}
_ONLY_SQL = r"no such|syntax error|incomplete input|ambiguous|already exists|misuse of|one statement|too many|no column"
_VALUES_PER_INSERT = 10_000

sqlite3.register_converter("DATE", lambda text: date.fromisoformat(text.decode()))
sqlite3.register_converter("TIMESTAMP", lambda text: datetime.fromisoformat(text.decode()))
sqlite3.register_converter("TIMESTAMPTZ", lambda text: datetime.fromisoformat(text.decode()))
sqlite3.register_converter("BOOLEAN", lambda text: text != b"0")


def _digits(number: float | None) -> str | None:
    """Unlike SQLite's own cast, this keeps all 17 digits of a float."""
    return None if number is None else f"{Decimal(str(number)).normalize():f}"


class Sqlite(Db):
    TYPES: ClassVar = {
        **{name: name.upper() for name in kinds.NAMES if name != "null"},
        "float": "REAL",
        "decimal": "NUMERIC",
        "number": "DECIMAL_TEXT",
        "json": "JSON_TEXT",
        "binary": "BLOB",
    }
    errors = sqlite3.Error
    has_hash_joins = False

    def open(self) -> Any:
        path = Path(self.address.database)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise fault("file", str(error)) from None
        connection = sqlite3.connect(
            path,
            timeout=patience(120, least=5),
            detect_types=sqlite3.PARSE_DECLTYPES,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.create_function("cronload_digits", 1, _digits, deterministic=True)
        connection.create_collation("cronload_number", lambda one, other: int(Decimal(one).compare(Decimal(other))))
        return connection

    def explain(self, error: Any) -> CronloadError:
        name, message = getattr(error, "sqlite_errorname", ""), str(error)
        cause = next((cause for part, cause in _CAUSES.items() if part in name), None)
        cause = cause or ("sql" if re.search(_ONLY_SQL, message) else "other")
        place = message.partition("constraint failed: ")[2]
        return fault(cause, message, **{"constraint" if cause == "check" else "column": place})

    def parameter(self, value: object) -> object:
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC)
        return str(value) if isinstance(value, date | Decimal) else value

    def begin(self, lock: str | None, altering: bool) -> None:
        # With foreign keys on, rebuilding a table would cascade to the rows that refer to it.
        self.execute(f"pragma foreign_keys = {not altering}")
        self.execute("begin immediate")

    def describe(self, name: str) -> Table:
        """There are no schemas, so a dot is part of the name."""
        table = self.inspect("", name) if Path(self.address.database).exists() else self.blank("", name)
        table.check_format()
        return table

    def inspect(self, schema: str, name: str) -> Table:
        listing = (
            "select name, type, sql from sqlite_master where type in ('table', 'view') and name = ? collate nocase"
        )
        if not (found := self.query(listing, [name])):
            return self.blank("", name)
        name, kind, sql = found[0]
        table = self.blank("", name)
        table.comment, table.is_view = sql, kind == "view"
        ours = {declared: Kind(kind) for kind, declared in self.TYPES.items()} if "Made by cronload" in sql else {}
        columns = self.query("select name, upper(type), dflt_value, hidden, pk from pragma_table_xinfo(?)", [name])
        for column, declared, default, hidden, _ in columns:
            held = ours.get(declared) or next(k for part, k in _AFFINITIES.items() if re.search(part, declared))
            table.columns[column] = Column(column, declared, held, automatic=default is not None or bool(hidden))
        table.primary_key = tuple(column[0] for column in sorted(columns, key=lambda c: c[-1]) if column[-1])
        indexes = "select i.name, json_group_array(c.name) from pragma_index_list(?) i, pragma_index_info(i.name) c"
        table.indexes = {
            index: tuple(json.loads(names)) for index, names in self.query(f"{indexes} group by 1", [name])
        }
        keys = "select m.name, k.[table] from sqlite_master m, pragma_foreign_key_list(m.name) k where m.type = 'table'"
        links = [(child, parent) for child, parent in self.query(keys) if child.lower() != parent.lower()]
        table.parents = tuple(parent for child, parent in links if child == name)
        table.referenced = any(parent.lower() == name.lower() for _, parent in links)
        return table

    def storage(self, kind: Kind, stored: Kind, fit_floats: Callable[[], bool]) -> Kind:
        if kind.name not in ("decimal", "number"):
            return kind
        return _SHORT_DECIMAL if stored != kinds.NUMBER and fit_floats() else kinds.NUMBER

    def create_schema(self, schema: str) -> None:
        pass

    def create(self, table: Table, columns: Iterable[Column], key: Sequence[str] = ()) -> None:
        self.execute(f"create table {table.sql} (/* {MARK} */ {self.definitions(columns, key)})")

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        """SQLite cannot alter a type, so the table is made again from its own definition."""
        definition = table.comment
        values = {
            name: self.quote(name) for (name,) in self.query("select name from pragma_table_info(?)", [table.name])
        }
        for column in columns:
            name, old = self.quote(column.name), table.columns[column.name]
            spelled = rf"(?<=[\s,(])({re.escape(name)}|{re.escape(column.name)})\s+{re.escape(old.type)}(?!\w)"
            definition = re.sub(spelled, rf"\1 {column.type}", definition, count=1, flags=re.IGNORECASE)
            values[column.name] = self._converted(name, old.kind or kinds.TEXT, column.kind)
        attached = "select sql from sqlite_master where tbl_name = ? and type in ('index', 'trigger') and sql not null"
        statements = [sql for (sql,) in self.query(attached, [table.name])]
        self.execute(f"create temporary table _cronload_old as select {', '.join(values.values())} from {table.sql}")
        refill = f"insert into {table.sql} ({self.listed(values)}) select * from _cronload_old"
        for statement in (f"drop table {table.sql}", definition, refill, "drop table _cronload_old", *statements):
            self.execute(statement)

    def _converted(self, value: str, old: Kind, new: Kind | None) -> str:
        if new == kinds.TIMESTAMP:
            return f"{value} || ' 00:00:00'"
        if new == _SHORT_DECIMAL:
            return value
        if old.name in ("integer", "float", "decimal"):
            return f"cronload_digits({value})"
        text = self.as_text(value, old)
        if new == kinds.JSON and old not in (kinds.NUMBER, kinds.BOOLEAN):
            return f"case when {value} not null then json_quote({text}) end"
        return text

    def prepare_to_join(self, name: str, key: Sequence[Column]) -> None:
        self.execute(f"create index {name}_key on {name} ({self.listed(column.name for column in key)})")

    def same(self, left: str, right: str) -> str:
        return f"{left} is {right}"

    def comparable(self, value: str, column: Column) -> str:
        return f"{value} collate binary"

    def sortable(self, value: str, column: Column) -> str:
        return f"{value} collate cronload_number" if column.kind == kinds.NUMBER else value

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        from cronload.warehouse.encodings import for_sqlite, parameter_lists

        insert = f"insert into {table} ({self.listed(column.name for column in columns)}) values "
        row, width = f"({','.join('?' * len(columns))})", len(columns)
        step = max(1, min(_VALUES_PER_INSERT, self.connected().getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)) // width)
        many = insert + ",".join([row] * step)
        # One thread prepares columns and another makes Python values of them, while SQLite works without the GIL.
        with self.explained(), closing(ahead(parameter_lists(ahead(for_sqlite(columns, batches)), step))) as lists:
            for values in lists:
                if len(values) == step * width:
                    self.connection.execute(many, values)
                else:
                    rest = (values[start : start + width] for start in range(0, len(values), width))
                    self.connection.executemany(insert + row, rest)
