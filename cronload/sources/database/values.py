"""From what a database sends to Arrow columns of the declared types."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cronload.columns import kinds
from cronload.columns.arrow import DIGITS, STRING, batch_of, field_of, tag_of, type_of
from cronload.columns.arrow import Column as Values
from cronload.columns.convert import convert, holds, matches, measure
from cronload.columns.kinds import Kind
from cronload.columns.records import Shredder
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from cronload.sources.database.reader import Column
from cronload.sources.packed import Block, plus

NOT_A_DATE = "values that are no date from the year 1 to 9999 (zero dates, infinity) stored as null"
NOT_A_NUMBER = "decimals that are NaN or infinite stored as null"
_DATES = ("date", "timestamp", "timestamptz")
_PARSED_BY_CSV = ("boolean", "integer", "float", "decimal", "text", *_DATES)


def empty(columns: Sequence[Column]) -> pa.RecordBatch:
    return from_rows([], columns, Notes())


def from_csv(block: bytes, columns: Sequence[Column], notes: Notes) -> pa.RecordBatch:
    """Whole rows as PostgreSQL writes them."""

    def parse(types: Sequence[pa.DataType]) -> Any:
        names = [str(place) for place in range(len(types))]
        return pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=names, skip_rows=guarded
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                true_values=["t"],
                false_values=["f"],
            ),
        )

    guarded = block.startswith("\ufeff".encode())  # at the very start, Arrow would drop this character
    block = b"-\n" + block if guarded else block
    declared = [column.kind or kinds.TEXT for column in columns]
    try:
        table = parse([_sent_as(kind) if kind.name in _PARSED_BY_CSV else pa.binary() for kind in declared])
    except pa.ArrowInvalid:  # some value has no place in its Arrow type
        table = parse([pa.bool_() if kind == kinds.BOOLEAN else pa.binary() for kind in declared])
    return from_text([values.combine_chunks() for values in table.columns], columns, notes)


def split_rows(data: bytearray, starts: "array[int]", width: int) -> Iterator[pa.Array]:
    """Columns from the rows of MySQL's text protocol, in which each value follows its length."""
    block = Block(data, starts)
    at = block.starts
    for _ in range(width):
        first = length = block.octets.take(at).cast(pa.int32())
        begin, nulls = plus(at, 1), None
        if pc.max(first).as_py() > 250:  # 251 is null; after 252, 253 or 254 the length follows in 2, 3 or 8 bytes
            nulls, length = pc.equal(first, 251), pc.if_else(pc.greater(first, 250), None, first).fill_null(0)
            for place, code in enumerate((252, 252, 253, 254)):
                byte = block.octets.take(pc.if_else(pc.greater_equal(first, code), plus(begin, place), None))
                shift = pa.scalar(8 * place, pa.int32())
                length = pc.add(length, pc.shift_left(byte.cast(pa.int32()).fill_null(0), shift))
            begin = pc.add(begin, pa.array([0] * 252 + [2, 3, 8], pa.int32()).take(first))
        at = pc.add(begin, length)
        yield block.cut(begin, at, nulls)


def from_text(arrays: Any, columns: Sequence[Column], notes: Notes) -> pa.RecordBatch:
    """Each array holds the server's text, or values that are parsed already."""
    typed = [_typed(values, column, notes) for values, column in zip(arrays, columns, strict=True)]
    return batch_of(typed, len(typed[0][1]))


def _sent_as(kind: Kind) -> pa.DataType:
    return type_of(kinds.TIMESTAMP if kind == kinds.TIMESTAMPTZ else kind)  # in UTC, with no zone written


