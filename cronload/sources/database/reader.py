"""Reading through a plain DB-API connection. A database that has a faster or more exact way overrides it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cronload.columns.kinds import Kind
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from cronload.warehouse.db import Db

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind | None = None  # None where only the values can tell
    fetched_as: str = "{}"  # the SQL around its name
    decode: Callable[[Any], object] | None = None  # from the bytes that the server sends, if Arrow cannot parse them


class Reader:
    """One read. Its statements are run in the order in which their values were bound."""

    has_odd_dates = True  # some lie before the year 1

    def __init__(self, db: Db) -> None:
        self.db = db
        self.params: list[object] = []

    def begin(self) -> None:
        """Start a transaction that cannot write, and that sees one state of the database."""
        self.db.execute("begin transaction read only")

    def table(self, name: str) -> tuple[str, tuple[str, ...]]:
        """Its quoted name, and its primary key."""
        table = self.db.describe(name)
        if not table.exists:
            raise no_table(name)
        return table.sql, table.primary_key

    def columns(self, relation: str) -> list[Column]:
        return [Column(described[0]) for described in self.run(f"select * from {relation} where 1 = 0").description]

    def compares_as(self, column: Column) -> str:
        """The name of the kind by which the database compares the column's values."""
        return column.kind.name if column.kind else "unknown"

    def bind(self, value: object) -> str:
        self.params.append(value)
        return "?"

    def run(self, sql: str) -> Any:
        params, self.params = self.params, []
        cursor = self.db.connected().cursor()
        cursor.execute(sql, *[params] * bool(params))
        return cursor

    def estimate(self, rows: str) -> float:
        """About how many there are. `rows` is what follows FROM."""
        return float(self.run(f"select count(*) from {rows}").fetchone()[0])

    def stream(self, sql: str) -> Any:
        return self.run(sql)

    def batches(self, sql: str, columns: Sequence[Column], notes: Notes) -> Generator[pa.RecordBatch, None, None]:
        with closing(self.stream(sql)) as cursor:
            for rows in _pages(cursor):
                from cronload.sources.database.values import from_rows

                yield from_rows(rows, columns, notes)


def _pages(cursor: Any) -> Iterator[Sequence[Any]]:
    size = 100
    while rows := cursor.fetchmany(size):
        yield rows
        sample = rows[:: max(1, len(rows) // 20)]
        each = sum(sys.getsizeof(value) for row in sample for value in row) // len(sample)
        size = max(1, min(4 * size, BLOCK_BYTES // each))


def no_table(name: str) -> CronloadError:
    return CronloadError(
        f"There is no table or view {name!r} that this user can see.",
        "Check its spelling and the database's URL. Outside the default schema, write it as schema.table.",
    )
