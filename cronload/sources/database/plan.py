"""Which statements a read runs: the cursor's filter, and an order if the read may have to stop half-way."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from cronload.columns.names import find
from cronload.core.contracts import Checkpoint, ReadContext, Records, Traits
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret, reveal
from cronload.sources.cursor import ROWS_PER_SECOND, Scan
from cronload.sources.cursor_values import Value, instant, parse, text_bound
from cronload.sources.database.reader import Column, Reader
from cronload.warehouse.connect import connect

if TYPE_CHECKING:
    from cronload.sources.database import Database

_BUILT_IN = ("postgres", "redshift", "mysql", "mariadb", "sqlite", "duckdb")
_TIMES = ("date", "timestamp", "timestamptz")
_EXACT = (*_TIMES, "integer", "decimal", "number")  # the database puts their values in the cursor's own order


def read(source: Database, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
    scan, found = source.scan(context), False
    with reading(source.url) as reader:
        relation, columns, traits = inspect(source, reader)
        yield traits
        cursor = next((column for column in columns if column.name == traits.cursor), None)
        listed = ", ".join(column.fetched_as.format(f"q.{reader.db.quote(column.name)}") for column in columns)
        parts = _parts(reader, relation, cursor, scan, context.deadline) if scan and cursor else [(relation, False)]
        for rows, in_order in parts:
            with closing(reader.batches(f"select {listed} from {rows}", columns, context.notes)) as batches:
                for batch in batches:
                    found = True
                    yield scan.keep(batch) if scan else batch
                    if scan and in_order and (last := batch[traits.cursor][-1:].cast("string")[0].as_py()):
                        yield from scan.passed(last)
    if not found and context.state is None:
        from cronload.sources.database.values import empty

        yield empty(columns)
    if scan:
        yield scan.checkpoint()


@contextmanager
def reading(url: str | Secret | None) -> Iterator[Reader]:
    text = "" if url is None else str(reveal(url)).strip(" '\"")
    if "://" in text and not text.lower().startswith(_BUILT_IN):
        from cronload.sources.database.alchemy import reading_any

        with reading_any(text) as other:
            yield other
        return
    with connect(url) as db:
        if db.address.is_file and not Path(db.address.database).is_file():
            raise CronloadError("The database file does not exist.", "Check the path in its URL.")
        reader = _reader_class(db.address.dialect)(db)
        try:
            with db.explained():
                reader.begin()
                yield reader
                db.execute("rollback")
        except BaseException as error:
            db.close()  # rows may still be on their way
            if str(error).startswith("The database is read-only"):
                raise CronloadError("A source's query must only read, and this one would write.") from None
            raise


def _reader_class(dialect: str) -> type[Reader]:
    if dialect in ("postgres", "redshift"):
        from cronload.sources.database.postgres import PostgresReader, RedshiftReader

        return PostgresReader if dialect == "postgres" else RedshiftReader
    from cronload.sources.database.embedded import DuckDbReader, SqliteReader
    from cronload.sources.database.mysql import MySqlReader

    return {"mysql": MySqlReader, "sqlite": SqliteReader, "duckdb": DuckDbReader}[dialect]


def inspect(source: Database, reader: Reader) -> tuple[str, list[Column], Traits]:
    """What to select from, its columns, and its key and cursor as the database spells them."""
    if source.table:
        name, key = reader.table(source.table)
    else:
        name, key = "(\n{}\n)".format(_without_semicolon(source.query or "")), ()
    columns = reader.columns(f"{name} q")
    names, traits = [column.name for column in columns], source.traits()
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise CronloadError(f"Two columns of the query are called {twice!r}.", "Rename one of them with AS.")
    key = tuple(find(part, names) for part in traits.key) or key
    return f"{name} q", columns, replace(traits, key=key, cursor=traits.cursor and find(traits.cursor, names))


def _without_semicolon(query: str) -> str:
    statement, semicolon, rest = query.rpartition(";")
    ends = semicolon and all(line.lstrip().startswith("--") or not line.strip() for line in rest.splitlines())
    # In `'a; -- b'` the quote that follows shows that the semicolon was part of a string.
    return statement if ends and not statement.rpartition("\n")[2].count("'") % 2 else query


def _parts(reader: Reader, relation: str, cursor: Column, scan: Scan, deadline: float) -> Iterator[tuple[str, bool]]:
    """The FROM clause of each statement, and whether its rows come in the cursor's order."""
    name, kind = f"q.{reader.db.quote(cursor.name)}", reader.compares_as(cursor)
    low = scan.low if scan.position is None else parse(scan.position)

    def within() -> str:
        bounds = ((">=", _bound(low, kind, upper=False)), ("<", _bound(scan.high, kind, upper=True)))
        return " and ".join(f"{name} {sign} {reader.bind(bound)}" for sign, bound in bounds if bound is not None)

    # Zero dates, empty text and -infinity count as no value. They all sort below the first day.
    odd = kind in ("text", "any") or (kind in _TIMES and reader.has_odd_dates)
    no_value = f"{name} is null" + f" or {name} < '0001-01-01'" * odd

    def new_rows() -> str:
        condition = within()
        return relation + (f" where {condition}" + f" or {no_value}" * scan.nulls) * bool(condition)

    may_stop = kind in _EXACT and scan.nulls and deadline < float("inf")
    if may_stop and (scan.position or reader.estimate(new_rows()) > ROWS_PER_SECOND * (deadline - time.time())):
        # Apart, so that an index can give the order.
        yield f"{relation} where {no_value}", False
        yield f"{relation} where {within() or f'not ({no_value})'} order by {name}", True
    else:
        yield new_rows(), False


def _bound(value: Value | None, kind: str, upper: bool) -> object:
    """A bound that the database can compare with the column. It may let too many rows in, but never too few."""
    if isinstance(value, date):
        if kind in ("text", "any"):
            return text_bound(value, upper)
        if kind in _TIMES:
            return instant(value) if kind == "timestamptz" else instant(value).replace(tzinfo=None)
    elif value is not None:
        if kind in _EXACT and kind not in _TIMES:
            return value
        if kind in ("float", "any"):  # a float is stored a little above or below what it prints as
            exact = isinstance(value, int) and kind == "any" and abs(value) < 2**63
            return value if exact else float(value) + abs(float(value)) * (1e-5 if upper else -1e-5)
    return None
