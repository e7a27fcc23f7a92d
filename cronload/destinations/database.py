"""A table in PostgreSQL, SQLite, MySQL, MariaDB, DuckDB or Redshift."""

from dataclasses import dataclass

from cronload.core.contracts import Destination, Load, Writer
from cronload.core.errors import CronloadError, one_of
from cronload.core.fingerprint import fingerprint
from cronload.core.secrets import Secret
from cronload.core.settings import several
from cronload.warehouse.address import parse
from cronload.warehouse.connect import connect
from cronload.warehouse.writer import Options, TableWriter

MODES = ("append", "replace", "merge", "history", "snapshot")
_LONGEST_NAME = 63  # bytes; PostgreSQL would cut a longer one without a word


@dataclass(frozen=True, repr=False)
class Database(Options, Destination):
    """`Database("orders", mode="merge", key="id")`. With no `url`, the table is in the default database."""

    def __post_init__(self) -> None:
        parts = self.table.split(".") if isinstance(self.table, str) and "://" not in self.table else []
        if not 1 <= len(parts) <= 2 or not all(0 < len(p.encode()) <= _LONGEST_NAME and p.isprintable() for p in parts):
            raise CronloadError(
                "Database() takes the name of a table first.",
                f'Write "orders" or "schema.orders", each of up to {_LONGEST_NAME} bytes. A URL goes in url=.',
            )
        if not self.mode:
            raise CronloadError(f"Database({self.table!r}) needs a mode.", f"Add mode=, one of: {', '.join(MODES)}.")
        one_of("mode", self.mode, MODES)
        one_of("schema", self.schema, ("strict", "evolve", "loose"))
        if (self.deleted or self.delete_missing) and self.mode not in ("merge", "history"):
            raise CronloadError("deleted= and delete_missing= work by key.", "Use mode='merge' or mode='history'.")
        if isinstance(self.indexes, str):
            object.__setattr__(self, "indexes", [self.indexes])
        for option in ("key", "deleted", "loaded_at", "indexes"):
            if not _is_names(getattr(self, option), depth={"key": 1, "indexes": 2}.get(option, 0)):
                raise CronloadError(f"{option}= takes column names.", f'Write it like {option}="name".')
        if self.url is not None and not isinstance(self.url, Secret):
            parse(self.url)

    def __repr__(self) -> str:
        return f"Database({self.table!r}, mode={self.mode!r})"

    def open(self, load: Load) -> Writer:
        return TableWriter(self, load)

    def probe(self) -> None:
        with connect(self.url) as db:
            db.is_filled(db.describe(self.table))

    def label(self) -> str:
        return self.table

    def load_mode(self) -> str:
        return self.mode

    def load_key(self) -> tuple[str, ...]:
        return several(self.key)

    def needs_all_rows(self) -> bool:
        return super().needs_all_rows() or self.delete_missing

    def uses_warehouse(self) -> bool:
        return self.url is None

    def secrets(self) -> list[str]:
        return ["DATABASE_URL"] if self.url is None else super().secrets()

    def lane(self) -> str | None:
        """One file takes one writer, and so does one table."""
        try:
            address = parse(self.url)
        except CronloadError:
            return None  # the load will say why
        place = [address.host, address.port, address.database]
        return fingerprint(place if address.is_file else [*place, self.table.lower()])

    def rejects(self) -> Destination | None:
        schema, dot, name = self.table.rpartition(".")
        name = name.encode()[: _LONGEST_NAME - len("_rejects")].decode(errors="ignore")
        return Database(f"{schema}{dot}{name}_rejects", mode="merge", key="id", url=self.url, schema="loose")


def _is_names(value: object, depth: int) -> bool:
    if isinstance(value, list | tuple):
        return depth > 0 and all(item is not None and _is_names(item, depth - 1) for item in value)
    return value is None or (isinstance(value, str) and value != "")
