"""A merge into PostgreSQL, and plain loads into SQLite, DuckDB, MariaDB and a stand-in for Redshift."""

import sqlite3
from contextlib import closing

import duckdb

from benchmarks import orders
from benchmarks.harness import DLT, DLT_DUCKDB, PATHWAY, Bench, Side, case
from tests.support import mariadb
from tests.support.servers import query

SUMMARY = "select count(*), sum(customer_id), sum(quantity), sum(round(amount * 100)), sum(length(name)) from orders"


def pipeline(path, options: str) -> str:
    return f'pipeline.extract("orders", sources.Files("{path}")).load(destinations.Database("orders", {options}))'


def _replacing(bench: Bench, path, url: str, **options) -> Side:
    copy = [path, url, "--table=orders", "--mode=replace"]
    return bench.ours(pipeline(path, 'mode="replace"'), copy=copy, env={"DATABASE_URL": url}, **options)


@case
def merge(bench: Bench) -> None:
    count, server = bench.rows(1_000_000), bench.postgres
    old, new = (orders.file(bench, "csv", count, changed) for changed in (0, 0.1))

    def filled(make) -> Side:
        """Each side first loads the old rows its own way. Every timed run starts from a copy of that."""
        first, url = server.new_database(), server.new_database()
        template, name = (each.rpartition("/")[2] for each in (first, url))
        link = bench.folder(name) / "orders.csv"
        link.symlink_to(old)
        make(link, first).run()
        query(first, "vacuum analyze")
        link.unlink()
        link.symlink_to(new)

        def restore() -> None:
            for statement in (f"drop database {name}", f"create database {name} template {template}", "checkpoint"):
                query(server.url(), statement)

        side = make(link, url)
        side.before, side.loaded = restore, lambda: query(url, orders.SUMMARY.format("orders"))
        return side

    def dlt(how: str):
        return lambda path, url: bench.peer(f"dlt, {how}", DLT, "dlt_csv_to_database.py", path, url, how)

    def cronload(path, url: str) -> Side:
        copy = [path, url, "--table=orders", "--key=id"]
        return bench.ours(pipeline(path, 'mode="merge", key="id"'), copy=copy, env={"DATABASE_URL": url})

    ours = filled(cronload)
    peers = (filled(dlt(how)) for how in ("upsert", "delete-insert") if bench.wants(f"dlt, {how}"))
    bench.race(f"{count:,} rows merged into PostgreSQL, 10% changed", ours, *peers, target=2)


@case
def to_sqlite(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    path, file = orders.file(bench, "csv", count), bench.folder("sqlite") / "orders.db"

    def loaded():
        with closing(sqlite3.connect(file)) as connection:
            return connection.execute(SUMMARY).fetchall()

    checks = {"before": lambda: [each.unlink() for each in file.parent.iterdir()], "loaded": loaded}
    url, renamed = f"sqlite:///{file}", orders.for_pathway(bench, count)
    bench.race(
        f"{count:,} rows into SQLite",
        _replacing(bench, path, url, **checks),
        bench.peer("dlt+ADBC", (*DLT, "adbc-driver-sqlite"), "dlt_csv_to_database.py", path, url, "replace", **checks),
        bench.peer("Pathway", PATHWAY, "pathway_csv_to_database.py", renamed, file, **checks),
        target=2,
    )


@case
def to_mariadb(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    path, server = orders.file(bench, "csv", count), bench.cleanup.enter_context(mariadb.mariadb_server(settings=""))
    url = server.url("bench")

    def empty() -> None:
        for statement in ("drop database if exists bench", "create database bench character set utf8mb4"):
            mariadb.query(server.url(), statement)

    checks = {"before": empty, "loaded": lambda: [int(total) for total in mariadb.query(url, SUMMARY)[0]]}
    bench.race(
        f"{count:,} rows into MariaDB",
        _replacing(bench, path, url, extras="mysql", **checks),
        bench.peer("dlt", DLT, "dlt_csv_to_database.py", path, url, "replace", **checks),
        target=2,
    )


@case
def to_duckdb(bench: Bench) -> None:
    count = bench.rows(1_000_000)
    path, file = orders.file(bench, "csv", count), bench.folder("duckdb") / "warehouse.duckdb"

    def loaded():
        with duckdb.connect(file, read_only=True) as db:
            return [int(total) for total in db.execute(SUMMARY).fetchall()[0]]

    checks, url = {"before": lambda: file.unlink(missing_ok=True), "loaded": loaded}, f"duckdb:///{file}"
    dlt = bench.peer("dlt[duckdb]", DLT_DUCKDB, "dlt_csv_to_database.py", path, url, "replace", **checks)
    bench.race(f"{count:,} rows into DuckDB", _replacing(bench, path, url, **checks), dlt, target=2)


@case
def to_redshift(bench: Bench) -> None:
    """PostgreSQL stands in for it. With no bucket to stage files in, both sides send lists of values."""
    path, checks = (
        orders.file(bench, "csv", count := bench.rows(200_000)),
        bench.into_postgres(orders.SUMMARY.format("orders")),
    )
    url = checks.pop("env")["DATABASE_URL"].replace("postgresql:", "redshift:")
    dlt = bench.peer("dlt", DLT, "dlt_csv_to_database.py", path, url, "replace", **checks)
    bench.race(f"{count:,} rows into a stand-in for Redshift", _replacing(bench, path, url, **checks), dlt, target=2)
