"""Values and names that loaders are known to change, from a file to a table, through the real command line."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.project import Project

pytestmark = pytest.mark.slow
HUGE = "1234567890" * 8
STAMPS = "plain,zoned\n" + "2030-06-01 12:00,2030-06-01 12:00+02\n" * 2

# Each table's file on the first run, and on the second where that differs.
FILES = {
    "late_text.csv": ["code\n" + "17\n" * 20_000 + "X17\n"],
    "declared.csv": ["code,price\n20300101,2.50\n"],
    "zeros.csv": ["code\n00420\n12345\n+0700\n"],
    "bom.csv": ['\ufeff"id";price\n1;2,50\n'],
    "tabs.csv": ["id\tnote\n1\ta,b\n"],
    "stamps.csv": [STAMPS],
    "zero_dates.csv": ["id,at\n1,2030-01-01 10:00:00\n2,0000-00-00 00:00:00\n3,9999-12-31 23:59:59\n"],
    "small.csv": ["n\n" + "5\n" * 2000 + "0.000001\n"],
    "ids.jsonl": ['{"id":9007199254740993}\n{"id":3000000000}\n{"id":null}\n'],
    "wide.jsonl": [f'{{"n":1,"huge":1}}\n{{"n":18446744073709551616,"huge":{HUGE},"long":1234567890.0123456789}}'],
    "nul.jsonl": [r'{"s":"a\u0000b","j":{"k\u0000":["\u0000"]},"ok":"\\u0000"}'],
    "surrogate.jsonl": [r'{"s":"x\ud83d","ok":"\ud83d\ude00","hashed":"x\ud83d"}'],
    "tags.jsonl": ['{"id":1,"tags":null}\n{"id":2,"tags":[{"v":1}]}\n{"id":3,"tags":[]}\n{"id":4}\n'],
    "fraction.jsonl": ['{"qty":2}', '{"qty":2.5}'],
    "beyond.jsonl": ['{"n":1}', '{"n":18446744073709551616}'],
    "late_field.jsonl": ['{"id":1,"later":null}', '{"id":2,"later":5,"added":"2030-01-02"}'],
    "names.jsonl": ['{"a-b":1,"a b":2,"a_b":3,"A_B":4}', '{"A_B":4,"a_b":3,"a b":2,"a-b":1}'],
}
PIPELINE = r"""
from pathlib import Path

for name in {name.name for name in Path("data").iterdir()} - {"cased"}:
    files = sources.Files(f"data/{name}", incremental=True, separator="\\t" if name == "tabs" else None)
    table = pipeline.extract(name, files, types={"code": "text", "price": "text"} if name == "declared" else {})
    table = table.mask("hashed", "hash") if name == "surrogate" else table
    table.load(destinations.Database(name, mode="append"))
pipeline.extract("cased", sources.Files("data/cased")).load(destinations.Database("cased", mode="merge", key="itemId"))
"""


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def loaded(request, tmp_path_factory):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    project = Project(tmp_path_factory.mktemp("exact"), url)
    project.pipeline(PIPELINE)
    project.said = ""
    for run in (0, 1):
        for name, contents in FILES.items():
            for content in contents[run : run + 1]:
                project.write(f"data/{name.replace('.', f'/{run}.')}", content.encode())
        project.write("data/cased/0.jsonl", f'{{"itemId":1,"changedAt":"2030-01-0{run + 1}"}}')
        project.said += project.run(MASK_KEY="k" * 32)
    return project


def texts(project, table, column):
    """A column's values as the database spells them, in the order in which they were loaded."""
    return [value for (value,) in project.query(f'select cast("{column}" as text) from {table}')]


def numbers(project, table, column):
    return [value and Decimal(value) for value in texts(project, table, column)]


def columns(project, table):
    if not project.database:
        return dict(project.query(f"select name, lower(type) from pragma_table_info('{table}')"))
    return dict(
        project.query(f"select column_name, data_type from information_schema.columns where table_name = '{table}'")
    )


def test_text_stays_as_written(loaded):
    assert texts(loaded, "late_text", "code") == ["17"] * 20_000 + ["X17"]
    assert loaded.query("select code, price from declared") == [("20300101", "2.50")]
    assert loaded.query("select code from zeros") == [("00420",), ("12345",), ("+0700",)]


def test_a_byte_order_mark_and_other_separators(loaded):
    assert list(columns(loaded, "bom")) in (["id", "price"], ["price", "id"])
    assert numbers(loaded, "bom", "price") == [Decimal("2.50")]
    assert loaded.query("select id, note from tabs") == [(1, "a,b")]


