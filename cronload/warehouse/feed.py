"""The rows of a load on their way into a table, and what is learnt of them as they pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import batch_of, field_of, kind_of
from cronload.core.contracts import Rows
from cronload.core.errors import CronloadError
from cronload.warehouse.db import Db
from cronload.warehouse.tables import Column
from cronload.warehouse.values import fit, marks_deletion, without_nul

ROW, GONE = "_cronload_row", "_cronload_gone"


@dataclass
class Feed:
    db: Db
    rows: Rows
    columns: Mapping[str, Column]  # by the rows' names
    ours: bool
    key: Sequence[str] = ()  # no row may be null in all of these
    deleted: str | None = None
    gone: bool = False  # the rows are keys to delete
    # Known after a pass:
    count: int = 0
    nuls: int = 0
    deletions: int = 0
    nullable: set[str] = field(default_factory=set)  # the stored names of the columns that had a null
    ascending: bool = True  # the first key column rose with every row, so no key came twice
    _last: int | None = None

    def into(self, table: str, *, numbered: bool = False) -> None:
        """Copy the rows. With `numbered`, the table has the columns ROW and GONE as well."""
        self.count, self.nuls, self.deletions, self.ascending, self._last = 0, 0, 0, bool(self.key), None
        extra = [self.db.column(ROW, kinds.INTEGER), self.db.column(GONE, kinds.BOOLEAN)] if numbered else []
        self.db.copy(table, [*self.columns.values(), *extra], self._batches(list(self.columns), numbered))

    def _batches(self, names: Sequence[str], numbered: bool) -> Iterator[pa.RecordBatch]:
        marker = self.deleted if self.deleted in names else None
        for batch in self.rows.read(names):
            if not len(batch):
                continue
            fitted = {name: self._fit(batch[name], name) for name in names}
            if self.key and not self.gone:
                self._watch([fitted[name][1] for name in self.key if name in fitted] or [pa.nulls(len(batch))])
            gone = pa.repeat(self.gone, len(batch))
            if marker:
                gone = marks_deletion(batch[marker], kind_of(self.rows.schema.field(marker)))
            self.deletions += gone.true_count
            columns = list(fitted.values())
            if numbered:  # keys to delete have numbers below zero
                start = self.count - 2**62 * self.gone
                numbers = pa.arange(start, start + len(batch))
                columns += [(field_of(ROW, kinds.INTEGER), numbers), (field_of(GONE, kinds.BOOLEAN), gone)]
            self.count += len(batch)
            yield batch_of(columns, len(batch))

    def _fit(self, array: pa.Array, name: str) -> tuple[pa.Field, pa.Array]:
        column = self.columns[name]
        array, kind = fit(array, kind_of(self.rows.schema.field(name)), column, self.count + 1, ours=self.ours)
        if array.null_count:
            self.nullable.add(column.name)
        if self.db.replaces_nul:
            array, nuls = without_nul(array, kind)
            self.nuls += nuls
        return field_of(column.name, kind), array

    def _watch(self, keys: Sequence[pa.Array]) -> None:
        first = keys[0]
        if first.null_count and (row := reduce(pc.and_, map(pc.is_null, keys)).index(True).as_py()) >= 0:
            raise CronloadError(
                f"Row {self.count + row + 1:,} has no value for its key ({', '.join(self.key)}).",
                "Choose a key that every row has, or filter such rows out.",
            )
        if self.ascending and first.type == pa.int64() and not first.null_count:
            follows = self._last is None or first[0].as_py() > self._last
            self.ascending = follows and not pc.less_equal(first[1:], first[:-1]).true_count
            self._last = first[-1].as_py()
        else:
            self.ascending = False
