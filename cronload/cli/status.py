"""`cronload status`"""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from cronload.core import exact_json
from cronload.core.errors import CronloadError, suggest
from cronload.core.settings import logs_may_be_public
from cronload.report.health import TONES, Standing, read_plans, standings
from cronload.report.text import clip, duration, moment, plain, relative
from cronload.warehouse import cursors, history
from cronload.warehouse.connect import connect

_COLOURS = {"ok": "green", "failed": "red", "partial": "yellow", "blocked": "yellow"}


@click.command()
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for other programs.")
def status(name: str | None, as_json: bool) -> None:
    """Show each pipeline's health and last run; with NAME, that pipeline's tasks and cursors too."""
    plans = read_plans()
    with connect() as db:
        shown = standings(db, plans, name)
        if name and not shown:
            raise CronloadError(f"There is no pipeline named {name!r}.", suggest(name, plans))
        reports = [_report(standing) for standing in shown]
        if name:
            run = history.latest(db, name)
            tasks = [asdict(task) for task in run.tasks] if run else []
            reports[0]["tasks"] = [{key: task[key] for key in task if key != "log"} for task in tasks]
            reports[0]["cursors"] = [_cursor(*row[1:]) for row in cursors.every(db) if row[0] == name]
    if as_json:
        # A CI runner obeys "##[" even inside a JSON string. To a JSON reader the escape changes nothing.
        text = json.dumps({"format": 1, "pipelines": reports}, indent=2, default=datetime.isoformat)
        click.echo(text.replace("##[", "##\\u005b"))
        return
    _print_overview(shown)
    if name:
        _print_details(reports[0])


def _report(standing: Standing) -> dict[str, Any]:
    facts = {key: getattr(standing, key) for key in ("name", "health", "reason", "schedule", "next_run")}
    return facts | {"last_run": asdict(standing.runs[0]) if standing.runs else None}


def _cursor(load: str, cursor: Any, updated: datetime) -> dict[str, Any]:
    states = {name: plain(exact_json.encode(it.get("state")).decode()) for name, it in cursor["extracts"].items()}
    return {"load": load, "updated": updated, "states": None if logs_may_be_public() else states}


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


def _print_details(report: dict[str, Any]) -> None:
    if tasks := report["tasks"]:
        click.echo()
        rows = [[t["name"], t["status"], *(f"{t[key]:,}" for key in ("read", "written", "rejected"))] for t in tasks]
        _print_table([["TASK", "OUTCOME", "READ", "WRITTEN", "REJECTED"], *rows])
    for cursor in report["cursors"]:
        click.echo("\n" + plain(f"Cursor of {cursor['load']}, stored {moment(cursor['updated'])}"))
        if cursor["states"] is None:
            click.echo("  Its value is shown only on your own machine.")
        for extract, state in (cursor["states"] or {}).items():
            click.echo(plain(f"  {extract}: {clip(state, 500)}"))
    if report["cursors"]:
        click.echo(
            "\n" + plain(f"To reset it and read from the beginning: cronload run {report['name']} --full-refresh")
        )


def _print_table(rows: list[list[str]]) -> None:
    """The second column is coloured by what it says."""
    rows = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[1] = click.style(cells[1], fg=_COLOURS.get(TONES.get(row[1], row[1])))
        click.echo("  ".join(cells).rstrip())