def test_every_digit_arrives(loaded):
    assert loaded.query("select id from ids") == [(9007199254740993,), (3000000000,), (None,)]
    assert numbers(loaded, "wide", "n") == numbers(loaded, "beyond", "n") == [1, 2**64]
    assert texts(loaded, "wide", "huge") == ["1", HUGE]
    assert texts(loaded, "wide", "long") == [None, "1234567890.0123456789"]
    assert numbers(loaded, "small", "n") == [5] * 2000 + [Decimal("0.000001")]


def test_columns_widen_and_arrive_late_in_place(loaded):
    assert list(columns(loaded, "fraction")) == ["qty"]
    assert numbers(loaded, "fraction", "qty") == [2, Decimal("2.5")]
    assert loaded.query("select later, cast(added as text) from late_field") == [(None, None), (5, "2030-01-02")]


def test_nul_follows_a_rule_and_an_escaped_backslash_is_left_alone(loaded):
    assert loaded.query("select s, ok from nul") == [("a\ufffdb" if loaded.database else "a\0b", r"\u0000")]
    assert len(columns(loaded, "nul")) == 3
    assert ("NUL" in loaded.said) == bool(loaded.database)


def test_a_lone_surrogate_is_replaced_and_counted(loaded):
    ((lone, pair, hashed),) = loaded.query("select s, ok, hashed from surrogate")
    assert (lone, pair) == ("x\ufffd", "😀") and hashed.isalnum() and "U+FFFD: 2" in loaded.said


def test_each_key_keeps_a_column_of_its_own(loaded):
    first, second = loaded.query("select * from names")
    assert first == second and sorted(first) == [1, 2, 3, 4] and texts(loaded, "names", "a_b") == ["3", "3"]
    assert loaded.query("select item_id, cast(changed_at as text) from cased") == [(1, "2030-01-02")]


def test_a_zone_is_neither_invented_nor_dropped(loaded):
    plain, zoned = ([*map(datetime.fromisoformat, texts(loaded, "stamps", name))] for name in ("plain", "zoned"))
    assert plain == [datetime(2030, 6, 1, 12)] * 2 and zoned == [datetime(2030, 6, 1, 10, tzinfo=UTC)] * 2


def test_a_zero_date_is_null_and_counted(loaded):
    found = [text and datetime.fromisoformat(text) for text in texts(loaded, "zero_dates", "at")]
    assert found == [datetime(2030, 1, 1, 10), None, datetime(9999, 12, 31, 23, 59, 59)]
    assert "stored as null: 1" in loaded.said


def test_null_where_a_list_was(loaded):
    assert set(columns(loaded, "tags")) == {"id", "tags"}
    assert [text and json.loads(text) for text in texts(loaded, "tags", "tags")] == [None, [{"v": 1}], [], None]


@pytest.fixture(params=["pg_project", "project"])
def either(request):
    return request.getfixturevalue(request.param)


def test_two_keys_that_would_share_a_column_are_named(either):
    either.write("t.jsonl", '{"p":{"q":1},"p__q":2}')
    assert "'p'.'q' and 'p__q'" in either.cli("preview", "t.jsonl").output


def test_a_changed_file_never_repeats_rows_in_an_append(either):
    body = """
        files = sources.Files("t.csv", incremental=True{})
        pipeline.extract("t", files).load(destinations.Database("t", mode="append"))
    """
    either.pipeline(body.format(""))
    for content in ("id\n1\n", "id\n1\n2\n"):
        either.write("t.csv", content)
        either.run()
    either.write("t.csv", "id\n3\n1\n2\n")
    assert "key=" in either.fails()
    either.pipeline(body.format(', key="id"'))
    either.run()
    assert either.query("select id from t order by id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl", "csv"])
def test_a_folder_that_cronload_wrote_reads_back(project, format):
    project.write("t.jsonl", '{"id":9007199254740993,"n":2.50,"code":"07"}\n{"id":2,"n":null,"code":null}')
    project.pipeline(f"""
        lake = destinations.Files("lake", format="{format}", partition_by="code")
        back = pipeline.extract("back", sources.Files("lake"))
        pipeline.extract("t", sources.Files("t.jsonl")).load(lake) >> back
        back.load(destinations.Database("t", mode="replace"))
    """)
    project.run()
    assert project.query("select id, code from t order by id") == [(2, None), (9007199254740993, "07")]
    assert numbers(project, "t", "n") == [Decimal("2.5"), None]


def test_the_option_that_a_run_names_takes_effect(either):
    either.write("t.csv", "day\n01/02/2030\n")
    body = 'pipeline.extract("t", sources.Files("t.csv"{})).load(destinations.Database("t", mode="replace"))'
    either.pipeline(body.format(""))
    assert "Set date_format" in either.run()
    either.pipeline(body.format(', date_format="%d/%m/%Y"'))
    either.run()
    assert texts(either, "t", "day") == ["2030-02-01"]
