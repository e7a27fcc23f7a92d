"""JSON Lines: an object on each line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cronload.core import exact_json
from cronload.core.contracts import Notes, Records
from cronload.core.errors import CronloadError, about
from cronload.sources.files import unpacking
from cronload.sources.files.unpacking import Content, line_at, open_text, too_long

if TYPE_CHECKING:
    from cronload.sources.files import Files


def read(content: Content, options: Files, notes: Notes) -> Iterator[Records]:
    with open_text(content.path) as file:
        while block := file.read(unpacking.BLOCK_BYTES):
            yield exact_json.decode(block + file.readline(), notes.count, lines=True)
