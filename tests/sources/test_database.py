import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from urllib.parse import urlsplit

import duckdb
import pytest
from sqlalchemy.dialects import registry

from cronload.core.errors import CronloadError, Transient
from cronload.sources.database import Database, postgres
from tests.sources.polling import Poller, backfill, context
from tests.support import servers
from tests.support.servers import query

EVENTS = "create table events (id int primary key, t {}); insert into events values {}"


@pytest.fixture(scope="module")
def shared(postgres):
    return postgres.new_database()


@pytest.fixture
def url(shared):
    query(shared, "drop schema public cascade; create schema public")
    return shared


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return f"sqlite:///{path}"


POSTGRES_VALUES = [
    ("9223372036854775807::bigint", "integer", 2**63 - 1),
    ("true", "boolean", True),
    ("0.1::real", "float", 0.1),
    ("0.1::float8 + 0.2::float8", "float", 0.1 + 0.2),
    ("'-Infinity'::float8", "float", float("-inf")),
    ("5::numeric(12,2)", "decimal(2)", Decimal(5)),
    ("5::numeric", "decimal(0)", Decimal(5)),
    ("1234567890.0123456789", "decimal(10)", Decimal("1234567890.0123456789")),
    ("repeat('9', 80)::numeric", "number", Decimal("9" * 80)),
    ("1e45::numeric(60,10)", "number", Decimal("1e45")),
    ("1234::numeric(5,-2)", "decimal(0)", Decimal(1200)),
    ("1234.5::money", "decimal(2)", Decimal("1234.5")),
    ("'2030-01-01'::text", "text", "2030-01-01"),
    ("''::text", "text", ""),
    ("E'a,\"b\"\\r\\n\\\\.😀'::text", "text", 'a,"b"\r\n\\.😀'),
    ("'2030-06-01'::date", "date", date(2030, 6, 1)),
    ("'12:00:00.5'::time", "time", time(12, 0, 0, 500000)),
    ("'24:00'::time", "text", "24:00:00"),
    ("'2030-06-01 12:00'::timestamp", "timestamp", datetime(2030, 6, 1, 12)),
    ("'2030-06-01 12:00+02'::timestamptz", "timestamptz", datetime(2030, 6, 1, 10, tzinfo=UTC)),
    ("'1800-01-01 00:00Z'::timestamptz", "timestamptz", datetime(1800, 1, 1, tzinfo=UTC)),
    ("'1 month -2 days 3.5 s'::interval", "interval", "P1M-2DT3.5S"),
    (f"'{uuid.UUID(int=7)}'::uuid", "uuid", uuid.UUID(int=7)),
    ("""'{"k": [1, 0.10000000000000000001]}'::jsonb""", "json", {"k": [1, Decimal("0.10000000000000000001")]}),
    ("""'{x,"y,z",null}'::text[]""", "json", ["x", "y,z", None]),
    ("'\\x00ff'::bytea", "binary", b"\0\xff"),
    ("''::bytea", "binary", b""),
    ("'10.0.0.0/8'::cidr", "text", "10.0.0.0/8"),
]


def test_postgres_keeps_declared_types(url):
    listed = ", ".join(f"{sql} as c{n}" for n, (sql, _, _) in enumerate(POSTGRES_VALUES))
    query(url, f"create table t as select {listed}; insert into t default values")
    poller = Poller(Database("t", url=url))
    full, nulls = poller.read()
    assert list(zip(poller.types.values(), full.values(), strict=True)) == [case[1:] for case in POSTGRES_VALUES]
    assert set(nulls.values()) == {None}


