"""Airbyte's source connectors, and the protocol that they speak."""

import contextlib
import re
import shutil
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cronload.columns.names import NESTED
from cronload.core import exact_json
from cronload.core.contracts import Json, Notes, Traits
from cronload.core.errors import CronloadError, Transient, about, one_of
from cronload.core.secrets import redact
from cronload.sources.connectors import schemas
from cronload.sources.connectors.connection import Connection, read_connection, read_yaml
from cronload.sources.connectors.programs import NotPublished, Program, program
from cronload.sources.connectors.session import Event, Session, Stream, opened_state, public, stored_state
from cronload.sources.connectors.source import Connector

CDK = "airbyte-cdk==7.39.1"  # runs manifests, unless `pip:` names another version
_HTTP_STATUS = re.compile(r"(?i)(?:HTTP|status code)\W{0,3}([45]\d\d)\b")
_OFFICIAL = re.compile(r"airbyte/(source-[\w-]+)(?::([\w.-]+))?")


def airbyte_program(file: Connection, notes: Notes) -> Program:
    if file.executable:
        return program(file.executable, file.pip, file.python)
    if file.manifest:
        if lost := [path for path in (file.manifest, file.components) if path and not Path(path).is_file()]:
            raise CronloadError(f"There is no file {lost[0]}.", "Give its path from the top of the repository.")
        packages = file.pip if any(re.match(r"airbyte[-_]cdk\b", line) for line in file.pip) else (CDK, *file.pip)
        unsafe = {"AIRBYTE_ENABLE_UNSAFE_CODE": "true"} if file.components else {}
        return program("source-declarative-manifest", packages, file.python, unsafe)
    if not file.docker_image:
        return program(_script(file.pip[0]), file.pip, file.python)
    official = _OFFICIAL.fullmatch(file.docker_image)
    if not re.search(r":(?!latest$)[^/]+$", file.docker_image):
        notes.say(f"{file.path} names no version of its connector, so it may change. End docker_image with :VERSION.")
    if official and file.run_with != "docker":
        pin = "" if official[2] in (None, "latest") else f"=={official[2]}"
        try:
            return program(official[1], [f"airbyte-{official[1]}{pin}", *file.pip], file.python)
        except NotPublished:
            if file.run_with or not shutil.which("docker"):
                raise
            notes.say(f"{file.docker_image} is not on PyPI, so Docker runs it. `run_with: docker` saves the look-up.")
    return Program(image=file.docker_image)


def _script(package: str) -> str:
    """Airbyte's packages are named after their command."""
    named = re.match(r"airbyte-(source-[\w-]+)", package)
    return named[1] if named else "source-*"


def _id(descriptor: Json) -> str:
    return f"{descriptor['namespace']}.{descriptor['name']}" if descriptor.get("namespace") else str(descriptor["name"])


