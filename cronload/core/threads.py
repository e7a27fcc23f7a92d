"""Items that are made on another thread, with bounded memory and with their exception kept."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def ahead(items: Iterable[T], depth: int = 2) -> Generator[T, None, None]:
    """Yield `items` while a thread produces up to `depth` more. Its exception is raised here, in order."""
    made: queue.Queue[tuple[bool, Any]] = queue.Queue()
    room = threading.Semaphore(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                made.put((True, item))
                room.acquire()
                if abandoned.is_set():
                    break
            if isinstance(items, Generator):
                items.close()
            made.put((False, None))
        except BaseException as error:
            made.put((False, error))

    threading.Thread(target=produce, daemon=True).start()
    try:
        while (message := made.get())[0]:
            room.release()
            yield message[1]
        if message[1]:
            raise message[1]
    finally:
        abandoned.set()
        room.release()


def noting(items: Iterable[T], failures: list[Exception]) -> Iterator[T]:
    """For a library that pulls the items itself, and would pass on only the text of their exception."""
    try:
        yield from items
    except Exception as error:
        failures.append(error)
        raise


@contextmanager
def raising_first(failures: list[Exception]) -> Iterator[None]:
    """Raise what `noting` kept, in place of the library's own error."""
    try:
        yield
    except Exception:
        if failures:
            raise failures[0] from None
        raise
