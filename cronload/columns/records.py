"""Dicts to Arrow, and back. Objects become columns, and lists become JSON."""

import datetime
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import DIGITS, STRING, Column, batch_of, field_of, kind_of, tagged, type_of
from cronload.columns.names import NESTED, lookup, shown
from cronload.core import exact_json
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError, shape

MAX_COLUMNS = 1500  # PostgreSQL and Redshift stop at 1,600
MAX_DEPTH = 10  # deeper objects stay whole, as JSON

_DATA_AS_KEY = re.compile(r"\d[\d:.TZ/ -]*|.+@.+\..+|\w{0,8}[_-]?[0-9a-fA-F-]{16,}|\w{0,8}[_-]?\d{4,}")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_EMPTY: dict[str, Any] = {}
_PLAIN: dict[type, kinds.Kind] = {
    bool: kinds.BOOLEAN,
    int: kinds.INTEGER,
    float: kinds.FLOAT,
    bytes: kinds.BINARY,
    datetime.date: kinds.DATE,
}
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
# Decimals and times are here for speed: Arrow's own way takes 3 to 15 times as long.
_PARSERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "json": ("string", lambda text: exact_json.decode(text.encode())),
    "number": ("string", Decimal),
    "decimal": ("string", Decimal),
    "uuid": ("string", uuid.UUID),
    "date": ("string", datetime.date.fromisoformat),
    "timestamp": ("int64", lambda micros: _EPOCH + _MICROSECOND * micros),
    "timestamptz": ("int64", lambda micros: _UTC_EPOCH + _MICROSECOND * micros),
}


