"""Parquet, in its declared types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet

from cronload.columns.arrow import rows_within
from cronload.columns.records import check_width
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from cronload.sources.files.unpacking import BLOCK_BYTES, Allowance, Content

if TYPE_CHECKING:
    from cronload.sources.files import Files


def read(content: Content, options: Files, notes: Notes) -> Iterator[pa.RecordBatch]:
    try:
        # Buffered, so that a row group of any size is read a page at a time. INT96 in nanoseconds would wrap around
        # outside the years 1677 to 2262.
        with pyarrow.parquet.ParquetFile(
            content.path,
            buffer_size=2**16,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        ) as file:
            check_width(len(file.schema_arrow))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            Allowance(content.path).spend(sum(group.total_byte_size for group in groups))
            if not file.metadata.num_rows:
                yield pa.RecordBatch.from_pylist([], file.schema_arrow)
                return
            # A dictionary can make long values look small, so the size of a batch comes from real rows.
            sample = next(file.iter_batches(64, use_threads=False))
            if len(sample) == file.metadata.num_rows:
                yield sample
            else:
                size = min(2**16, rows_within(2 * BLOCK_BYTES, sample))
                yield from file.iter_batches(size, use_threads=False)
    except (pa.ArrowException, OSError, UnicodeError, StopIteration) as error:
        raise CronloadError("It is a Parquet file that is damaged or cut short.", private=str(error)) from None
