"""What a reply holds: its records, an error in spite of its status, and signs of more pages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cronload.core import exact_json
from cronload.core.contracts import Json, Notes
from cronload.core.errors import CronloadError, about, shape
from cronload.core.http import Reply, excerpt

if TYPE_CHECKING:
    from cronload.sources.rest import Rest

Row = dict[str, Any]
MISSING: Any = object()
NO_NEXT: tuple[object, ...] = (MISSING, None, "", 0, "0", {})

# Names are compared in lower case, without punctuation.
_WRAPPER = re.compile(r"(response)?meta(data)?|paging|pagination|page(s|info)?|links|info|cursors?")
_PAGE_SIZE = re.compile(r"limit|offset|perpage|(page)?size|prev(ious)?")
_SIGNS = {
    "more": re.compile(r"(has)?more(pages|items|results|records)?|hasnext(page)?"),
    "last": re.compile(r"(is)?last(page)?"),
    "next": re.compile(r"(odata)?next(page|records)?(ur[il]|link|cursor|token|offset|number)?|continuation(token)?"),
    "pages": re.compile(r"(x|xwp)?totalpages|lastpage|nbpages"),
    "total": re.compile(r"(x|xwp)?total(count|items|results|records|entries|elements|size)?|(odata)?count"),
}


def _steps(value: Json, path: str) -> list[Json]:
    """The values on the way down a dotted path. A key may hold dots itself, and a number picks from a list."""
    steps, parts = [value], [] if path == "." else path.split(".")
    while parts and value is not MISSING and value is not None:
        if isinstance(value, dict):
            used = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in value), 1)
            value = value.get(".".join(parts[:used]), MISSING)
        else:
            fits = isinstance(value, list) and re.fullmatch(r"-?[0-9]+", parts[0])
            used, value = 1, value[int(parts[0])] if fits and -len(value) <= int(parts[0]) < len(value) else MISSING
        steps.append(value)
        parts = parts[used:]
    return [*steps, MISSING] if parts else steps


def dig(value: Json, path: str) -> Json:
    return _steps(value, path)[-1]


@dataclass
class Page:
    reply: Reply
    body: Json
    rows: list[Row]
    around: list[Json]  # the objects that enclose the records, the nearest first

    @classmethod
    def read(cls, rest: Rest, reply: Reply, what: str, notes: Notes) -> Page:
        if reply.status in (204, 404):
            return cls(reply, None, [], [])
        try:
            with about(f"The reply of {what}"):
                body = exact_json.decode(reply.body.removeprefix(b"\xef\xbb\xbf"), notes.count)
                records = rest.records or "."
                *around, found = [body, records(body)] if callable(records) else _steps(body, records)
                found = list(found) if isinstance(found, Iterator) else found
                # Where the whole reply is the row, or a function took rows from it, "error" may be data.
                if _reports_error(body) and not (_is_row(rest, body) or (callable(records) and found)):
                    raise CronloadError(f"Its status is {reply.status}, but it reports an error.", "Check the request.")
                return cls(reply, body, _rows(rest, body, found), around[::-1])
        except CronloadError as error:
            error.private = error.private or excerpt(reply.body)
            raise

    @cached_property
    def signs(self) -> dict[str, tuple[str, Any]]:
        """For each sort of sign in `_SIGNS`, the name and value of the one that is nearest to the records."""
        signs: dict[str, tuple[str, Any]] = {}
        if self.reply.links.keys() & {"next", "prev", "first", "last"}:
            signs["next"] = "Link header", self.reply.links.get("next")
        headers = [(name, value) for name, value in self.reply.headers.items() if name[:2] in ("x-", "X-")]
        for name, value in [*(field for near in self.around for field in _fields(near)), *headers]:
            value = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,15}", value) else value
            sorts = {bool: ("more", "last"), int: ("next", "pages", "total"), list: ()}.get(type(value), ("next",))
            for sort in sorts:
                undecided = sort not in signs or (sort == "next" and signs[sort][1] in NO_NEXT)
                if undecided and _SIGNS[sort].fullmatch(_plain(name)):
                    signs[sort] = name, value
        return signs

    def sign(self, sort: str) -> Any:
        return self.signs.get(sort, ("", None))[1]

    @property
    def flag(self) -> bool | None:
        """What a field such as has_more says, if there is one."""
        return not self.sign("last") if "last" in self.signs and "more" not in self.signs else self.sign("more")

    def shows_more(self, *, totals: bool) -> str | None:
        """The name of whatever plainly shows that there is another page."""
        if self.flag is not None:
            return self.signs.get("more", self.signs.get("last", ("",)))[0] if self.flag else None
        tests = {"next": self.sign("next") not in NO_NEXT}
        if totals:
            tests |= {"pages": (self.sign("pages") or 0) > 1, "total": (self.sign("total") or 0) > len(self.rows)}
        return next((self.signs[sort][0] for sort, shown in tests.items() if shown), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _fields(value: Json, depth: int = 3) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict) and depth:
        for name, inner in value.items():
            yield name, inner
            if isinstance(inner, dict) and _WRAPPER.fullmatch(_plain(name)):
                yield from _fields(inner, depth - 1)


def _reports_error(body: Json) -> bool:
    return isinstance(body, dict) and bool(
        any(body.get(name) for name in ("error", "errors", "Error", "Error Message"))
        or any(body.get(name) is False for name in ("ok", "success"))
        or body.get("status") in ("error", "fail")
    )


def _is_row(rest: Rest, body: Row) -> bool:
    return rest.records == "." and any(name in body for name in ("id", *rest.traits().key))


def _is_envelope(found: Mapping[str, Json]) -> bool:
    """Whether an object holds one list of records, and besides that only what pages them."""
    about_pages = [_WRAPPER, *_SIGNS.values(), _PAGE_SIZE]
    others = [value for name, value in found.items() if not any(p.fullmatch(_plain(name)) for p in about_pages)]
    return len(others) == 1 and isinstance(others[0], list) and all(isinstance(row, dict) for row in others[0])


def _rows(rest: Rest, body: Json, found: Any) -> list[Row]:
    if found is MISSING:
        raise CronloadError(f"It has nothing at records={rest.records!r}.", _choices(body))
    if found is None or ((rest.keyed_by or rest.parallel_arrays) and found in ({}, [])):
        return []
    if isinstance(found, Mapping):
        if rest.keyed_by:
            return [with_columns([_row(value)], {rest.keyed_by: name})[0] for name, value in found.items()]
        if rest.parallel_arrays:
            return _zipped(found)
        if rest.records is None or (not callable(rest.records) and _is_envelope(found)):
            raise CronloadError("It is an object, not a list, so say where its rows are with records=.", _choices(body))
        return [dict(found)] if found else []
    if isinstance(found, str) or not isinstance(found, Iterable) or rest.keyed_by or rest.parallel_arrays:
        wanted = "an object" if rest.keyed_by or rest.parallel_arrays else "a list or an object"
        raise CronloadError(f"Its records are {shape(found)}, not {wanted}.", _choices(body))
    return [row if type(row) is dict else _row(row) for row in found]


def _row(value: Json) -> Row:
    return dict(value) if isinstance(value, Mapping) else {"value": value}


def _zipped(found: Mapping[str, Json]) -> list[Row]:
    arrays = {name: value for name, value in found.items() if isinstance(value, list)}
    if len(set(map(len, arrays.values()))) != 1:
        raise CronloadError("parallel_arrays= needs lists of one length, and its records are not.", _choices(found))
    return [{**found, **dict(zip(arrays, values, strict=True))} for values in zip(*arrays.values(), strict=True)]


def with_columns(rows: list[Row], columns: Mapping[str, Any]) -> list[Row]:
    """Add to each row what its request or its key said about it, and overwrite nothing."""
    for name, value in columns.items():
        for row in rows:
            if (own := row.setdefault(name, value)) is not value and str(own) != str(value):
                raise CronloadError(f"The rows have a field {name!r} of their own.", "Give yours another name.")
    return rows


def _choices(body: Json) -> str:
    paths = list(_paths(body))[:12]
    return f"Paths found: {', '.join(paths)}." if paths else 'For one row per reply, write records=".".'


def _paths(value: Json, path: str = "") -> Iterator[str]:
    """Where a reply has lists and objects. Keys that may be data, such as ids and addresses, are not shown."""
    if isinstance(value, list):
        yield f'"{path or "."}" (a list of {len(value)})'
    elif isinstance(value, dict):
        inner = {name: item for name, item in value.items() if isinstance(item, dict | list)}
        alike = len(value) > 1 and len(inner) == len(value) and len({_outline(item) for item in inner.values()}) == 1
        if len(value) <= 40 and not (alike and path) and path.count(".") < 5:
            for name, item in inner.items():
                if re.fullmatch(r"[A-Za-z_-]{1,30}[0-9]?", name):
                    yield from _paths(item, f"{path}.{name}".lstrip("."))
        yield f'"{path or "."}" (one object)'


def _outline(value: Json) -> object:
    return frozenset(value) if isinstance(value, dict) else None
