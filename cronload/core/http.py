"""The one HTTP client: time and size limits, retries, and redirects that never take credentials elsewhere."""

import functools
import io
import math
import os
import random
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from cronload.core.errors import CronloadError, OutOfTime, Transient
from cronload.core.secrets import redact
from cronload.core.settings import seconds, setting

if TYPE_CHECKING:
    import requests

MAX_REPLY_BYTES = 256 * 2**20
MAX_DOWNLOAD_BYTES = 50 * 2**30
MAX_CONNECTIONS = 16  # that are kept open to one server
_TRIES = 6
_TRIES_WHEN_LIMITED = 8  # their waits outlast a limit that counts by the minute
_WORTH_A_RETRY = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)  # the last five are Cloudflare's
_REDIRECTS = 10
_LONGEST_WAIT = 3700  # a little over the hour in which most rate limits reset
_HEADERS = {"User-Agent": "cronload", "Accept": "*/*", "Accept-Encoding": "gzip, deflate"}
_ADVICE = {
    401: "Check that the token or password is set, right, and not expired.",
    403: "Check that the token may read this.",
    404: "Check the address, and that the token may see it.",
    429: "Ask less often, or set a rate limit.",
}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # in any letter case
    body: bytes
    url: str
    links: dict[str, str]  # the Link header, by relation


class HttpError(CronloadError):
    """The server said no. Its words may echo a key or a row, so they count as private."""

    status = 0  # stays 0 if it never answered


def retry_after(reply: Reply) -> float | None:
    """The wait that a reply asks for before another try, or None if another try is useless."""
    return asked_wait(reply) if reply.status in _WORTH_A_RETRY else None


def asked_wait(reply: Reply) -> float:
    """The seconds of the Retry-After header, or 0 if it is missing or junk."""
    header = reply.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(header)
    try:
        return mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0


def same_origin(url: str, other: str) -> bool:
    """Whether credentials meant for `url` may go to `other`: the same host and port, or its upgrade to TLS."""
    try:
        ours, theirs = urlsplit(url), urlsplit(other)
        ports = {None if p.port == {"http": 80, "https": 443}.get(p.scheme) else p.port for p in (ours, theirs)}
    except ValueError:
        return False
    # Parsers disagree about where a backslash ends the host, so such a URL is nobody's.
    same_place = ours.hostname == theirs.hostname and len(ports) == 1 and "\\" not in theirs.netloc
    return same_place and theirs.scheme in (ours.scheme, "https")


def host(url: str) -> str:
    """The one part of a URL that an error may show."""
    try:
        return urlsplit(url).hostname or "The server"
    except ValueError:
        return "The server"


