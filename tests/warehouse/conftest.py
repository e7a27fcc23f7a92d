import dataclasses
import itertools
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from cronload import destinations
from cronload.core.contracts import Load, Notes, Rows
from cronload.warehouse.connect import connect
from tests.support.mariadb import mariadb_server
from tests.support.parts import a_run, rows
from tests.support.servers import query
from tests.warehouse.redshift import stand_in

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("mariadb", "duckdb", "redshift")]


class Warehouse:
    """Loads into one table, a day apart, as the engine would."""

    def __init__(self, dialect, url, table="t"):
        self.dialect, self.url, self.table, self.days = dialect, url, table, itertools.count()

    def open(self, mode="append", at=None, **options):
        fields = {field.name: options.pop(field.name) for field in dataclasses.fields(Load) if field.name in options}
        destination = destinations.Database(self.table, mode=mode, url=self.url, **options)
        self.notes = Notes()
        run = a_run(at or datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=next(self.days)))
        return closing(destination.open(Load(self.table, run, self.notes, **{"expected": self.cursor()} | fields)))

    def load(self, records, mode="append", **options):
        with self.open(mode, **options) as writer:
            written = writer.write(records if isinstance(records, Rows) else rows(records))
            writer.commit({"revision": uuid.uuid4().hex})
        return written

    def cursor(self):
        load = Load(self.table, a_run(), Notes())
        with closing(destinations.Database(self.table, mode="append", url=self.url).open(load)) as writer:
            return writer.cursor()

    def target(self):
        with self.open() as writer:
            return writer.target()

    def run(self, *statements):
        with connect(self.url) as db:
            for statement in statements:
                db.execute(statement)

    def query(self, sql):
        with connect(self.url) as db:
            return db.query(sql)

    def rows(self, columns="*", where="1 = 1"):
        return sorted(self.query(f"select {columns} from {self.table} where {where}"), key=repr)

    def described(self):
        with connect(self.url) as db:
            return db.describe(self.table)


@pytest.fixture(scope="session")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture(scope="session")
def shared_database(postgres):
    return postgres.new_database()


@pytest.fixture
def pg(shared_database):
    """Emptying a database is much quicker than making one."""
    query(shared_database, "drop schema if exists public, cronload, other cascade; create schema public")
    return Warehouse("postgres", shared_database)


@pytest.fixture
def lite(tmp_path):
    return Warehouse("sqlite", f"sqlite:///{tmp_path}/w.db")


@pytest.fixture(params=["postgres", "sqlite", *SLOW])
def warehouse(request, tmp_path, monkeypatch):
    dialect, fixture = request.param, request.getfixturevalue
    if dialect == "mariadb":
        return Warehouse(dialect, fixture("mariadb").new_database())
    if dialect == "redshift":
        return Warehouse(dialect, stand_in(fixture("pg").url, monkeypatch))
    if dialect == "duckdb":
        return Warehouse(dialect, f"duckdb:///{tmp_path}/w.duckdb")
    return fixture("pg" if dialect == "postgres" else "lite")


def on(*dialects):
    """Run a test on these dialects alone."""
    chosen = [name for name in ("postgres", "sqlite") if name in dialects] + [
        p for p in SLOW if p.values[0] in dialects
    ]
    return pytest.mark.parametrize("warehouse", chosen, indirect=True)
