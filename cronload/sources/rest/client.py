"""One request of a Rest source: filled in, paced, signed, and sent only to the host that it was declared for."""

from __future__ import annotations

import functools
import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_plus

from cronload.core import exact_json
from cronload.core.contracts import Json, ReadContext
from cronload.core.errors import CronloadError, OutOfTime
from cronload.core.http import HttpError, Reply, host, same_origin
from cronload.core.secrets import Secret, redact, reveal, secrets_in
from cronload.core.settings import seconds
from cronload.sources.cursor import Scan
from cronload.sources.cursor_values import spell
from cronload.sources.rest.auth import Signature
from cronload.sources.rest.replies import Page

if TYPE_CHECKING:
    from cronload.sources.rest import Rest

Values = Mapping[str, Any]  # what fills the placeholders of one listing
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.]*)\}")
_CREDENTIAL = re.compile(
    r"@|%40|(access.?token|api.?key|auth\w*|secret|password|session\w*|sig(nature)?|\bkey)\"?[=:]", re.I
)


def placeholders(url: str | Secret, params: object = None, body: object = None) -> list[str]:
    """In a body only a whole value is one: braces are GraphQL's too, and a value must not become part of a query."""
    texts = [url.template if isinstance(url, Secret) else url, *_texts(params)]
    whole = [text for text in _texts(body) if _PLACEHOLDER.fullmatch(text)]
    return list(dict.fromkeys(name for text in [*texts, *whole] for name in _PLACEHOLDER.findall(text)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _filled(value: Any, values: Values, *, within_text: bool = False) -> Any:
    """A copy of `value`, with its secrets revealed and its placeholders filled."""
    if isinstance(value, Secret):
        return value.reveal()
    if isinstance(value, Mapping):
        return {name: _filled(item, values, within_text=within_text) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, values, within_text=within_text) for item in value]
    if isinstance(value, str) and within_text:
        return _PLACEHOLDER.sub(lambda found: _text(values.get(found[1], found[0])), value)
    whole = isinstance(value, str) and _PLACEHOLDER.fullmatch(value)
    return values.get(whole[1], value) if whole else value


def _text(value: Any) -> Any:
    """A value as a query spells it."""
    if isinstance(value, list):
        return list(map(_text, value))
    if isinstance(value, bool | dict):
        return exact_json.encode(value).decode()
    return spell(value) if isinstance(value, date) else str(value)


def _segment(value: object) -> str:
    if value in ("", ".", ".."):
        raise CronloadError("A value for the address is empty or only dots, which would name another endpoint.")
    return quote(_text(value), safe="")


def interval(rate_limit: str) -> float:
    """The seconds between two requests."""
    found = re.fullmatch(r"([1-9]\d*) ?/ ?(\d*) ?(s|m|h|d)(?:ec|econd|in|inute|our|ay)?s?", str(rate_limit))
    if not found:
        raise CronloadError("rate_limit= is not understood.", 'Write it like "10/s", "100/m" or "5/10s".')
    return seconds((found[2] or "1") + found[3]) / int(found[1])


class _Pace:
    def __init__(self, gap: float) -> None:
        self.gap, self.free_at, self.lock = gap, 0.0, threading.Lock()

    def wait(self, deadline: float) -> None:
        with self.lock:
            pause = max(0, self.free_at - time.monotonic())
            if pause and time.time() + pause > deadline:
                raise OutOfTime("The rate limit allows no more requests in this run.")
            self.free_at = time.monotonic() + pause + self.gap
        time.sleep(pause)


@functools.cache
def _pace(server: str, rate_limit: str) -> _Pace:
    """One for each server, so that parents, children and the rounds of a stream share it."""
    return _Pace(interval(rate_limit))


class Client:
    def __init__(self, rest: Rest, context: ReadContext, scan: Scan | None = None) -> None:
        self.rest, self.context, self.url = rest, context, reveal(rest.url)
        self.what = f"The API at {rest.url!r}" if isinstance(rest.url, Secret) else host(self.url)
        self.params, self.body = (
            given(context.run) if callable(given) else given for given in (rest.params, rest.body)
        )
        self.placed = placeholders(self.url, self.params, self.body)
        self.bounds = _bounds(rest, scan) if scan else {}

    def address(self, values: Values) -> str:
        return _PLACEHOLDER.sub(lambda found: _segment(values[found[1]]) if found[1] in values else found[0], self.url)

    def page(self, values: Values, position: Json) -> Page:
        rest, url = self.rest, self.address(values)
        first = rest.pages.first() if rest.pages else None
        params, body = _filled(self.params or {}, values, within_text=True), _filled(self.body, values)
        unplaced = {name: value for name, value in values.items() if name not in self.placed}
        for name, value in (unplaced | self.bounds | (rest.pages.params(position) if rest.pages else {})).items():
            if body is None or name.startswith("?"):
                params[name.removeprefix("?")] = value
            else:
                *above, last = name.split(".")
                functools.reduce(lambda inner, key: inner.setdefault(key, {}), above, body)[last] = value
        if rest.pages and rest.pages.linked and position:
            # A link is complete, but for the secrets that it may leave out.
            url = self._follow(url, position)
            params = {name: params[name] for name, value in (self.params or {}).items() if any(secrets_in(value))}
        params = {name: _text(value) for name, value in params.items() if value is not None}
        try:
            reply = self._send(url, params, body, rest.missing_ok and position == first)
        except HttpError as error:
            error.private = f"{error.private} (for {dict(values)})" if values else error.private
            raise
        self.context.notes.count("requests answered 404 and skipped", reply.status == 404)
        return Page.read(rest, reply, self.what, self.context.notes)

    def _follow(self, url: str, link: str) -> str:
        if link.startswith("?"):  # as `storable` left it
            return url.partition("?")[0] + link
        if link.startswith("http:") and same_origin(url, upgraded := "https" + link[4:]) and url.startswith("https"):
            return upgraded  # a server behind a proxy often forgets that it is reached over TLS
        private = self.rest.auth or self.rest.headers or any(secrets_in([self.params, self.body]))
        if private and not same_origin(url, link):
            raise CronloadError(
                f"{self.what} links to a next page on another host, where its credentials may not go.",
                "If that host is the API's real address, put it in the pipeline.",
                private=f"The host is {host(link)}.",
            )
        return link

    def _send(self, url: str, params: dict[str, Any], body: Json, may_be_missing: bool) -> Reply:
        rest, http = self.rest, self.context.http
        headers = {"Accept": "application/json"} | ({} if body is None else {"Content-Type": "application/json"})
        headers |= {name: _text(value) for name, value in _filled(rest.headers or {}, {}).items()}

        def send(signature: Signature, *accept: int) -> Reply:
            if rest.rate_limit:
                _pace(host(url), rest.rate_limit).wait(http.deadline)
            query = params | signature.params
            return http.request(
                (rest.method or ("GET" if body is None else "POST")).upper(),
                _without(url, query),
                params=query,
                headers=headers | signature.headers,
                body=None if body is None else exact_json.encode(body),
                accept=[*accept, *[404] * may_be_missing],
                what=self.what,
            )

        signature = rest.auth.sign(self.context) if rest.auth else Signature()
        try:
            return send(signature)
        except HttpError as error:
            if (
                error.status != 401
                or not rest.auth
                or (renewed := rest.auth.sign(self.context, signature)) == signature
            ):
                raise
        return send(renewed)

    def storable(self, values: Values, position: Json) -> Json:
        """A position with no credential or address in it, as `[position]`, or None if it cannot be made so."""
        if self.rest.pages and self.rest.pages.linked and position:
            signed = self.rest.auth.sign(self.context).params if self.rest.auth else {}
            secret = [name for name, value in (self.params or {}).items() if any(secrets_in(value))]
            path, _, query = _without(position, [*signed, *secret]).partition("?")
            position = ("" if path == self.address(values).partition("?")[0] else path) + "?" + query
        text = exact_json.encode(position).decode()
        return None if redact(text) != text or _CREDENTIAL.search(text) else [position]


def _without(url: str, names: Collection[str]) -> str:
    """An address without these parameters. The others stay exactly as they were spelled."""
    path, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in names)
    return f"{path}?{kept}" if kept else path


def _bounds(rest: Rest, scan: Scan) -> dict[str, object]:
    low: Any = scan.low
    if scan.high is not None and isinstance(low, datetime):
        low -= timedelta(seconds=1)  # the API's bound may be exclusive, and the scan drops what is too early
    given = {name: bound for name, bound in [(rest.cursor_param, low), (rest.until_param, scan.high)] if name}
    write = rest.cursor_format or (lambda bound: spell(bound) if isinstance(bound, date) else bound)
    return {name: write(bound) for name, bound in given.items() if bound is not None}
