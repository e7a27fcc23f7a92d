"""Reading a Parquet file. It declares its types, so one can be staged as it is, and decoded only where it is used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from cronload.columns.arrow import BATCH_BYTES, CELL, DIGITS, MAX_CELL_BYTES, STRING, rows_within, tag_of
from cronload.columns.standard import standardize
from cronload.core.errors import CronloadError


@contextmanager
def opened(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        # Buffered, so that a row group of any size is read a page at a time. INT96 in nanoseconds would wrap around
        # outside the years 1677 to 2262.
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError, StopIteration) as error:
        raise CronloadError("It is a Parquet file that is damaged or cut short.", private=str(error)) from None


def batches(file: pyarrow.parquet.ParquetFile, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    if not file.metadata.num_rows:
        yield pa.RecordBatch.from_pylist([], file.schema_arrow)
        return
    # A dictionary can make long values look small, so the size of a batch comes from real rows.
    sample = next(file.iter_batches(64, columns=columns, use_threads=False))
    if len(sample) == file.metadata.num_rows:
        yield sample
    else:
        yield from file.iter_batches(min(2**16, rows_within(BATCH_BYTES, sample)), columns=columns, use_threads=False)


def settled_schema(file: pyarrow.parquet.ParquetFile) -> pa.Schema | None:
    """Its columns in our types. None if there is more to prove, or a cell may be too large."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if any(
        group.column(n).total_uncompressed_size > MAX_CELL_BYTES for group in groups for n in range(group.num_columns)
    ):
        return None
    fields = file.schema_arrow
    if any(
        f.type.num_fields or isinstance(f.type, pa.BaseExtensionType) or tag_of(f) in (CELL, STRING, DIGITS)
        for f in fields
    ):
        return None
    schema = standardize(pa.RecordBatch.from_pylist([], fields)).schema
    # A time in another unit may not fit microseconds, which makes its column text.
    times = [
        field.name for field in fields if pa.types.is_temporal(field.type) and getattr(field.type, "unit", "us") != "us"
    ]
    found = (field for batch in batches(file, times) for field in standardize(batch).schema) if times else ()
    return schema if all(field == schema.field(field.name) for field in found) else None
