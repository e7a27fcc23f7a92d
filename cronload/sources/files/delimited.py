"""CSV and its kin. pyarrow splits the cells, as text; their types are proved later."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cronload.columns.arrow import CELL, tagged
from cronload.columns.readings import SHEET, Spelling
from cronload.columns.records import check_width
from cronload.core.contracts import Notes
from cronload.core.errors import CronloadError
from cronload.core.settings import several
from cronload.sources.files import layout, unpacking
from cronload.sources.files.unpacking import Content, line_at, open_text, too_long, wrong_encoding

if TYPE_CHECKING:
    from cronload.sources.files import Files

_SAMPLE_BYTES = 2**18
_TOTALS = r"(grand |sub ?)?totals?:?|sum:?"
_TOTAL = re.compile(_TOTALS, re.IGNORECASE)
_MAY_BE_TOTALS = re.compile(rf'[\r\n]"?({_TOTALS})'.encode(), re.IGNORECASE)


def read(content: Content, options: Files, notes: Notes) -> Iterator[pa.RecordBatch]:
    with open_text(content.path) as file:
        start, sample = file.tell(), file.read(_SAMPLE_BYTES)
        sample += file.readline(_SAMPLE_BYTES)
        tabs = options.format == "tsv" or (content.format == "tsv" and b"\t" in sample)
        usual = "," if content.format == "sheet" else "\t" if tabs else None
        found = layout.settle(sample.decode(errors="surrogateescape"), usual, options)
        if found is None:
            if file.read(1):
                raise CronloadError(f"It has no header in its first {_SAMPLE_BYTES // 2**10} kB.")
            return
        check_width(len(found.names))
        if found.titles:
            notes.count("title rows skipped above a header", found.titles)
        head = b"".join(sample.splitlines(keepends=True)[: found.lines])
        if len(head) >= _SAMPLE_BYTES:
            raise CronloadError(
                f"Its header does not end within {_SAMPLE_BYTES // 2**10} kB.", "Look for an unclosed quote."
            )
        parser = _Parser(content, options, found)
        parser.check_head(head, start)
        file.seek(start + len(head))
        yield from parser.batches(file, notes)


class _Parser:
    def __init__(self, content: Content, options: Files, found: layout.Layout) -> None:
        self.path, self.options, self.layout = content.path, options, found
        self.quote = options.quote.encode()
        self.grammar = _grammar(found.separator, options.quote or '"', found.padded)
        separator = SHEET if content.format == "sheet" else found.separator
        self.spelling = Spelling(separator, options.decimal, options.date_format)

    def check_head(self, head: bytes, offset: int) -> None:
        self._text(head, offset)
        broken = any("\n" in name or "\r" in name for name in self.layout.names)
        if broken and (end := self.grammar.end_of_rows(head + b"\n")) < len(head):
            raise self._bad_quote(offset + end)

    def batches(self, file: IO[bytes], notes: Notes) -> Iterator[pa.RecordBatch]:
        batch = None
        for offset, block in self._blocks(file):
            for batch in self._parse(block, offset).combine_chunks().to_batches():
                yield (batch := self._tidy(batch))
        if batch is None:
            yield self._tidy(pa.RecordBatch.from_pylist([], _schema(tuple(self.layout.names))))
        elif len(batch) and batch.num_columns and _TOTAL.fullmatch(batch[0][-1].as_py() or ""):
            notes.say("A file's last row looks like a row of totals, and was read as data. filter() can leave it out.")

    def _blocks(self, file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
        """Whole rows. pyarrow lets a stray quote swallow the rows after it, so quotes are checked here."""
        # Each column of a batch has a fixed cost, so a wide table needs larger blocks.
        size = usual = unpacking.BLOCK_BYTES * (2 if len(self.layout.names) > 50 else 1)
        while True:
            offset, block = file.tell(), file.read(size)
            if not block:
                return
            last = len(block) < size
            block += b"\n" * last
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
            if self.quote and self.quote in block:
                end = self.grammar.whole_rows(block, end)
                if not end and (last or not self.grammar.unfinished.fullmatch(block)):
                    raise self._bad_quote(offset)
            if not end and size >= unpacking.MAX_ROW_BYTES:
                raise too_long(line_at(self.path, offset))
            file.seek(offset + end)
            size = usual if end else size * 2
            if end:
                yield offset, block if end == len(block) else memoryview(block)[:end]  # type: ignore[misc]

    def _parse(self, block: bytes, offset: int) -> pa.Table:
        names, separator = self.layout.names, self.layout.separator
        data = self.grammar.padding.sub(rb"\1\2", block) if self.layout.padded else block
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, quote_char=self.options.quote or False, newlines_in_values=True
                ),
                _as_text(tuple(names), several(self.options.nulls)),
            )
        except pa.ArrowInvalid:
            return self._parse_slowly(self._text(bytes(data), offset), offset)

    def _parse_slowly(self, text: str, offset: int) -> pa.Table:
        """For a block that pyarrow refuses: it has a ragged row, or only a blank one of another width."""
        names, nulls, rows = self.layout.names, {"", *several(self.options.nulls)}, []
        for row in layout.split(text, self.layout.separator, self.options.quote):
            if len(row.cells) != len(names):
                raise CronloadError(
                    f"Line {line_at(self.path, offset) + row.first_line - 1:,} has {len(row.cells):,} "
                    f"cell{'s' * (len(row.cells) != 1)}, but the header has {len(names):,}.",
                    f"Correct the line: a value with {self.layout.separator!r} in it needs quotes around it. "
                    "If the separator or the header is another, set separator= or header=.",
                )
            rows.append([None if cell in nulls else cell for cell in row.cells])
        columns = list(zip(*rows, strict=True)) or [() for _ in names]
        return pa.table([pa.array(column, pa.string()) for column in columns], names=names)

    def _tidy(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Without empty rows, and without columns that have neither a name nor a value."""
        if all(batch[at].null_count or pc.utf8_is_space(batch[at]).true_count for at in range(batch.num_columns)):
            blank = functools.reduce(pc.and_, (pc.utf8_is_space(cells).fill_null(True) for cells in batch.columns))
            batch = batch.filter(pc.invert(blank))
        batch = pa.RecordBatch.from_arrays(batch.columns, schema=_schema(tuple(self.layout.names)))
        unused = [name for name in self.layout.unnamed if batch[name].null_count == len(batch)]
        return self.spelling.mark(batch.drop_columns(unused) if unused else batch)

    def _text(self, block: bytes, offset: int) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            raise wrong_encoding(self.options.encoding, line_at(self.path, offset + error.start)) from None

    def _bad_quote(self, offset: int) -> CronloadError:
        return CronloadError(
            f"The row at line {line_at(self.path, offset):,} has an unclosed quote, or text after a closing one.",
            "Close it, and double any quote inside a value. If quotes mean nothing in this file, set quote=''.",
        )


