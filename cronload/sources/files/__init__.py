"""Rows from files: on disk, behind a URL or in S3, packed or not, in any of the formats in `unpacking`."""

from __future__ import annotations

import codecs
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from cronload.core import s3
from cronload.core.contracts import Checkpoint, ReadContext, Records, Source, Traits
from cronload.core.errors import CronloadError, about, one_of
from cronload.core.http import Http
from cronload.core.secrets import Secret
from cronload.core.settings import several
from cronload.core.threads import ahead
from cronload.sources.files import lake, places, progress, small
from cronload.sources.files.batches import Batcher
from cronload.sources.files.unpacking import FORMATS, Content, NewPath, scratch, unpack

_CHECKPOINT_SECONDS = 1


@dataclass(frozen=True)
class Files(Source):
    """Every row of the files at `location`. The options are for what a file does not settle by itself."""

    location: str | Path | Secret
    _: KW_ONLY
    format: str | None = None
    incremental: bool = False
    encoding: str = field(default="utf-8", compare=False)
    separator: str | None = None
    quote: str = '"'
    header: int | Sequence[str] | None = None  # its line, or the names for a file that has none
    sheet: str | int | None = None
    nulls: str | Sequence[str] | None = field(default=None, compare=False)
    decimal: str | None = field(default=None, compare=False)
    date_format: str | None = field(default=None, compare=False)
    records: str | None = None
    key: str | Sequence[str] | None = field(default=None, compare=False)
    # A new spelling applies to new rows only. Where every run reads all rows, it counts as a change of the source,
    # which lets a column that was text be proved again.
    _spelling: object = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.incremental and any(spelling := (self.nulls, self.decimal, self.date_format)):
            object.__setattr__(self, "_spelling", spelling)
        if not isinstance(self.location, str | os.PathLike | Secret) or self.location == "":
            raise CronloadError("Files needs one path, glob or URL.", 'Write it like Files("data/*.csv").')
        if self.format is not None:
            one_of("format", self.format, FORMATS)
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        one_of("quote", self.quote, ('"', "'", ""))
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n\0'):
            raise CronloadError(f"separator={self.separator!r} is not usable.", "Give one character, such as ';'.")
        names = isinstance(self.header, list | tuple) and self.header and all(type(n) is str for n in self.header)
        if not (self.header is None or names or (type(self.header) is int and self.header > 0)):
            raise CronloadError("header= takes the header's line number, or a list of names for a file without one.")
        if self.date_format is not None and "%y" not in self.date_format.lower():
            raise CronloadError(f"date_format={self.date_format!r} has no year.", "Write it like '%d/%m/%Y'.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise CronloadError(f"encoding={self.encoding!r} is not known.", "Try 'cp1252' or 'utf-16'.") from None

    def is_incremental(self) -> bool:
        return self.incremental

    def traits(self) -> Traits:
        return Traits(key=several(self.key))

    def secrets(self) -> list[str]:
        in_s3 = isinstance(self.location, str) and self.location.startswith("s3://")
        return s3.SECRETS if in_s3 else super().secrets()

    def probe(self) -> None:
        for file in self._find(Http())[:1]:
            file.probe()

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        return ahead(self._read(context))  # parse the next block while the engine proves this one

    def _find(self, http: Http) -> Sequence[places.File]:
        files = places.find(self.location, http)
        if not files and not self.incremental:
            raise CronloadError(
                f"No file matches {places.describe(self.location)}.",
                "Check the path, which starts at the repository's top folder, and its letter case.",
            )
        return files

    def _read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        seen, batcher = progress.Seen(context.state if self.incremental else None), Batcher()
        files, saved = self._find(context.http), time.time()
        joined = seen.others(file.name for file in files) if files and files[0].lake.managed else set()
        if joined:
            context.notes.say("Files of the folder were joined or replaced, so new ones may repeat rows.")
            yield replace(self.traits(), rereads=True)
        for group in small.groups(files, self):
            partition = lake.partition(group.files[0].name)
            for found in self._read_group(group, seen, context):
                yield from [found] if isinstance(found, Traits) else batcher.add(found, partition)
            # Each checkpoint copies the state, so their number follows the time spent and not the count of files.
            is_due = time.time() > min(saved + _CHECKPOINT_SECONDS, context.deadline)
            if seen.moved and is_due and group.files[-1] is not files[-1]:
                yield from batcher.flush()
                yield Checkpoint(seen.state(), more=True)
                saved = time.time()
        yield from batcher.flush()
        for key in joined:
            del seen.files[key]
        if self.incremental:
            yield Checkpoint(seen.state())

    def _read_group(self, group: small.Group, seen: progress.Seen, context: ReadContext) -> Iterator[Records | Traits]:
        with scratch(context.folder) as new_path:
            if (together := group.read(new_path, self, context.notes)) is not None:
                yield from together
                return
            for file in group.files:
                yield from self._read_file(file, seen, context, new_path)

    def _read_file(
        self, file: places.File, seen: progress.Seen, context: ReadContext, new_path: NewPath
    ) -> Iterator[Records | Traits]:
        before = seen.get(file.name)
        fetched = file.fetch(new_path, before.etag)
        if fetched is None:
            return
        path, etag = fetched
        with about(file.label):
            if not self.incremental:
                for content in unpack(path, file.name, self, new_path):
                    yield from self._all_rows(content, file, context)
                return
            with path.open("rb") as raw:
                now = progress.Entry(etag, hashlib.file_digest(raw, "sha256").hexdigest()[:32], dict(before.parts))
            if now.digest != before.digest:
                for content in unpack(path, file.name, self, new_path):
                    yield from progress.new_rows(content, now, self, context.notes)
            seen.put(file.name, now)

    def _all_rows(self, content: Content, file: places.File, context: ReadContext) -> Iterable[Records]:
        # Partition columns are added to batches, and the usual way says that a spelling is of no use here.
        if content.format == "parquet" and not (lake.partition(file.name) or self._spelling):
            from cronload.sources.files.parquet import copy_of

            if copy := copy_of(content, file.label, context.folder):
                return [copy]
        return content.rows(self, context.notes)
