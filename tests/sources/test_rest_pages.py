import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from cronload.sources import LinkPages, NextUrlPages, NumberedPages, OffsetPages, Rest, TokenPages
from cronload.sources.rest import listing
from tests.support.reading import Reader
from tests.support.web import Response, serve

TOKENS = TokenPages(param="after", token="next")
STYLES = [LinkPages(), NextUrlPages("links.next"), TOKENS, NumberedPages(), OffsetPages()]


@pytest.fixture
def api():
    with serve(lambda _: []) as server:
        yield server


def shop(stored, style, size=3):
    """Serves a list, as it is at each request, in one style of pages."""

    def answer(request):
        query = request.query
        at = int(query.get("after") or query.get("offset") or size * (int(query.get("page", 1)) - 1))
        following = (at + size < len(stored) and f"/?after={at + size}") or None
        extra = {NextUrlPages: {"links": {"next": following}}, TokenPages: {"next": following and str(at + size)}}
        headers = {"Link": f'<{following}>; rel="next"'} if following and style == LinkPages() else {}
        return Response({"items": stored[at : at + size], **extra.get(type(style), {})}, headers=headers)

    return answer


def orders(count):
    return [{"id": number, "at": f"2020-01-01T{number // 60:02}:{number % 60:02}:00Z"} for number in range(count)]


def reader(api, pages, **options):
    return Reader(Rest(api.url, records="items", pages=pages, key="id", **options))


def in_turn(api, *replies):
    waiting = iter(replies)
    api.handler = lambda _: next(waiting)


@pytest.mark.parametrize("count", [0, 3, 10])
@pytest.mark.parametrize("style", STYLES, ids=repr)
def test_every_row_comes_once(api, style, count):
    api.handler = shop(orders(count), style)
    assert reader(api, style, concurrency=4 if style.numbered else 1).read() == orders(count)


def test_offsets_that_were_guessed_wrong_are_not_used(api):
    api.handler = lambda request: {"items": orders(30)[(at := int(request.query["offset"])) :][: 2 + at % 3]}
    assert reader(api, OffsetPages(), concurrency=4).read() == orders(30)


@pytest.mark.parametrize(
    ("pages", "last"),
    [
        (TOKENS, {"items": [], "next": "c2", "has_more": False}),
        (TOKENS, {"items": [], "next": "c1"}),
        (TOKENS, {"items": [], "next": 0}),
        (TokenPages(param="after", token="next", more="go"), {"items": [], "next": "c2", "go": False}),
        (NumberedPages(), {"items": [{"id": 2}], "meta": {"totalPages": 2}}),
        (NumberedPages(), {"items": [{"id": 2}], "next": None}),
        (NumberedPages(), Response({"items": [{"id": 2}]}, headers={"X-WP-TotalPages": 2})),
        (NumberedPages(), Response({"items": [{"id": 2}]}, headers={"Link": "</>; rel=prev"})),
        (OffsetPages(), {"items": [{"id": 2}], "isLast": True}),
    ],
)
def test_the_end_is_recognized(api, pages, last):
    in_turn(api, {"items": [{"id": 1}], "next": "c1", "go": True}, last)
    assert reader(api, pages).column("id")[0] == 1
    assert len(api.requests) == 2


def test_paging_goes_on_past_empty_pages_and_null_cursors(api):
    in_turn(api, {"items": [{"id": 1, "at": None}], "next": "a"}, {"items": [], "next": "b"}, {"items": orders(3)[2:]})
    assert reader(api, TOKENS, cursor="at").column("id") == [1, 2]


def test_a_last_page_that_is_given_again_is_the_end(api):
    api.handler = lambda request: {"items": orders(5)[3:] if request.query["page"] > "1" else orders(3)}
    assert reader(api, NumberedPages()).read() == orders(5)


@pytest.mark.parametrize(
    ("pages", "answer", "message"),
    [
        (TOKENS, lambda n: {"items": [{"id": n}], "next": "AB"[n % 2]}, "from page 3 back to page 2"),
        (LinkPages(), lambda n: Response({"items": [{"id": n}]}, headers={"Link": "</a>; rel=next"}), "back to"),
        (NumberedPages(), lambda n: {"items": orders(3), "served": n}, "rows of page 1 again as page 2"),
        (TOKENS, lambda n: {"items": [{"id": n}], "next": f"c{n}"}, "more than 9 pages"),
        (TOKENS, lambda n: {"items": [], "next": f"c{n}"}, "5 empty pages in a row"),
        (TOKENS, lambda n: {"items": [{"id": n}], "next_cursor": "c"}, "next_cursor shows one"),
        (TOKENS, lambda n: {"items": [{"id": n}], "next": None, "has_more": True}, "has_more shows one"),
        (LinkPages(), lambda n: {"items": [{"id": n}], "next": "/2"}, "next shows one"),
        (NextUrlPages(), lambda n: {"items": [{"id": n}], "next": "c1"}, "use TokenPages"),
        (TokenPages(param="a", token="next", more="go"), lambda n: {"items": [{"id": n}]}, "nothing at more="),
    ],
)
def test_pages_that_go_wrong_end_in_an_error(api, monkeypatch, pages, answer, message):
    monkeypatch.setattr(listing, "MAX_EMPTY_PAGES", 5)
    api.handler = lambda _: answer(len(api.requests))
    with pytest.raises(CronloadError, match=message):
        reader(api, pages, max_pages=9).read()


