from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.files.reading import read


def column(cells, separator=",", **options):
    return read(f"v{separator}k\n" + "".join(f'"{cell}"{separator}k\n' for cell in cells), **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "(2.50)", "3.5-", "\u22124"], [Decimal("1234.5"), Decimal("-2.5"), Decimal("-3.5"), -4]),
        (["1'234.50", " 7 "], [Decimal("1234.5"), 7]),
        (["1.234,5", "2"], [Decimal("1234.5"), 2]),
        ([".5", "1.5e3"], [Decimal("0.5"), 1500]),
        (["13/02/2030", "1/3/2030"], [date(2030, 2, 13), date(2030, 3, 1)]),
        (["2/13/2030 12:05 AM", "1/3/2030 1:00 pm"], [datetime(2030, 2, 13, 0, 5), datetime(2030, 1, 3, 13)]),
        (["2030-01-02", "2030/1/3"], [date(2030, 1, 2), date(2030, 1, 3)]),
        (["2030.01.02"], [date(2030, 1, 2)]),
        (["2 Jan 2030", "3-SEPT-2030"], [date(2030, 1, 2), date(2030, 9, 3)]),
        (["March 1st, 2030"], [date(2030, 3, 1)]),
    ],
)
def test_spellings_that_the_values_settle(cells, expected):
    assert column(cells).column("v") == expected


@pytest.mark.parametrize(
    ("cells", "hint"),
    [
        (["01/02/2030"], "date_format"),
        (["01/02/30"], "date_format"),
        (["1,234"], "decimal="),
        (["1", "NA"], "nulls="),
        (["1", "2", "#DIV/0!"], "nulls="),
        (["$5.00"], "unit"),
        (["5", "6", "007"], ""),
        *(([text], "") for text in ("12E3", "NO", "01-02-03", "2030.1.5", "192.168.100.200")),
        (["(1)"], "decimal="),
        (["912 345 678"], "decimal="),
        (["30/02/2030"], ""),
    ],
)
def test_what_is_not_certain_stays_as_written(cells, hint):
    result = column(cells)
    assert result.column("v") == cells and hint in result.said and bool(hint) == bool(result.said)


def test_a_column_settles_its_neighbours():
    assert read("a;b;c;d\n1.234;2,5;01.02.2030;13.02.2030\n").rows == [
        {"a": 1234, "b": Decimal("2.5"), "c": date(2030, 2, 1), "d": date(2030, 2, 13)}
    ]


@given(st.lists(st.decimals(-(10**12), 10**12, places=2), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,"]))
def test_numbers_read_back_in_any_spelling(numbers, marks):
    cells = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    assert column(cells, ";").column("v") == numbers


@given(
    st.lists(st.dates(date(1000, 1, 1), date(2999, 12, 31)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]),
)
def test_a_date_is_right_or_stays_text(days, spelling):
    cells = [day.strftime(spelling) for day in days]
    assert column(cells).column("v") in ([days] if max(day.day for day in days) > 12 else [days, cells])
    assert column(cells, date_format=spelling).column("v") == days
