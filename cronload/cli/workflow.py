"""`cronload workflow`: the GitHub Actions workflow, written from the pipelines."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import click

from cronload.cli.stages import ACTIONS
from cronload.core import settings
from cronload.core.errors import CronloadError
from cronload.core.settings import WORKFLOW
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.discover import discover
from cronload.pipeline.graph import Graph
from cronload.pipeline.nodes import STAGES, Load
from cronload.pipeline.schedule import Schedule
from cronload.report import alerts
from cronload.warehouse import connect

DEFAULT_CRON = "17 3 * * *"  # off the hour, when GitHub is least late
FREE_MINUTES = 2000
_UNSCHEDULED = "  # for pipelines with no schedule of their own"
_TIMEOUTS = {"extract": 60, "transform": 30, "load": 60}
_TEMPLATE = """\
# Written by `cronload workflow`, which overwrites it. You can also edit it here.
name: ETL

on:
<schedule>
  workflow_dispatch:
    inputs:
      pipeline:
        description: Pipeline (empty means all)
        type: string
      action:
        description: What to do (only run writes anything)
        type: choice
        options: [<actions>]
        default: run
      full_refresh:
        description: Full refresh (read from the beginning)
        type: boolean
        default: false
      stored_rows:
        description: Stored rows, if a new start would repeat them (drop deletes them all)
        type: choice
        options: [ask, keep, drop]
        default: ask

permissions:
  contents: <contents>
  issues: read
  pull-requests: read

concurrency:
  group: etl
  cancel-in-progress: false

jobs:
  etl:
    name: ETL
    runs-on: ubuntu-24.04
    env:
      CRONLOAD_SCHEDULED: ${{ github.event_name == 'schedule' }}
      CRONLOAD_PIPELINE: ${{ inputs.pipeline }}
      CRONLOAD_ACTION: ${{ inputs.action }}
      CRONLOAD_FULL_REFRESH: ${{ inputs.full_refresh }}
      CRONLOAD_STORED_ROWS: ${{ inputs.stored_rows }}
<settings>
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
<checkout>
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        id: python
        with:
          python-version: "3.13"
      - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            .venv
            ~/.cache/cronload
          key: etl-${{ steps.python.outputs.python-version }}-${{ hashFiles('requirements.txt', \
'pipelines/requirements.txt', 'connections/**') }}
      - name: Install
        id: install
        timeout-minutes: 10
        run: |
          test -d .venv || python -m venv .venv
          .venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt -r pipelines/requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
<steps>
"""
_AFTER_INSTALL = "        if: ${{ !cancelled() && steps.install.outcome == 'success' }}"
_COMMIT = """\
      - name: Commit files
{condition}
        timeout-minutes: 10
        env:
          TOKEN: ${{{{ github.token }}}}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email 'github-actions[bot]@users.noreply.github.com'
          git config credential.helper "!f() {{ echo username=x; echo password=\\$TOKEN; }}; f"
          paths=({paths})
          for path in "${{paths[@]}}"; do [ ! -e "$path" ] || git add -Af -- "$path" ':!*.cronload-writing-*'; done
          git diff --cached --quiet && exit
          git commit --quiet --message 'Update data'
          git pull --quiet --rebase --autostash && git push --quiet"""


def as_on_a_runner() -> None:
    """A pipeline may choose its source by this setting, which every runner has."""
    os.environ.setdefault("GITHUB_REPOSITORY", "owner/repository")


def secrets_by_stage(pipeline: Pipeline) -> list[list[str]]:
    """Extract reads the history and every load's cursor, and Load stores them."""
    graph, needed = Graph(pipeline), [["DATABASE_URL"], [], ["DATABASE_URL"]]
    for node in graph.nodes:
        names = node.secret_names() + ["DATABASE_URL"] * node.uses_warehouse()
        for stage in {graph.stage[node], 0 if isinstance(node, Load) else graph.stage[node]}:
            needed[stage] += names
    return needed


def render(pipelines: Sequence[Pipeline], cron: str) -> str:
    committed = sorted({path for pipeline in pipelines for path in _committed_paths(pipeline)})
    steps = []
    for stage, name in enumerate(STAGES):
        names = [secret for pipeline in pipelines for secret in secrets_by_stage(pipeline)[stage]]
        names += alerts.SETTINGS if name == "load" else []
        steps += [f"      - name: {name.capitalize()}", *[_AFTER_INSTALL] * bool(stage)]
        steps += [f"        timeout-minutes: {_TIMEOUTS[name]}", f"        run: exec python {name}.py"]
        steps += ["        env:", *_secret_lines(names)] if names else []
    if committed:
        steps.append(_COMMIT.format(condition=_AFTER_INSTALL, paths=" ".join(map(shlex.quote, committed))))
    lines = [line for schedule, note in schedules(pipelines, cron).items() for line in _cron_lines(schedule, note)]
    variables = sorted(name for name in settings.asked_for if not name.startswith("GITHUB_"))
    parts = {
        "schedule": ["  schedule:", *lines] if lines else [],
        "settings": [f"      {name}: ${{{{ vars.{name} }}}}" for name in variables],
        "checkout": ["          ref: ${{ github.ref }} # the tip, which has the last run's files"] * bool(committed),
        "steps": steps,
    }
    text = _TEMPLATE.replace("<actions>", ", ".join(ACTIONS)).replace("<contents>", "write" if committed else "read")
    return re.sub(r"<(\w+)>\n", lambda found: "".join(f"{line}\n" for line in parts[found[1]]), text)


