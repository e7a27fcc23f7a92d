import io
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from tests.sources.files.reading import read, refusal


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, **options)
    return out.getvalue()


def avro(types, rows):
    out, fields = io.BytesIO(), [{"name": name, "type": kind} for name, kind in types.items()]
    fastavro.writer(out, {"type": "record", "name": "row", "fields": fields}, rows, "deflate", sync_marker=b"m" * 16)
    return out.getvalue()


def test_a_sheet_reads_like_the_same_csv():
    rows = [
        ["Orders"],
        [],
        ["id", "code", "long", "price", "day", "at", "clock", "took", "paid"],
        [
            123456789012345,
            "00420",
            "12345678901234567890",
            2.5,
            date(2030, 1, 2),
            datetime(2030, 1, 2),
            time(1),
            None,
            True,
        ],
        [],
        [2, "7", "1", 1e-7, date(2030, 1, 3), datetime(2030, 1, 2, 3, 4), time(2, 3), timedelta(hours=30), False],
    ]
    text = """id,code,long,price,day,at,clock,took,paid
123456789012345,00420,12345678901234567890,2.5,2030-01-02,2030-01-02,01:00:00,,true
2,7,1,0.0000001,2030-01-03,2030-01-02 03:04,02:03:00,30:00:00,false"""
    sheet, same = read(workbook(orders=rows), "t.xlsx"), read(text)
    assert (sheet.rows, sheet.types) == (same.rows, same.types)
    assert sheet.column("code") == ["00420", "7"] and sheet.column("id") == [123456789012345, 2]


def test_a_real_number_is_not_read_by_the_decimal_mark_of_typed_ones():
    book = workbook(s=[["real", "typed"], [1.234, "1.234,50"]])
    unsure = read(book, "t.xlsx")
    assert unsure.column("real") == ["1.234"] and "Set decimal=" in unsure.said
    assert read(book, "t.xlsx", decimal=",").rows == [{"real": Decimal("1.234"), "typed": Decimal("1234.50")}]


def test_header_counts_the_rows_of_the_sheet():
    assert read(workbook(s=[[], [], [None, "x"], [None, "a"], [None, 1]]), "t.xlsx", header=4).rows == [{"a": 1}]


def test_one_of_several_sheets_must_be_chosen():
    book = workbook(Jan=[["a"], [1]], Feb=[["a"], [2]])
    assert "Set sheet= to one of" in refusal(book, "t.xlsx")
    assert read(book, "t.xlsx", sheet="feb").rows == read(book, "t.xlsx", sheet=3).rows == [{"a": 2}]
    assert "Did you mean 'Feb'" in refusal(book, "t.xlsx", sheet="Febr")


def test_parquet_keeps_its_declared_types():
    row = {"code": "17", "day": "2030-01-02", "price": Decimal("5.000"), "p": {"q": 2**53 + 1}, "tags": ["x"]}
    result = read(parquet(pa.Table.from_pylist([row] * 1000), row_group_size=300), "t.parquet")
    assert result.types == {"code": "text", "day": "text", "price": "decimal(3)", "p__q": "integer", "tags": "json"}
    assert result.column("p__q") == [2**53 + 1] * 1000


def test_old_parquet_timestamps_do_not_wrap_around():
    table = pa.table({"at": [datetime(9999, 12, 31)]})
    assert read(parquet(table, use_deprecated_int96_timestamps=True), "t.parquet").rows == table.to_pylist()


def test_avro_keeps_its_declared_types():
    types = {
        "day": "string",
        "none": ["null", "long"],
        "small": "float",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 3},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "id": {"type": "string", "logicalType": "uuid"},
        "p": ["null", {"type": "record", "name": "p", "fields": [{"name": "q", "type": "int"}]}],
        "again": "p",
        "either": ["string", "long"],
        "tags": {"type": "array", "items": "string"},
    }
    row = {"day": "2030-01-02", "none": None, "small": 0.1, "price": Decimal("5.000")}
    row |= {"at": datetime(2030, 1, 2, tzinfo=UTC), "id": uuid.UUID(int=1), "either": 5, "tags": ["x"]}
    result = read(avro(types, [row | {"p": None, "again": {"q": 1}}] * 250), "t.avro")
    assert result.rows == [row | {"p__q": None, "again__q": 1}] * 250
    assert [result.types[name] for name in ("day", "none", "price")] == ["text", "integer", "decimal(3)"]


def test_damaged_files_are_refused():
    files = {"t.parquet": parquet(pa.table({"a": [1]})), "t.avro": avro({"a": "long"}, [{"a": 1}])}
    for name, content in (files | {"t.xlsx": workbook(s=[["a"]])}).items():
        assert "damaged" in refusal(content[:-9], name)
        assert "set format=" in refusal("a,b\n", name)


def test_error_cells_are_null_and_counted():
    result = read(workbook(s=[["a", "b"], [1, "#DIV/0!"], [2, "#N/A"], [3, 4]]), "t.xlsx")
    assert result.column("b") == [None, None, 4] and "stored as null: 2" in result.said


def test_avro_decimals_of_any_sign_and_size():
    prices = [Decimal(text) for text in ("-0.01", "0.00", "1.28", "-1.29", "9" * 36 + ".99", "-" + "9" * 36 + ".99")]
    held = ["null", {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 2}]
    content = avro({"price": held}, [{"price": price} for price in [*prices, None]])
    assert read(content, "t.avro").column("price") == [*prices, None]


def test_a_table_that_starts_away_from_the_corner_of_its_sheet():
    rows = [[], [], [None, None, "id", "size"], [None, None, 1, 1e-7], [None, None, 2, -0.0], [None, None, 3, 2e16]]
    assert read(workbook(s=rows), "t.xlsx").column("size") == [Decimal("0.0000001"), 0, 2 * 10**16]
