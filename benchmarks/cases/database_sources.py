"""A million orders from PostgreSQL, MariaDB, SQLite, DuckDB and MongoDB into an empty PostgreSQL table."""

import csv
import sqlite3
from contextlib import closing

import duckdb
import psycopg2
import pyarrow as pa

from benchmarks import orders
from benchmarks.harness import DLT, DLT_DUCKDB, Bench, case
from tests.support import mariadb
from tests.support.mongo import mongo_server
from tests.support.servers import query

PIPELINE = """
    rows = pipeline.extract("orders", sources.{}("orders", url=secret("SOURCE_URL")))
    rows.load(destinations.Database("orders", mode="replace"))
"""
PEERS = {
    "connectorx": ("dlt, ConnectorX", DLT),
    "duckdb": ("dlt[duckdb]", DLT_DUCKDB),
    "dicts": ("dlt, documents", DLT),
    "pymongoarrow": ("dlt+pymongoarrow", (*DLT, "pymongoarrow")),
}


def _race(bench: Bench, title: str, source: str, url: str, extras: str, peers: list[str], target: float) -> None:
    options = bench.into_postgres(orders.SUMMARY.format("orders"), SOURCE_URL=url)
    copy = [url, options["env"]["DATABASE_URL"], "--table=orders"] if source == "Database" else ()
    ours = bench.ours(PIPELINE.format(source), extras=extras, copy=copy, **options)
    bench.race(
        title, ours, *(bench.peer(*PEERS[how], "dlt_database.py", how, **options) for how in peers), target=target
    )


@case
def postgres_source(bench: Bench) -> None:
    count, url = bench.rows(1_000_000), bench.postgres.new_database()
    query(url, f"create table orders ({orders.COLUMNS})")
    with closing(psycopg2.connect(url)) as connection, connection, orders.file(bench, "csv", count).open() as file:
        connection.cursor().copy_expert("copy orders from stdin (format csv, header)", file)
    query(url, "vacuum analyze orders")
    _race(bench, f"{count:,} rows, PostgreSQL to PostgreSQL", "Database", url, "", ["connectorx"], 2.5)


@case
def mariadb_source(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    with mariadb.mariadb_server("--innodb-buffer-pool-size=512M") as server:
        url, path = server.new_database(), str(orders.file(bench, "csv", count))
        mariadb.query(url, f"create table orders ({orders.COLUMNS.replace('timestamptz', 'datetime')})")
        mariadb.query(url, "load data local infile %s into table orders fields terminated by ',' ignore 1 lines", path)
        _race(bench, f"{count:,} rows, MariaDB to PostgreSQL", "Database", url, "mysql", ["connectorx"], 2)


@case
def sqlite_source(bench: Bench) -> None:
    def make(path) -> None:
        with closing(sqlite3.connect(path)) as db, db, orders.file(bench, "csv", count).open() as file:
            columns = orders.COLUMNS.replace("numeric(12,2)", "real").replace("timestamptz", "text")
            db.execute(f"create table orders ({columns})")
            db.executemany(
                f"insert into orders values ({', '.join('?' * len(next(csv.reader(file))))})", csv.reader(file)
            )

    count = bench.rows(1_000_000)
    url = f"sqlite:///{bench.input(f'orders-{count}.db', make)}"
    _race(bench, f"{count:,} rows, SQLite to PostgreSQL", "Database", url, "", ["connectorx"], 2)


@case
def duckdb_source(bench: Bench) -> None:
    def make(path) -> None:
        with duckdb.connect(path) as db:
            db.execute(f"create table orders as from '{source}'")

    source = orders.parquet(bench, count := bench.rows(1_000_000))
    url = f"duckdb:///{bench.input(f'orders-{count}.duckdb', make)}"
    _race(bench, f"{count:,} rows, DuckDB to PostgreSQL", "Database", url, "", ["duckdb"], 2)


@case
def mongo_source(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    table = orders.table(bench, count)
    # BSON has no date without a time, and no decimal of a fixed scale.
    for name, kind in {"ordered_on": pa.timestamp("ms"), "amount": pa.float64()}.items():
        table = table.set_column(table.schema.get_field_index(name), name, table[name].cast("string").cast(kind))
    with mongo_server() as server:
        url, database = server.new_database()
        for batch in table.to_batches(20_000):
            database.orders.insert_many(batch.to_pylist())
        _race(bench, f"{count:,} documents, MongoDB to PostgreSQL", "Mongo", url, "mongo", ["dicts", "pymongoarrow"], 5)
