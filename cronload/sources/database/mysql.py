"""MySQL and MariaDB. The driver signs in and sends the statement; its rows are cut into columns by Arrow."""

from __future__ import annotations

import re
import struct
from array import array
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.contracts import Notes
from cronload.core.errors import require
from cronload.sources.database.reader import BLOCK_BYTES, Column, Reader
from cronload.warehouse.faults import fault

if TYPE_CHECKING:
    import pyarrow as pa

_FLOAT, _BIGINT, _TIME, _BIT, _UNSIGNED, _BINARY = 4, 8, 11, 16, 32, 63
_KINDS = {  # by the protocol's type code
    **dict.fromkeys((1, 2, 3, _BIGINT, 9, 13), kinds.INTEGER),
    0: kinds.NUMBER,
    246: kinds.NUMBER,
    5: kinds.FLOAT,
    6: kinds.NULL,
    245: kinds.JSON,
    7: kinds.TIMESTAMPTZ,
    12: kinds.TIMESTAMP,
    10: kinds.DATE,
    14: kinds.DATE,
}
_FULL_PACKET = 0xFFFFFF  # its row goes on in the next one
_header = struct.Struct("<IB").unpack_from  # three bytes of length, a serial number, and the first byte of the body


class MySqlReader(Reader):
    json_columns: Sequence[str] = ()

    def begin(self) -> None:
        # The server hangs up on a client that has not read for net_write_timeout.
        self.db.execute("set time_zone = '+00:00', net_write_timeout = 3600")
        self.db.execute("start transaction with consistent snapshot, read only")

    def table(self, name: str) -> tuple[str, tuple[str, ...]]:
        sql, key = super().table(name)
        # MariaDB's JSON is text with a check.
        definition = self.run(f"show create table {sql}").fetchone()[1]
        self.json_columns = re.findall(r'CHECK \(json_valid\([`"](.+?)[`"]\)\)', definition)
        return sql, key

    def columns(self, relation: str) -> list[Column]:
        fields = self.run(f"select * from {relation} limit 0")._result.fields
        return [Column(f.name, kinds.JSON) if f.name in self.json_columns else _column(f) for f in fields]

    def bind(self, value: object) -> str:
        return str(self.db.connected().cursor().mogrify("%s", [value]))

    def estimate(self, rows: str) -> float:
        plan = self.run(f"explain select 1 from {rows}")
        place = [described[0] for described in plan.description].index("rows")
        return max(float(step[place] or 0) for step in plan.fetchall())

    def batches(self, sql: str, columns: Sequence[Column], notes: Notes) -> Generator[pa.RecordBatch, None, None]:
        pymysql, connection = require("pymysql", "PyMySQL"), self.db.connected()
        cursor = connection.cursor(pymysql.cursors.SSCursor)
        cursor.execute(sql)
        # From here the rows are ours to read. The driver's own decoding takes ten times as long.
        cursor._result.unbuffered_active = False
        for data, starts in _blocks(connection._rfile.read1, pymysql.err.raise_mysql_exception):
            from cronload.sources.database.values import from_text, split_rows

            yield from_text(split_rows(data, starts, len(columns)), columns, notes)


def _column(field: Any) -> Column:
    name, code, unsigned = field.name, field.type_code, bool(field.flags & _UNSIGNED)
    if code == _BIT:
        kind = kinds.INTEGER if field.length < 64 else Kind("decimal", 0)
        return Column(name, kind, "cast({} as unsigned)")
    if code == _BIGINT and unsigned:
        return Column(name, Kind("decimal", 0))
    if code == _FLOAT:  # the server would print only six digits
        return Column(name, kinds.FLOAT, "{} + 0e0", _single)
    if code == _TIME:
        return Column(name, kinds.INTERVAL, decode=_duration)
    kind = _KINDS.get(code, kinds.BINARY if field.charsetnr == _BINARY else kinds.TEXT)
    if kind == kinds.NUMBER and field.length - bool(field.scale) - (not unsigned) <= kinds.DECIMAL_DIGITS:
        kind = Kind("decimal", field.scale)
    return Column(name, kind)


def _single(text: bytes) -> str:
    """The shortest digits that give the same four-byte float."""
    number = float(text)
    shorter = (f"{number:.{digits}g}" for digits in range(6, 10))
    return next((digits for digits in shorter if array("f", [float(digits)])[0] == number), text.decode())


def _duration(text: bytes) -> str:
    sign = "-" * text.startswith(b"-")
    hours, minutes, seconds = text.decode().lstrip("-").split(":")
    return f"PT{sign}{int(hours)}H{sign}{int(minutes)}M{sign}{seconds.removeprefix('0')}S"


def _blocks(receive: Callable[[int], bytes], fail: Callable[[bytes], object]) -> Iterator[tuple[bytearray, array[int]]]:
    """The packets of a result in blocks, each with the places at which its rows start."""
    data, starts, at = bytearray(), array("i"), 0
    while True:
        try:
            more = receive(2**20)
        except OSError as error:
            raise fault("lost", str(error)) from None
        if not more:
            raise fault("lost", "The server hung up.")
        data += more
        size = len(data)
        while at + 5 <= size:
            head, first = _header(data, at)
            length = head & _FULL_PACKET
            end = at + 4 + length
            if end > size:
                break
            if length == _FULL_PACKET:
                if not (end := _join_packets(data, end)):
                    break
                size = len(data)
            elif first >= 0xFE:  # the end, or an error: a shorter row never starts so
                if first == 0xFF:
                    fail(bytes(data[at + 4 : end]))
                if starts:
                    yield data, starts
                return
            starts.append(at + 4)
            at = end
        if at >= BLOCK_BYTES:
            yield data, starts
            data, starts, at = data[at:], array("i"), 0


def _join_packets(data: bytearray, end: int) -> int:
    """Remove the headers inside a row of 16 MB or more. Returns its end, or 0 if not all of it has come."""
    headers, length = [], _FULL_PACKET
    while length == _FULL_PACKET:
        headers.append(end)
        length = int.from_bytes(data[end : end + 3], "little")
        end += 4 + length
        if end > len(data):
            return 0
    for header in reversed(headers):
        del data[header : header + 4]
    return end - 4 * len(headers)
