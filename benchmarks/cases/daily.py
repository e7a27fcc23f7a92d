"""A small daily job as users have it: a new machine, and a database that is far away."""

import os
import shutil
import sys

from benchmarks import orders
from benchmarks.harness import DLT, EMPTY, Bench, case
from tests.support.relay import relay
from tests.support.servers import ROOT, query


def _body(path: object) -> str:
    return (
        f'pipeline.extract("o", sources.Files("{path}")).load(destinations.Database("orders", mode="merge", key="id"))'
    )


@case
def cold_install(bench: Bench) -> None:
    env = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    env["DATABASE_URL"] = bench.postgres.new_database()
    side = bench.ours(_body(orders.file(bench, "csv", 1000)), env=env)
    venv = side.folder / ".venv"
    install = [venv / "bin/pip", "install", "--quiet", "--no-cache-dir", "-r", ROOT / "requirements.txt"]
    scripts = [[venv / "bin/python", script] for _, script in side.other_ways.pop("scripts")]
    side.commands = [[sys._base_executable, "-m", "venv", venv], install, *scripts]
    side.before = lambda: shutil.rmtree(venv, ignore_errors=True)
    bench.race("A new environment with no cache, then 1,000 rows by the three scripts (target: well under 60 s)", side)


@case
def far_database(bench: Bench) -> None:
    path, url = orders.file(bench, "csv", count := bench.rows(1_000_000)), bench.postgres.new_database()
    far = bench.cleanup.enter_context(relay(url, round_trip=0.03)).url
    checks = {"before": lambda: query(url, EMPTY), "loaded": lambda: query(url, orders.SUMMARY.format("orders"))}
    ours = bench.ours(_body(path), copy=[path, far, "--table=orders", "--key=id"], env={"DATABASE_URL": far}, **checks)
    dlt = bench.peer("dlt", DLT, "dlt_csv_to_database.py", path, far, "upsert", **checks)
    bench.race(f"{count:,} rows merged into PostgreSQL, 30 ms away", ours, dlt, target=2)
