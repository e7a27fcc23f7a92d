"""Any HTTP API that answers in JSON."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from cronload.core.contracts import Checkpoint, Json, ReadContext, Records, Run
from cronload.core.errors import CronloadError, one_of
from cronload.core.http import MAX_CONNECTIONS
from cronload.core.secrets import Secret
from cronload.sources.cursor import CursorSource
from cronload.sources.rest import reading
from cronload.sources.rest.auth import Auth
from cronload.sources.rest.client import interval, placeholders
from cronload.sources.rest.pages import CHOICES, Pages


@dataclass(frozen=True)
class Rest(CursorSource):
    """The records that an endpoint lists, over all its pages. docs/rest.md describes each option."""

    url: str | Secret = field(repr=False)
    _: KW_ONLY
    method: str | None = None  # GET, or POST if there is a body
    params: Mapping[str, Any] | Callable[[Run], Mapping[str, Any]] | None = field(default=None, repr=False)
    headers: Mapping[str, str | Secret] | None = field(default=None, repr=False)
    body: Mapping[str, Any] | Callable[[Run], Mapping[str, Any]] | None = field(default=None, repr=False)
    auth: Auth | None = field(default=None, compare=False)

    records: str | Callable[[Json], Any] | None = None
    keyed_by: str | None = None
    parallel_arrays: bool = False

    pages: Pages | Literal[False] | None = field(default=None, compare=False)  # False: the first page is enough
    max_pages: int = field(default=100_000, compare=False)
    each: Mapping[str, Sequence[Any]] | None = None
    parent: Rest | None = None
    missing_ok: bool = field(default=False, compare=False)

    cursor_param: str | None = field(default=None, compare=False)
    until_param: str | None = field(default=None, compare=False)
    cursor_format: Callable[[Any], object] | None = field(default=None, compare=False)

    rate_limit: str | None = field(default=None, compare=False)
    concurrency: int = field(default=1, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method:
            one_of("method", self.method.upper(), ("GET", "POST"))
        if self.rate_limit is not None:
            interval(self.rate_limit)
        for mistake in self._mistakes():
            raise CronloadError(mistake)

    def _mistakes(self) -> Iterator[str]:
        """No message quotes a value: one in the wrong place may well be a token."""
        if not isinstance(self.url, Secret) and not re.match(r"(?i)https?://[^/]", str(self.url)):
            yield "Rest() takes a full address that starts with https://, or a secret() that holds one."
        if not isinstance(self.auth, Auth | None):
            yield 'auth= takes sources.Bearer, Basic, ApiKey or OAuth2, like sources.Bearer(secret("TOKEN")).'
        if self.pages is not False and not isinstance(self.pages, Pages | None):
            yield f"pages= takes {CHOICES}."
        for name in ("params", "body", "headers", "each"):
            value = getattr(self, name)
            if not isinstance(value, Mapping | None) and not (callable(value) and name in ("params", "body")):
                yield f"{name}= takes a dict."
        if not isinstance(self.records, str | None) and not callable(self.records):
            yield 'records= takes a path such as "data.items", or a function of the reply.'
        if self.keyed_by and self.parallel_arrays:
            yield "Give either keyed_by= or parallel_arrays=."
        if any(not isinstance(values, list | tuple | range) for values in (self.each or {}).values()):
            yield 'each= takes a list for every name, like each={"city": ["Oslo", "Lima"]}.'
        if not self.cursor and (self.cursor_param or self.until_param or self.cursor_format):
            yield "cursor_param=, until_param= and cursor_format= are about a cursor. Name its column with cursor=."
        if not isinstance(self.max_pages, int) or self.max_pages < 1:
            yield "max_pages= takes a number, 1 or more."
        if self.concurrency not in range(1, MAX_CONNECTIONS + 1):
            yield f"concurrency= takes a number from 1 to {MAX_CONNECTIONS}."
        if self.concurrency > 1 and not (self.each or self.parent or (self.pages and self.pages.numbered)):
            yield "concurrency= needs NumberedPages, OffsetPages, each= or parent=: other pages come only one by one."
        if self.missing_ok and not (self.each or self.parent):
            yield "missing_ok= is for each= and parent=."
        if self.parent is None:
            if set(placeholders(self.url)) - set(self.each or {}):
                yield "The address has a {name} that nothing fills. Give its values with each= or parent=."
        elif not isinstance(self.parent, Rest):
            yield "parent= takes another sources.Rest(...)."
        elif self.parent.cursor:
            yield "A parent cannot have a cursor, as new rows under an unchanged parent would be lost. Remove it."
        elif not self.parent_fields():
            yield "With parent=, put a field of its rows in the address, like /orders/{id}."

    def parent_fields(self) -> list[str]:
        """The placeholders that a parent's row fills."""
        return [name for name in placeholders(self.url, self.params, self.body) if name not in (self.each or {})]

    def secrets(self) -> list[str]:
        inner = [name for part in (self.auth, self.parent) if part for name in part.secrets()]
        return list(dict.fromkeys(super().secrets() + inner))

    def probe(self) -> None:
        reading.probe(self)

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint]:
        return reading.read(self, context)
