"""COPY into PostgreSQL: in binary where every column allows it, and otherwise as text, which the server parses."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from types import SimpleNamespace
from typing import Any

import pgpq
import pgpq.encoders
import pgpq.schema
import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of, pieces
from cronload.columns.convert import each
from cronload.core import exact_json
from cronload.core.threads import ahead, noting, raising_first
from cronload.warehouse.encodings import escaped, joined, spelled
from cronload.warehouse.tables import Column

_SLICE_BYTES = 2**20


def copy(connection: Any, target: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    binary = all(_has_binary_form(column, field) for column, field in zip(columns, first.schema, strict=True))
    # Small pieces keep the server busy from the start, and libpq's buffer short.
    small = pieces(chain([first], batches), _SLICE_BYTES)
    failures: list[Exception] = []
    with closing(ahead((_binary if binary else _text)(columns, small), depth=12)) as chunks, raising_first(failures):
        watched = noting(chunks, failures)
        stream = SimpleNamespace(read=lambda size: next(watched, b""))
        connection.cursor().copy_expert(f"copy {target} from stdin{' (format binary)' * binary}", stream)


def _has_binary_form(column: Column, field: pa.Field) -> bool:
    if column.kind == kinds.NUMBER:
        return kind_of(field).name in ("integer", "decimal")
    return column.kind not in (None, kinds.UUID, kinds.INTERVAL) and column.type not in ("integer", "smallint", "real")


def _binary(columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    encoder = None
    for batch in batches:
        for place, column in enumerate(columns):
            if column.kind == kinds.NUMBER and batch.schema.field(place).type == pa.int64():
                batch = batch.set_column(place, column.name, batch[place].cast(pa.decimal128(kinds.DECIMAL_DIGITS)))
        if encoder is None:
            encoders = {field.name: _encoder(field, c) for field, c in zip(batch.schema, columns, strict=True)}
            encoder = pgpq.ArrowToPostgresBinaryEncoder.new_with_encoders(batch.schema, encoders)
            yield encoder.write_header()
        if chunk := encoder.write_batch(batch):
            yield chunk
    if encoder:
        yield encoder.finish()


def _encoder(field: pa.Field, column: Column) -> Any:
    if column.type == "jsonb":
        return pgpq.encoders.StringEncoderBuilder.new_with_output(field, pgpq.schema.Jsonb())
    return pgpq.ArrowToPostgresBinaryEncoder.infer_encoder(field)


def _text(columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    for batch in batches:
        cells = [_cells(*each) for each in zip(columns, batch.schema, batch.columns, strict=True)]
        lines = pc.binary_join_element_wise(*cells, "\t", null_handling="replace", null_replacement=r"\N")
        yield joined(lines, "\n") + b"\n"


def _cells(column: Column, field: pa.Field, array: pa.Array) -> pa.Array:
    kind = kind_of(field)
    text = spelled(array, kind)
    if kind == kinds.BINARY:
        return pc.binary_join_element_wise(r"\\x", text, "")
    if kind == kinds.JSON and column.type.endswith("[]"):
        text = each(text, lambda value: _array_literal(exact_json.decode(value.encode())))
    return escaped(text, {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}) if array.type == pa.string() else text


def _array_literal(value: object) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_array_literal, value)) + "}"
    text = value if isinstance(value, str) else exact_json.encode(value).decode()
    return "NULL" if value is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
