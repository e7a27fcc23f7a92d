"""Finding the files at a location, and getting each onto the local disk."""

import errno
import fnmatch
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cronload.core import s3
from cronload.core.errors import CronloadError, Transient
from cronload.core.http import Http
from cronload.core.secrets import Secret
from cronload.sources.files.lake import MANIFEST, Lake
from cronload.sources.files.unpacking import NewPath, is_data, is_hidden


@dataclass
class File:
    """A file on disk."""

    address: str
    name: str  # its path below the location, which is the same in every checkout
    label: str  # what messages call it
    lake: Lake = field(default_factory=Lake, kw_only=True)

    def fetch(self, new_path: NewPath, etag: str) -> tuple[Path, str] | None:
        """Its local path and its ETag, or None if it still has `etag`."""
        self.probe()
        if os.path.isfile(self.address):
            return Path(self.address), ""
        with open(self.address, "rb") as pipe, (path := new_path()).open("wb") as file:  # it can be read only once
            shutil.copyfileobj(pipe, file)
        return path, ""

    def probe(self) -> None:
        if not os.access(self.address, os.R_OK):
            raise CronloadError(f"{self.label} cannot be opened.", "Check its permissions.")


@dataclass
class _Download(File):
    http: Http

    def fetch(self, new_path: NewPath, etag: str) -> tuple[Path, str] | None:
        path, headers = new_path(), {"If-None-Match": etag} if etag else {}
        with path.open("wb") as file:
            reply = self.http.request("GET", self.address, headers=headers, accept=[304], into=file, what=self.label)
        return None if etag and reply.status == 304 else (path, reply.headers.get("ETag", ""))

    def probe(self) -> None:
        # Not HEAD, which a signed URL does not allow.
        with tempfile.TemporaryFile() as nowhere:
            headers = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
            self.http.request("GET", self.address, headers=headers, accept=[416], into=nowhere, what=self.label)


@dataclass
class _Object(File):
    store: Any

    def fetch(self, new_path: NewPath, etag: str) -> tuple[Path, str] | None:
        with _asking_s3(self.label), self.store.open_input_file(self.address) as remote:
            now = remote.metadata().get("ETag", b"").decode()
            if etag and now == etag:
                return None
            with (path := new_path()).open("wb") as file:
                shutil.copyfileobj(remote, file, 16 * 2**20)
        return path, now

    def probe(self) -> None:
        with _asking_s3(self.label):
            self.store.open_input_file(self.address).close()


def describe(location: str | Path | Secret) -> str:
    """A location as a public log may show it."""
    if isinstance(location, Secret):
        return repr(location)
    return urlsplit(str(location)).hostname or "The URL" if _is_web(str(location)) else str(location)


def find(location: str | Path | Secret, http: Http) -> Sequence[File]:
    """The files in the order of their names, with numbers in the order of their values."""
    where, shown = location.reveal() if isinstance(location, Secret) else str(location), describe(location)
    if _is_web(where):
        return [_Download(where, unquote(urlsplit(where).path).rpartition("/")[2], shown, http)]

    def label(root: str, name: str) -> str:
        # A partition's value is a row's value.
        return shown if isinstance(location, Secret) else root + re.sub(r"=[^/]*/", "=*/", name)

    if where.startswith("s3://"):
        store, path = s3.filesystem(where)
        with _asking_s3(shown):
            root, names = _in_bucket(store, path)
            lake = Lake()
            if names and store.get_file_info(root + MANIFEST).is_file:
                lake = Lake.of(store.open_input_file(root + MANIFEST).read())
        names = sorted(set(names) - lake.uncommitted, key=_order)
        return [_Object(root + name, name, label(f"s3://{root}", name), store, lake=lake) for name in names]
    if re.match(r"\w{2,}://", where := os.path.expanduser(where.removeprefix("file://"))):
        raise CronloadError("Files reads paths, and URLs that start with http://, https:// or s3://.")
    root, names = _on_disk(where)
    lake = Lake.of(Path(root, MANIFEST).read_bytes()) if Path(root, MANIFEST).is_file() else Lake()
    names = sorted(set(names) - lake.uncommitted, key=_order)
    return [File(root + name, name, label(root, name), lake=lake) for name in names]


def _is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name


def _split(pattern: str, literal: bool) -> tuple[str, str]:
    """The folder in which every match lies, and the rest."""
    at = (pattern if literal else re.split(r"[*?[]", pattern)[0]).rfind("/") + 1
    return pattern[:at], pattern[at:]


def _on_disk(where: str) -> tuple[str, list[str]]:
    if os.path.isdir(where):
        root = where.rstrip("/") + "/"
        return root, [name for name in _glob(root, "**") if is_data(name)]
    root, rest = _split(where, literal := os.path.exists(where))
    return root, [rest] if literal else _glob(root, rest)


def _glob(root: str, pattern: str) -> list[str]:
    names = glob.glob(pattern, root_dir=root or None, recursive=True)
    return [name for name in names if _is_wanted(name, pattern) and os.path.isfile(root + name)]


def _is_wanted(name: str, pattern: str) -> bool:
    return not is_hidden(name) or is_hidden(pattern)


def _in_bucket(store: Any, path: str) -> tuple[str, list[str]]:
    from pyarrow import fs

    literal = not re.search(r"[*?[]", path)
    if literal and store.get_file_info(path.rstrip("/")).is_file:
        root, name = _split(path, literal)
        return root, [name]
    root, pattern = (path.rstrip("/") + "/", "**") if literal else _split(path, literal)
    listed = store.get_file_info(
        fs.FileSelector(root, allow_not_found=True, recursive="/" in pattern or "**" in pattern)
    )
    names = [info.path.removeprefix(root) for info in listed if info.is_file]
    wanted: Callable[[str], bool] = is_data if literal else lambda name: _matches(name.split("/"), pattern.split("/"))
    return root, [name for name in names if _is_wanted(name, pattern) and wanted(name)]


def _matches(name: list[str], pattern: list[str]) -> bool:
    if not name or not pattern:
        return not name and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(name[skip:], pattern[1:]) for skip in range(len(name)))
    return fnmatch.fnmatchcase(name[0], pattern[0]) and _matches(name[1:], pattern[1:])


@contextmanager
def _asking_s3(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        passing = re.search("NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE|UNAVAILABLE|TIMEOUT", str(error))
        raise (Transient if passing else CronloadError)(
            f"{label} cannot be {'reached' if passing else 'read'}.",
            f"Check the bucket, {', '.join(s3.SECRETS)}, AWS_REGION and AWS_ENDPOINT_URL.",
            private=str(error),
        ) from None
