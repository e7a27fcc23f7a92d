"""The work folder. It holds raw personal data, so it is private, ignored by git, and emptied after every run."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cronload.core.errors import CronloadError
from cronload.core.locks import locked, remove_abandoned
from cronload.core.settings import setting

_STAGED = "run-staged"


def _root() -> Path:
    return Path(setting("CRONLOAD_WORK") or ".").resolve() / ".cronload"


@contextmanager
def new_folder(*, staged: bool = False) -> Iterator[Path]:
    """An empty folder, after clearing what killed runs left. A staged one is left for the next stage script."""
    root = _root()
    root.mkdir(0o700, parents=True, exist_ok=True)
    root.chmod(0o700)
    (root / ".gitignore").write_text("*\n")
    with ExitStack() as lock:
        with locked(root):
            remove_abandoned(root.glob("run-*"))
            if staged and (root / _STAGED).exists():
                raise CronloadError("A stage script is already running in this folder.", "Wait for it to end.")
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=root))
            folder = folder.rename(root / _STAGED) if staged else folder
            lock.enter_context(locked(folder))
        keep = False
        try:
            yield folder
            keep = staged
        finally:
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged_folder(stage: str, previous: str) -> Iterator[Path]:
    """The folder that the previous stage left. Each stage gets it once, and the last one removes it."""
    folder = _root() / _STAGED
    if not (folder / previous).exists():
        first = previous if (folder / "extract").exists() else "extract"
        raise CronloadError(f"There is nothing to {stage} yet.", f"Run `python {first}.py` first.")
    try:
        with locked(folder, wait=False):
            (folder / stage).touch(exist_ok=False)
            try:
                yield folder
            finally:
                if stage == "load":
                    shutil.rmtree(folder, ignore_errors=True)
    except (BlockingIOError, FileExistsError):
        raise CronloadError(
            f"{stage}.py has already started on this extract.", "Start again with extract.py."
        ) from None
