"""`cronload preview`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from cronload.cli.copy import file_options, found, reading
from cronload.cli.session import session
from cronload.core.settings import logs_may_be_public, setting
from cronload.engine.ledger import Ledger
from cronload.engine.manifest import Options
from cronload.engine.preview import MOST_ROWS, Preview
from cronload.engine.work_folder import new_folder
from cronload.pipeline.discover import discover
from cronload.report.text import clip, counted, plain

_WIDEST_CELL = 40


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME, FILE or URL]...")
@click.option("--rows", type=click.IntRange(0, MOST_ROWS), help="How many to show.  [default: 10, but none in CI]")
@click.option("--table", help="The table to read, if the source is a database.")
@file_options
def preview(names: tuple[str, ...], rows: int | None, table: str | None, **given: Any) -> None:
    """Show the first rows and the types that pipelines would load, or that a file holds. Nothing is written."""
    is_data = len(names) == 1 and not names[0].endswith(".py") and any(mark in names[0] for mark in "./")
    pipelines = found(reading("preview", names[0], table, given)) if is_data else discover(names)
    with new_folder() as folder, session(None) as current:
        current.terminal.quiet = True
        ledgers = current.complete(current.engine.begin(pipelines, Options(names, preview=True), folder), [], folder)
        show(ledgers, rows if rows is not None or logs_may_be_public() else 10)
        sys.exit(any(outcome.status != "ok" for outcome in current.outcomes))


def show(ledgers: Sequence[Ledger], rows: int | None) -> None:
    allowed = not logs_may_be_public() or _repository_is_private()
    for ledger in ledgers:
        for job, result in ledger.results.items():
            if isinstance(table := result.value, Preview):
                sizes = f"{counted(table.count, 'row')}, {counted(len(table.types), 'column')}"
                click.echo(plain(f"{ledger.plan.pipeline.name} / {job.name}: {sizes}"))
                for line in _lines(table, table.rows[: rows or 0] if allowed else []):
                    click.echo(plain(f"  {line}".rstrip()))
        for note in (note for result in ledger.results.values() for note in result.outcome.notes):
            click.echo(plain(note))
    if rows and not allowed:
        click.echo("Rows are not shown, because this log may be public. They are in a private repository.")


def _lines(table: Preview, rows: list[list[str | None]]) -> list[str]:
    """A wide table is turned on its side, a column to a line."""
    shorten = sys.stdout.isatty()
    cells = [["null" if v is None else plain(clip(v, _WIDEST_CELL) if shorten else v) for v in row] for row in rows]
    grid: list[Sequence[str]] = [list(table.types), list(table.types.values()), *cells]
    if not rows or len(table.types) > 12:
        grid = list(zip(*grid, strict=True))
    widths = [min(max(map(len, column)), 63) for column in zip(*grid, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) for line in grid]


def _repository_is_private() -> bool:
    if event := setting("GITHUB_EVENT_PATH"):
        return json.loads(Path(event).read_bytes()).get("repository", {}).get("private") is True
    return setting("CI_PROJECT_VISIBILITY") == "private" or setting("BITBUCKET_REPO_IS_PRIVATE") == "true"
