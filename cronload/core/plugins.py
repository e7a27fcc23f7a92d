"""The names that `sources` and `destinations` offer: built-in ones, loaded on first use, and those of plugins."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cronload.core.errors import one_of, suggest

T = TypeVar("T", bound=Callable[..., Any])
registered: dict[str, dict[str, Any]] = defaultdict(dict)


def plugin(kind: str) -> Callable[[T], T]:
    """Register a class or function under its own name, as a "source", "destination", "verb" or "hook"."""
    one_of("kind", kind, ("source", "destination", "verb", "hook"))

    def register(part: T) -> T:
        if kind == "hook":
            one_of("a hook's name", part.__name__, ("before_run", "after_run"))
        registered[kind][f"{part.__module__}.{part.__name__}" if kind == "hook" else part.__name__] = part
        return part

    return register


def find(kind: str, name: str, built_in: Mapping[str, str]) -> Any:
    if name in built_in:
        return getattr(importlib.import_module(f"cronload.{kind}s.{built_in[name]}"), name)
    if name not in registered[kind]:
        raise AttributeError(f"There is no {kind} called {name!r}. {suggest(name, [*built_in, *registered[kind]])}")
    return registered[kind][name]
