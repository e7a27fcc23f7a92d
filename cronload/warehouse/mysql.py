"""MySQL and MariaDB. Both commit at every change of schema, so none is made inside a load's transaction."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar

from cronload.columns import kinds
from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError, require
from cronload.core.threads import ahead
from cronload.warehouse.address import CONNECT_SECONDS, patience, reach
from cronload.warehouse.db import Db
from cronload.warehouse.faults import fault
from cronload.warehouse.tables import MARK, Column, Table

if TYPE_CHECKING:
    import pyarrow as pa

pymysql = require("pymysql", "PyMySQL")

_KEY_CHARACTERS, _PREFIX, _LARGEST_SCALE, _STATEMENT_BYTES = 760, 100, 30, 2**20
_KINDS = {
    r"tinyint\(1\)": kinds.BOOLEAN,
    "bigint.* unsigned": Kind("decimal", 0),
    r"\w*int\b": kinds.INTEGER,
    "double|float": kinds.FLOAT,
    r"\w*(char|text)|enum": kinds.TEXT,
    r"\w*(blob|binary)": kinds.BINARY,
    "datetime": kinds.TIMESTAMP,
    "timestamp": kinds.TIMESTAMPTZ,
    "date": kinds.DATE,
    "time": kinds.TIME,
    "json": kinds.JSON,
}
_CAUSES = {
    "duplicate": (1062, 1586),
    "null": (1048, 1364),
    "foreign key": (1216, 1217, 1451, 1452),
    "lock": (1205,),
    "check": (3819, 4025),
    "value": (1264, 1265, 1292, 1366, 1367, 1406, 3140),
    "full": (1021, 1114, 1038),
    "limit": (1071, 1117, 1118, 1153),
    "read-only": (1290, 1792),
    "denied": (1044, 1142, 1143, 1227),
    "race": (1020, 1050, 1213),
    "lost": (0, 1053, 1927, 2006, 2013, 4031),
    "sql": (1049, 1052, 1054, 1055, 1060, 1064, 1103, 1111, 1146, 1166, 1170, 1305, 1356),
}
_SETTINGS = """set time_zone = '+00:00', max_sort_length = 16384, sort_buffer_size = 8388608, lock_wait_timeout = {0},
    innodb_lock_wait_timeout = {0}, sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"""


class MySql(Db):
    # What has no exact type here is named in the column's comment. MySQL's own JSON type rounds long numbers.
    TYPES: ClassVar = {
        "boolean": "tinyint(1)",
        "integer": "bigint",
        "float": "double",
        "decimal": "decimal(65,{scale})",
        "binary": "longblob",
        "date": "date",
        "time": "time(6)",
        **dict.fromkeys(("timestamp", "timestamptz"), "datetime(6)"),
        **dict.fromkeys(("text", "json"), "longtext"),
    }
    errors = pymysql.Error
    placeholder = "%s"
    ddl_in_transactions = False
    has_hash_joins = False
    held_lock: str | None = None

    def open(self) -> Any:
        at, options = self.address, {name.replace("-", "_").lower(): v for name, v in self.address.options.items()}
        if not at.database:
            raise CronloadError("The database URL names no database.", "End it with /NAME.")
        mode = options.get("ssl_mode", options.get("sslmode", "")).lower()
        tls: dict[str, Any] = {"ssl_disabled": True} if mode.startswith("disable") else {}
        if mode.startswith("verify") or "ssl_ca" in options:
            tls = {"ssl": {"ca": options.get("ssl_ca"), "verify_mode": True, "check_hostname": mode[-2:] != "ca"}}
        elif mode.startswith("require"):
            tls = {"ssl": {"verify_mode": False, "check_hostname": False}}
        conversions = pymysql.converters.conversions | {pymysql.FIELD_TYPE.DATETIME: _in_utc}

        def attempt() -> Any:
            return pymysql.connect(
                host=at.host,
                port=at.port or 3306,
                user=at.user,
                password=at.password.encode(),
                database=at.database,
                unix_socket=options.get("unix_socket"),
                charset="utf8mb4",
                **{"autocommit": True, "connect_timeout": CONNECT_SECONDS, "read_timeout": 6 * 3600, **tls},
                conv=conversions,
                init_command=_SETTINGS.format(int(patience(60, least=2))),
                client_flag=pymysql.constants.CLIENT.FOUND_ROWS,
            )

        connection = reach(at, attempt, pymysql.Error)
        self.default_schema = at.database
        # Under the usual collations 'a', 'A' and 'a ' would be one key.
        self.collation = "utf8mb4_nopad_bin" if "MariaDB" in connection.get_server_info() else "utf8mb4_0900_bin"
        return connection

    def explain(self, error: Any) -> CronloadError:
        code, message = error.args if len(error.args) == 2 else (0, str(error))
        cause = next((cause for cause, codes in _CAUSES.items() if code in codes), "other")
        column = re.search(r"(?:for column|^Column|^Field) (?:\S*\.)?[`'](\w+)[`'][a-z ]*(?:row (\d+))?$", message)
        row = column and column[2] and int(column[2]) + getattr(error, "rows_before", 0)
        return fault(cause, message, code, column=column and column[1], row=row)

    def parameter(self, value: object) -> object:
        return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value

    def begin(self, lock: str | None, altering: bool) -> None:
        if lock:
            self.held_lock = hashlib.sha256(f"cronload {self.address.database} {lock}".encode()).hexdigest()
            if self.query("select get_lock(?, ?)", [self.held_lock, int(patience(120, least=2))]) != [(1,)]:
                raise fault("lock", "")
        self.execute("begin")

    def finish(self) -> None:
        super().finish()
        if self.held_lock and self.connection:
            with suppress(CronloadError):
                self.query("select release_lock(?)", [self.held_lock])
        self.held_lock = None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def inspect(self, schema: str, name: str) -> Table:
        def catalog(columns: str, view: str, rest: str = "") -> list[tuple[Any, ...]]:
            which = "table_schema = ? and table_name = ?"
            return self.query(f"select {columns} from information_schema.{view} where {which} {rest}", [schema, name])

        table = self.blank(schema, name)
        if not (found := catalog("table_comment, table_type = 'VIEW'", "tables")):
            return table
        table.comment, table.is_view = found[0]
        facts = "column_name, column_type, collation_name, column_comment, column_default, extra"
        table.columns = {row[0]: _column(*row) for row in catalog(facts, "columns", "order by ordinal_position")}
        for index, column in catalog("index_name, column_name", "statistics", "order by seq_in_index"):
            table.indexes[index] = (*table.indexes.get(index, ()), column)
        table.primary_key = table.indexes.get("PRIMARY", ())
        if not name.startswith("_cronload_"):
            links = self.query(
                "select constraint_schema, table_name, unique_constraint_schema, referenced_table_name "
                "from information_schema.referential_constraints where ? in (table_name, referenced_table_name)",
                [name],
            )
            others = [link for link in links if link[:2] != link[2:]]
            table.parents = tuple(self.label(*link[2:]) for link in others if link[:2] == (schema, name))
            table.referenced = any(link[2:] == (schema, name) for link in others)
        return table

    def column(self, name: str, kind: Kind, key: Sequence[str] = ()) -> Column:
        made = super().column(name, kind)
        declared, length = made.type, None
        if name in key and declared.startswith("long"):  # an index holds 3,072 bytes
            length = _KEY_CHARACTERS // len(key)
            declared = f"{'varchar' if declared == 'longtext' else 'varbinary'}({length})"
        if made.kind in (kinds.TEXT, kinds.JSON):
            declared += f" collate {self.collation}"
        if kind in (kinds.JSON, kinds.TIMESTAMPTZ):
            declared += f" comment '{kind}'"
        return Column(name, declared, made.kind, length)

    def storage(self, kind: Kind, stored: Kind, fit_floats: Callable[[], bool]) -> Kind:
        return kinds.TEXT if (kind.scale or 0) > _LARGEST_SCALE else super().storage(kind, stored, fit_floats)

    def create(self, table: Table, columns: Iterable[Column], key: Sequence[str] = ()) -> None:
        self.create_schema(table.schema)
        self.execute(f"create table {table.sql} ({self.definitions(columns, key)}) engine = InnoDB comment = '{MARK}'")

    def add_columns(self, table: Table, columns: Sequence[Column]) -> None:
        self.execute(f"alter table {table.sql} {', '.join(f'add {self.definitions([c])}' for c in columns)}")

    def retype(self, table: Table, columns: Sequence[Column]) -> None:
        """In one statement, so that it happens whole or not at all; which leaves no way to respell values."""
        for column in columns:
            old = table.columns[column.name].kind or kinds.TEXT
            respelled = column.kind == kinds.JSON or (column.kind == kinds.TEXT and old.name in ("boolean", "binary"))
            if respelled and old.name not in kinds.NUMERIC and self.is_filled(table):
                raise CronloadError(
                    f"Column {column.name!r} would change from {old} to {column.kind}, which MySQL cannot do safely.",
                    f"Cast it to {old} in the pipeline, or run once with --drop.",
                )
        self.execute(f"alter table {table.sql} {', '.join(f'modify {self.definitions([c])}' for c in columns)}")

    def indexed(self, columns: Iterable[Column]) -> str:
        long = r"\w*(text|blob)|json"
        return ", ".join(self.quote(c.name) + f"({_PREFIX})" * bool(re.match(long, c.type)) for c in columns)

    def create_index(self, table: Table, name: str, columns: Sequence[str], unique: bool) -> None:
        stored = self.inspect(table.schema, table.name).columns
        parts = self.indexed(stored[column] for column in columns)
        unique = unique and parts == self.listed(columns)  # values that share a prefix are not the same
        self.execute(f"create {'unique ' * unique}index {name} on {table.sql} ({parts})")

    def drop_index(self, table: Table, name: str) -> None:
        self.execute(f"drop index {self.quote(name)} on {table.sql}")

    def create_temporary(self, name: str, columns: Sequence[Column], key: Sequence[Column]) -> None:
        self.execute(f"create temporary table {name} ({self.definitions(columns)}, index ({self.indexed(key[:7])}))")
        self.temporary.append(name)

    def publish(self, table: Table, select: str, view: bool) -> None:
        new, old = (self.blank(table.schema, f"_cronload_{self.held_lock:.16}_{age}").sql for age in ("new", "old"))
        for leftover in ("table", "view"):
            with suppress(CronloadError):
                self.execute(f"drop {leftover} if exists {new}, {old}")
        self.execute(f"create {'view' if view else 'table'} {new} as {select}")
        self.execute(f"rename table {f'{table.sql} to {old}, ' * table.exists}{new} to {table.sql}")
        self.execute(f"drop {'view' if table.is_view else 'table'} if exists {old}")

    def same(self, left: str, right: str) -> str:
        return f"{left} <=> {right}"

    def comparable(self, value: str, column: Column) -> str:
        return f"cast({value} as binary)" if column.kind == kinds.TEXT and self.collation not in column.type else value

    def update(self, table: Table, values: Mapping[str, str], source: str, condition: str) -> str:
        assignments = ", ".join(f"{table.sql}.{self.quote(name)} = {value}" for name, value in values.items())
        return f"update {table.sql}, {source} set {assignments} where {condition}"

    def copy(self, table: str, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        """Long INSERT statements. LOAD DATA LOCAL is often switched off, and turns errors into warnings."""
        from cronload.warehouse.encodings import value_lists

        insert, done = f"insert into {table} ({self.listed(column.name for column in columns)}) values ".encode(), 0
        with self.explained(), closing(ahead(value_lists(batches, _literals, _STATEMENT_BYTES), depth=8)) as lists:
            for values, count in lists:
                try:
                    self.connected().query(insert + values)
                except pymysql.Error as error:
                    error.rows_before = done
                    raise
                done += count


def _literals(array: pa.Array, kind: Kind) -> pa.Array:
    import pyarrow.compute as pc

    from cronload.warehouse.encodings import quoted

    text = quoted(array, kind, zone="")
    return pc.binary_join_element_wise("x", text, "") if kind == kinds.BINARY else text


def _in_utc(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def _column(name: str, declared: str, collation: str | None, comment: str, default: object, extra: str) -> Column:
    kind = next((kind for pattern, kind in _KINDS.items() if re.match(pattern, declared)), None)
    size = re.match(r"\w+\((?:\d+,)?(\d+)\)", declared)
    length = None
    if size and declared.startswith("decimal"):
        kind = Kind("decimal", int(size[1]))
    elif kind in (kinds.TIME, kinds.TIMESTAMP, kinds.TIMESTAMPTZ):
        length = int(size[1]) if size else 0
    elif kind in (kinds.TEXT, kinds.BINARY) and size:
        length = int(size[1])
    elif declared.startswith("float"):
        length = 32
    if comment in ("json", "timestamptz"):
        kind = Kind(comment)
    declared += f" collate {collation}" if collation else ""
    return Column(name, declared, kind, length, automatic=default not in (None, "NULL") or bool(extra))