class AirbyteSession(Session):
    def spec(self) -> Json:
        if self.connection.manifest:
            manifest = read_yaml(Path(self.connection.manifest))
            if not isinstance(manifest, dict):
                raise CronloadError(f"{self.connection.manifest} is not a connector's manifest.")
            return (manifest.get("spec") or {}).get("connection_specification") or {}
        return self._ask("spec", "spec").get("connectionSpecification") or {}

    def config_option(self) -> list[str | Path]:
        files = {"--manifest-path": self.connection.manifest, "--components-path": self.connection.components}
        return [*super().config_option(), *(word for pair in files.items() if pair[1] for word in pair)]

    def check(self) -> None:
        answer = self._ask("connectionStatus", "check", *self.config_option())
        if answer.get("status") != "SUCCEEDED":
            raise CronloadError(f"The connector's check failed: {public(answer.get('message') or 'it gave no reason')}")

    def discover(self) -> dict[str, Json]:
        return {_id(found): found for found in self._ask("catalog", "discover", *self.config_option())["streams"]}

    def _ask(self, answer: str, *arguments: str | Path) -> Json:
        found, errors = None, list[Json]()
        for messages in self.messages(*arguments):
            for message in messages:
                found = message.get(answer) or found
                self.note_trouble(message, errors)
        if found and found.get("status") == "FAILED":
            return found
        if errors:
            raise _rebuilt(errors, saw_rows=False)
        if self.code:
            raise self.failure(saw_rows=False)
        if not found:
            raise CronloadError(f"The connector gave no answer to `{arguments[0]}`.", private=redact(self.log))
        return found

    def overhear(self, block: bytes) -> None:
        if self.config and b"CONNECTOR_CONFIG" in block:
            for line in block.split(b"\n"):
                try:
                    config = exact_json.decode(line)["control"]["connectorConfig"]["config"]
                except (CronloadError, KeyError, TypeError):
                    continue
                self.config.update(config)

    def read(self, streams: Sequence[Stream], catalog: dict[str, Json]) -> Generator[Event, None, None]:
        arguments: list[str | Path] = [
            "--catalog",
            self.file("catalog.json", {"streams": [stream.entry for stream in streams]}),
        ]
        if states := [stream.state for stream in streams if stream.state]:
            kind, whole = states[0]["kind"], opened_state(states[0])
            given = {"STREAM": list(map(opened_state, states)), "GLOBAL": [whole], "LEGACY": whole}[kind]
            arguments += ["--state", self.file("state.json", given)]
        reading = _Reading(self, streams, catalog)
        with contextlib.closing(self.messages("read", *self.config_option(), *arguments)) as output:
            for messages in output:
                try:
                    yield from reading.events(messages)
                except (KeyError, TypeError, AttributeError):
                    raise CronloadError("The connector wrote a message that Airbyte's protocol lacks.") from None
        if reading.errors:
            raise _rebuilt(reading.errors, saw_rows=True)
        if self.code:
            raise self.failure(saw_rows=True)
        if reading.incomplete:
            raise CronloadError(
                f"The connector did not finish {', '.join(sorted(reading.incomplete))}, and gave no reason.",
                "Run this on your own machine to see its log.",
                private=redact(self.log),
            )

    def note_trouble(self, message: Json, errors: list[Json]) -> None:
        if message.get("type") == "LOG":
            self.hear(str((message.get("log") or {}).get("message")))
        elif message.get("type") == "TRACE" and (message.get("trace") or {}).get("type") == "ERROR":
            errors += [message["trace"].get("error") or {}][: len(errors) < 20]


def _rebuilt(errors: list[Json], *, saw_rows: bool) -> CronloadError:
    """The errors of single streams say more than the summary after them, which always blames the config."""
    errors = [error for error in errors if error.get("stream_descriptor")] or errors
    said = " ".join(dict.fromkeys(str(error.get("message") or "It gave no reason.") for error in errors[:3]))
    details = (error.get(part) for error in errors[:3] for part in ("message", "internal_message", "stack_trace"))
    private = redact("\n".join(str(detail) for detail in details if detail))[:8000]
    kind = Transient if all(error.get("failure_type") == "transient_error" for error in errors) else CronloadError
    if not saw_rows:
        return kind(f"The connector failed: {public(said)}", private=private)
    status = f" (HTTP {found[1]})" if (found := _HTTP_STATUS.search(said)) else ""
    blame = ", and blames its config" * (errors[0].get("failure_type") == "config_error")
    return kind(
        f"The connector failed while reading{status}{blame}.",
        "Its message may quote data, so it is shown only on your own machine. `cronload check --connect` may say more.",
        private=private,
    )


