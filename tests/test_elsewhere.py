"""The same pipeline gives the same tables on Dask and under Airflow, and dbt runs after a load."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.peers import AIRFLOW, airflow_settings, environment
from tests.support.project import Project
from tests.support.servers import ROOT, free_port, listening, wait_until

pytestmark = pytest.mark.long
PIPELINE = """
    import os, pathlib, time

    def part(number):
        if number == 0 and os.path.exists("hold"):
            os.rename("hold", "held")
            pathlib.Path("held").write_text(pathlib.Path(f"/proc/{os.getppid()}/stat").read_text().split()[3])
            time.sleep(600)
        return [{"id": number * 1000 + n, "kind": n % 7, "price": f"{n}.50"} for n in range(1000)]

    parts = [pipeline.extract(f"part {n}", sources.Python(lambda n=n: part(n))) for n in range(6)]
    rows = pipeline.union(parts).cast(price="decimal")
    rows.load(destinations.Database("items", mode="merge", key="id"))
    rows.aggregate("kind", total="sum(price)").load(destinations.Database("totals", mode="replace"))
    pipeline.model("big", "select count(*) as n from items where price > 500")
"""


def tables(project):
    return [project.query(f"select * from {table} order by 1") for table in ("items", "totals", "big")]


@pytest.fixture
def expected(tmp_path, postgres):
    local = Project(tmp_path / "local", postgres.new_database())
    local.pipeline(PIPELINE)
    local.run()
    assert len(tables(local)[0]) == 6000
    return tables(local)


@contextlib.contextmanager
def dask(project, *arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [Path(sys.executable).parent / "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], env=project.env, **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_dask_cluster_that_loses_a_worker(pg_project, expected):
    project, port = pg_project, free_port()
    project.pipeline(PIPELINE)
    project.write("hold", "")
    address, held = f"tcp://127.0.0.1:{port}", project.folder / "held"
    with contextlib.ExitStack() as cluster:
        cluster.enter_context(dask(project, "scheduler", "--port", str(port)))
        wait_until(lambda: listening(port))
        options = ("worker", address, "--nthreads", "1", "--no-nanny")
        workers = {worker.pid: worker for worker in (cluster.enter_context(dask(project, *options)) for _ in range(2))}
        with project.start("run", "--executor", address) as run:
            workers[int(wait_until(lambda: held.exists() and held.read_text(), 120))].kill()
            output, _ = run.communicate(timeout=300)
    assert run.returncode == 0, output
    assert tables(project) == expected


def test_real_airflow(pg_project, expected, tmp_path):
    pg_project.pipeline(PIPELINE, "commits")
    airflow = environment("airflow", *AIRFLOW).parent / "airflow"
    env = pg_project.env | airflow_settings(tmp_path / "airflow", ROOT / "examples/airflow")
    env |= {"ETL_REPOSITORY": str(pg_project.folder), "ETL_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    for command in (["db", "migrate"], ["dags", "test", "commits"]):
        done = subprocess.run([airflow, *command], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert tables(pg_project) == expected


def test_dbt_after_a_load(pg_project):
    shutil.copytree(ROOT / "examples", pg_project.folder / "examples")
    dbt = environment("dbt", "dbt-postgres", "dbt-core==1.10.*").parent  # 1.12 downloads a program as it installs
    pg_project.run("examples/dbt_after_load.py", PATH=f"{dbt}{os.pathsep}{os.environ['PATH']}", DO_NOT_TRACK="1")
    assert pg_project.query("select country, revenue from analytics.revenue order by 1") == [("DE", 20), ("NO", 10.5)]
