"""The verbs that run the user's Python."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cronload.core.contracts import Records, Rows, Verb, VerbContext
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret


@dataclass(frozen=True)
class _Python(Verb):
    function: Callable[[Any], Any]
    needs: tuple[Secret, ...] = field(default=(), compare=False)
    opaque = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise CronloadError(f"{self.label()}() takes a function.", "Pass its name, without calling it.")

    def results(self, rows: Rows, context: VerbContext) -> Iterator[Records]:
        raise NotImplementedError

    def apply(self, inputs: Sequence[Rows], context: VerbContext) -> Rows:
        """The output is staged, so that the function runs once however often its rows are read."""
        from cronload.columns.staging import stage

        for needed in self.needs:
            needed.reveal()  # so that a missing one fails now, and a present one is redacted
        return stage(self.results(inputs[0], context), context.folder / "table", context.notes, context.known)

    def drops_rows(self) -> bool:
        return True


class Map(_Python):
    def results(self, rows: Rows, context: VerbContext) -> Iterator[Records]:
        from cronload.transforms.calling import by_row

        return by_row(self.function, rows, context)


class MapBatches(_Python):
    def results(self, rows: Rows, context: VerbContext) -> Iterator[Records]:
        from cronload.transforms.calling import by_batch

        return by_batch(self.function, rows)

    def label(self) -> str:
        return "map_batches"


class MapFrame(_Python):
    def results(self, rows: Rows, context: VerbContext) -> Iterator[Records]:
        from cronload.transforms.calling import as_frame

        return as_frame(self.function, rows, context)

    def label(self) -> str:
        return "map_frame"

    def is_row_wise(self) -> bool:
        return False
