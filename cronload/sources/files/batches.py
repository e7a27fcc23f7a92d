"""Adding partition columns, and joining the rows of small files, since each batch has a fixed cost downstream."""

from collections.abc import Iterator, Mapping
from typing import Any

from cronload.core.contracts import Notes, ParquetCopy, Records

_ENOUGH_BYTES = 2**20


class Batcher:
    """It loads pyarrow only when it is given Arrow."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []
        self.size = 0

    def add(self, rows: Records, partition: Mapping[str, object]) -> Iterator[Records]:
        if partition:
            rows = _with_columns(rows, partition)
        if isinstance(rows, list | ParquetCopy):
            yield from self.flush()
            yield rows
            return
        size = rows.get_total_buffer_size() + 200 * rows.num_columns
        alike = self.waiting and rows.schema.equals(self.waiting[0].schema, check_metadata=True)
        if size >= _ENOUGH_BYTES or not alike:
            yield from self.flush()
        self.waiting.append(rows)
        self.size += size
        if self.size >= _ENOUGH_BYTES:
            yield from self.flush()

    def flush(self) -> Iterator[Records]:
        waiting, self.waiting, self.size = self.waiting, [], 0
        if len(waiting) > 1:
            import pyarrow as pa

            waiting = [pa.concat_batches(waiting)]
        yield from waiting


def _with_columns(rows: Any, partition: Mapping[str, object]) -> Any:
    """A column that the file has itself is left alone."""
    if isinstance(rows, list):
        return [row | {name: value for name, value in partition.items() if name not in row} for row in rows]
    import pyarrow as pa

    from cronload.columns.records import Shredder

    one = Shredder(Notes()).batch([{name: value for name, value in partition.items() if name not in rows.schema.names}])
    for field, value in zip(one.schema, one.columns, strict=True):
        rows = rows.append_column(field, pa.repeat(value[0], len(rows)))
    return rows
