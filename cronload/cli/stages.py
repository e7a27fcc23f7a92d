"""`extract.py`, `transform.py` and `load.py`: a run in three processes, each with its own secrets."""

import os
import sys
from typing import Any

import click

from cronload.cli.session import LAST_STAGE, Session, options_from, selection, session
from cronload.core.errors import CronloadError, one_of
from cronload.core.settings import setting
from cronload.engine.manifest import Options, restore, save
from cronload.engine.rounds import Round
from cronload.engine.work_folder import new_folder, staged_folder
from cronload.pipeline.discover import discover
from cronload.pipeline.nodes import STAGES

ACTIONS = ("run", "check", "preview", "preview with rows")


def _stage(name: str, given: dict[str, Any]) -> None:
    os.environ["CRONLOAD_STAGE"] = name  # so that a missing secret names its step
    stage, action = STAGES.index(name), setting("CRONLOAD_ACTION") or "run"
    one_of("CRONLOAD_ACTION", action, ACTIONS)
    options = options_from(given, fused=False, preview=action.startswith("preview"))
    if action == "check":
        from cronload.cli.check import check_pipelines

        check_pipelines(options.selection, connect=True, stage=stage)
    place = staged_folder(name, STAGES[stage - 1]) if stage else new_folder(staged=True)
    with place as folder, session(given["executor"]) as current:
        if stage:
            this: Round = restore(folder / "manifest")
            _same_selection(options, this.options)
        else:
            this = current.engine.begin(discover(options.selection), options, folder)
            save(folder / "manifest", this)
            (folder / name).touch()
        if stage == LAST_STAGE:
            _finish(current, this, rows=action == "preview with rows")
        failed = _carry_on(current, this, stage)
        save(folder / "manifest", this)
    sys.exit(failed)


def _same_selection(given: Options, first: Options) -> None:
    if given.selection and set(given.selection) != set(first.selection):
        raise CronloadError("extract.py was given other pipelines.", "Give all three scripts the same arguments.")


def _carry_on(current: Session, this: Round, stage: int) -> bool:
    """Run a stage before the last, and tell whether something failed in it."""
    refused_before = len(this.refused) if stage else 0
    ledgers = current.engine.run(this, stage)
    refused = this.refused[refused_before:]
    current.terminal.failures(refused)
    jobs = [(ledger, job) for ledger in ledgers for job in ledger.results if job.stage == stage]
    if not jobs and not refused:
        current.terminal.say(f"Nothing to {STAGES[stage]}")
    return bool(refused) or any(ledger.status(job) == "failed" for ledger, job in jobs)


def _finish(current: Session, this: Round, rows: bool) -> None:
    more = any(start.later for start in this.starts.values())
    ledgers = current.complete(this, discover(this.options.selection) if more else [], this.folder.parent)
    if this.options.preview:
        from cronload.cli.preview import show

        show(ledgers, 10 if rows else None)
    else:
        current.report(current.outcomes)
    current.exit()


@click.command()
@selection
def extract(**given: Any) -> None:
    """The first stage of a run: decide what is due, and read the sources."""
    _stage("extract", given)


@click.command()
@selection
def transform(**given: Any) -> None:
    """The second stage of a run: apply the verbs to what was extracted."""
    _stage("transform", given)


@click.command()
@selection
def load(**given: Any) -> None:
    """The last stage of a run: write to the destinations, and report."""
    _stage("load", given)
