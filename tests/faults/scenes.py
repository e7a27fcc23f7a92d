"""Each kind of destination, in all of its modes, and how to read it back without cronload."""

import json
import sqlite3
import textwrap
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import duckdb
import polars
import pyarrow.parquet

from tests.faults.model import COLUMNS
from tests.support import mariadb, servers
from tests.support.kafka import kafka_cluster
from tests.support.relay import relay
from tests.support.s3 import s3_server
from tests.support.web import serve

NAMES = COLUMNS.split(", ")
SOURCES = """
source = dict(url="sqlite:///source.db")
new = pipeline.extract("new", sources.Database("items", cursor="at", **source))
everything = pipeline.extract("everything", sources.Database("items", **source))
"""
MODES = """
def table(mode):
    return destinations.Database(f"t_{mode}", mode=mode, key="id" if mode in ("merge", "history") else None)
new.load(table("append"))
new.filter("status = 'paid'").load(table("merge"))
new.load(table("history"))
everything.load(table("replace"))
everything.load(table("snapshot"))
"""


@dataclass
class Scene:
    loads: str
    read: Callable[[], dict]  # rows by what the model calls their mode; "send" may hold repeats
    env: dict = field(default_factory=dict)
    relay: object = None
    server: object = None

    @property
    def pipeline(self):
        return f"pipeline = Pipeline(schedule='0 0 * * *')\n{SOURCES}{textwrap.dedent(self.loads)}"


def tables(query):
    def read():
        modes = ("append", "merge", "history", "replace", "snapshot")
        current = query(f"select {COLUMNS} from t_history where _valid_to is null")
        return {mode: query(f"select {COLUMNS} from t_{mode}") for mode in modes} | {"current": current}

    return read


def picked(dicts):
    return [[row[name] for name in NAMES] for row in dicts]


@contextmanager
def postgres(folder):
    with servers.postgres_server() as server, relay(url := server.new_database()) as between:
        yield Scene(MODES, tables(lambda sql: servers.query(url, sql)), {"DATABASE_URL": between.url}, between, server)


@contextmanager
def redshift(folder):
    """PostgreSQL stands in, with Redshift's string escapes and snapshot isolation."""
    settings = "-c fsync=off -c standard_conforming_strings=off -c 'default_transaction_isolation=repeatable read'"
    with servers.postgres_server(settings) as server, relay(url := server.new_database()) as between:
        env = {"DATABASE_URL": between.url.replace("postgresql:", "redshift:")}
        yield Scene(MODES, tables(lambda sql: servers.query(url, sql)), env, between)


@contextmanager
def mysql(folder):
    with mariadb.mariadb_server() as server, relay(url := server.new_database()) as between:
        yield Scene(MODES, tables(lambda sql: mariadb.query(url, sql)), {"DATABASE_URL": between.url}, between)


def _in_a_file(connect, path):
    def query(sql):
        with closing(connect(str(path))) as connection:
            return connection.execute(sql).fetchall()

    return tables(query)


@contextmanager
def sqlite(folder):
    yield Scene(MODES, _in_a_file(sqlite3.connect, folder / "warehouse.db"))


@contextmanager
def duck(folder):
    yield Scene(MODES, _in_a_file(duckdb.connect, folder / "w.duckdb"), {"DATABASE_URL": "duckdb:///w.duckdb"})


@contextmanager
def files(folder):
    def read():
        lines = [line for file in folder.glob("whole/**/*.jsonl") for line in file.read_bytes().splitlines()]
        return {
            "append": polars.read_parquet(folder / "log/*/*.parquet", hive_partitioning=True).select(NAMES).rows(),
            "replace": picked(map(json.loads, lines)),
            "current": polars.read_csv(folder / "one.csv", infer_schema=False).select(NAMES).rows(),
        }

    loads = """
        new.load(destinations.Files("log", partition_by="status"))
        everything.load(destinations.Files("whole", format="jsonl"))
        everything.load(destinations.Files("one.csv"))
    """
    yield Scene(loads, read)


@contextmanager
def s3(folder):
    def rows(name):
        return picked(pyarrow.parquet.read_table(f"lake/{name}", filesystem=server.files).to_pylist())

    with s3_server() as server:
        loads = "new.load(destinations.Files('s3://lake/log'))\neverything.load(destinations.Files('s3://lake/whole'))"
        yield Scene(loads, lambda: {"append": rows("log"), "replace": rows("whole")}, server.env)


@contextmanager
def streams(folder):
    def read():
        called = [json.loads(file.read_text()) for file in folder.glob("called-*.json")]
        return {
            "send to Kafka": picked(json.loads(message.value()) for message in cluster.read("items")),
            "send to Logstash": picked(row for events in posted for row in events),
            "send to a callback": picked(row for rows in called for row in rows),
        }

    def logstash(request):
        if len(request.body) == int(request.headers["Content-Length"]):
            posted.append(request.json())
        return "ok"

    posted = []
    with kafka_cluster() as cluster, serve(logstash) as server:
        loads = f"""
            import json, os, pathlib, uuid
            def keep(rows):
                name = f"called-{{uuid.uuid4()}}"
                pathlib.Path(name).write_text(json.dumps(rows, default=str))
                os.rename(name, name + ".json")
            new.load(destinations.Kafka("{cluster.brokers}", topic="items"))
            new.load(destinations.Logstash("{server.url}"))
            new.load(destinations.Callback(keep))
        """
        yield Scene(loads, read)
