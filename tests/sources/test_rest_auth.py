import base64
import json
import multiprocessing
import time
from urllib.parse import quote_plus

import pytest

from cronload.core.contracts import Notes, ReadContext
from cronload.core.errors import CronloadError
from cronload.core.http import Http
from cronload.core.secrets import redact, secret
from cronload.sources import ApiKey, Basic, Bearer, LinkPages, NextUrlPages, OAuth2, Rest
from cronload.sources.rest import auth
from tests.support.parts import a_run
from tests.support.reading import Reader
from tests.support.web import Response, serve

KEY = "fake+key/1="


class Provider:
    """Voids each refresh token on use, and takes only the newest access token."""

    def __init__(self):
        self.refresh, self.access, self.issued, self.lifetime, self.broken = "refresh-0", None, 0, 3600, False

    def __call__(self, request):
        if request.path != "/token":
            signed_in = request.headers["Authorization"] == f"Bearer {self.access}"
            return Response(status=401 if not signed_in else 400) if self.broken or not signed_in else [{"id": 1}]
        if request.form().get("refresh_token", self.refresh) != self.refresh:
            return Response({"error": "invalid_grant", "sent": request.form()}, 400)
        self.issued += 1
        self.refresh, self.access = f"refresh-{self.issued}", f"access-{self.issued}"
        return {"access_token": self.access, "refresh_token": self.refresh, "expires_in": self.lifetime}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("REFRESH", "refresh-0")
    monkeypatch.setattr(auth, "_access_tokens", {})
    with serve(Provider()) as server:
        yield server


def refreshing(api, **options):
    return Rest(api.url, auth=OAuth2(api.url + "/token", client_id="me", refresh_token=secret("REFRESH"), **options))


@pytest.mark.parametrize(
    ("way", "header", "value"),
    [
        (Bearer(secret("KEY")), "Authorization", f"Bearer {KEY}"),
        (Basic("me", secret("KEY")), "Authorization", "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()),
        (ApiKey(secret("KEY")), "X-API-Key", KEY),
        (ApiKey(secret("KEY").within("Token {}"), header="Authorization"), "Authorization", f"Token {KEY}"),
    ],
)
def test_credentials_are_sent_but_follow_no_link_to_another_host(api, way, header, value):
    with serve(lambda _: []) as other:
        api.handler = lambda _: Response([], headers={"Link": f"<{other.url}>; rel=next"})
        with pytest.raises(CronloadError, match="another host"):
            Reader(source := Rest(api.url, auth=way, pages=LinkPages())).read()
        assert (api.requests[0].headers[header], other.requests, source.secrets()) == (value, [], ["KEY"])
        Reader(Rest(api.url, pages=LinkPages())).read()
        assert len(other.requests) == 1


@pytest.mark.parametrize("options", [{"auth": ApiKey(secret("KEY"), param="k")}, {"params": {"k": secret("KEY")}}])
def test_a_key_in_the_query_goes_with_every_page_and_into_no_state_or_error(api, options):
    def answer(request):
        page = int(request.query.get("page", 1))
        echo = f"{request.target} {request.query['k']} {base64.b64encode(KEY.encode()).decode()}"
        link = f"/?page={page + 1}" + f"&k={quote_plus(KEY)}" * (page == 1)
        return {"items": [{"at": page}], "next": link} if page < 4 else Response(echo, 400)

    api.handler = answer
    reader = Reader(Rest(api.url, records="items", pages=NextUrlPages(), cursor="at", **options))
    assert reader.column("at", stop_after=2) == [1, 2]
    with pytest.raises(CronloadError, match="400") as caught:
        reader.read()
    assert {request.target.count("k=") for request in api.requests} == {1}
    assert caught.value.private == "/?page=4&k=*** *** ***"
    assert "fake" not in f"{caught.value} {json.dumps(reader.state)}"


def test_client_credentials_are_exchanged_once_and_again_when_refused(api):
    way = OAuth2(api.url + "/token", client_id="me", client_secret=secret("KEY"), scope="read", basic=True)
    reader = Reader(Rest(api.url, auth=way, each={"n": range(4)}, concurrency=4))
    assert (len(reader.read()), api.handler.issued) == (4, 1)
    assert api.requests[0].form() == {"scope": "read", "grant_type": "client_credentials"}
    assert base64.b64decode(api.requests[0].headers["Authorization"][6:]).decode() == f"me:{quote_plus(KEY)}"
    api.handler.access = "revoked"
    assert (len(reader.read()), api.handler.issued) == (4, 2)
    assert (reader.credentials, reader.source.secrets(), redact("access-2")) == ({}, ["KEY"], "***")


def test_an_access_token_is_renewed_before_it_expires(api, monkeypatch):
    (reader := Reader(refreshing(api))).read()
    monkeypatch.setattr(auth, "time", type("Later", (), {"time": lambda: time.time() + 3500}))
    reader.read()
    assert (api.handler.issued, {request.status for request in api.requests}) == (2, {200})


def test_a_rotated_token_outlives_a_failed_run_and_yields_to_a_new_secret(api, monkeypatch):
    reader, api.handler.broken = Reader(refreshing(api)), True
    with pytest.raises(CronloadError, match="400"):
        reader.read()
    auth._access_tokens.clear()
    api.handler.broken = False
    assert reader.read()
    auth._access_tokens.clear()
    api.handler.refresh = "granted-anew"
    with pytest.raises(CronloadError, match="Get a new one") as caught:
        reader.read()
    assert "refresh-2" not in caught.value.private
    monkeypatch.setenv("REFRESH", "granted-anew")
    assert reader.read()


def test_no_token_is_spent_if_its_successor_cannot_be_stored(api, monkeypatch, tmp_path):
    def unavailable(_):
        raise CronloadError("No STATE_KEY.")

    with pytest.raises(CronloadError, match="STATE_KEY"):
        list(refreshing(api).read(ReadContext(a_run(), None, Http(), Notes(), tmp_path, unavailable, None)))
    monkeypatch.setenv("STATE_KEY", "a-long-enough-Key-1")
    refreshing(api).probe()
    assert not api.requests
    assert (refreshing(api).secrets(), refreshing(api, rotates=False).secrets()) == (
        ["REFRESH", "STATE_KEY"],
        ["REFRESH"],
    )


def _read_in_worker(source, folder):
    saved = folder / "saved"
    load, save = (lambda _: saved.read_text() if saved.exists() else None), (lambda _, value: saved.write_text(value))
    assert list(source.read(ReadContext(a_run(), None, Http(), Notes(), folder, load, save)))


def test_parallel_workers_spend_one_token_once(api, tmp_path):
    provider = api.handler
    api.handler = lambda request: time.sleep(0.1 * (request.path == "/token")) or provider(request)
    start = multiprocessing.get_context("fork").Process
    workers = [start(target=_read_in_worker, args=(refreshing(api), tmp_path)) for _ in range(3)]
    for worker in workers:
        worker.start()
    assert [worker.join(30) or worker.exitcode for worker in workers] == [0, 0, 0]
    assert provider.issued == 1
