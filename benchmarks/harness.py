"""Runs the sides of a race in turn, as whole processes, and checks that they loaded the same rows."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.peers import environment
from tests.support.project import HEADER
from tests.support.servers import ROOT, postgres_server

WORK = ROOT / "benchmarks/.work"
PEERS = ROOT / "benchmarks/peers"
LONG_RUN = 20  # seconds; a side that takes longer is timed once, since a cold cache hardly shows in it
CASES: dict[str, Callable[["Bench"], None]] = {}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "PATHWAY_TELEMETRY": "false",
    "SCARF_ANALYTICS": "false",
    "SLING_DISABLE_TELEMETRY": "true",
}
DLT = ("dlt[postgres,parquet]==1.31.0", "adbc-driver-postgresql", "connectorx", "sqlalchemy", "pymysql", "pymongo")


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

    def run(self, watch_memory: bool = False) -> tuple[float, int]:
        """Seconds, and with `watch_memory` the peak MB of all its processes together (which slows it)."""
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
    scale: float  # multiplies every input's size; figures count only at 1
    repeats: int
    cleanup: contextlib.ExitStack
    _postgres: object = None

    def rows(self, count: int) -> int:
        return max(100, int(count * self.scale))

    @property
    def postgres(self):
        """A server with default settings, fsync included."""
        self._postgres = self._postgres or self.cleanup.enter_context(postgres_server(settings=""))
        return self._postgres

    def input(self, name: str, make: Callable[[Path], object]) -> Path:
        """A seeded input file, made once. Put its size in its name."""
        path = WORK / "inputs" / name
        if not path.exists():
            partial = self.folder("making") / name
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

    def ours(self, pipeline: str, *, extras: str = "", scripts: bool = False, **options) -> Side:
        """`cronload run`, or the three scripts, on a pipeline's body, installed as a user would have it."""
        name = "cronload, three scripts" if scripts else "cronload"
        python = environment(f"cronload-{extras}", "-e", f"{ROOT}[{extras}]")
        folder = self.folder(f"{name}-{time.monotonic_ns()}")
        (folder / "pipelines").mkdir()
        (folder / "pipelines/main.py").write_text(f"{HEADER}pipeline = Pipeline()\n{textwrap.dedent(pipeline)}")
        stages = [[python, ROOT / f"{stage}.py"] for stage in ("extract", "transform", "load")]
        return Side(name, stages if scripts else [[python, "-m", "cronload", "run"]], folder, **options)

    def peer(self, name: str, packages: Sequence[str], script: str, *arguments: object, **options) -> Side:
        """A script in benchmarks/peers, in an environment named after the first word of `name`."""
        python = environment(name.split()[0].strip(",").lower(), *packages)
        folder = self.folder(f"{name}-{time.monotonic_ns()}")
        return Side(name, [[python, PEERS / script, *arguments]], folder, **options)

    def race(self, title: str, ours: Side, *others: Side, target: float | None = None) -> dict[str, tuple[float, int]]:
        """Print each side's median time and peak memory, and its time as a multiple of ours."""
        sides = [ours, *others]
        first, results = [], []
        for side in sides:  # this round also warms every cache
            first.append(side.run(watch_memory=True))
            results += [(side.name, side.loaded())] if side.loaded else []
        if any(result != results[0][1] for _, result in results):
            sys.exit(f"{title}: the sides loaded different rows: {results}")
        rounds = [
            [once if once > LONG_RUN else side.run()[0] for side, (once, _) in zip(sides, first, strict=True)]
            for _ in range(self.repeats)
        ]
        times, peaks = [statistics.median(column) for column in zip(*rounds, strict=True)], [peak for _, peak in first]
        print(f"\n{title}" + (f" (target {target:g}x)" if target else ""))
        for side, seconds, peak in zip(sides, times, peaks, strict=True):
            print(f"  {side.name:<32}{seconds:8.2f} s {peak:6} MB {seconds / times[0]:7.2f}x", flush=True)
        return {side.name: (seconds, peak) for side, seconds, peak in zip(sides, times, peaks, strict=True)}
