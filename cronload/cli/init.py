"""`cronload init`."""

import contextlib
import shutil
from pathlib import Path

import click

from cronload.cli import workflow
from cronload.core.errors import PACKAGE, CronloadError
from cronload.core.settings import WORKFLOW

# cronload's own files, which an update replaces. A wheel carries them in `scaffold`; a repository, beside the package.
_OURS = ("extract.py", "transform.py", "load.py", "requirements.txt")
_YOURS = {
    "pipelines/requirements.txt": "# The packages that your own pipelines need, one to a line\n",
    "pipelines/planets.py": '''\
"""A first pipeline. Replace it with your own."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()

planets = pipeline.extract("planets", sources.Files("data/planets.csv"))
planets.check("days_in_year > 0").load(destinations.Database("planets", mode="merge", key="name"))
''',
    "data/planets.csv": "Name,Days in year,Rings\nMercury,88,false\nEarth,365.25,false\nSaturn,10759,true\n",
}
_IGNORED = (".env", ".venv/", "warehouse.db*", "__pycache__/")


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--update", is_flag=True, help="Replace cronload's own files with this version's, and no others.")
def init(folder: Path, update: bool) -> None:
    """Make FOLDER a working repository: cronload itself, the stage scripts, a workflow and a first pipeline."""
    if (folder / "cronload").resolve() == PACKAGE.resolve():
        raise CronloadError("This folder's own copy of cronload is running.", "Use an installed `cronload` command.")
    taken = [name for name in ("cronload", *_OURS) if (folder / name).exists()]
    if taken and not update:
        raise CronloadError(f"{folder / taken[0]} is already there.", "Use an empty folder, or --update to replace it.")
    if update and not (folder / "cronload/core/contracts.py").exists():
        raise CronloadError(f"{folder} holds no copy of cronload to update.", "Leave out --update.")
    shutil.rmtree(folder / "cronload", ignore_errors=True)
    shutil.copytree(PACKAGE, folder / "cronload", ignore=shutil.ignore_patterns("__pycache__", "scaffold"))
    shipped = PACKAGE / "scaffold" if (PACKAGE / "scaffold").is_dir() else PACKAGE.parent
    for name in _OURS:
        shutil.copyfile(shipped / name, folder / name)
    if update:
        return click.echo("Updated. Read CHANGELOG.md for upgrade steps, then run `cronload check`.")
    with contextlib.chdir(folder):
        has_pipelines = any(Path("pipelines").glob("*.py"))
        for path, text in ((Path(name), text) for name, text in _YOURS.items()):
            if not path.exists() and not (has_pipelines and path.stem == "planets"):
                path.parent.mkdir(exist_ok=True)
                path.write_text(text)
        with open(".gitignore", "a") as file:
            file.write("\n" * bool(file.tell()) + "\n".join(_IGNORED) + "\n")
        if not WORKFLOW.exists():
            workflow.write()
    return click.echo(f"Made a repository in {folder.resolve()}. Try `cronload run` there.")
