"""`cronload copy`: a two-node pipeline, with no file."""

from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from cronload import destinations, sources
from cronload.cli.session import run_once
from cronload.core.contracts import Destination, Load, Notes, Run
from cronload.core.errors import CronloadError
from cronload.core.fingerprint import fingerprint
from cronload.core.secrets import hide
from cronload.engine.manifest import Options
from cronload.engine.work_folder import new_folder
from cronload.pipeline.checks import problems
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.discover import Found
from cronload.pipeline.nodes import Extract, Table

F = TypeVar("F", bound=Callable[..., Any])
_DATABASE_FILES = {"db": "sqlite", "sqlite": "sqlite", "sqlite3": "sqlite", "duckdb": "duckdb"}
_FILE_OPTIONS = [
    click.option("--format", help="The source's format, if its name does not tell."),
    click.option("--encoding", help="Such as cp1252 or utf-16.  [default: utf-8]"),
    click.option("--separator", help=r"Such as ';' or '\t'."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--records", help="The path to the rows inside a JSON document."),
    click.option("--nulls", multiple=True, help="A word that means no value. Repeat it for more."),
    click.option("--decimal", help="The decimal mark: '.' or ','."),
    click.option("--date-format", help="Such as '%d/%m/%Y'."),
    click.option("--type", "types", multiple=True, metavar="COLUMN=TYPE", help="Declare a column's type."),
]


def file_options(command: F) -> F:
    for option in reversed(_FILE_OPTIONS):
        command = option(command)
    return command


def _database_url(place: str) -> str | None:
    if "://" in place:
        return None if place.startswith(("http://", "https://", "s3://")) else place
    dialect = _DATABASE_FILES.get(place.rpartition(".")[2].lower())
    return dialect and f"{dialect}:///{place}"


def reading(name: str, place: str, table: str | None, given: dict[str, Any]) -> Table:
    """A new pipeline that extracts from a file, a URL or a database."""
    types = {column: kind for column, _, kind in (pair.rpartition("=") for pair in given.pop("types"))}
    if url := _database_url(place):
        source = sources.Database(table, url=url)
    else:
        source = sources.Files(place, **{option: value for option, value in given.items() if value})
    return Pipeline(name=name).extract("source", source, types=types)


def found(table: Table) -> list[Found]:
    return [Found(table.pipeline.name, None, table.pipeline, problems(table.pipeline))]


@click.command()
@click.argument("source")
@click.argument("destination")
@click.option("--table", help="The table to fill.")
@click.option("--source-table", help="The table to read, if SOURCE is a database.  [default: --table]")
@click.option("--mode", help="append, replace, merge, history or snapshot.  [default: merge with --key, else replace]")
@click.option("--key", multiple=True, help="A column that identifies a row. Repeat it for more.")
@click.option("--drop", is_flag=True, help="Discard the stored rows and their types first.")
@file_options
def copy(
    source: str,
    destination: str,
    table: str | None,
    source_table: str | None,
    mode: str | None,
    key: tuple[str, ...],
    drop: bool,
    **given: Any,
) -> None:
    """Copy a file, URL or table into a database (a URL, or a .db file) or a file."""
    for place in (source, destination):
        hide(place if "@" in place and "://" in place else None)
    rows = reading("copy", source, source_table or table, given)
    keys = [name.strip() for names in key for name in names.split(",")]
    if url := _database_url(destination):
        if not table:
            raise CronloadError("A database needs --table.", "Name the table to fill.")
        target = destinations.Database(table, url=url, mode=mode or ("merge" if keys else "replace"), key=keys or None)
        if not (mode or keys or drop):
            _spare_other_rows(target, rows)
    else:
        target = destinations.Files(destination, **({"mode": mode} if mode else {}))
    rows.load(target, name=target.label())
    with new_folder() as folder:
        run_once(found(rows), Options(stored_rows="drop" if drop else None), folder)


def _spare_other_rows(target: Destination, rows: Table) -> None:
    """With no mode named, only an earlier copy of this same source is replaced."""
    assert isinstance(rows, Extract)
    now = datetime.now(UTC)
    with closing(target.open(Load(target.label(), Run("", "copy", now, now, now, now), Notes()))) as writer:
        last = writer.cursor()
        same = last and last["mode"] == "replace" and last["extracts"][rows.name]["source"] == fingerprint(rows.source)
        if writer.target().filled and not same:
            raise CronloadError(
                f"The table {target.label()} already has rows.",
                "Choose --mode replace, --mode append, or --key COLUMN to merge.",
            )
