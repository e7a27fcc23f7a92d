"""Calling one source, verb or writer in the test's own process, with no engine around it."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cronload.columns.records import as_dicts
from cronload.columns.staging import stage
from cronload.core.contracts import Notes, Run

_folders = tempfile.TemporaryDirectory(prefix="cronload-parts-")


def scratch():
    return Path(tempfile.mkdtemp(dir=_folders.name))


def a_run(at=datetime(2030, 1, 2, tzinfo=UTC), pipeline="main"):
    return Run(f"run-{at:%Y%m%d%H%M%S}", pipeline, at, at - timedelta(days=1), at, at)


def rows(*batches):
    """Typed rows from lists of dicts or Arrow tables."""
    return stage(batches, scratch(), Notes())


def dicts(table):
    return [row for batch in table for row in as_dicts(batch)]