@pytest.mark.parametrize(
    "sign",
    [
        {"next": "/2"},
        {"hasMore": True},
        {"meta": {"pagination": {"total_pages": 2}}},
        {"total": 4},
        {"@odata.nextLink": "/2"},
        {"paging": {"next": {"after": "x"}}},
        {"Link": "</2>; rel=next"},
        {"X-Total-Count": "40"},
    ],
)
def test_more_pages_with_no_paging_is_an_error(api, sign):
    in_header = next(iter(sign))[0].isupper()
    api.handler = lambda _: Response(
        {"items": orders(3)} | ({} if in_header else sign), headers=sign if in_header else {}
    )
    with pytest.raises(CronloadError, match="pages= is not set"):
        reader(api, None).read()
    assert reader(api, False).read() == orders(3)


def test_one_page_that_is_all_needs_no_paging(api):
    api.handler = lambda _: {"items": orders(3), "total": 3, "next": None, "next_update": "soon", "stats": {"count": 9}}
    assert reader(api, None).read() == orders(3)


def test_pages_that_fall_short_of_the_total_are_reported(api):
    api.handler = lambda request: {"items": orders(6)[3 * int(request.query["page"]) :], "total": 6}
    (source := reader(api, NumberedPages())).read()
    assert source.notes.lines() == ["The API counts 6 rows, but its pages gave fewer."]


def test_a_row_added_at_the_front_repeats_none(api):
    stored = orders(9)
    answer = shop(stored, NumberedPages())
    api.handler = lambda request: (answer(request), len(api.requests) == 1 and stored.insert(0, {"id": 99}))[0]
    assert reader(api, NumberedPages()).read() == orders(9)


def test_limits_and_cut_replies_load_each_page_once(api):
    answer = shop(orders(7), TOKENS)
    faults = {2: Response(status=429), 3: Response("[1, 2]", cut=True), 5: Response(status=503)}
    api.handler = lambda request: faults.get(len(api.requests)) or answer(request)
    assert reader(api, TOKENS).read() == orders(7)


@pytest.mark.parametrize("style", STYLES, ids=repr)
def test_a_backfill_carries_on_where_it_stopped(api, style):
    api.handler = shop(orders(16), style)
    source = reader(api, style, cursor="at")
    rows = source.read(stop_after=1) + source.read(stop_after=2)
    assert source.partial
    assert rows + source.read() == orders(16)
    assert [request.target for request in api.requests].count(api.requests[0].target) == 2  # once to find the place


def test_a_wait_that_does_not_fit_stops_at_a_checkpoint(api):
    answer, later = shop(orders(12), TOKENS), Response(status=429, headers={"Retry-After": 900})
    api.handler = lambda request: later if len(api.requests) == 3 else answer(request)
    source = reader(api, TOKENS, cursor="at")
    assert (source.read(), source.partial) == (orders(6), True)
    assert source.read() == orders(12)[6:]


@settings(max_examples=20)
@given(style=st.sampled_from(STYLES), changes=st.lists(st.tuples(st.booleans(), st.integers(0, 14)), max_size=12))
def test_rows_that_slip_between_runs_are_not_lost(style, changes):
    stored = orders(30)
    with serve(shop(stored, style)) as api:
        source = reader(api, style, cursor="at")
        rows = source.read(stop_after=4)
        for number, (added, at) in enumerate(changes):
            stored.insert(at, {"id": -1 - number, "at": None}) if added else stored.pop(at)
        rows += source.read()
    assert {row["id"] for row in rows} >= {row["id"] for row in stored if row["at"]}


def test_an_expired_token_restarts_the_list_but_not_for_ever(api):
    answer, source = shop(orders(12), TOKENS), reader(api, TOKENS, cursor="at")

    def run():
        began = len(api.requests)
        fresh = lambda: any(not request.query for request in api.requests[began:])  # noqa: E731
        api.handler = lambda request: answer(request) if fresh() else Response(status=410)
        return source.read(stop_after=2)

    assert run() == run() == run() == orders(6)
    with pytest.raises(CronloadError, match="cannot be split"):
        run()


@pytest.mark.parametrize("token", ["ada@people.example", "x&access_token=Marker"])
def test_a_token_that_may_be_private_is_not_stored(api, token):
    in_turn(api, *({"items": [{"id": n, "at": n}], "next": token + str(n) if n < 3 else None} for n in range(4)))
    source = reader(api, TOKENS, cursor="at")
    assert len(source.read(stop_after=2)) == 4
    assert token not in json.dumps(source.state)
