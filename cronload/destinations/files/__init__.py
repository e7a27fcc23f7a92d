"""Parquet, Avro, JSON Lines and CSV, as a folder or a single file, on disk or on S3."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from cronload.core import s3
from cronload.core.contracts import Destination, Load, Traits, Writer
from cronload.core.errors import CronloadError, one_of
from cronload.core.settings import runner, several

FORMATS = ("parquet", "avro", "jsonl", "csv")
_EXTENSIONS = {name: name for name in FORMATS} | {"ndjson": "jsonl", "json": "json"}


@dataclass(frozen=True)
class Files(Destination):
    """A path with an extension is one file, and any other is a folder."""

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    mode: str | None = None  # None appends an incremental source's rows, and replaces with any other's
    partition_by: str | Sequence[str] | None = None
    commit: bool | None = None  # whether the workflow commits it to the repository
    allow_empty: bool = False
    schema: str = "evolve"
    for_spreadsheets: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path).removeprefix("s3://").strip("/ "):
            raise CronloadError("Files() takes the path of a folder or file.", 'Write it like "lake/orders".')
        if "://" in self.label() and not self._on_s3:
            raise CronloadError("Files() writes to a local path or to s3://bucket/folder, and to no other URL.")
        one_of("schema", self.schema, ("evolve", "loose"))
        if self.mode is not None:
            one_of("mode", self.mode, ("append", "replace"))
        if self.format is not None:
            one_of("format", self.format, (*FORMATS, "json") if self._extension else FORMATS)
        if len(set(self.partitions)) < len(self.partitions):
            raise CronloadError("partition_by= names a column twice.")
        if self._extension and self._extension not in _EXTENSIONS:
            raise CronloadError(
                f"A .{self._extension} file cannot be written.",
                f"Use one of: .{', .'.join(_EXTENSIONS)}. If it is a folder, end its path with /.",
            )
        if self._extension and (self.mode == "append" or self.partitions):
            raise CronloadError("A single file is replaced whole, with no partitions.", "Write to a folder.")
        if self.commit and (self._on_s3 or re.match(r"[/~]|\.\.?(/|$)", os.path.normpath(self.path))):
            raise CronloadError("commit=True is for a path inside the repository.", 'Write it like "data/orders".')

    @property
    def _on_s3(self) -> bool:
        return os.fspath(self.path).startswith("s3://")

    @property
    def _extension(self) -> str:
        found = re.search(r"[^/]\.([A-Za-z]\w*)$", re.sub(r"^s3://[^/]*", "", os.fspath(self.path)))
        return found[1].lower() if found else ""

    @property
    def file_format(self) -> str:
        return self.format or _EXTENSIONS.get(self._extension, "parquet")

    @property
    def partitions(self) -> tuple[str, ...]:
        return several(self.partition_by)

    @property
    def committed_path(self) -> str | None:
        return self.label() if self.commit else None

    def label(self) -> str:
        path = os.fspath(self.path)
        return path.rstrip("/") if "://" in path else os.path.normpath(path)

    def load_mode(self) -> str:
        return self.mode or ("replace" if self._extension else "append")

    def replaces_if_complete(self) -> bool:
        return self.mode is None

    def lane(self) -> str:
        return f"files {self.label()}"

    def secrets(self) -> list[str]:
        return list(s3.SECRETS) if self._on_s3 else []

    def rejects(self) -> Destination:
        stem = self.label().rpartition(".")[0] if self._extension else self.label()
        path = f"{stem}/_rejects/" if re.fullmatch(r"s3://[^/]+|\.+", stem) else f"{stem}_rejects/"
        return _Rejects(path, format="jsonl", mode="append", commit=self.commit, schema="loose")

    def probe(self) -> None:
        self._refuse_throwaway_disk()
        if self._on_s3:
            from cronload.destinations.files.bucket import Bucket

            next(Bucket(self.label()).names(), None)
            return
        path = self._local.parent if self._extension else self._local
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise CronloadError(f"{nearest} is not a folder that can be written.", "Choose another path.")

    def open(self, load: Load) -> Writer:
        from cronload.destinations.files.stores import Disk
        from cronload.destinations.files.writers import FileWriter, FolderWriter

        self._refuse_throwaway_disk()
        if self._on_s3:
            from cronload.destinations.files.bucket import Bucket

            folder, _, name = self.label().rpartition("/")
            if self._extension:
                return FileWriter(self, load, Bucket(folder), name)
            return FolderWriter(self, load, Bucket(self.label()))
        if self._extension:
            return FileWriter(self, load, Disk(self._local.parent), self._local.name)
        return FolderWriter(self, load, Disk(self._local))

    @property
    def _local(self) -> Path:
        return Path(self.path).expanduser().resolve()

    def _refuse_throwaway_disk(self) -> None:
        if runner() and not self._on_s3 and not self.commit and (self.commit is None or not self.needs_all_rows()):
            raise CronloadError(
                f"{self.label()} is on a {runner()} runner's disk, which is thrown away after the run.",
                "Write to s3://bucket/folder, or set commit=True to have the workflow commit it to the repository. "
                'If only a later step of this run needs it, set mode="replace" and commit=False.',
            )


class _Rejects(Files):
    """Holds each id once."""

    def open(self, load: Load) -> Writer:
        return super().open(replace(load, traits=Traits(key=("id",), cursor="id", rereads=True)))

    def _refuse_throwaway_disk(self) -> None:
        """They last as long as their load's own files."""
