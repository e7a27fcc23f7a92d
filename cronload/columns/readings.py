"""The ways in which text can be read as a boolean, number, date or time."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import type_of
from cronload.columns.convert import contains, each, parse_times
from cronload.columns.kinds import Kind


@dataclass(frozen=True)
class Reading:
    """It fits a column if every value matches `pattern` and `parse` raises no ValueError."""

    family: str  # readings of one family agree on the meaning of every value
    kind: Kind
    pattern: str
    parse: Callable[[pa.Array], pa.Array] = lambda text: text  # a number comes out as plain digits


@dataclass(frozen=True)
class Spelling:
    """What is known of how a text file writes its values."""

    separator: str = ","
    decimal: str | None = None
    date_format: str | None = None

    def mark(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Have a batch of CELL columns carry this to the proof."""
        return batch.replace_schema_metadata({name: value for name, value in vars(self).items() if value})

    @staticmethod
    def of(batch: pa.RecordBatch) -> "Spelling":
        return Spelling(**{name.decode(): value.decode() for name, value in (batch.schema.metadata or {}).items()})


SHEET = "sheet"  # in place of a separator: the cells are a worksheet's, whose numbers have a decimal point
ZERO_DATE = r"0000-00-00(?:[ T]00:00:00(?:\.0+)?)?"
_WHOLE = r"(?:0|[1-9]\d*)"  # a leading zero marks a code
_MINUS = "\u2212"
_SPACES = " \u00a0\u202f'’"
_ISO_DATE = r"(?:[1-9]\d{3}|0\d\d[1-9]|0\d[1-9]0|0[1-9]00)-\d\d-\d\d"
_ISO_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_CLOCK = r"(?:,? (?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d(?:\.\d{1,6})?))? ?(?P<p>[AaPp][Mm])?)?"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = f"(?P<m>(?i:{'|'.join(_MONTHS)}|sept|{'|'.join(month[:3] for month in _MONTHS)}))\\.?"
_DAY, _YEAR = r"(?P<d>\d\d?)", r"(?P<y>[12]\d{3})"
_DATES = {
    "day-first": rf"{_DAY}[./-](?P<m>\d\d?)[./-]{_YEAR}",
    "month-first": rf"(?P<m>\d\d?)[./-]{_DAY}[./-]{_YEAR}",
    "year-first": rf"{_YEAR}[/-](?P<m>\d\d?)[/-]{_DAY}",
    "year-points": rf"{_YEAR}\.(?P<m>\d\d)\.(?P<d>\d\d)",  # 2030.1.5 is more often a version
    "day-name": rf"{_DAY}(?:st|nd|rd|th|\.)?[ -]{_MONTH},?[ -]{_YEAR}",
    "name-day": rf"{_MONTH} {_DAY}(?:st|nd|rd|th)?,? {_YEAR}",
}


def unnamed(pattern: str) -> str:
    """With no names on its groups, so that it can be repeated or joined to others."""
    return re.sub(r"\?P<\w>", "?:", pattern)


def _grouped(group: str, mark: str) -> Reading:
    """Numbers as people and ledgers write them: digits in groups, and a minus after them or as brackets."""

    def parse(text: pa.Array) -> pa.Array:
        if contains(text, b"-", b"(", _MINUS.encode()):
            text = pc.replace_substring_regex(text, rf"^(?:\((.*)\)|(.*)-|{_MINUS}(.*))$", r"-\1\2\3")
        for filler in (group, *_SPACES):
            if contains(text, filler.encode()):
                text = pc.replace_substring(text, filler, "")
        return text if mark == "." else pc.replace_substring(text, mark, ".")

    whole = rf"(?:{_WHOLE}|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    number = rf"{whole}(?:[{mark}]\d+(?:[eE][+-]\d{{1,3}})?)?"
    return Reading(mark, kinds.NUMBER, rf"[-{_MINUS}]?{number}|\({number}\)|{number}-", parse)


def _iso(kind: Kind, pattern: str) -> Reading:
    def parse(text: pa.Array) -> pa.Array:
        zero = pc.starts_with(text, "0000")
        return parse_times(pc.if_else(zero, None, text) if zero.true_count else text, kind)

    return Reading("iso", kind, pattern if kind == kinds.TIME else f"{pattern}|{ZERO_DATE}", parse)


