"""DuckDB. One process at a time may have its file open."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import duckdb

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError
from cronload.core.threads import noting, raising_first
from cronload.warehouse.address import patience
from cronload.warehouse.db import Db
from cronload.warehouse.faults import fault
from cronload.warehouse.tables import Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

_SETTINGS = {"autoinstall_known_extensions": "false", "memory_limit": "1GB"}
_CAUSES = {  # by the error's class and message
    "Constraint.*(Duplicate key|duplicate key)": "duplicate",
    "Constraint.*NOT NULL": "null",
    "Constraint.*foreign key": "foreign key",
    "Constraint": "check",
    "Conversion|OutOfRange": "value",
    "Parser|Binder|Catalog|Dependency": "sql",
    "OutOfMemory|IO.*No space": "full",
    "IO.*lock": "lock",
    "IO": "file",
    "Transaction": "race",
}


class DuckDb(Db):
    TYPES: ClassVar = {
        **{name: name.upper() for name in ("boolean", "json", "uuid", "date", "time", "timestamp")},
        "integer": "BIGINT",
        "float": "DOUBLE",
        "decimal": "DECIMAL(38,{scale})",
        "text": "VARCHAR",
        "binary": "BLOB",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
    }
    errors = duckdb.Error
    has_indexes = False

    def open(self) -> Any:
        path, deadline = Path(self.address.database), time.monotonic() + patience(120, least=10)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            while True:
                try:
                    connection = duckdb.connect(path)
                    break
                except duckdb.IOException as error:
                    if "lock" not in str(error) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)
        except OSError as error:
            raise fault("file", str(error)) from None
        for name, value in {**_SETTINGS, "TimeZone": "UTC", "enable_progress_bar": "false"}.items():
            connection.execute(f"set {name} = '{value}'")
        self.catalog = connection.execute("select current_database()").fetchall()[0][0]
        return connection

    def explain(self, error: Any) -> CronloadError:
        said = f"{type(error).__name__} {error}"
        cause = next((cause for pattern, cause in _CAUSES.items() if re.match(pattern, said)), "other")
        column = re.search(r"NOT NULL constraint failed: (\S+)", said)
        return fault(cause, str(error), column=column and column[1])

    def run(self, sql: str, params: Sequence[object]) -> Any:
        return self.connected().execute(sql, params)

    def query(self, sql: str, params: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.explained():
            result = self.connected().sql(sql, params=params)
            if result is None:
                return []
            if not any("TIME ZONE" in str(column[1]) for column in result.description):
                return list(result.fetchall())
            columns = [column.to_pylist() for column in result.to_arrow_table().columns]  # fetchall would need pytz
        return list(zip(*columns, strict=True))

    def execute(self, sql: str, params: Sequence[object] = ()) -> int:
        with self.explained():
            counted = self.run(sql, params).fetchone()
        return counted[0] if counted and isinstance(counted[0], int) else 0

    def blank(self, schema: str, name: str) -> Table:
        return Table(schema, name, ".".join(map(self.quote, (self.catalog, schema, name))))

    def describe(self, name: str) -> Table:
        self.default_schema = "main"
        if self.connection is None and not Path(self.address.database).exists():
            self.catalog = Path(self.address.database).name.partition(".")[0]
            schema, _, name = name.rpartition(".")
            return self.blank(schema or "main", name)
        with self.explained():
            return super().describe(name)

    def own_place(self, name: str) -> Table:
        return self.describe(f"cronload.{name}")

    def create_schema(self, schema: str) -> None:
        self.execute(f"create schema if not exists {self.quote(self.catalog)}.{self.quote(schema)}")

    def inspect(self, schema: str, name: str) -> Table:
        here = "database_name = current_database() and lower(schema_name) = lower(?)"
        which, table = f"{here} and lower(table_name) = lower(?)", self.blank(schema, name)
        columns = f"select column_name, data_type, column_default from duckdb_columns() where {which}"
        for column, declared, default in self.query(f"{columns} order by column_index", [schema, name]):
            table.columns[column] = self._column(column, declared, default is not None)
        comments = self.query(f"select comment from duckdb_tables() where {which}", [schema, name])
        table.comment, table.is_view = "".join(row[0] or "" for row in comments), table.exists and not comments
        keys = "select table_name, constraint_type, constraint_column_names, referenced_table from duckdb_constraints()"
        for child, kind, names, parent in self.query(f"{keys} where {here}", [schema]):
            if child.lower() == name.lower() and kind == "PRIMARY KEY":
                table.primary_key = tuple(names)
            elif parent and parent != child:
                table.parents += (self.label(schema, parent),) * (child.lower() == name.lower())
                table.referenced |= parent.lower() == name.lower()
        return table

    def _column(self, name: str, declared: str, automatic: bool) -> Column:
        kind = next((Kind(kind) for kind, spelled in self.TYPES.items() if spelled == declared), None)
        length = {"FLOAT": 32, "TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}.get(declared)
        if decimal := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)|U?HUGEINT|UBIGINT", declared):
            kind = Kind("decimal", int(decimal[1] or 0))
        elif re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER)", declared):
            kind = kinds.INTEGER
        elif length is not None:
            kind = kinds.FLOAT if declared == "FLOAT" else kinds.TIMESTAMP
        return Column(name, declared, kind, length, automatic)

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        for column in columns:
            name, old = self.quote(column.name), table.columns[column.name].kind
            text = self.as_text(name, old)
            value = f"to_json({text if old in (kinds.TIMESTAMP, kinds.TIMESTAMPTZ) else name})"
            value = value if column.kind == kinds.JSON else f"cast({text} as {column.type})"
            # Rows that this transaction has deleted would be converted too.
            value = value if self.is_filled(table) else "null"
            self.execute(f"alter table {table.sql} alter {name} type {column.type} using {value}")

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        """In one statement: one for each batch would write every row to the log as well."""
        import pyarrow as pa

        batches, failures = iter(batches), list[Exception]()
        if (first := next(batches, None)) is None:
            return
        stream = pa.RecordBatchReader.from_batches(first.schema, noting(chain([first], batches), failures))
        with self.explained():
            self.connected().register("_cronload_rows", stream)
            with raising_first(failures):
                self.execute(f"insert into {table} ({self.listed(c.name for c in columns)}) from _cronload_rows")
            self.connected().unregister("_cronload_rows")
