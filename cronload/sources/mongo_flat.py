"""BSON straight to Arrow, for a batch of flat documents that have the same fields in the same order."""

import struct
from array import array

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns.arrow import STRING, batch_of, tagged
from cronload.columns.names import NESTED
from cronload.sources.packed import Block, plus

_DOUBLE, _STRING, _OBJECT_ID, _BOOLEAN, _DATE, _NULL, _INT32, _INT64 = 1, 2, 7, 8, 9, 10, 16, 18
_WIDTHS = {_DOUBLE: 8, _STRING: 4, _OBJECT_ID: 12, _BOOLEAN: 1, _DATE: 8, _NULL: 0, _INT32: 4, _INT64: 8}
_WIDTH_BY_CODE = pa.array([_WIDTHS.get(code) for code in range(256)], pa.int32())
_YEARS_1_TO_9999 = range(-62_135_596_800_000, 253_402_300_800_000)  # in milliseconds
_length = struct.Struct("<i").unpack_from


def flat_batch(data: bytes) -> pa.RecordBatch | None:
    """None if the documents are of any other shape, so that the driver must decode them."""
    starts, at, size = array("i"), 0, len(data)
    while at < size:
        starts.append(at + 4)
        at += max(5, _length(data, at)[0])
    block, columns = Block(data + bytes(16), starts), []  # a null at the very end is read as if it had a width
    places = block.starts
    try:
        while (codes := block.octets.take(places))[0].as_py():
            first = places[0].as_py() + 1
            name = data[first : data.index(0, first) + 1]
            begin = plus(places, 1 + len(name))
            if not pc.all(pc.equal(block.cut(plus(places, 1), begin), name)).as_py():
                return None
            values, places = _values(block, codes, begin)
            label = name[:-1].decode()
            is_text = values.type == pa.string()
            columns.append((tagged(label, STRING) if is_text else pa.field(label, values.type), values))
    except ValueError:
        return None
    names = {field.name for field, _ in columns if NESTED not in field.name and "." not in field.name}
    return None if pc.max(codes).as_py() or len(names) < len(columns) else batch_of(columns, block.count)


def _values(block: Block, codes: pa.Array, begin: pa.Array) -> tuple[pa.Array, pa.Array]:
    """One field of every document, and the places at which the next one starts."""
    found, nulls = set(codes.unique().to_pylist()) - {_NULL}, pc.equal(codes, _NULL)
    if not found <= _WIDTHS.keys() or (len(found) > 1 and found != {_INT32, _INT64}):
        raise ValueError
    end = pc.add(begin, _WIDTH_BY_CODE.take(codes))

    def fixed(kind: pa.DataType) -> pa.Array:
        packed = block.cut(begin, plus(begin, kind.byte_width)).buffers()[2]
        return pc.if_else(nulls, None, pa.Array.from_buffers(kind, block.count, [None, packed]))

    if not found:
        return pa.nulls(block.count), end
    if found == {_STRING}:  # its length counts a closing zero
        text_end = pc.add(end, plus(fixed(pa.int32()), -1).fill_null(0))
        return block.cut(end, text_end, nulls).cast(pa.string()), pc.if_else(nulls, end, plus(text_end, 1))
    if found == {_OBJECT_ID}:
        digits = block.cut(begin, plus(begin, 12)).buffers()[2].to_pybytes()[: 12 * block.count].hex().encode()
        ids = pa.Array.from_buffers(pa.binary(24), block.count, [None, pa.py_buffer(digits)])
        return pc.if_else(nulls, None, ids.cast(pa.binary()).cast(pa.string())), end
    if found == {_DATE}:
        millis = fixed(pa.int64())
        if not all(ms in _YEARS_1_TO_9999 for ms in pc.min_max(millis).as_py().values()):
            raise ValueError
        return pc.multiply(millis, 1000).view(pa.timestamp("us", "UTC")), end
    if found == {_DOUBLE}:
        return fixed(pa.float64()), end
    if found == {_BOOLEAN}:
        return fixed(pa.uint8()).cast(pa.bool_()), end
    short = fixed(pa.int32()).cast(pa.int64())
    return pc.if_else(pc.equal(codes, _INT64), fixed(pa.int64()), short) if _INT64 in found else short, end
