"""All the pages of one list, each once, or an error that says why they cannot be had."""

from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import count

from cronload.core import exact_json
from cronload.core.contracts import Json
from cronload.core.errors import CronloadError
from cronload.sources.rest.client import Client, Values
from cronload.sources.rest.pages import CHOICES, NumberedPages
from cronload.sources.rest.replies import Page, Row

MAX_EMPTY_PAGES = 1000  # in a row
REMEMBERED_PAGES = 10_000  # a longer cycle ends at max_pages


@dataclass
class Part:
    """One page's share of a list."""

    rows: list[Row]
    position: Json
    number: int
    last: bool


class _Recent:
    """The hashes of the latest things seen, with the page number of each."""

    def __init__(self) -> None:
        self.numbers: OrderedDict[int, int] = OrderedDict()

    def add(self, value: Json, number: int) -> int | None:
        """The page on which it was seen before, if any."""
        first = self.numbers.setdefault(hash(exact_json.encode(value)), number)
        if len(self.numbers) > REMEMBERED_PAGES:
            self.numbers.popitem(last=False)
        return None if first == number else first


def listing(
    client: Client, values: Values, pool: Executor | None = None, start: tuple[Json, int] | None = None
) -> Iterator[Part]:
    """From the first page, or from the position and number in `start`. `pool` fetches numbered pages early."""
    rest, pages = client.rest, client.rest.pages
    if not pages:
        page = client.page(values, None)
        if pages is None and (sign := page.shows_more(totals=True)):
            raise CronloadError(
                f"{client.what} has more pages (see {sign!r} in its reply), but pages= is not set.",
                f"Set it to {CHOICES}, or to False if the first page is all that you want.",
            )
        yield Part(page.rows, None, 1, last=True)
        return
    position, first = start or (pages.first(), 1)
    positions, contents, early = _Recent(), _Recent(), dict[int, Future[Page]]()
    read = longest = empty = 0
    keyed, before = bool(rest.key), list[Row]()
    for number in count(first):
        page = early.pop(position).result() if pool and position in early else client.page(values, position)
        positions.add(position, number)
        if page.rows and (same := contents.add(page.rows, number)):
            if pages.numbered and same == number - 1 and len(page.rows) < longest:
                yield Part([], position, number, last=True)  # past the end, some servers give their last page again
                return
            raise _stuck(client, f"sent the rows of page {same} again as page {number}")
        read, longest, empty = read + len(page.rows), max(longest, len(page.rows)), 0 if page.rows else empty + 1
        following = pages.after(position, page)
        # The rows are copied because columns are added to those that are yielded.
        rows, before = _after_slip(before, page.rows), list(map(dict, page.rows)) if keyed else []
        if following is None:
            if not start and (page.sign("total") or 0) >= read + max(longest, 1):
                client.context.notes.say(f"The API counts {page.sign('total'):,} rows, but its pages gave fewer.")
            yield Part(rows, position, number, last=True)
            return
        if same := positions.add(following, number + 1):
            raise _stuck(client, f"leads from page {number} back to page {same}")
        if empty >= MAX_EMPTY_PAGES:
            raise _stuck(client, f"sent {empty:,} empty pages in a row")
        if number >= rest.max_pages:
            raise CronloadError(f"{client.what} has more than {number:,} pages.", "If that is right, raise max_pages=.")
        if pool and isinstance(pages, NumberedPages):
            guesses = [following + n * pages.step(page) for n in range(rest.concurrency)]
            wanted = [guess for guess in guesses if not pages.is_past_end(guess, page)]
            early = {guess: early.get(guess) or pool.submit(client.page, values, guess) for guess in wanted}
        yield Part(rows, position, number, last=False)
        position = following


def _after_slip(before: list[Row], rows: list[Row]) -> list[Row]:
    """A row that is added at the front during the read pushes the end of one page to the start of the next."""
    tail = before[before.index(rows[0]) :] if rows and rows[0] in before else []
    return rows[len(tail) :] if tail and rows[: len(tail)] == tail else rows


def _stuck(client: Client, what: str) -> CronloadError:
    return CronloadError(f"{client.what} {what}.", f"Check {client.rest.pages!r} against the API's documentation.")
