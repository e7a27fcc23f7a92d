"""A source that keeps changing, and what each load mode should hold afterwards."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

COLUMNS = "id, version, status, amount, note"
NOTES = ["plain", 'a "quote", a comma', "two\nlines", "back\\slash\ttab", "Zoë 東京 😀", "00420", "x" * 3000]


def comparable(rows):
    return sorted((int(a), int(b), status, Decimal(str(amount)), note) for a, b, status, amount, note in rows)


class Model:
    def __init__(self, path, chance):
        self.path, self.chance, self.clock = path, chance, datetime(2020, 1, 1, tzinfo=UTC)
        self.current, self.versions, self.snapshots, self.touched = {}, [], [], set()
        self.execute("create table items (id integer primary key, version, status, amount decimal(12,2), note, at)")

    def execute(self, sql, rows=((),)):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.executemany(sql, rows) if "?" in sql else connection.execute(sql)

    def change(self, count):
        """New rows and updates, some tied or late. A key changes once between checks, so each version is seen."""
        old = [key for key in self.current if key not in self.touched]
        keys = self.chance.sample(old, min(len(old), count // 2))
        keys += range(len(self.current), len(self.current) + count - len(keys))
        self.clock += timedelta(seconds=self.chance.choice([1, 60, 600]))
        rows = []
        for key in keys:
            before = self.current.get(key)
            status, amount = (
                self.chance.choice(["paid", "paid", "refunded"]),
                Decimal(self.chance.randrange(10**6)) / 100,
            )
            row = self.current[key] = (key, before[1] + 1 if before else 1, status, amount, self.chance.choice(NOTES))
            late = timedelta(seconds=0 if before else self.chance.choice([0, 0, 200]))
            self.versions.append(row)
            rows.append((*row[:3], str(amount), row[4], (self.clock - late).isoformat()))
        self.touched.update(keys)
        self.execute("insert or replace into items values (?, ?, ?, ?, ?, ?)", rows)

    def settle(self):
        """A clean run has ended, so the next interval begins."""
        self.snapshots += self.current.values()
        self.touched.clear()

    def expected(self, mode):
        now = list(self.current.values())
        paid = [row for row in now if row[2] == "paid"]
        by_mode = {"merge": paid, "replace": now, "current": now, "snapshot": self.snapshots}
        return sorted(by_mode.get(mode, self.versions))
