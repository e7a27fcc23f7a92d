"""How quickly each view of `cronload ui` answers over a long history."""

import re
import statistics
import time
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import Bench, case
from cronload.warehouse.connect import connect
from tests.report import sample
from tests.support.project import Project

VIEWS = {
    "all pipelines": "index.html",
    "one pipeline": "pipeline.orders.html",
    "one run": "run.orders.orders-3.html",
}


@case
def dashboard(bench: Bench) -> None:
    each = bench.rows(5000) // len(sample.NAMES)
    for name, url in (("SQLite", None), ("PostgreSQL", bench.postgres.new_database())):
        project = Project(bench.folder(f"dashboard-{name}"), url)
        with connect(url or str(project.folder / "warehouse.db")) as db, db.transaction():
            sample.fill(db, project.folder, runs=each)
        print(
            f"\nDashboard on {name}, {len(sample.NAMES)} pipelines, {each * len(sample.NAMES):,} runs (target 300 ms)"
        )
        with project.start("ui", "--port", "0") as server:
            try:
                origin = re.search(r"http://\S+", server.stdout.readline())[0]
                for view, path in VIEWS.items():
                    times = [milliseconds(origin + path) for _ in range(5 * bench.repeats)]
                    print(f"  {view:<32}{statistics.median(times):6.0f} ms, slowest {max(times):.0f} ms", flush=True)
            finally:
                server.terminate()


def milliseconds(url: str) -> float:
    opener = build_opener(ProxyHandler({}))
    started = time.perf_counter()
    with opener.open(url) as response:
        response.read()
    return (time.perf_counter() - started) * 1000
