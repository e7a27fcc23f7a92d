"""The alerts that are open: which pipelines people were told are failing, for what, and when."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from cronload.columns.kinds import INTEGER, TEXT, TIMESTAMP
from cronload.warehouse.db import Db
from cronload.warehouse.history import restored, stored

FORMAT = 1
_COLUMNS = {"pipeline": TEXT, "failed_tasks": TEXT, "sent_utc": TIMESTAMP, "format": INTEGER}


@dataclass(frozen=True)
class Notice:
    failed_tasks: str
    sent: datetime


def every(db: Db) -> dict[str, Notice]:
    table = db.find_own_table("alerts")
    rows = db.query(f"select pipeline, failed_tasks, sent_utc from {table}", []) if table else []
    return {pipeline: Notice(tasks, restored(sent)) for pipeline, tasks, sent in rows}


def save(db: Db, changes: Mapping[str, Notice | None]) -> None:
    """None closes a pipeline's alert."""
    table = db.own_table("alerts", _COLUMNS, ("pipeline",))
    with db.transaction():
        for pipeline, notice in changes.items():
            db.execute(f"delete from {table} where pipeline = ?", [pipeline])
            if notice:
                row = [pipeline, notice.failed_tasks, stored(notice.sent), FORMAT]
                db.execute(f"insert into {table} ({', '.join(_COLUMNS)}) values (?, ?, ?, ?)", row)
