"""Requests to one repository on GitHub, one at a time and within both of its rate limits."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cronload.core import exact_json
from cronload.core.contracts import Json, Notes
from cronload.core.errors import CronloadError, OutOfTime, about
from cronload.core.http import Http, HttpError, Reply, asked_wait, retry_after, same_origin
from cronload.core.threads import ahead

PAGE = 100
MAX_PAGES = 100_000
_PAGES_AHEAD = 8  # enough to go on fetching while a batch is proved and written
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_NO_ACCESS = (
    "Check the name. A private repository needs a token that may read it. A workflow's own token sees only its own "
    "repository, and needs `issues: read` or `pull-requests: read` under `permissions:` for those streams."
)
_ADVICE = {401: "Check that the token is right and has not expired.", 403: _NO_ACCESS, 404: _NO_ACCESS}


@dataclass(frozen=True)
class Api:
    root: str
    repo: str
    token: str | None
    http: Http
    notes: Notes

    @property
    def name(self) -> str:
        return f"GitHub ({self.repo})"

    def get(self, path: str, *, etag: str | None = None, accept: Collection[int] = (), **params: object) -> Reply:
        """GET a path of the repository, or a link that GitHub gave. With `etag`, the status may be 304."""
        url = path if "://" in path else f"{self.root}/repos/{self.repo}/{path}".rstrip("/")
        if not same_origin(self.root, url):
            raise CronloadError(f"{self.name} links to another host.", "Check GITHUB_API_URL.")
        own = {"Authorization": self.token and f"Bearer {self.token}", "If-None-Match": etag}
        headers = _HEADERS | {name: value for name, value in own.items() if value}
        try:
            return self.http.request(
                "GET", url, params=params, headers=headers, accept=(304, *accept), wait_for=self._wait, what=self.name
            )
        except HttpError as error:
            if error.status in _ADVICE:
                error.args = (f"{self.name} answered {error.status}. {_ADVICE[error.status]}",)
            raise

    def _wait(self, reply: Reply) -> float | None:
        """A 403 is either a rate limit, which waiting cures, or a lack of permission."""
        if reply.status not in (403, 429):
            return retry_after(reply)
        if "Retry-After" in reply.headers:
            return asked_wait(reply)
        reset = reply.headers.get("X-RateLimit-Reset", "")
        if reply.headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
            wait = int(reset) - time.time() + self.http.first_wait
            if wait > 60 and (not self.token or time.time() + wait > self.http.deadline):
                raise OutOfTime(
                    f"{self.name}: the hourly rate limit is used up for {wait / 60:.0f} more minutes.",
                    "Run again after that." if self.token else "Set GITHUB_TOKEN, which raises it from 60 requests.",
                )
            return wait
        # GitHub asks for a minute's pause when it names no other.
        return 60 * self.http.first_wait if reply.status == 429 or b"rate limit" in reply.body.lower() else None

    def pages(self, first: Reply, early: bool = True) -> Iterator[tuple[Json, str | None]]:
        """Each page with the link to the next. With `early`, that is fetched while this one is decoded and used."""
        replies = self._replies(first)
        for reply in ahead(replies, _PAGES_AHEAD) if early and "next" in first.links else replies:
            yield self.decode(reply), reply.links.get("next")

    def _replies(self, reply: Reply) -> Iterator[Reply]:
        for _ in range(MAX_PAGES):
            yield reply
            if "next" not in reply.links:
                return
            if reply.links["next"] == reply.url:
                break
            reply = self.get(reply.links["next"])
        raise CronloadError(f"{self.name} sends pages without end.", "Check GITHUB_API_URL.")

    def decode(self, reply: Reply) -> Json:
        with about(f"The reply of {self.name} (check GITHUB_API_URL)"):
            return exact_json.decode(reply.body, self.notes.count)

    def rows(self, page: Json, key: str) -> list[dict[str, Any]]:
        if not isinstance(page, list) or not all(isinstance(row, dict) and key in row for row in page):
            raise CronloadError(f"{self.name} did not send the list that was asked for.", "Check GITHUB_API_URL.")
        return page

    def is_same(self, state: Mapping[str, Any]) -> bool:
        """Whether a state is of this repository, perhaps under a former name."""
        if state["repository"].lower() == self.repo.lower():
            return True
        former = self.get(f"{self.root}/repos/{state['repository']}", accept=[404])
        return former.status == 200 and self.decode(former).get("id") == self.decode(self.get("")).get("id")
