"""JSON in and out with every digit kept: a fraction is a Decimal, never a float."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from cronload.core.errors import CronloadError

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=lambda value: _plain(value))
# The first two branches consume an escaped backslash and a whole pair, so the group matches only a lone half.
_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
SURROGATES_REPLACED = "halves of a character pair (lone surrogates) replaced by U+FFFD"


def decode(data: bytes, count: Callable[[str, int], None] | None = None, *, lines: bool = False) -> Any:
    """Parse one document, or with `lines` a list of one per line. `count` hears of repaired characters."""
    parse = _decoder.decode_lines if lines else _decoder.decode
    try:
        try:
            return parse(data)
        except msgspec.DecodeError:
            lone = sum(1 for found in _SURROGATE.finditer(data) if found[1])
            if not lone:
                raise
            value = parse(_SURROGATE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data))
            if count:
                count(SURROGATES_REPLACED, lone)
            return value
    except msgspec.DecodeError as error:
        raise CronloadError(f"It is not valid JSON ({str(error).removeprefix('JSON is malformed: ')}).") from None
    except UnicodeDecodeError:
        raise CronloadError("It is not valid JSON (its text is not UTF-8).") from None
    except RecursionError:
        raise CronloadError("Its JSON is nested too deeply to read.") from None


def encode(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except RecursionError:
        raise CronloadError("A value is nested too deeply to store, or holds itself.") from None


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    raise CronloadError(f"A value of type {type(value).__name__} cannot be stored.", "Turn it into text or a number.")
