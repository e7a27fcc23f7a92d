"""One stream of a connector, as a source."""

from __future__ import annotations

import contextlib
import hashlib
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from cronload.columns.names import NESTED
from cronload.core import exact_json
from cronload.core.contracts import Checkpoint, Described, Json, Notes, ReadContext, Records, Source, Traits
from cronload.core.errors import CronloadError, about, suggest
from cronload.core.fingerprint import fingerprint
from cronload.core.locks import lock_file
from cronload.core.secrets import Secret
from cronload.core.settings import Duration, seconds, several
from cronload.sources.connectors import schemas, sharing
from cronload.sources.connectors.connection import Connection
from cronload.sources.connectors.programs import Program
from cronload.sources.connectors.session import STATE_FORMAT, Event, Session, Stream

_CATALOG_SECONDS = 600  # how long a followed stream goes without a new `discover`
_programs: dict[str, tuple[Program, Json]] = {}
_catalogs: dict[str, tuple[float, dict[str, Json]]] = {}


@dataclass
class Connector(Source):
    connection: str | Path = field(compare=False)
    stream: str
    _: KW_ONLY
    key: str | Sequence[str] | None = field(default=None, compare=False)
    cursor: str | None = None
    timeout: Duration = field(default="30m", compare=False)
    essence: object = field(init=False, repr=False)

    protocol: ClassVar[type[Session]]
    deleted: ClassVar[str]  # the column in which the protocol reports a deletion

    def __post_init__(self) -> None:
        if not isinstance(self.connection, str | Path) or not isinstance(self.stream, str):
            raise CronloadError(
                f"{type(self).__name__} takes the path of a connection file and the name of one stream.",
                "For several streams, make an extract of each: they share one read.",
            )
        if seconds(self.timeout) <= 0:
            raise CronloadError("timeout= must be above zero.")
        self.file = self.open_connection(Path(self.connection))
        self.essence = self.file.essence()

    def open_connection(self, path: Path) -> Connection:
        raise NotImplementedError

    def program(self, notes: Notes) -> Program:
        raise NotImplementedError

    def describe(self, id: str, found: Json) -> Stream:
        """How to read the stream that `discover` described as `found`."""
        raise NotImplementedError

    def secrets(self) -> list[str]:
        return [*self.file.secrets(), "STATE_KEY"]  # in case the connector rotates a credential

    def is_incremental(self) -> bool:
        return True

    def traits(self) -> Traits:
        return Traits(several(self.key), self.cursor, rereads=True)

    def probe(self) -> None:
        with about(str(self.connection)), tempfile.TemporaryDirectory() as folder:
            session = self._session(Path(folder), None)
            # Signing in may spend a refresh token, and only a run can store the next one.
            if session.config and not session.config.may_rotate():
                session.check()
                self._stream(session.discover(), None)

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        folder = context.folder.absolute() / f"connector-{fingerprint([type(self).__name__, repr(self.file)])}"
        # One connection runs once at a time, since two sign-ins at once would spend the same single-use token.
        with about(str(self.connection)), contextlib.ExitStack() as turn:
            turn.enter_context(lock_file(folder.with_suffix(".lock")))
            session = self._session(folder, context)
            catalog = self._catalog(session, folder / "discovered.json")
            own = self._stream(catalog, context.state)
            streams = sharing.companions(own, list(self._peers(context, catalog)))
            events = turn.enter_context(contextlib.closing(sharing.read(session, streams, catalog)))
            if len(streams) > 1:
                spooled = folder / f"spool-{fingerprint(repr(streams))}"
                if not spooled.exists():
                    sharing.spool(events, streams, spooled, context.deadline)
                if replay := sharing.claim(spooled, streams.index(own), context.deadline):
                    turn.close()
                    yield from self._deliver(own, replay)
                    return
                events = turn.enter_context(contextlib.closing(sharing.read(session, [own], catalog)))
            yield from self._deliver(own, events)

    def _session(self, folder: Path, context: ReadContext | None) -> Session:
        for name in self.file.secrets():  # a missing one is better found before the install than after it
            Secret(name).reveal()
        files = folder / "files"
        files.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        files.chmod(0o777)  # a container's user is not ours
        notes, key = context.notes if context else Notes(), repr([type(self), Path.cwd(), self.file])
        program, spec = _programs.get(key) or (self.program(notes), None)
        session = self.protocol(self.file, program, files, seconds(self.timeout), context, notes)
        _programs[key] = program, _spec(session) if spec is None else spec
        session.configure(_programs[key][1])
        return session

    def _catalog(self, session: Session, shared: Path) -> dict[str, Json]:
        """All extracts of a run must see the same one, or they would not agree on who reads with whom."""
        if not shared.exists():
            assert session.config
            key = hashlib.sha256(repr([Path.cwd(), self.file, session.config.original]).encode()).hexdigest()
            if key not in _catalogs or time.monotonic() > _catalogs[key][0]:
                _catalogs[key] = time.monotonic() + _CATALOG_SECONDS, session.discover()
            session.file(shared.name, _catalogs[key][1]).rename(shared)
        catalog: dict[str, Json] = exact_json.decode(shared.read_bytes())
        return catalog

    def _stream(self, catalog: dict[str, Json], state: Json) -> Stream:
        named = [id for id, found in catalog.items() if self.stream in (found.get("name"), found.get("stream"))]
        ids = [self.stream] if self.stream in catalog else named
        if len(ids) > 1:
            raise CronloadError(f"Several streams are called {self.stream!r}.", f"Name one of: {', '.join(ids)}.")
        if not ids:
            raise CronloadError(f"The connector has no stream {self.stream!r}.", suggest(self.stream, catalog))
        if state is not None and state.get("format") != STATE_FORMAT:
            raise CronloadError("Its stored state is from a later release of cronload.", "Upgrade cronload.")
        stream = self.describe(ids[0], catalog[ids[0]])
        # Given the state of a finished full refresh, a connector reads nothing and succeeds.
        return replace(stream, state=state if stream.incremental else None)

    def _peers(self, context: ReadContext, catalog: dict[str, Json]) -> Iterator[Stream]:
        for peer, state in context.peers:
            if isinstance(peer, type(self)) and peer.file == self.file:
                with contextlib.suppress(CronloadError):  # its own extract will report that
                    yield peer._stream(catalog, state)

    def _deliver(self, stream: Stream, events: Iterable[Event]) -> Iterator[Records | Checkpoint | Traits]:
        state, key, cursor = stream.state, several(self.key) or stream.traits.key, stream.traits.cursor
        # With no cursor a changed row looks like a repeat, and to append it twice is better than to lose it.
        traits, types = self._declared(stream.schema, Traits(key, cursor, rereads=bool(cursor)))
        yield traits
        for _, kind, value in events:
            if kind == "rows":
                if not traits.deleted and any(self.deleted in row for row in value):
                    yield (traits := self._with_deletes(traits))
                yield Described(value, types)
            elif kind == "schema":
                key = traits.key or tuple(value["key"])
                traits, types = self._declared(value["schema"], replace(traits, key=key))
                yield traits
            elif kind != "done":
                state = value
                if kind == "checkpoint":
                    yield Checkpoint(state, more=True)
        yield Checkpoint(state)

    def _declared(self, schema: Json, traits: Traits) -> tuple[Traits, dict[str, Any]]:
        needed = [name.replace(".", NESTED) for name in (*traits.key, traits.cursor or "")]
        types = {
            name: kind
            for name, kind in schemas.column_types(schema)
            if not any(path.startswith(name + NESTED) for path in needed)
        }
        return self._with_deletes(traits) if self.deleted in schemas.properties(schema) else traits, types

    def _with_deletes(self, traits: Traits) -> Traits:
        """A deletion may carry nothing but the key, so only a position in the log can outrank the order of arrival."""
        if (traits.cursor or "").startswith(("_ab_cdc_", "_sdc_")):
            return replace(traits, deleted=self.deleted)
        return Traits(traits.key, deleted=self.deleted)


def _spec(session: Session) -> Json:
    """An installed connector's spec is kept beside it, since asking for it takes seconds."""
    program = session.program
    if not program.home or session.connection.manifest:
        return session.spec()
    kept = program.home / f"spec-{fingerprint(program.command)}.json"
    with contextlib.suppress(OSError, CronloadError):  # not there yet, or half written
        return exact_json.decode(kept.read_bytes())
    if spec := session.spec():
        kept.write_bytes(exact_json.encode(spec))
    return spec
