import gzip
import io
import threading
import time
from email.utils import formatdate

import pytest

from cronload.core import http
from cronload.core.errors import CronloadError, OutOfTime
from cronload.core.http import Http, HttpError, Reply, asked_wait, same_origin
from cronload.core.secrets import hide
from tests.support.servers import free_port
from tests.support.web import Response, serve

QUICK = Http(first_wait=0.001)


def in_turn(*responses):
    waiting = list(responses)
    return serve(lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0])


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in the client's waits, which it lists."""

    class Clock(list):
        monotonic, sleep = time.monotonic, list.append

        def time(self):
            return 1_900_000_000 + sum(self)

    monkeypatch.setattr(http, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("header", ["0", "2", "2.5", formatdate(1_900_000_003, usegmt=True), "soon", "-1", "²", None])
def test_a_429_waits_for_the_longer_of_header_and_back_off(clock, header):
    limited = Response(status=429, headers={"Retry-After": header} if header else {})
    with serve(lambda _: limited if sum(clock) < 3 else "done") as server:
        asked = asked_wait(Reply(429, limited.headers, b"", "", {}))
        assert Http(first_wait=1).request("GET", server.url).body == b"done"
    assert asked == {"2": 2, "2.5": 2.5}.get(header, 3 if "GMT" in str(header) else 0)
    assert max(asked, 1) <= clock[0] <= max(asked, 1.2)
    assert [request.status for request in server.requests].count(200) == 1


def test_tries_outlast_a_limit_by_the_minute_and_then_end(clock):
    with in_turn(Response(status=429)) as server, pytest.raises(HttpError, match=r"429.*Gave up after 8 tries"):
        Http(first_wait=1).request("GET", server.url)
    assert 60 < sum(clock) < 160


def test_a_wait_past_the_deadline_is_not_begun(clock):
    with in_turn(Response(status=503, headers={"Retry-After": 30})) as server, pytest.raises(OutOfTime):
        Http(clock.time() + 10).request("GET", server.url)
    assert not clock


def test_a_cut_reply_is_fetched_again_and_replaces_the_download():
    with in_turn(Response("x" * 1000, cut=True), Response(status=502), "whole") as server:
        QUICK.request("GET", server.url, into=(file := io.BytesIO()))
    assert file.getvalue() == b"whole"


def test_a_server_that_hangs_or_is_down_ends_in_an_error():
    released = threading.Event()
    with serve(lambda _: released.wait(5)) as server, pytest.raises(CronloadError, match="did not answer within"):
        Http(timeout=0.02, first_wait=0.001).request("GET", server.url)
    released.set()
    with pytest.raises(CronloadError, match=r"^127.0.0.1 cannot be reached") as caught:
        QUICK.request("GET", f"http://127.0.0.1:{free_port()}/marker?marker")
    assert "marker" not in str(caught.value)


def test_a_refusal_is_not_retried_and_keeps_its_words_private():
    hide("key-that-Straddles-the-cut")
    with in_turn(Response("x" * 490 + "key-that-Straddles-the-cut", 400)) as server:
        with pytest.raises(HttpError) as caught:
            QUICK.request("GET", server.url + "/marker")
        assert len(server.requests) == 1
        assert QUICK.request("GET", server.url, accept=[400]).status == 400
    assert str(caught.value) == "127.0.0.1 answered 400 Bad Request. Check the request."
    assert caught.value.private == "x" * 490 + "***"


def test_the_size_limit_counts_unpacked_bytes(monkeypatch):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    packed = Response(gzip.compress(b" " * 2**22), headers={"Content-Encoding": "gzip"})
    with in_turn(packed) as server, pytest.raises(CronloadError, match="more than 1 MB"):
        QUICK.request("GET", server.url)


def test_headers_and_bodies_follow_no_redirect_to_another_host():
    with in_turn("there") as other:
        hops = {"/": "/near", "/near": other.url, "/loop": "/loop"}
        with serve(lambda request: Response(status=307, headers={"Location": hops[request.path]})) as server:
            assert QUICK.request("GET", server.url, params={"key": "k"}, headers={"X-Key": "k"}).body == b"there"
            assert [request.headers["X-Key"] for request in server.requests + other.requests] == ["k", "k", None]
            with pytest.raises(CronloadError, match="another host"):
                QUICK.request("POST", server.url, body=b"secret")
            with pytest.raises(CronloadError, match="more than 10 times"):
                QUICK.request("GET", server.url + "/loop")
    assert [request.target for request in other.requests] == ["/"]


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        ("https://a.example/x", "https://A.example:443/y", True),
        ("http://a.example", "https://a.example", True),
        ("https://a.example", "http://a.example", False),
        ("https://a.example", "https://a.example:8443", False),
        ("https://a.example", "https://a.example@b.example", False),
        ("https://a.example", "https://b.example\\@a.example", False),
        ("https://a.example", "https://a.example:port", False),
    ],
)
def test_same_origin(ours, theirs, same):
    assert same_origin(ours, theirs) == same


def test_links_one_connection_and_no_cookies():
    headers = {"Link": '</b?ids=1,2;3>; title="x"; rel="Next last", <a>;rel=prev', "Set-Cookie": "user=1"}
    with in_turn(Response(headers=headers)) as server:
        links = [QUICK.request("GET", server.url).links for _ in range(2)][1]
    assert links == dict.fromkeys(["next", "last"], f"{server.url}/b?ids=1,2;3") | {"prev": f"{server.url}/a"}
    assert (len(server.connections), server.requests[1].headers["Cookie"]) == (1, None)


@pytest.mark.parametrize("url", ["shop.example/marker", "file:///marker", "http://[marker"])
def test_a_bad_address_is_not_quoted(url):
    with pytest.raises(CronloadError, match="not valid") as caught:
        QUICK.request("GET", url)
    assert "marker" not in str(caught.value)


def test_a_proxy_from_the_environment_is_used(monkeypatch):
    with in_turn("by proxy") as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        url = f"http://127.0.0.1:{free_port()}/path"
        assert QUICK.request("GET", url, headers={"user-agent": "mine"}).body == b"by proxy"
    assert (proxy.requests[0].target, proxy.requests[0].headers.get_all("User-Agent")) == (url, ["mine"])
