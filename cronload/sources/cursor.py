"""The column cursor that all sources share: which rows are new, and what is remembered for the next read.

A source inherits its options from `CursorSource`, or makes a `Cursor` of its own, and reads like this:

    scan = self.scan(context)  # None if the user named no cursor
    for page, position in fetch(since=scan.since, position=scan.position):
        yield scan.keep(page)
        yield scan.checkpoint(position)  # only where a later run can carry on
    yield scan.checkpoint()
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from typing import Any, TypeVar

from cronload.columns.names import NESTED, find, lookup
from cronload.core.contracts import Checkpoint, Json, ReadContext, Records, Source, Traits
from cronload.core.errors import CronloadError, one_of, shape
from cronload.core.settings import Duration, seconds, several
from cronload.sources.cursor_values import EPOCH, Value, instant, parse, rank_of, sort_of, spell

R = TypeVar("R", bound=Records)

FORMAT = 1
LOOKBACK = 300  # seconds
ROWS_PER_SECOND = 2000  # of a slow link. A read that would not end in time at this rate goes in the cursor's order.
_PER_SECOND = {"s": 1, "ms": 1000}
_ZONES_AHEAD = 14 * 3600  # the most that a clock on a wall is ahead of UTC
_PLACEHOLDER = 10 * 365 * 86400  # a time this far ahead, such as 9999-12-31, stands for "never"


@dataclass(frozen=True)
class Cursor:
    column: str
    lookback: Duration | None = field(default=None, compare=False)  # for plain numbers, a number
    start: object = None
    epoch: str | None = None  # "s" or "ms": its numbers are times

    def __post_init__(self) -> None:
        if not isinstance(self.column, str) or not self.column:
            raise CronloadError("cursor= takes the name of one column.")
        if self.epoch:
            one_of("epoch", self.epoch, _PER_SECOND)
        if not 0 <= seconds(self.lookback or 0) < math.inf:
            raise CronloadError("lookback= must be zero or more.")
        try:
            parse(self.start)
        except ValueError:
            raise CronloadError("start= is not a number, date or time.", "Write it like '2030-01-31'.") from None

    def traits(self, key: Sequence[str] = ()) -> Traits:
        return Traits(tuple(key), self.column, rereads=True)

    def parse(self, raw: object) -> Value | None:
        try:
            return parse(raw)
        except ValueError:
            raise CronloadError(
                f"The cursor column {self.column!r} holds {shape(raw)}, which is no number, ISO date or ISO time.",
                "Choose a column whose values only grow, such as the time of the last change.",
                private=f"The value is {str(raw)[:200]!r}.",
            ) from None

    def own(self, value: Value | None) -> Value | None:
        """A bound in the column's own unit."""
        if self.epoch and isinstance(value, date):
            return (instant(value) - EPOCH) // (timedelta(seconds=1) / _PER_SECOND[self.epoch])
        return value

    def rereads_from(self, state: Json) -> Value | None:
        """The inclusive lower bound of a read from `state`, or None if no read has been completed."""
        if state and state.get("format") != FORMAT:
            raise CronloadError("The stored cursor is in a format that this release cannot read.", "Upgrade cronload.")
        mark = parse((state or {}).get("mark"))
        if mark is None:
            return None
        if not isinstance(mark, date) and not self.epoch:
            if isinstance(self.lookback, str | timedelta):
                raise CronloadError(
                    f"lookback= is a duration, but the cursor column {self.column!r} holds numbers.",
                    "Give a plain number or, if they are times since 1970, set epoch='s' or epoch='ms'.",
                )
            return _less(mark, self.lookback or 0)
        back = seconds(LOOKBACK if self.lookback is None else self.lookback) + 60 * state.get("minutes", 0)
        if not isinstance(mark, date):
            return _less(mark, math.ceil(back * _PER_SECOND[self.epoch or "s"]))
        try:
            low = instant(mark).astimezone(UTC) - timedelta(seconds=back)
        except OverflowError:  # the year 1, which some systems write for "never"
            low = instant(date.min)
        return low.replace(tzinfo=mark.tzinfo and UTC) if isinstance(mark, datetime) else low.date()

    def scan(self, context: ReadContext) -> Scan:
        return Scan(self, context)


def _less(number: int | Decimal, by: float) -> int | Decimal:
    if isinstance(number, int) and by == int(by):
        return number - int(by)
    return Context(prec=2000).subtract(number, Decimal(str(by)))  # the default would round to 28 digits


