"""What a database says of a table, in the same terms for every dialect."""

import re
from dataclasses import dataclass, field

from cronload.columns.kinds import Kind
from cronload.core.errors import CronloadError

FORMAT = 1
MARK = f"Made by cronload, format {FORMAT}"  # the comment on every table that we make


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # as the database spells it
    kind: Kind | None  # None for a type that we do not know, whose values the database parses
    length: int | None = None  # the most characters of text, digits of a second, or bits of a float
    automatic: bool = False  # it has a default, or is computed


@dataclass
class Table:
    schema: str
    name: str
    sql: str  # the quoted, qualified name
    columns: dict[str, Column] = field(default_factory=dict)  # none if it does not exist
    comment: str = ""
    is_view: bool = False
    indexes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    primary_key: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()  # the tables that its foreign keys point to
    referenced: bool = False  # by a foreign key of another table

    @property
    def exists(self) -> bool:
        return bool(self.columns)

    @property
    def ours(self) -> bool:
        return not self.exists or "Made by cronload" in self.comment

    def check_format(self) -> None:
        found = re.search(r"Made by cronload, format (\d+)", self.comment)
        if found and int(found[1]) > FORMAT:
            raise CronloadError(f"Table {self.name!r} was written by a newer cronload.", "Update this copy.")
