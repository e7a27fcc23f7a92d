"""The jobs that run users' own code: tasks, choices, commands and waits."""

import contextlib
import glob
import inspect
import os
import subprocess
from collections.abc import Callable

from cronload import sources
from cronload.core.contracts import Checkpoint, Notes, ReadContext, Run, Traits
from cronload.core.errors import CronloadError, about, shape, suggest
from cronload.core.http import Http
from cronload.core.secrets import Secret, only, reveal
from cronload.core.settings import minimal_environment
from cronload.engine.manifest import Made, save
from cronload.engine.plan import Job, Plan
from cronload.engine.tables import no_rows, rows_of
from cronload.pipeline.nodes import Choice, Command, Wait
from cronload.warehouse.connect import connect, libpq_environment


def call(function: Callable[..., object], run: Run, secrets: list[str]) -> object:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in
        parameters = []
    # A parameter with a default is the caller's own, as in `lambda n=n: ...`.
    required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    with only(secrets), contextlib.chdir("."):
        if any(p.name == "run" and p.kind != p.POSITIONAL_ONLY for p in parameters):
            result = function(run=run)
        else:
            result = function(run) if required else function()
        if inspect.iscoroutine(result):
            import asyncio

            return asyncio.run(result)
        return result


def choose(node: Choice, run: Run) -> str:
    branch = call(node.function, run, node.secrets)
    if not isinstance(branch, str) or branch not in node.branches:
        raise CronloadError(f"The function returned {shape(branch)} that names no branch.", suggest("", node.branches))
    return branch


def has_come(node: Wait, run: Run) -> bool:
    if callable(node.condition):
        return bool(call(node.condition, run, node.secrets))
    condition = reveal(node.condition)
    if node.uses_warehouse():
        with connect() as db:
            rows = db.query(condition)
        return bool(rows and rows[0][0])
    if not condition.startswith(("http://", "https://")):
        return bool(glob.glob(condition, recursive=True))
    try:
        # One try for one byte. An empty file has none, and answers 416.
        return bool(Http(deadline=0).request("GET", condition, headers={"Range": "bytes=0-0"}, accept=[416]))
    except CronloadError:
        return False


def command(plan: Plan, job: Job, node: Command, notes: Notes) -> int:
    """Run the program, and return the number of rows that it gave back."""
    run, files = plan.start.run, {name: job.folder / f"{name}.{node.format}" for name in ("input", "output")}
    job.folder.mkdir(exist_ok=True)
    if job.inputs:
        from cronload.destinations.files.formats import write_file

        rows = rows_of(plan, job.inputs[0], notes)
        write_file(rows or no_rows(), files["input"], node.format, for_spreadsheets=False)

    def argument(word: str | Secret) -> str:
        for name, path in files.items():
            word = word.replace(f"{{{name}}}", str(path)) if isinstance(word, str) else word
        return reveal(word)

    times = {name: getattr(run, name) for name in ("scheduled_for", "interval_start", "interval_end")}
    env = minimal_environment() | {f"CRONLOAD_{name.upper()}": time.isoformat() for name, time in times.items()}
    env |= {"CRONLOAD_RUN_ID": run.id} | (libpq_environment() if node.warehouse else {})
    env |= {name: reveal(value) for name, value in node.env.items()}
    try:
        code = subprocess.run(list(map(argument, node.arguments)), env=env, stdin=subprocess.DEVNULL).returncode
    except OSError as error:
        raise CronloadError(
            f"{node.arguments[0]!r} cannot be run: {error.strerror}.", "Install it before this step, or fix its path."
        ) from None
    if code:
        raise CronloadError(f"{node.arguments[0]!r} ended with exit code {code}.", "What it printed is in the log.")
    return _take_output(job, str(files["output"]), run, notes) if node.gives_table() else 0


def _take_output(job: Job, path: str, run: Run, notes: Notes) -> int:
    from cronload.columns.staging import stage

    if not os.path.exists(path):
        raise CronloadError("The program wrote no table.", "Have it write to the path that stands for {output}.")
    context = ReadContext(run, None, Http(), notes, job.folder, lambda _: None, lambda *_: None)
    with about("Its output"):
        items = (item for item in sources.Files(path).read(context) if not isinstance(item, Checkpoint | Traits))
        count = stage(items, job.folder / "table", notes).count or 0
    save(job.folder / "made", Made(count))
    return count
