"""Giving columns another type with no loss: one that the user names, or one that holds several columns' values."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import as_json, as_text, contains, convert, each, matches, measure
from cronload.columns.kinds import Kind
from cronload.columns.proof import Evidence
from cronload.columns.readings import Spelling
from cronload.core import exact_json
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.transforms.lazy import Column, columns_of, reshape, values_of, where

# Text that would be a decimal or a timestamp, but for the other values in its column.
_RESPELLED = re.compile(
    r"-?(0|[1-9]\d*)\.\d+|\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d(:?\d\d)?)?", re.ASCII
)


def cast(column: Column, target: Kind) -> Column:
    source = kind_of(column.field)
    return column.changed(target, lambda array, row: convert(array, source, target, column=column.name, first_row=row))


def widened(column: Column, target: Kind) -> Column:
    """Unlike `cast`, this does not take text for JSON: it makes JSON strings of it."""
    if (kind_of(column.field), target) == (kinds.TEXT, kinds.JSON):
        return column.changed(target, lambda array, _: as_json(array, kinds.TEXT))
    return cast(column, target)


def comparable(column: Column, target: Kind) -> Column:
    """Widened, and such that equal values are spelled alike."""
    column = widened(column, target)
    return column.changed(target, lambda array, _: canonical(array, target)) if target == kinds.NUMBER else column


def with_scale(rows: Rows, name: str, target: Kind) -> Kind:
    """A plain "decimal" gets the scale that the column's values need."""
    source = kind_of(rows.schema.field(name))
    if target != Kind("decimal") or source.name == "decimal":
        return source if target == Kind("decimal") else target
    scale, row = 0, 1
    for array in values_of(rows, name):
        scale = max(scale, measure(convert(array, source, kinds.NUMBER, column=name, first_row=row))[1])
        row += len(array)
    return Kind("decimal", min(scale, kinds.DECIMAL_DIGITS))


def common_kind(columns: Sequence[tuple[Rows, str]]) -> Kind:
    """The type that holds every value of these columns. Numbers of different types take a look at the values."""
    found = {kind_of(rows.schema.field(name)) for rows, name in columns} - {kinds.NULL}
    if len(found) < 2 or any(kind.name not in ("integer", "decimal", "float") for kind in found):
        return functools.reduce(kinds.widen, found, kinds.NULL)
    evidence = Evidence(typed=found)
    for rows, name in columns:
        for array in values_of(rows, name):
            evidence.see(rows.schema.field(name), array, Spelling())
    return evidence.kind(None, kinds.NULL)


def fitting(rows: Rows, name: str, target: Kind) -> Rows:
    """The rows whose value in this column can have that type."""
    source = kind_of(rows.schema.field(name))

    def fits(array: pa.Array) -> list[bool]:
        try:
            convert(array, source, target, column=name)
        except CronloadError:
            half = len(array) // 2
            return fits(array[:half]) + fits(array[half:]) if half else [False]
        return [True] * len(array)

    def keep(array: pa.Array) -> pa.Array:
        distinct = pc.unique(array)
        good = fits(distinct)
        return pa.repeat(True, len(array)) if all(good) else pc.is_in(array, distinct.filter(pa.array(good)))

    return where(rows, name, keep)


def canonical(array: pa.Array, kind: Kind) -> pa.Array:
    """Text that stays the same when a column widens, even to text: 2 is 2.00, and a date is its midnight."""
    if kind == kinds.JSON:
        return each(array, lambda text: spelled(exact_json.decode(text.encode())))
    text = as_text(array, kind)
    if kind.name in ("decimal", "float", "number"):
        if contains(text, b"e", b"E"):
            return each(text, lambda number: spelled(Decimal(number)))
        return pc.replace_substring_regex(text, r"(\.\d*[1-9])0*$|\.0*$", r"\1")
    if kind.name in ("text", "timestamp", "timestamptz") and matches(text, _RESPELLED.pattern).true_count:
        return each(text, spelled)
    return text


def spelled(value: object) -> str:
    """`canonical` for one value."""
    if isinstance(value, Decimal):
        plain = f"{value:f}" if abs(value.adjusted()) < 1000 else str(value)
        return plain.rstrip("0").rstrip(".") if "." in plain and "E" not in plain else plain
    if not isinstance(value, str):
        return exact_json.encode(dict(sorted(value.items())) if isinstance(value, dict) else value).decode()
    if not _RESPELLED.fullmatch(value):
        return value
    if ":" not in value:
        return spelled(Decimal(value))
    try:
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC).isoformat() if moment.tzinfo else moment.isoformat().removesuffix("T00:00:00")
    except (ValueError, OverflowError):
        return value


def cast_what_fits(rows: Rows, types: Mapping[str, Kind]) -> Rows:
    """A cast of rows that a filter would have removed first. A read leaves out those that its own columns fail on."""
    types = {name: kinds.NUMBER if kind == Kind("decimal") else kind for name, kind in types.items()}
    columns = [cast(column, types[name]) if name in types else column for name, column in columns_of(rows).items()]

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        fit = rows
        for name in types.keys() & names:
            fit = fitting(fit, name, types[name])
        return reshape(fit, columns).read(names)

    return Rows(pa.schema([column.field for column in columns]), read)
