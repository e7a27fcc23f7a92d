"""A table's writer. Reading and storing a cursor loads no pyarrow; only rows do."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass, field

from cronload.columns import kinds
from cronload.core.contracts import Json, Load, Rows, Target, Writer, Written, cursor_moved
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret
from cronload.warehouse import cursors
from cronload.warehouse.connect import connect
from cronload.warehouse.tables import Table


@dataclass(frozen=True)
class Options:
    table: str
    _: KW_ONLY
    mode: str = ""
    key: str | Sequence[str] | None = None
    url: str | Secret | None = None
    schema: str = field(default="evolve", compare=False)
    deleted: str | None = None
    delete_missing: bool = False
    indexes: Sequence[str | Sequence[str]] = field(default=(), compare=False)
    loaded_at: str | None = None
    allow_empty: bool = field(default=False, compare=False)


class TableWriter(Writer):
    def __init__(self, options: Options, load: Load) -> None:
        self.options, self.load, self.expected = options, load, load.expected
        self.connection, self.transaction = ExitStack(), ExitStack()
        self.db = self.connection.enter_context(connect(options.url))
        self.table: Table | None = None  # known once rows are written

    def cursor(self) -> Json:
        return cursors.read(self.db, self.load.run.pipeline, self.load.name)

    def target(self) -> Target:
        table = self.db.describe(self.options.table)
        declared = [] if table.ours else table.columns.values()
        text, json = (tuple(c.name for c in declared if c.kind == kind) for kind in (kinds.TEXT, kinds.JSON))
        return Target(table.exists, self.db.is_filled(table), text, table.parents, json)

    def write(self, batches: Rows) -> Written:
        from cronload.warehouse.loading import Loading

        self.table = self.db.describe(self.options.table)
        if self.table.is_view:
            raise CronloadError(f"{self.options.table!r} is a view.", "Load into a table.")
        loading = Loading(self, self.table, batches)
        cursors.prepare(self.db)
        return loading.run()

    def begin(self, altering: bool = False) -> None:
        """Start the load's transaction, once any other load of the table has ended."""
        self.transaction.enter_context(self.db.transaction(self.table.sql if self.table else None, altering=altering))
        if cursors.revision(self.cursor()) != cursors.revision(self.expected):
            raise cursor_moved()

    def forget(self, table: Table) -> int:
        """Discard the cursor and the rows at once, ahead of the load."""
        with self.db.transaction(table.sql):
            cursors.save(self.db, self.load.run.pipeline, self.load.name, self.expected, None)
            deleted = self.db.execute(f"delete from {table.sql}") if table.exists else 0
        self.expected = None
        return deleted

    def commit(self, cursor: Json) -> None:
        if self.table is None and (self.load.drop or self.load.must_cover):
            from cronload.columns.arrow import NO_ROWS

            self.write(NO_ROWS)
        with self.transaction:
            cursors.save(self.db, self.load.run.pipeline, self.load.name, self.expected, cursor)

    def close(self) -> None:
        with self.connection, suppress(CronloadError), self.transaction:
            raise CronloadError("Whatever was not committed is rolled back.")
