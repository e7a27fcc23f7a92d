"""Logstash's http input. A JSON array becomes one event for each element, with no set-up on the server."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from cronload.core.contracts import Load
from cronload.core.errors import CronloadError
from cronload.core.http import Http, HttpError, host
from cronload.core.secrets import Secret, reveal
from cronload.destinations.sending import DELETED, ID, Sender

if TYPE_CHECKING:
    from cronload.destinations.messages import Messages

REQUEST_BYTES = 2**20
_TAKEN = ("host", "http", "url", "user_agent", "headers", ID, DELETED)  # the input writes its own over the first five


@dataclass(frozen=True)
class Logstash(Sender):
    url: str | Secret = field(repr=False)
    _: KW_ONLY
    username: str | Secret | None = None
    password: str | Secret | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.url, Secret) and not str(self.url).lower().startswith(("http://", "https://")):
            raise CronloadError("Logstash() takes the URL of an http input.", 'Write it like "https://host:8080".')
        if (self.username is None) != (self.password is None):
            raise CronloadError("username= and password= go together.")

    def label(self) -> str:
        return self.url.name if isinstance(self.url, Secret) else host(self.url)

    def probe(self) -> None:
        self._post([])

    def send(self, batches: Iterator[Messages], load: Load) -> None:
        import pyarrow as pa

        from cronload.destinations.spelling import json_objects

        for batch in batches:
            names = batch.rows.schema.names
            for name in (name for name in names if name in _TAKEN):
                load.notes.say(f"Column {name!r} is sent as '{name}_', because that name is taken in Logstash.")
            rows = batch.rows.rename_columns([name + "_" * (name in _TAKEN) for name in names])
            rows = rows.append_column(ID, batch.ids).append_column(DELETED, batch.deleted)
            events: list[bytes] = []
            size = 0
            for event in json_objects(rows).cast(pa.binary()).to_pylist():
                if events and size + len(event) > REQUEST_BYTES:
                    self._post(events)
                    events, size = [], 0
                events.append(event)
                size += len(event) + 1
            self._post(events)

    def _post(self, events: list[bytes]) -> None:
        headers = {"Content-Type": "application/json"}
        if self.username and self.password:
            pair = f"{reveal(self.username)}:{reveal(self.password)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        body, url = b"[%b]" % b",".join(events), reveal(self.url)
        try:
            reply = Http().request("POST", url, headers=headers, body=body, what="Logstash")
        except HttpError as error:
            if error.status != 413:
                raise
            raise CronloadError(
                f"Logstash refused a request of {len(body):,} bytes as too large.",
                "Drop or shorten the large column, or raise max_content_length on the input.",
            ) from None
        if "html" in reply.headers.get("Content-Type", ""):
            raise CronloadError("The URL answers with a web page, so it is not Logstash's http input.", "Check it.")
