"""The ways to start a connector: from a Python environment of its own, as a plain command, or in a container."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cronload.core.errors import CronloadError, Transient
from cronload.core.fingerprint import fingerprint
from cronload.core.locks import lock_file
from cronload.core.secrets import redact
from cronload.core.settings import minimal_environment, setting
from cronload.sources.connectors.process import Process

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SENTRY_DSN": "",
    "OTEL_SDK_DISABLED": "true",
    "DD_TRACE_ENABLED": "false",
    "SCARF_NO_ANALYTICS": "true",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
_INSTALL_SECONDS = 900
_MOUNT = "/cronload"
_NOT_PUBLISHED = re.compile(r"No matching distribution|was not found in|there is no version of|there are no versions")
_NETWORK = re.compile(r"Failed to (?:fetch|download)|Request failed|ConnectionError|timed out")


class NotPublished(CronloadError):
    """The package index has no such package or version."""


@dataclass(frozen=True)
class Program:
    command: Sequence[str] = ()
    image: str = ""
    home: Path | None = None  # its environment, where what depends on nothing but the connector may be kept
    env: Mapping[str, str] = field(default_factory=dict)

    def start(self, arguments: Sequence[str | Path], folder: Path) -> Process:
        """Each Path among the arguments is a file in `folder`."""
        if not self.image:
            # Connectors keep replies in temporary files, which must not outlast the run.
            env = _environment(isolated=bool(self.home)) | {"TMPDIR": str(folder), **self.env}
            return Process([*self.command, *map(str, arguments)], env)
        name = f"cronload-{uuid.uuid4().hex}"
        options = ["--rm", "--name", name, "--network", "host", "--log-driver", "none", "-v", f"{folder}:{_MOUNT}"]
        options += [f"--env={variable}={value}" for variable, value in NO_TELEMETRY.items()]
        inside = [f"{_MOUNT}/{argument.name}" if isinstance(argument, Path) else argument for argument in arguments]
        command = ["docker", "run", *options, self.image, *inside]
        return Process(command, _environment("DOCKER_"), cleanup=["docker", "rm", "--force", name])


def _environment(*prefixes: str, isolated: bool = True) -> dict[str, str]:
    env = minimal_environment() | {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    ours = ("PYTHONPATH", "VIRTUAL_ENV") if isolated else ()
    return {name: value for name, value in env.items() if name not in ours} | NO_TELEMETRY


def program(command: str, packages: Sequence[str], python: str, env: Mapping[str, str] | None = None) -> Program:
    """A command line. With `packages`, its first word is a script that they install, or a pattern for one."""
    try:
        name, *arguments = shlex.split(command)
    except ValueError:
        raise CronloadError("`executable` is not a command line.", "Check its quotes.") from None
    if not packages:
        return Program([name, *arguments])
    home = install(packages, python)
    scripts = [] if "/" in name else list((home / "bin").glob(name))
    if len(scripts) != 1:
        raise CronloadError(
            f"Installing {packages[0]} gave {'several commands' if scripts else 'no command'} like {name}.",
            "Name the one to run with `executable:`.",
        )
    return Program([str(scripts[0]), *arguments], home=home, env=env or {})


def install(packages: Sequence[str], python: str) -> Path:
    """An environment cannot be moved, so it is built in place, under a lock, and counts once it is marked as ready."""
    cache = Path(setting("CRONLOAD_CACHE") or "~/.cache/cronload/connectors").expanduser().absolute()
    # Airbyte's library stops at Python 3.13.
    python = python or (os.path.realpath(sys.executable) if sys.version_info < (3, 14) else "3.13")
    name = re.split(r"[^\w-]", packages[0])[0]
    home = cache / f"{name}-{fingerprint([packages, python, str(cache)])}"
    with lock_file(home.with_suffix(".lock")):
        if not ((home / "ready").exists() and (home / "bin/python").exists()):
            shutil.rmtree(home, ignore_errors=True)
            for command in _install_commands(home, packages, python):
                _run_installer(command, packages[0])
            (home / "ready").touch()
    return home


def _install_commands(home: Path, packages: Sequence[str], python: str) -> list[list[str]]:
    uv, inside = shutil.which("uv"), str(home / "bin/python")
    with contextlib.suppress(ImportError, FileNotFoundError):
        uv = uv or __import__("uv").find_uv_bin()
    if uv:
        create = [uv, "venv", "--quiet", "--no-project", "--python", python, str(home)]
        return [create, [uv, "pip", "install", "--quiet", "--python", inside, "--", *packages]]
    create = [python if "/" in python else f"python{python}", "-m", "venv", str(home)]
    return [create, [inside, "-m", "pip", "install", "--quiet", "--no-input", "--", *packages]]


def _run_installer(command: Sequence[str], package: str) -> None:
    deadline = time.monotonic() + _INSTALL_SECONDS
    with Process(command, _environment("PIP_", "UV_", "XDG_")) as process:
        for _ in process.blocks():
            if time.monotonic() > deadline:
                raise CronloadError(f"Installing {package} took over {_INSTALL_SECONDS // 60} minutes.")
    if process.code:
        said = " ".join(redact(process.said.decode(errors="replace")).split())
        kind = Transient if _NETWORK.search(said) else NotPublished if _NOT_PUBLISHED.search(said) else CronloadError
        raise kind(
            f"{redact(package)} could not be installed: {said[-600:]}",
            "Check its name and version. `python:` chooses another Python, and `pip:` adds pins.",
        )
