"""Task graphs: the cost of scheduling, and the use of more than one core."""

import subprocess

from benchmarks.harness import PEERS, Bench, case
from tests.support.peers import AIRFLOW, airflow_settings

CHAINS = """
join = pipeline.task("join", lambda: None)
for n in range({chains}):
    pipeline.task(f"a{{n}}", lambda: None) >> pipeline.task(f"b{{n}}", lambda: None) >> join
"""
BRANCHES = """
for name in "ab":
    pipeline.task(name, lambda: sum(n * n for n in range({steps})))
"""


@case
def empty_tasks(bench: Bench) -> None:
    ours = bench.ours(CHAINS.format(chains=24), scripts=False)
    settings = airflow_settings(bench.folder("airflow-home"), PEERS / "airflow")
    airflow = bench.peer("Airflow dag.test()", AIRFLOW, "airflow/chains.py", env=settings)
    migrate = [airflow.commands[0][0], "-m", "airflow", "db", "migrate"]
    subprocess.run(migrate, env=settings, check=True, capture_output=True)
    bench.race("49 empty tasks, 24 chains joined", ours, airflow, target=20)


@case
def many_tasks(bench: Bench) -> None:
    sides = [bench.ours(CHAINS.format(chains=tasks // 2), scripts=False) for tasks in (500, 2500, 5000)]
    for side, tasks in zip(sides, (500, 2500, 5000), strict=True):
        side.name = f"cronload, {tasks:,} tasks"
    bench.race("Empty tasks (target: linear)", *sides)


@case
def parallel_tasks(bench: Bench) -> None:
    body = BRANCHES.format(steps=bench.rows(50_000_000))
    serial, parallel = bench.ours(body, scripts=False, env={"CRONLOAD_WORKERS": "1"}), bench.ours(body)
    serial.name = "cronload, one worker"
    bench.race("Two CPU-bound Python branches (target: under 0.65 of one worker's time)", serial, parallel)
