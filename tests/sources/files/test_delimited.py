import csv
import io
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.core.errors import CronloadError
from cronload.sources.files import Files, unpacking
from tests.sources.files.reading import read, refusal

CLEAN = [{"id": 1, "name": "Ana", "price": Decimal("2.50")}, {"id": 2, "name": "Bo", "price": Decimal("1300.25")}]


@pytest.mark.parametrize(
    "text",
    [
        "id,name,price\n1,Ana,2.50\n2,Bo,1300.25",
        '\ufeff"id";name;price\r\n1;Ana;2,50\r\n2;Bo;1.300,25\r\n',
        "id\tname\tprice\r1\tAna\t2.50\r2\tBo\t1300.25\r",
        "id|name|price\n1|Ana|2.50\n2|Bo|1,300.25\n",
        "sep=:\nid:name:price\n1:Ana:2.50\n2:Bo:1300.25\n",
        "Prices, by shop\nMade 2030-01-02\n\nid,name,price\n1,Ana,2.50\n2,Bo,1300.25\n",
        "Prices\nof\nthe\nweek\nid;name;price\n1;Ana;2.50\n2;Bo;1300.25\n",
        "Prices;;\nid;name;price\n1;Ana;2,50\n;;\n2;Bo;1 300,25\n;;\n",
        "Account:,77,\nid,name,price\n1,Ana,2.50\n2,Bo,1300.25\n",
        "\n\nid,name,price\n\n1,Ana,2.50\n  \n,\n2,Bo,1300.25\n\n",
        "id,name,price\n1,Ana,2.50\n , ,\t\n2,Bo,1300.25\n",
        ",id,name,price,\n,1,Ana,2.50,\n,2,Bo,1300.25,\n",
        'id, "name", price\n1, "Ana", 2.50\n2, Bo, "1,300.25"\n',
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(text):
    assert read(text).rows == CLEAN


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id\tname\tprice\n1\tAna\t2.50\n2\tBo\t1300.25\n", {"separator": "\\t"}),
        ("1,Ana,2.50\n2,Bo,1300.25\n", {"header": ["id", "name", "price"]}),
        ("a,b,c\nid,name,price\n1,Ana,2.50\n2,Bo,1300.25\n", {"header": 2}),
        ("id,name,price\n1,'Ana',2.50\n2,Bo,'1,300.25'\n", {"quote": "'"}),
        ("id,name,price\n1,Ana,2.50\nNA,NA,NA\n2,Bo,1300.25\n".encode("utf-16"), {"encoding": "utf-16", "nulls": "NA"}),
    ],
)
def test_options_settle_what_a_file_leaves_open(text, options):
    assert read(text, **options).rows == CLEAN


def test_blank_and_repeated_names_get_their_own():
    assert list(read("a,,a,a_2, b \nv,w,x,y,z\n").types) == ["a", "column_2", "a_2_", "a_2", "b"]
    assert read(",a\n0,x\n1,y\n").rows == [{"column_1": 0, "a": "x"}, {"column_1": 1, "a": "y"}]
    assert list(read("country,2029,2030\nNO,5,6\n").types) == ["country", "2029", "2030"]


def test_a_header_alone_gives_columns_and_an_empty_file_none():
    assert read("a,b\n").types == {"a": "null", "b": "null"}
    assert read("\n").types == {}


def test_quotes_inside_a_cell_are_text():
    assert read('a,b\n5" nail,x\n"say ""hi""\n",6" nail\n').rows == [
        {"a": '5" nail', "b": "x"},
        {"a": 'say "hi"\n', "b": '6" nail'},
    ]
    assert read('a\tb\n"Al" Y\tx\n', quote="").column("a") == ['"Al" Y']


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a,b\n1,"two\nlines"\n\n2,Marker,3\n4,x\n', "Line 5 has 3 cells, but the header has 2"),
        ("a,b\n1,2,Marker\n3,4,5\n", "Line 2 has 3 cells"),
        ("a,b,c\nMarker,y\nz,w\n", "Line 2 has 2 cells"),
        ("name\nBob\nMarker, John\nAl\n", "Line 3 has 2 cells"),
        ('a,b\n1,x\n2,"Marker\n3,y\n', "line 3 has an unclosed quote"),
        ('a,b\n1,"Marker\n2,y\n3,"z"\n', "line 2 has an unclosed quote"),
        ('a,"b\n1,Marker\n2,y\n', "line 1 has an unclosed quote"),
        ("name\nMarker, John\nDoe, Jane\n", "Set header="),
        ("1,Marker,2.5\n2,Bo,3.5\n", "Line 1 looks like data"),
        ("a,b;c\nMarker,y;z\n", "Set separator="),
        ("a,b\n1,x\n2,Markér\n".encode("cp1252"), "Line 3 is not utf-8 text. Set encoding="),
        ("a,b\n1,Marker\n".encode("utf-16"), "Set encoding="),
        ("<!DOCTYPE html><p>Marker", "web page"),
    ],
)
def test_a_refusal_names_the_place_and_quotes_no_row(text, words):
    message = refusal(text)
    assert words in message and "t.csv" in message and "Mark" not in message


def test_line_numbers_are_true_far_into_a_file(monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 10_000)
    start = "Title\n\na,b\n" + '1,"x\ny"\n' * 5000
    assert "Line 10,004 has 1 cell" in refusal(start + "2\n")
    assert "line 10,004 has an unclosed quote" in refusal(start + '2,"x\n' + "3,y\n" * 5000)


def test_a_row_of_totals_is_pointed_out():
    assert "totals" in read("shop,sales\nA,1\nB,2\nTotal,3\n").said


@pytest.mark.parametrize(
    "options",
    [
        {"format": "xml"},
        {"separator": "::"},
        {"decimal": ";"},
        {"encoding": "x"},
        {"header": 0},
        {"date_format": "d/m"},
    ],
)
def test_a_bad_option_is_named_at_once(options):
    with pytest.raises(CronloadError, match=f"{next(iter(options))}="):
        Files("t.csv", **options)


cells = st.text('xé ,;\t"\r\n', max_size=6).map(lambda text: f"k{text}")


@given(st.lists(st.tuples(cells, cells), max_size=8), st.sampled_from(",;\t"), st.sampled_from([5, 40, 5000]))
def test_what_python_writes_reads_back_whatever_the_block_size(rows, separator, block):
    rows *= 1 + block // 20
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("a", "b"), *rows])
    with mock.patch.object(unpacking, "BLOCK_BYTES", block):
        assert read(text.getvalue(), separator=separator).rows == [{"a": a, "b": b} for a, b in rows]
