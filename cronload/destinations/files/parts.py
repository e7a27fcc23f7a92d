"""The data files of a folder: adding them, keeping their columns alike, and merging small ones."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import batch_of, field_of, kind_of
from cronload.columns.convert import as_json, convert
from cronload.columns.kinds import parse_kind, widen
from cronload.core.contracts import Notes, Rows, Written
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.destinations.files import Files
from cronload.destinations.files.formats import join_files, read_parquet, write_file
from cronload.destinations.files.manifest import File, Manifest
from cronload.destinations.files.partitions import split
from cronload.destinations.files.stores import Store

FILE_BYTES = 256 * 2**20  # of rows in memory; the file itself is often much smaller
SMALL_BYTES = 4 * 2**20
MERGE_FILES = 10
REWRITE_BYTES = 512 * 2**20


@dataclass
class Parts:
    """Changes `manifest` in place, and puts the local file for each name that it adds in `new`."""

    manifest: Manifest
    new: dict[str, Path]
    store: Store
    scratch: Path
    notes: Notes
    options: Files

    def add(self, rows: Rows) -> Written:
        manifest = self.manifest
        written = Written(schema_changes=self._widen(rows.schema))
        if written.schema_changes:
            self._rewrite_older()
        self._merge_small()
        for folder, batches in split(rows, manifest.partition_by, self.scratch / "partitions"):
            for first in filter(len, batches):
                written.rows += self._add(folder, _up_to(FILE_BYTES, chain([first], batches))).rows
        if not manifest.files and not manifest.partition_by and rows.schema:
            self._add("", [])  # so that a reader finds no rows, and not an error
        return written

    def _add(self, folder: str, batches: Iterable[pa.RecordBatch]) -> File:
        self.manifest.numbered += 1
        self.manifest.files.append(self._write(f"{folder}part-{self.manifest.numbered:09}", batches))
        return self.manifest.files[-1]

    def _widen(self, schema: pa.Schema) -> list[str]:
        columns, changes = self.manifest.columns, []
        for field in (field for field in schema if field.name not in self.manifest.partition_by):
            stored = parse_kind(columns.get(field.name, "null"))
            kind = widen(stored, kind_of(field))
            stray = kind == kinds.TEXT and stored.name not in ("null", "text", "uuid")
            if stray and self.manifest.files and self.options.schema != "loose":
                raise CronloadError(
                    f"Column {field.name!r} is {stored} in the stored files, and now has a value that is not.",
                    "Correct the value, or set schema='loose' on the destination to let the column become text.",
                )
            if field.name not in columns:
                changes.append(f"added {field.name} ({kind})")
            elif kind != stored:
                changes.append(f"{field.name}: {stored} to {kind}")
            columns[field.name] = str(kind)
        return changes if self.manifest.files else []

    def _rewrite_older(self) -> None:
        """Many readers take the columns of a Parquet folder from one of its files."""
        files = self.manifest.files
        if self.manifest.file_format == "parquet" and sum(file.bytes for file in files) <= REWRITE_BYTES:
            self.manifest.files = [merged for file in files for merged in self._merged([file], file.merges)]
        elif self.manifest.file_format != "jsonl":
            self.notes.say("Older files keep their columns. Read the folder by column name (union_by_name in DuckDB).")

    def _merge_small(self) -> None:
        """Ten small neighbours that were merged equally often become one, so n commits leave about log n files."""
        partitions = defaultdict(list)
        for file in self.manifest.files:
            partitions[file.path.rpartition("/")[0]].append(file)
        self.manifest.files = []
        for files in partitions.values():
            for (small, _, merges), run in groupby(files, lambda f: (f.bytes < SMALL_BYTES, f.layout, f.merges)):
                alike = list(run)
                self.manifest.files += self._merged(alike, merges + 1) if small and len(alike) >= MERGE_FILES else alike

    def _merged(self, files: Sequence[File], merges: int) -> list[File]:
        """One file in place of these. Any that the user has deleted stay deleted."""
        found = {
            file.path: self.new.pop(file.path, None) or self.store.fetch(file.path, self.scratch) for file in files
        }
        paths, stem = [path for path in found.values() if path], files[0].path.rpartition("-")[0]
        if not paths:
            return []
        if self.manifest.file_format == "parquet":
            merged = self._write(stem, read_parquet(paths))
        else:
            name, path = self._place(stem)
            join_files(paths, path, self.manifest.file_format)
            merged = File(name, sum(f.rows for f in files if found[f.path]), path.stat().st_size, files[0].layout)
        merged.merges = merges
        return [merged]

    def _write(self, stem: str, batches: Iterable[pa.RecordBatch]) -> File:
        columns = self.manifest.columns
        schema = pa.schema([field_of(name, parse_kind(kind)) for name, kind in columns.items()])
        name, path = self._place(stem)
        conformed = (batch_of([(field, _column(batch, field)) for field in schema], len(batch)) for batch in batches)
        rows, format = Rows(schema, lambda _: conformed), self.manifest.file_format
        count = write_file(rows, path, format, for_spreadsheets=self.options.for_spreadsheets, notes=self.notes)
        return File(name, count, path.stat().st_size, fingerprint(list(columns.items())))

    def _place(self, stem: str) -> tuple[str, Path]:
        token = uuid.uuid4().hex[:12]
        name = f"{stem}-{token}.{self.manifest.file_format}"
        self.new[name] = self.scratch / token  # with no extension, so that no pattern finds it half written
        return name, self.new[name]


def _column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name not in batch.schema.names:
        return pa.nulls(len(batch), field.type)
    array, source, target = batch[field.name], kind_of(batch.schema.field(field.name)), kind_of(field)
    return as_json(array, source) if target == kinds.JSON else convert(array, source, target, column=field.name)


def _up_to(size: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while size > 0 and (batch := next(batches, None)) is not None:
        size -= batch.nbytes
        yield batch
