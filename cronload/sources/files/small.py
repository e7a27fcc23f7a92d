"""Small CSV files with one header, read as one file, since settling and parsing each costs more than its rows."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from cronload.core.contracts import Notes, Records
from cronload.core.errors import CronloadError
from cronload.sources.files.places import File
from cronload.sources.files.unpacking import Content, NewPath

if TYPE_CHECKING:
    from cronload.sources.files import Files

_SMALL_BYTES, _JOINED_BYTES = 2**16, 2**20
_NAME = r'(?:[^\W\d][\w .-]*|"[^\W\d][\w .-]*")'
# Above rows of its own width, such a line is the header whatever they hold, and its mark is the separator.
_PLAIN_HEADER = re.compile(rf"\ufeff?{_NAME}([,;\t|]){_NAME}(?:\1{_NAME})*\r?\n")


@dataclass
class Group:
    """Files in their order. Several share a folder and a header, and `text` is that and all their rows."""

    files: list[File]
    header: bytes = b""
    text: bytearray = field(default_factory=bytearray)

    def read(self, new_path: NewPath, options: Files, notes: Notes) -> list[Records] | None:
        """None if they must be read one by one, which also finds the file and line of any fault."""
        if len(self.files) > 1:
            (path := new_path()).write_bytes(self.text)
            with suppress(CronloadError):
                return list(Content(path, "csv").rows(replace(options, header=1, separator=_mark(self.header)), notes))
        return None


def groups(files: Sequence[File], options: Files) -> Iterator[Group]:
    """An incremental read keeps count of each file's rows, and reads a file only once, so it joins none."""
    as_they_come = (options.header, options.separator, options.encoding, options.quote) == (None, None, "utf-8", '"')
    may_join = len(files) > 1 and as_they_come and options.format in (None, "csv") and not options.incremental
    group = Group([])
    for file in files:
        header, rows = _split(file) if may_join else (b"", b"")
        alike = header and header == group.header and os.path.dirname(file.name) == os.path.dirname(group.files[0].name)
        if not alike or len(group.text) > _JOINED_BYTES:
            yield from [group] if group.files else []
            group = Group([], header, bytearray(header))
        group.files.append(file)
        group.text += rows
    yield from [group] if group.files else []


def _split(file: File) -> tuple[bytes, bytes]:
    """The header and the whole rows of a file that can be joined to others. For any other, nothing."""
    if type(file) is File and file.name.lower().endswith(".csv"):
        from cronload.sources.files.delimited import can_be_followed

        with suppress(OSError), open(file.address, "rb") as opened:
            header, rows = opened.readline(_SMALL_BYTES), opened.read(_SMALL_BYTES)
            if len(rows) < _SMALL_BYTES and (mark := _mark(header)):
                rows += b"\n" * (not rows.endswith(b"\n"))
                if can_be_followed(rows, mark):
                    return header, rows
    return b"", b""


@functools.lru_cache(maxsize=8)
def _mark(header: bytes) -> str | None:
    found = _PLAIN_HEADER.fullmatch(header.decode(errors="replace"))
    return found[1] if found else None
