"""`cronload cursor`."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime

import click

from cronload.core.contracts import Load, Notes, Run
from cronload.core.errors import CronloadError
from cronload.core.settings import logs_may_be_public
from cronload.pipeline.discover import discover
from cronload.pipeline.graph import Graph
from cronload.report.text import clip, plain


@click.command()
@click.argument("name")
@click.option("--reset", is_flag=True, help="Have the next run read from the beginning. No row is touched.")
def cursor(name: str, reset: bool) -> None:
    """Show or reset the cursor of each load of one pipeline."""
    [found] = discover([name])
    if found.problems or not found.pipeline:
        raise CronloadError(f"{found.name}: {found.error}")
    now = datetime.now(UTC)
    run = Run(f"reset-{os.urandom(8).hex()}", found.name, now, now, now, now)
    for load in Graph(found.pipeline).loads:
        with closing(load.destination.open(Load(load.cursor_name, run, Notes()))) as writer:
            stored = writer.cursor()
        extracts = (stored or {}).get("extracts", {})
        for source, entry in extracts.items():
            state = "none" if entry["state"] is None else clip(json.dumps(entry["state"], default=str), 500)
            hidden = entry["state"] is not None and logs_may_be_public()
            click.echo(plain(f"{load.name}, from {source}: {'set, but not shown in CI' if hidden else state}"))
        if not extracts:
            click.echo(plain(f"{load.name}: none"))
        elif reset:
            # The names and types stay, so that the same values go to the same columns.
            cleared = {source: entry | {"state": None, "whole": True} for source, entry in extracts.items()}
            with closing(load.destination.open(Load(load.cursor_name, run, Notes(), stored))) as writer:
                writer.commit(stored | {"revision": run.id, "extracts": cleared})
            click.echo(plain(f"{load.name}: reset"))
