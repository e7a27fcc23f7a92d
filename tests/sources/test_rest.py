"""Requests, records, parents and cursors. Paging and signing in have files of their own."""

import json
import threading
import time
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest

from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.core.secrets import secret
from cronload.sources import Bearer, LinkPages, NumberedPages, Rest, TokenPages
from tests.support.parts import a_run
from tests.support.reading import Reader
from tests.support.web import Response, serve


@pytest.fixture
def api():
    with serve(lambda _: []) as server:
        yield server


def read(api, reply, path="", **options):
    api.handler = reply if callable(reply) else lambda _: reply
    return Reader(Rest(api.url + path, **options)).read()


@pytest.mark.parametrize(
    ("reply", "options", "rows"),
    [
        (b'\xef\xbb\xbf[{"n": 1234567890.0123456789}]', {}, [{"n": Decimal("1234567890.0123456789")}]),
        ([7, 8], {}, [{"value": 7}, {"value": 8}]),
        (Response(status=204), {}, []),
        ({"data": {"items": [{"a": 1}]}, "errors": []}, {"records": "data.items"}, [{"a": 1}]),
        ({"data": {"items": None}}, {"records": "data.items"}, []),
        ([{"pages": 1}, [{"a": 1}]], {"records": "1"}, [{"a": 1}]),
        ({"v1.2": {"a": 1}}, {"records": "v1.2"}, [{"a": 1}]),
        ({"id": 1, "error": "jam", "next": "x"}, {"records": "."}, [{"id": 1, "error": "jam", "next": "x"}]),
        ({"d1": {"a": 1}, "d2": 5}, {"keyed_by": "day"}, [{"a": 1, "day": "d1"}, {"value": 5, "day": "d2"}]),
        ({"t": [1, 2], "unit": "C"}, {"parallel_arrays": True}, [{"t": 1, "unit": "C"}, {"t": 2, "unit": "C"}]),
        ({"e": [{"n": {"a": 1}}]}, {"records": lambda reply: (edge["n"] for edge in reply["e"])}, [{"a": 1}]),
    ],
)  # fmt: skip
def test_records(api, reply, options, rows):
    assert read(api, reply, **options) == rows


@pytest.mark.parametrize(
    ("reply", "options", "message"),
    [
        ({"data": {"items": [1]}, "marker@x.example": []}, {"records": "data.item"}, r'"data.items" \(a list of 1'),
        ({"users": {"marker": {"a": 1}, "bob": {"a": 2}}}, {"records": "x"}, r'found: "users" \(one object'),
        ({"data": None}, {"records": "data.items"}, "nothing at records="),
        ({"data": {"items": [{"a": 1}], "next": None}}, {"records": "data"}, '"data.items"'),
        ({"message": "marker"}, {}, "say where its rows are"),
        ({"items": "marker"}, {"records": "items"}, "text of 6 characters"),
        ({"error": "marker"}, {"records": "."}, "reports an error"),
        ({"data": [{"a": 1}], "errors": [{"message": "marker"}]}, {"records": "data"}, "reports an error"),
        ({"ok": False}, {"records": lambda reply: (row for row in reply.get("rows", []))}, "reports an error"),
        ({"a": [1], "b": [1, 2]}, {"parallel_arrays": True}, "one length"),
        ("<html>marker</html>", {}, "not valid JSON"),
        ('[{"a": "marker"}, {"a"', {}, "not valid JSON"),
        (b"", {}, "not valid JSON"),
        (Response("marker", 400), {}, "400"),
        ([{"city": "marker"}], {"each": {"city": ["Oslo"]}}, "'city' of their own"),
    ],
)  # fmt: skip
def test_a_bad_reply_is_an_error_that_quotes_nothing(api, reply, options, message):
    with pytest.raises(CronloadError, match=message) as caught:
        read(api, reply, "/marker?marker", **options)
    assert "marker" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "shop.example/marker"}, "full address"),
        ({"url": "https://a.example/{id}"}, "nothing fills"),
        ({"auth": {"tokn": "marker"}}, "auth= takes"),
        ({"pages": LinkPages}, "pages= takes"),
        ({"headers": "Authorization: marker"}, "takes a dict"),
        ({"each": {"city": "Oslo"}}, "takes a list"),
        ({"cursor_param": "since"}, "Name its column"),
        ({"concurrency": 4, "pages": LinkPages()}, "one by one"),
        ({"concurrency": 99}, "1 to 16"),
        ({"rate_limit": 10}, "10/s"),
        ({"method": "DELETE"}, "GET, POST"),
        ({"parent": Rest("https://a.example")}, "put a field"),
        ({"parent": Rest("https://a.example", cursor="at")}, "cannot have a cursor"),
    ],
)
def test_a_bad_declaration(options, message):
    with pytest.raises(CronloadError, match=message) as caught:
        Rest(**{"url": "https://a.example"} | options)
    assert "marker" not in str(caught.value)


