"""The cursor that a load commits, from the one that it started with and what this run made."""

import hashlib
import zlib
from typing import Any

from cronload.core.contracts import left_unmasked
from cronload.core.fingerprint import fingerprint
from cronload.engine import cursors
from cronload.engine.manifest import LoadStart, Made
from cronload.engine.plan import Job, Plan
from cronload.pipeline.graph import mode_of
from cronload.pipeline.nodes import Extract, Load


def next_cursor(
    plan: Plan, node: Load, start: LoadStart, tables: dict[Job, Made], names: dict[str, str]
) -> dict[str, Any]:
    earlier = start.cursor
    cursor: dict[str, Any] = {"format": cursors.FORMAT, "revision": plan.start.run.id, "names": names}
    cursor |= {"extracts": dict(earlier.get("extracts", {})), "functions": {}, **cursors.fingerprints(node)}
    cursor["mode"] = node.destination.load_mode()
    cursor["mask_key"] = next((table.mask_key for table in tables.values() if table.mask_key), earlier.get("mask_key"))
    for job, table in tables.items():
        name, types = job.node.name, cursors.storable(table.types, names, plan.pipeline.code) if table.types else {}
        if isinstance(job.node, Extract):
            incremental = job.node.is_incremental()
            entry = {"source": fingerprint(job.node.source), "state": table.state if incremental else None}
            if plan.start.run.backfill:  # it leaves the live cursor where it was
                live = (start.expected or {}).get("extracts", {}).get(name, entry | {"state": None})
                entry = {"source": live["source"], "state": live["state"]}
            columns = types or earlier.get("extracts", {}).get(name, {}).get("columns", {})
            cursor["extracts"][name] = entry | {"columns": columns, "whole": not incremental}
        elif types := types or earlier.get("functions", {}).get(name, {}):
            cursor["functions"][name] = types
    # A branch that was never chosen has nothing to remember.
    cursor["extracts"] = {name: entry for name, entry in cursor["extracts"].items() if "source" in entry}
    cursor["shown"] = cursors.shown(node, {name for entry in cursor["extracts"].values() for name in entry["columns"]})
    return cursor


def is_same(cursor: dict[str, Any], stored: dict[str, Any] | None) -> bool:
    return stored is not None and cursor | {"revision": ""} == stored | {"revision": ""}


def must_cover(plan: Plan, node: Load, start: LoadStart, cursor: dict[str, Any]) -> bool:
    """MASK_KEY is known only once the verbs have run, so a change of it is found here and not at the start."""
    mode, options = mode_of(node), plan.start.options
    rekeyed = start.cursor.get("mask_key") not in (None, cursor["mask_key"])
    if not rekeyed or not start.target.filled or options.stored_rows or mode in ("replace", "send"):
        return start.must_cover
    if mode != "merge":
        raise left_unmasked()
    return True


def digest(job: Job, cursor: dict[str, Any]) -> str:
    """Of the rows that were read, and the verbs that they go through."""
    checksum = 0
    for table in (table for table in job.upstream() if not table.inputs):
        for path in sorted(table.folder.glob("table/*.part")):
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
    return hashlib.sha256(f"{checksum} {cursor['verbs']}".encode()).hexdigest()[:16]
