"""A short digest of a declaration, to tell whether it changed between runs."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import PurePath

from cronload.core.secrets import Secret


def fingerprint(value: object) -> str:
    """Credentials do not count, nor do dataclass fields that have `compare=False` or are left at their default.

    Leaving defaults out lets a release add an option without making every stored cursor look stale.
    """
    return hashlib.sha256(repr(_essence(value)).encode()).hexdigest()[:16]


def _essence(value: object) -> object:
    if isinstance(value, Secret):
        return value.template
    if dataclasses.is_dataclass(value):
        options = ((field, getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare)
        return type(value).__name__, sorted((f.name, _essence(v)) for f, v in options if not _is_default(f, v))
    if isinstance(value, Mapping):
        return sorted((str(key), _essence(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_essence(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, str | PurePath):
        return re.sub(r"(?<=://)[^/]*@", "", str(value))
    if isinstance(value, functools.partial):
        return _essence([value.func, value.args, value.keywords])
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    return re.sub(r" at 0x\w+", "", repr(value))


def _is_default(field: "dataclasses.Field[object]", value: object) -> bool:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return type(value) is type(default) and value == default
