"""Notices a run that read far more or far fewer rows than its pipeline usually does."""

from collections.abc import Sequence

from cronload.report.text import counted
from cronload.warehouse.history import Entry

WINDOW = 30
_NEEDED, _FACTOR, _SLACK = 7, 3, 50


def unusual(runs: Sequence[Entry]) -> str:
    """A sentence about the first of these runs, judged by those before it, or nothing if it is ordinary."""
    counts = sorted(run.read for run in runs[1 : WINDOW + 1] if _comparable(run))
    if len(counts) < _NEEDED or not _comparable(runs[0]):
        return ""
    # Leaving out both extremes forgives the first full load, and lets a lasting change become usual after two runs.
    read, low, high = runs[0].read, counts[1], counts[-2]
    if read > max(high * _FACTOR, high + _SLACK) or read < min(low / _FACTOR, low - _SLACK):
        usual = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        return f"Read {counted(read, 'row')}, where it usually reads {usual}."
    return ""


def _comparable(run: Entry) -> bool:
    return run.status == "ok" and run.trigger in ("manual", "schedule")