def _committed_paths(pipeline: Pipeline) -> Iterator[str]:
    for node in pipeline.nodes.values():
        places = [node.destination, node.destination.rejects()] if isinstance(node, Load) else []
        for path in filter(None, (getattr(place, "committed_path", None) for place in places)):
            if "${{" in path or "\n" in path:
                raise CronloadError(f"{node.line}: that path cannot go into a workflow.", "Choose a plainer one.")
            yield path


def _secret_lines(names: list[str]) -> Iterator[str]:
    spelled = [each for name in names for each in (connect.SETTINGS if name == "DATABASE_URL" else [name])]
    if "AWS_ACCESS_KEY_ID" in names:
        yield from (f"          {name}: ${{{{ vars.{name} }}}}" for name in ("AWS_REGION", "AWS_ENDPOINT_URL"))
    for name in dict.fromkeys(spelled):
        yield f"          {name}: ${{{{ secrets.{name} }}}}"


def schedules(pipelines: Sequence[Pipeline], cron: str) -> dict[Schedule, str]:
    wanted = {Schedule(p.schedule.cron, p.schedule.timezone): "" for p in pipelines if p.schedule.cron}
    return wanted | ({Schedule(cron): _UNSCHEDULED} if any(not p.schedule.when for p in pipelines) else {})


def _cron_lines(schedule: Schedule, note: str) -> Iterator[str]:
    ticks = _month_of(schedule)
    weekdays = str(schedule.cron).split()[4]
    if re.search(r"(?i)#|(?<![a-z])l|\dw|^7|[,-]7", weekdays) or re.search("(?i)[lw]", str(schedule.cron).split()[2]):
        raise CronloadError(
            f"GitHub does not take the cron line {schedule.cron!r}.", "Use weekdays 0-6, and no L or #."
        )
    if any(later - earlier < 300 for earlier, later in itertools.pairwise(ticks)):
        raise CronloadError(f"GitHub runs {schedule.cron!r} every 5 minutes at most.", "For less, use `run --follow`.")
    yield f"    - cron: {json.dumps(schedule.cron)}{note}"
    if schedule.timezone != "UTC":
        yield f"      timezone: {schedule.timezone}"


def _month_of(schedule: Schedule) -> list[float]:
    now = datetime.now(UTC)
    return [end.timestamp() for _, end in schedule.intervals(now, now + timedelta(days=31))]


def lacking(pipelines: Sequence[Pipeline]) -> Iterator[tuple[Pipeline, str]]:
    """The secrets and schedules that these pipelines need and the workflow does not have."""
    text = re.sub(r"(?m)^\s*#.*$", "", WORKFLOW.read_text())
    crons = re.findall(r"""-\s*cron:\s*["']([^"']+)["'].*(?:\n\s*timezone:\s*["']?([\w/+-]+))?""", text)
    firing = [Schedule(cron, zone or "UTC") for cron, zone in crons]
    shared, *steps = re.split(r"(?m)^\s*- (?=name:|uses:|run:)", text)
    for pipeline in pipelines:
        for stage, names in zip(STAGES, secrets_by_stage(pipeline), strict=True):
            given = shared + "".join(step for step in steps if f"{stage}.py" in step or "cronload run" in step)
            for name in dict.fromkeys(name for name in names if name != "DATABASE_URL"):
                if not re.search(rf"\b{name}:", given):
                    line = f"{name}: ${{{{ secrets.{name} }}}}"
                    yield (
                        pipeline,
                        f"Add the line `{line}` under `env:` of the {stage.capitalize()} step in {WORKFLOW}.",
                    )
        tick = datetime.now(UTC)
        for _ in range(30 if pipeline.schedule.cron else 0):
            tick = (pipeline.schedule.next_after(tick) or tick).astimezone(UTC)
            events = (schedule.next_after(tick - timedelta(seconds=1)) for schedule in firing)
            if not any(event and event - tick < timedelta(hours=1) for event in events):
                yield pipeline, f"{WORKFLOW} does not fire at {pipeline.schedule.describe()}. Run `cronload workflow`."
                break


def write(cron: str | None = None) -> int:
    """Write the workflow, and return how often it fires in a month."""
    as_on_a_runner()
    found = discover()
    if broken := [one for one in found if one.problems]:
        raise CronloadError(f"{broken[0].name}: {broken[0].error}", "The workflow was left as it is.")
    pipelines = [one.pipeline for one in found if one.pipeline]
    kept = re.search(rf'cron: "(.+)"\s*{_UNSCHEDULED.strip()}', WORKFLOW.read_text()) if WORKFLOW.exists() else None
    cron = cron or (kept[1] if kept else DEFAULT_CRON)
    text = render(pipelines, cron)
    WORKFLOW.parent.mkdir(parents=True, exist_ok=True)
    WORKFLOW.write_text(text)
    return sum(len(_month_of(schedule)) for schedule in schedules(pipelines, cron))


@click.command()
@click.option("--cron", help=f"When pipelines with no schedule run.  [default: as before, or {DEFAULT_CRON}]")
@click.option("--minutes", type=click.IntRange(1), default=1, help="How long one job takes, rounded up.  [default: 1]")
def workflow(cron: str | None, minutes: int) -> None:
    """Write the GitHub Actions workflow from the pipelines, and say what it will cost."""
    jobs = write(cron)
    billed = jobs * minutes
    over = f" That is {billed - FREE_MINUTES:,} too many: run less often." if billed > FREE_MINUTES else ""
    click.echo(f"Wrote {WORKFLOW}. It fires {jobs:,} times in a month of 31 days.")
    click.echo(
        f"At {minutes} min a job, that bills {billed:,} of a private repository's {FREE_MINUTES:,} free minutes.{over}"
    )
