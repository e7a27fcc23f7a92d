"""HTML built from function calls, so that text is escaped unless it came from `tag` itself."""

from collections.abc import Iterable
from html import escape

_VOID = {"meta", "link", "input", "br"}


class Html(str):
    """Finished markup. Anything made from it by formatting or adding is plain text again."""


def tag(element: str, /, *children: object, **attributes: object) -> Html:
    """`tag("a.big.red", "text", href=...)`. Children may be nested in lists; None, False and "" are left out."""
    name, *classes = element.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items() if value is not None
    )
    return Html(f"<{name}{pairs}>" if name in _VOID else f"<{name}{pairs}>{_joined(children)}</{name}>")


def document(head: object, body: Html) -> str:
    return "<!doctype html>" + tag("html", tag("head", tag("meta", charset="utf-8"), head), body, lang="en")


def web_link(url: str) -> str | None:
    """The address if it is one that a browser fetches, and not one that it runs."""
    return url if url.startswith(("https://", "http://")) else None


def _joined(child: object) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Html) else escape(child, quote=False)
    if isinstance(child, Iterable):
        return "".join(map(_joined, child))
    return "" if child is None or child is False else escape(str(child))
