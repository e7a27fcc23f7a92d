"""Jobs on a Dask cluster. Its machines need this repository and the work folder at the same paths, and the secrets."""

import os
import pickle
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from cronload.core.errors import CronloadError, require
from cronload.core.settings import load_dotenv
from cronload.engine.executors import Event, Local, failure
from cronload.engine.manifest import Result
from cronload.engine.work import Order


class Dask:
    def __init__(self, address: str) -> None:
        try:
            self.client = require("distributed", "distributed").Client(address, timeout=20, set_as_default=False)
        except (OSError, ValueError):
            raise CronloadError(
                "No Dask scheduler answers at --executor.", "Give its address, such as tcp://host:8786, or `local`."
            ) from None
        self.running: dict[Any, Order] = {}

    def has_room(self) -> bool:
        return True  # the cluster does the queueing

    def submit(self, order: Order) -> None:
        key = f"cronload-{uuid.uuid4().hex}"
        self.running[self.client.submit(_in_own_process, pickle.dumps(order), Path.cwd(), key=key)] = order

    def events(self, seconds: float) -> list[Event]:
        deadline = time.monotonic() + seconds
        while not (done := [future for future in self.running if future.done()]) and time.monotonic() < deadline:
            time.sleep(0.01)
        events: list[Event] = []
        for future in done:
            order = self.running.pop(future)
            try:
                events += [(order, message) for message in pickle.loads(future.result())]
            except Exception as error:
                advice = "Check that every worker has cronload, this repository and the work folder."
                events.append((order, failure(f"The cluster could not run it ({type(error).__name__}). {advice}")))
        return events

    def close(self) -> None:
        self.client.close()


def _in_own_process(order: bytes, repository: Path) -> bytes:
    """A Dask worker has threads and one working folder, so each job gets the local executor in a new process."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=repository, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        process.stdin.write(order)
        process.stdin.flush()
        return process.stdout.read()


def _main() -> None:
    load_dotenv()
    executor, messages = Local(1), list[object]()
    executor.submit(pickle.load(sys.stdin.buffer))
    # The input ends when the Dask worker dies. Dask then runs the job elsewhere, so this one must stop.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    while not messages or not isinstance(messages[-1], Result):
        messages += [message for _, message in executor.events(1) if not isinstance(message, int)]
        del messages[:-1000]
    executor.close()
    sys.stdout.buffer.write(pickle.dumps(messages))


if __name__ == "__main__":
    _main()
