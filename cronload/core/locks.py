"""Locks between processes. One ends with its holder, which is how a live run's folder is told from a killed one's."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def opened(path: Path, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | flags, 0o600)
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


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Wait for the lock on a file that is made for nothing else."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened(path, os.O_CREAT | os.O_NOFOLLOW) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove_abandoned(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError), locked(folder, wait=False):
            shutil.rmtree(folder)
