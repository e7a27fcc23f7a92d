"""Which outcomes are news, and the one message that tells them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from cronload.core.outcomes import RunOutcome
from cronload.core.settings import setting
from cronload.report.markup import Html, document, tag, web_link
from cronload.report.text import clip, counted, moment, plain
from cronload.warehouse.notices import Notice

if TYPE_CHECKING:
    from cronload.report.channels import Message

SETTINGS = ("SMTP_URL", "ALERT_EMAIL", "ALERT_WEBHOOK_URL", "HEARTBEAT_URL")
_REMINDER = timedelta(hours=20)  # under a day, so that a daily run that starts early still reminds
_SETTLED = timedelta(hours=1)
_TASKS = 10
_COLOURS = {"failed": "#cf222e", "is still failing": "#cf222e", "recovered": "#1a7f37"}
_REPEATS = "While the same tasks keep failing, you are reminded about once a day, and told when they recover."


@dataclass(frozen=True)
class News:
    outcome: RunOutcome
    what: str
    lines: list[str]


def wants_mail() -> bool:
    return bool(setting("SMTP_URL") or setting("ALERT_EMAIL"))


def wanted() -> bool:
    return wants_mail() or bool(setting("ALERT_WEBHOOK_URL"))


def probes() -> dict[str, Callable[[], None]]:
    """A try of each channel that is set, which tells nobody anything."""
    from cronload.report import channels

    every = [
        ("mail", wants_mail(), channels.probe_mail),
        ("webhook", setting("ALERT_WEBHOOK_URL"), channels.probe_webhook),
        ("heartbeat", setting("HEARTBEAT_URL"), channels.probe_heartbeat),
    ]
    return {name: probe for name, is_set, probe in every if is_set}


def news(
    outcomes: Sequence[RunOutcome], told: Mapping[str, Notice], flags: Mapping[str, str]
) -> tuple[list[News], dict[str, Notice | None]]:
    """What there is to tell, the worst first, and how the open alerts change once it is told."""
    failing, other = [], []
    changes: dict[str, Notice | None] = {}
    is_due = False
    # A run that catches up has many outcomes for one pipeline. Its last failure speaks for it, or else its last.
    telling = {outcome.pipeline: outcome for outcome in sorted(outcomes, key=lambda one: one.status == "failed")}
    for outcome in telling.values():
        name, last = outcome.pipeline, told.get(outcome.pipeline)
        age = outcome.finished - last.sent if last else timedelta.max
        if outcome.status == "failed":
            tasks = clip(plain(", ".join(sorted(task.name for task in outcome.failures))), 2000)
            known = last is not None and last.failed_tasks == tasks
            is_due |= not known or age >= _REMINDER
            failing.append(News(outcome, "is still failing" if known else "failed", _causes(outcome)))
            changes[name] = Notice(tasks, outcome.finished)
        elif outcome.status == "blocked":
            failing.append(News(outcome, "could not start", ["A pipeline that it comes after did not succeed."]))
        # A stream can fail and recover every few seconds, and a backfill says nothing of today's data.
        elif last and outcome.trigger != "backfill" and (outcome.trigger != "follow" or age >= _SETTLED):
            other.append(News(outcome, "recovered", [f"It wrote {counted(outcome.written, 'row')}."]))
            changes[name] = None
        if name in flags:
            other.append(News(outcome, "has an unusual row count", [flags[name]]))
    if not is_due and not other:
        return [], {}
    return sorted(failing, key=lambda item: item.outcome.status != "failed") + other, changes


def _causes(outcome: RunOutcome) -> list[str]:
    lines = [f"Task {task.name}{f' ({task.line})' * bool(task.line)}: {task.error}" for task in outcome.failures]
    return lines[:_TASKS] + [f"And {counted(len(lines) - _TASKS, 'more task')}."] * (len(lines) > _TASKS)


def compose(items: Sequence[News]) -> Message:
    from cronload.report.channels import Message

    repository = setting("GITHUB_REPOSITORY")
    titles = [plain(f"{item.outcome.pipeline} {item.what}") for item in items]
    subject = plain(f"{repository}: " * bool(repository)) + clip(", ".join(titles), 120)
    details = [[clip(plain(line), 2000) for line in item.lines] for item in items]
    url, when = web_link(plain(items[0].outcome.url)), f"Run of {moment(items[0].outcome.started)}"
    footer = _REPEATS * any(item.outcome.status == "failed" for item in items)

    paragraphs = ["\n  ".join([title, *lines]) for title, lines in zip(titles, details, strict=True)]
    text = "\n\n".join(filter(None, [when + f": {url}" * bool(url), *paragraphs, footer])) + "\n"
    button = (
        "display:inline-block;padding:9px 16px;border-radius:6px;background:#1f2328;color:#fff;text-decoration:none"
    )
    body = tag(
        "body",
        tag("p", plain(f"{repository} · ") * bool(repository), when, style="color:#59636e"),
        map(_card, items, titles, details),
        url and tag("p", tag("a", "Open the run", href=url, style=button)),
        footer and tag("p", footer, style="color:#59636e;font-size:13px"),
        style="font:15px/1.5 system-ui,sans-serif;color:#1f2328;background:#fff;max-width:640px;padding:8px 16px",
    )
    return Message(subject, text, document(tag("title", subject), body))


def _card(item: News, title: str, lines: list[str]) -> Html:
    return tag(
        "div",
        tag("h2", title, style="font-size:17px;margin:0"),
        [tag("p", line, style="margin:6px 0 0;overflow-wrap:anywhere") for line in lines],
        style=f"border-left:4px solid {_COLOURS.get(item.what, '#bf8700')};padding:4px 14px;margin:18px 0",
    )
