"""The ways in which an API numbers or links its pages. A position is what it takes to ask for one."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from cronload.core.contracts import Json
from cronload.core.errors import CronloadError, shape
from cronload.core.http import resolve
from cronload.sources.rest.replies import MISSING, NO_NEXT, Page, dig

CHOICES = "sources.LinkPages(), NextUrlPages(...), TokenPages(...), NumberedPages() or OffsetPages()"


class Pages:
    linked: ClassVar[bool] = False  # a position is a URL
    numbered: ClassVar[bool] = False  # a position can be worked out without the page before it

    def first(self) -> Json:
        return None

    def params(self, position: Json) -> dict[str, Any]:
        return {}

    def after(self, position: Json, page: Page) -> Json:
        """The position of the next page, or None at the end."""
        raise NotImplementedError

    def _ended(self, position: Json, page: Page, found: Json) -> None:
        """A reply may leave out its last link, but not while it shows that there is more."""
        doubtful = page.flag or (position is None and found is MISSING)
        if doubtful and (sign := page.shows_more(totals=False)):
            raise CronloadError(f"{self!r} finds no next page, but the reply's {sign} shows one.", "Check pages=.")


@dataclass(frozen=True)
class LinkPages(Pages):
    """The Link header's rel="next"."""

    linked = True

    def after(self, position: Json, page: Page) -> Json:
        if "next" in page.reply.links:
            return page.reply.links["next"]
        self._ended(position, page, MISSING)
        return None


@dataclass(frozen=True)
class NextUrlPages(Pages):
    """The reply holds the address of the next page at `path`."""

    path: str = "next"
    linked = True

    def after(self, position: Json, page: Page) -> Json:
        link = dig(page.body, self.path)
        if link in NO_NEXT or page.flag is False:
            self._ended(position, page, link)
            return None
        if not isinstance(link, str) or not {"/", "?"} & set(link):
            raise CronloadError(f"{self!r} finds {shape(link)}, not an address.", "For a token, use TokenPages.")
        return resolve(page.reply.url, link)


@dataclass(frozen=True, kw_only=True)
class TokenPages(Pages):
    """The reply holds a token at the path `token`, which goes back as `param`. A flag at `more` can end the pages."""

    param: str
    token: str
    more: str | None = None

    def params(self, position: Json) -> dict[str, Any]:
        return {} if position is None else {self.param: position}

    def after(self, position: Json, page: Page) -> Json:
        token, more = dig(page.body, self.token), dig(page.body, self.more) if self.more else page.flag
        if more is MISSING and page.rows:
            raise CronloadError(f"The reply has nothing at more={self.more!r}.", "Check pages=.")
        if (self.more and more in (*NO_NEXT, "false")) or more is False:
            return None
        if token in NO_NEXT:
            if self.more:
                raise CronloadError(f"The reply has more pages, but nothing at token={self.token!r}.", "Check pages=.")
            self._ended(position, page, token)
            return None
        # A feed that has caught up hands its token back, with no rows.
        return None if token == position and not page.rows and not more else token


@dataclass(frozen=True)
class NumberedPages(Pages):
    """`param` counts pages from `start`."""

    param: str = "page"
    _: KW_ONLY
    start: int = 1
    numbered = True

    def __post_init__(self) -> None:
        if type(self.start) is not int:
            raise CronloadError("start= takes the number of the first page.")

    def first(self) -> int:
        return self.start

    def params(self, position: Json) -> dict[str, Any]:
        return {self.param: position}

    def step(self, page: Page) -> int:
        return 1

    def after(self, position: Json, page: Page) -> Json:
        # A short page is no sign of the end, since servers cap the size that is asked for.
        no_next = "next" in page.signs and page.sign("next") in NO_NEXT
        ended = not page.rows or (self.is_past_end(position + 1, page) if page.sign("pages") else no_next)
        return position + self.step(page) if page.flag or (page.flag is None and not ended) else None

    def is_past_end(self, position: int, page: Page) -> bool:
        return bool(page.sign("pages")) and position > page.sign("pages")


@dataclass(frozen=True)
class OffsetPages(NumberedPages):
    """`param` counts rows from `start`."""

    param: str = "offset"
    _: KW_ONLY
    start: int = 0

    def step(self, page: Page) -> int:
        return len(page.rows)

    def is_past_end(self, position: int, page: Page) -> bool:
        return False  # a "total" or "count" may be of this page alone
