"""A staged table's folder: Arrow files of values as they came, and an index that gives them their types."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from cronload.columns import kinds, readings
from cronload.columns.arrow import CELL, DIGITS, STRING, batch_of, field_of, kind_of, tag_of, type_of
from cronload.columns.convert import as_json, convert
from cronload.columns.kinds import parse_kind
from cronload.columns.proof import tidy
from cronload.columns.readings import Reading, Spelling
from cronload.core.contracts import Rows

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


class Parts:
    """Writes batches, and starts a new file whenever their schema changes."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.count = folder, 0
        self._open = ExitStack()
        self._schema: pa.Schema | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._schema is None or not batch.schema.equals(self._schema, check_metadata=True):
            self.close()
            file = self._open.enter_context(pa.OSFile(str(self.folder / f"{self.count}.arrow"), "wb"))
            self._writer, self._schema = self._open.enter_context(pa.ipc.new_file(file, batch.schema)), batch.schema
            self.count += 1
        self._writer.write_batch(batch)

    def close(self) -> None:
        self._open.close()

    def index(self, rows: int, columns: Mapping[str, Typing]) -> None:
        index = {"count": rows, "parts": self.count, "columns": {name: asdict(c) for name, c in columns.items()}}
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


def _index(folder: Path) -> tuple[int, int, dict[str, Typing]]:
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


def read(folder: Path, parts: int, count: int, columns: Mapping[str, Typing]) -> Iterator[pa.RecordBatch]:
    """The first `count` rows. Other columns are not read from the disk."""
    done = 0
    wanted = [(field_of(name, parse_kind(column.kind)), column) for name, column in columns.items()]
    for part in range(parts):
        # Not memory-mapped: mapped pages would count against the process for as long as the file is open.
        with pa.OSFile(str(folder / f"{part}.arrow")) as file:
            names = pa.ipc.open_file(file).schema.names
            places = [place for place, name in enumerate(names) if name in columns] or [0]  # an empty list means all
            options = pa.ipc.IpcReadOptions(included_fields=places if len(places) < len(names) else None)
            reader = pa.ipc.open_file(file, options=options)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                if len(batch := batch.slice(0, count - done)):
                    yield batch_of([(f, _typed(batch, f, column, done + 1)) for f, column in wanted], len(batch))
                    done += len(batch)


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
