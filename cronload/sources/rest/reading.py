"""A whole read: one list for each value of `each` and each parent row, and the places at which a run may stop."""

from __future__ import annotations

import hashlib
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cronload.core import exact_json
from cronload.core.contracts import Checkpoint, Json, Notes, ReadContext, Run
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.core.http import Http, HttpError
from cronload.core.secrets import Secret
from cronload.core.threads import ahead
from cronload.sources.rest.client import Client, Values
from cronload.sources.rest.listing import Part, listing
from cronload.sources.rest.pages import OffsetPages
from cronload.sources.rest.replies import MISSING, Row, dig, with_columns

if TYPE_CHECKING:
    from cronload.sources.rest import Rest

Job = tuple[int, Values]  # one list, after its rank, by which a later run finds its place
_SEARCH = 10  # pages, each way, in which a later run looks for the rows at which this one stopped
_EARLY_PAGES = 5  # of a list that is fetched before its turn
_KNOWN_PAGES = 8


def read(rest: Rest, context: ReadContext) -> Iterator[list[Row] | Checkpoint]:
    scan = rest.scan(context)
    client = Client(rest, context, scan)
    if scan is None or context.run.backfill:
        for rows, _ in ahead(_Walk(client).pages()):
            if rows := scan.keep(rows) if scan else rows:
                yield rows
        if scan:
            yield scan.checkpoint()
        return
    # The look-back mostly brings the very page that the last read brought. Leaving it out makes a quiet run cheap.
    known, digests = [] if scan.position else (context.state or {}).get("pages", []), list[str]()
    for rows, place in ahead(_Walk(client, scan.position or {}).pages()):
        if rows := scan.keep(rows):
            if comparing := len(digests) < _KNOWN_PAGES:
                digests.append(hashlib.sha256(exact_json.encode(rows)).hexdigest()[:16])
            if not (comparing and digests[-1] in known):
                yield rows
        if place:
            yield scan.checkpoint(place)
    yield Checkpoint(scan.checkpoint().state | {"pages": digests})


def probe(rest: Rest) -> None:
    """Fetch the first page, unless that would spend a refresh token whose successor only a run can store."""
    if "STATE_KEY" in rest.secrets():
        for name in rest.secrets():
            Secret(name).reveal()
        return
    now = datetime.now(UTC)
    run = Run("probe", "", now, now - timedelta(days=1), now, now)
    with tempfile.TemporaryDirectory() as folder:
        context = ReadContext(run, None, Http(), Notes(), Path(folder), lambda _: None, lambda *_: None)
        next(_Walk(Client(replace(rest, concurrency=1), context, rest.scan(context))).pages(), None)


