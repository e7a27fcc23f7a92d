"""A task graph as a Mermaid flowchart."""

import re
from collections.abc import Sequence

from cronload.core.outcomes import TaskOutcome
from cronload.report.text import clip, plain

# Mermaid refuses more than 500 edges or 50,000 characters. A character of a label takes up to 9 once it is escaped.
_TASKS, _EDGES, _LABEL = 80, 400, 48
_STYLES = {
    "ok": "fill:#dafbe1,stroke:#1a7f37,color:#0f3d1e",
    "partial": "fill:#fff8c5,stroke:#9a6700,color:#4d3300",
    "failed": "fill:#cf222e,stroke:#82071e,color:#ffffff",
    "blocked": "fill:#fff1e5,stroke:#bc4c00,color:#5c2500,stroke-dasharray:4 3",
    "skipped": "fill:#f6f8fa,stroke:#8c959f,color:#57606a",
}
_SHAPES = {"extract": '(["{}"])', "load": '[("{}")]', "model": '[("{}")]', "choice": '{{{{"{}"}}}}'}
# Besides punctuation: an underscore that could start emphasis, and a space that would make `direction TB` a statement.
_SYNTAX = re.compile(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ")


def most_telling(tasks: Sequence[TaskOutcome], limit: int) -> list[TaskOutcome]:
    """At most `limit` tasks, in their own order: the failed ones, those next to them, then the first."""
    failed = {task.name for task in tasks if task.status == "failed"}
    before = {name for task in tasks if task.name in failed for name in task.after}
    ranked = sorted(tasks, key=lambda t: (t.name not in failed, t.name not in before and failed.isdisjoint(t.after)))
    chosen = {task.name for task in ranked[:limit]}
    return [task for task in tasks if task.name in chosen]


def mermaid(tasks: list[TaskOutcome]) -> str:
    """The flowchart's source, with no fence. Tasks that have a status are coloured by it."""
    shown = most_telling(tasks, _TASKS)
    ids = {task.name: f"n{number}" for number, task in enumerate(shown)}
    lines = []
    for task in shown:
        label = _SYNTAX.sub(lambda found: f"#{ord(found[0])};", clip(plain(task.name), _LABEL)) or " "
        shape = _SHAPES.get(task.kind, '["{}"]').format(label)
        lines.append(ids[task.name] + shape + f":::{task.status}" * (task.status in _STYLES))
    edges = [f"{ids[name]} --> {ids[task.name]}" for task in shown for name in task.after if name in ids]
    lines += edges[:_EDGES]
    if len(shown) < len(tasks) or len(edges) > _EDGES:
        arrows = sum(len(task.after) for task in tasks) - len(edges[:_EDGES])
        lines.append(f'more["Not shown: {len(tasks) - len(shown):,} tasks, {arrows:,} arrows"]')
    used = {task.status for task in shown}
    lines += [f"classDef {status} {style}" for status, style in _STYLES.items() if status in used]
    return "\n    ".join(["flowchart LR", *lines])
