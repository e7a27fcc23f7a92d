"""Adding partition columns, and joining the rows of small files, since each batch has a fixed cost downstream."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cronload.core.contracts import Records

_ENOUGH_BYTES = 2**20


class Batcher:
    """It loads pyarrow only when it is given Arrow."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []
        self.size = 0

    def add(self, rows: Records, partition: Mapping[str, str | None]) -> Iterator[Records]:
        if partition:
            rows = _with_columns(rows, partition)
        if isinstance(rows, list):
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


def _with_columns(rows: Any, partition: Mapping[str, str | None]) -> Any:
    """A folder's value is a number only if it is a plain integer. A column that the file has itself is left alone."""
    values = {n: int(v) if v and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v) else v for n, v in partition.items()}
    if isinstance(rows, list):
        return [row | {name: value for name, value in values.items() if name not in row} for row in rows]
    import pyarrow as pa

    from cronload.columns.arrow import STRING, tagged

    for name, value in values.items():
        if name not in rows.schema.names:
            field = pa.field(name, pa.int64()) if isinstance(value, int) else tagged(name, STRING)
            rows = rows.append_column(field, pa.repeat(pa.scalar(value, field.type), len(rows)))
    return rows
