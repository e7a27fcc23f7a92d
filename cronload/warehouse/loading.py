"""One load into one table: the changes of schema first, and then the rows by their mode."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import NO_ROWS, type_of
from cronload.columns.names import find, lookup
from cronload.core.contracts import Rows, Written, left_unmasked
from cronload.core.errors import CronloadError, about
from cronload.core.settings import several
from cronload.warehouse import schema
from cronload.warehouse.faults import Duplicate, fault
from cronload.warehouse.feed import Feed
from cronload.warehouse.modes import SNAPSHOT_AT, VALID_FROM, VALID_TO, Move
from cronload.warehouse.tables import Column, Table
from cronload.warehouse.writer import TableWriter

_WIDEST_INDEX = 4


class Loading:
    def __init__(self, writer: TableWriter, table: Table, rows: Rows) -> None:
        self.writer, self.db, self.load, self.options = writer, writer.db, writer.load, writer.options
        self.table, self.mode = table, writer.options.mode
        load, options = self.load, self.options
        self.gone = load.gone if self.mode in ("merge", "history") and load.gone and load.gone.count != 0 else None
        self.is_empty = rows.count == 0 or (rows.count is None and not any(len(batch) for batch in rows.read([])))
        if self.is_empty and self.gone and not len(rows.schema):
            rows = replace(NO_ROWS, schema=self.gone.schema)
        self.names = rows.schema.names
        self.empties = load.drop or self.mode == "replace"
        self.key = self.choose_key()
        self.delete_missing = load.complete and (options.delete_missing or self.mode == "history")
        if self.empties and table.referenced and self.names and self.db.is_filled(table):
            self.spare_referenced_rows()
        self.moment = (load.run.scheduled_for if self.mode == "snapshot" else load.run.started).astimezone(UTC)
        self.stamps = self.choose_stamps() if self.names else {}
        self.rows = schema.with_constants(rows, self.stamps)
        self.afresh = self.empties and (load.drop or load.must_cover) and not table.referenced and not self.is_empty
        key = () if self.mode == "append" else self.key
        self.plan = schema.plan(self.db, table, self.rows, policy=options.schema, key=key, afresh=self.afresh)
        self.indexes = self.choose_indexes()

    def named(self, option: str, names: Sequence[str]) -> tuple[str, ...]:
        with about(f"{option}="):
            return tuple(find(self.load.column(name), self.names) for name in names) if self.names else ()

    def choose_key(self) -> tuple[str, ...]:
        traits = self.load.traits
        if self.mode == "append" and traits.rereads:
            return traits.key or self.named("key", several(self.options.key))
        if self.mode not in ("merge", "history"):
            return ()
        key = self.named("key", several(self.options.key)) or traits.key
        if not key and self.names:
            raise CronloadError(
                f"mode={self.mode!r} needs a key, and the source has none.", 'Name the column, like key="id".'
            )
        return key

    def spare_referenced_rows(self) -> None:
        """Deleting every row would cascade to other tables, or be refused; so only those that are missing go."""
        primary = [lookup(name, self.names) for name in self.table.primary_key]
        key = self.named("key", several(self.options.key)) or self.key
        self.key = key or (tuple(name for name in primary if name) if all(primary) else ())
        if not self.key or self.mode in ("history", "snapshot"):
            raise CronloadError(
                "Foreign keys of other tables point to this one, and emptying it could delete their rows.",
                "Load it with mode='replace' or 'merge', and name the column that identifies a row with key=.",
            )
        self.mode, self.empties, self.delete_missing = "merge", False, True

    def choose_stamps(self) -> dict[str, pa.Scalar]:
        stamps: dict[str, datetime | None] = {}
        if self.options.loaded_at:
            stamps[self.options.loaded_at] = self.load.run.started.astimezone(UTC)
        if self.mode == "history":
            stamps |= {VALID_FROM: self.moment, VALID_TO: None}
        if self.mode == "snapshot":
            stamps[SNAPSHOT_AT] = self.moment
        zoneless = [column.name for column in self.table.columns.values() if column.kind == kinds.TIMESTAMP]
        return {
            name: pa.scalar(at, type_of(kinds.TIMESTAMP if lookup(name, zoneless) else kinds.TIMESTAMPTZ))
            for name, at in stamps.items()
        }

    def choose_indexes(self) -> dict[tuple[str, ...], bool]:
        """Which columns, and whether they are unique."""
        wanted = [self.named("indexes", several(names)) for names in self.options.indexes]
        if self.table.ours or not self.db.has_hash_joins:
            rereads_by = self.load.traits.cursor if self.mode == "append" and self.load.traits.rereads else None
            key = () if self.mode == "append" and len(self.key) > _WIDEST_INDEX else self.key  # it may be the whole row
            wanted.append((SNAPSHOT_AT,) if self.mode == "snapshot" else key or several(rereads_by))
        unique = self.key if self.table.ours and self.mode == "merge" else None
        found = [(tuple(column.name for column in self.stored(names)), names == unique) for names in wanted]
        return {columns: is_key for columns, is_key in sorted(found) if columns}

    def stored(self, names: Sequence[str]) -> list[Column]:
        return [self.plan.columns[name] for name in names if name in self.plan.columns]

    def run(self) -> Written:
        db, table, plan = self.db, self.table, self.plan
        if plan.untyped and not self.is_empty:
            self.load.notes.say(f"Columns with no value yet are not created: {', '.join(plan.untyped)}.")
        if not table.exists and all(name in self.stamps for name in plan.columns):
            if self.is_empty:
                return Written()
            raise CronloadError("The rows have no value in any column, so no table can be made for them.")
        deleted = self.change_schema()
        filled = table.exists and db.is_filled(table)
        if filled and self.load.drop and self.empties:
            deleted, filled = db.execute(f"delete from {table.sql}"), False
        written = self.move(filled)
        if self.is_empty and written.deleted and not (self.options.allow_empty or self.load.drop or self.gone):
            raise CronloadError(
                f"There are no rows to load, which would remove {written.deleted:,} stored row(s), so nothing changed.",
                "If an empty result is right, set allow_empty=True on the destination.",
            )
        replaced = self.options.mode in ("replace", "snapshot")
        if replaced and self.mode == "merge":
            written.rows = self.feed.count
        return Written(written.rows, 0 if replaced else deleted + written.deleted, plan.changes())

    def change_schema(self) -> int:
        """Ends inside the load's transaction. Returns how many rows it had to discard."""
        db, table, plan, deleted = self.db, self.table, self.plan, 0
        discards = self.afresh and bool(plan.retyped or plan.dropped)
        if not db.ddl_in_transactions:
            if discards or not table.exists:
                # The table will be empty even if the load fails, and then no cursor may say otherwise.
                deleted = self.writer.forget(table)
            schema.apply(db, plan)
            try:
                self.reindex(build=True)
            except Duplicate:
                if not self.afresh:
                    raise
                deleted = self.writer.forget(table)
                self.reindex(build=True)
            self.writer.begin()
        elif discards or not table.exists:
            self.writer.begin(altering=table.exists)
            deleted = db.execute(f"delete from {table.sql}") if table.exists else 0
            schema.apply(db, plan)
            self.reindex()
        else:
            if plan.changes():
                with db.transaction(table.sql, altering=True):
                    if db.describe(self.options.table).columns != table.columns:
                        raise fault("race", "")
                    schema.apply(db, plan)
            self.writer.begin()
            self.reindex()
        return deleted

    def reindex(self, build: bool = False) -> None:
        if self.names:
            schema.drop_stale_keys(self.db, self.table, self.indexes)
        if build:
            schema.index(self.db, self.table, self.indexes)

    def move(self, filled: bool) -> Written:
        db, table, plan, load, options = self.db, self.table, self.plan, self.load, self.options
        keyed = self.mode in ("merge", "history")
        marker = self.named("deleted", several(options.deleted)) or several(load.traits.deleted)
        self.feed = Feed(db, self.rows, plan.columns, table.ours, self.key, marker[0] if marker and keyed else None)
        cursor = next(iter(self.stored(several(load.traits.cursor))), None)
        move = Move(db, table, self.feed, filled, lambda: self.reindex(build=True), self.stored(self.key), cursor)
        move.stamps, move.delete_missing, move.must_cover = (
            self.stored([*self.stamps]),
            self.delete_missing,
            load.must_cover,
        )
        leftovers = [column for column in schema.leftovers(plan) if column.name not in plan.dropped]
        if table.ours and keyed:
            move.blanked = leftovers
        elif (
            keyed and load.must_cover and any(db.is_filled(table, f"{db.quote(c.name)} is not null") for c in leftovers)
        ):
            raise left_unmasked()
        if self.gone and move.key:
            known = {name: plan.columns[name] for name in self.gone.schema.names if name in plan.columns}
            move.gone = Feed(db, self.gone, known, table.ours, gone=True) if known else None
        self.dispatch(move)
        self.reindex(build=True)
        load.notes.count("NUL characters replaced by U+FFFD", self.feed.nuls)
        if options.delete_missing and not load.complete:
            load.notes.say("No missing key was deleted, because this run did not read everything.")
        return move.written

    def dispatch(self, move: Move) -> None:
        if self.is_empty and not move.gone:
            self.nothing_came(move)
        elif self.key and not move.key:
            raise CronloadError(f"Row 1 has no value for its key ({', '.join(self.key)}).", "Choose another key.")
        elif self.mode == "merge":
            move.merge()
        elif self.mode == "history":
            move.history(self.plan.columns[VALID_TO], self.moment)
        elif self.mode == "snapshot":
            move.snapshot(self.plan.columns[SNAPSHOT_AT], self.moment)
        elif self.mode == "replace":
            move.replace()
        elif not self.load.traits.rereads:
            move.append()
        elif move.key or move.cursor or not move.filled:
            move.append_unseen()
        else:
            raise CronloadError(
                "The source reads some rows again, and without its key or cursor column they cannot be told apart.",
                "Keep those columns, or name the column that identifies a row with key=.",
            )

    def nothing_came(self, move: Move) -> None:
        db, stamp = self.db, lookup(SNAPSHOT_AT if self.mode == "snapshot" else VALID_TO, self.table.columns)
        if self.mode == "snapshot" and stamp:
            move.delete(f"{db.quote(stamp)} = ?", [self.moment])
        elif self.mode == "history" and stamp and self.delete_missing:
            close = f"update {self.table.sql} set {db.quote(stamp)} = ? where {db.quote(stamp)} is null"
            move.written.deleted = db.execute(close, [self.moment])
        elif self.mode == "replace" or (self.mode == "merge" and self.delete_missing):
            move.delete("1 = 1")
        move.insist_on_covering("1 = 1")
