"""Each load's cursor: a JSON object whose "revision" is unique to the commit that stored it."""

from datetime import UTC, datetime

from cronload.columns import kinds
from cronload.core import exact_json
from cronload.core.contracts import Json, cursor_moved
from cronload.warehouse.db import Db
from cronload.warehouse.faults import Duplicate

_COLUMNS = dict.fromkeys(("pipeline", "load_name", "revision", "state"), kinds.TEXT) | {"updated_at": kinds.TIMESTAMPTZ}
_WHICH = "pipeline = ? and load_name = ?"


def prepare(db: Db) -> str:
    """Create the table if need be. Call it before a transaction in which `save` will be called."""
    return db.own_table("cursors", _COLUMNS, ("pipeline", "load_name"))


def read(db: Db, pipeline: str, load: str) -> Json:
    table = db.find_own_table("cursors")
    found = table and db.query(f"select state from {table} where {_WHICH}", [pipeline, load])
    return exact_json.decode(found[0][0].encode()) if found else None


def revision(cursor: Json) -> str | None:
    return None if cursor is None else str(cursor["revision"])


def save(db: Db, pipeline: str, load: str, expected: Json, cursor: Json) -> None:
    """Store `cursor` if the stored one is still `expected`. On either side, None stands for no row."""
    table, which = prepare(db), [pipeline, load]
    values = [revision(cursor), exact_json.encode(cursor).decode(), datetime.now(UTC)]
    if expected is None and cursor is None:
        done = read(db, pipeline, load) is None
    elif expected is None:
        new = f"select ?, ?, ?, ?, ? from (select 1 as n) one where not exists (select 1 from {table} where {_WHICH})"
        try:
            done = db.execute(f"insert into {table} ({', '.join(_COLUMNS)}) {new}", [*which, *values, *which]) > 0
        except Duplicate:
            done = False
    else:
        change = f"update {table} set revision = ?, state = ?, updated_at = ?" if cursor else f"delete from {table}"
        params = [*values * bool(cursor), *which, revision(expected)]
        done = db.execute(f"{change} where {_WHICH} and revision = ?", params) > 0
    if not done:
        raise cursor_moved()


def every(db: Db) -> list[tuple[str, str, Json, datetime]]:
    """The pipeline, load, cursor and time of change of each."""
    table = db.find_own_table("cursors")
    found = db.query(f"select pipeline, load_name, state, updated_at from {table} order by 1, 2") if table else []
    return [(pipeline, load, exact_json.decode(state.encode()), at) for pipeline, load, state, at in found]
