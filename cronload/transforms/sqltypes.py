"""Our types as the user's SQL sees them, and DuckDB's as we keep them."""

from collections.abc import Iterator
from typing import Any

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import measure
from cronload.columns.kinds import Kind
from cronload.columns.names import NESTED
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.transforms.duck import NOT_JSON
from cronload.transforms.lazy import values_of
from cronload.transforms.sqltext import quoted

# It sorts by size and keeps every digit. Arithmetic on it is refused, where a float would round in silence.
_LONG_NUMBER = "STRUCT(rounded DOUBLE, digits VARCHAR)"
_KINDS = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"), kinds.INTEGER),
    **dict.fromkeys(("ubigint", "hugeint"), Kind("decimal", 0)),
    **dict.fromkeys(("uhugeint", "bignum"), kinds.NUMBER),
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms"), kinds.TIMESTAMP),
    **{kind.name: kind for kind in (kinds.NULL, kinds.BOOLEAN, kinds.DATE, kinds.TIME, kinds.UUID)},
    "double": kinds.FLOAT,
    "blob": kinds.BINARY,
    "timestamp with time zone": kinds.TIMESTAMPTZ,
}
_HELD_AS = {"integer": "bigint", "timestamp": "timestamp", "number": "varchar", "uuid": "varchar", "text": "varchar"}
_UNITS = [{"Y": "years", "M": "months", "W": "weeks", "D": "days"}, {"H": "hours", "M": "minutes", "S": "seconds"}]


def inward(rows: Rows, name: str, value: str) -> str:
    """SQL that gives a column which is held as tagged text the type that its tag names."""
    kind = kind_of(rows.schema.field(name))
    if kind == kinds.NUMBER:
        sizes = [measure(array) for array in values_of(rows, name)] or [(0, 0)]
        digits, scale = map(max, zip(*sizes, strict=True))
        if digits + scale <= kinds.DECIMAL_DIGITS:
            return f"{value}::decimal({kinds.DECIMAL_DIGITS}, {scale})"
        return f"if({value} is null, null, ({value}::double, {value})::{_LONG_NUMBER})"
    if kind == kinds.INTERVAL:  # DuckDB does not read ISO 8601's durations
        amounts = " || ".join(
            rf"coalesce(nullif(regexp_extract({part}, '(-?[\d.]+){letter}', 1), ''), '0') || ' {unit} '"
            for part, units in zip((f"split_part({value}, 'T', {half})" for half in (1, 2)), _UNITS, strict=True)
            for letter, unit in units.items()
        )
        return f"({amounts})::interval * if({value} like '-%', -1, if({value} is null, null, 1))"
    return f"{value}::{kind}" if kind in (kinds.JSON, kinds.UUID) else value


def outward(name: str, value: str, held: Any) -> Iterator[tuple[str, Kind, str]]:
    """The name, kind and SQL of each column that one of DuckDB's becomes: several, if it is a struct."""
    if str(held) == _LONG_NUMBER:
        yield name, kinds.NUMBER, f"{value}.digits"
    elif held.id == "struct" and all(key for key, _ in held.children):
        for key, child in held.children:
            yield from outward(name + NESTED + key, f"({value}).{quoted(key)}", child)
    elif str(held) == "JSON" or held.id in ("list", "array", "map", "struct", "tuple", "union", "variant"):
        text = f"{value}::json::varchar"
        if "DOUBLE" in str(held) or "FLOAT" in str(held):
            bare = rf"""regexp_replace({text}, '"([^"\\]|\\.)*"', '', 'g')"""
            text = f"if(regexp_matches({bare}, 'NaN|Infinity'), error('{NOT_JSON}'), {text})"
        yield name, kinds.JSON, text
    elif held.id == "interval":
        months, days = f"year({value}) * 12 + month({value})", f"day({value})"
        micros = f"((hour({value}) * 60 + minute({value})) * 60000000 + microsecond({value}))"
        seconds = f"rtrim(rtrim(({micros} * 0.000001)::varchar, '0'), '.')"
        yield name, kinds.INTERVAL, f"'P' || {months} || 'M' || {days} || 'DT' || {seconds} || 'S'"
    elif held.id == "float":
        yield name, kinds.FLOAT, f"{value}::varchar::double"  # so that 0.1 stays 0.1
    elif held.id == "timestamp_ns":
        raise CronloadError(f"Column {name!r} has nanoseconds, which no destination holds.", "Cast it to timestamp.")
    else:
        kind = (
            Kind("decimal", dict(held.children)["scale"]) if held.id == "decimal" else _KINDS.get(held.id, kinds.TEXT)
        )
        target = f"decimal(38, {kind.scale})" if kind.name == "decimal" else _HELD_AS.get(kind.name)
        yield name, kind, f"{value}::{target}" if target else value
