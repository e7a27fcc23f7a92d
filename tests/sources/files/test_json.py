import json
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload.sources.files import flat, lines, unpacking
from tests.sources.files.reading import read, refusal

ROWS = '[{"id": 1, "tags": [{"id": "]}"}, {"id": 2}]}, {"id": 2, "p": {"q": 1234567890.0123456789}}]'
EXPECTED = [
    {"id": 1, "tags": [{"id": "]}"}, {"id": 2}], "p__q": None},
    {"id": 2, "tags": None, "p__q": Decimal("1234567890.0123456789")},
]


@pytest.fixture(params=[3, 2**20], ids=["streamed", "whole"])
def any_size(request, monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    ("text", "records"),
    [
        (ROWS, None),
        (f'\ufeff{{"data": {{"items": {ROWS}}}}}', None),
        (f'{{"n": 2, "skip": [{{"a": 1}}, 2], "data": {{"items": {ROWS}, "x": {{}}}}, "end": null}}', "data.items"),
        (ROWS[1:-1].replace(']}, {"id": 2, "p"', ']}\n{"id": 2, "p"'), None),
    ],
)
def test_the_rows_are_found(any_size, text, records):
    assert read(text, "t.json", records=records).rows == EXPECTED


def test_an_object_with_a_list_is_not_guessed_at(any_size):
    text = '{"id": 7, "items": [{"a": 1}]}'
    assert "Set records=" in refusal(text, "t.json")
    assert read(text, "t.json", records=".").rows == [{"id": 7, "items": [{"a": 1}]}]
    assert "no key 'data'" in refusal(text, "t.json", records="data")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n{"a": 1},\n{"a": Marker}\n]', "Line 3 is not valid JSON"),
        ('[\n{"a": 1},\n{"a": "Marker"}', "Line 3 is not valid JSON"),
        ('[\n{"a": "Marker"},]', "Line 2 is not valid JSON"),
        ('[{"a": 1}, "Marker"]', "one is text of 6 characters"),
        ('[\n{"a": "Markér"}]'.encode("cp1252"), "Line 2 is not utf-8"),
    ],
)
def test_a_refusal_names_the_line_and_quotes_no_row(any_size, text, words):
    message = refusal(text, "t.json")
    assert words in message and "Mark" not in message


def test_a_huge_array_comes_in_parts(monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 1000)
    result = read(json.dumps([{"id": n} for n in range(2000)]), "t.json")
    assert result.column("id") == list(range(2000)) and max(map(len, result.batches)) < 200


def test_flat_lines_go_the_native_way_and_keep_every_digit():
    text = '{"id": 1, "price": 2.5, "code": "7"}\n' * 5000 + '{"code": null, "price": 1234567890.0123456789}\n'
    result = read(text, "t.jsonl")
    assert not isinstance(result.batches[-1], list)
    assert result.rows[-1] == {"id": None, "price": Decimal("1234567890.0123456789"), "code": None}
    assert "Line 5,002 is not valid JSON" in refusal(text + '{"id": 2', "t.jsonl")


numbers = st.sampled_from(["2.5", "2.50", "-0", "-0.0", "7", "1e2", "1.5E-7", "0.00000012", "0.1234567890123456789"])
integers = st.sampled_from(["0", "-0", "-3", "9007199254740993", "9223372036854775807"])
strings = st.sampled_from(['"x"', '""', '"2.5"', '"2030-01-02"', r'"\"n\": 1,"', r'"\u0000\\"', r'"\ud83d\ude00é"'])
odd = st.sampled_from(["18446744073709551616", "9" * 60, "1e400", r'"\ud83d"', "[1]", '{"n": 1.5}', "false"])
usual = {"n": numbers | st.just("null"), "i": integers, "s": strings, "b": st.just("true")}
any_line = st.dictionaries(st.sampled_from([*usual, r"\u006e", r"a\"n", "new"]), numbers | strings | odd, max_size=3)
usual_line = st.fixed_dictionaries({}, optional=usual)


@given(
    st.lists(usual_line, min_size=6, max_size=12), st.lists(any_line, max_size=2), st.sampled_from([":", ": ", " :"])
)
def test_both_ways_give_the_same_table(first, more, colon):
    objects = [*first, *more, *first]
    text = "".join("{" + ",".join(f'"{k}"{colon}{v}' for k, v in row.items()) + "}\n" for row in objects)
    with mock.patch.object(lines, "FIRST_BYTES", 20), mock.patch.object(unpacking, "BLOCK_BYTES", 60):
        fast = read(text, "t.jsonl")
        with mock.patch.object(flat, "read", return_value=None):
            slow = read(text, "t.jsonl")
    assert (fast.types, repr(fast.rows), fast.said) == (slow.types, repr(slow.rows), slow.said)


values = st.recursive(
    st.text('x"\\[]{},:', max_size=4) | st.integers(0, 9) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "v"]), inner),
    max_leaves=6,
)


@given(st.lists(values, max_size=6), st.sampled_from([None, 1]), st.integers(1, 60))
def test_streaming_cuts_only_between_rows(items, indent, block):
    rows = [{"id": n, "v": [item]} for n, item in enumerate(items)]
    with mock.patch.object(unpacking, "BLOCK_BYTES", block):
        assert read(json.dumps({"a": items, "rows": rows}, indent=indent), "t.json", records="rows").rows == rows
