"""The verbs that hide personal data."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cronload.core.contracts import Rows, VerbContext
from cronload.core.errors import one_of
from cronload.transforms.paths import below, family, within
from cronload.transforms.shaping import ColumnVerb, check_names

if TYPE_CHECKING:
    from cronload.transforms.lazy import Column

MASK_KEY = "MASK_KEY"
# An at sign as it is, in its wide and small forms, and as URLs, HTML and JSON escape it.
AT = r"(?:@|＠|﹫|%(?:25)*40|&#0*64;|&#[xX]0*40;|&commat;|\\u0040)"


@dataclass(frozen=True)
class Mask(ColumnVerb):
    masked: tuple[str, ...]
    how: str = "redact"
    private = True

    def __post_init__(self) -> None:
        check_names(self.label(), self.masked)
        one_of("how", self.how, ("drop", "redact", "partial", "hash"))

    def plan(self, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
        from cronload.transforms.masking import masked

        return masked(self, rows, context, strict)

    def covers(self, path: str, columns: list[str]) -> list[str]:
        """Every spelling counts: to mask `email` and load `Email` would be a leak."""
        return [column for column in columns if below(path, column) is not None]

    def secrets(self) -> list[str]:
        return [MASK_KEY] if self.how == "hash" else []

    def hides(self, column: str) -> str | None:
        return self.how if any(self.covers(path, [column]) for path in self.masked) else None

    def columns(self, known: list[str] | None) -> list[str] | None:
        if known is None:
            return None
        for path in self.masked:
            if not self.covers(path, known) and not any(within(path, column) for column in known):
                family(path, known)
        hidden = {column for path in self.masked for column in self.covers(path, known)}
        return [column for column in known if self.how != "drop" or column not in hidden]


@dataclass(frozen=True)
class Drop(Mask):
    how: str = "drop"

    def covers(self, path: str, columns: list[str]) -> list[str]:
        return family(path, columns, required=False)


@dataclass(frozen=True)
class ScrubEmails(ColumnVerb):
    private = True

    def plan(self, rows: Rows, context: VerbContext, strict: bool) -> list[Column]:
        from cronload.transforms.emails import scrubbed

        return scrubbed(rows)

    def label(self) -> str:
        return "scrub_emails"

    def renamed(self, column: str) -> str:
        return (self.columns([column]) or [column])[0]

    def columns(self, known: list[str] | None) -> list[str] | None:
        if not any(re.search(AT, name) for name in known or ()):
            return known
        from cronload.transforms.emails import scrub_names

        return scrub_names(known or [])