def test_credentials_and_tuning_do_not_make_another_source():
    tuned = Rest("https://a.example", auth=Bearer("marker"), pages=NumberedPages(), concurrency=4, rate_limit="1/s")
    assert fingerprint(tuned) == fingerprint(Rest("https://a.example")) != fingerprint(Rest("https://b.example"))
    assert "marker" not in repr(tuned)


def test_params_are_spelled_as_apis_expect(api, monkeypatch):
    monkeypatch.setenv("KEY", "k{city}")
    params = {"on": True, "no": None, "day": date(2030, 1, 2), "id": [1, 2], "key": secret("KEY"), "q": "in {city}"}
    read(api, [], "/?fixed=a%2Fb", params=params, each={"city": ["a&b"]})
    assert api.requests[0].target == "/?fixed=a%2Fb&on=true&day=2030-01-02&id=1&id=2&key=k%7Bcity%7D&q=in+a%26b"


def test_each_value_is_a_request_and_a_column(api):
    rows = read(api, lambda r: {"at": r.target}, "/{city}", records=".", each={"city": ["a/b", "c"], "day": [1]})
    assert rows == [{"at": "/a%2Fb?day=1", "city": "a/b", "day": 1}, {"at": "/c?day=1", "city": "c", "day": 1}]
    with pytest.raises(CronloadError, match="another endpoint"):
        read(api, [], "/{city}", each={"city": [".."]})


def test_graphql(api):
    def answer(request):
        after = request.json()["variables"].get("after")
        info = {"endCursor": f"c{after}", "hasNextPage": not after}
        return {"data": {"other": {"pageInfo": {"hasNextPage": False}}, "list": {"nodes": [after], "pageInfo": info}}}

    body = {"query": "{list {owner}}", "variables": {"owner": "{owner}"}}
    pages = TokenPages(param="variables.after", token="data.list.pageInfo.endCursor")
    assert len(read(api, answer, body=body, records="data.list.nodes", pages=pages, each={"owner": [5]})) == 2
    assert api.requests[1].json() == {"query": "{list {owner}}", "variables": {"owner": 5, "after": "cNone"}}
    assert (api.requests[1].method, body["variables"]) == ("POST", {"owner": "{owner}"})


def family(request):
    if request.path == "/orders":
        return [{"id": number} for number in [*range(12), 3, None]]
    order, page = int(request.path.split("/")[2]), int(request.query["page"])
    if order == 11:
        return Response(status=404)
    return [{"id": f"{order}.{page}", "at": "2020-01-01T00:00:00Z"}] * (page <= order)


def children(api, **options):
    api.handler = family
    return Reader(
        Rest(api.url + "/orders/{id}/items", parent=Rest(api.url + "/orders"), pages=NumberedPages(), **options)
    )


ITEMS = [(order, f"{order}.{page}") for order in range(11) for page in range(1, order + 1)]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_children_come_once_and_in_order(api, concurrency):
    reader = children(api, missing_ok=True, concurrency=concurrency)
    assert [(row["parent_id"], row["id"]) for row in reader.read()] == ITEMS
    assert len(reader.notes.lines()) == 2


def test_a_missing_child_or_parent_field_is_an_error(api):
    with pytest.raises(CronloadError, match="404"):
        children(api).read()
    with pytest.raises(CronloadError, match="no single value at 'number'"):
        read(api, family, "/orders/{number}", parent=Rest(api.url + "/orders"))


def test_children_can_be_read_over_several_runs(api):
    reader = children(api, missing_ok=True, cursor="at", key="id")
    rows = reader.read(stop_after=4)
    assert reader.partial
    assert sorted((row["parent_id"], row["id"]) for row in rows + reader.read()) == sorted(ITEMS)


