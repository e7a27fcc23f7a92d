"""pandas and Polars frames, and anything else that speaks Arrow, as batches. In a frame, NaN and NaT mean no value."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns.arrow import Column, batch_of
from cronload.columns.records import Shredder
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError

_ROWS = 50_000
_SPELLED = ("period", "interval", "complex")  # types that are stored as pandas prints them


def batches(table: Any, notes: Notes) -> Iterator[pa.RecordBatch]:
    if hasattr(table, "collect_batches"):  # a lazy Polars frame
        for frame in table.collect_batches():
            yield from batches(frame, notes)
    elif hasattr(table, "iloc"):
        frame = with_index(table.to_frame() if table.ndim == 1 else table)
        for start in range(0, max(len(frame), 1), _ROWS):
            part = frame.iloc[start : start + _ROWS]
            yield batch_of([c for label, series in part.items() for c in _columns(label, series, notes)], len(part))
    else:
        polars = type(table).__module__.startswith("polars")
        try:
            reader = pa.RecordBatchReader.from_stream(table)
        except pa.ArrowInvalid:
            raise CronloadError("The function gave a column, not a table.", "Give a table or a frame.") from None
        yield pa.RecordBatch.from_pylist([], reader.schema)
        for batch in reader:
            yield pa.record_batch(list(map(_plain, batch.columns)), batch.schema.names) if polars else batch


def _plain(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values)
    return values.cast(pa.string()) if pa.types.is_string_view(values.type) else values


def with_index(frame: Any) -> Any:
    """An index becomes a column, unless it only numbers the rows or repeats a column."""
    index = frame.index
    levels = [
        level
        for level, name in enumerate(index.names)
        if (name not in frame.columns if name is not None else index.get_level_values(level).dtype.kind not in "iu")
    ]
    return frame.reset_index(levels) if levels and len(frame) + any(index.names) else frame


def name_of(label: object) -> str:
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _columns(label: object, series: Any, notes: Notes) -> Iterator[Column]:
    name = name_of(label)
    if series.dtype.name == "category" and series.cat.categories.dtype.name.startswith(_SPELLED):
        series = series.cat.rename_categories(str)
    elif series.dtype.name.startswith(_SPELLED):
        series = series.astype(str).where(series.notna(), None)
    if series.dtype.name in ("category", "object") or series.dtype.name.startswith("Sparse"):
        values = series.astype(object).where(series.notna(), None).tolist()
        field, array = next(Shredder(notes, whole=[name]).columns(values, (name,)))
        # Text stays text, as it does in a column of pandas' own string type.
        yield (pa.field(name, array.type) if set(map(type, values)) <= {str, type(None)} else field), array
    else:
        array = pa.array(series)
        yield pa.field(name, array.type), array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