class _Reading:
    """Sorts the messages of one `read` by stream."""

    def __init__(self, session: AirbyteSession, streams: Sequence[Stream], catalog: dict[str, Json]) -> None:
        self.session, self.catalog = session, catalog
        self.streams = {stream.id: stream for stream in streams}
        self.errors: list[Json] = []
        self.incomplete: set[str] = set()
        self.independent = True  # no state so far was about several streams

    def _find(self, id: str, name: str) -> str | None:
        """Some connectors give a namespace in their catalog or in their messages, but not in both."""
        if id in self.catalog:
            return id if id in self.streams else None
        alike = [id for id in self.streams if self.catalog[id]["name"] == name]
        if len(alike) > 1:
            raise CronloadError(f"The connector does not say which of its streams called {name!r} a message is about.")
        return alike[0] if alike else None

    def events(self, messages: list[Json]) -> Iterator[Event]:
        rows: dict[tuple[str | None, str], list[Json]] = defaultdict(list)
        for message in messages:
            if message.get("type") == "RECORD":
                record = message["record"]
                rows[record.get("namespace"), record["stream"]].append(record["data"])
                if record.get("meta"):
                    changes = len(record["meta"].get("changes") or ())
                    self.session.notes.count("values that the connector nulled or cut short", changes)
                continue
            self.session.note_trouble(message, self.errors)
            if message.get("type") in ("STATE", "TRACE"):
                yield from self._rows(rows)
                yield from (
                    self._state(message["state"]) if message["type"] == "STATE" else self._status(message["trace"])
                )
        yield from self._rows(rows)

    def _rows(self, rows: dict[tuple[str | None, str], list[Json]]) -> Iterator[Event]:
        for (namespace, name), some in rows.items():
            if id := self._find(f"{namespace}.{name}" if namespace else name, name):
                yield Event(id, "rows", some)
        rows.clear()

    def _state(self, state: Json) -> Iterator[Event]:
        kind = state.get("type") or ("STREAM" if state.get("stream") else "GLOBAL" if state.get("global") else "LEGACY")
        if kind == "STREAM":
            descriptor, reset = state["stream"]["stream_descriptor"], state["stream"].get("stream_state") is None
            ids = [self._find(_id(descriptor), descriptor["name"])]
            stored = None if reset else stored_state(kind, {"type": kind, "stream": state["stream"]})
        elif kind == "GLOBAL":
            whole = [id for id, stream in self.streams.items() if not stream.incremental]
            kept = [s for s in state["global"].get("stream_states") or () if _id(s["stream_descriptor"]) not in whole]
            ids = list(self.streams)
            stored = stored_state(kind, {"type": kind, "global": state["global"] | {"stream_states": kept}})
        else:
            ids, stored = list(self.streams), stored_state("LEGACY", state["data"]) if state.get("data") else None
        self.independent &= kind == "STREAM"
        yield from (Event(id, "state", stored) for id in ids if id and self.streams[id].incremental)

    def _status(self, trace: Json) -> Iterator[Event]:
        status = trace.get("stream_status")
        if status and (id := self._find(_id(status["stream_descriptor"]), status["stream_descriptor"]["name"])):
            blamed = {
                _id(error["stream_descriptor"]) if error.get("stream_descriptor") else id for error in self.errors
            }
            if status["status"] == "INCOMPLETE":
                self.incomplete.add(id)
            elif status["status"] == "COMPLETE" and self.independent and id not in blamed | self.incomplete:
                yield Event(id, "done")


@dataclass
class Airbyte(Connector):
    """One stream of the Airbyte connector that a connection file describes."""

    protocol = AirbyteSession
    deleted = "_ab_cdc_deleted_at"

    def open_connection(self, path: Path) -> Connection:
        ways = ("docker_image", "manifest", "executable", "pip")
        file = read_connection(path, ways, ("components", "python", "run_with"))
        with about(str(path)):
            one_of("run_with", file.run_with or "pypi", ("pypi", "docker"))
            if file.docker_image.startswith("-"):
                raise CronloadError("`docker_image` is not the name of an image.")
        return file

    def program(self, notes: Notes) -> Program:
        return airbyte_program(self.file, notes)

    def describe(self, id: str, found: Json) -> Stream:
        cursor, fixed = found.get("default_cursor_field") or [], found.get("source_defined_cursor")
        incremental = "incremental" in (found.get("supported_sync_modes") or ())
        schema = found.get("json_schema") or {}
        if self.cursor and self.cursor != ".".join(cursor):
            if fixed or not incremental:
                raise CronloadError(f"The connector lets no one choose a cursor for {id!r}.", "Remove cursor=.")
            cursor = [self.cursor] if self.cursor in schemas.properties(schema) else self.cursor.split(".")
        incremental = incremental and bool(fixed or cursor)
        key = found.get("source_defined_primary_key") or []
        mode = "incremental" if incremental else "full_refresh"
        entry = {"stream": found, "sync_mode": mode, "destination_sync_mode": "append"}
        entry |= {"cursor_field": cursor, "primary_key": key}
        traits = Traits(tuple(map(NESTED.join, key)), NESTED.join(cursor) or None)
        return Stream(id, schema, traits, incremental, entry)
