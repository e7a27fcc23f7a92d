"""What a load would write, with nothing written."""

from dataclasses import dataclass, field

from cronload.columns.names import assign_names
from cronload.core.contracts import Notes
from cronload.core.secrets import redact
from cronload.engine.plan import Job, Plan
from cronload.engine.tables import rows_of

MOST_ROWS = 1000


@dataclass
class Preview:
    count: int = 0
    types: dict[str, str] = field(default_factory=dict)
    rows: list[list[str | None]] = field(default_factory=list)


def preview(plan: Plan, job: Job, notes: Notes) -> Preview:
    from cronload.columns.arrow import kind_of
    from cronload.columns.convert import as_text

    rows = rows_of(plan, job.inputs[0] if job.kind == "load" else job, notes)
    if rows is None:
        return Preview()
    names, kinds = assign_names(rows.schema.names, {}), [kind_of(column) for column in rows.schema]
    shown = Preview(types={names[name]: kind.name for name, kind in zip(rows.schema.names, kinds, strict=True)})
    for batch in rows:
        shown.count += len(batch)
        first = batch.slice(0, MOST_ROWS - len(shown.rows))
        columns = [as_text(column, kind).to_pylist() for column, kind in zip(first.columns, kinds, strict=True)]
        shown.rows += [[value and redact(value[:2000]) for value in row] for row in zip(*columns, strict=True)]
    return shown
