"""Singer taps, and the protocol that they speak."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cronload.core import exact_json
from cronload.core.contracts import Json, Notes, Traits
from cronload.core.errors import CronloadError, about, one_of
from cronload.core.secrets import redact
from cronload.core.settings import several
from cronload.sources.connectors.connection import Connection, read_connection
from cronload.sources.connectors.programs import Program, program
from cronload.sources.connectors.session import Event, Session, Stream, opened_state, stored_state
from cronload.sources.connectors.source import Connector


def _metadata(found: Json) -> dict[str, Json]:
    """What the catalog says of the stream itself, as opposed to its fields."""
    return next((item["metadata"] for item in found.get("metadata") or () if not item["breadcrumb"]), {})


def _selected(found: Json, selected: bool, choices: Json = None) -> Json:
    """A catalog entry with all of its fields selected, or none. The oldest taps look for the mark in the schema."""
    fields = [item for item in found.get("metadata") or () if item["breadcrumb"]]
    items: list[Json] = [{"breadcrumb": [], "metadata": _metadata(found) | (choices or {})}, *fields]
    for number, item in enumerate(items):
        wanted = selected and item["metadata"].get("inclusion") != "unsupported"
        items[number] = item | {"metadata": item["metadata"] | {"selected": wanted}}
    return found | {"metadata": items, "schema": (found.get("schema") or {}) | {"selected": selected}}


class SingerSession(Session):
    def spec(self) -> Json:
        """Only taps made with Meltano's SDK have one."""
        return self._document("--about", "--format=json").get("settings") or {}

    def configure(self, spec: Json) -> None:
        super().configure(spec)
        assert self.config
        self.config.values.setdefault("disable_collection", True)  # Singer's switch for usage reports

    def discover(self) -> dict[str, Json]:
        streams = self._document(*self.config_option(), "--discover").get("streams")
        if self.code:
            raise self.failure(saw_rows=False)
        if not isinstance(streams, list):
            raise CronloadError("The tap gave no catalog in answer to --discover.", private=redact(self.log))
        return {found.get("tap_stream_id") or found["stream"]: found for found in streams}

    def _document(self, *arguments: str | Path) -> dict[str, Json]:
        """The JSON object that a command prints, after any lines of other text."""
        start = re.search(rb"(?ms)^\{.*\}", b"".join(self.output(*arguments)))
        with contextlib.suppress(CronloadError):
            return dict(exact_json.decode(start[0])) if start else {}
        return {}

    def read(self, streams: Sequence[Stream], catalog: dict[str, Json]) -> Generator[Event, None, None]:
        entries = {id: _selected(found, False) for id, found in catalog.items()} | {s.id: s.entry for s in streams}
        flag = self.connection.catalog_flag or "--catalog"
        arguments: list[str | Path] = [flag, self.file("catalog.json", {"streams": list(entries.values())})]
        if streams[0].state:
            arguments += ["--state", self.file("state.json", opened_state(streams[0].state))]
        # A tap's messages may call a stream by its id or by its name.
        ids = {catalog[s.id].get("stream"): s.id for s in streams} | {id: id for id in catalog}
        named: set[str | None] = set()
        with contextlib.closing(self.messages(*self.config_option(), *arguments)) as output:
            for messages in output:
                try:
                    for name, kind, value in _events(messages):
                        named.add(ids.get(name, name))
                        for stream in streams:
                            if stream.incremental if kind == "state" else ids.get(name) == stream.id:
                                yield Event(stream.id, kind, value)
                except (KeyError, TypeError):
                    raise CronloadError("The tap wrote a message that Singer's protocol lacks.") from None
        if self.code:
            raise self.failure(saw_rows=True)
        strays = named - {"", *catalog, *(found.get("stream") for found in catalog.values())}
        if (unread := [stream.id for stream in streams if stream.id not in named]) and (strays or not named):
            raise CronloadError(
                f"The tap succeeded, but said nothing of {unread[0]!r}.",
                "If it is an old one, add `catalog_flag: --properties` under `source:`.",
                private=redact(self.log),
            )


def _events(messages: list[Json]) -> Iterator[Event]:
    rows: dict[str, list[Json]] = defaultdict(list)
    for message in messages:
        kind = str(message.get("type")).upper()
        if kind == "RECORD":
            rows[message["stream"]].append(message["record"])
            continue
        yield from (Event(name, "rows", rows.pop(name)) for name in list(rows))
        if kind == "STATE":
            yield Event("", "state", stored_state("SINGER", message["value"]) if message["value"] else None)
        elif kind == "SCHEMA":
            described = {"schema": message["schema"], "key": several(message.get("key_properties"))}
            yield Event(message["stream"], "schema", described)
        elif kind == "BATCH":
            raise CronloadError("The tap sends its rows in files.", "Remove batch_config from its config.")
    yield from (Event(name, "rows", some) for name, some in rows.items())


@dataclass
class Singer(Connector):
    """One stream of the Singer tap that a connection file describes."""

    log_based: bool = field(default=False, kw_only=True)

    protocol = SingerSession
    deleted = "_sdc_deleted_at"

    def open_connection(self, path: Path) -> Connection:
        file = read_connection(path, ("pip", "executable"), ("python", "catalog_flag"))
        with about(str(path)):
            one_of("catalog_flag", file.catalog_flag or "--catalog", ("--catalog", "--properties"))
        return file

    def program(self, notes: Notes) -> Program:
        if self.file.pip and not re.search("==|@", self.file.pip[0]):
            notes.say(f"{self.file.path} names no version of its tap, so it may change. Add ==VERSION under `pip`.")
        return program(self.file.executable or "tap-*", self.file.pip, self.file.python)

    def describe(self, id: str, found: Json) -> Stream:
        known = _metadata(found)
        forced = known.get("forced-replication-method")
        forced = forced.get("replication-method") if isinstance(forced, dict) else forced
        method = forced or known.get("replication-method") or found.get("replication_method")
        offered = several(known.get("valid-replication-keys"))
        cursor = self.cursor or known.get("replication-key") or found.get("replication_key")
        cursor = cursor or (offered[0] if len(offered) == 1 and method != "FULL_TABLE" else None)
        if self.log_based:
            method, cursor = "LOG_BASED", None
        elif self.cursor or not method:
            method = "INCREMENTAL" if cursor else "FULL_TABLE"
        choices = {"replication-method": method} | ({"replication-key": cursor} if cursor else {})
        entry = _selected(found, True, choices) | {name.replace("-", "_"): value for name, value in choices.items()}
        key = known.get("table-key-properties") or found.get("key_properties") or known.get("view-key-properties")
        traits = Traits(several(key), cursor)
        return Stream(id, found.get("schema") or {}, traits, method != "FULL_TABLE", entry)
