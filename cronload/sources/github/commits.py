"""Commits, by the head's SHA: a merge brings in commits of any age, so a date cursor would lose them.

The state is `head` (all that it reaches is loaded), its `etag`, `pending` (a pinned head, and the next page of the
way to it) and `rewritten` (loaded commits once left the branch, so they may come back).
"""

from collections.abc import Generator, Iterator
from datetime import UTC, timedelta
from typing import Any

from cronload.core.contracts import Checkpoint, Json, Run, Traits
from cronload.core.http import HttpError
from cronload.sources.git import REREADS, in_interval
from cronload.sources.github.api import PAGE, Api

Rows = list[dict[str, Any]]
_FORGOTTEN = (404, 422, 500)  # an unknown SHA, unrelated histories, or a difference too large to compute


def read(api: Api, branch: str | None, stored: Json) -> Iterator[Rows | Checkpoint | Traits]:
    state = {"head": None, "etag": None, "pending": None, "rewritten": False, **(stored or {}), "repository": api.repo}
    reply = api.get("commits", etag=state["etag"], accept=[409], sha=branch, per_page=1)
    if reply.status == 200 and (newest := api.rows(api.decode(reply), "sha")):
        head, state["etag"] = newest[0]["sha"], None
        while state["pending"] or state["head"] != head:
            state["pending"] = state["pending"] or {"head": head, "page": 1}
            if state["rewritten"]:
                yield REREADS
            if not (yield from _advance(api, state, head)):
                api.notes.say("GitHub no longer knows the last commit that was read, so all are read again.")
                state |= {"head": None, "pending": None, "rewritten": True}
        state["etag"] = reply.headers.get("ETag")
    yield Checkpoint(state)


def _advance(api: Api, state: dict[str, Any], newest: str) -> Generator[Rows | Checkpoint, None, bool]:
    """Move `state` to its pending head. False if GitHub cannot show the way there."""
    base, head, start = state["head"], state["pending"]["head"], state["pending"]["page"]
    try:
        path, pin = (f"compare/{base}...{head}", None) if base else ("commits", head)
        first = api.get(path, sha=pin, per_page=PAGE, page=start)
    except HttpError as error:
        if error.status in _FORGOTTEN and (base or (head != newest and error.status != 500)):
            return False
        raise
    for number, (page, more) in enumerate(api.pages(first), start):
        if base:
            comparison = page if isinstance(page, dict) else {}
            page = api.rows(comparison.get("commits"), "sha")
            if not more and (number - 1) * PAGE + len(page) < comparison.get("ahead_by", 0):
                return False  # a very long comparison is cut off
            state["rewritten"] |= bool(comparison.get("behind_by"))
        if page := _without_blobs(api.rows(page, "sha")):
            yield page
        state |= {"pending": {"head": head, "page": number + 1}} if more else {"head": head, "pending": None}
        if more or head != newest:
            yield Checkpoint(dict(state), more=True)
    return True


def read_interval(api: Api, branch: str | None, run: Run) -> Iterator[Rows]:
    """The commits whose committer date is in a backfill's interval."""
    reply = api.get("commits", accept=[409], sha=branch, per_page=1)
    if reply.status == 409 or not (newest := api.rows(api.decode(reply), "sha")):
        return
    # GitHub does not say whether its bounds are inclusive.
    bounds = run.interval_start - timedelta(seconds=1), run.interval_end + timedelta(seconds=1)
    since, until = (f"{bound.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" for bound in bounds)
    for page, _ in api.pages(api.get("commits", sha=newest[0]["sha"], since=since, until=until, per_page=PAGE)):
        if commits := in_interval(_without_blobs(api.rows(page, "sha")), run):
            yield commits


def _without_blobs(commits: Rows) -> Rows:
    """A signature can hide an address from any pattern, and the payload repeats the commit."""
    for commit in commits:
        if verification := commit.get("commit", {}).get("verification"):
            verification.pop("signature", None)
            verification.pop("payload", None)
    return commits
