"""Proving a column's type over every one of its values. What cannot be proved stays text."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds, readings
from cronload.columns.arrow import CELL, DIGITS, STRING, field_of, kind_of, tag_of, type_of
from cronload.columns.convert import contains, holds, matches, measure, run_together
from cronload.columns.kinds import Kind, widen
from cronload.columns.readings import COMMA, PLAIN, POINT, Reading, Spelling

_NULL_WORDS = r"(?i:n/?a|#n/a|null|none|nil|nan|-+|\\N)"
_RIVALS = {".": ",", ",": ".", "day-first": "month-first", "month-first": "day-first"}
_WHICH_MARK = "its numbers could have a decimal point or a decimal comma. Set decimal='.' or decimal=','"
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_OWN_SHAPES = {
    b"0000-00-00": kinds.DATE,
    b"0000-00-00T00:00:00": kinds.TIMESTAMP,
    b"0000-00-00T00:00:00Z": kinds.TIMESTAMPTZ,
}


@dataclass
class Evidence:
    """What the values of one column have shown so far."""

    typed: set[Kind] = field(default_factory=set)  # of the values that came with a type
    fitting: Sequence[Reading] | None = None  # the readings that fit all of its text; None before any text
    digits: int = 0
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # digits before and after the point, by family
    marks: set[str] = field(default_factory=set)  # which of "." and "," its numbers hold
    null_words: bool = False
    strays: bool = False  # it is text for the sake of a few values
    zero_dates: int = 0
    spelling: Spelling = field(default_factory=Spelling)

    def see(self, column: pa.Field, array: pa.Array, spelling: Spelling) -> tuple[pa.Field, pa.Array]:
        """Take in a batch's values, and return them as they should be staged."""
        tag = tag_of(column)
        if tag not in (CELL, STRING, DIGITS):
            self._see_typed(kind_of(column), array)
        elif array.null_count == len(array):
            pass
        elif tag == DIGITS:
            digits, scale = measure(array)
            self.digits = max(self.digits, digits)
            self.typed.add(_number_kind(array, digits, scale))
        elif self.fitting is None or self.fitting:
            if self.fitting is None:
                self.fitting = readings.for_cells(spelling) if tag == CELL else readings.FOR_STRINGS
                self.spelling = spelling
            if tag == CELL and (whole := self._plain_integers(array)) is not None:
                return field_of(column.name, kinds.INTEGER), whole
            if (times := self._plain_times(array)) is not None:
                return pa.field(column.name, times.type), times
            self._see_text((tidy(array) if tag == CELL else array).drop_null(), tag == CELL)
        return column, array

    def _see_typed(self, kind: Kind, array: pa.Array) -> None:
        self.typed.add(kind)
        if kind.name in ("integer", "decimal") and array.null_count < len(array):
            self.digits = max(self.digits, *(len(str(abs(int(end)))) for end in pc.min_max(array).as_py().values()))

    def _plain_integers(self, cells: pa.Array) -> pa.Array | None:
        """Integers that give back the very same text can be staged as integers, whatever the column turns out to be."""
        fitting = self.fitting or ()
        if PLAIN not in fitting or self.marks or self.spelling.date_format:
            return None
        try:
            cells.slice(0, 20).cast(pa.int64())  # a failing cast is slow, so fail on a few
            whole = cells.cast(pa.int64())
        except pa.ArrowInvalid:
            return None
        if not _are_shortest(cells):
            return None
        self.fitting = [reading for reading in fitting if reading.kind == kinds.NUMBER]
        self._see_typed(kinds.INTEGER, whole)
        return whole

    def _plain_times(self, text: pa.Array) -> pa.Array | None:
        """So can dates and times that are written just as we write them."""
        values = text.drop_null()
        first = "" if self.spelling.date_format else values[0].as_py()[:40]
        kind = _OWN_SHAPES.get(first.encode().translate(_ZEROS))
        fitting = [reading for reading in self.fitting or () if kind and re.fullmatch(reading.pattern, first)]
        if not kind or not fitting or fitting[0].family != "iso" or not _has_one_shape(values):
            return None
        try:
            times = text.cast(type_of(kind))
        except pa.ArrowInvalid:
            return None
        self.fitting = fitting
        self._see_typed(kind, times)
        return times

    def _see_text(self, text: pa.Array, cells: bool) -> None:
        fitting = self._narrow(text)
        if not fitting and cells and holds(text, _NULL_WORDS):
            sample = text.slice(0, 20)
            if self._narrow(_without_null_words(sample)) and (fitting := self._narrow(_without_null_words(text))):
                self.null_words = True
        self.strays = cells and not fitting and (bool(self.typed or self.sizes) or _nearly_typed(text))
        self.fitting = fitting

    def _narrow(self, text: pa.Array) -> list[Reading]:
        fitting = list(self.fitting or ())
        if not len(text):
            return fitting
        first = text[0].as_py()
        fitting = [reading for reading in fitting if re.fullmatch(reading.pattern, first, re.ASCII)]
        if not fitting:
            return []
        alike = fitting[0].family == "iso" and _has_one_shape(text)
        lines = functools.cache(lambda: _as_lines(text))
        proved: list[Reading] = []
        for reading in fitting:
            implied = (reading is POINT and PLAIN in proved and _also_grouped(text)) or (
                reading is readings.ISO_TIMESTAMP and readings.ISO_DATE in proved
            )
            # Dates that are valid as ISO 8601 need not be parsed again to be valid in a looser spelling.
            valid = reading.family == "year-first" and any(other.family == "iso" for other in proved)
            if implied or ((alike or _all_match(lines(), reading)) and (valid or self._parses(reading, text))):
                proved.append(reading)
        if proved and proved[0].family == "iso":
            self.zero_dates += pc.starts_with(text, "0000").true_count
        return proved

    def _parses(self, reading: Reading, text: pa.Array) -> bool:
        try:
            values = reading.parse(text)
        except ValueError:
            return False
        if reading.kind == kinds.NUMBER:
            digits, scale = measure(values)
            if digits == 19 and not scale and _number_kind(values, digits, scale) == kinds.INTEGER:
                digits = 18  # what matters is that they fit 64 bits
            seen = self.sizes.get(reading.family, (0, 0))
            self.sizes[reading.family] = max(digits, seen[0]), max(scale, seen[1])
            self.marks.update(mark for mark in ".," if mark not in self.marks and contains(text, mark.encode()))
        return True

    def settles(self) -> str | None:
        """The decimal mark or order of day and month that this column proves, and that its neighbours then share."""
        families = [reading.family for reading in self.fitting or ()]
        if not families or families[0] not in _RIVALS or _RIVALS[families[0]] in families:
            return None
        if families[0] in ".,":
            # In a sheet or a comma-separated file, "1,2" may as well be a list.
            doubtful = families[0] == "," and self.spelling.separator in (",", readings.SHEET) and "." not in self.marks
            return families[0] if families[0] in self.marks and not doubtful else None
        return families[0]

    def reading(self, settled: Collection[str]) -> tuple[Reading | None, str]:
        """The reading that the text has, if that is certain; otherwise, the option that would make it so."""
        if not self.fitting:
            hint = "most of its values are numbers or dates, but not all. If the others mean no value, set nulls=[...]"
            return None, hint if self.strays else ""
        best = self.fitting[0]
        if self.null_words:
            hint = "it has words such as NA among its values. If they mean no value, set nulls=['NA', ...]"
            return None, hint if self.sizes or self.typed or len(self.fitting) < 4 else ""
        if best is readings.SHORT_YEAR:
            return None, "it looks like dates with two-digit years. If so, set date_format, such as '%d/%m/%y'"
        if best is readings.OTHER_DATE:
            return None, "its dates are not in ISO 8601. To compute with them, use strptime() in sql()"
        if best is readings.WITH_UNIT:
            return None, "its numbers carry a unit, such as $ or %. To compute with them, remove it in sql()"
        if best.kind == kinds.TEXT:
            return None, ""
        if best.family not in _RIVALS or self.settles() or (best.kind == kinds.NUMBER and self.spelling.decimal):
            return best, ""
        if best is PLAIN and not self.marks:
            return best, ""
        if best.kind == kinds.NUMBER and not self.marks:
            return (
                None,
                "it could hold numbers, or codes such as telephone numbers. For numbers, set decimal='.' or ','",
            )
        if best is PLAIN and self.spelling.separator == readings.SHEET:  # a real 1.234, or a typed 1234?
            return (None, _WHICH_MARK) if "," in settled else (best, "")
        agreed = [r for r in self.fitting if r.family in settled and _RIVALS.get(r.family) not in settled]
        if agreed:
            return agreed[0], ""
        if best is PLAIN and (self.spelling.separator != ";" or "." in settled):
            return best, ""
        if best is POINT and COMMA not in self.fitting:
            return best, ""
        if best.kind == kinds.NUMBER:
            return None, _WHICH_MARK
        return None, "its dates could be day-first or month-first. Set date_format, such as '%d/%m/%Y' or '%m/%d/%Y'"

    def kind(self, reading: Reading | None, earlier: Kind) -> Kind:
        """The type that holds all of these values, and those of earlier runs."""
        digits, written = self.digits, kinds.NULL if self.fitting is None else reading.kind if reading else kinds.TEXT
        if reading and written == kinds.NUMBER:
            before, scale = self.sizes.get(reading.family, (0, 0))
            digits, written = max(digits, before), Kind("decimal", scale) if scale or before > 18 else kinds.INTEGER
        parts = [*self.typed, written, earlier]
        kind = functools.reduce(widen, parts)
        exact_digits = digits + max(part.scale or 0 for part in parts)
        if kind == kinds.NUMBER and kinds.NUMBER not in parts and exact_digits <= kinds.FLOAT_DIGITS:
            return kinds.FLOAT
        too_wide = kind.name == "decimal" and exact_digits > kinds.DECIMAL_DIGITS
        return kinds.NUMBER if too_wide else kind


