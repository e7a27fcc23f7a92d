"""JSON documents. A large one is walked to its list of rows, which is then parsed a block at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from cronload.core import exact_json
from cronload.core.contracts import Notes, Records
from cronload.core.errors import CronloadError, shape
from cronload.sources.files import unpacking
from cronload.sources.files.unpacking import Content, line_at, open_text, too_long, wrong_encoding

if TYPE_CHECKING:
    from cronload.sources.files import Files

WHOLE = "."  # as `records`: the document itself
MAX_NESTING = 200
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+([\[\]{}])", re.DOTALL)
_SCALAR = re.compile(_STRING + rb'|[^\s"\[\]{},:]++', re.DOTALL)
_SPACE = re.compile(rb"[ \t\r\n]*+")
_FIRST_KEY = re.compile(rb"\{\s*" + _STRING)


def read(content: Content, options: Files, notes: Notes) -> Iterator[Records]:
    with open_text(content.path) as file:
        start = file.tell()
        if content.path.stat().st_size <= unpacking.BLOCK_BYTES:
            values = parse(file.read(), content.path, start, notes, lines=True)
            records = options.records or (WHOLE if len(values) > 1 else None)
            yield [row for value in values for row in rows_in(value, records)]
        elif _is_lines(file):
            from cronload.sources.files import lines

            yield from lines.read(content, options, notes)
        else:
            file.seek(start)
            yield from _Walker(file, content.path, notes).rows(options.records)


def _is_lines(file: IO[bytes]) -> bool:
    """Many a file that is called .json has an object on each line."""
    first, second = (file.readline(2**20).strip() for _ in range(2))
    with suppress(CronloadError):
        return second.startswith(b"{") and isinstance(exact_json.decode(first), dict)
    return False


def parse(text: bytes, path: Path, offset: int, notes: Notes, *, lines: bool = False) -> Any:
    """Parse the text that lies at `offset` in the file, so that an error can name its line."""
    try:
        return exact_json.decode(text, notes.count, lines=lines)
    except CronloadError as error:
        problem = str(error)
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise wrong_encoding("utf-8", line_at(path, offset + error.start)) from None
    if "too deeply" in problem:
        raise CronloadError(problem)
    at = int(found[1]) if (found := re.search(r" \(byte (\d+)\)", problem)) else len(text.rstrip())
    raise _invalid(path, offset + at, re.sub(r"^.*?\(| \(byte \d+\)|\)\.$", "", problem).lower())


def _invalid(path: Path, offset: int, reason: str) -> CronloadError:
    return CronloadError(
        f"Line {line_at(path, offset):,} is not valid JSON ({reason}).",
        "Look there and just before it. JSON has no comments, single quotes, NaN or comma after a last item.",
    )


def rows_in(value: Any, records: str | None) -> list[dict[str, Any]]:
    """A list is its rows. An object is one row, unless it holds a list of objects that may be the rows."""
    if records is None and isinstance(value, dict):
        lists = list(_lists_of_objects(value))
        while isinstance(value, dict) and len(value) == 1 and (lists or [] in value.values()):
            (value,) = value.values()
        if lists and isinstance(value, dict):
            raise _which_rows(lists[0])
    for key in _path(records):
        if not isinstance(value, dict) or key not in value:
            raise _no_key(key)
        value = value[key]
    return _objects(value if isinstance(value, list) else [value])


def _path(records: str | None) -> list[str]:
    return [key for key in (records or "").split(".") if key]


def _lists_of_objects(value: dict[str, Any], depth: int = 3) -> Iterator[str]:
    for key, item in value.items():
        if isinstance(item, list) and item and isinstance(item[0], dict):
            yield key
        elif isinstance(item, dict) and depth:
            yield from (f"{key}.{path}" for path in _lists_of_objects(item, depth - 1))


def _objects(rows: list[Any]) -> list[dict[str, Any]]:
    if set(map(type, rows)) - {dict}:
        odd = next(row for row in rows if not isinstance(row, dict))
        raise CronloadError(f"A row must be an object with named fields, but one is {shape(odd)}.")
    return rows


def _which_rows(path: str) -> CronloadError:
    path = path if re.fullmatch(r"[A-Za-z_.]+", path) else "path.to.list"  # another key may be someone's id
    return CronloadError(
        "It is one object, whose rows could be a list inside it.",
        f"Set records={path!r} to read that list, or records={WHOLE!r} to make one row of the object.",
    )


def _no_key(key: str) -> CronloadError:
    return CronloadError(f"It has no key {key!r} where records= expects one.", "Check the path and its letter case.")


class _Walker:
    """Moves through JSON that is too large to hold. It finds where values end, and leaves parsing to exact_json."""

    def __init__(self, file: IO[bytes], path: Path, notes: Notes) -> None:
        self.file, self.path, self.notes = file, path, notes
        self.text, self.at = b"", 0

    def rows(self, records: str | None) -> Iterator[list[dict[str, Any]]]:
        while self._peek():
            yield from self._only_list() if records is None else self._follow(_path(records))

    def _only_list(self, path: Sequence[str] = ()) -> Iterator[list[dict[str, Any]]]:
        if self._peek() != b"{" or len(path) > 3:
            yield from self._follow([])
            return
        for place, key in enumerate(self._keys()):
            if place or self._peek() not in (b"[", b"{"):
                raise _which_rows("")
            yield from self._only_list([*path, key])

    def _follow(self, path: Sequence[str]) -> Iterator[list[dict[str, Any]]]:
        if not path:
            yield from map(_objects, self._items() if self._peek() == b"[" else [[self._value()]])
            return
        found = False
        for key in self._keys() if self._peek() == b"{" else ():
            if key == path[0]:
                found = True
                yield from self._follow(path[1:])
            elif self._peek() == b"[":
                sum(map(len, self._items()))
            else:
                self._value()
        if not found:
            raise _no_key(path[0])

    def _keys(self) -> Iterator[str]:
        """The caller takes each key's value."""
        for _ in self._members(b"{", b"}"):
            if self._peek() != b'"':
                raise self._expected("a key")
            key = self._value()
            self._take(b":")
            yield key

    def _items(self) -> Iterator[list[Any]]:
        for _ in self._members(b"[", b"]"):
            if len(self.text) - self.at < unpacking.BLOCK_BYTES // 2:
                self._fill()
            yield self._guess() or self._scan()

    def _members(self, opener: bytes, closer: bytes) -> Iterator[None]:
        self._take(opener)
        if self._peek() != closer:
            yield
            while self._peek() == b",":
                self.at += 1
                yield
        self._take(closer)

    def _guess(self) -> list[Any]:
        """Cut before the last object that starts like the first. Only a cut between two items leaves valid JSON."""
        first = self._peek() and _FIRST_KEY.match(self.text, self.at)
        end = self.text.rfind(b",", self.at, max(0, self.text.rfind(first[0], self.at))) if first else -1
        if end > self.at:
            with suppress(CronloadError):
                items = exact_json.decode(b"[%b]" % self.text[self.at : end], self.notes.count)
                self.at = end
                return items  # type: ignore[no-any-return]
        return []

    def _scan(self) -> list[Any]:
        """The whole items in the text at hand, found by counting brackets."""
        if self._peek() not in (b"{", b"["):
            return [self._value()]
        while not (ends := list(self._ends())):
            self._grow()
        start, self.at = self.at, ends[-1]
        text = b"[%b]" % self.text[start : self.at]
        return parse(text, self.path, self._offset(start) - 1, self.notes)  # type: ignore[no-any-return]

    def _ends(self) -> Iterator[int]:
        """Where each object or list from here on ends, up to the end of the one that holds them."""
        depth, at = 0, self.at
        while depth >= 0 and (found := _BRACKET.match(self.text, at)):
            depth, at = depth + (1 if found[1] in b"[{" else -1), found.end()
            if depth > MAX_NESTING:
                raise CronloadError("Its JSON is nested too deeply to read.")
            if not depth:
                yield at

    def _value(self) -> Any:
        first = self._peek()
        if first in b"]},:":
            raise self._expected("a value")
        while not (end := next(self._ends(), 0) if first in b"[{" else self._scalar_end()):
            self._grow()
        start, self.at = self.at, end
        return parse(self.text[start:end], self.path, self._offset(start), self.notes)

    def _scalar_end(self) -> int:
        found = _SCALAR.match(self.text, self.at)
        return found.end() if found and found.end() < len(self.text) else 0

    def _peek(self) -> bytes:
        while True:
            self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._fill():
                return self.text[self.at : self.at + 1]

    def _take(self, mark: bytes) -> None:
        if self._peek() != mark:
            raise self._expected(repr(mark.decode()))
        self.at += 1

    def _fill(self) -> bool:
        more = self.file.read(max(unpacking.BLOCK_BYTES, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _grow(self) -> None:
        if len(self.text) - self.at >= unpacking.MAX_ROW_BYTES:
            raise too_long(line_at(self.path, self._offset(self.at)))
        if not self._fill():
            raise _invalid(self.path, self._offset(self.at), "the value that starts there never ends")

    def _offset(self, at: int) -> int:
        return self.file.tell() - len(self.text) + at

    def _expected(self, what: str) -> CronloadError:
        return _invalid(self.path, self._offset(self.at), f"expected {what}")