class _Grammar:
    """Rows in which every quoted cell ends where a cell may end."""

    def __init__(self, separator: str, quote: str, padded: bool) -> None:
        mark, lead = f"\\x{ord(separator):02x}", " *" * padded
        trail = " *" * (separator != " ")
        opened = rf"{lead}{quote}(?:[^{quote}]++|{quote}{quote})*+"
        cell = rf"(?:{opened}{quote}{trail}|{lead}(?:[^{quote}{mark}\r\n{lead[:1]}][^{mark}\r\n]*+)?)"
        rows = rf"(?:(?:{cell}{mark})*+{cell}[\r\n])*+"
        self.quote = quote.encode()
        self.rows = re.compile(rows.encode())
        self.unfinished = re.compile(rf"(?:{cell}{mark})*+(?:{opened}|{cell})".encode())
        self.padding = re.compile(rf"({quote}[^{quote}]*+{quote})|({mark}) +".encode())
        self.native = "^" + rows.replace("++", "+").replace("*+", "*") + "$"  # RE2 never backtracks

    def end_of_rows(self, block: bytes) -> int:
        found = self.rows.match(block)
        return found.end() if found else 0

    def whole_rows(self, block: bytes, end: int) -> int:
        """Where the last whole row ends. RE2 confirms a guess several times faster than `re` finds it."""
        if end > 2**12:
            open_quotes = block.count(self.quote, 0, end)
            while open_quotes % 2 and end:
                end, after = block.rfind(b"\n", 0, end - 1) + 1, end
                open_quotes -= block.count(self.quote, end, after)
            if end and pc.match_substring_regex(pa.array([block[:end]], pa.binary()), self.native)[0].as_py():
                return end
        return self.end_of_rows(block)


_grammar = functools.lru_cache(_Grammar)


def can_be_followed(lines: bytes, separator: str) -> bool:
    """Whether no quote is left open to swallow later rows, and there is no row of totals to be told of."""
    closed = b'"' not in lines or _grammar(separator, '"', False).end_of_rows(lines) == len(lines)
    return closed and not _MAY_BE_TOTALS.search(b"\n" + lines)


@functools.lru_cache(maxsize=8)
def _schema(names: tuple[str, ...]) -> pa.Schema:
    return pa.schema([tagged(name, CELL) for name in names])


@functools.lru_cache(maxsize=8)
def _as_text(names: tuple[str, ...], nulls: tuple[str, ...]) -> pyarrow.csv.ConvertOptions:
    types = dict.fromkeys(names, pa.string())
    return pyarrow.csv.ConvertOptions(column_types=types, null_values=["", *nulls], strings_can_be_null=True)
