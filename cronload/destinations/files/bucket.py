"""A folder on S3. Requests are signed here because a commit needs a conditional write, which pyarrow lacks."""

import hashlib
import hmac
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from cronload.core.errors import CronloadError
from cronload.core.http import Http, Reply
from cronload.core.s3 import SECRETS
from cronload.core.secrets import Secret
from cronload.core.settings import setting

MAX_OBJECT_BYTES = 5 * 2**30
_REFUSALS = (301, 400, 401, 403, 404, 409, 412, 501)
_REGION = "Set AWS_REGION to the bucket's region."
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "AccessDenied": "Check the keys, and that they may list the bucket and get, put and delete objects in it.",
    "PermanentRedirect": _REGION,
    "AuthorizationHeaderMalformed": _REGION,
    "NotImplemented": "A folder needs a store that has conditional writes (If-Match). A single file does not.",
}


@dataclass(frozen=True)
class _Upload:
    """A body that is read from disk, and afresh for each try."""

    path: Path

    def __len__(self) -> int:
        return self.path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")


class Bucket:
    def __init__(self, url: str) -> None:
        self.bucket, _, folder = url.removeprefix("s3://").partition("/")
        self.prefix = f"{folder.strip('/')}/".lstrip("/")

    def read(self, name: str) -> tuple[bytes, object] | None:
        reply = self._ask("GET", self.prefix + name, {"accept-encoding": "identity"})  # or its ETag may be a weak one
        return None if reply is None else (reply.body, reply.headers["ETag"])

    def swap(self, name: str, version: object, content: bytes) -> object:
        condition = {"if-match": str(version)} if version else {"if-none-match": "*"}
        if reply := self._ask("PUT", self.prefix + name, condition, content):
            return reply.headers["ETag"]
        stored = self.read(name)  # it may be our own first try, whose answer was lost
        return stored[1] if stored and stored[0] == content else None

    def publish(self, file: Path, name: str) -> None:
        if file.stat().st_size > MAX_OBJECT_BYTES:
            raise CronloadError("The file is over 5 GB, the most that S3 takes at once.", "Write to a folder.")
        if not self._ask("PUT", self.prefix + name, body=_Upload(file) or b""):
            raise CronloadError("S3 did not take the file, as something else was writing it.", "Run again.")

    def fetch(self, name: str, scratch: Path) -> Path | None:
        path = scratch / uuid.uuid4().hex
        with path.open("wb") as file:
            return path if self._ask("GET", self.prefix + name, into=file) else None

    def remove(self, name: str) -> None:
        self._ask("DELETE", self.prefix + name)

    def names(self) -> Iterator[str]:
        query = {"list-type": "2", "prefix": self.prefix}
        while reply := self._ask("GET", "", query=query):
            page = ElementTree.fromstring(reply.body)
            yield from (str(key.text).removeprefix(self.prefix) for key in page.iterfind("{*}Contents/{*}Key"))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def workplace(self) -> Path:
        folder = Path(tempfile.gettempdir(), f"cronload-uploads-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def _ask(
        self,
        method: str,
        key: str,
        headers: Mapping[str, str] | None = None,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        into: IO[bytes] | None = None,
    ) -> Reply | None:
        """None if the object is absent or the condition does not hold."""
        region = setting("AWS_REGION") or setting("AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = (setting("AWS_ENDPOINT_URL") or f"s3.{region}.amazonaws.com").rstrip("/")
        url = f"{'https://' * ('://' not in endpoint)}{endpoint}/{quote(f'{self.bucket}/{key}')}"
        url += f"?{urlencode(sorted(query.items()), quote_via=quote)}" if query else ""
        digest = hashlib.sha256()
        for piece in body if isinstance(body, _Upload) else [body or b""]:
            digest.update(piece)
        signed = {**(headers or {}), **_signature(method, url, digest.hexdigest(), region)}
        reply = Http().request(method, url, headers=signed, body=body, accept=_REFUSALS, into=into, what="S3")
        if reply.status < 300:
            return reply
        found = re.search(rb"<Code>(\w+)</Code>", reply.body)
        code = found[1].decode() if found else str(reply.status)
        if code in ("NoSuchKey", "ConditionalRequestConflict") or reply.status == 412:
            return None
        advice = _ADVICE.get(code, f"Check {', '.join(SECRETS)}, AWS_REGION and AWS_ENDPOINT_URL.")
        raise CronloadError(f"S3 refused a {method} request: {code}.", advice)


def _signature(method: str, url: str, body_hash: str, region: str) -> dict[str, str]:
    """The headers of AWS Signature Version 4."""
    access_key, secret_key = (Secret(name).reveal() for name in SECRETS)
    now, parts = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), urlsplit(url)
    headers = {"host": parts.netloc, "x-amz-content-sha256": body_hash, "x-amz-date": now}
    if token := setting("AWS_SESSION_TOKEN"):
        headers["x-amz-security-token"] = token
    names, scope = ";".join(headers), f"{now[:8]}/{region}/s3/aws4_request"
    request = [method, parts.path, parts.query, *(f"{n}:{v}" for n, v in headers.items()), "", names, body_hash]
    claim = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(request).encode()).hexdigest()])
    key = f"AWS4{secret_key}".encode()
    for step in (*scope.split("/"), claim):
        key = hmac.digest(key, step.encode(), "sha256")
    proof = f"AWS4-HMAC-SHA256 Credential={access_key}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": proof}
