"""What a run shows on its page in GitHub Actions: the step summary, and an annotation for each failure."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.report.graph import mermaid, most_telling
from cronload.report.text import WORDS, clip, counted, duration, plain, verdict

_BYTES = 900_000  # GitHub drops a summary of more than 1 MiB
_ANNOTATIONS = 10  # and shows no more errors than this for a step
_ROWS, _REMARKS = 100, 20
_SIGNS = {"ok": "✅", "partial": "⏳", "failed": "❌", "blocked": "⛔", "skipped": "➖"}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:|//)")


def summary(outcomes: Sequence[RunOutcome], flags: Mapping[str, str], minutes: int | None) -> str:
    """Markdown, with the verdict first and then the pipelines, the worst first."""
    order = ["failed", "blocked", "partial", "ok"]
    outcomes = sorted(outcomes, key=lambda outcome: order.index(outcome.status))
    blocks = [f"## {_SIGNS[outcomes[0].status if outcomes else 'skipped']} {_text(verdict(outcomes))}"]
    if minutes is not None:
        blocks.append(f"Runner time this month: at least {counted(minutes, 'minute')}.")
    size = 0
    for number, outcome in enumerate(outcomes):
        section = "\n\n".join(_section(outcome, flags.get(outcome.pipeline, "")))
        size += len(section.encode())
        if size > _BYTES:
            blocks.append(f"There is no room here for {counted(len(outcomes) - number, 'more pipeline')}: see the log.")
            break
        blocks.append(section)
    return "\n\n".join(blocks) + "\n"


def _section(outcome: RunOutcome, flag: str) -> Iterator[str]:
    took = duration((outcome.finished - outcome.started).total_seconds())
    yield f"### {_SIGNS[outcome.status]} {_text(outcome.pipeline)} {WORDS[outcome.status]} in {took}"
    for task in outcome.failures[:_REMARKS]:
        place = f" ({_text(task.line)})" if task.line else ""
        yield f"> [!CAUTION]\n> Task {_text(task.name)}{place}: {_text(task.error, 2000)}"
    if flag:
        yield f"> [!WARNING]\n> {flag}"
    if not outcome.tasks:
        return
    yield f"```mermaid\n{mermaid(outcome.tasks)}\n```"
    head = ["| Task | Outcome | Read | Written | Deleted | Rejected | Time |", "|---|---|--:|--:|--:|--:|--:|"]
    yield "\n".join([*head, *map(_row, most_telling(outcome.tasks, _ROWS))])
    if len(outcome.tasks) > _ROWS:
        yield f"And {counted(len(outcome.tasks) - _ROWS, 'more task')}."
    changes = [(task.name, change) for task in outcome.tasks for change in task.schema_changes]
    notes = [(task.name, note) for task in outcome.tasks for note in task.notes]
    for title, remarks in (("Schema changes", changes), ("Notes", notes)):
        if remarks:
            lines = [f"- In {_text(name)}: {_text(remark, 500)}" for name, remark in remarks[:_REMARKS]]
            lines += [f"- And {len(remarks) - _REMARKS:,} more."] * (len(remarks) > _REMARKS)
            yield "\n".join([f"**{title}**\n", *lines])


def _row(task: TaskOutcome) -> str:
    counts = (f"{count:,}" if count else "" for count in (task.read, task.written, task.deleted, task.rejected))
    outcome = f"{_SIGNS[task.status]} {task.status}" + f", {task.tries} tries" * (task.tries > 1)
    return f"| {' | '.join([_text(task.name), outcome, *counts, duration(task.seconds) if task.started else ''])} |"


def _text(text: str, length: int = 200) -> str:
    """Text that stays text anywhere but at the start of a line."""
    return _MARKDOWN.sub(r"\\\g<0>", clip(plain(text), length))


def annotations(outcomes: Sequence[RunOutcome], flags: Mapping[str, str]) -> list[str]:
    """Workflow commands that put each failure at the line that declares its task."""
    failures = [(outcome.pipeline, task) for outcome in outcomes for task in outcome.failures]
    commands = []
    for pipeline, task in failures[:_ANNOTATIONS]:
        file, _, line = task.line.rpartition(":")
        place = {"file": file, "line": line} if file and line.isdigit() else {}
        commands.append(_command("error", task.error, **place, title=f"{pipeline}: {task.name} failed"))
    return commands + [_command("warning", flag, title=f"{name}: unusual row count") for name, flag in flags.items()]


def _command(name: str, message: str, **properties: str) -> str:
    def escaped(text: str, special: str) -> str:
        return re.sub(special, lambda found: f"%{ord(found[0]):02X}", clip(plain(text), 4000))

    pairs = ",".join(f"{key}={escaped(value, '[%:,]')}" for key, value in properties.items())
    return f"::{name} {pairs}::{escaped(message, '%')}"
