"""Talking to one connector. Each protocol adds its own commands and messages."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cronload.core import exact_json
from cronload.core.contracts import Json, Notes, ReadContext, Traits
from cronload.core.errors import CronloadError, OutOfTime
from cronload.core.secrets import redact
from cronload.sources.connectors.config import Config
from cronload.sources.connectors.connection import Connection
from cronload.sources.connectors.programs import Program

STATE_FORMAT = 1
_LAST_WAIT = 3  # seconds of silence that are waited out once the run's time is up
_DAMAGED = re.compile(rb'^\s*\{\s*"(?:record|state|stream)"|^\s*\{.*"type":\s*"STATE"|"type":\s*"RECORD"', re.I)


@dataclass(frozen=True)
class Stream:
    id: str
    schema: Json
    traits: Traits
    incremental: bool
    entry: Json  # how the catalog asks for it
    state: Json = None  # as `stored_state` makes it


class Event(NamedTuple):
    """A "checkpoint" is a state that moved; "done" says that a stream is whole, whatever becomes of the others."""

    stream: str
    kind: Literal["rows", "schema", "state", "checkpoint", "done"]
    value: Json = None


def stored_state(kind: str, state: Json) -> Json:
    """Of these kinds only STREAM is about one stream alone. It is kept as text, so that it goes back as it came."""
    return {"format": STATE_FORMAT, "kind": kind, "json": exact_json.encode(state).decode()}


def opened_state(stored: Json) -> Json:
    return exact_json.decode(stored["json"].encode())


def public(message: str) -> str:
    """The words of a connector that has seen no rows, on one line."""
    return " ".join(redact(message).split())[:600]


@dataclass
class Session:
    connection: Connection
    program: Program
    folder: Path
    timeout: float
    context: ReadContext | None = None
    notes: Notes = field(default_factory=Notes)
    config: Config | None = None
    may_stop: bool = False  # there is a checkpoint to stop at
    code: int | None = None  # of the last command
    log: str = ""  # the end of what it said, which may quote rows

    def spec(self) -> Json:
        """The JSON Schema of the config."""
        raise NotImplementedError

    def check(self) -> None:
        """Try the credentials, if the protocol has a way besides `discover`."""

    def discover(self) -> dict[str, Json]:
        """Each stream's description, by its id."""
        raise NotImplementedError

    def read(self, streams: Sequence[Stream], catalog: dict[str, Json]) -> Generator[Event, None, None]:
        raise NotImplementedError

    def overhear(self, block: bytes) -> None:
        """Sees all output before it is parsed, and even that which never is."""

    def configure(self, spec: Json) -> None:
        self.config = Config(self.connection, spec, self.folder / "config.json", self.context)

    def config_option(self) -> list[str | Path]:
        assert self.config
        self.config.write()
        return ["--config", self.config.file]

    def file(self, name: str, content: Json) -> Path:
        path = self.folder / name
        path.write_bytes(exact_json.encode(content))
        path.chmod(0o644)
        return path

    def output(self, *arguments: str | Path) -> Generator[bytes, None, None]:
        """A command's stdout. Only records and states count as signs of life, since a stuck connector may log."""
        self.log, self.code, self._heard = "", None, time.monotonic()
        with self.program.start(arguments, self.folder) as process:
            try:
                for block in process.blocks():
                    self._watch(block)
                    if block:
                        yield block
                    self._mind_the_time(process.said)
            finally:
                self._watch(process.unread())
        self.code, self.log = process.code, self.log + process.said.decode(errors="replace")

    def _watch(self, block: bytes) -> None:
        if self.config:
            self.overhear(block)
            self.config.notice_rewrite()

    def _mind_the_time(self, said: bytes) -> None:
        silence = time.monotonic() - self._heard
        if silence > self.timeout:
            raise CronloadError(
                f"The connector gave no rows or state for {self.timeout:g} s, so it was stopped.",
                "If it needs longer, raise timeout=.",
                private=redact(self.log + said.decode(errors="replace")),
            )
        if self.may_stop and silence > _LAST_WAIT and self.context and time.time() > self.context.deadline:
            raise OutOfTime("The connector was still waiting when the run's time was up.")

    def messages(self, *arguments: str | Path) -> Generator[list[Any], None, None]:
        """A command's messages, many at a time."""
        output = self.output(*arguments)
        try:
            for block in output:
                try:
                    messages = exact_json.decode(block, self.notes.count, lines=True)
                except CronloadError:
                    messages = list(self._among_other_text(block))
                if set(map(type, messages)) != {dict}:
                    messages = [message for message in messages if isinstance(message, dict)]
                yield messages
                if any(str(message.get("type")).upper() in ("RECORD", "STATE") for message in messages):
                    self._heard = time.monotonic()
        finally:
            output.close()

    def _among_other_text(self, block: bytes) -> Iterator[Json]:
        for line in block.split(b"\n"):
            try:
                yield exact_json.decode(line, self.notes.count)
            except CronloadError as error:
                text = line[:2000].decode(errors="replace")
                if _DAMAGED.search(line):
                    raise CronloadError(
                        f"The connector wrote a damaged record or state. {error}",
                        "Try another version of it.",
                        private=redact(text),
                    ) from None
                self.hear(text)

    def hear(self, text: str) -> None:
        if text.strip():
            self.log = f"{self.log}{text}\n"[-4000:]

    def failure(self, *, saw_rows: bool) -> CronloadError:
        """For a command that failed and did not say why in the protocol's way."""
        code = self.code or 0
        ending = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
        last = self.log.strip().rpartition("\n")[2]
        if not saw_rows and last:
            return CronloadError(f"The connector {ending}: {public(last)}", private=redact(self.log))
        fix = "Its log may quote data, so it is shown only when you run this on your own machine." if last else ""
        return CronloadError(f"The connector {ending}.", fix, private=redact(self.log))
