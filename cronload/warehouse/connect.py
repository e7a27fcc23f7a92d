"""Connections. Those to servers stay open between uses, since a hosted one takes several round trips to make."""

import atexit
import importlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cronload.core.secrets import Secret
from cronload.warehouse.address import SETTINGS, is_configured, parse
from cronload.warehouse.db import Db

__all__ = ["SETTINGS", "Db", "connect", "is_configured", "libpq_environment"]

_CLASSES = {"postgres": "Postgres", "redshift": "Redshift", "mysql": "MySql", "sqlite": "Sqlite", "duckdb": "DuckDb"}
_LIBPQ_NAMES = {"dbname": "PGDATABASE", "channel_binding": "PGCHANNELBINDING"} | {
    name: f"PG{name.upper()}"
    for name in ("host", "port", "user", "password", "options", "sslmode", "sslrootcert", "sslcert", "sslkey")
}
# By process: a forked child leaves its parent's entries here untouched, so that it neither uses nor closes them.
_idle: dict[tuple[int, str], tuple[Db, float]] = {}


@contextmanager
def connect(url: str | Secret | None = None) -> Iterator[Db]:
    """None means the default database. The connection is made on first use, and is this block's alone."""
    address = parse(url)
    slot = (os.getpid(), repr(vars(address)))
    db, since = _idle.pop(slot, (None, 0))
    if db is None:
        db = getattr(importlib.import_module(f"cronload.warehouse.{address.dialect}"), _CLASSES[address.dialect])(
            address
        )
    elif db.connection and not db.is_alive(time.monotonic() - since):
        db.close()
    try:
        yield db
    finally:
        db.own_tables.clear()
        if os.getpid() != slot[0]:
            _idle[slot] = (db, 0)
        elif address.is_file or db.in_transaction or _idle.setdefault(slot, (db, time.monotonic()))[0] is not db:
            db.close()


@atexit.register
def disconnect() -> None:
    for slot in [slot for slot in _idle if slot[0] == os.getpid()]:
        _idle.pop(slot)[0].close()


def libpq_environment() -> dict[str, str]:
    """PGHOST and its like, for a command that uses the default database. Empty if libpq cannot reach that."""
    address = parse() if is_configured() else None
    if address is None or address.dialect not in ("postgres", "redshift"):
        return {}
    return {_LIBPQ_NAMES[name]: value for name, value in address.libpq().items() if name in _LIBPQ_NAMES}
