"""Redacting, hashing and dropping values, in columns and inside JSON."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import each
from cronload.columns.names import find
from cronload.core import exact_json
from cronload.core.contracts import Rows, VerbContext
from cronload.core.errors import CronloadError
from cronload.core.secrets import secret
from cronload.transforms.lazy import Column, columns_of, values_of
from cronload.transforms.masks import MASK_KEY, Mask
from cronload.transforms.paths import Path, same_key, steps, within
from cronload.transforms.retype import canonical, spelled

REDACTED = "[redacted]"
_SHORTEST_KEY = 16
Hide = Callable[[str], str]


def masked(mask: Mask, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
    columns, names = columns_of(rows), rows.schema.names
    hide = _keyed_hash() if mask.how == "hash" else {"redact": _redact, "partial": _partial}.get(mask.how)
    whole = {name for path in mask.masked for name in mask.covers(path, names)}
    inner: dict[str, list[Path]] = {}
    for path in mask.masked:
        holders = {name: rest for name in names if (rest := within(path, name))}
        if strict and not mask.covers(path, names):
            _must_match(path, holders, rows, context)
        for name in holders.keys() - whole:
            if kind_of(columns[name].field) == kinds.JSON:
                inner.setdefault(name, []).append(holders[name])
            elif not strict and kind_of(columns[name].field) == kinds.TEXT and not mask.covers(path, names):
                columns[name] = _hidden(columns[name], _redact)  # JSON whose cast was passed over
    for name, paths in inner.items():
        columns[name] = columns[name].changed(kinds.JSON, functools.partial(_mask_documents, paths, hide))
    if hide is None:
        return [column for name, column in columns.items() if name not in whole]
    return [_hidden(column, hide) if name in whole else column for name, column in columns.items()]


def _must_match(path: str, holders: dict[str, Path], rows: Rows, context: VerbContext) -> None:
    """A path into JSON matches if any value has it. It cannot be judged while there is no object to look in."""
    types = {name: kind_of(rows.schema.field(name)) for name in holders}
    if not {kinds.JSON, kinds.NULL} & set(types.values()):
        if kinds.TEXT in types.values():
            raise CronloadError(f"{path!r} leads into a column of text.", 'If it is JSON, cast it to "json" first.')
        find(path, rows.schema.names)
    objects = False
    for name in (name for name in holders if types[name] == kinds.JSON):
        for array in values_of(rows, name):
            for text in array.filter(pc.match_substring(array, '":')).to_pylist():
                objects = True
                if any(_places(exact_json.decode(text.encode()), holders[name])):
                    return
    if objects and not context.incremental:
        raise CronloadError(f"No value has {path!r}, so nothing would be hidden.", "Check the path's spelling.")
    context.notes.say(f"None of these rows has {path!r} to hide.")


def _places(value: Any, path: Path) -> Iterator[tuple[dict[str, Any], str]]:
    """Each object and key that a path leads to. A list stands for each of its items."""
    if isinstance(value, list):
        for item in value:
            yield from _places(item, path[1:] if path[0] == "*" and path[1:] else path)
    elif isinstance(value, dict):
        for key in list(value):
            if rest := _after(path, key):
                yield from _places(value[key], rest)
            elif rest is not None:
                yield value, key


@functools.lru_cache(maxsize=4096)
def _after(path: Path, key: str) -> Path | None:
    for keys in ((key,), steps(key)):
        if all(map(same_key, path, keys)):
            return path[len(keys) :]
    return None


def _mask_documents(paths: list[Path], hide: Hide | None, array: pa.Array, _: int) -> pa.Array:
    def mask(text: str) -> bytes:
        document = exact_json.decode(text.encode())
        places = {(id(holder), key): holder for path in paths for holder, key in _places(document, path)}
        for (_, key), holder in places.items():
            if hide:
                holder[key] = _hide_leaves(holder[key], hide)
            else:
                del holder[key]
        return exact_json.encode(document)

    return each(array, mask)


def _hide_leaves(value: Any, hide: Hide) -> Any:
    if isinstance(value, list):
        return [_hide_leaves(item, hide) for item in value]
    return None if value is None else hide(spelled(value))  # an object goes whole: its keys may be personal too


def _hidden(column: Column, hide: Hide) -> Column:
    kind = kind_of(column.field)

    def change(array: pa.Array, _: int) -> pa.Array:
        if hide is _redact:
            return pc.if_else(array.is_valid(), REDACTED, pa.scalar(None, pa.string()))
        distinct = canonical(array, kind).dictionary_encode()
        return each(distinct.dictionary, hide).take(distinct.indices)

    return column.changed(kinds.TEXT, change)


def _redact(_: str) -> str:
    return REDACTED


def _partial(text: str) -> str:
    domain = text.rpartition("@")[2] if "@" in text else ""
    if domain.replace(".", "").replace("-", "").isalnum():
        return f"****@{domain}"
    return "****" + (text[-4:] if len(text) >= 8 else "")


def _keyed_hash() -> Hide:
    """HMAC-SHA-256. Spelled out, so that the key is hashed once and not for each value: that is twice as fast."""
    key = secret(MASK_KEY).reveal().encode()
    if len(key) < _SHORTEST_KEY:
        raise CronloadError(
            f"The secret {MASK_KEY} is short enough to guess.", f"Use {_SHORTEST_KEY} or more random characters."
        )
    block = (key if len(key) <= 64 else hashlib.sha256(key).digest()).ljust(64, b"\0")
    inner, outer = (hashlib.sha256(bytes(byte ^ pad for byte in block)).copy for pad in (0x36, 0x5C))

    def digest(text: str) -> str:
        first, second = inner(), outer()
        first.update(text.encode())
        second.update(first.digest())
        return second.hexdigest()

    return digest
