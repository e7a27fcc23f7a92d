"""Tables on disk. Values are written as they came, and get their proved types as they are read back."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds, readings
from cronload.columns.arrow import CELL, DIGITS, STRING, batch_of, field_of, kind_of, tag_of, type_of
from cronload.columns.convert import as_json, convert, measure
from cronload.columns.kinds import Kind, parse_kind, widen
from cronload.columns.names import NESTED, lookup, shown
from cronload.columns.proof import Evidence, tidy
from cronload.columns.readings import Reading, Spelling
from cronload.columns.records import Column, Shredder, check_width, standardize
from cronload.core.contracts import Described, Notes, Records, Rows
from cronload.core.errors import CronloadError

BATCH_BYTES = 8 * 2**20
MAX_CELL_BYTES = 64 * 2**20
_MANY_COLUMNS = 20
_INDEX = "table.json"


@dataclass(frozen=True)
class _Column:
    """How a column's staged values become its type."""

    kind: str
    reading: int | None = None  # its place among the readings for cells with this spelling
    spelling: Sequence[str | None] = ()
    declared: bool = False

    def read_as(self) -> Reading | None:
        return None if self.reading is None else readings.for_cells(Spelling(*self.spelling))[self.reading]  # type: ignore[arg-type]


class Stager:
    """Takes the records of one read, and proves their types at its end.

    `known` is what `column_types` gave on earlier runs. `declared` types beat proved ones.
    """

    def __init__(
        self,
        folder: Path,
        notes: Notes,
        known: Mapping[str, str] | None = None,
        declared: Mapping[str, str] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.notes, self.known, self.declared = folder, notes, known or {}, declared or {}
        whole = [name for name, kind in {**self.known, **self.declared}.items() if kind.startswith("json")]
        self.shredder = Shredder(notes, whole)
        self.evidence: dict[str, Evidence] = {}
        self.described: Mapping[str, str] = {}
        self.count = 0
        self._waiting: list[dict[str, Any]] = []
        self._enough, self._piece_bytes = 500, 2**19
        self._shredded: list[pa.RecordBatch] = []
        self._shredded_bytes = 0
        self._parts = 0
        self._schema: pa.Schema | None = None
        self._writer: Any = None

    def add(self, records: Records) -> None:
        self.count += len(records)
        if isinstance(records, Described) and records.types is not self.described:
            self.described = records.types
            self.shredder.whole.update(name for name, kind in records.types.items() if kind == "json")
        if isinstance(records, list):
            self._waiting += records
            if len(self._waiting) >= self._enough:
                self._shred()
            return
        self._flush()
        batches = records.to_batches() if isinstance(records, pa.Table) else [records]
        for batch in batches or [pa.RecordBatch.from_pylist([], records.schema)]:
            cells = any(tag_of(field) == CELL for field in batch.schema)
            spelling = Spelling.of(batch) if cells else Spelling()
            step = max(1, len(batch) * BATCH_BYTES // max(batch.nbytes, 1))
            step = step if step < len(batch) // 2 else max(len(batch), 1)
            for start in range(0, max(len(batch), 1), step):
                self._write(standardize(batch.slice(start, step)), spelling)

    def _shred(self) -> None:
        """Dicts become Arrow a few at a time, while they are still in the processor's cache, and are then joined."""
        waiting, self._waiting, start = self._waiting, [], 0
        while start < len(waiting):
            size = (
                self._enough if len(waiting) - start >= 2 * self._enough else len(waiting)
            )  # a short tail rides along
            batch = self.shredder.batch(waiting[start : start + size])
            start += size
            if self._shredded and not batch.schema.equals(self._shredded[0].schema, check_metadata=True):
                # Rows whose fields vary cannot be joined, and each batch has a fixed cost from here on.
                self._piece_bytes = min(2 * self._piece_bytes, BATCH_BYTES // 2)
                self._write_shredded()
            self._shredded.append(batch)
            nbytes = batch.get_total_buffer_size() + len(batch)
            self._shredded_bytes += nbytes
            self._enough = max(1, min(20_000, len(batch) * self._piece_bytes // nbytes))
            if self._shredded_bytes >= BATCH_BYTES // 2:
                self._write_shredded()

    def _write_shredded(self) -> None:
        pieces, self._shredded, self._shredded_bytes = self._shredded, [], 0
        if pieces:
            self._write(pa.concat_batches(pieces), Spelling())

    def _flush(self) -> None:
        self._shred()
        self._write_shredded()

    def _write(self, batch: pa.RecordBatch, spelling: Spelling) -> None:
        columns = list(zip(batch.schema, batch.columns, strict=True))
        for field, array in columns:
            if array.nbytes > MAX_CELL_BYTES and pc.max(pc.binary_length(array)).as_py() > MAX_CELL_BYTES:
                raise CronloadError(f"Column {shown(field.name)} has a value of over {MAX_CELL_BYTES // 2**20} MB.")
            if field.name not in self.evidence:
                self.evidence[field.name] = Evidence()
                check_width(len(self.evidence))

        def prove(some: list[Column]) -> list[Column]:
            return [self.evidence[field.name].see(field, array, spelling) for field, array in some]

        # In a wide table the proofs take longer than the reading, which leaves a core free.
        if (half := len(columns) // 2) >= _MANY_COLUMNS // 2 and len(batch) > 1000:
            with ThreadPoolExecutor(1) as thread:
                later = thread.submit(prove, columns[half:])
                batch = batch_of(prove(columns[:half]) + later.result(), len(batch))
        else:
            batch = batch_of(prove(columns), len(batch))
        if self._schema is None or not batch.schema.equals(self._schema, check_metadata=True):
            self._close()
            self._file = pa.OSFile(str(self.folder / f"{self._parts}.arrow"), "wb")
            self._writer, self._schema = pa.ipc.new_stream(self._file, batch.schema), batch.schema
            self._parts += 1
        self._writer.write_batch(batch)

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._file.close()
            self._writer = None

    def finish(self, count: int | None = None) -> Rows:
        """End the read. With `count`, only that many rows are kept."""
        self._flush()
        self._close()
        self.count = self.count if count is None else count
        names = [*self.evidence, *(name for name in self.known if name not in self.evidence)]
        parents = {name[:at] for name in names for at in range(len(name)) if name.startswith(NESTED, at)}
        declared = {lookup(name, names) or name: parse_kind(kind) for name, kind in self.declared.items()}
        settled = {family for evidence in self.evidence.values() if (family := evidence.settles())}
        columns = {name: self._decide(name, declared.get(name), settled) for name in names}
        # A null where other rows have an object is not a column of its own.
        columns = {name: column for name, column in columns.items() if column.kind != "null" or name not in parents}
        for name, column in columns.items():
            if column.kind == "number" or column.declared:
                columns[name] = self._confirm(name, column)
        index = {"count": self.count, "parts": self._parts, "columns": {n: asdict(c) for n, c in columns.items()}}
        (self.folder / _INDEX).write_text(json.dumps(index))
        return staged(self.folder)

    def _decide(self, name: str, declared: Kind | None, settled: set[str]) -> _Column:
        evidence = self.evidence.get(name, Evidence())
        earlier, _, family = self.known.get(name, "null").partition(" ")
        reading, hint = evidence.reading(settled or {family})
        if hint and not declared:
            reading, hint = evidence.reading({family}) if family else (None, hint)
        kind = widen(evidence.kind(reading, parse_kind(earlier)), parse_kind(self.described.get(name, "null")))
        if declared:
            kind = declared
        elif hint:
            self.notes.say(f"Column {shown(name)} stays text: {hint}.")
        if reading is None or kind.name in ("text", "json"):
            return _Column(str(kind), declared=bool(declared))
        self.notes.count("zero dates (0000-00-00) stored as null", evidence.zero_dates)
        place = readings.for_cells(evidence.spelling).index(reading)
        return _Column(str(kind), place, list(vars(evidence.spelling).values()), bool(declared))

    def _confirm(self, name: str, column: _Column) -> _Column:
        """Settle what takes a second look at the values, so that a misfit fails the read and not a load."""

        def values(kind: str) -> Iterator[pa.Array]:
            batches = _read(self.folder, self._parts, self.count, {name: replace(column, kind=kind)})
            return (batch[0] for batch in batches)

        if column.kind == "decimal":
            scale = max((measure(array)[1] for array in values("number")), default=0)
            column = replace(column, kind=f"decimal({min(scale, kinds.DECIMAL_DIGITS)})")
        if column.declared:
            sum(map(len, values(column.kind)))
        elif self.known.get(name, "float") == "float" and kinds.NUMBER not in self.evidence[name].typed:
            try:  # measurements from 1e-40 to 1e40 fit no decimal, but are often floats that were written out
                if all(measure(array)[0] < 400 for array in values("number")) and list(map(len, values("float"))):
                    return replace(column, kind="float")
            except CronloadError:
                pass
        return column


def stage(records: Iterable[Records], folder: Path, notes: Notes, known: Mapping[str, str] | None = None) -> Rows:
    stager = Stager(folder, notes, known)
    for some in records:
        stager.add(some)
    return stager.finish()


def keep(rows: Rows, folder: Path) -> int:
    """Stage rows that have their types already, and count them."""
    folder.mkdir(parents=True)
    count = 0
    with pa.OSFile(str(folder / "0.arrow"), "wb") as file, pa.ipc.new_stream(file, rows.schema) as writer:
        for batch in rows:
            writer.write_batch(batch)
            count += len(batch)
    columns = {field.name: asdict(_Column(str(kind_of(field)))) for field in rows.schema}
    (folder / _INDEX).write_text(json.dumps({"count": count, "parts": 1, "columns": columns}))
    return count


def _index(folder: Path) -> tuple[int, int, dict[str, _Column]]:
    index = json.loads((folder / _INDEX).read_text())
    return index["parts"], index["count"], {name: _Column(**column) for name, column in index["columns"].items()}


def staged(folder: Path) -> Rows:
    parts, count, columns = _index(folder)
    schema = pa.schema([field_of(name, parse_kind(column.kind)) for name, column in columns.items()])
    return Rows(schema, lambda names: _read(folder, parts, count, {name: columns[name] for name in names}), count)


def column_types(folder: Path) -> dict[str, str]:
    """The proved types of a staged table, with the spelling that each had, for `known` on the next run."""
    types = {}
    for name, column in _index(folder)[2].items():
        reading = column.read_as()
        spelled = reading and reading.family in (",", "day-first", "month-first")
        types[name] = f"{column.kind} {reading.family}" if reading and spelled else column.kind
    return types


def _read(folder: Path, parts: int, count: int, columns: Mapping[str, _Column]) -> Iterator[pa.RecordBatch]:
    done = 0
    wanted = [(field_of(name, parse_kind(column.kind)), column) for name, column in columns.items()]
    for part in range(parts):
        # Not memory-mapped: mapped pages would count against the process for as long as the file is open.
        with pa.OSFile(str(folder / f"{part}.arrow")) as file:
            for batch in pa.ipc.open_stream(file):
                if len(batch := batch.slice(0, count - done)):
                    yield batch_of([(f, _typed(batch, f, column, done + 1)) for f, column in wanted], len(batch))
                    done += len(batch)


def _typed(batch: pa.RecordBatch, field: pa.Field, column: _Column, first_row: int) -> pa.Array:
    place, kind = batch.schema.get_field_index(field.name), kind_of(field)
    if place < 0:
        return pa.nulls(len(batch), field.type)
    held, array = batch.schema.field(place), batch[place]
    tag, source = tag_of(held), kind_of(held)
    if tag == DIGITS:
        source = kinds.NUMBER
    elif tag in (CELL, STRING) and (reading := column.read_as()):
        array, source = reading.parse(tidy(array) if tag == CELL else array), reading.kind
    if kind == kinds.JSON and source == kinds.TEXT and not (column.declared and tag == CELL):
        return as_json(array, source)
    if source == kinds.NUMBER and kind.name == "decimal" and not column.declared:
        return array.cast(type_of(kind))  # proved to fit
    return convert(array, source, kind, column=field.name, first_row=first_row)
