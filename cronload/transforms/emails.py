"""Finding e-mail addresses. Arrow's regular expressions take linear time, whatever the text."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import contains, holds
from cronload.columns.names import NESTED
from cronload.core import exact_json
from cronload.core.contracts import Rows
from cronload.transforms.lazy import Column, columns_of
from cronload.transforms.masks import AT

REPLACEMENT = "[email]"

# All of Unicode counts as letters, but for its spaces and its common punctuation. Joiners are part of some words.
_LETTER = (
    r"0-9A-Za-z_\x{a1}-\x{aa}\x{ac}-\x{ba}\x{bc}-\x{1fff}\x{200b}-\x{200d}\x{2060}-\x{2fff}\x{3003}-\x{3007}"
    r"\x{3012}-\x{feff}\x{ff10}-\x{ff19}\x{ff21}-\x{10ffff}"
)
_INSIDE = rf"(?:[{_LETTER}.%+'’!#$&*=^~|{{}}-]|\[\w+\])"  # as in dependabot[bot]
_NAME = rf"(?:[{_LETTER}]|\[\w+\]){_INSIDE}*"
_HOST = rf"(?:[{_LETTER}.%-]*[{_LETTER}](?:\.\(none\))?|\(none\)|\[[\w.:]+\])"
_ODD_NAME = rf'(?:"[{_LETTER}](?:[^"\\\n]|\\.)*"|[.%+!#$&=^~-]+|{_NAME}[?`])'  # an address only before a dotted host
_ADDRESS = rf"(?:{_NAME}{AT}+|{_ODD_NAME}{AT}[{_LETTER}-]+\.){_HOST}(?:{_INSIDE}*{AT}+{_HOST})*"
_AT_IN_JSON = rf"{AT}|\\u(?:00[2-7]|(?i:ff20|fe6b))"  # any character of an at sign may itself be escaped
_AT = re.compile(AT)


def scrubbed(rows: Rows) -> list[Column]:
    columns = []
    for column, name in zip(columns_of(rows).values(), scrub_names(rows.schema.names), strict=True):
        if (kind := kind_of(column.field)) == kinds.TEXT:
            column = column.changed(kind, lambda array, _: _replace_where(array, AT, scrub_text))
        elif kind == kinds.JSON:
            column = column.changed(kind, lambda array, _: _replace_where(array, _AT_IN_JSON, _scrub_json))
        columns.append(column.called(name))
    return columns


def scrub_text(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, _ADDRESS, REPLACEMENT)


def _replace_where(text: pa.Array, sign: str, scrub: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Most columns and values hold no at sign, so ever slower searches look at ever less text."""
    if not contains(text, b"@", b"%", b"&", b"\\", b"\xef") or not holds(text, sign):
        return text
    suspect = pc.match_substring_regex(text, sign).fill_null(False)
    distinct = text.filter(suspect).dictionary_encode()
    return pc.replace_with_mask(text, suspect, scrub(distinct.dictionary).take(distinct.indices))


def _scrub_json(texts: pa.Array) -> pa.Array:
    """Strings are scrubbed as they read, not as they are escaped, and all of a batch's in one call."""
    documents = [exact_json.decode(text) for text in texts.cast(pa.binary()).to_pylist()]
    clean = _scrub_all({text for text in _strings(documents) if _AT.search(text)})
    return pa.array([exact_json.encode(_replaced(document, clean)) for document in documents], pa.string())


def _scrub_all(texts: set[str]) -> dict[str, str]:
    found = list(texts)
    return dict(zip(found, scrub_text(pa.array(found, pa.string())).to_pylist(), strict=True)) if found else {}


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += [*value, *value.values()]


def _replaced(value: Any, clean: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return clean.get(value, value)
    if isinstance(value, list):
        return [_replaced(item, clean) for item in value]
    if isinstance(value, dict):
        keys = value if clean.keys().isdisjoint(value) else _distinct(list(value), clean)
        return {key: _replaced(item, clean) for key, item in zip(keys, value.values(), strict=True)}
    return value


def scrub_names(names: Sequence[str]) -> list[str]:
    """A nested key is scrubbed by itself where that is enough, so that its column stays under its parent's name."""
    suspects = {name for name in names if _AT.search(name)}
    parts = _scrub_all({part for name in suspects for part in (name, *name.split(NESTED))})
    by_key = {name: NESTED.join(parts[part] for part in name.split(NESTED)) for name in suspects}
    return _distinct(names, {name: parts[name] if _AT.search(new) else new for name, new in by_key.items()})


def _distinct(names: Sequence[str], clean: Mapping[str, str]) -> list[str]:
    """Names that became alike are numbered. A digest of the address would let anyone confirm a guess."""
    final = {name: name for name in names if clean.get(name, name) == name}
    taken, counts = set(final), dict.fromkeys(map(clean.get, names), 1)
    for name in sorted(set(names) - taken):
        new = clean[name]
        while new in taken:
            counts[clean[name]] += 1
            new = f"{clean[name]}_{counts[clean[name]]}"
        final[name] = new
        taken.add(new)
    return [final[name] for name in names]
