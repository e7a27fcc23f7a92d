"""One file in each format. Equal rows give equal bytes, however they were split into batches."""

import bisect
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import batch_of, field_of, kind_of
from cronload.columns.convert import as_text, holds, matches, run_together
from cronload.core.contracts import Notes, Rows
from cronload.core.threads import ahead
from cronload.destinations.files import avro
from cronload.destinations.spelling import json_objects, small_as_text

ROW_GROUP_BYTES = 24 * 2**20
AVRO_BLOCK_BYTES = 2 * 2**20
GUARDED = "CSV cells that got a ' in front, so that a spreadsheet does not run them"
_NEEDS_QUOTES = '[",;\t\r\n]'


def write_file(
    rows: Rows, path: Path, format: str, *, for_spreadsheets: bool = True, notes: Notes | None = None
) -> int:
    """Write parquet, avro, jsonl, json or csv, and return the number of rows. A column with no type yet is text."""
    schema, sizes = _typed(rows.schema), []

    def typed() -> Iterator[pa.RecordBatch]:
        for batch in rows:
            sizes.append(len(batch))
            yield batch if schema == rows.schema else batch.cast(schema)

    _encode(typed(), schema, path, format, (notes or Notes()) if for_spreadsheets else None)
    return sum(sizes)


def _encode(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, format: str, guard: Notes | None) -> None:
    with path.open("wb") as file:
        if format == "parquet":
            import pyarrow.parquet as pq

            # A small dictionary page ends the wasted effort early in a column whose values are all different.
            with pq.ParquetWriter(file, schema, dictionary_pagesize_limit=2**16) as writer:
                for group in ahead(_syncing(file, _regroup(batches, ROW_GROUP_BYTES)), depth=1):
                    writer.write_batch(group, row_group_size=len(group))
            return
        file.write(_header(schema, format, guard))
        if format == "avro":
            file.writelines(_in_threads(avro.block, _regroup(batches, AVRO_BLOCK_BYTES)))
        elif format == "csv":
            file.writelines(_csv_lines(batch, guard) for batch in ahead(small_as_text(batches)))
        elif format == "jsonl":
            file.writelines(_in_threads(partial(_json_lines, end="\n"), small_as_text(batches)))
        else:
            file.writelines(_in_threads(partial(_json_lines, end=",\n"), small_as_text(batches)))
            file.seek(max(file.tell() - 2, 1))
            file.write(b"\n]\n")


def _syncing(file: IO[bytes], groups: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The disk catches up while a group is encoded, so that the commit has little to wait for."""
    for number, group in enumerate(groups):
        yield group
        if number > 1:
            os.fsync(file.fileno())


def read_parquet(paths: Iterable[Path]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    for path in paths:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group).to_batches()


def join_files(paths: Sequence[Path], into: Path, format: str) -> None:
    """Join Avro, JSON Lines or CSV files that have the same columns, keeping the first one's header."""
    with into.open("wb") as joined:
        for path in paths:
            data = path.read_bytes()
            end_of_header = {"avro": avro.MARKER, "csv": b"\n"}.get(format, b"") if joined.tell() else b""
            joined.write(data[data.index(end_of_header) + len(end_of_header) :])


def _typed(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field_of(f.name, kinds.TEXT) if pa.types.is_null(f.type) else f for f in schema])


def _header(schema: pa.Schema, format: str, guard: Notes | None) -> bytes:
    if format == "csv" and schema:
        names = batch_of([(field_of(name, kinds.TEXT), pa.array([name])) for name in schema.names], 1)
        return bytes(_csv_lines(names, guard))
    return avro.header(schema) if format == "avro" else b"[\n" * (format == "json")


def _json_lines(batch: pa.RecordBatch, end: str) -> pa.Buffer:
    return run_together(json_objects(batch, end))


def _csv_lines(batch: pa.RecordBatch, guard: Notes | None) -> pa.Buffer:
    """A null is an empty cell, and empty text is `""`."""
    cells = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        kind = kind_of(field)
        text = as_text(array, kind)
        if guard and kind.name in ("text", "json", "binary", "interval") and holds(text, r"[=+@\t\r-]"):
            formula = pc.and_not(matches(text, r"(?s)(\s*[=+@-]|[\t\r]).*"), matches(text, r"[+-][\d.]*"))
            if found := pc.sum(formula).as_py():
                guard.count(GUARDED, found)
                text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
        special = pc.equal(text, "")
        if holds(text, _NEEDS_QUOTES):
            special = pc.or_(special, pc.match_substring_regex(text, _NEEDS_QUOTES))
        if pc.any(special).as_py():
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(special, quoted, text)
        cells += [text, ","]
    lone_null = '""' * (batch.num_columns == 1)  # readers skip a blank line
    lines = pc.binary_join_element_wise(*cells[:-1], "\n", "", null_handling="replace", null_replacement=lone_null)
    return run_together(lines)


def _regroup(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Batches of about `size` bytes, whose edges depend on the values alone."""
    held: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        sizes = pa.repeat(8 * batch.num_columns, len(batch))
        for array in batch.columns:
            if array.type in (pa.string(), pa.binary()):
                sizes = pc.add(sizes, pc.binary_length(array).fill_null(0))
        ends, start, used = pc.cumulative_sum(sizes), 0, 0
        while (last := bisect.bisect_left(ends, used + room, key=lambda end: end.as_py())) < len(batch):
            yield pa.concat_batches([*held, batch.slice(start, last + 1 - start)])
            held, room, start, used = [], size, last + 1, ends[last].as_py()
        if start < len(batch):
            held.append(batch.slice(start))
            room -= ends[-1].as_py() - used
    if held:
        yield pa.concat_batches(held)


def _in_threads(encode: Callable[[pa.RecordBatch], bytes], batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[bytes]] = deque()
        for batch in batches:
            waiting.append(pool.submit(encode, batch))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
