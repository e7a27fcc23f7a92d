"""Avro container files, in their declared types."""

from __future__ import annotations

import bz2
import copy
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import Column, field_of, rows_within
from cronload.columns.names import NESTED
from cronload.columns.records import MAX_DEPTH, check_width
from cronload.core import exact_json
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError, require
from cronload.sources.files.unpacking import BLOCK_BYTES, Content

if TYPE_CHECKING:
    from cronload.sources.files import Files

MAX_BLOCK_BYTES = 256 * 2**20
_DEFLATE_RATIO = 1032  # the most that its format allows
# Each gives at most so many bytes. The other codecs cannot pack tightly enough to need a look.
_UNPACKERS: dict[str, Callable[[bytes, int], bytes]] = {
    "deflate": lambda packed, most: zlib.decompressobj(-15).decompress(packed, most),
    "bzip2": lambda packed, most: bz2.BZ2Decompressor().decompress(packed, most),
    "xz": lambda packed, most: lzma.LZMADecompressor().decompress(packed, most),
    "zstandard": lambda packed, most: pa.input_stream(pa.py_buffer(packed), "zstd").read_buffer(most),
}
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    **dict.fromkeys(("int", "long"), pa.int64()),
    **dict.fromkeys(("string", "enum"), pa.string()),
    **dict.fromkeys(("bytes", "fixed"), pa.binary()),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}


def read(content: Content, options: Files, notes: Notes) -> Iterator[pa.RecordBatch]:
    fastavro = require("fastavro", "fastavro")
    try:
        with content.path.open("rb") as file:
            reader = fastavro.reader(file)
            _check_blocks(file, reader.codec, fastavro)
            schema = copy.deepcopy(fastavro.schema.expand_schema(reader.writer_schema))
            _leave_as_stored(reader.writer_schema)
            size = 100
            while True:
                rows = list(islice(reader, size))
                columns = list(_columns("" if _type(schema)["type"] == "record" else "value", schema, rows, 0))
                check_width(len(columns))
                batch = pa.record_batch([array for _, array in columns], schema=pa.schema([f for f, _ in columns]))
                yield batch
                if len(rows) < size:
                    return
                size = min(20_000, rows_within(BLOCK_BYTES // 2, batch))
    except CronloadError:
        raise
    except Exception as error:  # fastavro meets damage with errors of a dozen kinds
        if "need to install" in str(error):
            fix = "Add `cramjam` (for snappy), `backports.zstd` or `lz4` to pipelines/requirements.txt."
            raise CronloadError("Its compression needs a package that is not installed.", fix) from None
        raise CronloadError("It is an Avro file that is damaged or cut short.", private=str(error)) from None


def _check_blocks(file: IO[bytes], codec: str, fastavro: Any) -> None:
    """fastavro unpacks a whole block into memory, so each is measured first."""
    first, end = file.tell(), os.fstat(file.fileno()).st_size
    while file.tell() < end:
        _, size = (fastavro.schemaless_reader(file, "long") for _ in range(2))
        after = file.tell() + abs(size) + 16  # and the marker that ends it
        harmless = codec not in _UNPACKERS or (codec == "deflate" and size * _DEFLATE_RATIO <= MAX_BLOCK_BYTES)
        if not harmless and size <= MAX_BLOCK_BYTES:
            size = len(_UNPACKERS[codec](file.read(size), MAX_BLOCK_BYTES + 1))
        if size > MAX_BLOCK_BYTES and after <= end:
            raise CronloadError(
                f"It has a block of over {MAX_BLOCK_BYTES // 2**20} MB, unpacked.", "Write it with smaller blocks."
            )
        file.seek(after)
    file.seek(first)


def _leave_as_stored(schema: Any) -> None:
    """Arrow takes times and decimals as they are stored, and making objects of them is half of fastavro's work."""
    for field in _type(schema).get("fields", ()):
        held = _type(field["type"])
        if held.get("logicalType") in _TYPES or (held["type"] == "bytes" and _is_decimal(held)):
            del held["logicalType"]


def _is_decimal(schema: dict[str, Any]) -> bool:
    return schema.get("logicalType") == "decimal" and schema["precision"] <= kinds.DECIMAL_DIGITS


def _type(schema: Any) -> dict[str, Any]:
    """One form for every schema. A union with null is its other type."""
    if isinstance(schema, list):
        choices = [choice for choice in schema if choice != "null"] or ["null"]
        return _type(choices[0]) if len(choices) == 1 else {"type": "union"}
    return schema if isinstance(schema, dict) else {"type": schema}


def _columns(name: str, schema: Any, values: list[Any], depth: int) -> Iterator[Column]:
    """Records become columns. Arrays, maps and unions of several types become JSON."""
    schema = _type(schema)
    logical = schema.get("logicalType")
    if schema["type"] == "record" and depth <= MAX_DEPTH:
        for field in schema["fields"]:
            key = field["name"]
            inner = [row and row[key] for row in values]
            yield from _columns(f"{name}{NESTED}{key}" if name else key, field["type"], inner, depth + 1)
    elif _is_decimal(schema):
        field = field_of(name, kinds.Kind("decimal", schema.get("scale", 0)))
        if bytes in set(map(type, values)):
            units = [v if v is None else _as_arrow_holds_it(v) for v in values]
            (decimals := pa.array(units, pa.binary(16)).view(field.type)).validate(full=True)  # at most 38 digits
            yield field, decimals
        else:
            yield field, pa.array(values, field.type)
    elif logical in ("decimal", "uuid"):
        text = [value if value is None else format(value, "f" * isinstance(value, Decimal)) for value in values]
        yield field_of(name, kinds.UUID if logical == "uuid" else kinds.NUMBER), pa.array(text, pa.string())
    elif (held := _TYPES.get(logical or "", _TYPES.get(schema["type"]))) is not None:
        yield pa.field(name, held), pa.array(values, held)
    else:
        encoded = [value if value is None else exact_json.encode(value) for value in values]
        yield field_of(name, kinds.JSON), pa.array(encoded, pa.string())


def _as_arrow_holds_it(decimal: bytes) -> bytes:
    return int.from_bytes(decimal, "big", signed=True).to_bytes(16, "little", signed=True)
