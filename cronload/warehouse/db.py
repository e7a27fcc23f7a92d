"""One connection, and the SQL that most databases share. A dialect overrides only where it differs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError
from cronload.warehouse.address import Address
from cronload.warehouse.tables import MARK, Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

_PLACEHOLDER = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|\?""")


class Db:
    """Outside `transaction` each statement commits by itself."""

    TYPES: ClassVar[Mapping[str, str]]  # by the name of a kind; one that is not listed is stored as text
    errors: type[Exception]  # the driver's
    placeholder = "?"
    ddl_in_transactions = True
    has_indexes = True  # and savepoints
    has_hash_joins = True
    replaces_nul = False  # its text cannot hold that character

    def __init__(self, address: Address) -> None:
        self.address = address
        self.connection: Any = None
        self.default_schema = ""
        self.in_transaction = False
        self.own_tables: dict[str, str] = {}
        self.temporary: list[str] = []

    # What every dialect supplies

    def open(self) -> Any:
        raise NotImplementedError

    def explain(self, error: Any) -> CronloadError:
        raise NotImplementedError

    def inspect(self, schema: str, name: str) -> Table:
        raise NotImplementedError

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        """Insert batches that have these columns, in this order."""
        raise NotImplementedError

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        """Give stored columns these types, with their values converted and their dependents kept."""
        raise NotImplementedError

    # Statements and transactions

    def query(self, sql: str, params: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Parameters are written `?`. JSON comes back as text, and a timestamptz as a datetime with a zone."""
        with self.explained():
            return list(self.run(sql, params).fetchall())

    def execute(self, sql: str, params: Sequence[object] = ()) -> int:
        """Returns the number of rows that it changed."""
        with self.explained():
            return max(0, int(self.run(sql, params).rowcount))

    def run(self, sql: str, params: Sequence[object]) -> Any:
        cursor = self.connected().cursor()
        if not params:
            cursor.execute(sql)
            return cursor
        if self.placeholder != "?":
            sql = _PLACEHOLDER.sub(lambda found: found[1] or self.placeholder, sql.replace("%", "%%"))
        cursor.execute(sql, [self.parameter(value) for value in params])
        return cursor

    def parameter(self, value: object) -> object:
        return value

    def connected(self) -> Any:
        if self.connection is None:
            self.connection = self.open()
        return self.connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise self.explain(error) from None

    def begin(self, lock: str | None, altering: bool) -> None:
        self.execute("begin")

    @contextmanager
    def transaction(self, lock: str | None = None, *, altering: bool = False) -> Iterator[None]:
        """Transactions that name the same `lock` take turns. One inside another is part of it."""
        if self.in_transaction:
            yield
            return
        try:
            self.begin(lock, altering)
            self.in_transaction = True
            yield
            self.execute("commit")
        except BaseException:
            self.own_tables.clear()
            try:
                self.execute("rollback")
            except CronloadError:
                self.close()
            raise
        finally:
            self.in_transaction = False
            self.finish()

    def finish(self) -> None:
        """Clear up after a transaction."""
        while self.temporary and self.connection:
            with suppress(CronloadError):
                self.execute(f"drop table if exists {self.temporary.pop()}")
        self.temporary.clear()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.execute("savepoint attempt")
        try:
            yield
        except CronloadError:
            with suppress(CronloadError):
                self.execute("rollback to savepoint attempt")
            raise

    def is_alive(self, idle_seconds: float) -> bool:
        try:
            return bool(self.query("select 1"))
        except CronloadError:
            return False

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            with suppress(self.errors):
                connection.close()

    # Names and types

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def listed(self, names: Iterable[str], table: str = "") -> str:
        return ", ".join(f"{table}{'.' * bool(table)}{self.quote(name)}" for name in names)

    def blank(self, schema: str, name: str) -> Table:
        return Table(schema, name, ".".join(self.quote(part) for part in (schema, name) if part))

    def describe(self, name: str) -> Table:
        """A table by the name that a user gives: `table` or `schema.table`."""
        self.connected()
        schema, _, name = name.rpartition(".")
        table = self.inspect(schema or self.default_schema, name)
        table.check_format()
        return table

    def label(self, schema: str, name: str) -> str:
        return name if schema == self.default_schema else f"{schema}.{name}"

    def is_filled(self, table: Table, condition: str = "1 = 1") -> bool:
        return table.exists and bool(self.query(f"select 1 from {table.sql} where {condition} limit 1"))

    def column(self, name: str, kind: Kind, key: Sequence[str] = ()) -> Column:
        """The column that we would make for a kind."""
        kind = kind if kind.name in self.TYPES else kinds.TEXT
        return Column(name, self.TYPES[kind.name].format(scale=kind.scale or 0), kind)

    def storage(self, kind: Kind, stored: Kind, fit_floats: Callable[[], bool]) -> Kind:
        """The kind in which a column that is `stored` now would hold values of `kind`."""
        return kind if kind.name in self.TYPES else kinds.TEXT

    # Definitions

    def definitions(self, columns: Iterable[Column], key: Sequence[str] = ()) -> str:
        parts = [f"{self.quote(column.name)} {column.type}" for column in columns]
        return ", ".join(parts + [f"primary key ({self.listed(key)})"] * bool(key))

    def create_schema(self, schema: str) -> None:
        # Even with IF NOT EXISTS, creating one takes a right that its users need not have.
        known = "select 1 from information_schema.schemata where schema_name = ?"
        if schema != self.default_schema and not self.query(known, [schema]):
            self.execute(f"create schema if not exists {self.quote(schema)}")

    def create(self, table: Table, columns: Iterable[Column], key: Sequence[str] = ()) -> None:
        self.create_schema(table.schema)
        self.execute(f"create table {table.sql} ({self.definitions(columns, key)})")
        self.execute(f"comment on table {table.sql} is '{MARK}'")

    def add_columns(self, table: Table, columns: Sequence[Column]) -> None:
        for column in columns:
            self.execute(f"alter table {table.sql} add column {self.definitions([column])}")

    def drop_column(self, table: Table, name: str) -> None:
        self.execute(f"alter table {table.sql} drop column {self.quote(name)}")

    def create_index(self, table: Table, name: str, columns: Sequence[str], unique: bool) -> None:
        self.execute(f"create {'unique ' * unique}index {self.quote(name)} on {table.sql} ({self.listed(columns)})")

    def drop_index(self, table: Table, name: str) -> None:
        self.execute(f"drop index {self.blank(table.schema, name).sql}")

    def create_temporary(self, name: str, columns: Sequence[Column], key: Sequence[Column]) -> None:
        """It lasts until the transaction ends. `key` is what it will be joined by."""
        self.execute(f"create temporary table {name} ({self.definitions(columns)})")
        self.temporary.append(name)

    def prepare_to_join(self, name: str, key: Sequence[Column]) -> None:
        """Called when a temporary table has been filled."""

    def join_in_order(self) -> None:
        """Called when the rest of a transaction joins rows that are in the order of the stored table's index."""

    def publish(self, table: Table, select: str, view: bool) -> None:
        """Replace a model, inside a transaction."""
        if table.exists:
            self.execute(f"drop {'view' if table.is_view else 'table'} {table.sql}")
        self.execute(f"create {'view' if view else 'table'} {table.sql} as {select}")

    # Expressions

    def same(self, left: str, right: str) -> str:
        """Equality under which null equals null, in a form that the planner can join by."""
        return f"{left} is not distinct from {right}"

    def differ(self, columns: Sequence[Column], left: str, right: str) -> str:
        one, other = (
            ", ".join(self.comparable(f"{t}.{self.quote(c.name)}", c) for c in columns) for t in (left, right)
        )
        return f"not ({self.same(f'({one})', f'({other})')})"

    def comparable(self, value: str, column: Column) -> str:
        """The value in a form that equals only an identical one."""
        return value

    def sortable(self, value: str, column: Column) -> str:
        return value

    def update(self, table: Table, values: Mapping[str, str], source: str, condition: str) -> str:
        assignments = ", ".join(f"{self.quote(name)} = {value}" for name, value in values.items())
        return f"update {table.sql} set {assignments} from {source} where {condition}"

    def as_text(self, value: str, kind: Kind | None) -> str:
        """SQL that spells a stored value as `columns.convert.as_text` spells a new one."""
        if kind == kinds.BOOLEAN:
            return f"case when {value} then 'true' when not {value} then 'false' end"
        text = f"cast({value} as {self.TYPES['text']})"
        if kind in (kinds.TIMESTAMP, kinds.TIMESTAMPTZ):
            return f"replace(replace(replace({text}, ' ', 'T'), '+00:00', 'Z'), '+00', 'Z')"
        return text

    # Our own tables

    def own_place(self, name: str) -> Table:
        """Where one of our tables is, or would go."""
        return self.describe(f"_cronload_{name}")

    def find_own_table(self, name: str) -> str | None:
        """The quoted name of one of our bookkeeping tables, if it exists. Creates nothing."""
        if name not in self.own_tables and (table := self.own_place(name)).exists:
            self.own_tables[name] = table.sql
        return self.own_tables.get(name)

    def own_table(self, name: str, columns: Mapping[str, Kind], key: tuple[str, ...]) -> str:
        """The same, created if need be. Call it before a transaction, since some databases commit when they create."""
        if not self.find_own_table(name):
            with self.transaction("cronload", altering=True):
                if not (table := self.own_place(name)).exists:
                    self.create(table, [self.column(column, kind, key) for column, kind in columns.items()], key)
            self.own_tables[name] = table.sql
        return self.own_tables[name]