class Shredder:
    """Turns the dicts of one read into batches, a column at a time. `whole` names the objects to keep as JSON."""

    def __init__(self, notes: Notes, whole: Iterable[str] = ()) -> None:
        self.notes = notes
        self.whole = set(whole)
        self.paths: dict[str, tuple[object, ...]] = {}
        self.opened: set[str] = set()

    def batch(self, records: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
        if set(map(type, records)) - {dict}:
            records = [_as_dict(record) for record in records]
        return batch_of(list(self._open(records, ())), len(records))

    def _open(self, objects: Sequence[Any], path: tuple[object, ...]) -> Iterator[Column]:
        for key, values in _by_key(objects):
            check_width(len(self.paths))
            yield from self.columns(values, (*path, key))

    def columns(
        self, values: Sequence[Any], path: tuple[object, ...], types: set[type] | None = None
    ) -> Iterator[Column]:
        """The values of one key as a column, or as several if they are objects. `types` are theirs, if known."""
        name = self._repair(NESTED.join(map(str, path)))
        types = types or set(map(type, values))
        if any(issubclass(found, dict) for found in types):
            objects = values if types == {dict} else [v if isinstance(v, dict) else _EMPTY for v in values]
            if self._opens(name, objects, len(path)):
                yield from self._open(objects, path)
                types = {found for found in types if not issubclass(found, dict)}
                if types <= {type(None)}:
                    return
                values = [None if isinstance(value, dict) else value for value in values]
        if self.paths.setdefault(name, path) != path:
            one, other = (".".join(shown(str(key)) for key in keys) for keys in (self.paths[name], path))
            raise CronloadError(
                f"The keys {one} and {other} would share the column {shown(name)}.",
                f"Keep the object whole with types={{{shown(str(max(self.paths[name], path, key=len)[0]))}: 'json'}}.",
            )
        try:
            yield _column(name, values, types - {type(None)})
        except UnicodeEncodeError:
            yield _column(name, self._repair(values), types - {type(None)})

    def _opens(self, name: str, objects: Sequence[Any], depth: int) -> bool:
        """Whether an object's keys are names. Those of one that is keyed by ids are data."""
        if name in self.opened:
            return True
        if any(lookup(whole, [name]) for whole in self.whole):
            return False
        keys = set(chain.from_iterable(objects))
        sparse = len(keys) > 200 and len(keys) > 20 * max(map(len, objects))
        if depth > MAX_DEPTH or sparse or (keys and all(_DATA_AS_KEY.fullmatch(str(key)) for key in keys)):
            self.whole.add(name)
            return False
        if keys:
            self.opened.add(name)
        return True

    def _repair(self, value: Any) -> Any:
        if isinstance(value, str):
            value, replaced = _LONE_SURROGATE.subn("\ufffd", value)
            self.notes.count(exact_json.SURROGATES_REPLACED, replaced)
        elif isinstance(value, dict):
            return {self._repair(key): self._repair(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            return [self._repair(item) for item in value]
        return value


def _by_key(objects: Sequence[dict[Any, Any]]) -> Iterable[tuple[Any, Sequence[Any]]]:
    """Objects that all have the same keys, as most do, are turned in one pass, at twice the speed."""
    keys = list(objects[0]) if objects else []
    if len(keys) > 1 and sum(map(len, objects)) == len(keys) * len(objects) and set(map(type, objects)) == {dict}:
        with suppress(KeyError):
            return zip(keys, zip(*map(itemgetter(*keys), objects), strict=True), strict=True)
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    check_width(len(keys))
    return ((key, list(map(dict.get, objects, repeat(key)))) for key in keys)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise CronloadError(
            f"The rows have more than {MAX_COLUMNS:,} columns.",
            "If an object is keyed by ids, keep it whole with types={'its_name': 'json'}, or make a row of each entry.",
        )


def _as_dict(record: object) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise CronloadError(f"A row must be an object with named fields, but one is {shape(record)}.")
    return dict(record)


def _column(name: str, values: Sequence[Any], types: set[type]) -> Column:
    def text(spell: Callable[[Any], str | bytes]) -> pa.Array:
        return pa.array([None if value is None else spell(value) for value in values], pa.string())

    if not types:
        return field_of(name, kinds.NULL), pa.nulls(len(values))
    if types == {str}:
        return tagged(name, STRING), pa.array(values, pa.string())
    if len(types) == 1 and (kind := _PLAIN.get(next(iter(types)))):
        try:
            return field_of(name, kind), pa.array(values, type_of(kind))
        except OverflowError:
            return tagged(name, DIGITS), text(str)
    if types == {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
        return field_of(name, kinds.FLOAT), pa.array(values, pa.float64())
    if types <= {int, float, Decimal}:
        digits = text(str)
        finite = not pc.any(pc.match_substring_regex(digits, "[nN]")).as_py()  # NaN and Infinity
        return tagged(name, DIGITS) if finite else field_of(name, kinds.TEXT), digits
    if any(issubclass(found, dict | list | tuple | set) for found in types):
        return field_of(name, kinds.JSON), text(exact_json.encode)
    if types == {datetime.datetime}:
        zoned = {value.tzinfo is not None for value in values if value is not None}
        if len(zoned) == 1:
            kind = kinds.TIMESTAMPTZ if zoned.pop() else kinds.TIMESTAMP
            return field_of(name, kind), pa.array(values, type_of(kind))
    if types == {uuid.UUID}:
        return field_of(name, kinds.UUID), text(str)
    if types == {datetime.timedelta}:
        return field_of(name, kinds.INTERVAL), text(_spell)
    if any(found.__module__.startswith(("numpy", "pandas")) for found in types):
        values = [_native(value) for value in values]
        return _column(name, values, set(map(type, values)) - {type(None)})
    # Other times go through their ISO text, so that one proof decides about zones.
    return tagged(name, STRING), text(_spell)


def _native(value: Any) -> Any:
    """NumPy's and pandas' scalars as Python's."""
    if not type(value).__module__.startswith(("numpy", "pandas")):
        return value
    if str(value) in ("NaT", "<NA>"):
        return None
    if hasattr(value, "isoformat") or type(value).__name__ == "datetime64":
        return value.isoformat() if hasattr(value, "isoformat") else str(value)
    return exact_json.decode(exact_json.encode(value)) if not hasattr(value, "tolist") else value.tolist()


def _spell(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value) in (str, float, Decimal):
        return str(value)
    spelled = exact_json.encode(value)
    return str(exact_json.decode(spelled)) if spelled.startswith(b'"') else spelled.decode()


def as_values(field: pa.Field, array: pa.Array) -> list[Any]:
    """A column as a user's function sees it: JSON as lists and dicts, and every exact number as int or Decimal."""
    if (name := kind_of(field).name) not in _PARSERS:
        return list(array.to_pylist())
    held, parse = _PARSERS[name]
    return [None if value is None else parse(value) for value in array.cast(held).to_pylist()]


def as_dicts(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names, columns = batch.schema.names, map(as_values, batch.schema, batch.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
