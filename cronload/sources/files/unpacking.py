"""From a file as it is stored to plain contents of a known format: out of archives, decompressed, and in UTF-8."""

from __future__ import annotations

import codecs
import errno
import importlib
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from cronload.core.contracts import Notes, Records
from cronload.core.errors import CronloadError, about

if TYPE_CHECKING:
    from cronload.sources.files import Files

NewPath = Callable[[], Path]
BLOCK_BYTES = 4 * 2**20  # of text that is parsed at once
MAX_ROW_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 50 * 2**30
MAX_RATIO, ANY_RATIO_BYTES = 500, 128 * 2**20
_MAX_LAYERS = 3

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "avro", "xlsx")
_READERS = {"csv": "delimited", "tsv": "delimited", "sheet": "delimited", "json": "documents", "jsonl": "lines"}
_ENDINGS = {name: name for name in FORMATS} | {"tab": "tsv", "psv": "csv", "ndjson": "jsonl", "pq": "parquet"}
_ENDINGS |= dict.fromkeys(("xls", "xlsm", "xlsb", "ods"), "xlsx")
_PACKED = r"(?i)(\.(gz|gzip|zst|zstd|bz2|zip))+$"
_SIGNATURES = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb"BZh\d1AY&SY": "bz2",
    rb"PK\x03\x04|PK\x05\x06": "zip",
    rb"PAR1[^\t\n\r -\xff]": "parquet",
    rb"Obj\x01": "avro",
    rb"\xd0\xcf\x11\xe0": "xlsx",
}


@dataclass(frozen=True)
class Content:
    path: Path
    format: str  # "sheet" is a worksheet that was written out as CSV
    member: str = ""  # its name inside an archive
    errors: int = 0  # cells of a sheet that were left empty

    def rows(self, options: Files, notes: Notes) -> Iterator[Records]:
        reader = importlib.import_module(f"{__package__}.{_READERS.get(self.format, self.format)}")
        if _READERS.get(self.format) != "delimited" and (options.nulls or options.decimal or options.date_format):
            notes.say(f"nulls=, decimal= and date_format= are for CSV and Excel, and change nothing in {self.format}.")
        notes.count("cells with an error, such as #DIV/0!, stored as null", self.errors)
        if self.member:
            with about(self.member):
                yield from reader.read(self, options, notes)
        else:
            yield from reader.read(self, options, notes)


@contextmanager
def scratch(folder: Path) -> Iterator[NewPath]:
    """Gives out paths in `folder`, and removes them at the end."""
    paths: list[Path] = []

    def new_path() -> Path:
        paths.append(folder / uuid.uuid4().hex)
        return paths[-1]

    try:
        yield new_path
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def is_hidden(name: str) -> bool:
    """Whether it is bookkeeping, or the lock file of an open workbook. A partition's column may start with `_`."""
    return bool(re.search(r"(^|/)(\.(?!\.?/)|~\$|_(?![^/]*=[^/]*/))", name))


def is_data(name: str) -> bool:
    return not is_hidden(name) and bool(_format_by_name(name) or re.search(_PACKED, name))


def _format_by_name(name: str) -> str | None:
    _, dot, ending = re.sub(_PACKED, "", name).rpartition(".")
    return _ENDINGS.get(ending.lower()) if dot else None


class Allowance:
    """How much more may come out of one file, through all its layers."""

    def __init__(self, packed: Path) -> None:
        self.left = min(MAX_UNPACKED_BYTES, max(ANY_RATIO_BYTES, MAX_RATIO * packed.stat().st_size))

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise CronloadError(
                f"It unpacks to over {MAX_RATIO} times its size, or over {MAX_UNPACKED_BYTES // 2**30} GB.",
                "If it is what you expect, unpack or split it first.",
            )

    def copy(self, stream: IO[bytes], path: Path) -> Path:
        with stream, path.open("wb") as out:
            while block := stream.read(BLOCK_BYTES):
                self.spend(out.write(block))
        return path


def unpack(path: Path, name: str, options: Files, new_path: NewPath) -> Iterator[Content]:
    for plain, member, signature in _layers(path, "", Allowance(path), new_path, _MAX_LAYERS):
        found = signature or options.format or _format_by_name(member or name)
        if found == "xlsx" and signature:
            from cronload.sources.files import excel

            errors = excel.as_csv(plain, sheet := new_path(), options)
            yield Content(sheet, "sheet", member, errors)
            continue
        if found not in ("parquet", "avro") and codecs.lookup(options.encoding).name not in ("utf-8", "utf-8-sig"):
            plain = _recode(plain, new_path(), options.encoding)
        elif options.incremental and plain == path and found != "parquet":
            plain = shutil.copyfile(path, new_path())  # so that a file which is still growing is judged as it is read
        yield Content(plain, signature or _check_text(plain, found), member)


