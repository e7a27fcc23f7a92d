"""Making a batch's values fit their stored column. One that the database would round or cut is an error."""

import re
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import type_of
from cronload.columns.convert import as_json, as_text, contains, convert, each, first_failure, matches, measure
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError, shape
from cronload.warehouse.tables import Column

_NUL_ESCAPE = re.compile(r"\\\\|(\\u0000)")  # the first branch consumes an escaped backslash


def fit(array: pa.Array, kind: Kind, column: Column, first_row: int, *, ours: bool) -> tuple[pa.Array, Kind]:
    """The values and their new kind. A column of unknown type, or one that takes any number, keeps the kind."""
    target = column.kind
    if kind == kinds.NULL:
        kind = target if target and target != Kind("decimal") else kinds.TEXT
        return pa.nulls(len(array), type_of(kind)), kind
    if target is None or (target == kinds.NUMBER and kind.name in kinds.NUMERIC):
        return array, kind
    if target == Kind("decimal"):  # SQLite's NUMERIC: an integer or a float
        if kind in (kinds.INTEGER, kinds.FLOAT):
            return array, kind
        exact = kind if kind.name == "decimal" else kinds.NUMBER
        numbers = convert(array, kind, exact, column=column.name, first_row=first_row)
        return _checked(numbers, kind, column, first_row, lambda part: as_floats(part, exact)), kinds.FLOAT
    if target == kinds.JSON and ours:
        return as_json(array, kind), target
    if (kind, target) == (kinds.BOOLEAN, kinds.INTEGER):
        return array.cast(pa.int64()), target
    array = convert(array, kind, target, column=column.name, first_row=first_row)
    if column.length is not None and target != kinds.INTERVAL:
        _checked(array, target, column, first_row, lambda part: _within(part, target, column.length or 0))
    return array, target


def _checked(
    array: pa.Array, kind: Kind, column: Column, first_row: int, attempt: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    try:
        return attempt(array)
    except ValueError:
        row = first_failure(array, attempt)
        found = shape(array[row].as_py()) if kind == kinds.TEXT else f"a value of type {kind.name}"
        raise CronloadError(
            f"Column {column.name!r}, row {first_row + row:,}: {found} does not fit {column.type} without loss.",
            "Correct the value, or change the column's type.",
        ) from None


def _within(array: pa.Array, kind: Kind, length: int) -> pa.Array:
    if kind == kinds.FLOAT:
        narrow = array.cast(pa.float32(), safe=False)
        kept = pc.or_(pc.equal(narrow.cast(pa.string()).cast(array.type), array), pc.equal(narrow, array))
        fits = pc.or_(kept, pc.is_nan(array))
    elif kind in (kinds.TEXT, kinds.BINARY):
        fits = pc.less_equal(pc.utf8_length(array) if kind == kinds.TEXT else pc.binary_length(array), length)
    else:
        microseconds, step = array.cast(pa.int64()), 10 ** (6 - length)
        fits = pc.equal(pc.multiply(pc.divide(microseconds, step), step), microseconds)
    if pc.all(fits).as_py() is False:
        raise ValueError
    return array


def as_floats(array: pa.Array, kind: Kind) -> pa.Array:
    """Raises ValueError unless each number is given back by its float."""
    if kind == kinds.FLOAT:
        return array
    if kind.name == "decimal" and array.type.scale <= kinds.FLOAT_DIGITS:
        with suppress(pa.ArrowInvalid):
            units = array.view(pa.decimal128(kinds.DECIMAL_DIGITS)).cast(pa.int64())
            if (pc.max(pc.abs_checked(units)).as_py() or 0) < 10**kinds.FLOAT_DIGITS:
                return pc.divide(units.cast(pa.float64()), 10.0**array.type.scale)  # both exact, so rounded once
    text = as_text(array, kind)
    digits, scale = measure(text)
    if digits + scale <= kinds.FLOAT_DIGITS:
        return text.cast(pa.float64())
    if digits > kinds.FLOAT_DIGITS:
        raise ValueError
    try:
        return convert(without_trailing_zeros(text), kinds.NUMBER, kinds.FLOAT, column="")
    except CronloadError:
        raise ValueError from None


def without_trailing_zeros(numbers: pa.Array) -> pa.Array:
    return pc.if_else(matches(numbers, r"-?\d+\.\d*"), pc.ascii_rtrim(pc.ascii_rtrim(numbers, "0"), "."), numbers)


def first_stray(array: pa.Array, kind: Kind, stored: Kind) -> int | None:
    """The position of the first value that is not of the stored kind. A number with a leading zero is a code."""

    def attempt(part: pa.Array) -> None:
        if stored.name in kinds.NUMERIC:
            plain = matches(as_text(part, kind), r" *-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)? *")
            if pc.all(plain).as_py() is False:
                raise ValueError
            return
        try:
            convert(part, kind, stored, column="")
        except CronloadError:
            raise ValueError from None

    try:
        attempt(array)
    except ValueError:
        return first_failure(array, attempt)
    return None


def without_nul(text: pa.Array, kind: Kind) -> tuple[pa.Array, int]:
    """With U+FFFD for each NUL character, and how many there were."""
    if kind == kinds.TEXT and contains(text, b"\0"):
        return pc.replace_substring(text, "\0", "\ufffd"), pc.sum(pc.count_substring(text, "\0")).as_py() or 0
    if kind == kinds.JSON and contains(text, rb"\u0000"):
        mended = each(text, lambda value: _NUL_ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], value))
        before, after = (pc.sum(pc.count_substring(array, r"\u0000")).as_py() or 0 for array in (text, mended))
        return mended, before - after
    return text, 0


def marks_deletion(array: pa.Array, kind: Kind) -> pa.Array:
    """True wherever a marker column has a value that does not say no."""
    says_no = matches(as_text(array, kind), r'(?i:\s*"?(false|f|no|n|null|0|0\.0+|)"?\s*)')
    return pc.invert(says_no).fill_null(False)