def test_odd_dates_and_numbers_become_null_and_are_counted(url):
    query(url, "create table t (id int, d date, z timestamptz, n numeric(5,2), u numeric, b bool)")
    odd = [("infinity", "NaN"), ("-infinity", "NaN"), ("0044-03-15 BC", "NaN"), ("10000-01-01", "NaN")]
    for number, (day, amount) in enumerate([("0001-01-02", "1.5"), *odd, ("9999-12-30", "2")]):
        query(url, "insert into t values (%s, %s, %s, %s, %s, true)", number, day, f"{day} UTC", amount, amount)
    poller = Poller(Database("t", url=url))
    rows = poller.read()
    assert [row["d"] for row in rows] == [date(1, 1, 2), None, None, None, None, date(9999, 12, 30)]
    assert [row["z"] and row["z"].date() for row in rows] == [row["d"] for row in rows]
    assert [row["u"] for row in rows] == [row["n"] for row in rows] == [Decimal("1.5"), None, None, None, None, 2]
    assert list(poller.notes.counted.values()) == [4] * 4


def test_blocks_may_end_anywhere(url, monkeypatch):
    monkeypatch.setattr(postgres, "BLOCK_BYTES", 7)
    texts = ["\ufeffa", None, "", '"\n"' * 9, "\\.", None, "\n", "x" * 100, "\ufeff", None]
    query(url, "create table t as select unnest(%s) as s", texts)
    assert [row["s"] for row in Poller(Database("t", url=url)).read()] == texts


def test_a_late_fraction_keeps_every_digit(url, monkeypatch):
    monkeypatch.setattr(postgres, "BLOCK_BYTES", 1000)
    sql = "select 5::numeric as n from generate_series(1, 2000) union all select 0.000001"
    assert Poller(Database(query=sql, url=url)).ids("n") == [Decimal("0.000001")] + [5] * 2000


def test_an_empty_table_gives_its_columns(url):
    query(url, "create table t (id int, at timestamp, n numeric)")
    poller = Poller(Database("t", url=url))
    assert (poller.read(), poller.types) == ([], {"id": "integer", "at": "timestamp", "n": "decimal(0)"})


def test_names_and_queries_stay_as_written(url):
    query(url, '''create table "My ""T""" ("item Id%s" int primary key, "changedAt?" date, j jsonb)''')
    query(url, '''insert into "My ""T""" values (1, '2020-01-05', '{"a%;": 1}')''')
    poller = Poller(Database('public.My "T"', url=url, cursor="changed_at"))
    assert len(poller.read()) == len(poller.read()) == 1
    assert (poller.traits.key, poller.traits.cursor) == (("item Id%s",), "changedAt?")
    sql = '''select * from "My ""T""" -- it's all\nwhere j ? 'a%;'; -- done\n'''
    poller = Poller(Database(query=sql, url=url, cursor="changed_at"))
    assert len(poller.read()) == len(poller.read()) == 1


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz", "text"])
def test_the_database_filters_by_the_cursor(url, kind, monkeypatch):
    rows = "(1, '2020-01-01 10:00:00'), (2, '2020-01-09 09:54:00'), (3, '2020-01-09 10:00:00'), (4, null)"
    query(url, EVENTS.format(kind, rows))
    poller = Poller(Database("events", url=url, cursor="t"))
    assert poller.ids() == [1, 2, 3, 4]
    query(url, "insert into events values (5, '2020-01-09 09:55:00'), (6, null)")
    assert poller.ids() == [3, 4, 5, 6]
    monkeypatch.setattr("cronload.sources.cursor.Scan.keep", lambda _, batch: batch)
    assert 1 not in poller.ids()


@pytest.mark.parametrize(("kind", "low", "high"), [("real", 0.1, 0.7), ("text", 9, 10), ("numeric", 0.5, "9" * 50)])
def test_ties_survive_in_any_number_column(url, kind, low, high):
    query(url, EVENTS.format(kind, f"(1, '{low}')"))
    poller = Poller(Database("events", url=url, cursor="t"))
    poller.read()
    query(url, f"insert into events values (2, '{high}')")
    assert poller.ids() == [1, 2]
    query(url, f"insert into events values (3, '{high}')")
    assert poller.ids() == [2, 3]


def test_a_backfill_reads_its_interval(url):
    query(url, EVENTS.format("date", "(1, '2020-01-01'), (2, '2020-01-02'), (3, '2020-01-03'), (4, null)"))
    start = datetime(2020, 1, 1, 12, tzinfo=UTC)
    assert Poller(Database("events", url=url, cursor="t")).ids(run=backfill(start, start + timedelta(1))) == [2]


