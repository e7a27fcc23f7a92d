"""The commits, issues, pull requests and releases of one repository on GitHub."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace

from cronload.core.contracts import Checkpoint, Json, Notes, ReadContext, Records, Source, Traits
from cronload.core.errors import CronloadError, one_of
from cronload.core.http import Http
from cronload.core.secrets import Secret, hide, reveal
from cronload.core.settings import setting
from cronload.sources.git import COMMITS
from cronload.sources.github import commits, issues
from cronload.sources.github.api import PAGE, Api

_TRAITS = {"commits": COMMITS, "issues": issues.TRAITS, "pull_requests": issues.TRAITS, "releases": Traits(("id",))}


@dataclass(frozen=True)
class GitHub(Source):
    """One stream of the repository "owner/name". GITHUB_TOKEN is used if it is set, unless `token` names another."""

    repo: str = field(compare=False)  # a renamed repository is the same source; a read tells it from another one
    stream: str = "commits"
    _: KW_ONLY
    branch: str | None = None
    token: str | Secret | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.repo, str) or not re.fullmatch(r"[\w-]+/(?!\.\.?$)[\w.-]+", self.repo, re.ASCII):
            raise CronloadError("GitHub() takes a repository's owner and name.", 'Write it like "acme/widgets".')
        one_of("stream", self.stream, _TRAITS)
        if self.branch and self.stream != "commits":
            raise CronloadError("branch= is for the stream 'commits' alone.")

    def secrets(self) -> list[str]:
        return super().secrets() if self.token else ["GITHUB_TOKEN"]

    def is_incremental(self) -> bool:
        return self.stream != "releases"

    def traits(self) -> Traits:
        return _TRAITS[self.stream]

    def rereads_from(self, state: Json) -> object:
        known = state and state["repository"] == self.repo
        return issues.CURSOR.rereads_from(state.get("cursor")) if known else None

    def probe(self) -> None:
        self._api(Http(), Notes()).get("")

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        api = self._api(context.http, context.notes)
        if self.stream == "releases":
            yield from (api.rows(page, "id") for page, _ in api.pages(api.get("releases", per_page=PAGE)))
            return
        if context.run.backfill or not context.state:
            context = replace(context, state=None)
        elif not api.is_same(context.state):
            context.notes.say("This is not the repository that was read before, so it is read from its beginning.")
            context = replace(context, state={"rewritten": True})  # a fork shares commits with its origin
        if self.stream != "commits":
            yield from issues.read(api, "issues" if self.stream == "issues" else "pulls", context)
        elif context.run.backfill:
            yield from commits.read_interval(api, self.branch, context.run)
        else:
            yield from commits.read(api, self.branch, context.state)

    def _api(self, http: Http, notes: Notes) -> Api:
        token = reveal(self.token) if self.token else setting("GITHUB_TOKEN")
        hide(token)
        return Api((setting("GITHUB_API_URL") or "https://api.github.com").rstrip("/"), self.repo, token, http, notes)
