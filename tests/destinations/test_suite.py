"""Every destination passes the suite that plugins get."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import duckdb
import psycopg2
import pytest

from cronload import destinations
from cronload.testing import DestinationSuite, Subject
from tests.destinations.readers import exact, from_disk, from_s3
from tests.support import mariadb
from tests.support.web import serve


def slow(*values, mark="slow"):
    return pytest.param(values, marks=getattr(pytest.mark, mark), id="-".join(values))


def quick(*values):
    return pytest.param(values, id="-".join(values))


class TestFolder(DestinationSuite):
    @pytest.fixture(
        params=[*(quick(f, "append") for f in ("parquet", "avro", "jsonl", "csv")), quick("csv", "replace")]
    )
    def subject(self, request, tmp_path):
        format, mode = request.param
        return Subject(destinations.Files("out", format=format, mode=mode), lambda: from_disk(tmp_path, format))


class TestSingleFile(DestinationSuite):
    @pytest.fixture(params=["parquet", "json"])
    def subject(self, request, tmp_path):
        file = destinations.Files(f"out/rows.{request.param}")
        return Subject(file, lambda: from_disk(tmp_path, request.param), keeps_cursor=False)


@pytest.mark.slow
class TestS3(DestinationSuite):
    @pytest.fixture(params=[("/a b+é", "parquet", None), ("", "jsonl", "replace"), ("/rows.avro", "avro", None)])
    def subject(self, request, s3):
        (name, format, mode), url = request.param, s3.new_url()
        files = destinations.Files(url + name, format=format, mode=mode)
        return Subject(files, lambda: from_s3(s3, url, format), keeps_cursor="." not in name)


@pytest.mark.slow
class TestKafka(DestinationSuite):
    @pytest.fixture
    def subject(self, kafka):
        topic = kafka.new_topic()
        destination = destinations.Kafka(kafka.brokers, topic=topic, key="id")
        return Subject(destination, lambda: [exact(message.value()) for message in kafka.read(topic)])


class TestLogstash(DestinationSuite):
    @pytest.fixture
    def subject(self):
        with serve(lambda request: "ok") as server:
            yield Subject(
                destinations.Logstash(server.url), lambda: [e for r in server.requests for e in exact(r.body)]
            )


class TestCallback(DestinationSuite):
    @pytest.fixture
    def subject(self):
        received = []
        return Subject(destinations.Callback(received.extend), lambda: received)


@pytest.fixture(scope="module")
def maria():
    with mariadb.mariadb_server() as server:
        yield server


DIALECTS = ("sqlite", "postgres", "duckdb", "mariadb")


class TestDatabase(DestinationSuite):
    @pytest.fixture(
        params=[
            *(slow(dialect, "append") for dialect in DIALECTS),
            *(slow(dialect, mode, mark="long") for dialect in DIALECTS for mode in ("replace", "merge")),
        ]
    )
    def subject(self, request):
        dialect, mode = request.param
        if dialect == "postgres":
            url, connect = request.getfixturevalue("database"), psycopg2.connect
        elif dialect == "mariadb":
            url, connect = request.getfixturevalue("maria").new_database(), mariadb.connect
        else:
            url, connect = f"test.{dialect}", {"sqlite": sqlite3.connect, "duckdb": duckdb.connect}[dialect]

        def read():
            with closing(connect(url)) as connection:
                cursor = connection.cursor()
                tables = (
                    "sqlite_master where name" if dialect == "sqlite" else "information_schema.tables where table_name"
                )
                cursor.execute(
                    f"select 1 from {tables} = 't'" + " and table_schema = database()" * (dialect == "mariadb")
                )
                if not cursor.fetchall():
                    return []
                cursor.execute("select columns(*)::text from t" if dialect == "duckdb" else "select * from t")
                rows = [
                    dict(zip((column[0] for column in cursor.description), row, strict=True))
                    for row in cursor.fetchall()
                ]
                if dialect == "duckdb" and "data" in rows[0]:
                    rows = [
                        row | {"data": data}
                        for row, (data,) in zip(rows, cursor.execute("select data from t").fetchall(), strict=True)
                    ]
                return rows

        return Subject(destinations.Database("t", mode=mode, key="id" if mode == "merge" else None, url=url), read)


@pytest.mark.parametrize(
    ("damage", "test"),
    [
        (lambda rows: [row | {"big": row["big"] and float(row["big"])} for row in rows], "test_values_arrive_exact"),
        (lambda rows: [row | {"wall": row["wall"] and row["wall"] + "Z"} for row in rows], "test_values_arrive_exact"),
        (lambda rows: rows + rows[-1:], "test_rows_that_are_read_again_are_held_once"),
        (lambda rows: rows[:-1], "test_every_batch_arrives"),
    ],
)
def test_the_suite_notices_damage(tmp_path, damage, test):
    sound = Subject(destinations.Files("out", format="jsonl"), lambda: from_disk(tmp_path, "jsonl"))
    with pytest.raises(AssertionError):
        getattr(DestinationSuite(), test)(replace(sound, read=lambda: damage(sound.read())))
