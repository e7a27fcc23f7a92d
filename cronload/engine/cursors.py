"""A load's cursor: what it holds, and when a load has to start again from the beginning.

It is one JSON object, committed with the rows:

    format, revision   its version, and a string that is new with every commit
    extracts           by name: the source's fingerprint, its state, and the types of its columns
    functions          by step: the types of the columns that a Python function gave
    names              the destination's name for each column
    shown              the source columns that were loaded with no mask
    mode               of the load
    masks, verbs       fingerprints; mask_key is one of MASK_KEY
    unsettled          a digest of what was appended by a run that has not finished
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from cronload.columns.names import NESTED, snake_case
from cronload.core.contracts import OLD_ROWS_CHOICE, Json, Target, left_unmasked
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.engine.manifest import LoadStart, Options
from cronload.pipeline.graph import extracts, mode_of, routes
from cronload.pipeline.nodes import Load

FORMAT = 1


def fingerprints(load: Load) -> dict[str, str]:
    verbs = [verb for route in routes(load) for verb in route.verbs]
    masks = {fingerprint(verb) for verb in verbs if verb.private and verb.label() not in ("select", "drop")}
    return {"masks": fingerprint(masks), "verbs": fingerprint(list(dict.fromkeys(map(fingerprint, verbs))))}


def start_of(load: Load, stored: Json, target: Target, options: Options) -> LoadStart:
    if stored and stored.get("format", FORMAT) > FORMAT:
        raise CronloadError("Its cursor was stored by a newer cronload.", "Upgrade this copy.")
    start, mode = LoadStart(stored, dict(stored or {}), target), mode_of(load)
    if options.backfill and mode not in ("merge", "snapshot"):
        raise CronloadError(f"A backfill would repeat or lose rows in {mode} mode.", "Use merge or snapshot mode.")
    if options.stored_rows == "drop" or (not target.exists and start.cursor.get("names")):
        start.cursor = {}
        start.notes += [] if options.stored_rows == "drop" else ["The destination is gone, so this starts afresh."]
        return start

    keep, known = options.stored_rows == "keep", start.cursor.get("extracts", {})
    masks_changed = bool(known) and _masks_changed(load, start.cursor)
    if masks_changed and target.filled and not keep:
        if mode not in ("merge", "replace", "send") or options.backfill:
            raise left_unmasked()
        start.must_cover = mode == "merge"
    if known and not masks_changed and start.cursor["verbs"] != fingerprints(load)["verbs"] and mode != "replace":
        start.notes.append("The verbs changed. That applies to new rows only; --full-refresh reads the old ones again.")

    start.cursor["extracts"] = {}
    renamed = not known or bool(set(known) - {extract.name for extract in extracts(load)})
    for extract in extracts(load):
        entry, reason = dict(known.get(extract.name, {})), ""
        if not entry:
            reason = "no cursor is stored" if renamed and target.filled else ""
        elif entry["source"] != fingerprint(extract.source):
            entry, reason = {"columns": _without_text(entry["columns"])}, "the source changed"
        elif options.full_refresh:
            reason = "--full-refresh was given"
        elif masks_changed and not (keep and mode != "merge"):
            reason = "a mask changed"
        elif entry["state"] is None and entry.get("whole") and target.filled:
            reason = "it was read in full until now"
        if reason or options.backfill or not extract.is_incremental():
            entry["state"] = None
        if reason and extract.is_incremental():
            if mode == "append" and target.filled and not keep and not extract.source.traits().rereads:
                raise CronloadError(
                    f"{extract.name!r} must be read from the beginning ({reason}), which would repeat stored rows.",
                    OLD_ROWS_CHOICE,
                )
            start.notes.append(f"{extract.name!r} is read from the beginning: {reason}.")
        start.cursor["extracts"][extract.name] = entry
    return start


def _without_text(columns: Mapping[str, str]) -> dict[str, str]:
    """A new option, such as date_format, may prove a type for what was text."""
    return {name: "null" if kind == "text" else kind for name, kind in columns.items()}


def _masks_changed(load: Load, cursor: dict[str, Any]) -> bool:
    """Selecting one more column is an ordinary edit, but dropping one that was loaded is a new mask."""
    if cursor["masks"] != fingerprints(load)["masks"]:
        return True
    return bool(set(cursor["shown"]) - set(shown(load, cursor["shown"])))


def shown(load: Load, columns: Collection[str]) -> list[str]:
    ways = list(routes(load))
    return sorted(name for name in columns if any(not route.follow(name)[1] for route in ways))


def storable(types: Mapping[str, str], loaded: Collection[str], code: str) -> dict[str, str]:
    """The columns that may be remembered. A key can itself be personal data, so it must be loaded or in the code."""
    words = {snake_case(part) for word in re.findall(r"\w+", code) for part in word.split(NESTED)}
    kept = {}
    for name, kind in types.items():
        parts = name.split(NESTED)
        public = [part in code or snake_case(part) in words for part in parts]
        if name in loaded or all(public):
            kept[name] = kind
        elif public[0]:  # so that a mask of the parent still finds it on a night with no such key
            kept.setdefault(NESTED.join(parts[: public.index(False)]), "null")
    return kept
