"""Runs the sides of a race in turn, as whole processes, and checks that they loaded the same rows."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.support.peers import environment
from tests.support.project import HEADER
from tests.support.servers import ROOT, postgres_server, query

WORK = ROOT / "benchmarks/.work"
PEERS = ROOT / "benchmarks/peers"
LONG_RUN = 20  # seconds; a side that takes longer is timed once, since a cold cache hardly shows in it
CASES: dict[str, Callable[["Bench"], None]] = {}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "PATHWAY_TELEMETRY": "false",
    "SCARF_ANALYTICS": "false",
    "SLING_DISABLE_TELEMETRY": "true",
}
DLT = ("dlt[postgres,parquet]==1.31.0", "adbc-driver-postgresql", "connectorx", "sqlalchemy", "pymysql", "pymongo")
DLT_DUCKDB = (*DLT, "dlt[duckdb]")
PATHWAY = ("pathway==0.33.*", "opentelemetry-sdk<1.39")
EMPTY = "drop schema if exists public, public_staging, cronload cascade; create schema public"


def case(function: Callable[["Bench"], None]) -> Callable[["Bench"], None]:
    CASES[function.__name__] = function
    return function


@dataclass
class Side:
    name: str
    commands: Sequence[Sequence[object]]  # run one after the other, and timed together
    folder: Path
    env: dict[str, str] = field(default_factory=dict)
    before: Callable[[], object] = lambda: None  # untimed: puts the destination in its starting state
    loaded: Callable[[], object] | None = None  # a summary of the result, which must be equal on all sides
    other_ways: dict[str, Sequence[Sequence[object]]] = field(default_factory=dict)  # commands for the same job

    def run(self, watch_memory: bool = False) -> tuple[float, int]:
        """Seconds, and with `watch_memory` the peak MB of all its processes together (which slows it)."""
        shutil.rmtree(self.folder / ".dlt", ignore_errors=True)  # a scheduled run starts on a clean machine
        self.before()
        os.sync()  # so that no side pays for writing out what the one before it left in memory
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
        env |= {"DLT_DATA_DIR": str(self.folder / ".dlt")} | NO_TELEMETRY | self.env
        peak, log, started = 0, WORK / f"{os.getpid()}.log", time.perf_counter()
        for command in self.commands:
            with log.open("w") as out:
                process = subprocess.Popen(list(map(str, command)), cwd=self.folder, env=env, stdout=out, stderr=out)
                while watch_memory and process.poll() is None:
                    peak = max(peak, megabytes(process.pid))
                    time.sleep(min(0.2, 0.02 + (time.perf_counter() - started) / 100))
                if process.wait():
                    sys.exit(f"{self.name} failed:\n{log.read_text()[-3000:]}")
        return time.perf_counter() - started, peak


def megabytes(pid: int) -> int:
    """Proportional set size of a process and its descendants, so that shared pages count once."""
    try:
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) // 1024
        children = " ".join(task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/children"))
    except (OSError, IndexError):
        return 0
    return own + sum(megabytes(int(child)) for child in children.split())


@dataclass
class Bench:
    size: int | None  # rows, in place of each case's own number
    repeats: int
    without: Collection[str]
    cleanup: contextlib.ExitStack
    _postgres: object = None

    def rows(self, count: int) -> int:
        return self.size or count

    def wants(self, peer: str) -> bool:
        return not {"peers", peer} & {*self.without}

    @property
    def postgres(self):
        """A server with default settings, fsync included."""
        self._postgres = self._postgres or self.cleanup.enter_context(postgres_server(settings=""))
        return self._postgres

    def into_postgres(self, summary: str, *, filled: bool = False, **env: str) -> dict:
        """A side's options for a DATABASE_URL of its own, which is emptied before each run unless it is `filled`."""
        url = self.postgres.new_database()
        return {
            "env": {"DATABASE_URL": url, **env},
            "before": lambda: [query(url, sql) for sql in [EMPTY] * (not filled) + ["checkpoint"]],
            "loaded": lambda: query(url, summary),
        }

    def input(self, name: str, make: Callable[[Path], object]) -> Path:
        """A seeded input file, made once. Put its size in its name."""
        path = WORK / "inputs" / name
        if not path.exists():
            partial = self.folder(f"making-{name}") / name
            make(partial)
            path.parent.mkdir(exist_ok=True)
            partial.rename(path)
        return path

    def folder(self, name: str) -> Path:
        """An empty folder, which goes when the benchmarks end."""
        path = WORK / f"run-{os.getpid()}" / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        self.cleanup.callback(shutil.rmtree, path.parent, ignore_errors=True)
        return path

    def ours(self, pipeline: str, *, extras: str = "", scripts: bool = True, copy: Sequence = (), **options) -> Side:
        """`cronload run` on a pipeline's body, installed as a user would have it.

        It is also raced by the three scripts, and by `cronload copy` if that has arguments for the same job.
        """
        python = environment(f"cronload-{extras}", "-e", f"{ROOT}[{extras}]")
        folder = self.folder(f"cronload-{time.monotonic_ns()}")
        (folder / "pipelines").mkdir()
        (folder / "pipelines/main.py").write_text(f"{HEADER}pipeline = Pipeline()\n{textwrap.dedent(pipeline)}")
        side = Side("cronload", [[python, "-m", "cronload", "run"]], folder, **options)
        if scripts:
            side.other_ways["scripts"] = [[python, ROOT / f"{stage}.py"] for stage in ("extract", "transform", "load")]
        if copy:
            side.other_ways["copy"] = [[python, "-m", "cronload", "copy", *copy]]
        return side

    def peer(self, name: str, packages: Sequence[str], script: str, *arguments: object, **options) -> Side:
        """A script in benchmarks/peers, in an environment named after the first word of `name`."""
        python = environment(name.split()[0].strip(",").lower(), *packages)
        folder = self.folder(f"{name}-{time.monotonic_ns()}")
        return Side(name, [[python, PEERS / script, *arguments]], folder, **options)

    def race(self, title: str, ours: Side, *others: Side, target: float | None = None) -> dict[str, tuple[float, int]]:
        """Print each side's median time and peak memory, and its time as a multiple of ours."""
        ways = {way: commands for way, commands in ours.other_ways.items() if way not in self.without}
        sides = [ours, *(replace(ours, name=f"cronload, {way}", commands=commands) for way, commands in ways.items())]
        sides += [side for side in others if self.wants(side.name)]
        first, results = [], []
        for side in sides:  # this round also warms every cache
            first.append(side.run(watch_memory=True))
            results += [(side.name, side.loaded())] if side.loaded and sides[1:] else []
        if any(result != results[0][1] for _, result in results):
            sys.exit(f"{title}: the sides loaded different rows: {results}")
        rounds = [
            [once if once > LONG_RUN else side.run()[0] for side, (once, _) in zip(sides, first, strict=True)]
            for _ in range(self.repeats)
        ] or [[once for once, _ in first]]
        times, peaks = [statistics.median(column) for column in zip(*rounds, strict=True)], [peak for _, peak in first]
        print(f"\n{title}" + (f" (target {target:g}x)" if target else ""))
        for side, seconds, peak in zip(sides, times, peaks, strict=True):
            print(f"  {side.name:<32}{seconds:8.2f} s {peak:6} MB {seconds / times[0]:7.2f}x", flush=True)
        return {side.name: (seconds, peak) for side, seconds, peak in zip(sides, times, peaks, strict=True)}
