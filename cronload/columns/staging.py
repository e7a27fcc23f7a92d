"""Staging a read: its values go to disk as they came, and their types are proved on the way."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds, readings
from cronload.columns.arrow import BATCH_BYTES, CELL, MAX_CELL_BYTES, Column, batch_of, bounded, kind_of, tag_of
from cronload.columns.convert import measure
from cronload.columns.kinds import Kind, parse_kind, widen
from cronload.columns.names import NESTED, lookup, shown
from cronload.columns.proof import Evidence
from cronload.columns.readings import Spelling
from cronload.columns.records import Shredder, check_width
from cronload.columns.standard import standardize
from cronload.columns.stored import Parts, Typing, read, read_part, staged
from cronload.core.contracts import Described, Notes, ParquetCopy, Records, Rows
from cronload.core.errors import CronloadError

_WIDE_COLUMNS, _WIDE_ROWS = 20, 1000  # a batch with more of both is proved on two threads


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
        self._parts = Parts(folder)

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
        if isinstance(records, ParquetCopy):
            for field in records.schema:
                self._evidence_of(field.name).typed.add(kind_of(field))
            self._parts.take(records)
            return
        batches = records.to_batches() if isinstance(records, pa.Table) else [records]
        for batch in batches or [pa.RecordBatch.from_pylist([], records.schema)]:
            cells = any(tag_of(field) == CELL for field in batch.schema)
            spelling = Spelling.of(batch) if cells else Spelling()
            for piece in bounded(batch):
                self._write(standardize(piece), spelling)

    def _shred(self) -> None:
        """Dicts become Arrow a few at a time, while they are still in the processor's cache, and are then joined."""
        waiting, self._waiting, start = self._waiting, [], 0
        while start < len(waiting):
            left = len(waiting) - start
            size = self._enough if left >= 2 * self._enough else left  # a short tail rides along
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

    def _evidence_of(self, name: str) -> Evidence:
        if name not in self.evidence:
            self.evidence[name] = Evidence()
            check_width(len(self.evidence))
        return self.evidence[name]

    def _write(self, batch: pa.RecordBatch, spelling: Spelling) -> None:
        columns = list(zip(batch.schema, batch.columns, strict=True))
        for field, array in columns:
            if array.nbytes > MAX_CELL_BYTES and pc.max(pc.binary_length(array)).as_py() > MAX_CELL_BYTES:
                raise CronloadError(f"Column {shown(field.name)} has a value of over {MAX_CELL_BYTES // 2**20} MB.")
            self._evidence_of(field.name)

        def prove(some: list[Column]) -> list[Column]:
            return [self.evidence[field.name].see(field, array, spelling) for field, array in some]

        # In a wide table the proofs take longer than the reading, which leaves a core free.
        if len(columns) >= _WIDE_COLUMNS and len(batch) > _WIDE_ROWS:
            with ThreadPoolExecutor(1) as thread:
                later = thread.submit(prove, columns[len(columns) // 2 :])
                columns = prove(columns[: len(columns) // 2]) + later.result()
        else:
            columns = prove(columns)
        self._parts.write(batch_of(columns, len(batch)))

    def finish(self, count: int | None = None) -> Rows:
        """End the read. With `count`, only that many rows are kept."""
        self._flush()
        self._parts.close()
        self._measure_copies()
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
        self._parts.index(self.count, columns)
        return staged(self.folder)

    def _measure_copies(self) -> None:
        """The size of a Parquet copy's numbers matters only where they must share a type with others."""
        mixed = {
            name
            for name, seen in self.evidence.items()
            if seen.fitting or len({*map(str, seen.typed), self.known.get(name, "null")} - {"null"}) > 1
        }
        for part, origin in enumerate(self._parts.origins):
            for batch in read_part(self.folder, part, origin, mixed) if mixed and origin is not None else ():
                for field, array in zip(batch.schema, batch.columns, strict=True):
                    self.evidence[field.name].see(field, array, Spelling())

    def _decide(self, name: str, declared: Kind | None, settled: set[str]) -> Typing:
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
            return Typing(str(kind), declared=bool(declared))
        self.notes.count("zero dates (0000-00-00) stored as null", evidence.zero_dates)
        place = readings.for_cells(evidence.spelling).index(reading)
        return Typing(str(kind), place, list(vars(evidence.spelling).values()), bool(declared))

    def _confirm(self, name: str, column: Typing) -> Typing:
        """Settle what takes a second look at the values, so that a misfit fails the read and not a load."""

        def values(kind: str) -> Iterator[pa.Array]:
            batches = read(self.folder, self._parts.origins, self.count, {name: replace(column, kind=kind)})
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
