import csv
import gzip
import io
import json
import random
from decimal import Decimal

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from cronload.core.errors import CronloadError
from cronload.sources.files import lines, unpacking
from tests.sources.files.reading import read, refusal
from tests.sources.files.test_places import zipped
from tests.sources.files.test_typed_formats import avro, parquet, workbook


def test_a_file_that_unpacks_out_of_all_proportion(monkeypatch):
    monkeypatch.setattr(unpacking, "ANY_RATIO_BYTES", 2**20)
    text = b"1\n" * 2**21
    pyarrow.parquet.write_table(pa.table({"a": [text]}), inside := io.BytesIO(), compression="zstd")
    for content in (gzip.compress(text), zipped({"t.csv": text}), zipped({"xl/workbook.xml": text}), inside.getvalue()):
        assert "over 500 times its size" in refusal(content)
    for _ in range(4):
        text = gzip.compress(text[:100])
    assert "packed more than 3 times" in refusal(text)


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "zstandard"])
def test_an_avro_block_that_would_fill_the_memory(monkeypatch, codec):
    def file(length):
        schema = {"type": "record", "name": "r", "fields": [{"name": "a", "type": "string"}]}
        fastavro.writer(out := io.BytesIO(), schema, [{"a": "x" * size} for size in (20_000, length)], codec)
        return out.getvalue()

    monkeypatch.setattr("cronload.sources.files.avro.MAX_BLOCK_BYTES", 2**20)
    assert list(map(len, read(file(2**19)).column("a"))) == [20_000, 2**19]
    assert "a block of over 1 MB" in refusal(file(2**21))


@pytest.mark.parametrize(
    ("name", "start"), [("t.csv", 'a\n1\n"'), ("t.jsonl", '{}\n{}\n{"a":"'), ("t.json", '[{},\n{},\n{"a":"')]
)
def test_an_endless_row(monkeypatch, name, start):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 2**12)
    monkeypatch.setattr(unpacking, "MAX_ROW_BYTES", 2**16)
    assert "line 3 is over" in refusal(start + "x" * 2**18, name)


@pytest.mark.parametrize("depth", [250, 950, 990, 3_000_000])
@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_deep_nesting_is_read_or_refused(name, depth):
    text = '{"a":' + "[" * depth + "]" * depth + "}"
    try:
        assert read(text, name, records=".").types == {"a": "json"} and depth < 1000
    except CronloadError as error:
        assert "nested too deeply" in str(error)


def test_too_many_columns():
    row = {f"c{n}x": 1 for n in range(1501)}
    for name, content in {"t.csv": ",".join(row), "t.json": json.dumps([row])}.items():
        assert "more than 1,500 columns" in refusal(content, name)


def test_a_stray_value_in_a_far_corner_of_a_sheet():
    def saved():
        book.save(out := io.BytesIO())
        return out.getvalue()

    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["ZZ90000"].number_format = "a", 1, "0.00"
    assert read(saved(), "t.xlsx").rows == [{"a": 1}]
    book.active["ZZ90000"] = "x"
    assert "spans over 30,000,000 cells" in refusal(saved(), "t.xlsx")


def mutants(sample, count):
    chance = random.Random(1)
    for _ in range(count):
        data = bytearray(sample)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = chance.choices(
                b'"",,\n\r;{}[]:\\ 0.e-\0\xff', k=chance.randint(0, 2)
            )
        yield bytes(data)


def read_or_none(content, name, **options):
    try:
        return read(content, name, **options).rows
    except CronloadError:
        return None


def test_fuzzed_csv_is_refused_or_has_the_rows_that_python_finds(monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 24)
    accepted = 0
    for data in mutants(b'name,note\r\nann,"x, ""y"""\nbob,"two\nlines"\ncy,plain\n', 250):
        read_or_none(data, "t.csv")
        if (rows := read_or_none(data, "t.csv", separator=",", header=["a", "b"])) is not None:
            found = [row for row in csv.reader(io.StringIO(data.decode(), newline="")) if "".join(row).strip()]
            assert [[row["a"] or "", row["b"] or ""] for row in rows] == found, data
            accepted += 1
    assert 25 < accepted < 225


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_fuzzed_json_is_refused_or_has_the_rows_that_python_finds(monkeypatch, name):
    monkeypatch.setattr(unpacking, "BLOCK_BYTES", 40)
    monkeypatch.setattr(lines, "FIRST_BYTES", 10)
    objects = [b'{"n": 1.25, "s": "x]\\"y"}'] * 5
    sample = b"[%b]" % b",".join(objects) if name == "t.json" else b"\n".join(objects)
    accepted, parse = 0, json.JSONDecoder(parse_float=Decimal).raw_decode
    for data in mutants(sample, 250):
        if (rows := read_or_none(data, name)) is not None:
            found, text = [], data.decode()
            while text := text.strip():
                value, end = parse(text)
                found, text = found + (value if isinstance(value, list) else [value]), text[end:]
            assert [(row["n"], row["s"]) for row in rows] == [(row.get("n"), row.get("s")) for row in found], data
            accepted += 1
    assert 25 < accepted < 225


def test_fuzzed_binary_files_fail_only_with_our_own_error():
    samples = [parquet(pa.table({"a": ["x"]})), avro({"a": "string"}, [{"a": "x"}]), workbook(s=[["a"], [1]])]
    for sample in [*samples, zipped({"t.csv": "a\n1"}), gzip.compress(b"a\n1", mtime=0)]:
        assert None in [read_or_none(data, "t") for data in mutants(sample, 40)]