def test_a_read_with_no_time_left_arrives_in_parts(url, monkeypatch):
    monkeypatch.setattr(postgres, "BLOCK_BYTES", 500)
    values = "select n, timestamptz '2020-01-01' + nullif(n * 7 % 20, 0) * interval '1h' from generate_series(1, 100) n"
    query(url, f"create table events (id int primary key, t timestamptz); insert into events {values}")
    poller = Poller(Database("events", url=url, cursor="t"))
    ids, runs = poller.ids_in_parts()
    assert (ids, runs > 3, set(poller.state)) == (set(range(1, 101)), True, {"format", "mark"})


def test_it_cannot_write(url, tmp_path):
    query(url, "create sequence s")
    with pytest.raises(CronloadError, match="must only read"):
        Poller(Database(query="select nextval('s')", url=url)).read()
    with pytest.raises(CronloadError, match="does not exist"):
        Database("t", url=f"sqlite:///{tmp_path}/typo.db").probe()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "evnts"}, "no table or view 'evnts'"),
        ({"table": "events", "cursor": "tt"}, "no column 'tt'"),
        ({"table": "events", "key": "idd"}, "Did you mean 'id'"),
        ({"query": "select nope from events"}, '"nope" does not exist'),
        ({"query": "select id, t as id from events"}, "Two columns"),
        ({"query": "select t::int from events"}, "does not fit"),
        ({"table": "events", "query": "select 1"}, "either"),
        ({"table": "select * from events"}, "query="),
    ],
)
def test_mistakes_are_named_and_no_row_is_quoted(url, options, message):
    query(url, EVENTS.format("text", "(1, 'marker@example.com')"))
    with pytest.raises(CronloadError, match=message) as caught:
        Poller(Database(url=url, **options)).read()
    assert "marker" not in str(caught.value)


def test_a_connection_lost_half_way_is_no_short_read(url):
    sql = "select n, n = 90000 and pg_terminate_backend(pg_backend_pid()) from generate_series(1, 900000) n"
    with pytest.raises(Transient):
        Poller(Database(query=sql, url=url)).read()
    assert Poller(Database(query="select 1 as id", url=url)).ids() == [1]


def test_an_abandoned_read_stops_its_statement(url):
    items = Database(query="select generate_series(1, 2000000000) as endless", url=url).read(context())
    next(items), next(items)
    items.close()
    running = "select from pg_stat_activity where query like 'copy%endless%'"
    servers.wait_until(lambda: not query(url, running), 10)