def _typed(values: pa.Array, column: Column, notes: Notes) -> Values:
    name, kind = column.name, column.kind
    if kind is None or not (pa.types.is_binary(values.type) or pa.types.is_string(values.type)):
        values = values.cast(type_of(kind)) if kind == kinds.TIMESTAMPTZ else values
        return pa.field(name, values.type), _in_calendar(values, name, notes)
    if column.decode:
        values = pa.array([text if text is None else column.decode(text) for text in values.to_pylist()], pa.binary())
    if kind in (kinds.BINARY, kinds.NULL):
        return field_of(name, kind), values if kind == kinds.BINARY else pa.nulls(len(values))
    try:
        text = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise CronloadError(
            f"Column {name!r} holds text that is not UTF-8.", "Select it as bytes, in a query."
        ) from None
    if kind.name in ("decimal", "number") and holds(text, "[NI]"):
        text = _only(text, matches(text, r"[-\d.]+"), f"{name}: {NOT_A_NUMBER}", notes)
    if kind == kinds.NUMBER:
        return _number(name, text)
    if kind == kinds.TIME:  # PostgreSQL's 24:00:00 fits no time type, so it makes the column text
        with suppress(CronloadError):
            return field_of(name, kind), convert(text, kinds.TEXT, kind, column=name)
        kind = kinds.TEXT
    try:
        values = text.cast(_sent_as(kind))
    except pa.ArrowInvalid:
        if kind.name not in _DATES:
            raise
        days = pc.utf8_slice_codeunits(text, 0, 10)
        real = pc.equal(pc.strptime(days, "%Y-%m-%d", "s", error_is_null=True).cast(pa.date32()).cast("string"), days)
        real = pc.and_(real.fill_null(False), pc.invert(pc.ends_with(text, "BC")))
        values = _only(text, real, f"{name}: {NOT_A_DATE}", notes).cast(_sent_as(kind))
    return field_of(name, kind), _in_calendar(values.cast(type_of(kind)), name, notes)


def _in_calendar(values: pa.Array, name: str, notes: Notes) -> pa.Array:
    if pa.types.is_date32(values.type):
        counted, per_day = values.view(pa.int32()), 1
    elif pa.types.is_timestamp(values.type) and values.type.unit == "us":
        counted, per_day = values.view(pa.int64()), 86_400_000_000
    else:
        return values
    first, last = -719_162 * per_day, 2_932_897 * per_day - 1  # the years 1 and 9999, from 1970
    if all(end is None or first <= end <= last for end in pc.min_max(counted).as_py().values()):
        return values
    inside = pc.and_(pc.greater_equal(counted, first), pc.less_equal(counted, last))
    return _only(values, inside, f"{name}: {NOT_A_DATE}", notes)


def _only(values: pa.Array, good: pa.Array, what: str, notes: Notes) -> pa.Array:
    kept = pc.if_else(good, values, None)
    notes.count(what, kept.null_count - values.null_count)
    return kept


def _number(name: str, digits: pa.Array) -> Values:
    """A decimal with no declared scale gets that of its values, and stays text where 38 digits are too few."""
    before, scale = measure(digits)
    kind = Kind("decimal", scale) if before + scale <= kinds.DECIMAL_DIGITS else kinds.NUMBER
    return field_of(name, kind), digits.cast(type_of(kind))


def from_rows(rows: Sequence[Sequence[Any]], columns: Sequence[Column], notes: Notes) -> pa.RecordBatch:
    """Rows of Python values, as a DB-API driver gives them."""
    lists = zip(*rows, strict=True) if rows else [()] * len(columns)
    return batch_of([_held(values, c, notes) for values, c in zip(lists, columns, strict=True)], len(rows))


def _held(values: Sequence[Any], column: Column, notes: Notes) -> Values:
    name, kind = column.name, column.kind or kinds.NULL
    types = set(map(type, values)) - {type(None)}
    if not types:
        kind = Kind("decimal", 0) if kind == kinds.NUMBER else kind  # until a value says more
        return field_of(name, kind), pa.nulls(len(values), type_of(kind))
    if memoryview in types:
        values, types = [value if value is None else bytes(value) for value in values], {bytes}
    if kind == kinds.BOOLEAN and types == {int} and set(values) <= {0, 1, None}:
        return field_of(name, kind), pa.array(values, pa.int64()).cast(pa.bool_())
    field, held = next(Shredder(notes, whole=[name]).columns(values, (name,), types))
    if types == {Decimal} or (kind == kinds.NUMBER and types <= {int, float, str}):
        digits = pa.array([value if value is None else str(value) for value in values], pa.string())
        if pc.all(matches(digits, r"-?\d+(\.\d+)?([eE][+-]?\d{1,3})?")).as_py():
            return _number(name, digits)
    if kind in (kinds.JSON, kinds.UUID) and tag_of(field) in (STRING, DIGITS):
        with suppress(CronloadError):
            return field_of(name, kind), convert(held, kinds.TEXT, kind, column=name)
    if types == {str} and column.kind != kinds.NULL:  # otherwise the engine would look for dates in it
        field = field_of(name, kinds.INTERVAL if kind == kinds.INTERVAL and holds(held, "^P") else kinds.TEXT)
    return field, held
