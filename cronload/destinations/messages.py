"""Rows as messages: each with a stable id, and without those that the last commit sent."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.core.contracts import Load, Rows, Written
from cronload.core.errors import CronloadError
from cronload.destinations.spelling import identities, key_text, small_as_text
from cronload.destinations.window import positions, within

REMEMBERED_ROWS = 10_000
_DIGEST_BYTES = 12


@dataclass(frozen=True)
class Messages:
    rows: pa.RecordBatch
    ids: pa.Array  # text
    deleted: pa.Array  # whether each row reports that the row with its id is gone


class Outbox:
    """Beside the cursor lie digests of the rows that the source will give again. Past the limit, rows repeat."""

    def __init__(self, load: Load, key: Sequence[str], memory: dict[str, Any] | None) -> None:
        self.load, self.key, self.written = load, key, Written()
        from_the_start = load.drop or load.afresh
        digests = base64.b64decode(memory["digests"]) if memory and not from_the_start else b""
        self._sent = Counter(digests[at : at + _DIGEST_BYTES] for at in range(0, len(digests), _DIGEST_BYTES))
        self._remembered: list[bytes] = []

    def memory(self) -> dict[str, Any] | None:
        digests = base64.b64encode(b"".join(self._remembered)).decode()
        return {"digests": digests} if digests else None

    def messages(self, rows: Rows) -> Iterator[Messages]:
        load = self.load
        key = tuple(map(load.column, self.key)) or load.traits.key
        # Many rows may share a key that is not the source's own, and one deletion must not speak for them all.
        names_a_row = bool(key) and set(key) >= set(load.traits.key)
        for batch in map(self._unsent, small_as_text(rows)):
            marked = names_a_row and load.traits.deleted
            yield from self._messages(batch, key, batch[marked].is_valid() if marked else pa.repeat(False, len(batch)))

    def _messages(self, batch: pa.RecordBatch, key: Sequence[str], deleted: pa.Array) -> Iterator[Messages]:
        if not len(batch):
            return
        ids = key_text(batch, key) if key else pa.array([digest.hex() for digest in _digests(batch, 16)])
        if ids.null_count:
            column = next(name for name in key if batch[name].null_count)
            raise CronloadError(
                f"A row has no value in the key column {column!r}.", "Filter such rows out, or choose another key."
            )
        self.written.deleted += deleted.true_count
        self.written.rows += deleted.false_count
        yield Messages(batch, ids, deleted)

    def _unsent(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        load, room = self.load, REMEMBERED_ROWS - len(self._remembered)
        if not load.traits.rereads or not len(batch):
            return batch
        again = within(positions(batch, load.traits.cursor, load.next_rereads_from), load.next_rereads_from)
        self._remembered += _digests(batch.take(pc.indices_nonzero(again)[:room]))
        return batch.filter([not self._was_sent(digest) for digest in _digests(batch)]) if self._sent else batch

    def _was_sent(self, digest: bytes) -> bool:
        """Counted, since rows with no key can be equal."""
        left = self._sent.pop(digest, 0)
        if left > 1:
            self._sent[digest] = left - 1
        return left > 0


def _digests(batch: pa.RecordBatch, size: int = _DIGEST_BYTES) -> list[bytes]:
    return [hashlib.blake2b(row, digest_size=size).digest() for row in identities(batch).cast(pa.binary()).to_pylist()]
