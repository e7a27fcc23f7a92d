"""Parquet, in its declared types."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cronload.columns.parquet import batches, opened, settled_schema
from cronload.columns.records import check_width
from cronload.core.contracts import Notes, ParquetCopy
from cronload.sources.files.unpacking import Allowance, Content

if TYPE_CHECKING:
    from cronload.sources.files import Files

_SMALL_BYTES = 2**20  # such files are better joined into larger batches


def read(content: Content, options: Files, notes: Notes) -> Iterator[pa.RecordBatch]:
    with opened(content.path) as file:
        _check_size(file, content.path)
        yield from batches(file)


def copy_of(content: Content, label: str, folder: Path) -> ParquetCopy | None:
    """The file as it is, if it needs no proof. It is a copy, since the file may change before the loads read it."""
    if content.member or content.path.stat().st_size < _SMALL_BYTES:
        return None
    path = shutil.copyfile(content.path, folder / uuid.uuid4().hex)
    with opened(path) as file:
        _check_size(file, path)
        if schema := settled_schema(file):
            return ParquetCopy(path, label, schema, file.metadata.num_rows)
    path.unlink()
    return None


def _check_size(file: Any, path: Path) -> None:
    check_width(len(file.schema_arrow))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    Allowance(path).spend(sum(group.total_byte_size for group in groups))
