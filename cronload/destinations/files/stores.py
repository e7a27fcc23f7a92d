"""The few things that a commit needs of a folder, on disk or on S3. Each is atomic."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cronload.core.locks import locked, opened, remove_abandoned

_SCRATCH = ".cronload-writing-"


class Store(Protocol):
    def read(self, name: str) -> tuple[bytes, object] | None:
        """A small file's content, and a token for this version of it."""

    def swap(self, name: str, version: object, content: bytes) -> object:
        """Write it if it is still at `version`, or still absent for None. Returns its new version, or None."""

    def publish(self, file: Path, name: str) -> None: ...

    def fetch(self, name: str, scratch: Path) -> Path | None:
        """A local file with its content, or None if it is gone."""

    def remove(self, name: str) -> None: ...

    def names(self) -> Iterator[str]: ...

    def workplace(self) -> Path:
        """Where to write files before they are published."""


@dataclass(frozen=True)
class Disk:
    root: Path

    def read(self, name: str) -> tuple[bytes, object] | None:
        try:
            content = (self.root / name).read_bytes()
        except FileNotFoundError:
            return None
        return content, content

    def swap(self, name: str, version: object, content: bytes) -> object:
        with locked(self.workplace()):
            if (self.read(name) or (None, None))[1] != version:
                return None
            draft = self.root / f".{name}.new"
            try:
                draft.write_bytes(content)
                self.publish(draft, name)
            finally:
                draft.unlink(missing_ok=True)
        return content

    def publish(self, file: Path, name: str) -> None:
        path = self.root / name
        _sync(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copymode(path, file)
        file.replace(path)
        _sync(path.parent)

    def fetch(self, name: str, scratch: Path) -> Path | None:
        return self.root / name if (self.root / name).exists() else None

    def remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # a partition goes with its last file
            for partition in Path(name).parents[:-1]:
                (self.root / partition).rmdir()

    def names(self) -> Iterator[str]:
        return (path.relative_to(self.root).as_posix() for path in self.root.rglob("*"))

    def workplace(self) -> Path:
        self.root.mkdir(parents=True, exist_ok=True)
        return self.root


def _sync(path: Path) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A private folder that is locked while in use, so that one without a lock was left by a killed run."""
    with ExitStack() as stack:
        with locked(parent):
            remove_abandoned(parent.glob(f"{_SCRATCH}*"))
            folder = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
            stack.enter_context(locked(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder
