"""Settling the separator and the header of delimited text from its first rows."""

from __future__ import annotations

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, NamedTuple

from cronload.core.errors import CronloadError

if TYPE_CHECKING:
    from cronload.sources.files import Files

_SAMPLE_ROWS = 50
_SHAPE = re.compile(
    r"(?P<year>(19|20)\d\d)|(?P<date>\d{1,4}[./-]\d\d?[./-]\d{1,4}([ T].*)?)|(?P<number>[-+$€£]?\d[\d.,' ]*%?)"
    r"|(?P<address>\S+@\S+\.\w+)|(?P<word>.*)",
    re.DOTALL,
)


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    def filled(self) -> int:
        return len(self.cells) - [*map(str.strip, self.cells)].count("")

    def shapes(self) -> list[str | None]:
        return [found.lastgroup if (found := _SHAPE.fullmatch(c.strip())) and found[0] else None for c in self.cells]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    unnamed: set[str]  # the names that stand in for blank ones
    lines: int  # before the first row of data
    titles: int = 0  # rows of text above the header
    padded: bool = False  # a space follows each separator


def split(text: str, separator: str, quote: str) -> Iterator[Row]:
    """The rows that are not blank."""
    csv.field_size_limit(2**31 - 1)  # the limit on a row is kept where blocks are cut
    lines = io.StringIO(text, newline="")
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote or None, quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    )
    line = 1
    for cells in reader:
        if "".join(cells).strip():
            yield Row(line, reader.line_num, cells)
        line = reader.line_num + 1


def settle(text: str, usual: str | None, options: Files) -> Layout | None:
    """`usual` is the separator that the format implies. None means that there is nothing in the text."""
    separator = options.separator or usual
    if declared := re.match(r'(?i)"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.ASCII):
        separator, text = options.separator or declared[1], text[declared.end() :]
    skipped = options.header - 1 if isinstance(options.header, int) else 0
    if skipped:
        text = "\n" * skipped + "".join(islice(io.StringIO(text, newline=""), skipped, None))
    samples = {
        mark: list(islice(split(text, mark, options.quote), _SAMPLE_ROWS))
        for mark in ([separator] if separator else [",", *(mark for mark in ";\t|" if mark in text)])
    }
    separator = _separator(samples)
    if not (rows := samples[separator]):
        return None
    if isinstance(options.header, Sequence):
        return Layout(separator, *_names(tuple(options.header)), lines=rows[0].first_line - 1)
    place = 0 if options.header else _header(rows)
    header = rows[place]
    padded = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    cells = [cell.strip().strip(options.quote) for cell in header.cells] if padded else header.cells
    return Layout(separator, *_names(tuple(cells)), lines=header.last_line, titles=place, padded=padded)


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest count of cells, and how many rows have it. A title may be longer than a short table."""
    table = list(dropwhile(lambda row: len(row.cells) == 1, rows))
    if len(table) > 1 and len({len(row.cells) for row in table}) == 1:
        rows = table
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda pair: pair[::-1], default=(1, 0))


def _separator(samples: dict[str, list[Row]]) -> str:
    """The one that splits the most rows, then the most evenly, then into the most cells."""
    if len(samples) == 1:
        return next(iter(samples))
    scores = {}
    for mark, rows in samples.items():
        width, agreeing = _usual_width(rows)
        if rows and (width > 1 or len(rows[0].cells) > 1):
            scores[mark] = sum(len(row.cells) > 1 for row in rows) / len(rows), agreeing / len(rows), width
    best = [mark for mark, score in scores.items() if score == max(scores.values())] or list(samples)[:1]
    if len(best) > 1:
        raise CronloadError(
            f"Its separator could be {best[0]!r} or {best[1]!r}.", f"Set separator={best[1]!r} or the other."
        )
    return best[0]


def _header(rows: list[Row]) -> int:
    """The place of the header. Rows above it are skipped only if they cannot be the table's own."""
    width = _usual_width(rows)[0]
    if len(rows[0].cells) == width and _are_words(tuple(rows[0].cells)):
        return 0
    fullest = max(row.filled() for row in rows if len(row.cells) == width)
    place = next(at for at, row in enumerate(rows) if len(row.cells) == width and not _is_remark(row, fullest))
    header, above, below = rows[place], rows[:place], rows[place + 1 : place + 6]
    if above and all(row.filled() < header.filled() or row.cells[0].startswith("#") for row in above):
        apart = header.first_line > above[-1].last_line + 1
        shapes = set(header.shapes()) - {None}
        if shapes == {"word"} or (apart and not _is_data(header, below) and "word" in shapes):
            values_below = any(set(row.shapes()) - {None, "word"} for row in below)
            if apart or values_below or (width > 2 and all(row.filled() == 1 for row in above)):
                return place
            raise CronloadError(
                f"Its header could be line {rows[0].first_line} or line {header.first_line}, which has more cells.",
                "Set header= to the line's number. If the file has one column, also set separator= to an unused mark.",
            )
    if _is_data(rows[0], rows[1:6]):
        raise CronloadError(
            f"Line {rows[0].first_line} looks like data, not like a header.",
            f"Name the columns with header=['id', ...], or set header={rows[0].first_line} if it is the header.",
        )
    if above and len(rows[0].cells) == width and rows[0].filled() == 1 and width > 2:
        raise CronloadError("It is not clear which line is the header.", "Set header= to the line's number.")
    return 0


@functools.lru_cache(maxsize=8)  # thousands of small files often share one header
def _are_words(cells: tuple[str, ...]) -> bool:
    return set(Row(0, 0, list(cells)).shapes()) == {"word"}


def _is_remark(row: Row, fullest: int) -> bool:
    first = row.cells[0].strip()
    return row.filled() < fullest and (2 * row.filled() <= fullest or first.startswith("#") or first.endswith(":"))


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether it has values such as numbers, in just the places where the next rows have them."""
    shapes = row.shapes()
    if not below or not set(shapes) - {None, "word"}:
        return False
    pairs = [pair for other in below for pair in zip(shapes, other.shapes(), strict=False) if all(pair)]
    return all(one == other or (one, other) == ("number", "year") for one, other in pairs)


@functools.lru_cache(maxsize=8)
def _names(cells: tuple[str, ...]) -> tuple[list[str], set[str]]:
    """A blank name is made from its position, and a repeated one is numbered."""
    written = [cell.strip() for cell in cells]
    taken, names, repeats = set(written), [], Counter[str]()
    for position, name in enumerate(written, 1):
        repeats[name] += 1
        if not name or repeats[name] > 1:
            name = f"{name}_{repeats[name]}" if name else f"column_{position}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names, {name for name, cell in zip(names, written, strict=True) if not cell}
