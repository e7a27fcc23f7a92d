"""`run --follow`: the lag from a row's arrival to its commit, and memory over many rounds."""

import json
import os
import random
import statistics
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

import psycopg2

from benchmarks.harness import NO_TELEMETRY, WORK, Bench, Side, case, megabytes
from tests.support.github import github_server
from tests.support.servers import query
from tests.support.web import serve

LOAD = ".load(destinations.Database('t', mode='merge', key='{}'))"


@contextmanager
def following(side: Side, every: str):
    env = {"PATH": os.environ["PATH"], "HOME": str(side.folder)} | NO_TELEMETRY | side.env
    command = [*side.commands[0], "--follow", "--every", every]
    with subprocess.Popen(command, cwd=side.folder, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def lag(bench: Bench, name: str, source: str, key: str, arrive, env=(), extras="", rows=150) -> None:
    """`arrive()` adds one row to the source and returns its key."""
    url, arrived, seen, chance = bench.postgres.new_database(), {}, {}, random.Random(1)
    side = bench.ours(
        f"pipeline.extract('t', {source}){LOAD.format(key)}", extras=extras, env={"DATABASE_URL": url, **dict(env)}
    )

    def watch(until) -> None:
        with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
            connection.autocommit, deadline = True, time.monotonic() + 600
            while not until():
                assert time.monotonic() < deadline, f"{name}: a row never came"
                with suppress(psycopg2.errors.UndefinedTable):
                    cursor.execute(f"select {key} from t")
                    seen.update({found: time.monotonic() for (found,) in cursor.fetchall() if found not in seen})
                time.sleep(0.01)

    def produce() -> None:
        for _ in range(rows):
            time.sleep(chance.uniform(0, 0.4))
            arrived[arrive()] = time.monotonic()

    arrive()
    with following(side, "1s"):
        watch(lambda: seen)
        threading.Thread(target=produce, daemon=True).start()
        watch(lambda: len(seen) > rows)
    lags = [seen[key] - at for key, at in arrived.items()]
    p95 = statistics.quantiles(lags, n=20)[-1]
    print(
        f"  {name:<32}median {statistics.median(lags):5.2f} s   p95 {p95:5.2f} s   most {max(lags):5.2f} s", flush=True
    )


class Api:
    def __init__(self) -> None:
        self.rows = []

    def arrive(self) -> int:
        self.rows.append({"id": len(self.rows), "at": datetime.now(UTC).isoformat(), "text": "x" * 100})
        return len(self.rows) - 1


@case
def follow_lag(bench: Bench) -> None:
    print("\nFrom arrival to commit, at --every 1s (target: p95 under 1.3 s)")
    api = Api()
    with serve(lambda request: api.rows) as server:
        lag(
            bench,
            "Rest",
            f"sources.Rest('{server.url}', key='id', cursor='at', cursor_param='since')",
            "id",
            api.arrive,
        )

    source = bench.postgres.new_database()
    query(source, "create table t (id serial primary key, at timestamptz default now())")
    insert = "insert into t default values returning id"
    lag(
        bench,
        "Database",
        f"sources.Database('t', url='{source}', cursor='at')",
        "id",
        lambda: query(source, insert)[0][0],
    )

    with github_server("a-token-for-the-stand-in") as github:
        lag(bench, "GitHub", "sources.GitHub('acme/widgets', 'commits')", "sha", github.repository().commit, github.env)

    with github_server("a-token-for-the-stand-in") as github:
        config = {"credentials": {"personal_access_token": "${GITHUB_TOKEN}"}, "repositories": ["acme/widgets"]}
        connector = {"docker_image": "airbyte/source-github:2.7.1", "run_with": "pypi"}
        connection = bench.folder("connection") / "github.yaml"
        connection.write_text(json.dumps({"source": connector | {"config": config | {"api_url": github.url}}}))
        env = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "UV_", "SSL_"))}
        env |= github.env | {"CRONLOAD_CACHE": str(WORK / "cache")}
        source = f"sources.Airbyte('{connection}', 'commits')"
        lag(bench, "Airbyte's GitHub connector", source, "sha", github.repository().commit, env, "connectors")


@case
def follow_memory(bench: Bench) -> None:
    api, rounds = Api(), bench.rows(5000)

    def answer(request):
        api.arrive()
        return api.rows[-5:]

    with serve(answer) as server:
        rows = f"pipeline.extract('t', sources.Rest('{server.url}', key='id', cursor='at')).filter('id >= 0')"
        body = f"rows = {rows}\nrows{LOAD.format('id')}\nrows.load(destinations.Files('lake'))"
        side = bench.ours(body, env={"DATABASE_URL": (url := bench.postgres.new_database())})
        print("\nFollowing, with a new row in each round, to PostgreSQL and Parquet (target: flat)")
        with following(side, "0s") as process:
            for mark in (rounds // 10, rounds // 2, rounds):
                while len(api.rows) < mark:
                    assert process.poll() is None
                    time.sleep(0.05)
                files = len(list(side.folder.glob("lake/*.parquet")))
                print(f"  after {mark:>5,} rounds {megabytes(process.pid):6} MB {files:4} files", flush=True)
        print(f"  rows of history: {query(url, 'select count(*) from cronload.runs')[0][0]}")
