"""A staged table's folder: files of values as they came, and an index that gives them their types."""

import json
import shutil
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from cronload.columns import kinds, readings
from cronload.columns.arrow import CELL, DIGITS, STRING, batch_of, bounded, field_of, kind_of, tag_of, type_of
from cronload.columns.convert import as_json, convert
from cronload.columns.kinds import parse_kind
from cronload.columns.proof import tidy
from cronload.columns.readings import Reading, Spelling
from cronload.columns.standard import standardize
from cronload.core.contracts import ParquetCopy, Rows
from cronload.core.errors import about
from cronload.core.threads import ahead

_INDEX = "table.json"


@dataclass(frozen=True)
class Typing:
    """How a column's staged values become its type."""

    kind: str
    reading: int | None = None  # its place among the readings for cells with this spelling
    spelling: Sequence[Any] = ()
    declared: bool = False

    def read_as(self) -> Reading | None:
        return None if self.reading is None else readings.for_cells(Spelling(*self.spelling))[self.reading]


def part_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.part"


class Parts:
    """Writes batches, and starts a new file whenever their schema changes."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.origins: list[str | None] = []  # for each part: the label of a Parquet copy, or None for an Arrow file
        self._open = ExitStack()
        self._schema: pa.Schema | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._schema is None or not batch.schema.equals(self._schema, check_metadata=True):
            self.close()
            file = self._open.enter_context(pa.OSFile(str(part_path(self.folder, len(self.origins))), "wb"))
            # A null takes as much room as a value. Other rows are written sooner than they are compressed.
            sparse = 2 * sum(column.null_count for column in batch.columns) > len(batch) * batch.num_columns
            options = pa.ipc.IpcWriteOptions(compression="lz4" if sparse else None, use_threads=False)
            self._writer = self._open.enter_context(pa.ipc.new_file(file, batch.schema, options=options))
            self._schema = batch.schema
            self.origins.append(None)
        self._writer.write_batch(batch)

    def take(self, copy: ParquetCopy) -> None:
        self.close()
        shutil.move(copy.path, part_path(self.folder, len(self.origins)))
        self.origins.append(copy.label)

    def close(self) -> None:
        self._open.close()
        self._schema = None

    def index(self, rows: int, columns: Mapping[str, Typing]) -> None:
        index = {"count": rows, "parts": self.origins, "columns": {name: asdict(c) for name, c in columns.items()}}
        (self.folder / _INDEX).write_text(json.dumps(index))


def keep(rows: Rows, folder: Path) -> int:
    """Stage rows that have their types already, and count them."""
    count = 0
    with closing(Parts(folder)) as parts:
        for batch in rows:
            parts.write(batch_of(list(zip(rows.schema, batch.columns, strict=True)), len(batch)))
            count += len(batch)
    parts.index(count, {field.name: Typing(str(kind_of(field))) for field in rows.schema})
    return count


def _index(folder: Path) -> tuple[list[str | None], int, dict[str, Typing]]:
    index = json.loads((folder / _INDEX).read_text())
    return index["parts"], index["count"], {name: Typing(**column) for name, column in index["columns"].items()}


def staged(folder: Path) -> Rows:
    parts, count, columns = _index(folder)
    schema = pa.schema([field_of(name, parse_kind(column.kind)) for name, column in columns.items()])
    return Rows(schema, lambda names: read(folder, parts, count, {name: columns[name] for name in names}), count)


def column_types(folder: Path) -> dict[str, str]:
    """The proved types of a staged table, with the spelling that each had, for `known` on the next run."""
    types = {}
    for name, column in _index(folder)[2].items():
        reading = column.read_as()
        spelled = reading and reading.family in (",", "day-first", "month-first")
        types[name] = f"{column.kind} {reading.family}" if reading and spelled else column.kind
    return types


def read(
    folder: Path, origins: Sequence[str | None], count: int, columns: Mapping[str, Typing]
) -> Iterator[pa.RecordBatch]:
    """The first `count` rows. Other columns are not read from the disk."""
    done = 0
    wanted = [(field_of(name, parse_kind(column.kind)), column) for name, column in columns.items()]
    for part, origin in enumerate(origins):
        for batch in read_part(folder, part, origin, columns):
            if len(batch := batch.slice(0, count - done)):
                yield batch_of([(f, _typed(batch, f, column, done + 1)) for f, column in wanted], len(batch))
                done += len(batch)


def read_part(folder: Path, number: int, origin: str | None, names: Container[str]) -> Iterator[pa.RecordBatch]:
    path = part_path(folder, number)
    if origin is not None:
        yield from ahead(_read_copy(path, origin, names), depth=1)
        return
    # Not memory-mapped: mapped pages would count against the process for as long as the file is open.
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        places = [place for place, name in enumerate(reader.schema.names) if name in names] or [0]  # none means all
        if len(places) < len(reader.schema):
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=places))
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _read_copy(path: Path, origin: str, names: Container[str]) -> Iterator[pa.RecordBatch]:
    from cronload.columns import parquet

    with about(origin), parquet.opened(path) as file:
        for batch in parquet.batches(file, [name for name in file.schema_arrow.names if name in names]):
            yield from map(standardize, bounded(batch))


def _typed(batch: pa.RecordBatch, field: pa.Field, column: Typing, first_row: int) -> pa.Array:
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
