import json
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg2
import pytest

from cronload.core.errors import CronloadError, Transient
from tests.warehouse.conftest import on
from tests.warehouse.test_types import column, exact


def load(warehouse, id, v, **options):
    return warehouse.load([{"id": id, "v": v}], "merge", key="id", **options)


def test_columns_are_added_once_they_have_a_type(warehouse):
    load(warehouse, 1, None)
    assert list(warehouse.described().columns) == ["id"]
    assert warehouse.notes.lines() == ["Columns with no value yet are not created: v."]
    assert load(warehouse, 2, "a").schema_changes == ["added v (text)"]
    assert warehouse.rows() == [(1, None), (2, "a")]


@pytest.mark.parametrize(
    "values",
    [
        [2, Decimal("2.5"), Decimal("0.000001"), 7],
        [9007199254740993, Decimal("0.5"), 2**64, 10**80],
        [0.1 + 0.2, 3, Decimal("1234567890.0123456789")],
        [3, 0.1 + 0.2],
    ],
)
def test_numbers_widen_in_place_and_exactly(warehouse, values):
    for id, value in enumerate(values):
        load(warehouse, id, value)
    assert column(warehouse, "v", exact) == [exact(value) for value in values]
    assert sorted(warehouse.described().columns) == ["id", "v"]


def test_a_date_widens_to_a_timestamp(warehouse):
    load(warehouse, 1, date(2030, 1, 1))
    load(warehouse, 2, datetime(2030, 1, 1, 12))
    assert column(warehouse, "v", lambda value: str(value)[:19]) == ["2030-01-01 00:00:00", "2030-01-01 12:00:00"]
    assert load(warehouse, 1, date(2030, 1, 1)).rows == 0


@on("postgres", "sqlite", "duckdb")
def test_text_widens_to_json(warehouse):
    for id, value in enumerate(['a"', None, [1], "2"]):
        load(warehouse, id, value)
    assert column(warehouse, "v", json.loads) == ['a"', None, [1], "2"]


@pytest.mark.parametrize("stray", ["word-marker", "00420"])
def test_a_stray_word_turns_a_column_into_text_only_if_allowed(warehouse, stray):
    load(warehouse, 1, 17)
    with pytest.raises(CronloadError, match=rf"Column 'v', row 2: text of {len(stray)} char.*loose") as raised:
        warehouse.load([{"id": 2, "v": "2.5"}, {"id": 3, "v": stray}], "merge", key="id")
    assert stray not in str(raised.value)
    load(warehouse, 2, "18")
    assert column(warehouse, "v") == [17, 18]
    load(warehouse, 3, stray, schema="loose")
    assert column(warehouse, "v") == ["17", "18", stray]


@on("postgres", "sqlite", "duckdb")
@pytest.mark.parametrize("value", [True, 100, date(2030, 1, 2), datetime(2030, 1, 2, 3, tzinfo=UTC), 10**18 + 1])
def test_a_stored_value_becomes_the_text_that_a_new_one_would(warehouse, value):
    load(warehouse, 1, value)
    load(warehouse, 2, "word", schema="loose")
    assert load(warehouse, 1, value).rows == 0


def test_strict_refuses_drift(warehouse):
    load(warehouse, 1, 1, schema="strict")
    with pytest.raises(CronloadError, match=r"strict.*added w.*changed v from integer to decimal"):
        warehouse.load([{"id": 2, "v": Decimal("2.5"), "w": 1}], schema="strict")
    assert warehouse.rows() == [(1, 1)]


@on("postgres", "sqlite", "mariadb", "duckdb")
def test_a_column_widens_under_views_and_indexes(warehouse):
    load(warehouse, 1, 2, indexes=["v"])
    warehouse.run("create view low as select id, v from t", "create view high as select v from low")
    indexes = warehouse.described().indexes
    load(warehouse, 2, Decimal("2.5"))
    assert sorted(warehouse.query("select v from high")) == [(2,), (2.5,)]
    assert warehouse.described().indexes == indexes


def test_rebuilt_views_keep_their_grants_options_and_comments(pg):
    load(pg, 1, 2)
    pg.run(
        "create view low with (security_barrier) as select id, v from t",
        "create materialized view high as select v from low; create index by_v on high (v)",
        "comment on view low is 'kept'; comment on table t is 'documented by its owner'",
        "grant select (v) on low to pg_monitor; grant select on high to public",
        "alter default privileges in schema public grant select on tables to pg_signal_backend",
    )
    facts = """select relname, relacl::text, reloptions, obj_description(oid, 'pg_class'),
        array(select attacl::text from pg_attribute where attrelid = oid and attacl is not null)
        from pg_class where relname in ('low', 'high', 'by_v') order by 1"""
    before = pg.query(facts)
    load(pg, 2, Decimal("2.5"))
    after = pg.query(facts)
    assert [row[2:] for row in after] == [row[2:] for row in before]
    assert after[1] == before[1]
    assert pg.query("select has_table_privilege('pg_signal_backend', 'low', 'select')") == [(False,)]


def test_a_view_that_cannot_be_rebuilt_is_named_and_nothing_changes(pg):
    load(pg, 1, 2)
    pg.run("create view doubled as select v * 2 as v from t")
    with pytest.raises(CronloadError, match=r"view public\.doubled does not work"):
        load(pg, 2, "word", schema="loose")
    assert (pg.rows(), pg.query("select * from doubled")) == ([(1, 2)], [(4,)])


@pytest.mark.slow
def test_a_change_of_schema_does_not_wait_for_ever(pg):
    load(pg, 1, 2)
    with closing(psycopg2.connect(pg.url)) as reader:
        reader.cursor().execute("select * from t")
        with pytest.raises(Transient, match="held a lock"):
            load(pg, 2, Decimal("2.5"))


def test_sqlite_keeps_the_children_of_a_table_that_it_rebuilds(lite):
    load(lite, 1, 2)
    lite.run("create table child (parent references t (id) on delete cascade)", "insert into child values (1)")
    load(lite, 2, Decimal("2.5"))
    assert lite.query("select * from child") == [(1,)]


@pytest.mark.parametrize("name", ["other.t", "Order", "a\"b`c'; -- 5% ?"])
def test_any_table_name_stays_a_name(warehouse, name):
    warehouse.table = name
    for v in (1, Decimal("1.5")):
        warehouse.load([{"select": 1, "größe": v}], "history", key="select")
    assert sorted(warehouse.query(f"select größe from {warehouse.described().sql}")) == [(1,), (1.5,)]
