"""Settings come from the environment, and locally from `.env`. An empty one counts as unset."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import overload

from cronload.core.errors import CronloadError

WORKFLOW = Path(".github/workflows/etl.yml")
Duration = str | float | timedelta
asked_for: set[str] = set()  # by `env`, so that the workflow can pass them on

# `CI` alone says nothing about whether the disk is kept, so each platform is known by its own variable.
_RUNNERS = {"GITHUB_ACTIONS": "GitHub", "GITLAB_CI": "GitLab", "BITBUCKET_BUILD_NUMBER": "Bitbucket"}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LANG|LANGUAGE|LC_\w+|TZ|TERM|TMPDIR|TEMP|TMP|SYSTEMROOT|VIRTUAL_ENV|LD_LIBRARY_PATH|PYTHONPATH"
    r"|R_LIBS\w*|JAVA_HOME|SSL_CERT_\w+|\w+_CA_BUNDLE|(?i:https?_proxy|no_proxy)|CI|GITHUB_ACTIONS|DO_NOT_TRACK"
)


def load_dotenv() -> None:
    if Path(".env").is_file():
        import dotenv

        # No interpolation: a `$` in a password is part of the password.
        for name, value in dotenv.dotenv_values(".env", interpolate=False, encoding="utf-8-sig").items():
            if value and not os.environ.get(name):
                os.environ[name] = value


def setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


@overload
def env(name: str, default: str = ...) -> str: ...
@overload
def env(name: str, default: None) -> str | None: ...
def env(name: str, default: object = ...) -> object:
    """Read a plain setting now. Without a default, an unset one is an error."""
    asked_for.add(name)
    value = setting(name) or default
    if value is ...:
        place = f"Add the line `{name}: ${{{{ vars.{name} }}}}` under the job's `env:` in {WORKFLOW}, and the variable"
        place += " under Settings > Secrets and variables > Actions > Variables."
        raise CronloadError(
            f"The setting {name} is not set.", place if runner() == "GitHub" else f"Add the line `{name}=...` to .env."
        )
    return value


def runner() -> str | None:
    """The platform whose throwaway machine this is, if any."""
    return next((platform for variable, platform in _RUNNERS.items() if setting(variable)), None)


def job_url() -> str:
    """The page of the CI job that this is, if it is one."""
    github = [setting(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    return "{}/{}/actions/runs/{}".format(*github) if all(github) else setting("CI_JOB_URL") or ""


def logs_may_be_public() -> bool:
    return bool(runner() or setting("CI"))


def minimal_environment() -> dict[str, str]:
    """What a task, command or connector gets besides the secrets that it declares."""
    return {name: value for name, value in os.environ.items() if _HARMLESS.fullmatch(name)}


def seconds(duration: Duration) -> float:
    """A duration given as seconds, a timedelta, or text such as "90s" or "1h30m"."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return float(duration)
    part = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|$) ?"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise CronloadError(f"{duration!r} is not a duration.", "Write it like 30s, 5m, 1h30m or 2d.")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in re.findall(part, duration))


def several(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """An option that takes one name or a list of them."""
    return (names,) if isinstance(names, str) else tuple(names or ())
