"""The types that a column can have, and how two of them widen with no loss."""

import re
from dataclasses import dataclass

from cronload.core.errors import CronloadError

NAMES = (
    *("null", "boolean", "integer", "decimal", "float", "number", "text", "json", "binary", "uuid"),
    *("date", "time", "timestamp", "timestamptz", "interval"),
)
NUMERIC = ("integer", "decimal", "float", "number")
DECIMAL_DIGITS = 38
FLOAT_DIGITS = 15  # a float holds any number with this many digits
_ALIASES = {
    "bool": "boolean",
    "int": "integer",
    "bigint": "integer",
    "numeric": "decimal",
    "double": "float",
    "str": "text",
    "string": "text",
    "varchar": "text",
    "jsonb": "json",
    "datetime": "timestamp",
    "bytes": "binary",
}


@dataclass(frozen=True)
class Kind:
    """`number` is a decimal of any size, carried as text. `null` is the type of a column with no value yet."""

    name: str
    scale: int | None = None  # of a decimal: its digits after the point; None leaves that to the values

    def __str__(self) -> str:
        return self.name if self.scale is None else f"{self.name}({self.scale})"


NULL, BOOLEAN, INTEGER, FLOAT, NUMBER = Kind("null"), Kind("boolean"), Kind("integer"), Kind("float"), Kind("number")
TEXT, JSON, BINARY, UUID, INTERVAL = Kind("text"), Kind("json"), Kind("binary"), Kind("uuid"), Kind("interval")
DATE, TIME, TIMESTAMP, TIMESTAMPTZ = Kind("date"), Kind("time"), Kind("timestamp"), Kind("timestamptz")


def parse_kind(text: str) -> Kind:
    """A type as a user writes it, such as "text", "decimal", "decimal(2)" or "decimal(10,2)"."""
    found = re.fullmatch(r"(\w+)(?: ?\((?:\d+, ?)?(\d+)\))?", str(text).strip().lower())
    name = _ALIASES.get(found[1], found[1]) if found else ""
    if not found or name not in NAMES or (name == "decimal" and int(found[2] or 0) > DECIMAL_DIGITS):
        raise CronloadError(f"{text!r} is not a type.", f"Use one of: {', '.join(NAMES[1:])}.")
    return Kind(name, int(found[2]) if found[2] and name == "decimal" else None)


def widen(one: Kind, other: Kind) -> Kind:
    """The narrowest type that holds the values of both."""
    if one == other or other == NULL:
        return one
    if one == NULL:
        return other
    names = {one.name, other.name}
    if names <= {"integer", "decimal"}:
        return Kind("decimal", max(one.scale or 0, other.scale or 0))
    if names <= set(NUMERIC):
        return NUMBER
    if names == {"date", "timestamp"}:
        return TIMESTAMP
    return JSON if "json" in names else TEXT
