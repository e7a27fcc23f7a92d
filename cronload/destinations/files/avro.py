"""Avro container files, encoded a column at a time, which is several times faster than a record at a time."""

import hashlib
import json
import zlib
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns.arrow import kind_of
from cronload.columns.convert import run_together
from cronload.columns.kinds import DECIMAL_DIGITS

# A fixed marker makes equal rows give equal bytes, and lets the blocks of several files be joined.
MARKER = hashlib.sha256(b"cronload avro").digest()[:16]
_TYPES: dict[str, Any] = {
    "boolean": "boolean",
    "integer": "long",
    "float": "double",
    "binary": "bytes",
    "uuid": {"type": "string", "logicalType": "uuid"},
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": {"type": "long", "logicalType": "local-timestamp-micros"},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros"},
}


def header(schema: pa.Schema) -> bytes:
    fields = [{"name": field.name, "type": ["null", _type(field)], "default": None} for field in schema]
    record = json.dumps({"type": "record", "name": "Row", "fields": fields}).encode()
    entries = b"".join(_long(len(text)) + text for text in (b"avro.codec", b"deflate", b"avro.schema", record))
    return b"Obj\x01" + _long(2) + entries + _long(0) + MARKER


def _type(field: pa.Field) -> Any:
    kind = kind_of(field)
    if kind.name == "decimal":
        return {"type": "bytes", "logicalType": "decimal", "precision": DECIMAL_DIGITS, "scale": kind.scale}
    return _TYPES.get(kind.name, "string")


def block(batch: pa.RecordBatch) -> bytes:
    # Each value is a union: branch 0, null, or branch 1, which is written 2.
    fields = [_join(b"\x02", *_encoded(array)).fill_null(b"\x00") for array in batch.columns]
    data = zlib.compress(run_together(_join(*fields)), level=1, wbits=-15)
    return _long(len(batch)) + _long(len(data)) + data + MARKER


def _encoded(array: pa.Array) -> list[Any]:
    held, types = array.type, pa.types
    if types.is_boolean(held):
        return [_raw(array.cast(pa.uint8()))]
    if types.is_floating(held):
        return [_raw(array)]
    if types.is_decimal(held):
        return [_long(held.byte_width), pc.binary_reverse(_raw(array))]
    if types.is_integer(held) or types.is_temporal(held):
        return [_longs(array.view(pa.int32() if types.is_date(held) else pa.int64()))]
    array = array.cast(pa.binary())
    return [_longs(pc.binary_length(array)), array]


def _longs(numbers: pa.Array) -> pa.Array:
    """Zigzag, then seven bits to a byte, lowest first, with the top bit set on all but the last."""
    numbers = numbers.cast(pa.int64())
    rest = pc.bit_wise_xor(pc.shift_left(numbers, 1), pc.negate(pc.less(numbers, 0).cast(pa.int64()))).view(pa.uint64())
    pieces = []
    while True:
        low = pc.bit_wise_and(rest.cast(pa.uint8(), safe=False), pa.scalar(127, pa.uint8()))
        rest = pc.shift_right(rest, pa.scalar(7, pa.uint64()))
        more = rest.cast(pa.bool_())
        pieces.append(_raw(pc.if_else(more, pc.bit_wise_or(low, pa.scalar(128, pa.uint8())), low)))
        if not pc.any(more).as_py():
            return _join(pieces[0], *(piece.fill_null(b"") for piece in pieces[1:]))
        rest = pc.if_else(more, rest, None)


def _long(number: int) -> bytes:
    return bytes(run_together(_longs(pa.array([number]))))


def _raw(array: pa.Array) -> pa.Array:
    return array.view(pa.binary(array.type.byte_width)).cast(pa.binary())


def _join(*pieces: Any) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, b"")
