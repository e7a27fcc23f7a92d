"""Workbooks. A sheet is written out as CSV, so that it is read by the very same rules."""

from __future__ import annotations

import fnmatch
import functools
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cronload.columns import kinds
from cronload.columns.arrow import type_of
from cronload.columns.convert import as_text, contains, each
from cronload.core.errors import CronloadError, require, suggest

if TYPE_CHECKING:
    from cronload.sources.files import Files

MAX_CELLS = 30_000_000
_BLOCK_CELLS = 50_000
_KINDS = {
    str: kinds.TEXT,
    float: kinds.FLOAT,
    int: kinds.INTEGER,
    bool: kinds.BOOLEAN,
    date: kinds.DATE,
    time: kinds.TIME,
    datetime: kinds.TIMESTAMP,
}
_DECLARED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*><[^/]')
_FAR = re.compile(rb'c r="[A-Z](?:[A-Z]|\d{7})')  # past column Z, or row 999,999


def as_csv(path: Path, out: Path, options: Files) -> int:
    """Returns how many cells held an error, such as #DIV/0!, and were left empty."""
    calamine = require("python_calamine", "python-calamine")
    try:
        _check_extent(path)
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        sheet = _choose(book, options.sheet, calamine)
    except (KeyboardInterrupt, SystemExit, CronloadError):
        raise
    except BaseException:  # a panic in its Rust code is no Exception
        raise CronloadError("It is a workbook that is damaged or locked with a password.") from None
    rows, errors = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(()), 0
    with out.open("wb") as text:
        while block := list(islice(rows, max(1, _BLOCK_CELLS // max(1, sheet.width)))):
            columns = [_spelled(cells, options.decimal) for cells in zip(*block, strict=True)]
            errors += sum(column.null_count for column in columns)
            table = pa.table(
                [pc.if_else(pc.equal(column, ""), None, column) for column in columns], [""] * len(columns)
            )
            pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False))
    return errors


def _check_extent(path: Path) -> None:
    """The reader holds a sheet's whole rectangle, so one stray value in a far corner would take all memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                declared = _DECLARED_CORNER.findall(sheet.read(2**12))
            if (declared and _cells_within(declared) <= MAX_CELLS) or not any(map(_FAR.search, _blocks(archive, name))):
                continue
            corners: list[tuple[bytes, bytes]] = []  # formatting alone inflates the declared size
            for cells in filter(None, map(_FILLED_CELL.findall, _blocks(archive, name))):
                corners += [max(cells, key=lambda cell: (len(cell[0]), cell[0])), cells[-1]]
            if corners and _cells_within(corners) > MAX_CELLS:
                raise CronloadError(
                    f"It has a sheet that spans over {MAX_CELLS:,} cells.",
                    "Delete any stray value far from the table, or save the sheet as CSV.",
                )


def _blocks(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    with archive.open(name) as sheet:
        yield from iter(lambda: sheet.read(2**21), b"")


def _cells_within(cells: list[tuple[bytes, bytes]]) -> int:
    width = max(functools.reduce(lambda place, letter: 26 * place + letter - 64, column, 0) for column, _ in cells)
    return width * max(int(row) for _, row in cells)


def _choose(book: Any, wanted: str | int | None, calamine: Any) -> Any:
    names, load = book.sheet_names, functools.partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is None:
        shown = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
        sheets = (load(name) for name in shown)
        filled = (sheet for sheet in sheets if sheet.height)
        first, second = next(filled, None), next(filled, None)
        if first and second:
            raise CronloadError("It has several sheets.", f"Set sheet= to one of: {', '.join(map(repr, shown))}.")
        return first or load(names[0])
    for place, name in enumerate(names, 1):
        if wanted == place or str(wanted).strip().lower() == name.strip().lower():
            return load(name)
    raise CronloadError(f"It has no sheet {wanted!r}.", suggest(str(wanted), names))


def _spelled(cells: Sequence[Any], decimal: str | None) -> pa.Array:
    """A column as text, a type at a time. A cell with an error is null."""
    types, parts = set(map(type, cells)), [pa.nulls(len(cells), pa.string())]
    for held in types & {*_KINDS, timedelta}:
        values = cells if len(types) == 1 else [cell if type(cell) is held else None for cell in cells]
        if held is timedelta:
            parts.append(each(pa.array(values), _duration))
        else:
            array = pa.array(values, type_of(_KINDS[held]))
            parts.append(_numbers(array, decimal) if held is float else as_text(array, _KINDS[held]))
    return pc.coalesce(*parts)


def _numbers(floats: pa.Array, decimal: str | None) -> pa.Array:
    """The shortest digits that give back each stored number."""
    text = pc.add(floats, 0.0).cast(pa.string())  # the sum makes 0 of -0
    if contains(text, b"e"):
        text = each(text, lambda number: f"{Decimal(number):f}" if 1e-25 < abs(float(number)) < 1e25 else number)
    return pc.replace_substring(text, ".", ",") if decimal == "," else text


def _duration(span: timedelta) -> str:
    seconds = abs(span) // timedelta(seconds=1)
    fraction = f".{abs(span).microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' * (span.days < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
