"""PostgreSQL in bulk: COPY TO, parsed by Arrow's CSV reader. No setting outlives the transaction, so poolers work."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.contracts import Notes
from cronload.core.threads import ahead
from cronload.sources.database.reader import BLOCK_BYTES, Column, Reader

if TYPE_CHECKING:
    import pyarrow as pa

_MONEY, _NUMERIC = 790, 1700
_KINDS = {  # by the type's OID
    **dict.fromkeys((20, 21, 23, 26), kinds.INTEGER),
    **dict.fromkeys((18, 19, 25, 1042, 1043), kinds.TEXT),
    16: kinds.BOOLEAN,
    17: kinds.BINARY,
    114: kinds.JSON,
    3802: kinds.JSON,
    700: kinds.FLOAT,
    701: kinds.FLOAT,
    1082: kinds.DATE,
    1083: kinds.TIME,
    1114: kinds.TIMESTAMP,
    1184: kinds.TIMESTAMPTZ,
    1186: kinds.INTERVAL,
    2950: kinds.UUID,
    _MONEY: kinds.NUMBER,
    _NUMERIC: kinds.NUMBER,
}
# The zone stays as it is, so that a view or query gives what it gives in any other client.
_BEGIN = """begin isolation level repeatable read read only; set local datestyle = iso;
set local intervalstyle = iso_8601; set local extra_float_digits = 3; set local bytea_output = hex;
set local statement_timeout = 0; set local lock_timeout = '5min'"""
_NESTED = "select oid::bigint from pg_type where oid = any(%s::oid[]) and (typcategory in ('A', 'C') or oid = 2249)"


class RedshiftReader(Reader):
    """Redshift cannot COPY to a client, so its rows come from a cursor on the server."""

    def bind(self, value: object) -> str:
        return str(self.db.connected().cursor().mogrify("%s", [value]).decode())

    def columns(self, relation: str) -> list[Column]:
        return [Column(described.name, _kind(described)) for described in self.described(relation)]

    def described(self, relation: str) -> Any:
        return self.run(f"select * from {relation} limit 0").description

    def stream(self, sql: str) -> Any:
        self.run(f"declare cronload_source cursor for {sql}")
        return _Fetcher(self)


class _Fetcher:
    def __init__(self, reader: Reader) -> None:
        self.run = reader.run

    def fetchmany(self, size: int) -> Any:
        return self.run(f"fetch forward {min(size, 1000)} from cronload_source").fetchall()  # a single node's limit

    def close(self) -> None:
        with suppress(Exception):
            self.run("close cronload_source")


class PostgresReader(RedshiftReader):
    def begin(self) -> None:
        self.db.execute(_BEGIN)

    def columns(self, relation: str) -> list[Column]:
        described, nested = self.described(relation), set()
        if others := [column.type_code for column in described if column.type_code not in _KINDS]:
            nested = {oid for (oid,) in self.run(_NESTED % self.bind(others))}
        return [_column(column, column.type_code in nested) for column in described]

    def estimate(self, rows: str) -> float:
        plan = self.run(f"explain select 1 from {rows}").fetchone()[0]
        return float(plan.rpartition(" rows=")[2].split()[0])

    def batches(self, sql: str, columns: Sequence[Column], notes: Notes) -> Generator[pa.RecordBatch, None, None]:
        with closing(_copy(self.db.connected(), sql)) as blocks:
            for block in blocks:
                from cronload.sources.database.values import from_csv

                yield from_csv(block, columns, notes)


def _kind(described: Any) -> Kind:
    if described.type_code == _NUMERIC and 0 <= (described.scale or 0) <= (described.precision or 99) <= 38:
        return Kind("decimal", described.scale or 0)
    return _KINDS.get(described.type_code, kinds.TEXT)


def _column(described: Any, nested: bool) -> Column:
    name, kind = described.name, _kind(described)
    if nested:
        return Column(name, kinds.JSON, "to_json({})")
    if kind == kinds.BINARY:
        return Column(name, kind, decode=lambda text: bytes.fromhex(text[2:].decode()))
    if kind == kinds.TIMESTAMPTZ:
        return Column(name, kind, "{} at time zone interval '0'")
    return Column(name, kind, "{}::numeric" if described.type_code == _MONEY else "{}")


def _copy(connection: Any, sql: str) -> Generator[bytes, None, None]:
    """Blocks of whole CSV rows. The driver writes a row at a time, so it is given a pipe, which needs no Python."""
    outlet, inlet = os.pipe()
    failures: list[BaseException] = []

    def write() -> None:
        try:
            with open(inlet, "wb", 2**16) as pipe:
                connection.cursor().copy_expert(f"copy ({sql}) to stdout (format csv)", pipe)
        except BaseException as error:
            failures.append(error)

    def blocks() -> Generator[bytes, None, None]:
        with open(outlet, "rb") as pipe:
            while block := pipe.read(BLOCK_BYTES):
                lines, quoted = [block], b'"' in block and block.count(b'"') % 2
                while (quoted or not lines[-1].endswith(b"\n")) and (line := pipe.readline()):
                    lines.append(line)
                    quoted ^= line.count(b'"') % 2
                yield b"".join(lines)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        yield from ahead(blocks(), 4)
    except BaseException:
        with suppress(Exception):
            connection.cancel()
        writer.join(3)
        raise
    writer.join()
    if failures:
        raise failures[0]