def tidy(cells: pa.Array) -> pa.Array:
    """Cells without the spaces around them, which do not count in a number or a date."""
    if not contains(cells, b" ", b"\t") and pc.min(pc.binary_length(cells)).as_py() != 0:
        return cells
    cells = pc.ascii_trim(cells, " \t")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _are_shortest(integers: pa.Array) -> bool:
    """Whether none is written like +1, 0x1, 01 or -0. It is several times faster than writing them out again."""
    text = bytes(run_together(integers))
    signs = text.translate(None, b"0123456789")
    if signs.strip(b"-") or (signs and b"-0" in text):
        return False
    from_zero = pc.starts_with(integers, "0").true_count
    return not from_zero or bool(from_zero == pc.equal(integers, "0").true_count)


def _without_null_words(text: pa.Array) -> pa.Array:
    return text.filter(pc.invert(matches(text, _NULL_WORDS)))


def _nearly_typed(text: pa.Array) -> bool:
    """Whether most values are numbers or dates, in a column that does not look like one of codes."""
    typed = pc.mean(matches(text.slice(0, 200), f"{PLAIN.pattern}|{POINT.pattern}|{readings.ISO_TIMESTAMP.pattern}"))
    return bool(typed.as_py() > 0.5 and not pc.any(matches(text, r"[0+]\d+")).as_py())


