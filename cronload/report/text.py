"""Foreign text made harmless, and the wording of numbers and outcomes that every report shares."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from cronload.core.outcomes import RunOutcome
from cronload.core.secrets import redact

WORDS = {"ok": "succeeded", "partial": "stopped early", "failed": "failed", "blocked": "could not start"}
_LINE_BREAKS = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]+")
# Control characters, the marks that reorder what is shown, and halves of characters, which cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """One line of a CI log, with no secret in it and nothing that a runner or a terminal would obey."""
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _LINE_BREAKS.sub(" ", redact(text)))
    return re.sub(r"^(\s*):(?=:)", r"\1: ", text).replace("##[", "## [")


def verdict(outcomes: Sequence[RunOutcome]) -> str:
    """A whole run in a few words, which name its worst outcome."""
    total = len({outcome.pipeline for outcome in outcomes})
    for status in ("failed", "blocked", "partial", "ok"):
        if names := sorted({outcome.pipeline for outcome in outcomes if outcome.status == status}):
            share = f"{len(names)} of {total}" if len(names) < total else f"All {len(names)}"
            subject = names[0] if len(names) == 1 else f"{share} pipelines"
            return f"{subject} {WORDS[status]}"
    return "Nothing was due"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {round(seconds) % 60} s"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def relative(time: datetime) -> str:
    """Such as "3 h ago" or "in 2 days"."""
    ahead = (time - datetime.now(UTC)).total_seconds()
    if -60 < ahead <= 0:
        return "just now"
    minutes = max(1, round(abs(ahead) / 60))
    span = (
        f"{minutes} min" if minutes < 90 else f"{minutes / 60:.0f} h" if minutes < 2880 else f"{minutes // 1440} days"
    )
    return f"in {span}" if ahead > 0 else f"{span} ago"
