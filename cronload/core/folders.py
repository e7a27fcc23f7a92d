"""Locks on folders. One ends with its process, which is how a live run's folder is told from a killed one's."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Without `wait`, a folder that another has locked raises BlockingIOError."""
    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def remove_abandoned(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError), locked(folder, wait=False):
            shutil.rmtree(folder)
