"""`cronload status`"""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from cronload.core.errors import CronloadError, suggest
from cronload.report.health import TONES, Standing, read_plans, standings
from cronload.report.text import duration, plain, relative
from cronload.warehouse import history
from cronload.warehouse.connect import connect

_COLOURS = {"ok": "green", "failed": "red", "partial": "yellow", "blocked": "yellow"}


@click.command()
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for other programs.")
def status(name: str | None, as_json: bool) -> None:
    """Show each pipeline's health and last run; with NAME, the tasks of that run too."""
    plans = read_plans()
    with connect() as db:
        shown = standings(db, plans, name)
        if name and not shown:
            raise CronloadError(f"There is no pipeline named {name!r}.", suggest(name, plans))
        run = history.latest(db, name) if name else None
    tasks = [{key: fact for key, fact in vars(task).items() if key != "log"} for task in (run.tasks if run else [])]
    reports = [_report(standing) | ({"tasks": tasks} if name else {}) for standing in shown]
    if as_json:
        # A CI runner obeys "##[" even inside a JSON string. To a JSON reader the escape changes nothing.
        text = json.dumps({"format": 1, "pipelines": reports}, indent=2, default=datetime.isoformat)
        click.echo(text.replace("##[", "##\\u005b"))
        return
    _print_overview(shown)
    if tasks:
        _print_tasks(tasks)


def _report(standing: Standing) -> dict[str, Any]:
    facts = {key: getattr(standing, key) for key in ("name", "health", "reason", "schedule", "next_run")}
    return facts | {"last_run": asdict(standing.runs[0]) if standing.runs else None}


def _print_overview(shown: list[Standing]) -> None:
    rows = [["PIPELINE", "HEALTH", "LAST RUN", "READ", "WRITTEN", "TOOK", "NEXT"]]
    for standing in shown:
        run = standing.runs[0] if standing.runs else None
        last = [relative(run.started), f"{run.read:,}", f"{run.written:,}", duration(run.seconds)] if run else ["-"] * 4
        upcoming = relative(standing.next_run) if standing.next_run else standing.schedule
        rows.append([standing.name, standing.health, *last, upcoming])
    _print_table(rows)
    for standing in shown:
        if standing.reason:
            click.echo("\n" + plain(f"{standing.name}: {standing.reason}"))


def _print_tasks(tasks: list[dict[str, Any]]) -> None:
    rows = [[t["name"], t["status"], *(f"{t[key]:,}" for key in ("read", "written", "rejected"))] for t in tasks]
    click.echo()
    _print_table([["TASK", "OUTCOME", "READ", "WRITTEN", "REJECTED"], *rows])


def _print_table(rows: list[list[str]]) -> None:
    """The second column is coloured by what it says."""
    rows = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = click.style(cells[1], fg=_COLOURS.get(TONES.get(row[1], row[1])))
        click.echo("  ".join(cells).rstrip())