@dataclass(frozen=True)
class Http:
    deadline: float = math.inf  # as time.time(); no wait runs past it
    timeout: float = field(default_factory=lambda: seconds(setting("CRONLOAD_HTTP_TIMEOUT") or 60))
    first_wait: float = field(default_factory=lambda: seconds(setting("CRONLOAD_RETRY_WAIT") or 1))

    def request(
        self,
        method: str,
        url: str,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        accept: Collection[int] = (),
        wait_for: Callable[[Reply], float | None] = retry_after,
        into: IO[bytes] | None = None,
        what: str = "",
    ) -> Reply:
        """Return a 2xx reply, or one whose status is in `accept`. With `into`, a 2xx body goes to that file.

        Errors name `what`, or else the host: the rest of a URL may hold a key, a cursor or a row's value.
        """
        what, tries = what or host(url), 0
        while True:
            tries += 1
            try:
                reply = self._follow(method, url, params, headers, body, into, what)
            except Transient as error:
                problem, asked = HttpError(str(error)), 0.0
            else:
                wait = None if reply.status < 300 else wait_for(reply)
                if wait is None:
                    if reply.status < 300 or reply.status in accept:
                        return reply
                    raise _refusal(what, reply)
                problem, asked = _refusal(what, reply), wait
            if tries >= (_TRIES_WHEN_LIMITED if problem.status == 429 else _TRIES):
                problem.args = (f"{problem} Gave up after {tries} tries.",)
                raise problem
            pause = max(asked, self.first_wait * 2 ** (tries - 1) * random.uniform(1, 1.2))
            if pause > _LONGEST_WAIT or time.time() + pause > self.deadline:
                raise OutOfTime(str(problem), f"A wait of {pause:.0f} s does not fit in this run.")
            time.sleep(pause)

    def _follow(
        self,
        method: str,
        url: str,
        params: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        body: bytes | None,
        into: IO[bytes] | None,
        what: str,
    ) -> Reply:
        for _ in range(_REDIRECTS):
            reply = self._send(method, url, params, headers, body, into, what)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            target = resolve(reply.url, reply.headers["Location"])
            if reply.status == 303:
                method, body = "GET", None
            if not same_origin(url, target):
                if body is not None:
                    raise CronloadError(f"{what} redirects to another host.", "Use that address if you trust it.")
                headers = None
            url, params = target, None
        raise CronloadError(f"{what} redirects more than {_REDIRECTS} times.", "Check the address.")

    def _send(
        self,
        method: str,
        url: str,
        params: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        body: bytes | None,
        into: IO[bytes] | None,
        what: str,
    ) -> Reply:
        import requests
        import urllib3

        try:
            parts = urlsplit(url)
            adapter, settings = _connections(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", os.getpid())
            request = requests.Request(method, url, _HEADERS | dict(headers or {}), data=body, params=params).prepare()
            with adapter.send(request, stream=True, timeout=self.timeout, **settings) as response:
                content = io.BytesIO()
                if into is not None and response.status_code < 300:
                    into.seek(0)
                    into.truncate()
                    self._drain(response.raw, into, MAX_DOWNLOAD_BYTES, what)
                else:
                    self._drain(response.raw, content, MAX_REPLY_BYTES, what)
                links = _links(response.url, response.headers.get("Link", ""))
                return Reply(response.status_code, response.headers, content.getvalue(), response.url, links)
        except requests.exceptions.SSLError:
            raise CronloadError(f"{what} has a TLS certificate that is not trusted.", "Check the address.") from None
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise Transient(f"{what} did not answer within {self.timeout:g} s.") from None
        except requests.ConnectionError:
            raise Transient(f"{what} cannot be reached.", "Check the address, and that the server is up.") from None
        except urllib3.exceptions.HTTPError:
            raise Transient(f"{what} cut its reply short.") from None
        except ValueError:
            raise CronloadError(f"{what}: the address or a header is not valid.", "Use a full http(s) URL.") from None

    def _drain(self, stream: Any, sink: IO[bytes], limit: int, what: str) -> None:
        started, size = time.monotonic(), 0
        while chunk := stream.read1(2**20, decode_content=True):
            size += sink.write(chunk)
            if size > limit:
                raise CronloadError(f"{what} sent more than {limit // 2**20:,} MB in one reply.", "Ask for less.")
            # A server that drips bytes never trips the socket's timeout.
            if time.monotonic() - started > self.timeout + size / 20_000:
                raise Transient(f"{what} is sending its reply too slowly.")


def resolve(url: str, link: str) -> str:
    """The full address of a link in the reply from `url`."""
    try:
        return urljoin(url, link)
    except ValueError as error:
        raise CronloadError(f"{host(url)} sent a link that is not valid.", private=str(error)) from None


def _links(url: str, header: str) -> dict[str, str]:
    """Unlike requests' own reading, this keeps a semicolon in a URL and takes several relations to a link."""
    found = re.findall(r'<([^<>]*)>[^<]*?;\s*rel\s*=\s*(?:"([^"]*)"|([\w.-]+))', header, re.IGNORECASE)
    return {name: resolve(url, link) for link, quoted, bare in found for name in (quoted or bare).lower().split()}


@functools.lru_cache(maxsize=32)
def _connections(origin: str, process: int) -> "tuple[requests.adapters.HTTPAdapter, dict[str, Any]]":
    """Warm connections to one server, with its proxy and TLS settings. `process` keeps a fork off its parent's.

    A Session on top would double the cost of a request, read redirects with no size limit, let ~/.netrc replace the
    declared credentials, and keep cookies that sign one source in as another.
    """
    import requests

    if not origin.startswith(("http://", "https://")):
        raise ValueError
    found = requests.Session().merge_environment_settings(origin, {}, None, None, None)
    adapter = requests.adapters.HTTPAdapter(pool_maxsize=MAX_CONNECTIONS)
    return adapter, {"proxies": dict(found["proxies"]), "verify": found["verify"]}


def _refusal(what: str, reply: Reply) -> HttpError:
    from http.client import responses

    error = HttpError(
        f"{what} answered {reply.status} {responses.get(reply.status, '')}".strip() + ".",
        _ADVICE.get(reply.status, "Check the request." if reply.status < 500 else "The fault is on its side."),
        private=excerpt(reply.body),
    )
    error.status = reply.status
    return error


def excerpt(body: bytes) -> str:
    """The start of a reply. It is redacted before it is cut, since half a key would no longer be recognized."""
    return redact(body[:20_000].decode(errors="replace"))[:500]
