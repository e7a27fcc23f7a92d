"""Tables that are computed from another as they are read, and only in the columns that are asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from cronload.columns.arrow import batch_of, field_of
from cronload.columns.kinds import Kind
from cronload.columns.names import shown
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError

Change = Callable[[pa.Array, int], pa.Array]  # takes a batch's values and the number of its first row


@dataclass(frozen=True)
class Column:
    """An output column, and how it is made from an input column. With no `source` it is all nulls."""

    field: pa.Field
    source: str | None
    changes: tuple[Change, ...] = ()

    @property
    def name(self) -> str:
        return str(self.field.name)

    def called(self, name: str) -> "Column":
        return replace(self, field=self.field.with_name(name))

    def changed(self, kind: Kind, change: Change) -> "Column":
        return Column(field_of(self.name, kind), self.source, (*self.changes, change))

    def of(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        if self.source is None:
            return pa.nulls(len(batch), self.field.type)
        array = batch[self.source]
        for change in self.changes:
            array = change(array, first_row)
        return array


def columns_of(rows: Rows) -> dict[str, Column]:
    return {field.name: Column(field, field.name) for field in rows.schema}


def reshape(rows: Rows, columns: Sequence[Column]) -> Rows:
    named: dict[str, Column] = {}
    for column in columns:
        if named.setdefault(column.name, column) is not column:
            raise CronloadError(f"Two columns would be called {shown(column.name)}.", "Give one another name.")

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted, first_row = [named[name] for name in names], 1
        for batch in rows.read(list(dict.fromkeys(c.source for c in wanted if c.source is not None))):
            yield batch_of([(column.field, column.of(batch, first_row)) for column in wanted], len(batch))
            first_row += len(batch)

    return Rows(pa.schema([column.field for column in columns]), read, rows.count)


def where(rows: Rows, column: str, keep: Callable[[pa.Array], pa.Array], *, hidden: bool = False) -> Rows:
    """The rows for whose value in `column` `keep` gives true. A `hidden` column is then left out."""

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in rows.read(list(dict.fromkeys([*names, column]))):
            kept = keep(batch[column])
            if count := kept.true_count:
                batch = batch.select(list(names))
                yield batch.filter(kept) if names and count < len(batch) else batch.slice(0, count)

    return Rows(pa.schema([field for field in rows.schema if not hidden or field.name != column]), read)


def count_of(rows: Rows) -> int:
    return sum(map(len, rows.read([]))) if rows.count is None else rows.count


def values_of(rows: Rows, column: str) -> Iterator[pa.Array]:
    return (batch[0] for batch in rows.read([column]))


def beside(batches: Iterable[pa.RecordBatch], field: pa.Field, values: Iterator[pa.Array]) -> Iterator[pa.RecordBatch]:
    """Each batch with one more column, whose values come in the same order but in pieces of other lengths."""
    held = pa.nulls(0, field.type)
    for batch in batches:
        while len(held) < len(batch):
            held = pa.concat_arrays([held, next(values)])
        yield batch.append_column(field, held[: len(batch)])
        held = held[len(batch) :]
