import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote

import psycopg2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cronload import destinations
from cronload.core.errors import CronloadError, Transient
from cronload.core.secrets import secret
from cronload.warehouse import cursors
from cronload.warehouse.address import parse, reach, why_unreachable
from cronload.warehouse.connect import connect, is_configured, libpq_environment
from cronload.warehouse.models import build_model
from tests.support.servers import PASSWORD, data_folder, free_port, program, query, serving, wait_until
from tests.warehouse.conftest import Warehouse, on


def backend(url):
    with connect(url) as db:
        return db.query("select pg_backend_pid()")[0][0]


@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["postgres", "postgresql", "postgresql+psycopg2"]))
def test_an_escaped_password_is_read_back(password, scheme):
    address = parse(f"{scheme}://me:{quote(password, safe='')}@host:6543/db?sslmode=require")
    assert (address.dialect, address.password, address.libpq()["sslmode"]) == ("postgres", password, "require")


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgres://me:left@marker@host/db", "unescaped @"),
        *((f"postgres://me:{p}@host/db", "unescaped") for p in ("a#marker", "12/marker", "[marker]", "a@b?marker")),
        ("oracle://me:marker@host/db", "oracle:// is not supported.*duckdb"),
        ("marker", "not a database URL"),
        ("sqlite://", "keep nothing"),
    ],
)
def test_a_bad_url_is_explained_without_being_quoted(url, said):
    with pytest.raises(CronloadError, match=said) as raised:
        parse(url)
    assert "marker" not in str(raised.value) + raised.value.private


def test_failures_to_connect_name_their_cause(postgres):
    causes = {
        postgres.url().replace(PASSWORD, "wrong-marker"): "user name or password",
        postgres.url("marker"): "no database of that name",
        postgres.url() + "?marker=1": "option that is not accepted",
        postgres.url() + "?sslmode=require": "No secure connection",
        postgres.url().replace(str(postgres.port), str(free_port())): "could not be reached",
    }
    for url, said in causes.items():
        with pytest.raises(CronloadError, match=said) as raised:
            destinations.Database("t", mode="append", url=url).probe()
        assert "marker" not in str(raised.value).lower()
        assert isinstance(raised.value, Transient) == ("reached" in said)
    supabase = parse("postgres://postgres:x@db.abcdef.supabase.co/postgres")
    assert "IPv6" in str(why_unreachable(supabase, "connection failed: Network is unreachable"))


@on("mariadb")
def test_mysql_explains_a_wrong_password_and_insists_on_tls_when_asked(warehouse):
    for url, said in [
        (warehouse.url.replace("Marker", "x"), "password"),
        (warehouse.url + "?ssl-mode=REQUIRED", "secure"),
    ]:
        with pytest.raises(CronloadError, match=said):
            destinations.Database("t", mode="append", url=url).probe()


def test_a_sleeping_server_is_tried_again():
    answers = ["the database system is starting up", "Connection refused"]

    def attempt():
        if answers:
            raise psycopg2.OperationalError(answers.pop())
        return "awake"

    assert reach(parse("postgres://host/db"), attempt, psycopg2.Error) == "awake"


def test_the_default_database(monkeypatch, tmp_path, postgres):
    monkeypatch.chdir(tmp_path)
    with connect() as db:
        assert (cursors.read(db, "p", "l"), cursors.every(db), is_configured()) == (None, [], False)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with pytest.raises(CronloadError, match="secret DATABASE_URL is not set"):
        parse()
    parts = {"USER": "loader", "PASS": PASSWORD, "HOST": "127.0.0.1", "PORT": postgres.port, "NAME": "postgres"}
    for name, value in parts.items():
        monkeypatch.setenv(f"DB_{name}", str(value))
    assert backend(None)
    assert sorted(libpq_environment().values()) == sorted(map(str, parts.values()))


def test_a_connection_stays_warm_is_renewed_and_is_not_shared_with_a_child(pg):
    first = backend(pg.url)
    if not (child := os.fork()):
        os._exit(backend(pg.url) == first)
    assert os.waitpid(child, 0)[1] == 0
    assert backend(pg.url) == first
    query(pg.url, "select pg_terminate_backend(%s)", first)
    wait_until(lambda: not query(pg.url, "select 1 from pg_stat_activity where pid = %s", first))
    assert backend(pg.url) != first


def test_a_lost_connection_is_worth_another_try(pg):
    pg.load([{"id": 1}])
    with pytest.raises(Transient, match="was lost"), connect(pg.url) as db, db.transaction():
        db.execute("delete from t")
        db.query("select pg_terminate_backend(pg_backend_pid())")
    assert pg.rows() == [(1,)]