def _spelled(family: str, kind: Kind, pattern: str) -> Reading:
    def parse(text: pa.Array) -> pa.Array:
        distinct = text.dictionary_encode()
        found = pc.extract_regex(distinct.dictionary, f"^{pattern}$")
        part = dict(zip([field.name for field in found.type], found.flatten(), strict=True))
        if "name" in family:
            short = pc.ascii_lower(pc.utf8_slice_codeunits(part["m"], 0, 3))
            part["m"] = pc.add(pc.index_in(short, pa.array([month[:3] for month in _MONTHS])), 1).cast(pa.string())
        iso = pc.binary_join_element_wise(part["y"], _two(part["m"]), _two(part["d"]), "-")
        if kind == kinds.TIMESTAMP:
            hour, half = _two(part["H"]).cast(pa.int64()), pc.ascii_lower(part["p"])
            hour = pc.if_else(pc.and_(pc.equal(hour, 12), pc.not_equal(half, "")), 0, hour)
            hour = pc.if_else(pc.equal(half, "pm"), pc.add(hour, 12), hour).cast(pa.string())
            clock = pc.binary_join_element_wise(_two(hour), _two(part["M"]), _two(part["S"]), ":")
            iso = pc.binary_join_element_wise(iso, clock, " ")
        return iso.cast(type_of(kind)).take(distinct.indices)

    return Reading(family, kind, pattern, parse)


def _two(digits: pa.Array) -> pa.Array:
    return pc.ascii_lpad(digits, 2, "0")


def _formatted(date_format: str) -> Reading:
    def parse(text: pa.Array) -> pa.Array:
        # Python's strptime, once per distinct value: Arrow's would read 30 February as a day in March.
        distinct = text.dictionary_encode()
        iso = each(distinct.dictionary, lambda value: datetime.strptime(value, date_format).isoformat())
        return parse_times(iso, kind if timed else kinds.TIMESTAMP).cast(type_of(kind)).take(distinct.indices)

    timed = "%H" in date_format or "%I" in date_format
    kind = kinds.TIMESTAMPTZ if "%z" in date_format else kinds.TIMESTAMP if timed else kinds.DATE
    return Reading("format", kind, ".+", parse)


# An exponent needs a point or a sign, because 12E3 is more often a code than a number.
PLAIN = Reading(".", kinds.NUMBER, rf"-?(?:{_WHOLE}(?:[eE][+-]\d{{1,3}})?|{_WHOLE}?\.\d+(?:[eE][+-]?\d{{1,3}})?)")
POINT, COMMA = _grouped(",", "."), _grouped(".", ",")
ISO_DATE = _iso(kinds.DATE, _ISO_DATE)
ISO_TIMESTAMP = _iso(kinds.TIMESTAMP, rf"{_ISO_DATE}(?:[T ]{_ISO_TIME})?")
ISO = (
    ISO_DATE,
    ISO_TIMESTAMP,
    _iso(kinds.TIMESTAMPTZ, rf"{_ISO_DATE}[T ]{_ISO_TIME}(?:Z| ?UTC| ?[+-]\d\d(?::?\d\d)?)"),
    _iso(kinds.TIME, r"\d\d:\d\d:\d\d(?:\.\d{1,9})?"),
)
_OTHER_DATES = "|".join((_DATES | {"year-first": r"\d{4}/\d\d?/\d\d?"}).values())  # with dashes it is ISO
OTHER_DATE = Reading("other-date", kinds.TEXT, unnamed(f"(?:{_OTHER_DATES}){_CLOCK}"))
FOR_STRINGS = (*ISO, OTHER_DATE)  # a program chose a string's spelling, so only the standard one is read
SHORT_YEAR = Reading("short-year", kinds.TEXT, rf"(?:\d\d?[/.]\d\d?[/.]|\d\d?-[A-Za-z]{{3}}-)\d\d{_CLOCK}")
_IP_ADDRESS = Reading("address", kinds.TEXT, r"[12]\d\d(?:\.[012]\d\d){3}")
_UNIT = r"(?:[$€£¥₹%]|[A-Z]{3}|kr\.?)"
WITH_UNIT = Reading("unit", kinds.TEXT, rf"-?[$€£¥₹] ?-?\d[\d.,]*|-?\d[\d.,{_SPACES}]*(?:[$€£¥₹%]| {_UNIT})")
_BOOLEAN = Reading("boolean", kinds.BOOLEAN, "(?i:true|false)", lambda text: text.cast(pa.bool_()))
_SPELLED = [
    _spelled(family, kind, pattern + clock)
    for family, pattern in _DATES.items()
    for kind, clock in ((kinds.DATE, ""), (kinds.TIMESTAMP, _CLOCK))
]


@functools.cache
def for_cells(spelling: Spelling) -> tuple[Reading, ...]:
    """Every reading that a cell may have, the preferred ones first."""
    numbers = {".": [PLAIN, POINT], ",": [COMMA]}.get(spelling.decimal or "", [PLAIN, POINT, COMMA])
    dates = [_formatted(spelling.date_format), *ISO] if spelling.date_format else [*ISO, *_SPELLED, SHORT_YEAR]
    first = dates[:1] if spelling.date_format else []  # a format such as %Y%m%d beats the number that it looks like
    return (*first, _BOOLEAN, _IP_ADDRESS, *numbers, *dates[len(first) :], WITH_UNIT)
