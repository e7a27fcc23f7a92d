"""Where jobs run. The default is a few worker processes on this machine.

Processes, not threads: Python code then runs side by side, a timeout can really stop it, its output can be
redacted, and a crash takes down one job. The scheduler's process starts no thread, so forking it is safe.
"""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from cronload.core.errors import CronloadError
from cronload.core.outcomes import TaskOutcome
from cronload.core.secrets import redact
from cronload.core.settings import setting
from cronload.engine.manifest import Result
from cronload.engine.work import Order, work

Event = tuple[Order, str | int | Result]  # a line that the job printed, its rows so far, or its result
_END_OF_JOB = b"\0end of job\n"
_JOBS_IN_A_LIFE = 1000  # so that what a library or the user's code leaks cannot add up while following


class Executor(Protocol):
    def has_room(self) -> bool: ...

    def submit(self, order: Order) -> None: ...

    def events(self, seconds: float) -> list[Event]:
        """Wait that long at most. Every order gets one Result, also if it timed out or its worker died."""

    def close(self) -> None:
        """Stop whatever still runs."""


def open_executor(address: str | None) -> Executor:
    if not address or address == "local":
        workers = setting("CRONLOAD_WORKERS") or str(max(4, os.cpu_count() or 0))
        if not workers.isdigit() or not int(workers):
            raise CronloadError("CRONLOAD_WORKERS must be a number above 0.")
        return Local(int(workers))
    from cronload.engine.dask import Dask

    return Dask(address)


def failure(message: str, *, transient: bool = False) -> Result:
    return Result(TaskOutcome("", "", "failed", error=message), transient=transient)


@dataclass(eq=False)
class _Worker:
    process: Any
    pipe: Connection
    order: Order | None = None
    deadline: float = float("inf")
    jobs: int = 0

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with the programs that it started
        self.process.kill()
        self.pipe.close()
        if self.order:  # an idle one can write nothing more, so it need not be waited for
            self.process.join()


class Local:
    def __init__(self, size: int) -> None:
        self.size = size
        self.idle: list[_Worker] = []
        self.busy: dict[Any, _Worker] = {}

    def has_room(self) -> bool:
        return len(self.busy) < self.size

    def submit(self, order: Order) -> None:
        for old in [worker for worker in self.idle if worker.jobs >= _JOBS_IN_A_LIFE or not worker.process.is_alive()]:
            old.kill()
            self.idle.remove(old)
        # The worker that finished last has the libraries loaded and the connections warm.
        worker = self.idle.pop() if self.idle else self._start()
        worker.order, worker.deadline = order, time.monotonic() + (order.timeout or float("inf"))
        worker.jobs += 1
        worker.pipe.send(order)
        self.busy[worker.pipe] = worker

    def _start(self) -> _Worker:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
        theirs.close()
        return _Worker(process, ours)

    def events(self, seconds: float) -> list[Event]:
        events: list[Event] = []
        soonest = min((worker.deadline - time.monotonic() for worker in self.busy.values()), default=seconds)
        ready = wait(list(self.busy), max(0, min(seconds, soonest)))
        for pipe, worker in list(self.busy.items()):
            order = worker.order
            assert order
            try:
                if time.monotonic() > worker.deadline:
                    raise TimeoutError
                if pipe not in ready and worker.process.is_alive():
                    continue
                if not pipe.poll():
                    raise EOFError
                message = pipe.recv()
                if isinstance(message, Result):
                    worker.order = None
                    self.idle.append(self.busy.pop(pipe))
            except (EOFError, OSError) as error:
                self.busy.pop(pipe).kill()
                died = f"Its process died (exit code {worker.process.exitcode}); -9 often means out of memory."
                late = f"It was stopped at its timeout of {order.timeout or 0:g} s."
                message = failure(late if isinstance(error, TimeoutError) else died)
            events.append((order, message))
        return events

    def close(self) -> None:
        for worker in (*self.idle, *self.busy.values()):
            worker.kill()
        self.idle, self.busy = [], {}


def _serve(pipe: Connection) -> None:
    os.setsid()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # searching what was forked would copy its pages
    gc.set_threshold(200_000, 50, 100)  # a batch is a million short-lived dicts with no cycles
    sys.setswitchinterval(0.0003)  # a thread that fetches needs the interpreter often, and only briefly
    lock, flushed, told = threading.Lock(), threading.Event(), 0.0

    def send(message: object) -> None:
        with lock:
            pipe.send(message)

    def progress(rows: int) -> None:
        nonlocal told
        if time.monotonic() > told + 0.1:
            told = time.monotonic()
            send(rows)

    threading.Thread(target=_die_with_parent, daemon=True).start()
    output = _capture_output(send, flushed)
    while True:
        result = work(pipe.recv(), progress)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os.write(output, _END_OF_JOB)
        flushed.wait()
        flushed.clear()
        send(result)


def _die_with_parent() -> None:
    """A killed run must not go on to commit."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _capture_output(send: Callable[[str], None], flushed: threading.Event) -> int:
    """Pass on what this process and its children print. It is redacted here, where tokens got at run time are known."""
    reading, writing = os.pipe()
    os.dup2(writing, 1)
    os.dup2(writing, 2)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115

    def relay() -> None:
        with open(reading, "rb") as lines:
            while line := lines.readline(2**20):
                if text := line.removesuffix(_END_OF_JOB).decode(errors="replace").rstrip():
                    send(redact(text)[:4000])
                if line.endswith(_END_OF_JOB):
                    flushed.set()

    threading.Thread(target=relay, daemon=True).start()
    return writing
