"""Rows handed to the user's own function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cronload.core.contracts import Load
from cronload.core.errors import CronloadError, explain
from cronload.core.secrets import Secret, Secrets, named, only
from cronload.destinations.sending import DELETED, ID, Sender

if TYPE_CHECKING:
    from cronload.destinations.messages import Messages

ROWS_PER_CALL = 1000
Function = Callable[[list[dict[str, Any]]], object]


@dataclass(frozen=True, init=False)
class Callback(Sender):
    """Calls `function` with lists of rows. Returning acknowledges them, and raising fails the load."""

    function: Function
    declared: tuple[Secret, ...]

    def __init__(self, function: Function, *, key: str | Sequence[str] | None = None, secrets: Secrets = ()) -> None:
        if not callable(function):
            raise CronloadError("Callback() takes a function.", "Write the function's name with no ().")
        vars(self).update(function=function, key=key, declared=named(secrets))

    def label(self) -> str:
        return getattr(getattr(self.function, "func", self.function), "__name__", "callback")

    def send(self, batches: Iterator[Messages], load: Load) -> None:
        from cronload.columns.records import as_dicts

        for batch in batches:
            rows = batch.rows.append_column(ID, batch.ids).append_column(DELETED, batch.deleted)
            with only(self.secrets()):
                for start in range(0, len(rows), ROWS_PER_CALL):
                    self._call(as_dicts(rows.slice(start, ROWS_PER_CALL)))

    def _call(self, rows: list[dict[str, Any]]) -> None:
        try:
            result = self.function(rows)
            if inspect.iscoroutine(result):
                import asyncio

                asyncio.run(result)
            elif inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise CronloadError(f"{self.label()}() has a yield, so calling it does nothing.", "Remove the yield.")
        except (Exception, SystemExit) as error:
            raise explain(error) from None