def _also_grouped(numbers: pa.Array) -> bool:
    """Whether plain numbers also fit the reading with groups, which has neither `1e+5` nor `.5`."""
    return not contains(numbers, b"e", b"E", b"-.") and not pc.starts_with(numbers, ".").true_count


def _has_one_shape(times: pa.Array) -> bool:
    """Whether all differ from the first in their digits alone, and none is a zero date. It is faster than a pattern."""
    shape, ends = times[0].as_py().encode().translate(_ZEROS), pc.min_max(pc.binary_length(times)).as_py()
    return (
        ends["min"] == ends["max"]
        and bytes(run_together(times)).translate(_ZEROS) == shape * len(times)
        and not pc.starts_with(times, "0").true_count
    )


def _all_match(lines: pa.Array | None, reading: Reading) -> bool:
    return lines is not None and bool(matches(lines, f"(?:(?:{readings.unnamed(reading.pattern)})\n)*")[0].as_py())


def _as_lines(text: pa.Array) -> pa.Array | None:
    """All values as one string, since one match over it is several times faster than a match for each."""
    if contains(text, b"\n"):
        return None
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "\n")
    return pc.binary_join_element_wise(joined, "", "\n")


def _number_kind(numbers: pa.Array, digits: int, scale: int) -> Kind:
    if not scale and digits <= 19:
        try:
            numbers.cast(pa.int64())
            return kinds.INTEGER
        except pa.ArrowInvalid:
            pass
    return Kind("decimal", scale)
