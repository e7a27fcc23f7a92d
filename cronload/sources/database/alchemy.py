"""Any other database that has a SQLAlchemy dialect."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

import sqlalchemy
from sqlalchemy import exc

from cronload.columns import kinds
from cronload.core.errors import CronloadError
from cronload.sources.database.reader import Column, Reader, no_table
from cronload.warehouse.address import Address, why_unreachable
from cronload.warehouse.db import Db
from cronload.warehouse.faults import fault

_KINDS = {int: kinds.INTEGER, float: kinds.FLOAT, Decimal: kinds.NUMBER, str: kinds.TEXT}


@functools.cache
def _engine(url: str, process: int) -> sqlalchemy.Engine:
    try:
        return sqlalchemy.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except exc.NoSuchModuleError:
        what = f"SQLAlchemy has no dialect for {sqlalchemy.make_url(url).drivername}://."
        raise CronloadError(what, "Check the URL, and add that dialect to pipelines/requirements.txt.") from None
    except ImportError as error:
        what = f"This database needs the driver {error.name}, which is not installed."
        raise CronloadError(what, "Add its package to pipelines/requirements.txt.") from None
    except (exc.ArgumentError, ValueError):
        raise CronloadError("That is not a database URL.", "Write it as DIALECT://USER:PASSWORD@HOST/NAME.") from None


@contextmanager
def reading_any(url: str) -> Iterator[Reader]:
    """There is no common way to ask for a read-only transaction, so this one is never committed."""
    address = Address("other", "")
    try:
        connection = _engine(url, os.getpid()).connect()
    except exc.DBAPIError as error:
        raise why_unreachable(address, str(error.orig)) from None
    with connection:
        try:
            yield AlchemyReader(_Names(address, connection))
        except exc.DBAPIError as error:
            raise fault("lost" if error.connection_invalidated else "other", str(error.orig)) from None


class _Names(Db):
    def __init__(self, address: Address, connection: sqlalchemy.Connection) -> None:
        super().__init__(address)
        self.connection = connection

    def quote(self, name: str) -> str:
        # Its doubling of % is for the driver, and `text` does that again.
        return str(self.connection.dialect.identifier_preparer.quote(name)).replace("%%", "%")


class AlchemyReader(Reader):
    has_odd_dates = False

    def table(self, name: str) -> tuple[str, tuple[str, ...]]:
        schema, _, bare = name.rpartition(".")
        inspector = sqlalchemy.inspect(self.db.connection)
        if not inspector.has_table(bare, schema or None):
            raise no_table(name)
        key = inspector.get_pk_constraint(bare, schema or None)["constrained_columns"]
        return ".".join(map(self.db.quote, name.split("."))), tuple(key)

    def columns(self, relation: str) -> list[Column]:
        self.relation = relation
        return [Column(name) for name in self.run(f"select * from {relation} where 1 = 0").keys()]  # noqa: SIM118

    def compares_as(self, column: Column) -> str:
        """Drivers share no names for types, so one value is asked."""
        value = self.run(f"select max(q.{self.db.quote(column.name)}) from {self.relation}").scalar()
        if isinstance(value, datetime):
            return "timestamptz" if value.tzinfo else "timestamp"
        return _KINDS[type(value)].name if type(value) in _KINDS else type(value).__name__

    def bind(self, value: object) -> str:
        self.params.append(value)
        return f"\0p{len(self.params) - 1}"

    def run(self, sql: str, **options: object) -> Any:
        params, self.params = {f"p{place}": value for place, value in enumerate(self.params)}, []
        statement = sqlalchemy.text(sql.replace(":", r"\:").replace("\0", ":"))
        return self.db.connection.execute(statement, params, execution_options=options)

    def stream(self, sql: str) -> Any:
        return self.run(sql, stream_results=True)
