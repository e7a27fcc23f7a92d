from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from cronload.core.errors import CronloadError, Transient
from cronload.sources.database import Database, mysql
from tests.sources.polling import Poller, context
from tests.support.mariadb import PASSWORD, mariadb_server, query

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with mariadb_server("--default-time-zone=+13:00 --max-allowed-packet=128M --sql-mode=ALLOW_INVALID_DATES") as found:
        yield found


@pytest.fixture
def url(server):
    return server.new_database()


VALUES = [
    ("bigint", "-9223372036854775808", "integer", -(2**63)),
    ("bigint unsigned", "18446744073709551615", "decimal(0)", 2**64 - 1),
    ("int(5) zerofill", "42", "integer", 42),
    ("boolean", "2", "integer", 2),
    ("bit(3)", "5", "integer", 5),
    ("year", "2030", "integer", 2030),
    ("decimal(12,2)", "-5", "decimal(2)", -5),
    ("decimal(65,30)", "1" * 35 + ".5", "number", Decimal("1" * 35 + ".5")),
    ("float", "0.1", "float", 0.1),
    ("float", "16777215", "float", 16777215),
    ("double", "0.30000000000000004", "float", 0.1 + 0.2),
    ("varchar(20)", "'2030-01-01'", "text", "2030-01-01"),
    ("varchar(20) collate utf8mb4_bin", "'😀'", "text", "😀"),
    ("text character set latin1", "'é'", "text", "é"),
    ("text", "''", "text", ""),
    ("enum('a', 'b')", "'b'", "text", "b"),
    ("json", """'{"k": [1]}'""", "json", {"k": [1]}),
    ("varbinary(9)", "x'fffefb00'", "binary", b"\xff\xfe\xfb\0"),
    ("date", "'2030-06-01'", "date", date(2030, 6, 1)),
    ("datetime(6)", "'2030-06-01 12:00:00.000001'", "timestamp", datetime(2030, 6, 1, 12, 0, 0, 1)),
    ("timestamp null", "'2030-06-01 13:00:00'", "timestamptz", datetime(2030, 6, 1, tzinfo=UTC)),
    ("time(1)", "'-838:59:00.5'", "interval", "PT-838H-59M-0.5S"),
]


def test_declared_types_are_kept(url):
    query(url, f"create table t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(VALUES))})")
    query(url, f"insert into t values ({', '.join(case[1] for case in VALUES)}), ({', '.join(['null'] * len(VALUES))})")
    poller = Poller(Database("t", url=url))
    full, nulls = poller.read()
    assert list(zip(poller.types.values(), full.values(), strict=True)) == [case[2:] for case in VALUES]
    assert set(nulls.values()) == {None}


def test_values_of_every_length_arrive_whole(url):
    # Around each way of writing a length, and around rows that fill one or two packets exactly.
    sizes = [0, 250, None, 251, 65535, 65536, 1, *range(2**24 - 8, 2**24 - 5), 2**24, 2**25 - 13, 3]
    query(url, "create table t (id int primary key, size int)")
    for place, size in enumerate(sizes):
        query(url, "insert into t values (%s, %s)", place, size)
    sql = "select repeat(x'fe', size) as b, 'z' as z from t"
    batches = list(Database(query=sql, url=url).read(context()))[1:]
    rows = (row for batch in batches for row in batch.to_pylist())
    assert all(row == {"b": None if n is None else b"\xfe" * n, "z": "z"} for row, n in zip(rows, sizes, strict=True))


def test_zero_dates_are_null_counted_and_read_on_every_run(url):
    query(url, "create table t (id int primary key, t datetime, d date)")
    days = ["2020-01-01", "0000-00-00", "2020-02-30", "2020-00-05", "0000-01-01", "2020-03-01"]
    for place, day in enumerate(days):
        query(url, "insert into t values (%s, %s, %s)", place, day, day)
    poller = Poller(Database("t", url=url, cursor="t"))
    assert [row["d"] for row in poller.read()] == [date(2020, 1, 1), None, None, None, None, date(2020, 3, 1)]
    assert (list(poller.notes.counted.values()), poller.traits.key) == ([4, 4], ("id",))
    assert {1, 5} <= set(poller.ids()) <= {1, 2, 3, 4, 5}


@pytest.mark.parametrize("kind", ["datetime", "timestamp null"])
def test_ties_late_rows_and_parts(url, kind, monkeypatch):
    monkeypatch.setattr(mysql, "BLOCK_BYTES", 1)
    query(url, f"create table t (id int primary key, t {kind}, pad text)")
    rows = "select seq, '2020-01-01' + interval seq * 7 mod 100 hour, repeat('x', 40000) from seq_1_to_100"
    query(url, f"insert into t {rows}")
    poller = Poller(Database("t", url=url, cursor="t"))
    ids, runs = poller.ids_in_parts()
    assert (ids, runs > 2) == (set(range(1, 101)), True)
    query(url, "insert into t (id, t) values (101, '2020-01-05 02:55'), (102, '2020-01-05 02:54'), (103, null)")
    assert poller.ids() == [57, 101, 103]


def test_failures_half_way_are_no_short_read(url):
    failing = "select seq, ~0 + (seq > 50000) as n from seq_1_to_60000"
    with pytest.raises(CronloadError, match="1690"):
        Poller(Database(query=failing, url=url)).read()
    items = Database(query="select seq as endless from seq_1_to_2000000000", url=url).read(context())
    next(items), next(items)
    ((thread,),) = query(url, "select id from information_schema.processlist where info like 'select q.`endless%'")
    query(url, f"kill {thread}")
    with pytest.raises(Transient):
        list(items)
    assert Poller(Database(query="select 1 as id", url=url)).ids() == [1]


def test_it_cannot_write_and_explains_a_wrong_password(url):
    query(url, "create sequence s")
    with pytest.raises(CronloadError, match="must only read"):
        Poller(Database(query="select nextval(s)", url=url)).read()
    with pytest.raises(CronloadError, match="user name or password"):
        Database("t", url=url.replace(PASSWORD, "wrong")).probe()


def test_to_postgres(url, pg_project):
    query(url, "create table t (id bigint unsigned primary key, took time, t timestamp)")
    query(url, "insert into t values (18446744073709551615, '-25:30:01', '2020-01-01 13:00')")
    pg_project.pipeline("""
        rows = pipeline.extract("t", sources.Database("t", url=secret("SHOP"), cursor="t"))
        rows.load(destinations.Database("t", mode="append"))""")
    pg_project.run(SHOP=url)
    pg_project.run(SHOP=url)
    assert pg_project.query("select id, took::text, t from t") == [
        (2**64 - 1, "-25:30:01", datetime(2020, 1, 1, tzinfo=UTC))
    ]