class Scan:
    """One read. Rows with `low <= value < high` are kept, and so are those with no value if `nulls` is true."""

    def __init__(self, cursor: Cursor, context: ReadContext) -> None:
        self.cursor, self.notes, self.nulls = cursor, context.notes, not context.run.backfill
        self._state = {} if context.run.backfill else context.state or {}
        partial = self._state.get("partial", {})
        self.position: Json = partial.get("position")  # where the source stopped, if this read carries one on
        self.low, self.high = cursor.rereads_from(self._state), None
        start = cursor.own(parse(cursor.start))
        if context.run.backfill:
            self.low, self.high = cursor.own(context.run.interval_start), cursor.own(context.run.interval_end)
        elif start is not None and (self.low is None or self._rank_beside(start, self.low) > rank_of(self.low)):
            self.low = start
        self._began: int = partial.get("began", int(time.time()))
        self._mark = parse(self._state.get("mark"))
        self._present, self._future = parse(partial.get("mark")), parse(partial.get("future"))
        self._limits: dict[str, tuple[Any, Any]] = {}
        self._sorts = {sort_of(value) for value in (self._mark, self._present) if value is not None}
        self._path: tuple[Any, ...] = ()
        self._names: set[str] = set()  # of the columns seen while the cursor's was not among them

    @property
    def since(self) -> str | None:
        """The lower bound as text to send to a source."""
        return None if self.low is None else spell(self.low)

    @property
    def until(self) -> str | None:
        return None if self.high is None else spell(self.high)

    @property
    def reached(self) -> Value | None:
        """The highest value so far that may move the cursor."""
        return self._future if self._present is None else self._present

    def keep(self, records: R) -> R:
        """The rows of a page or batch that are within the bounds. Every row of the read must pass through here."""
        if not len(records):
            return records
        if isinstance(records, list):
            kept = self._judge(self._values(records))
            return records if all(kept) else [row for row, keep in zip(records, kept, strict=True) if keep]  # type: ignore[return-value]
        return self._keep_arrow(records)  # type: ignore[no-any-return]

    def checkpoint(self, position: Json = None) -> Checkpoint:
        """With a position, a place from which a later run can carry on. Without one, the end of the read."""
        if position is not None:
            marks = {"mark": self._present, "future": self._future}
            partial = {name: spell(value) for name, value in marks.items() if value is not None}
            partial_state = {"format": FORMAT, "partial": partial | {"position": position, "began": self._began}}
            return Checkpoint(self._state | partial_state, more=True)
        if self._names and not self._path and self._mark is None and self.reached is None:
            find(self.cursor.column, self._names)
        was, reached = self._mark, self.reached
        if was is not None and self._present is None and rank_of(was) <= self._horizon(was):
            reached = None  # the stored mark is a present-day value too
        mark = max((value for value in (was, reached) if value is not None), key=rank_of, default=None)
        if mark is None:
            return Checkpoint({"format": FORMAT})
        minutes = max(0, int(time.time() - self._began) // 60) if self._is_time(mark) else 0
        if was is not None and minutes:  # the bound never falls, because destinations forget the rows below it
            moved = rank_of(mark) - rank_of(was)
            minutes = min(minutes, self._state.get("minutes", 0) + int(moved // self._span(60)))
        state = {"format": FORMAT, "mark": spell(mark)} | ({"minutes": minutes} if minutes else {})
        self.cursor.rereads_from(state)  # options that do not suit the column should fail this run, not the next
        return Checkpoint(state)

    def passed(self, raw: object) -> Iterator[Checkpoint]:
        """For a read in the cursor's order: a checkpoint at this value, if that is further than the read began."""
        value, began = self.cursor.parse(raw), parse(self.position)
        if value is not None and (began is None or rank_of(value) > rank_of(began)):
            yield self.checkpoint(spell(value))

    def _values(self, records: list[Any]) -> list[Any]:
        if not self._path:
            paths = {NESTED.join(map(str, path)): path for record in records for path in _paths(record)}
            name = lookup(self.cursor.column, paths)
            if name is None:
                self._names.update(list(paths)[: max(0, 2000 - len(self._names))])
                return [None] * len(records)
            self._path = paths[name]
        for key in self._path:
            records = [value.get(key) if isinstance(value, dict | Mapping) else None for value in records]
        return records

    def _keep_arrow(self, batch: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        table = pa.table(batch)
        while any(pa.types.is_struct(held) for held in table.schema.types):
            table = table.flatten()
        columns = {name.replace(".", NESTED): place for place, name in enumerate(table.schema.names)}
        name = lookup(self.cursor.column, columns)
        if name is None:
            self._names.update(columns)
            return batch if self.nulls else batch.slice(0, 0)
        self._path = self._path or (name,)
        values = table[columns[name]].combine_chunks()
        if pa.types.is_nested(values.type):
            self.cursor.parse([])
        ordered = any(test(values.type) for test in (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer))
        if ordered and values.null_count < len(values) and (self.nulls or not values.null_count):
            # Usually the two ends speak for the whole batch.
            ends = pa.array(list(pc.min_max(values).values()), values.type).cast(pa.string()).to_pylist()
            highest = self.cursor.parse(ends[1])
            if all(self._judge(ends)) and highest is not None and rank_of(highest) <= self._horizon(highest):
                return batch
        return batch.filter(pa.array(self._judge(values.cast(pa.string()).to_pylist())))

    def _judge(self, raws: list[Any]) -> list[bool]:
        """Whether each value is within the bounds. Those that are move the pending mark."""
        kept, sort, low, high, horizon = [], None, None, None, None
        present, future = (None if value is None else rank_of(value) for value in (self._present, self._future))
        for value in map(self.cursor.parse, raws):
            if value is None:
                kept.append(self.nulls)
                continue
            if sort != (sort := sort_of(value)):
                (low, high), horizon = self._limits_for(value), self._horizon(value)
            rank = rank_of(value)
            kept.append((low is None or rank >= low) and (high is None or rank < high))
            if not kept[-1]:
                continue
            if rank <= horizon:
                if present is None or rank > present:
                    present, self._present = rank, value
            elif (future is None or rank > future) and rank < horizon + self._span(_PLACEHOLDER):
                future, self._future = rank, value
        return kept

    def _limits_for(self, value: Value) -> tuple[Any, Any]:
        sort = sort_of(value)
        if sort not in self._limits:
            self._sorts.add(sort)
            if len(self._sorts - {"dates"}) > 1 or self._sorts >= {"dates", "numbers"}:
                raise CronloadError(
                    f"The cursor column {self.cursor.column!r} has held both {' and '.join(sorted(self._sorts))}, "
                    "which cannot be put in order.",
                    "Have the source give one of them. If it has changed for good, run once with --full-refresh.",
                )
            if self.cursor.epoch and sort != "numbers":
                raise CronloadError(f"The cursor column {self.cursor.column!r} holds {sort}.", "Remove epoch=.")
            low, high = (None if bound is None else self._rank_beside(bound, value) for bound in (self.low, self.high))
            self._limits[sort] = low, high
        return self._limits[sort]

    def _rank_beside(self, bound: Value, value: Value) -> Any:
        """For values with no zone, a bound that has one means what its own clock shows."""
        if isinstance(bound, date) != isinstance(value, date):
            given = "start= is" if self.high is None else "a backfill's bounds are"
            raise CronloadError(
                f"The cursor column {self.cursor.column!r} holds {sort_of(value)}, but {given} in {sort_of(bound)}.",
                "If its numbers are times since 1970, set epoch='s' or epoch='ms'.",
            )
        zoneless = isinstance(bound, datetime) and not getattr(value, "tzinfo", None)
        return rank_of(bound.replace(tzinfo=None) if zoneless else bound)  # type: ignore[union-attr,call-arg]

    def _is_time(self, value: Value) -> bool:
        return isinstance(value, date) or bool(self.cursor.epoch)

    def _span(self, length: float) -> Any:
        return int(length * _PER_SECOND[self.cursor.epoch]) if self.cursor.epoch else timedelta(seconds=length)

    def _horizon(self, value: Value) -> Any:
        """The rank above which a value of this sort is in the future."""
        if not self._is_time(value):
            return math.inf
        zoneless = isinstance(value, date) and not getattr(value, "tzinfo", None)
        return self._span(time.time() + _ZONES_AHEAD * zoneless)


def _paths(record: object, above: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    if isinstance(record, Mapping) and len(above) < 10:
        for key, value in record.items():
            yield (*above, key)
            if isinstance(value, dict):
                yield from _paths(value, (*above, key))


@dataclass(frozen=True, kw_only=True)
class CursorSource(Source):
    """The options of a source that may have a column cursor."""

    cursor: str | None = None
    key: str | Sequence[str] | None = field(default=None, compare=False)
    lookback: Duration | None = field(default=None, compare=False)
    start: object = None
    epoch: str | None = None

    def __post_init__(self) -> None:
        if not self.column_cursor() and (self.lookback, self.start, self.epoch) != (None, None, None):
            raise CronloadError("lookback=, start= and epoch= are about a cursor.", "Name its column with cursor=.")

    def column_cursor(self) -> Cursor | None:
        return None if self.cursor is None else Cursor(self.cursor, self.lookback, self.start, self.epoch)

    def scan(self, context: ReadContext) -> Scan | None:
        cursor = self.column_cursor()
        return cursor.scan(context) if cursor else None

    def is_incremental(self) -> bool:
        return self.cursor is not None

    def traits(self) -> Traits:
        cursor = self.column_cursor()
        return cursor.traits(several(self.key)) if cursor else Traits(several(self.key))

    def rereads_from(self, state: Json) -> Value | None:
        cursor = self.column_cursor()
        return cursor.rereads_from(state) if cursor else None
