"""Splitting rows into Hive-style partitions, with bounded memory and one open file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns.arrow import grouped, kind_of
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.destinations.spelling import plain_text

MAX_PARTITIONS = 50_000
SORT_BYTES = 32 * 2**20
NULL = "__HIVE_DEFAULT_PARTITION__"


def split(rows: Rows, by: Sequence[str], spill: Path) -> Iterator[tuple[str, Iterator[pa.RecordBatch]]]:
    """Each partition's folder, such as "country=NO/", and its rows without those columns, in their order."""
    if not by:
        yield "", iter(rows)
        return
    schema = pa.schema([field for field in rows.schema if field.name not in by])
    places: dict[str, list[int]] = defaultdict(list)
    with spill.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        written = 0
        for batch in map(pa.concat_batches, grouped(rows, SORT_BYTES)):
            folders = pc.binary_join_element_wise(*(_folders(batch, name) for name in by), "").dictionary_encode()
            batch = batch.select(schema.names).take(pc.sort_indices(folders.indices))
            start = 0
            for folder, count in zip(folders.dictionary, folders.indices.value_counts().field("counts"), strict=True):
                writer.write_batch(batch.slice(start, count.as_py()))
                places[folder.as_py()].append(written)
                start, written = start + count.as_py(), written + 1
                if len(places) > MAX_PARTITIONS:
                    raise CronloadError(
                        f"partition_by= gives more than {MAX_PARTITIONS:,} folders.",
                        "Partition by a column with fewer values, such as a date in place of a time.",
                    )
    with pa.OSFile(str(spill)) as file:
        reader = pa.ipc.open_file(file)
        for folder in sorted(places):
            yield folder, map(reader.get_batch, places[folder])


def _folders(batch: pa.RecordBatch, column: str) -> pa.Array:
    values = plain_text(batch[column], kind_of(batch.schema.field(column))).dictionary_encode("encode")
    names = [f"{column}={_escaped(value)}/" for value in values.dictionary.to_pylist()]
    if any(len(name.encode()) > 256 for name in names):
        raise CronloadError(
            f"Column {column!r} has a value that is too long for a folder's name.", "Partition by another column."
        )
    return pa.array(names, pa.string()).take(values.indices)


def _escaped(value: str | None) -> str:
    if value is None:
        return NULL
    if value == NULL or value.upper() == "NULL":  # readers take these for a null
        return f"%{ord(value[0]):02X}{value[1:]}"
    return quote(value, safe="")
