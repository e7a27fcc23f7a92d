"""The one place where verbs open DuckDB, and that rebuilds its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from cronload.core.contracts import VerbContext
from cronload.core.errors import CronloadError
from cronload.core.settings import setting

NOT_JSON = "not a JSON number"
_MEMORY, _MORE_MEMORY = "200MB", "1GB"
_shared: dict[tuple[int, str], tuple[Path, Any]] = {}
_CAUSES = {
    "Conversion Error": ("a value that it cannot convert", "Use try_cast(), or filter such rows out first."),
    "Out of Range Error": ("a number that is too large for its type", "Round the operands, or cast them to double."),
    "division by zero": ("a division by zero", "Divide by nullif(x, 0)."),
    "Out of Memory Error": ("the limit on memory or disk", "Set CRONLOAD_MEMORY to more, such as 4GB."),
    NOT_JSON: ("NaN or an infinity in a list, which JSON cannot hold", "Replace it with null."),
    "": ("a value that it cannot work with", "Run it on your own machine to see which."),
}


def connect(spill: Path | None = None) -> Any:
    """A database that can reach no file, network or extension. With no folder to spill to, it is for parsing."""
    memory = setting("CRONLOAD_MEMORY") or _MEMORY
    if not re.fullmatch(r"(?i)\d+(\.\d+)? ?[MG]i?B", memory):
        raise CronloadError("CRONLOAD_MEMORY is not a size.", "Write it like 500MB or 2GB.")
    switches = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    config: dict[str, Any] = dict.fromkeys(switches, False) | {
        "memory_limit": memory,
        "temp_directory": str(spill or ""),
    }
    # Each thread needs its own buffers, and more than two do not fit in the default limit.
    config["threads"] = 1 if spill is None else min(os.cpu_count() or 1, 2 if memory == _MEMORY else 8)
    database = duckdb.connect(config=config)
    database.execute("set global TimeZone = 'UTC'; set enable_external_access = false").fetchall()
    return database


def cursor(context: VerbContext) -> Any:
    """A connection to the database that a run's verbs share in this process, so that they share one memory limit."""
    key = (os.getpid(), context.run.id)
    if key not in _shared or not _shared[key][0].exists():
        context.folder.mkdir(parents=True, exist_ok=True)
        # A connection that came through a fork is left alone: closing it would wait for threads that are not here.
        for old in [old for old in _shared if old[0] == key[0]]:
            del _shared[old]
        _shared[key] = context.folder, connect(context.folder / "spill")
    connection = _shared[key][1].cursor()
    connection.execute("set enable_progress_bar = false").fetchall()
    return connection


def raise_limit(context: VerbContext) -> bool:
    """A few plans cannot spill enough, and for those more memory beats a failed run, unless the user set the limit."""
    if setting("CRONLOAD_MEMORY"):
        return False
    with closing(cursor(context)) as connection:
        connection.execute(f"set memory_limit = '{_MORE_MEMORY}'").fetchall()
    context.notes.say(f"The SQL did not fit in {_MEMORY} of memory, so it ran again with {_MORE_MEMORY}.")
    return True


class OutOfMemory(CronloadError):
    pass


class UnknownColumn(CronloadError):
    name = ""


@contextmanager
def explained(*, saw_rows: bool) -> Iterator[None]:
    """Until a query has seen rows its errors can quote only itself, and the names of columns, which are cut out."""
    try:
        yield
    except (duckdb.Error, OSError) as error:  # Arrow's reader turns DuckDB's errors into OSError
        message = str(error)
        if saw_rows:
            cause, fix = next(found for sign, found in _CAUSES.items() if sign in message)
            failure = OutOfMemory if "Out of Memory Error" in message else CronloadError
            raise failure(f"The SQL met {cause}.", fix, private=message[:1000]) from None
        first, *rest = message.splitlines()
        if found := re.search(
            r'(?:Referenced column|column named|Column) "([^"]+)"(?: not found|$| in \w+ list)', first
        ):
            unknown = UnknownColumn(f"There is no column {found[1]!r}.")
            unknown.name = found[1]
            raise unknown from None
        hints = [line for line in rest if line.startswith("Did you mean") and "Function with name" in first]
        raise CronloadError(f"The SQL is not valid: {first.split(' Error: ', 1)[-1]}", *hints[:1]) from None