@pytest.mark.parametrize("options", [{"each": {"page": range(2, 6)}}, {"pages": NumberedPages()}])
def test_requests_overlap_when_asked_to(api, options):
    together = threading.Barrier(4, timeout=10)

    def answer(request):
        if 2 <= (page := int(request.query["page"])) <= 5:
            together.wait()
        return [{"n": page}] * (page <= 5)

    assert [row["n"] for row in read(api, answer, concurrency=4, **options)][-4:] == [2, 3, 4, 5]


def test_the_rate_limit_holds_across_threads(api):
    started = time.monotonic()
    read(api, [], each={"n": range(6)}, concurrency=3, rate_limit="40/s")
    assert time.monotonic() - started >= 5 / 40


def test_the_cursor_goes_back_with_its_look_back(api):
    stored = [{"id": 1, "at": "2020-01-01T12:00:00+05:00"}, {"id": 0, "at": "2019-01-01T00:00:00Z"}]
    api.handler = lambda _: stored
    reader = Reader(Rest(api.url, key="id", cursor="at", cursor_param="since", start="2019-06-01"))
    assert reader.column("id") == [1]
    assert reader.read() == []
    stored += [{"id": 2, "at": "2020-01-01T07:00:00Z"}, {"id": 3, "at": None}, {"id": 4, "at": "2020-01-01T08:00:00Z"}]
    assert reader.column("id") == [1, 2, 3, 4]
    assert reader.traits.rereads
    assert [request.query["since"] for request in api.requests] == ["2019-06-01", *["2020-01-01T06:55:00Z"] * 2]


def test_an_epoch_cursor_in_a_body_and_a_cursor_in_a_filter(api):
    api.handler = lambda _: [{"at": 1_600_000_000}]
    reader = Reader(Rest(api.url, body={}, cursor="at", epoch="s", cursor_param="filter.from"))
    reader.read(), reader.read()
    assert [request.json() for request in api.requests] == [{}, {"filter": {"from": 1_599_999_700}}]
    read(api, [], cursor="at", start="2020-01-02", cursor_param="q", cursor_format=lambda day: f"at ge {day:%d.%m.%Y}")
    assert api.requests[-1].query == {"q": "at ge 02.01.2020"}


def test_a_backfill_reads_its_interval(api):
    api.handler = lambda _: [{"at": f"2030-01-0{day}T00:00:00Z"} for day in (1, 2)]
    options = {"cursor": "at", "cursor_param": "from", "until_param": "to"}
    source = Rest(api.url, params=lambda run: {"day": run.interval_start.date()}, **options)
    assert Reader(source).column("at", run=replace(a_run(), backfill=True)) == ["2030-01-01T00:00:00Z"]
    assert api.requests[0].query == {"day": "2030-01-01", "from": "2029-12-31T23:59:59Z", "to": "2030-01-02T00:00:00Z"}


def test_a_secret_address_is_in_no_error_or_state(api, monkeypatch):
    monkeypatch.setenv("FEED", f"{api.url}/Marker-in-path?sig=Marker-in-query")
    link = {"Link": f'<{api.url}/Marker-in-path?page=2>; rel="next"'}
    replies = {
        None: Response([{"at": 1}], headers=link),
        "2": Response([{"at": 2}], headers={"Link": "<?page=3>; rel=next"}),
    }
    api.handler = lambda request: replies.get(request.query.get("page"), Response(request.target, 400))
    reader = Reader(Rest(secret("FEED"), pages=LinkPages(), cursor="at"))
    assert reader.column("at", stop_after=2) == [1, 2]
    with pytest.raises(CronloadError, match=r"secret\('FEED'\) answered 400") as caught:
        reader.read()
    assert "Marker" not in f"{json.dumps(reader.state)} {caught.value} {caught.value.private}"


def test_probe_asks_for_one_page(api):
    api.handler = lambda _: [{"a": 1}]
    Rest(api.url, pages=NumberedPages(), concurrency=4).probe()
    assert len(api.requests) == 1
    with pytest.raises(CronloadError, match="nothing at"):
        Rest(api.url, records="items").probe()