def _layers(
    path: Path, member: str, allowance: Allowance, new_path: NewPath, layers: int
) -> Iterator[tuple[Path, str, str | None]]:
    with path.open("rb") as file:
        start = file.read(10)
    signature = next((name for pattern, name in _SIGNATURES.items() if re.match(pattern, start)), None)
    if signature not in ("gzip", "zstd", "bz2", "zip"):
        yield path, member, signature
        return
    if not layers:
        raise CronloadError(f"It is packed more than {_MAX_LAYERS} times over.", "Unpack it first.")
    for inner, name in _inside(path, signature, allowance, new_path):
        if inner == path:
            yield path, member, "xlsx"
        else:
            yield from _layers(inner, "/".join(filter(None, (member, name))), allowance, new_path, layers - 1)


def _inside(path: Path, packing: str, allowance: Allowance, new_path: NewPath) -> Iterator[tuple[Path, str]]:
    """What one layer holds. A workbook is a zip file that stands for itself."""
    import zipfile

    try:
        if packing != "zip":
            import pyarrow as pa

            yield allowance.copy(pa.input_stream(str(path), compression=packing), new_path()), ""
            return
        with zipfile.ZipFile(path) as archive:
            sizes = {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
            if {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & set(sizes):
                allowance.spend(sum(sizes.values()))
                yield path, ""
                return
            names = [name for name in sizes if not is_hidden(name)]
            names = names if len(names) == 1 else sorted(filter(is_data, names))
            if not names:
                raise CronloadError(f"The archive holds no file that ends in .{', .'.join(FORMATS)}.")
            for name in names:
                yield (out := allowance.copy(archive.open(name), new_path())), name
                out.unlink()
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise CronloadError(f"It is a {packing} file that is damaged, cut short or locked with a password.") from None


def _recode(path: Path, out: Path, encoding: str) -> Path:
    try:
        with path.open(encoding=encoding, newline="") as text, out.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(text, file)
    except UnicodeError:
        raise wrong_encoding(encoding) from None
    return out


def wrong_encoding(encoding: str, line: int | None = None) -> CronloadError:
    return CronloadError(
        f"{f'Line {line:,}' if line else 'It'} is not {encoding} text.",
        "Set encoding= to the one that it was saved in, such as 'cp1252' or 'utf-16'.",
    )


def _check_text(path: Path, claimed: str | None) -> str:
    """The format of a file with no signature. What is plainly no table is refused, whatever its name."""
    with path.open("rb") as file:
        start = file.read(512).removeprefix(codecs.BOM_UTF8).lstrip()
    if re.match(rb"(?i)<(!doctype|html|\?xml|head|table)", start):
        raise CronloadError("It is a web page or XML, not a table.", "For a URL, use the link that downloads the file.")
    if start.startswith(b"version https://git-lfs"):
        raise CronloadError(
            "It is a Git LFS pointer.", "Add `lfs: true` under `with:` of the workflow's checkout step."
        )
    if claimed in ("parquet", "avro", "xlsx"):
        raise CronloadError(f"It is not in the {claimed} format.", "If it is in another, set format=.")
    if b"\0" in start[:4] or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise wrong_encoding("utf-8")
    return claimed or ("json" if re.match(rb'\{\s*["}]|\[\s*[{\]]', start) else "csv")


def open_text(path: Path) -> IO[bytes]:
    """The file, past its byte order mark."""
    file = path.open("rb")
    if file.read(3) != codecs.BOM_UTF8:
        file.seek(0)
    return file


def line_at(path: Path, offset: int) -> int:
    """The number of the line that holds a byte. Lines are counted only for an error, since that takes time."""
    feeds = returns = 0
    with path.open("rb") as file:
        while block := file.read(min(BLOCK_BYTES, offset - file.tell())):
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
    return 1 + (feeds or returns)


def too_long(line: int) -> CronloadError:
    return CronloadError(
        f"The row at line {line:,} is over {MAX_ROW_BYTES // 2**20} MB.", "Look for an unclosed quote."
    )
