"""How each kind of column is held in Arrow."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.contracts import Rows

# Text that is not proved yet carries its origin in place of a kind, because the origin limits what it can become.
CELL = "cell"  # from a text file: a boolean, number, date or time
STRING = "string"  # from JSON: a date or time
DIGITS = "digits"  # a JSON number: an integer, decimal or number

BATCH_BYTES = 8 * 2**20
MAX_CELL_BYTES = 64 * 2**20

Column = tuple[pa.Field, pa.Array]
NO_ROWS = Rows(pa.schema([]), lambda names: iter(()), 0)

_TAG = b"cronload"
_TAGGED_TEXT = ("number", "json", "uuid", "interval")
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_KINDS = {arrow: Kind(name) for name, arrow in _TYPES.items()}


def type_of(kind: Kind) -> pa.DataType:
    if kind.name == "decimal":
        return pa.decimal128(kinds.DECIMAL_DIGITS, kind.scale or 0)
    return _TYPES.get(kind.name, pa.string())


@functools.lru_cache(maxsize=4096)
def field_of(name: str, kind: Kind) -> pa.Field:
    return tagged(name, kind.name) if kind.name in _TAGGED_TEXT else pa.field(name, type_of(kind))


@functools.lru_cache(maxsize=4096)
def tagged(name: str, tag: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata={_TAG: tag})


def tag_of(field: pa.Field) -> str | None:
    tag = (field.metadata or {}).get(_TAG) if field.type == pa.string() else None
    return tag.decode() if tag else None


def kind_of(field: pa.Field) -> Kind:
    """The kind of a field that `field_of` or `standardize` made."""
    if pa.types.is_decimal(field.type):
        return Kind("decimal", field.type.scale)
    tag = tag_of(field)
    return Kind(tag) if tag in _TAGGED_TEXT else _KINDS[field.type]


def batch_of(columns: Sequence[Column], length: int) -> pa.RecordBatch:
    """Unlike pyarrow's constructors, this keeps the length when there are no columns."""
    if not columns:
        return pa.record_batch([pa.nulls(length)], names=["_"]).select([])
    return pa.record_batch([array for _, array in columns], schema=pa.schema([field for field, _ in columns]))


def rows_of(table: pa.Table) -> Rows:
    """A small table that is already in memory and in standard types."""
    return Rows(table.schema, lambda names: iter(table.select(list(names)).to_batches()), table.num_rows)


def slices(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def rows_within(size: int, batch: pa.RecordBatch) -> int:
    """How many rows like these take `size` bytes. It is at least one."""
    return max(1, len(batch) * size // max(int(batch.nbytes), 1))


def pieces(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Slices of about `size` bytes."""
    for batch in batches:
        yield from slices([batch], rows_within(size, batch))


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch, in slices if it is far over BATCH_BYTES."""
    step = rows_within(BATCH_BYTES, batch)
    return slices([batch], step) if step < len(batch) // 2 else iter([batch])


def grouped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """Batches in lists of about `size` bytes, for work that has a fixed cost each time."""
    waiting: list[pa.RecordBatch] = []
    held, before = 0, pa.total_allocated_bytes()
    for batch in filter(len, batches):
        waiting.append(batch)
        held += batch.get_total_buffer_size() + len(batch)
        # A slice of a batch keeps all of it in memory, which only the allocator knows.
        if max(held, pa.total_allocated_bytes() - before) >= size:
            yield waiting
            waiting = []
            held, before = 0, pa.total_allocated_bytes()
    if waiting:
        yield waiting
