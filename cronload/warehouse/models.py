"""Tables and views that a user's SQL builds inside the warehouse."""

import re

from cronload.columns import kinds
from cronload.core.contracts import Written
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret
from cronload.warehouse.connect import connect


def build_model(name: str, sql: str, *, view: bool = False, url: str | Secret | None = None) -> Written:
    """Readers see the old model or the new one. Only what an earlier call built is ever replaced."""
    select = re.sub(r";\s*(--[^\n']*\s*)*\Z", "", sql.strip()) + "\n"
    with connect(url) as db:
        models = db.own_table("models", {"name": kinds.TEXT}, ("name",))
        with db.transaction(name):
            table = db.describe(name)
            if not db.query(f"select 1 from {models} where name = ?", [table.sql]):
                if table.exists:
                    raise CronloadError(
                        f"{name!r} already exists and is not a model, so it was left as it is.",
                        "Give the model another name, or drop the table yourself.",
                    )
                db.execute(f"insert into {models} (name) values (?)", [table.sql])
            db.create_schema(table.schema)
            db.publish(table, select, view)
            # SQLite accepts any view, and finds its mistakes only when it is read.
            count = db.query(f"select count(*) from {table.sql}{' where 1 = 0' * view}")[0][0]
        return Written(rows=count)
