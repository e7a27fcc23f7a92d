"""JSON Lines: an object on each line. Flat blocks go to a native reader, and all others through exact_json."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cronload.core.contracts import Notes, Records
from cronload.sources.files import documents, unpacking
from cronload.sources.files.unpacking import Content, line_at, open_text, too_long

if TYPE_CHECKING:
    from cronload.sources.files import Files

FIRST_BYTES = 2**16  # these show the fields that the native reader is told to expect
_THREADS = 2
_MOST_CELLS = 2**20  # in a block


def read(content: Content, options: Files, notes: Notes) -> Iterator[Records]:
    size = FIRST_BYTES
    blocks = _blocks(content.path, lambda: size)

    def exactly(offset: int, block: bytes) -> list[dict[str, Any]]:
        values = documents.parse(block, content.path, offset, notes, lines=True)
        if options.records or set(map(type, values)) != {dict}:
            return [row for value in values for row in documents.rows_in(value, options.records or documents.WHOLE)]
        return values  # type: ignore[no-any-return]

    yield (rows := exactly(*next(blocks, (0, b""))))
    size = unpacking.BLOCK_BYTES // 4  # dicts take about ten times the room of their text
    if not options.records and content.path.stat().st_size > 2 * FIRST_BYTES:
        from cronload.sources.files import flat

        fields, ahead = flat.fields_of(rows, {}), deque[Any]()
        if fields:  # an absent field takes room too, so sparse rows need smaller blocks
            size = min(unpacking.BLOCK_BYTES, _MOST_CELLS * FIRST_BYTES // (len(rows) * len(fields)))
        with ThreadPoolExecutor(_THREADS) as threads:
            while True:
                while fields and len(ahead) <= _THREADS and (item := next(blocks, None)):
                    ahead.append((*item, threads.submit(flat.read, item[1], fields)))
                if not ahead:
                    break
                offset, block, attempt = ahead.popleft()
                if (batch := attempt.result()) is not None:
                    yield batch
                else:
                    yield (rows := exactly(offset, block))
                    fields = fields and flat.fields_of(rows, fields)
    for offset, block in blocks:
        yield exactly(offset, block)


def _blocks(path: Path, next_size: Callable[[], int]) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with their offset. The end is found first, so that a block is read once and never copied."""
    with open_text(path) as file:
        while True:
            offset, size = file.tell(), next_size()
            file.seek(offset + size)
            rest = len(file.readline(unpacking.MAX_ROW_BYTES))
            if rest == unpacking.MAX_ROW_BYTES:
                raise too_long(line_at(path, offset + size))
            file.seek(offset)
            if not (block := file.read(size + rest)):
                return
            yield offset, block
