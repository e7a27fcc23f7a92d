"""The five modes, written once for every dialect. All of this runs inside the load's transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from cronload.columns import kinds
from cronload.core.contracts import Written, left_unmasked
from cronload.warehouse.db import Db
from cronload.warehouse.faults import Duplicate
from cronload.warehouse.feed import GONE, ROW, Feed
from cronload.warehouse.tables import Column, Table

VALID_FROM, VALID_TO, SNAPSHOT_AT = "_valid_from", "_valid_to", "_snapshot_at"
_STAGE, _SURPLUS, _SEEN, _CHANGES, _NEW = map("_cronload_{}".format, ("stage", "surplus", "seen", "changes", "new"))
_MANY_ROWS = 100_000


@dataclass
class Move:
    """One load's rows and the table that they go to."""

    db: Db
    table: Table
    feed: Feed
    filled: bool
    build_indexes: Callable[[], None]
    key: Sequence[Column] = ()
    cursor: Column | None = None
    stamps: Sequence[Column] = ()  # we fill them in, so comparisons ignore them
    blanked: Sequence[Column] = ()  # stored columns that the rows lack, and that a merge sets to null
    gone: Feed | None = None
    delete_missing: bool = False
    must_cover: bool = False
    written: Written = field(default_factory=Written)

    def __post_init__(self) -> None:
        self.stored = self.db.quote(self.table.name)  # not an alias, which some dialects refuse in a DELETE

    @property
    def columns(self) -> list[Column]:
        return [*self.feed.columns.values(), *self.blanked]

    # The modes

    def append(self) -> None:
        self.insist_on_covering("1 = 1")
        self.feed.into(self.table.sql)
        self.written.rows = self.feed.count

    def append_unseen(self) -> None:
        """Append from a source that reads some rows again."""
        self.insist_on_covering("1 = 1")
        identity = [*self.key, *([self.cursor] if self.cursor and self.cursor not in self.key else [])]
        if not self.filled and not self.key:
            self.append()
        elif not self.key:
            self.append_surplus(identity[0])
        elif not self.copy_straight(identity):
            self.stage(identity)
            self.keep_one_of_each(identity)
            self.insert_new(self.matching(identity))

    def replace(self) -> None:
        self.delete("1 = 1")
        self.filled = False
        self.append()

    def snapshot(self, column: Column, moment: datetime) -> None:
        self.delete(f"{self.db.quote(column.name)} = ?", [moment])
        self.append()

    def merge(self) -> None:
        if self.copy_straight(self.key, unique_index=self.table.ours):
            return
        self.stage(self.key)
        self.keep_one_of_each(self.key)
        match = self.matching(self.key)
        if self.delete_missing:
            self.delete(f"not exists (select 1 from {_STAGE} s where {match} and not s.{GONE})")
        elif self.deletions():
            self.delete(f"exists (select 1 from {_STAGE} s where {match} and s.{GONE})")
        self.insist_on_covering(f"not exists (select 1 from {_STAGE} s where {match})")
        changed = self.changed() if self.filled else ""
        if changed and self.feed.count >= _MANY_ROWS and self.db.has_hash_joins:
            self.set_apart(match, changed)
            self.update(_CHANGES, f"{match} and {changed}")
            self.insert(f"{_CHANGES} s where s.{_NEW}")
            return
        if changed:
            self.update(_STAGE, f"{match} and {changed}")
        self.insert_new(match)

    def history(self, valid_to: Column, moment: datetime) -> None:
        if self.copy_straight(self.key):
            return
        self.stage(self.key)
        self.keep_one_of_each(self.key)
        ended = f"{self.stored}.{self.db.quote(valid_to.name)}"
        match = self.matching(self.key)
        close = f"update {self.table.sql} set {self.db.quote(valid_to.name)} = ? where {ended} is null and"
        if self.delete_missing:
            absent = f"not exists (select 1 from {_STAGE} s where {match} and not s.{GONE})"
            self.written.deleted += self.db.execute(f"{close} {absent}", [moment])
        elif self.deletions():
            reported = f"exists (select 1 from {_STAGE} s where {match} and s.{GONE})"
            self.written.deleted += self.db.execute(f"{close} {reported}", [moment])
        if self.filled and (changed := self.changed()):
            outdated = f"{match} and {ended} is null and {changed}"
            self.db.execute(self.db.update(self.table, {valid_to.name: "?"}, f"{_STAGE} s", outdated), [moment])
        self.insist_on_covering(f"{ended} is not null or not exists (select 1 from {_STAGE} s where {match})")
        self.insert_new(f"{match} and {ended} is null")

    # Their steps

    def copy_straight(self, key: Sequence[Column], unique_index: bool = False) -> bool:
        """Into an empty table, rows whose keys all differ need no second copy. Returns whether these were such."""
        if self.filled or not self.table.ours or not self.db.has_indexes or (self.gone and self.gone.rows.count != 0):
            return False
        indexes = dict(self.table.indexes)
        try:
            with self.db.savepoint():
                self.feed.into(self.table.sql)
                proved = self.feed.ascending or (unique_index and not self.nullable(key))
                repeated = f"select 1 from {self.table.sql} group by {self.listed(key)} having count(*) > 1 limit 1"
                if self.feed.deletions or (not proved and self.db.query(repeated)):
                    raise Duplicate("A key came twice.")
                self.build_indexes()
        except Duplicate:
            self.table.indexes = indexes
            return False
        self.written.rows = self.feed.count
        return True

    def stage(self, key: Sequence[Column]) -> None:
        extra = [self.db.column(ROW, kinds.INTEGER), self.db.column(GONE, kinds.BOOLEAN)]
        self.db.create_temporary(_STAGE, [*self.columns, *extra], key)
        self.feed.into(_STAGE, numbered=True)
        if self.gone:
            self.gone.into(_STAGE, numbered=True)
        self.db.prepare_to_join(_STAGE, [*key, extra[1]])
        if self.filled:
            self.build_indexes()

    def keep_one_of_each(self, key: Sequence[Column]) -> None:
        """Of rows with one key, one that is gone wins, then the highest cursor, and then the last seen."""
        if self.feed.ascending and not (self.gone and self.gone.count):
            return
        order = f"{ROW} desc"
        if self.cursor:
            name = self.db.quote(self.cursor.name)
            order = f"case when {name} is null then 1 else 0 end, {self.db.sortable(name, self.cursor)} desc, {order}"
        order = f"case when {ROW} < 0 then 0 else 1 end, {order}" if self.gone else order
        place = f"row_number() over (partition by {self.listed(key)} order by {order})"
        losers = f"select {ROW} from (select {ROW}, {place} as place from {_STAGE}) ranked where place > 1"
        row = self.db.column(ROW, kinds.INTEGER)
        self.db.create_temporary(_SURPLUS, [row], [row])
        if self.db.execute(f"insert into {_SURPLUS} {losers}"):
            self.db.prepare_to_join(_SURPLUS, [row])
            self.db.execute(f"delete from {_STAGE} where {ROW} in (select {ROW} from {_SURPLUS})")

    def append_surplus(self, cursor: Column) -> None:
        """With no key, whole rows are counted: of three identical ones, of which two are stored, one is new."""
        self.stage([cursor])
        whole, at = (
            [column for column in self.feed.columns.values() if column not in self.stamps],
            self.listed([cursor]),
        )
        self.db.create_temporary(_SEEN, [*whole, self.db.column(ROW, kinds.INTEGER)], [cursor])
        recent = f"{at} in (select {at} from {_STAGE}){f' or {at} is null' * self.nullable([cursor])}"
        names = self.listed(whole)
        counted = f"select {names}, count(*) from {self.table.sql} where {recent} group by {names}"
        self.db.execute(f"insert into {_SEEN} {counted}")
        self.db.prepare_to_join(_SEEN, [cursor])
        ranked = f"select {_STAGE}.*, row_number() over (partition by {names} order by {ROW}) as _place from {_STAGE}"
        known = f"select 1 from {_SEEN} where {self.matching(whole, _SEEN)} and {_SEEN}.{ROW} >= s._place"
        self.insert(f"({ranked}) s where not exists ({known})")

    def set_apart(self, match: str, changed: str) -> None:
        """Most rows of a large merge are stored already. One join finds those that are changed or new."""
        if self.feed.ascending and self.table.ours and self.db.has_indexes:
            self.db.join_in_order()
        new = self.db.column(_NEW, kinds.BOOLEAN)
        self.db.create_temporary(_CHANGES, [*self.columns, new], self.key)
        is_new = f"{self.stored}.{_NEW} is null"
        pairs = f"{_STAGE} s left join (select *, false as {_NEW} from {self.table.sql}) {self.stored} on {match}"
        rest = f"{pairs} where not s.{GONE} and ({is_new} or {changed})"
        self.db.execute(f"insert into {_CHANGES} select {self.listed(self.columns, 's')}, {is_new} from {rest}")
        self.db.prepare_to_join(_CHANGES, [*self.key, new])

    def update(self, source: str, condition: str) -> None:
        values = {c.name: f"s.{self.db.quote(c.name)}" for c in self.columns if c not in self.key}
        self.written.rows = self.db.execute(self.db.update(self.table, values, f"{source} s", condition))

    def insert_new(self, match: str) -> None:
        unseen = f" and not exists (select 1 from {self.table.sql} where {match})" * self.filled
        self.insert(f"{_STAGE} s where not s.{GONE}{unseen}")

    def insert(self, source: str) -> None:
        columns = list(self.feed.columns.values())
        select = f"select {self.listed(columns, 's')} from {source}"
        self.written.rows += self.db.execute(f"insert into {self.table.sql} ({self.listed(columns)}) {select}")

    def delete(self, condition: str, params: Sequence[object] = ()) -> None:
        if self.filled:
            self.written.deleted += self.db.execute(f"delete from {self.table.sql} where {condition}", params)

    def insist_on_covering(self, left_as_it_is: str) -> None:
        if self.must_cover and self.filled and self.db.is_filled(self.table, left_as_it_is):
            raise left_unmasked()

    # Pieces of SQL. `s` is the staged row.

    def matching(self, key: Sequence[Column], stored: str = "") -> str:
        sides = [(self.listed([column], stored or self.stored), self.listed([column], "s"), column) for column in key]
        return " and ".join(self.db.same(a, b) if self.nullable([c]) else f"{a} = {b}" for a, b, c in sides)

    def changed(self) -> str:
        compared = [column for column in self.columns if column not in self.key and column not in self.stamps]
        return self.db.differ(compared, self.stored, "s") if compared else ""

    def listed(self, columns: Sequence[Column], table: str = "") -> str:
        return self.db.listed((column.name for column in columns), table)

    def nullable(self, columns: Sequence[Column]) -> bool:
        return any(column.name in feed.nullable for feed in (self.feed, self.gone) if feed for column in columns)

    def deletions(self) -> int:
        return self.feed.deletions + (self.gone.count if self.gone else 0)
