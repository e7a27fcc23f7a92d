"""Issues and pull requests, the most recently changed first.

In that order a change during the read moves its row to the front, where the next read finds it, and no other row is
skipped. The first page also shows by itself whether anything is new.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from cronload.core.contracts import Checkpoint, ReadContext
from cronload.sources.cursor import Cursor
from cronload.sources.github.api import PAGE, Api

CURSOR = Cursor("updated_at")
TRAITS = CURSOR.traits(["id"])
_QUERY: dict[str, Any] = {"state": "all", "sort": "updated", "direction": "desc", "per_page": PAGE}


def read(api: Api, path: str, context: ReadContext) -> Iterator[list[dict[str, Any]] | Checkpoint]:
    stored = context.state or {}
    scan, seen = CURSOR.scan(replace(context, state=stored.get("cursor"))), {}
    first = api.get(path, accept=[400, 422], **scan.position) if scan.position else None
    if not first or first.status != 200:
        first = api.get(path, etag=stored.get("etag"), **_QUERY)
        # An ETag depends on the token too, and a workflow has a new one for each run.
        digest = stored.get("digest") if first.status == 304 else hashlib.sha256(first.body).hexdigest()[:16]
        seen = {"etag": first.headers.get("ETag", stored.get("etag")), "digest": digest}
        if digest == stored.get("digest"):
            yield Checkpoint(stored | seen | {"repository": api.repo})
            return
    before: set[int] = set()
    for page, link in api.pages(first, early=scan.low is None):
        rows = api.rows(page, "updated_at")
        fresh = [row for row in scan.keep(rows) if row["id"] not in before and "pull_request" not in row]
        before = {row["id"] for row in rows}
        if fresh:
            yield fresh
        if not link or (rows and scan.low and CURSOR.parse(rows[-1]["updated_at"]) < scan.low):  # type: ignore[operator]
            break
        if not context.run.backfill:
            position = dict(parse_qsl(urlsplit(link).query))
            yield Checkpoint({"repository": api.repo, "cursor": scan.checkpoint(position).state}, more=True)
    yield Checkpoint({"repository": api.repo, "cursor": scan.checkpoint().state, **seen})
