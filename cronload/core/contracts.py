"""What the engine asks of a source, a verb and a destination, and what it hands them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cronload.core.errors import CronloadError
from cronload.core.secrets import secrets_in

if TYPE_CHECKING:
    import pyarrow as pa

    from cronload.core.http import Http

Json: TypeAlias = Any
Records: TypeAlias = "pa.RecordBatch | pa.Table | list[dict[str, Any]] | ParquetCopy"


@dataclass(frozen=True)
class Run:
    """One run of one pipeline. Times are in the pipeline's zone; the interval is `start <= t < end`."""

    id: str
    pipeline: str
    scheduled_for: datetime
    interval_start: datetime
    interval_end: datetime
    started: datetime
    backfill: bool = False  # read the interval alone, whatever the cursor says


@dataclass
class Notes:
    """What a node tells the user besides its outcome. Notes are stored and may be public: no row values."""

    said: list[str] = field(default_factory=list)
    counted: Counter[str] = field(default_factory=Counter)

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.append(text)

    def count(self, what: str, number: int = 1) -> None:
        self.counted[what] += number

    def lines(self) -> list[str]:
        return [*self.said, *(f"{what}: {number:,}" for what, number in self.counted.items() if number)]


@dataclass(frozen=True)
class Rows:
    """A typed table that can be read many times, a batch at a time, and only in the columns that are asked for."""

    schema: pa.Schema
    read: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
    count: int | None = None  # where it is known without reading

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self.read(self.schema.names)


class Described(list[dict[str, Any]]):
    """Rows whose source declares that some columns are "text" or "json". That only ever widens the proved type."""

    def __init__(self, rows: list[dict[str, Any]], types: Mapping[str, str]) -> None:
        super().__init__(rows)
        self.types = types


@dataclass(frozen=True)
class ParquetCopy:
    """Rows in a Parquet file that the engine may keep. `schema` is that of its standardized batches."""

    path: Path
    label: str  # of the file that it is a copy of, for errors
    schema: pa.Schema
    count: int

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class Checkpoint:
    """A read that starts from `state` (JSON) gives whatever was not yielded before this point."""

    state: Json
    more: bool = False  # the read is not over, so a run that stops here is partial


@dataclass(frozen=True)
class Traits:
    """What a source knows of its rows, in its own column names. A read may yield a better-informed one."""

    key: tuple[str, ...] = ()
    cursor: str | None = None  # of two rows with one key, the higher value here wins
    deleted: str | None = None  # a row with a value here reports a deletion
    rereads: bool = False  # an incremental read may repeat rows, which `key` and `cursor` identify


@dataclass(frozen=True)
class ReadContext:
    run: Run
    state: Json  # of the last committed checkpoint; None means from the beginning
    http: Http
    notes: Notes
    folder: Path  # private scratch space, shared by the extracts of this run
    saved_credential: Callable[[str], str | None]
    save_credential: Callable[[str, str], None]  # stores it at once, encrypted under STATE_KEY
    deadline: float = math.inf  # as time.time(); past it, the engine stops at the next checkpoint that has `more`
    peers: Sequence[tuple[Source, Json]] = ()  # this run's reads of the same class, with their states


class Part:
    """A source, verb or destination: a dataclass that declares, and does no work until it is asked.

    Its module imports nothing heavy at the top. Fields with `compare=False` can change without a new full read.
    """

    def secrets(self) -> list[str]:
        """The names of the secrets that it reads."""
        return list(secrets_in(self))

    def probe(self) -> None:
        """Try the connection and the credentials without moving data. Raise CronloadError with the fix."""


class Source(Part):
    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        raise NotImplementedError

    def is_incremental(self) -> bool:
        """Whether a read with a state gives only what is new."""
        return False

    def traits(self) -> Traits:
        return Traits()

    def rereads_from(self, state: Json) -> object:
        """The lowest value of the cursor column that a read from `state` can give, or None if that is not known."""
        return None


@dataclass(frozen=True)
class VerbContext:
    run: Run
    notes: Notes
    folder: Path  # private, and this verb's own; only its whole output may be staged in `folder / "table"`
    known: Mapping[str, str] = field(default_factory=dict)  # the types that its Python function gave on earlier runs
    incremental: bool = False  # the input holds only what is new


