"""Destinations that cannot keep a cursor. Rows are sent first, and the cursor is stored in the warehouse after."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cronload.core.contracts import Destination, Json, Load, Rows, Target, Writer, Written, cursor_moved
from cronload.core.settings import several

if TYPE_CHECKING:
    from cronload.destinations.messages import Messages

ID, DELETED = "cronload_id", "cronload_deleted"
_SENT = "recently_sent"


@dataclass(frozen=True, kw_only=True)
class Sender(Destination):
    """Delivers each row at least once. A subclass has `label` and `send`."""

    key: str | Sequence[str] | None = None

    def send(self, batches: Iterator[Messages], load: Load) -> None:
        """Return only when every message has been acknowledged."""
        raise NotImplementedError

    def load_key(self) -> tuple[str, ...]:
        return several(self.key)

    def open(self, load: Load) -> Writer:
        return _SendingWriter(self, load)


class _SendingWriter(Writer):
    def __init__(self, sender: Sender, load: Load) -> None:
        from cronload.warehouse import cursors
        from cronload.warehouse.connect import connect

        self.sender, self.load = sender, load
        with connect() as db:
            self.stored = cursors.read(db, load.run.pipeline, load.name)
        self.sent: dict[str, Any] | None = self.stored.pop(_SENT, None) if self.stored else None

    def cursor(self) -> Json:
        return self.stored

    def target(self) -> Target:
        return Target(filled=self.stored is not None)

    def write(self, batches: Rows) -> Written:
        from cronload.destinations.messages import Outbox

        if self.stored != self.load.expected:
            raise cursor_moved()
        outbox = Outbox(self.load, self.sender.load_key(), self.sent)
        self.sender.send(outbox.messages(batches), self.load)
        self.sent = outbox.memory()
        return outbox.written

    def commit(self, cursor: Json) -> None:
        from cronload.warehouse import cursors
        from cronload.warehouse.connect import connect

        with connect() as db:
            beside = {_SENT: self.sent} if self.sent else {}
            cursors.save(db, self.load.run.pipeline, self.load.name, self.load.expected, cursor | beside)
        self.stored = cursor
