"""Databases that are one file."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from cronload.columns import kinds
from cronload.core.contracts import Notes
from cronload.sources.database.reader import Column, Reader

if TYPE_CHECKING:
    import pyarrow as pa

_SQLITE_KINDS = {  # by a part of the declared type; the first that fits counts
    "INTERVAL": kinds.INTERVAL,
    "JSON": kinds.JSON,
    "UUID": kinds.UUID,
    "BOOL": kinds.BOOLEAN,
    "DEC|NUM|MONEY": kinds.NUMBER,
    "INT": kinds.INTEGER,
    "CHAR|CLOB|TEXT": kinds.TEXT,
    "BLOB": kinds.BINARY,
    "REAL|FLOA|DOUB": kinds.FLOAT,
    "DATE|TIME": kinds.NULL,  # which sort of time is proved from the text
}
_DUCKDB_KINDS = {
    r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?": kinds.INTEGER,
    r"DECIMAL\(.*\)": kinds.NUMBER,
    "VARCHAR": kinds.TEXT,
    "DOUBLE|FLOAT": kinds.FLOAT,
    "DATE": kinds.DATE,
    r"TIMESTAMP(_\w+)?": kinds.TIMESTAMP,
    "TIMESTAMP WITH TIME ZONE": kinds.TIMESTAMPTZ,
    "JSON": kinds.JSON,
    "UUID": kinds.UUID,
}


class SqliteReader(Reader):
    """A column may hold any value, so its declared type counts only where its values bear it out."""

    def begin(self) -> None:
        self.db.execute("begin")

    def columns(self, relation: str) -> list[Column]:
        # Only a view shows the declared types of a query. A temporary one is not written to the file.
        self.run(f"create temporary view cronload_source as select * from {relation}")
        self.declared = dict(self.run("select name, upper(type) from pragma_table_info('cronload_source')").fetchall())
        self.run("pragma query_only = on")
        return [
            # The plus sign keeps the driver from converting by the declared type.
            Column(name, next((k for part, k in _SQLITE_KINDS.items() if re.search(part, declared)), None), "+{}")
            for name, declared in self.declared.items()
        ]

    def compares_as(self, column: Column) -> str:
        if re.search("CHAR|CLOB|TEXT", self.declared[column.name]):
            return "text"
        return "any"


class DuckDbReader(Reader):
    def run(self, sql: str) -> Any:
        params, self.params = self.params, []
        return self.db.connected().execute(sql, params)  # a cursor would be outside the transaction

    def columns(self, relation: str) -> list[Column]:
        columns = []
        for name, declared, *_ in self.run(f"describe select * from {relation}").fetchall():
            kind = next((kind for pattern, kind in _DUCKDB_KINDS.items() if re.fullmatch(pattern, declared)), None)
            as_text = declared in ("HUGEINT", "UHUGEINT", "JSON", "UUID")
            columns.append(Column(name, kinds.NUMBER if "HUGE" in declared else kind, "{}" + "::varchar" * as_text))
        return columns

    def batches(self, sql: str, columns: Sequence[Column], notes: Notes) -> Generator[pa.RecordBatch, None, None]:
        from cronload.sources.database.values import from_text

        params, self.params = self.params, []
        for batch in self.db.connected().sql(sql, params=params or None).to_arrow_reader(20_000):
            yield from_text(batch.columns, columns, notes)
