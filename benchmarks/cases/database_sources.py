"""A million orders from PostgreSQL, MariaDB and MongoDB into an empty PostgreSQL table."""

import shutil
from contextlib import closing

import psycopg2
import pyarrow as pa

from benchmarks import orders
from benchmarks.harness import DLT, Bench, case
from tests.support import mariadb
from tests.support.mongo import mongo_server
from tests.support.servers import query

PIPELINE = """
    rows = pipeline.extract("orders", sources.{}("orders", url=secret("SOURCE_URL")))
    rows.load(destinations.Database("orders", mode="replace"))
"""
PEERS = {
    "connectorx": ("dlt, ConnectorX", DLT),
    "dicts": ("dlt, documents", DLT),
    "pymongoarrow": ("dlt+pymongoarrow", (*DLT, "pymongoarrow")),
}


def _race(bench: Bench, title: str, source: str, url: str, extras: str, peers: list[str], target: float) -> None:
    warehouse = bench.postgres.new_database()

    def empty() -> None:
        query(warehouse, "drop schema if exists public, cronload, dlt cascade; create schema public")
        query(warehouse, "checkpoint")

    def options(table: str) -> dict:
        return {"before": empty, "loaded": lambda: query(warehouse, orders.SUMMARY.format(table))}

    env = {"DATABASE_URL": warehouse, "SOURCE_URL": url}
    ours = bench.ours(PIPELINE.format(source), extras=extras, env=env, **options("orders"))
    others = [bench.peer(*PEERS[how], "dlt_database.py", how, url, warehouse, **options("dlt.orders")) for how in peers]
    for side in others:
        side.before = lambda home=side.folder: (empty(), shutil.rmtree(home / ".dlt", ignore_errors=True))
        side.env["DLT_DATA_DIR"] = str(side.folder / ".dlt")
    bench.race(title, ours, *others, target=target)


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
