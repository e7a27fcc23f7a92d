"""Writing a folder, or a single file. Rows are encoded in a scratch folder, and published by the commit."""

import errno
import filecmp
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cronload.core.contracts import Json, Load, Rows, Target, Writer, Written, cursor_moved, left_unmasked
from cronload.core.errors import CronloadError, explain
from cronload.destinations.files.manifest import NAME, PART, Ledger, Manifest
from cronload.destinations.files.stores import Disk, Store, scratch_in

if TYPE_CHECKING:
    from cronload.destinations.files import Files

_START_AGAIN = "write to a new folder, or run once with --drop to discard the stored rows."


@contextmanager
def explained() -> Iterator[None]:
    """The system's own message names the file, and so a partition's value."""
    try:
        yield
    except OSError as error:
        if error.errno in (None, errno.ENOSPC):
            raise explain(error) from None
        raise CronloadError(
            f"The files cannot be written: {error.strerror}.", "Check the path and its permissions.", private=str(error)
        ) from None


class _Staged(Writer):
    def __init__(self, files: "Files", load: Load, store: Store) -> None:
        self.files, self.load, self.store = files, load, store
        self.new: dict[str, Path] = {}
        self._cleanup = ExitStack()

    def _scratch(self) -> Path:
        return self._cleanup.enter_context(scratch_in(self.store.workplace()))

    def _refuse_to_empty(self) -> None:
        if not self.files.allow_empty and not self.load.drop:
            raise CronloadError(
                "There are no rows to load, which would remove the stored ones, so nothing changed.",
                "If an empty result is right, set allow_empty=True on the destination.",
            )

    def close(self) -> None:
        self._cleanup.close()


class FileWriter(_Staged):
    """Each run replaces the whole file, so there is nothing to remember, and nothing is kept beside it."""

    def __init__(self, files: "Files", load: Load, store: Store, name: str) -> None:
        super().__init__(files, load, store)
        self.name = name

    def cursor(self) -> Json:
        return None

    @explained()
    def write(self, batches: Rows) -> Written:
        from cronload.destinations.files.formats import write_file

        scratch, format = self._scratch(), self.files.file_format
        path, guard = scratch / "file", self.files.for_spreadsheets
        written = Written(write_file(batches, path, format, for_spreadsheets=guard, notes=self.load.notes))
        old = self.store.fetch(self.name, scratch) if isinstance(self.store, Disk) or not written.rows else None
        if not old or not filecmp.cmp(old, path, shallow=False):
            if old and not written.rows:
                self._refuse_to_empty()
            self.new[self.name] = path
        return written

    @explained()
    def commit(self, cursor: Json) -> None:
        for name, path in self.new.items():
            self.store.publish(path, name)


class FolderWriter(_Staged):
    @explained()
    def __init__(self, files: "Files", load: Load, store: Store) -> None:
        super().__init__(files, load, store)
        self.ledger, self.owner = Ledger(store), (load.run.pipeline, load.name)
        self.stored = self.next = self.ledger.manifest
        self.orphans: list[str] = []

    @explained()
    def cursor(self) -> Json:
        # A run may have been killed just after its commit, and this one may have nothing of its own to commit.
        self.ledger.remove(self.stored.replaced)
        return self._own_cursor()

    def _own_cursor(self) -> Json:
        return self.stored.cursor if self.stored.owner == self.owner else None

    @explained()
    def target(self) -> Target:
        if self._replaces():
            return Target()
        return Target(filled=any(file.rows for file in self.stored.files) or bool(self._orphans()))

    def _replaces(self) -> bool:
        """With no mode, a folder is replaced until an incremental read has been stored in it."""
        if self.files.mode:
            return self.files.mode == "replace"
        return not self.stored.appended and (
            self.stored.cursor is not None or self.load.complete or not self._orphans()
        )

    def _orphans(self) -> list[str]:
        """Our own files, in a folder that has lost its manifest."""
        if self.stored.cursor is not None:
            return []
        pattern = re.compile(rf"([^/=]+=[^/]*/){{{len(self.files.partitions)}}}{PART}|_cronload_index-\w{{12}}")
        return sorted(set(filter(pattern.fullmatch, self.store.names())) - set(self.stored.pending))

    def _check_turn(self) -> None:
        if self.stored.owner not in ((), self.owner) and not self.load.drop:
            pipeline, name = self.stored.owner
            raise CronloadError(
                f"The folder belongs to the load {name!r} of the pipeline {pipeline!r}.",
                "Give each load a folder of its own. If this is that load, give it its old name with name=, or "
                + _START_AGAIN,
            )
        if self._own_cursor() != self.load.expected:
            raise cursor_moved()

    @explained()
    def write(self, batches: Rows) -> Written:
        from cronload.destinations.files.parts import Parts

        self._check_turn()
        load, stored, files = self.load, self.stored, self.files
        by = tuple(map(load.column, files.partitions))
        if by and batches.schema and set(by) >= set(batches.schema.names):
            raise CronloadError("partition_by= names every column, which leaves none for the files.", "Name fewer.")
        replaces = load.drop or self._replaces()
        if replaces:
            self.next, self.orphans = Manifest(file_format=files.file_format, partition_by=by), self._orphans()
        else:
            self._check_append(by)
            self.next = replace(stored, file_format=files.file_format, partition_by=by)
            self.next.columns, self.next.files = dict(stored.columns), list(stored.files)
        self.next.appended = files.mode == "append" or not (files.mode or load.complete)
        scratch = self._scratch()
        if self.next.appended and batches.schema and load.traits.rereads:
            from cronload.destinations.files.index import unseen

            batches = unseen(batches, load, self.next, self.store, scratch, self.new)
        elif batches.schema:
            self.next.indexed_by, self.next.index = None, {}
        written = Parts(self.next, self.new, self.store, scratch, load.notes, files).add(batches)
        if replaces and not written.rows and any(file.rows for file in stored.files):
            self._refuse_to_empty()
        return written

    def _check_append(self, by: tuple[str, ...]) -> None:
        stored = self.stored
        if self.load.must_cover and stored.files:
            raise left_unmasked()
        if self.load.complete and not self.files.mode:
            raise CronloadError(
                "The folder was filled by appending, and the source now gives all its rows on every run.",
                'Set mode="replace" to keep only those rows, or mode="append" to add them each time.',
            )
        if stored.files and (stored.file_format, stored.partition_by) != (self.files.file_format, by):
            partitions = f"partitioned by {', '.join(stored.partition_by)}" if stored.partition_by else "no partitions"
            raise CronloadError(
                f"The folder holds {stored.file_format} files ({partitions}).",
                f"Keep format= and partition_by= as they were, {_START_AGAIN}",
            )
        if self.load.traits.rereads and self._orphans():
            raise CronloadError(f"The folder has lost its {NAME}, so rows would repeat.", f"Restore it, {_START_AGAIN}")

    @explained()
    def commit(self, cursor: Json) -> None:
        self._check_turn()
        self.ledger.commit(replace(self.next, owner=self.owner, cursor=cursor), self.new, self.orphans)
        self.stored = self.ledger.manifest
