"""A table or query of a SQL database."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from cronload.core.contracts import Checkpoint, ReadContext, Records, Traits
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret
from cronload.sources.cursor import CursorSource
from cronload.warehouse.address import SETTINGS


@dataclass(frozen=True)
class Database(CursorSource):
    """With no `url` it reads the default database. With no `key`, a table's primary key is the key."""

    table: str | None = None
    query: str | None = field(default=None, kw_only=True)
    url: str | Secret | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [option for option in (self.table, self.query) if option is not None]
        if len(given) != 1 or not isinstance(given[0], str) or not given[0].strip():
            raise CronloadError("sources.Database takes either a table's name or query=, as text.")
        if self.table and "://" in self.table:
            raise CronloadError("The first argument of sources.Database is a table's name.", "Pass the URL as url=.")
        if self.table and self.table.split()[0].lower() in ("select", "with") and len(self.table.split()) > 3:
            raise CronloadError("The first argument of sources.Database is a table's name.", "Pass SQL as query=.")

    def secrets(self) -> list[str]:
        return super().secrets() if self.url else list(SETTINGS)

    def probe(self) -> None:
        from cronload.sources.database.plan import inspect, reading

        with reading(self.url) as reader:
            inspect(self, reader)

    def read(self, context: ReadContext) -> Iterator[Records | Checkpoint | Traits]:
        from cronload.sources.database.plan import read

        return read(self, context)
