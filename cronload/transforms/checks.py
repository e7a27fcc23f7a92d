"""Checks on a table, and the way that rejected rows take to their own table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cronload.columns.names import find
from cronload.core.contracts import Rows, Verb, VerbContext
from cronload.core.errors import CronloadError, one_of
from cronload.core.settings import Duration, seconds
from cronload.transforms.shaping import ColumnVerb
from cronload.transforms.sql import check_sql, is_row_wise

if TYPE_CHECKING:
    from cronload.transforms.selects import Params

REASON = "_cronload_reason"


@dataclass(frozen=True)
class Check(Verb):
    conditions: tuple[str, ...] = ()
    not_null: tuple[str, ...] = ()
    unique: tuple[str, ...] = ()  # together, they are one key
    min_rows: int | None = None
    max_rows: int | None = None
    fresh: Mapping[str, Duration] = field(default_factory=dict)
    on_fail: str = "fail"
    params: Params = None

    def __post_init__(self) -> None:
        one_of("on_fail", self.on_fail, ("fail", "reject"))
        for condition in self.conditions:
            check_sql("check", condition, self.params, '"amount >= 0"')
        if not isinstance(self.fresh, Mapping):
            raise CronloadError("fresh= takes a column and an age.", 'Write it like fresh={"updated_at": "2d"}.')
        for age in self.fresh.values():
            seconds(age)
        limits = [limit for limit in (self.min_rows, self.max_rows) if limit is not None]
        if not all(isinstance(limit, int) and limit >= 0 for limit in limits) or limits != sorted(limits):
            raise CronloadError("min_rows= and max_rows= take whole numbers, the first no larger than the second.")
        if not (self.conditions or self.not_null or self.unique):
            if self.rejects:
                raise CronloadError(
                    "No single row can fail this check, so there is none to reject.", "Remove on_fail=."
                )
            if not limits and not self.fresh:
                raise CronloadError("check() has nothing to check.", 'Write it like check("amount >= 0").')

    @property
    def rejects(self) -> bool:
        return self.on_fail == "reject"

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.checking import checked

        return checked(self, inputs[0], context)

    def on_empty(self, context: VerbContext) -> None:
        self.check_count(0, context)
        if self.fresh and not context.incremental:
            raise CronloadError("The check failed: there are no rows, so none is fresh.")
        if self.fresh:
            context.notes.say("There are no new rows, so freshness was not checked.")

    def check_count(self, count: int, context: VerbContext) -> None:
        """A quiet night is no breach, so `min_rows` is for reads of the whole source."""
        if self.min_rows is not None and count < self.min_rows and not context.incremental:
            raise CronloadError(f"The check failed: the row count is {count:,}, and min_rows is {self.min_rows:,}.")
        if self.max_rows is not None and count > self.max_rows:
            raise CronloadError(f"The check failed: the row count is {count:,}, and max_rows is {self.max_rows:,}.")

    def is_row_wise(self) -> bool:
        """`unique`, the counts and freshness are defined over the rows at hand, so they suit an incremental read."""
        return all(map(is_row_wise, self.conditions))

    def drops_rows(self) -> bool:
        return self.rejects

    def unfiltered(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        return inputs[0]

    def columns(self, known: list[str] | None) -> list[str] | None:
        for name in (*self.not_null, *self.unique, *self.fresh) if known is not None else ():
            find(name, known or ())
        return known


@dataclass(frozen=True)
class Rejected(Verb):
    """The rows of a check's input that fail it, each with its reasons."""

    check: Check

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.checking import with_reasons
        from cronload.transforms.lazy import where

        return where(with_reasons(self.check, inputs[0], context), REASON, lambda reasons: reasons.is_valid())

    def is_row_wise(self) -> bool:
        return self.check.is_row_wise()

    def drops_rows(self) -> bool:
        return True

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None if known is None else [*known, REASON]


@dataclass(frozen=True)
class AsLoaded(Verb):
    """Hides in rejected rows what a later verb hides in the rows that are loaded."""

    verb: Verb

    def __post_init__(self) -> None:
        if self.verb.private and not isinstance(self.verb, ColumnVerb):
            raise CronloadError(f"{self.verb.label()} cannot be applied to rejected rows.", "Put it before the check.")

    @property
    def private(self) -> bool:  # type: ignore[override]
        return self.verb.private

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.lazy import columns_of, reshape

        if not isinstance(self.verb, ColumnVerb):
            return inputs[0]
        columns = columns_of(inputs[0])
        reason = columns.pop(REASON)
        planned = self.verb.plan(reshape(inputs[0], list(columns.values())), context, strict=False)
        return reshape(inputs[0], [*planned, reason])

    def label(self) -> str:
        return self.verb.label()

    def secrets(self) -> list[str]:
        return self.verb.secrets() if isinstance(self.verb, ColumnVerb) else []

    def renamed(self, column: str) -> str:
        return column if column == REASON else self.verb.renamed(column)

    def hides(self, column: str) -> str | None:
        return None if column == REASON else self.verb.hides(column)

    def columns(self, known: list[str] | None) -> list[str] | None:
        return None


@dataclass(frozen=True)
class RejectTable(Verb):
    """Rejected rows in columns that never change, so that no row can be rejected by the reject table too."""

    opaque = True

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        from cronload.transforms.checking import reject_table

        return reject_table(inputs[0], context.run.started)

    def columns(self, known: list[str] | None) -> list[str] | None:
        return ["id", "reason", "row", "rejected_at"]
