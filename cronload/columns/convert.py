"""Changing a column's type. A value that would change is an error, never rounded or dropped."""

import base64
import re
import struct
from collections.abc import Callable
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import type_of
from cronload.columns.kinds import Kind
from cronload.columns.names import shown
from cronload.core import exact_json
from cronload.core.errors import CronloadError, shape

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?"
_INTERVAL = r"-?P(-?[\d.]+[YMWD])*(T(-?[\d.]+[HMS])+)?"
_EXACT = Context(prec=kinds.DECIMAL_DIGITS, traps=[Inexact, InvalidOperation])
_UUID = r"(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"


def convert(array: pa.Array, source: Kind, target: Kind, *, column: str, first_row: int = 1) -> pa.Array:
    """Text is parsed, so text that becomes json must be JSON already; `quote` makes JSON strings of it."""
    try:
        return _convert(array, source, target)
    except pa.ArrowNotImplementedError:
        raise CronloadError(f"Column {shown(column)} is {source}, which cannot become {target}.") from None
    except ValueError:
        row = first_failure(array, lambda part: _convert(part, source, target))
        value = as_text(array.slice(row, 1), source)[0].as_py()
        found = shape(value) if source == kinds.TEXT else f"a value of type {source.name}"
        raise CronloadError(
            f"Column {shown(column)}, row {first_row + row:,}: {found} cannot become {target} without loss.",
            "Correct the value, or choose a type that holds it.",
            private=f"The value is {value[:200]!r}.",
        ) from None


