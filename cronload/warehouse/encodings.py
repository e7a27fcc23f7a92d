"""Batches in the forms that drivers take, made a column at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of, slices
from cronload.columns.convert import as_text, contains, each, run_together
from cronload.columns.kinds import Kind
from cronload.warehouse.tables import Column
from cronload.warehouse.values import without_trailing_zeros


def spelled(array: pa.Array, kind: Kind, zone: str = "+00:00") -> pa.Array:
    """As SQL spells values: a time follows its date after a space, and is in UTC if it has a zone."""
    if kind == kinds.BINARY:
        return each(array, bytes.hex)
    if kind not in (kinds.TIMESTAMP, kinds.TIMESTAMPTZ):
        return as_text(array, kind)
    text = pc.replace_substring(array.cast(pa.timestamp("us")).cast(pa.string()), ".000000", "")
    return pc.binary_join_element_wise(text, zone, "") if kind == kinds.TIMESTAMPTZ and zone else text


def escaped(text: pa.Array, escapes: dict[str, str]) -> pa.Array:
    whole = bytes(run_together(text))
    for character, escape in escapes.items():
        if character.encode() in whole:
            text = pc.replace_substring(text, character, escape)
    return text


def joined(lines: pa.Array, separator: str) -> bytes:
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), separator)
    return bytes(whole[0].as_buffer())


def quoted(array: pa.Array, kind: Kind, zone: str) -> pa.Array:
    """SQL literals, for a database that reads a backslash as an escape."""
    if kind in (kinds.INTEGER, kinds.BOOLEAN) or kind.name == "decimal":
        return as_text(array, kind)
    text = spelled(array, kind, zone)
    if array.type == pa.string():
        text = escaped(text, {"\\": "\\\\", "'": "''", "\0": "\\0"})
    return pc.binary_join_element_wise("'", text, "'", "")


def value_lists(
    batches: Iterable[pa.RecordBatch], literals: Callable[[pa.Array, Kind], pa.Array], limit: int
) -> Iterator[tuple[bytes, int]]:
    """The `(...),(...)` of INSERT statements, each of at most `limit` bytes or one row, with its number of rows."""

    def split(lines: pa.Array) -> Iterator[tuple[bytes, int]]:
        if len(lines) > 1 and pc.sum(pc.binary_length(lines)).as_py() + 3 * len(lines) > limit:
            yield from split(lines[: len(lines) // 2])
            yield from split(lines[len(lines) // 2 :])
        else:
            yield b"(%b)" % joined(lines, "),("), len(lines)

    for batch in batches:
        cells = [literals(array, kind_of(field)) for field, array in zip(batch.schema, batch.columns, strict=True)]
        yield from split(pc.binary_join_element_wise(*cells, ",", null_handling="replace", null_replacement="null"))


def for_sqlite(columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        held = zip(columns, batch.schema, batch.columns, strict=True)
        yield pa.record_batch([_native(array, kind_of(field), c) for c, field, array in held], batch.schema.names)


def parameter_lists(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[object]]:
    """The values of up to that many rows at a time, row after row."""
    for batch in slices(batches, rows):
        values: list[object] = [None] * (len(batch) * batch.num_columns)
        for place, array in enumerate(batch.columns):
            values[place :: batch.num_columns] = array.to_pylist()
        yield values


def _native(array: pa.Array, kind: Kind, column: Column) -> pa.Array:
    if column.kind == kinds.NUMBER:  # held as text, so equal numbers need one spelling
        text = as_text(array, kind)
        return without_trailing_zeros(each(text, _written_out) if contains(text, b"e", b"E", b"n") else text)
    if kind == kinds.FLOAT and (nan := pc.is_nan(array)).true_count:  # SQLite would store null
        choice = nan.fill_null(False).cast(pa.int8())
        return pa.UnionArray.from_sparse(choice, [array, pa.repeat("NaN", len(array))])
    if kind == kinds.BOOLEAN:  # the driver is slower with bool than with int
        return array.cast(pa.int8())
    return array if kind.name in ("integer", "float", "binary") else spelled(array, kind)


def _written_out(text: str) -> str:
    number = Decimal(text)
    return f"{number:f}" if abs(number.adjusted()) < 1000 else text