def test_cursors_are_compared_and_set(warehouse):
    one, two = {"revision": "1", "n": Decimal("0.10000000000000000001"), "s": "\0'%s?\\"}, {"revision": "2"}
    with connect(warehouse.url) as db:
        cursors.save(db, "p", "l", None, one)
        cursors.save(db, "p", "L", None, two)
        assert cursors.read(db, "p", "l") == one
        for stale in (None, two):
            with pytest.raises(CronloadError, match="Another run"):
                cursors.save(db, "p", "l", stale, two)
        cursors.save(db, "p", "l", one, None)
        [(*found, at)] = cursors.every(db)
    assert found == ["p", "L", two]
    assert abs(datetime.now(UTC) - at) < timedelta(minutes=5)


def test_a_newer_format_is_refused(pg):
    pg.load([{"id": 1}])
    pg.run("comment on table cronload.cursors is 'Made by cronload, format 99'")
    with pytest.raises(CronloadError, match="newer cronload"):
        pg.cursor()


@on("postgres", "sqlite", "mariadb")
def test_of_overlapping_first_runs_exactly_one_loads(warehouse):
    together = threading.Barrier(3)

    def run(_):
        together.wait()
        try:
            return Warehouse(warehouse.dialect, warehouse.url).load([{"id": 1}], expected=None).rows
        except CronloadError as error:
            assert "Another" in str(error)
            return 0

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run, range(3))) == 1
    assert warehouse.rows() == [(1,)]


@pytest.mark.parametrize(
    ("right", "place"), [("database {}", "cronload.cursors"), ("schema public", "_cronload_cursors")]
)
def test_a_user_called_cronload_with_few_rights(pg, right, place):
    name = pg.url.rpartition("/")[2]
    if not pg.query("select 1 from pg_roles where rolname = 'cronload'"):
        pg.run(f"create role cronload login password '{PASSWORD}'")
    pg.run(f"revoke create on database {name} from cronload", "grant all on schema public to cronload")
    pg.run(f"grant create on {right.format(name)} to cronload")
    for attempt in (1, 2):  # the second connection finds our schema in its search path
        url = pg.url.replace("loader", "cronload") + f"?application_name={len(place)}-{attempt}"
        Warehouse("postgres", url).load([{"id": 1}])
    assert (pg.rows(), pg.query(f"select count(*) from {place}")) == ([(1,), (1,)], [(1,)])


@pytest.mark.slow
def test_through_pgbouncer_in_transaction_mode(postgres, pg):
    port = free_port()
    with data_folder() as folder:
        (folder / "users").write_text(f'"loader" "{PASSWORD}"')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\nserver_reset_query = discard all\nserver_reset_query_always = 1\n"
        )
        with serving([program("pgbouncer"), folder / "ini"], port):
            pooled = Warehouse("postgres", pg.url.replace(f":{postgres.port}/", f":{port}/"))
            for v in (1, Decimal("2.5"), 3):
                pooled.load([{"id": 1, "v": v}] * 2, "merge", key="id")
                build_model("m", "select v from t", url=pooled.url)
    assert pg.query("select * from m") == [(3,)]


def test_a_load_with_no_rows_imports_nothing_heavy(tmp_path):
    script = """if True:
        import sys
        from cronload import destinations
        from cronload.core.contracts import Load, Run
        writer = destinations.Database("t", mode="append").open(Load("t", Run("r", "p", *[None] * 4), None))
        writer.cursor(), writer.target(), writer.commit({"revision": "r"}), writer.close()
        assert not {"pyarrow", "sqlalchemy", "duckdb", "psycopg2"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs a mode.*append, replace, merge, history, snapshot"),
        ({"mode": "upsert"}, "Use one of"),
        ({"mode": "append", "delete_missing": True}, "work by key"),
        ({"mode": "merge", "key": 1}, "column names"),
        ({"mode": "merge", "url": "mssql://host/db"}, "not supported"),
    ],
)
def test_options_are_checked_when_declared(options, said):
    with pytest.raises(CronloadError, match=said):
        destinations.Database("t", **options)


def test_what_a_declaration_tells_the_engine():
    default, other = (destinations.Database("s.t", mode="append", url=url) for url in (None, secret("OTHER")))
    assert (default.secrets(), other.secrets(), other.rejects().label()) == (["DATABASE_URL"], ["OTHER"], "s.t_rejects")
    assert default.lane() == destinations.Database("u", mode="append", url="warehouse.db").lane()
