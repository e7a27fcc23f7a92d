"""Our words for a database's errors. Its own may quote rows, so they are private unless they concern only SQL."""

from cronload.core.errors import CronloadError, Transient


class Duplicate(CronloadError):
    """A unique index was violated."""


_VALUE_FIX = "Correct the value, or change the column's type."
_FAULTS: dict[str, tuple[type[CronloadError], str, str]] = {
    "duplicate": (Duplicate, "Two rows have the same value where it must be unique", "Merge by that key."),
    "null": (CronloadError, "A row has no value where the table requires one", "Fill it in, or filter the row out."),
    "foreign key": (
        CronloadError,
        "A foreign key would point to no row",
        "Load the row that it points to first, and delete no row that another table refers to.",
    ),
    "check": (CronloadError, "A row breaks a constraint of the table", "Correct the row, or filter it out."),
    "value": (CronloadError, "A value does not fit its type", _VALUE_FIX),
    "limit": (CronloadError, "A row or key is larger than the database allows", "Drop columns or shorten the key."),
    "full": (CronloadError, "The database is out of space or memory", "Free some, or load less in one run."),
    "read-only": (CronloadError, "The database is read-only", "Connect to the primary, as a user who may write."),
    "denied": (CronloadError, "The database user lacks a permission", "Grant it, or connect as the table's owner."),
    "file": (CronloadError, "The database file cannot be opened", "Check its path, its rights and its format."),
    "sql": (CronloadError, "The database refused a statement", ""),
    "other": (CronloadError, "The database reported an error", "Run this on your own machine to see its message."),
    "lock": (Transient, "Another connection held a lock for too long", "End its transaction, and run again."),
    "race": (Transient, "Another connection changed the same table at the same time", "Run again."),
    "lost": (Transient, "The connection to the database was lost", "Run again, and check the server if it recurs."),
}


def fault(cause: str, message: str, code: object = None, **place: object) -> CronloadError:
    """`place` holds what is known of the column, row and constraint."""
    error, what, fix = _FAULTS[cause]
    facts = [f"{name} {v:,}" if isinstance(v, int) else f"{name} {v!r}" for name, v in place.items() if v]
    facts += [f"code {code}"] if code else []
    what += f" ({', '.join(facts)})" if facts else ""
    if cause in ("sql", "denied"):
        return error(f"{what}: {message.strip().splitlines()[0].rstrip('.')}.", fix, private=message.strip())
    return error(f"{what}.", fix, private=message.strip())
