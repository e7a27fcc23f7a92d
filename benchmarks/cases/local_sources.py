"""A Git repository, and the user's own function, into PostgreSQL."""

import random
import subprocess
from pathlib import Path

from benchmarks import orders
from benchmarks.harness import DLT, Bench, case

COMMITS_LOADED = """select count(*), sum(length(commit__message)), sum(length(parents::jsonb::text)), max(sha),
    max(commit__author__date) from commits"""
DICTS = """
import msgspec
def rows():
    with open("{}", "rb") as lines:
        yield from map(msgspec.json.decode, lines)
"""
ARROW = """
import pyarrow.parquet
def rows():
    return pyarrow.parquet.ParquetFile("{}").iter_batches(2**17)
"""


def _repository(count: int, path: Path) -> None:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(3000)]
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", path], check=True)
    with subprocess.Popen(["git", "-C", path, "fast-import", "--quiet"], stdin=subprocess.PIPE, text=True) as git:
        for number in range(count):
            name, message = chance.choice(words[:400]), " ".join(chance.choices(words, k=chance.choice([6, 6, 30])))
            who = f"{name} <{name}@people.example> {1_600_000_000 + 60 * number} +0000"
            git.stdin.write(f"commit refs/heads/main\ncommitter {who}\ndata {len(message)}\n{message}\n")


@case
def git_source(bench: Bench) -> None:
    count = bench.rows(100_000)
    path, options = (
        bench.input(f"commits-{count}.git", lambda path: _repository(count, path)),
        bench.into_postgres(COMMITS_LOADED),
    )
    load = 'load(destinations.Database("commits", mode="merge", key="sha"))'
    ours = bench.ours(f'pipeline.extract("commits", sources.Git("{path}")).{load}', **options)
    dlt = bench.peer("dlt", DLT, "dlt_api.py", "log", path, **options)
    bench.race(f"{count:,} commits from a Git repository, merged", ours, dlt, target=2)


@case
def python_source(bench: Bench) -> None:
    count, options = bench.rows(1_000_000), bench.into_postgres(orders.SUMMARY.format("orders"))
    for what, function, path, reader in (
        ("dicts", DICTS, orders.file(bench, "jsonl", count), "nested"),
        ("Arrow batches", ARROW, orders.parquet(bench, count), "parquet"),
    ):
        pipeline = f'{function.format(path)}pipeline.extract("orders", sources.Python(rows)).{orders.REPLACE}'
        dlt = bench.peer("dlt", DLT, "dlt_files.py", path, reader, **options)
        bench.race(f"{count:,} rows from a function, as {what}", bench.ours(pipeline, **options), dlt, target=2)
