"""Errors that are safe to print: they say where, what and what to change, and quote no row."""

import difflib
import errno
import importlib
import sysconfig
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

PACKAGE = Path(__file__).parent.parent
_NOT_THE_USERS = (str(PACKAGE) + "/", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


class CronloadError(Exception):
    """A failure whose message may go to a public log.

    `private` may quote data, so it is shown on a person's own machine only, and is never stored or sent.
    """

    def __init__(self, what: str, fix: str = "", *, private: str = "") -> None:
        super().__init__(f"{what} {fix}".strip())
        self.private = private


class Transient(CronloadError):
    """A failure that another try may not meet, such as a dropped connection."""


class OutOfTime(CronloadError):
    """A wait does not fit in the run's time budget. Extract keeps what came before the last checkpoint."""


def shape(value: object) -> str:
    """Describe a value without revealing it."""
    if isinstance(value, str):
        return f"text of {len(value)} character{'s' * (len(value) != 1)}"
    names = {"NoneType": "null", "bool": "a boolean", "int": "an integer", "dict": "an object", "list": "a list"}
    return names.get(type(value).__name__, f"a {type(value).__name__.lower()}")


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else the first few."""
    choices = list(choices)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"There are: {', '.join(choices[:20])}{', ...' * (len(choices) > 20)}." if choices else "There are none."


def one_of(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise CronloadError(f"{option}={value!r} is not known.", f"Use one of: {', '.join(choices)}.")


def require(module: str, package: str) -> Any:
    """Import an optional library, or name the line that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise CronloadError(
            f"This needs the package {package}, which is not installed.",
            f"Add the line `{package}` to pipelines/requirements.txt (on your own machine: pip install {package}).",
        ) from None


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """`file:line` of the first of these frames that is in the user's own code, or nothing."""
    for frame, line in frames:
        path = Path(frame.f_code.co_filename)
        if path.suffix not in (".pyx", ".pxi") and not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"
    return ""


def explain(error: BaseException, *, saw_rows: bool = True) -> CronloadError:
    """Rebuild any exception as one that is safe to print.

    Code that handled rows may quote them, so its message counts as private unless it is a literal in that code.
    """
    if isinstance(error, CronloadError):
        return error
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return CronloadError("The disk is full.", "Free some space, or read less in one run with --budget.")
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    literal = len(error.args) == 1 and any(_is_literal(error.args[0], frame) for frame, _ in frames)
    name, place = type(error).__name__, users_line(frames)
    if not place and frames:
        place = f"{Path(frames[0][0].f_code.co_filename).name}:{frames[0][1]}"
    if not saw_rows or literal or isinstance(error, ImportError | NameError):
        return CronloadError(f"{name} at {place}: {error}")
    return CronloadError(
        f"{name} at {place}.",
        "Its message may quote data, so it is shown only when you run this on your own machine.",
        private=str(error),
    )


def _is_literal(message: object, frame: FrameType) -> bool:
    return isinstance(message, str) and message in frame.f_code.co_consts


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of any of our errors raised inside."""
    try:
        yield
    except CronloadError as error:
        raise type(error)(f"{subject}: {error}", private=error.private) from None
