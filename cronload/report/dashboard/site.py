"""What all pages share: their addresses, their frame, and whether they are served or exported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

from cronload.report.health import TONES, Plans
from cronload.report.markup import Html, document, tag
from cronload.report.text import moment, relative

STYLE = Path(__file__).with_name("style.css")
POLICY = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"
PAGE = 40  # runs
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E%3Crect width='16' height='16' "
    "rx='4' fill='%234f46e5'/%3E%3Cpath d='M8 3.5V8l3 2' fill='none' stroke='white' stroke-width='2'/%3E%3C/svg%3E"
)


def address(*parts: object) -> str:
    """A page's file name, which is safe whatever the parts hold. It is the same in the server and in an export."""
    encoded = (re.sub(r"[^\w-]", lambda found: f"~{ord(found[0]):x}~", str(part)) for part in parts)
    return ".".join([*encoded, "html"])


def parts_of(name: str) -> list[str]:
    parts = unquote(name).removesuffix(".html").split(".")
    return [re.sub(r"~((?:10|[0-9a-f])?[0-9a-f]{1,4})~", lambda found: chr(int(found[1], 16)), part) for part in parts]


@dataclass(frozen=True)
class Site:
    plans: Plans
    token: str = ""  # only the local server has one, and only its pages show logs, cursors and buttons
    running: Sequence[str] = ()
    crashed: Mapping[str, str] = field(default_factory=dict)  # what was printed by runs from here that failed

    @property
    def is_local(self) -> bool:
        return bool(self.token)

    def when(self, time: datetime) -> Html:
        """An export is read later, when "an hour ago" would be false."""
        return tag(
            "time", relative(time) if self.is_local else f"{time.astimezone(UTC):%b %d, %H:%M}", title=moment(time)
        )

    def button(self, style: str, label: str, pipeline: str, run_id: str = "") -> Html | None:
        if not self.is_local or isinstance(self.plans.get(pipeline, ""), str):
            return None
        values, busy = {"token": self.token, "pipeline": pipeline, "run": run_id}, pipeline in self.running
        return tag(
            "form",
            [tag("input", type="hidden", name=name, value=value) for name, value in values.items()],
            tag(f"button.{style}", label, disabled="" if busy else None, aria_label=f"{label}: {pipeline}"),
            method="post",
            action="start",
        )

    def page(self, title: str, trail: Sequence[tuple[str, str]], *content: object) -> str:
        project = Path.cwd().name
        head = [
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("meta", name="generator", content="cronload"),
            bool(self.running) and tag("meta", http_equiv="refresh", content=2),
            tag("title", f"{title} · cronload"),
            tag("link", rel="icon", href=_ICON),
            tag("link", rel="stylesheet", href="style.css"),
        ]
        links = [tag("a", label, href=target) for label, target in [(project, "index.html"), *trail]]
        bar = tag("header", tag("nav", tag("a.brand", "cronload", href="index.html"), links))
        busy = [tag("p.callout.running", f"Running {name}…", role="status") for name in self.running]
        foot = tag("footer", "Times are in UTC.", not self.is_local and f" Exported {moment(datetime.now(UTC))}.")
        return document(head, tag("body", bar, tag("main", busy, content), foot))


def badge(word: str) -> Html:
    return tag(f"span.badge.{TONES.get(word, word)}", word)


def card(title: str, *content: object, note: object = None) -> Html:
    return tag("section.card", tag("h2", title, note and tag("small", note)), content)


def tiles(facts: Mapping[str, object]) -> Html:
    return tag("dl.tiles", [tag("div", tag("dt", name), tag("dd", value)) for name, value in facts.items()])


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> Html:
    """A heading that starts with # is over numbers."""
    kinds = [".number" * name.startswith("#") for name in head]
    top = tag("tr", [tag(f"th{kind}", name.lstrip("#")) for kind, name in zip(kinds, head, strict=True)])
    body = [tag("tr", [tag(f"td{kind}", cell) for kind, cell in zip(kinds, row, strict=True)]) for row in rows]
    return tag("div.scroll", tag("table", tag("thead", top), tag("tbody", body)))