class Verb(Part):
    """A step from tables to a table. The defaults describe one that keeps every row and column."""

    private = False  # it hides data, so changing it concerns the rows that are already loaded
    opaque = False  # it runs the user's SQL or Python, so nothing is known of its columns

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        """Called only if some input may have rows."""
        raise NotImplementedError

    def on_empty(self, context: VerbContext) -> None:
        """Called in place of `apply` when no input has rows."""

    def label(self) -> str:
        return type(self).__name__.lower()

    def is_row_wise(self) -> bool:
        """Whether each output row depends on one input row alone."""
        return True

    def drops_rows(self) -> bool:
        return False

    def unfiltered(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        """The rows as they would be if none were dropped. Only their key columns are read."""
        return inputs[0] if self.drops_rows() else self.apply(inputs, context)

    def renamed(self, column: str) -> str:
        """What an input column is called afterwards."""
        return column

    def hides(self, column: str) -> str | None:
        """How it hides that column's values: "drop", "redact", "partial" or "hash"."""
        return None

    def text_columns(self) -> Sequence[str]:
        """Source columns that it needs exactly as they were written."""
        return ()

    def columns(self, known: list[str] | None) -> list[str] | None:
        """Its output columns, where they follow from its input's. Raises if it names one that is not there."""
        return None if self.opaque else known


@dataclass(frozen=True)
class Load:
    """One load of one run. When only its cursor is wanted, the fields after `notes` keep their defaults."""

    name: str  # with run.pipeline, the key of its cursor
    run: Run
    notes: Notes
    expected: Json = None  # the cursor that extract read; the commit fails if another one is stored
    column: Callable[[str], str] = str  # a column's final name, from the name as the user or the source spells it
    traits: Traits = Traits()  # in final names; what did not survive the verbs is left out
    rereads_from: object = None  # Source.rereads_from, for this read
    next_rereads_from: object = None  # and for the next one
    complete: bool = False  # the rows are all that the source has, as on every run
    gone: Rows | None = None  # keys whose latest row was filtered out: a merge deletes them, even if among the rows
    afresh: bool = False  # the read started from the beginning
    drop: bool = False  # discard what is stored, in the same commit
    must_cover: bool = False  # a mask changed: fail with `left_unmasked` if a stored row is not replaced


@dataclass
class Written:
    rows: int = 0  # added or changed
    deleted: int = 0
    schema_changes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Target:
    """What a destination holds now, as far as it can tell."""

    exists: bool = True
    filled: bool = False
    text_columns: tuple[str, ...] = ()  # declared as text by someone else, so their values must stay as written
    parents: tuple[str, ...] = ()  # labels of the destinations that its foreign keys point to
    json_columns: tuple[str, ...] = ()  # declared as JSON by someone else, so an object goes into one whole


class Writer:
    """Opening one changes nothing, and nothing shows until `commit`. Closing without a commit undoes the writes."""

    def cursor(self) -> Json:
        """What the last commit stored, or None."""
        raise NotImplementedError

    def target(self) -> Target:
        return Target()

    def write(self, batches: Rows) -> Written:
        """Called at most once, with final column names, and not at all for an incremental read with no rows."""
        raise NotImplementedError

    def commit(self, cursor: Json) -> None:
        """Store the rows and `cursor` as one; raise `cursor_moved` if the stored one is not `Load.expected`."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class Destination(Part):
    def open(self, load: Load) -> Writer:
        raise NotImplementedError

    def label(self) -> str:
        """A short name with no secret in it, such as the table's. It names the load unless the user does."""
        raise NotImplementedError

    def load_mode(self) -> str:
        """append, replace, merge, history or snapshot; or "send" for one that delivers at least once."""
        return "send"

    def replaces_if_complete(self) -> bool:
        """Whether it replaces, whatever its mode, when the source gives all its rows on every run."""
        return False

    def load_key(self) -> tuple[str, ...]:
        return ()

    def needs_all_rows(self) -> bool:
        return self.load_mode() in ("replace", "snapshot")

    def uses_warehouse(self) -> bool:
        """Whether its rows or its cursor go to the default database."""
        return self.load_mode() == "send"

    def lane(self) -> str | None:
        """Loads with the same lane never run at once, as for a database that is one file."""
        return None

    def rejects(self) -> Destination | None:
        """Where its rejected rows go, merged by `id`. None means a table in the default database."""
        return None


def cursor_moved() -> CronloadError:
    return CronloadError(
        "Another run loaded this destination after this run read its cursor, so this run stored nothing.",
        "Run again, and do not let runs overlap.",
    )


OLD_ROWS_CHOICE = (
    "Run once with --drop to discard the stored rows and load again, or with --keep to leave them as they are "
    "(in a browser: Run workflow, and choose under 'Stored rows')."
)


def left_unmasked() -> CronloadError:
    return CronloadError("A mask changed, and rows that are already stored would stay as they were.", OLD_ROWS_CHOICE)
