"""The values of a cursor column: reading them from any spelling, writing them, and putting them in order."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TypeAlias

Value: TypeAlias = datetime | date | int | Decimal

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NUMBER = re.compile(r"[+-]?\d{1,400}(\.\d+)?([eE][+-]?\d{1,3})?", re.ASCII)
_NO_VALUE = re.compile(r"|0000-.*|\d{4}-(00|\d\d-00).*|[+-]?inf(inity)?|nan|nat|<na>", re.IGNORECASE)


def parse(raw: object) -> Value | None:
    """A cursor value as a number, date or time. Digits past the microsecond go, which only lowers a bound."""
    if raw is None or type(raw) in (int, datetime, date):
        return raw  # type: ignore[return-value]
    text = str(raw).strip()
    try:
        if text[4:5] == text[7:8] == "-":
            return date.fromisoformat(text) if len(text) == 10 else datetime.fromisoformat(text.replace("UTC", "Z"))
    except ValueError:
        pass
    if number := _NUMBER.fullmatch(text):
        return Decimal(text) if any(number.groups()) else int(text)
    if _NO_VALUE.fullmatch(text):
        return None
    raise ValueError


def spell(value: Value) -> str:
    """ISO 8601, with a zone only if the value has one, or plain digits."""
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    return f"{Decimal(value):f}"


def instant(value: date) -> datetime:
    """A date counts as its midnight, and a time with no zone as UTC."""
    if not isinstance(value, datetime):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def text_bound(value: date, upper: bool = False) -> str | None:
    """A date safely beyond the bound, for comparing with ISO times as text, whatever their offset or separator."""
    day = instant(value).toordinal() + (3 if upper else -2)
    return date.fromordinal(day).isoformat() if 0 < day <= date.max.toordinal() else None


def rank_of(value: Value) -> Any:
    # A difference, since two times in one zone compare by their wall clocks, and since it cannot overflow.
    return instant(value) - EPOCH if isinstance(value, date) else value


def sort_of(value: Value) -> str:
    if isinstance(value, datetime):
        return "times with a zone" if value.tzinfo else "times without a zone"
    return "dates" if isinstance(value, date) else "numbers"
