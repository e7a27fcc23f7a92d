"""What incremental reads have seen, judged by content alone: a fresh checkout gives every file a new time."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cronload.core.contracts import Json, Notes, Records, Traits
from cronload.core.errors import CronloadError
from cronload.sources.files.unpacking import BLOCK_BYTES, Content

if TYPE_CHECKING:
    from cronload.sources.files import Files

VERSION = 1


class Entry(NamedTuple):
    etag: str
    digest: str  # of the file as it is stored
    parts: dict[str, list[Any]]  # for each content in it: the length and digest of its rows' bytes, and their count


class Seen:
    """Names are stored as digests, since a URL may hold a key and a folder's name a row's value."""

    def __init__(self, state: Json) -> None:
        if state and state["version"] > VERSION:
            raise CronloadError("Its cursor was stored by a newer cronload.", "Upgrade cronload.")
        self.files: dict[str, list[Any]] = dict(state["files"]) if state else {}
        self.moved = False  # since the last call of `state`

    def get(self, name: str) -> Entry:
        return Entry(*self.files.get(_key(name), ("", "", {})))

    def put(self, name: str, entry: Entry) -> None:
        if entry != self.get(name):
            self.files[_key(name)], self.moved = list(entry), True

    def others(self, names: Iterable[str]) -> set[str]:
        """The keys of the files that were seen and are not among these."""
        return self.files.keys() - set(map(_key, names))

    def state(self) -> Json:
        self.moved = False
        return {"version": VERSION, "files": dict(self.files)}


def new_rows(content: Content, entry: Entry, options: Files, notes: Notes) -> Iterator[Records | Traits]:
    """The rows that were added at the end, or after any other change all of them. Updates `entry`."""
    key, count = _key(content.member) if content.member else "", 0
    length, digest, skip = entry.parts.get(key, (0, "", 0))
    if skip and not (_digest(content, length) == digest and _row_ends_at(content, length)):
        notes.count("files read again in full, because rows that were already loaded changed")
        yield replace(options.traits(), rereads=True)
        skip = 0
    rows: Any
    for rows in content.rows(options, notes):
        if not skip or count + len(rows) > skip:
            yield rows[max(0, skip - count) :]
        count += len(rows)
    length = _rows_length(content)
    entry.parts[key] = [length, _digest(content, length), count]


def _key(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:20]


def _digest(content: Content, length: int) -> str:
    digest = hashlib.sha256()
    with content.path.open("rb") as file:
        while block := file.read(min(BLOCK_BYTES, length - file.tell())):
            digest.update(block)
    return digest.hexdigest()[:32]


def _rows_length(content: Content) -> int:
    """Where the last row ends: before the line break, or the bracket that closes a JSON array."""
    with content.path.open("rb") as file:
        start = file.seek(max(0, content.path.stat().st_size - 256))
        tail = file.read()
    if content.format in ("json", "jsonl"):
        tail = tail.rstrip().removesuffix(b"]").rstrip()
    return start + len(tail if content.format in ("avro", "parquet") else tail.rstrip(b"\r\n"))


def _row_ends_at(content: Content, length: int) -> bool:
    """A last row of `1,2` that became `1,25` did not stay as it was."""
    with content.path.open("rb") as file:
        file.seek(length)
        return content.format in ("json", "jsonl", "avro") or file.read(1) in b"\r\n"