def first_failure(array: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    """The position of the first value for which `attempt` raises ValueError, by bisection."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            attempt(array.slice(low, middle - low))
            low = middle
        except ValueError:
            high = middle
    return low


def _convert(array: pa.Array, source: Kind, target: Kind) -> pa.Array:
    if source == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_of(target))
    if target == kinds.TEXT:
        return as_text(array, source)
    if target == kinds.JSON and source != kinds.TEXT:
        return as_json(array, source)
    if (source, target) == (kinds.BOOLEAN, kinds.INTEGER):
        return array.cast(type_of(target))
    if source == kinds.JSON and target != kinds.BINARY:
        return _convert(each(array, _unquoted), kinds.TEXT, target)
    if {source.name, target.name} <= {"integer", "decimal"}:
        return array.cast(type_of(target)) if (target.scale or 0) < 20 else _parse(as_text(array, source), target)
    if {source.name, target.name} == {"date", "timestamp"}:
        converted = array.cast(type_of(target))
        _insist(pc.equal(converted.cast(array.type), array))
        return converted
    return _parse(as_text(array, source), target)


def _unquoted(document: str) -> Any:
    return exact_json.decode(document.encode()) if document.startswith(('"', "null")) else document


def _parse(text: pa.Array, target: Kind) -> pa.Array:
    if target == kinds.BINARY:
        return text.cast(pa.binary())
    text = pc.ascii_trim_whitespace(text)
    if target == kinds.JSON:
        for value in text.drop_null().cast(pa.binary()).to_pylist():
            try:
                exact_json.decode(value)
            except CronloadError:
                raise ValueError from None
        return text
    if target == kinds.FLOAT:
        return _parse_floats(text)
    if target.name in kinds.NUMERIC:
        _insist(matches(text, _NUMBER))
        if target == kinds.NUMBER:
            return _well_formed(text)
        digits, scale = measure(text)
        if digits + max(scale, target.scale or 0) > kinds.DECIMAL_DIGITS or contains(text, b"e", b"E"):
            text = each(text, lambda number: _at_scale(number, target.scale or 0))
        return text.cast(pa.decimal128(kinds.DECIMAL_DIGITS, target.scale or 0)).cast(type_of(target))
    if target == kinds.UUID:
        _insist(matches(text, _UUID))
        return pc.ascii_lower(text)
    if target == kinds.INTERVAL:
        _insist(matches(text, _INTERVAL))
    if target == kinds.DATE:
        return _convert(parse_times(text, kinds.TIMESTAMP), kinds.TIMESTAMP, kinds.DATE)
    if target.name in ("time", "timestamp", "timestamptz"):
        return parse_times(text, target)
    return text.cast(type_of(target))


def _well_formed(numbers: pa.Array) -> pa.Array:
    """Numbers as JSON writes them, which has no +1, 01, .5 or 5."""
    if pc.all(matches(numbers, r"-?(0|[1-9]\d*)(\.\d+)?([eE].*)?")).as_py() is not False:
        return numbers
    return each(numbers, lambda number: str(Decimal(number)))


def _at_scale(number: str, scale: int) -> str:
    try:
        return f"{_EXACT.quantize(Decimal(number), Decimal(1).scaleb(-scale)):f}"
    except ArithmeticError:
        raise ValueError from None


def _parse_floats(text: pa.Array) -> pa.Array:
    floats = text.cast(pa.float64())
    long = pc.greater(pc.binary_length(text), kinds.FLOAT_DIGITS)
    doubtful = pc.or_(long, pc.match_substring(text, "e", ignore_case=True))  # only these need the slow comparison
    for written in text.filter(doubtful).to_pylist():
        if not re.fullmatch(_NUMBER, written) or Decimal(written) != Decimal(repr(float(written))):
            raise ValueError
    return floats


def parse_times(text: pa.Array, kind: Kind) -> pa.Array:
    """ISO 8601. Digits past the microsecond must be zeros, and a zone is neither invented nor dropped."""
    if kind == kinds.TIME:
        stamps = parse_times(pc.binary_join_element_wise("1970-01-01", text, " "), kinds.TIMESTAMP)
        return stamps.cast(type_of(kind))
    try:
        return text.cast(type_of(kind))
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, r"(\.\d{6})0+", r"\1")
        text = pc.replace_substring_regex(text, r" ?UTC$", "Z")
        return pc.replace_substring_regex(text, r" ([+-][\d:]+)$", r"\1").cast(type_of(kind))


def _insist(truths: pa.Array) -> None:
    if pc.all(truths).as_py() is False:
        raise ValueError


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def run_together(text: pa.Array) -> pa.Buffer:
    """The bytes of all the values, end to end, with no copy."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return pa.py_buffer(b"")
    bounds = memoryview(offsets).cast("i")
    return data[bounds[text.offset] : bounds[text.offset + len(text)]]


def as_one_value(data: pa.Buffer) -> pa.Array:
    bounds = pa.py_buffer(struct.pack("=2i", 0, len(data)))
    return pa.Array.from_buffers(pa.binary(), 1, [None, bounds, data])


def holds(text: pa.Array, pattern: str) -> bool:
    """A quick test that may say yes wrongly: one search over the bytes of all values, end to end."""
    whole = run_together(text)
    return bool(len(whole) and pc.match_substring_regex(as_one_value(whole), pattern)[0].as_py())


def contains(text: pa.Array, *pieces: bytes) -> bool:
    """Like `holds` it may say yes wrongly, but for fixed pieces it is many times faster."""
    whole = bytes(run_together(text))
    return any(piece in whole for piece in pieces)


def measure(numbers: pa.Array) -> tuple[int, int]:
    """The most digits before the point, and after it, in numbers that are written out as text."""
    digits = scale = 0
    if contains(numbers, b"e", b"E"):
        scaled = pc.match_substring(numbers, "e", ignore_case=True)
        for number in map(Decimal, numbers.filter(scaled).to_pylist()):
            digits, scale = max(digits, number.adjusted() + 1), max(scale, -int(number.as_tuple().exponent))
        numbers = numbers.filter(pc.invert(scaled))
    if contains(numbers, b"+", b"-"):
        numbers = pc.ascii_ltrim(numbers, "+-")
    length, point = pc.binary_length(numbers), pc.find_substring(numbers, ".")
    before = pc.if_else(pc.less(point, 0), length, point)
    after = (pc.max(pc.subtract(length, before)).as_py() or 0) - 1
    return max(digits, pc.max(before).as_py() or 0), max(scale, after)


def as_text(array: pa.Array, kind: Kind) -> pa.Array:
    """One spelling for each value, whatever else is in the column: ISO times, plain decimals, base64 bytes."""
    if kind == kinds.BINARY:
        return each(array, lambda value: base64.b64encode(value).decode())
    if kind == kinds.TIMESTAMPTZ:
        return pc.binary_join_element_wise(as_text(array.cast(pa.timestamp(array.type.unit)), kinds.TIMESTAMP), "Z", "")
    text = array.cast(pa.string())
    if kind.name in ("timestamp", "time"):
        return pc.replace_substring(
            pc.replace_substring(text, ".000000", "") if array.type.unit == "us" else text, " ", "T"
        )
    if kind.name == "decimal" and contains(text, b"E"):
        return each(array, lambda value: f"{value:f}")
    return text


def as_json(array: pa.Array, kind: Kind) -> pa.Array:
    """Each value as JSON text. NaN and the infinities, which JSON lacks, become strings."""
    text = as_text(array, kind)
    if kind == kinds.FLOAT:
        return pc.if_else(pc.is_finite(array), text, quote(text))
    if kind == kinds.NUMBER:
        return _well_formed(text)
    return text if kind.name in (*kinds.NUMERIC, "boolean", "json") else quote(text)


def quote(text: pa.Array) -> pa.Array:
    if holds(text, r'["\\\x00-\x1f]'):
        return each(text, exact_json.encode)
    return pc.binary_join_element_wise('"', text, '"', "")


def each(array: pa.Array, function: Callable[[Any], str | bytes | None]) -> pa.Array:
    return pa.array([None if value is None else function(value) for value in array.to_pylist()], pa.string())
