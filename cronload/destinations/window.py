"""The look-back window: the rows that an incremental source will give again on its next read."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of
from cronload.columns.convert import as_text, convert
from cronload.core.errors import CronloadError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def position(bound: object) -> float | None:
    """A cursor value as a number that keeps its order. A time with no zone counts as UTC, and a date as midnight."""
    if isinstance(bound, date):
        at = bound if isinstance(bound, datetime) else datetime.combine(bound, time())
        return float((at.replace(tzinfo=at.tzinfo or UTC) - _EPOCH) // datetime.resolution)
    return float(bound) if isinstance(bound, int | float | Decimal) else None


def positions(batch: pa.RecordBatch, column: str | None, like: object) -> pa.Array:
    """The same for a column. It is null where a value cannot be put in order with the bound `like`."""
    if column in batch.schema.names and position(like) is not None:
        array, kind = batch[column], kind_of(batch.schema.field(column))
        times = isinstance(like, date)
        if times and pa.types.is_temporal(array.type) and kind != kinds.TIME:
            return array.cast(pa.timestamp("us")).cast(pa.int64()).cast(pa.float64(), safe=False)
        if not times and kind.name in kinds.NUMERIC:
            return as_text(array, kind).cast(pa.float64())
        if kind == kinds.TEXT:
            zoned = getattr(like, "tzinfo", None)
            read_as = kinds.NUMBER if not times else kinds.TIMESTAMPTZ if zoned else kinds.TIMESTAMP
            try:
                # Digits past the microsecond go, as they do from the source's own bound.
                text = pc.replace_substring_regex(array, r"(:\d\d\.\d{6})\d+", r"\1")
                values = convert(text, kind, read_as, column=str(column))
                return (values.cast(pa.int64()) if times else values).cast(pa.float64(), safe=False)
            except CronloadError:
                pass
    return pa.nulls(len(batch), pa.float64())


def within(places: pa.Array, bound: object) -> pa.Array:
    """Whether each row may be read again from `bound` on. One that cannot be placed may."""
    return pc.greater_equal(places, pa.scalar(position(bound), pa.float64())).fill_null(True)
