"""Finding pipelines and plugins. A broken file fails alone."""

import contextlib
import functools
import graphlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from cronload.core.errors import CronloadError, explain, suggest, users_line
from cronload.pipeline.checks import Problem, problems
from cronload.pipeline.declare import Pipeline

FOLDER = Path("pipelines")


@dataclass
class Found:
    name: str
    path: Path | None  # None for one that was built in memory
    pipeline: Pipeline | None = None
    problems: list[Problem] = field(default_factory=list)

    @property
    def error(self) -> str:
        return " ".join(problem.message for problem in self.problems)


def discover(selection: Sequence[str] = ()) -> list[Found]:
    """The pipelines with these names or in these files, or else all of them, each after those that it follows."""
    files = {path.stem: path for path in sorted(FOLDER.glob("[!_.]*.py"))}
    if not files and not selection:
        raise CronloadError(
            f"There is no pipeline in {FOLDER}/.",
            "Go to the repository's top folder, or make one with `cronload init`.",
        )
    paths = dict.fromkeys(_path(wanted, files) for wanted in selection) or files.values()
    found: dict[str, Found] = {}
    for one in map(read, paths):
        if one.name in found:
            clash = Problem(f"{found[one.name].path} has the same name, {one.name!r}. Rename one.", f"{one.path}:1")
            one = Found(str(one.path), one.path, problems=[clash])
        found[one.name] = one
    return _ordered(found, files)


def _path(wanted: str, files: dict[str, Path]) -> Path:
    if wanted.endswith(".py") and Path(wanted).is_file():
        return Path(wanted)
    if path := files.get(wanted.removesuffix(".py")):
        return path
    names = {read(path).name: path for path in files.values()}
    if wanted not in names:
        raise CronloadError(f"There is no pipeline {wanted!r}.", suggest(wanted, names))
    return names[wanted]


def _ordered(found: dict[str, Found], files: dict[str, Path]) -> list[Found]:
    after = {name: one.pipeline.after if one.pipeline else () for name, one in found.items()}
    for name, earlier in after.items():
        for other in set(earlier) - set(found):
            try:
                _path(other, files)
            except CronloadError as error:
                found[name] = Found(name, found[name].path, problems=[Problem(f"after: {error}")])
    while True:
        try:
            return [found[name] for name in graphlib.TopologicalSorter(after).static_order() if name in found]
        except graphlib.CycleError as error:
            cycle = Problem(f"These pipelines wait for each other: {' >> '.join(error.args[1])}. Remove one `after`.")
            for name in error.args[1]:
                found[name], after[name] = Found(name, found[name].path, problems=[cycle]), ()


@functools.cache
def read(path: Path) -> Found:
    """Import and check one pipeline file, once in each process."""
    try:
        load_plugins()
        pipelines = {id(value): value for value in vars(_import(path)).values() if isinstance(value, Pipeline)}
        if len(pipelines) != 1:
            raise CronloadError(
                f"The file makes {len(pipelines) or 'no'} pipelines.",
                "Give it one `pipeline = Pipeline()`, or start its name with _ if it is a module to import.",
            )
        [pipeline] = pipelines.values()
        pipeline.name = pipeline.name or path.stem
        pipeline.code = "\n".join(file.read_text() for file in [path, *sorted(path.parent.glob("_*.py"))])
        return Found(pipeline.name, path, pipeline, problems(pipeline))
    except SyntaxError as error:
        line = f"{Path(error.filename or path).name}:{error.lineno}"
        return Found(path.stem, path, problems=[Problem(f"SyntaxError: {error.msg}.", str(path.parent / line))])
    except (Exception, SystemExit) as error:
        line = users_line(reversed(list(traceback.walk_tb(error.__traceback__)))) or f"{path}:1"
        message = str(explain(error, saw_rows=False)).replace(f" at {line}", "")
        if isinstance(error, ModuleNotFoundError):
            message += ". Add its package to pipelines/requirements.txt."
        return Found(path.stem, path, problems=[Problem(message, line)])


@functools.cache
def load_plugins() -> None:
    """Import the modules in plugins/, and those that installed packages name in the entry point group `cronload`."""
    for path in sorted(Path("plugins").glob("[!_.]*.py")):
        _import(path)
    # importlib.metadata costs a tenth of a run that finds nothing new, so first see whether anything is there.
    declared = (file for folder in sys.path for file in Path(folder).glob("*.dist-info/entry_points.txt"))
    if any(b"[cronload]" in file.read_bytes() for file in declared):
        from importlib.metadata import entry_points

        for entry in entry_points(group="cronload"):
            entry.load()


def _import(path: Path) -> ModuleType:
    # Last on the path, so that `import _helpers` works but a pipeline called email.py hides no real module.
    for folder in (str(path.parent.resolve()), str(Path.cwd())):
        if folder not in sys.path:
            sys.path.append(folder)
    name = f"{path.parent.resolve().name}.{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the text, since cached bytecode can miss an edit made within the same second.
    with contextlib.chdir("."):
        exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    return module