def test_a_poll_that_finds_nothing_loads_neither_arrow_nor_sqlalchemy(url):
    query(url, EVENTS.format("int", "(1, 1)"))
    code = f"""if True:
        import sys, types
        from cronload.core.contracts import ReadContext
        from cronload.sources.database import Database
        run, state = types.SimpleNamespace(backfill=False), {{"format": 1, "mark": "2"}}
        items = list(Database("events", url={url!r}, cursor="t").read(ReadContext(run, state, *[None] * 5)))
        assert items[-1].state == state and not {{"pyarrow", "sqlalchemy"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_through_pgbouncer_in_transaction_mode(url):
    query(url, EVENTS.format("interval", "(1, '1 day')"))
    port, parts = servers.free_port(), urlsplit(url)
    with servers.data_folder() as folder:
        (folder / "users").write_text(f'"loader" "{servers.PASSWORD}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={parts.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\npool_mode = transaction\ndefault_pool_size = 1\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
        )
        with servers.serving([servers.program("pgbouncer"), folder / "ini"], port):
            pooled = url.replace(str(parts.port), str(port))
            poller = Poller(Database("events", url=pooled, cursor="id"))
            assert poller.read() == poller.read() == [{"id": 1, "t": "P1D"}]
            assert query(pooled, "select t::text, current_setting('transaction_read_only') from events") == [
                ("1 day", "off")
            ]


def test_sqlite_columns_are_typed_by_what_they_hold(tmp_path):
    url = sqlite(
        tmp_path / "s.db",
        """create table t (i int, mixed int, s text, at timestamp, b boolean, n numeric, j json, x blob, r real, u);
        insert into t values (9007199254740993, 1, '2030-01-01', '2030-01-01 10:00:00', 1, 2.5, '[1]', x'00', 0.1, 1),
            (null, 'two', '007', '2030-01-01T11:00:00', 0, 3, '{}', null, 2, 2.5)""",
    )
    poller = Poller(Database(query="select * from t", url=url))
    first, second = (list(row.values()) for row in poller.read())
    assert first == [2**53 + 1, "1", "2030-01-01", datetime(2030, 1, 1, 10), True, Decimal("2.5"), [1], b"\0", 0.1, 1]
    assert second == [None, "two", "007", datetime(2030, 1, 1, 11), False, 3, {}, None, 2, 2.5]
    assert " ".join(poller.types.values()) == "integer text text timestamp boolean decimal(1) json binary float float"


@pytest.mark.parametrize("kind", ["datetime", "text", ""])
def test_sqlite_times_with_offsets_are_compared_as_instants(tmp_path, kind):
    url = sqlite(
        tmp_path / "s.db", EVENTS.format(kind, "(0, '2019-01-01T00:00:00Z'), (1, '2020-01-02T01:00:00+14:00')")
    )
    poller = Poller(Database("events", url=url, cursor="t"))
    assert (poller.ids(), poller.traits.key) == ([0, 1], ("id",))
    sqlite(tmp_path / "s.db", "insert into events values (2, '2020-01-01 00:00:00-12:00'), (3, ''), (4, null)")
    assert poller.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["int", "text", ""])
def test_sqlite_numbers_are_compared_as_numbers(tmp_path, kind):
    poller = Poller(
        Database("events", url=sqlite(tmp_path / "s.db", EVENTS.format(kind, "(0, 8), (1, 9)")), cursor="t")
    )
    poller.read()
    sqlite(tmp_path / "s.db", "insert into events values (2, 10), (3, '11')")
    assert poller.ids() == [1, 2, 3]


def test_duckdb(tmp_path):
    with duckdb.connect(tmp_path / "s.duckdb") as connection:
        connection.execute(EVENTS.format("timestamptz", "(1, '2020-01-01 00:00:00Z'), (2, '2020-01-02 00:00:00+02')"))
    sql = "select *, [id] as l, (2::hugeint << 125) as h, 'infinity'::date as d from events"
    poller = Poller(Database(query=sql, url=f"duckdb:///{tmp_path}/s.duckdb", cursor="t"))
    assert poller.ids() == [1, 2]
    assert poller.read() == [{"id": 2, "t": datetime(2020, 1, 1, 22, tzinfo=UTC), "l": [2], "h": 2**126, "d": None}]


@pytest.mark.parametrize("scheme", ["other", "redshift"])
def test_other_databases_with_postgres_standing_in(url, scheme):
    registry.register("other", "sqlalchemy.dialects.postgresql.psycopg2", "PGDialect_psycopg2")
    query(url, EVENTS.format("timestamptz", "(1, '2020-01-01 00:00Z'), (2, '2020-01-02 00:00Z')"))
    sql = "select *, 0.10::numeric as n, '2030-01-01'::text as s, '5% :a' as \"p%\" from events"
    poller = Poller(Database(query=sql, url=url.replace("postgresql", scheme), cursor="t"))
    assert poller.ids() == [1, 2]
    row = {"id": 2, "t": datetime(2020, 1, 2, tzinfo=UTC), "n": Decimal("0.1"), "s": "2030-01-01", "p%": "5% :a"}
    assert poller.read() == [row]
    assert Poller(Database("events", url=url.replace("postgresql", scheme))).ids() == [1, 2]


@pytest.mark.parametrize(("scheme", "message"), [("nosuch", "no dialect"), ("mssql+pymssql", "driver pymssql")])
def test_a_missing_dialect_or_driver_is_named(scheme, message):
    with pytest.raises(CronloadError, match=message):
        Database("t", url=f"{scheme}://u:p@127.0.0.1:{servers.free_port()}/d").probe()
