"""A folder's manifest: its cursor and its files. Writing it is the commit.

Every write is conditional on the version that was read. A commit first writes the names that it is about to publish,
which stops any other commit that is under way, and tells the next run exactly what to remove if this one is killed.
"""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cronload.core import exact_json
from cronload.core.contracts import cursor_moved
from cronload.core.errors import CronloadError
from cronload.destinations.files.stores import Store

NAME = "_cronload_manifest"
FORMAT = 1
PART = r"part-\d{9}-[0-9a-f]{12}\.(parquet|avro|jsonl|csv)"
_OURS = re.compile(rf"([^/=]+=[^/]*/)*{PART}|_cronload_index-[0-9a-f]{{12}}")


class File(msgspec.Struct):
    path: str
    rows: int
    bytes: int
    layout: str  # a digest of its columns and their types
    merges: int = 0


class Manifest(msgspec.Struct):
    format: int = FORMAT
    nonce: str = ""  # makes every version different
    owner: tuple[str, ...] = ()  # the pipeline and the load
    cursor: Any = None
    appended: bool = False  # it holds rows that the source may no longer have
    file_format: str = ""
    partition_by: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    files: list[File] = []
    numbered: int = 0
    indexed_by: tuple[str, ...] | None = None  # the columns that tell its rows apart, if every row is in the index
    index: dict[str, float | None] = {}  # its files; with a number, all their rows have cursor values below it
    pending: list[str] = []  # named by a commit that has not finished
    replaced: list[str] = []  # no longer listed, but perhaps not yet removed

    def listed(self) -> set[str]:
        return {file.path for file in self.files} | set(self.index)


class Ledger:
    """A folder as of one version of its manifest."""

    def __init__(self, store: Store) -> None:
        self.store = store
        stored = store.read(NAME)
        self.manifest, self.version = (_parse(stored[0]), stored[1]) if stored else (Manifest(), None)

    def commit(self, manifest: Manifest, new: Mapping[str, Path], also_replaced: Iterable[str] = ()) -> None:
        """Make `manifest` the current one. `new` gives the local file for each name that it adds."""
        before = self.manifest
        try:
            if new or before.pending:
                self._write(replace(before, pending=[*before.pending, *new]))
            self.remove([*before.pending, *before.replaced])
            _each(lambda name: self.store.publish(new[name], name), list(new))
            replaced = sorted({*before.listed(), *also_replaced} - manifest.listed())
            self._write(replace(manifest, pending=[], replaced=replaced))
        except BaseException:
            self._undo(list(new))
            raise
        if replaced:
            self.remove(replaced)
            self._try_to_write(replace(self.manifest, replaced=[]))

    def remove(self, names: list[str]) -> None:
        _each(self.store.remove, names)

    def _undo(self, names: list[str]) -> None:
        try:
            self.remove([] if not names else Ledger(self.store)._abandon(names))
        except (CronloadError, OSError):
            return  # they are listed as pending, so the next commit removes them

    def _abandon(self, names: list[str]) -> list[str]:
        """Those that are not committed and never will be. Our last write may have landed, or still be on its way."""
        if names[0] in self.manifest.pending and not self._try_to_write(self.manifest):
            return Ledger(self.store)._abandon(names)
        return sorted(set(names) - self.manifest.listed())

    def _write(self, manifest: Manifest) -> None:
        if not self._try_to_write(manifest):
            raise cursor_moved()

    def _try_to_write(self, manifest: Manifest) -> bool:
        manifest = replace(manifest, nonce=uuid.uuid4().hex)
        if version := self.store.swap(NAME, self.version, exact_json.encode(manifest) + b"\n"):
            self.version, self.manifest = version, manifest
        return bool(version)


def _parse(content: bytes) -> Manifest:
    try:
        stored = exact_json.decode(content)
        if stored["format"] <= FORMAT:
            manifest = msgspec.convert(stored, Manifest)
            if not all(map(_OURS.fullmatch, [*manifest.listed(), *manifest.pending, *manifest.replaced])):
                raise ValueError
            return manifest
    except (CronloadError, ValueError, LookupError, TypeError, msgspec.ValidationError):
        raise CronloadError(
            f"The folder's {NAME} is damaged.", "Restore it, or delete it and run once with --drop."
        ) from None
    raise CronloadError(f"The folder's {NAME} was written by a later release.", "Upgrade cronload.")


def _each(action: Callable[[str], None], names: list[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, names) if len(names) > 2 else map(action, names))