class _Walk:
    """With `place`, where an earlier run stopped or else empty, pages come with places at which this one may."""

    def __init__(self, client: Client, place: dict[str, Any] | None = None) -> None:
        self.client, self.rest, self.stops = client, client.rest, place is not None
        self.asked = fingerprint([self.rest.pages, client.params, client.body, client.bounds])
        self.place = place if place and place["asked"] == self.asked else {}
        self.restarts = self.place.get("restarts", 0)

    def pages(self) -> Iterator[tuple[list[Row], Json]]:
        pool = ThreadPoolExecutor(self.rest.concurrency) if self.rest.concurrency > 1 else None
        own = self.rest.each or {}
        try:
            for number, ((rank, values), parts) in enumerate(self._lists(pool)):
                if number and self.stops:
                    yield [], self._at(rank)
                columns = {name if name in own else f"parent_{name}".replace(".", "_"): values[name] for name in values}
                for part in parts:
                    place = self._after(rank, values, part)
                    yield with_columns(part.rows, columns), place
        finally:
            if pool:
                pool.shutdown(wait=False, cancel_futures=True)

    def _jobs(self) -> Iterable[Job]:
        rest, each = self.rest, self.rest.each or {}
        own = [dict(zip(each, values, strict=True)) for values in product(*each.values())]
        if rest.parent is None:
            return enumerate(own)
        jobs = (
            (_short_hash(values) >> 12, values)
            for row in self._parents(rest.parent)
            for values in (row | v for v in own)
        )
        # Parents come in another order tomorrow, so a read that may stop puts them in an order of its own.
        return sorted(jobs, key=lambda job: job[0]) if self.stops else jobs

    def _parents(self, parent: Rest) -> Iterator[dict[str, Any]]:
        client = Client(replace(parent, rate_limit=parent.rate_limit or self.rest.rate_limit), self.client.context)
        names, seen = self.rest.parent_fields(), set[str]()
        for row in (row for rows, _ in _Walk(client).pages() for row in rows):
            values = {name: dig(row, name) for name in names}
            if absent := [name for name in names if values[name] is MISSING or isinstance(values[name], dict | list)]:
                raise CronloadError(
                    f"A parent row has no single value at {absent[0]!r}.",
                    "Put one of its fields between the braces.",
                    private=f"It has: {', '.join(row)}.",
                )
            if None in values.values():
                client.context.notes.count("parent rows with nothing to ask by (a null), skipped")
            elif (text := repr(values)) not in seen:
                seen.add(text)
                yield values

    def _lists(self, pool: Executor | None) -> Iterator[tuple[Job, Iterable[Part]]]:
        several = bool(self.rest.each or self.rest.parent)
        jobs = (job for job in self._jobs() if job[0] >= self.place.get("job", 0))
        lists = ((job, self._parts(job, None if several else pool)) for job in jobs)
        if not pool or not several:
            yield from lists
            return
        begun: deque[tuple[Job, Future[list[Part]], Iterator[Part]]] = deque()
        while True:
            for job, parts in islice(lists, 2 * self.rest.concurrency - len(begun)):
                begun.append((job, pool.submit(list, islice(parts, _EARLY_PAGES)), parts))
            if not begun:
                return
            job, early, parts = begun.popleft()
            yield job, chain(early.result(), parts)

    def _parts(self, job: Job, pool: Executor | None) -> Iterator[Part]:
        rank, values = job
        if "page" in self.place and rank == self.place["job"]:
            if rest_of_list := self._find_place(values, pool):
                yield from rest_of_list
                return
            if self.restarts >= 2:
                raise CronloadError(
                    f"{self.client.what} keeps losing the page at which a run stops, so the read cannot be split.",
                    "Run once with --full-refresh and a larger --budget, or set a later start=.",
                )
            self.restarts += 1
            self.client.context.notes.say("The page at which the last run stopped is gone, so the list is read again.")
        yield from listing(self.client, values, pool)

    def _find_place(self, values: Values, pool: Executor | None) -> Iterator[Part] | None:
        """Carry on after the last rows that were read. Between runs, tokens expire and rows slip to other pages."""
        pages, place = self.rest.pages, self.place
        starts = [(place["page"], place["number"])]
        if pages and pages.numbered:
            back = _SEARCH * (place["size"] if isinstance(pages, OffsetPages) else 1)
            starts.append((max(pages.first(), place["page"] - back), max(1, place["number"] - _SEARCH)))
        for start, reach in zip(starts, [1, 2 * _SEARCH] if starts[1:] else [_SEARCH], strict=True):
            parts = listing(self.client, values, pool, start)
            try:
                for part in islice(parts, reach):
                    if found := [at for at, row in enumerate(part.rows) if self._mark(row) in place["rows"]]:
                        return chain([replace(part, rows=part.rows[found[-1] + 1 :])], parts)
            except HttpError as error:
                if error.status not in (400, 404, 410, 422):
                    raise
        return None

    def _at(self, rank: int) -> dict[str, Any]:
        return {"asked": self.asked, "job": rank, "restarts": self.restarts}

    def _after(self, rank: int, values: Values, part: Part) -> Json:
        if not self.stops or part.last or not part.rows or self.rest.parent:
            return None
        if not (position := self.client.storable(values, part.position)):
            return None
        page = {"page": position[0], "number": part.number, "size": len(part.rows)}
        return self._at(rank) | page | {"rows": list(map(self._mark, part.rows[-10:]))}

    def _mark(self, row: Row) -> int:
        """Tells a row from the others, and from its own later versions."""
        key = self.rest.traits().key
        identity = [dig(row, name) for name in (*key, self.rest.cursor or "")]
        return _short_hash(identity if key and MISSING not in identity else row)


def _short_hash(value: Json) -> int:
    return zlib.crc32(exact_json.encode(value))
