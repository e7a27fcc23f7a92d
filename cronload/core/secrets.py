"""Lazy references to secrets, and their removal from everything that is printed, stored or sent."""

import base64
import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NoReturn
from urllib.parse import quote, quote_plus, unquote

from cronload.core.errors import CronloadError
from cronload.core.settings import WORKFLOW, minimal_environment, runner, setting

BUILT_IN = (
    *("DATABASE_URL", "DB_PASS", "GITHUB_TOKEN", "MASK_KEY", "STATE_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("SMTP_URL", "ALERT_WEBHOOK_URL", "HEARTBEAT_URL"),
)
_hidden: set[str] = set()


@dataclasses.dataclass(frozen=True, repr=False)
class Secret:
    """The name of a secret. Only the node that uses it reads the value."""

    name: str
    template: str = "{}"

    def within(self, template: str) -> "Secret":
        """The secret inside other text: `secret("KEY").within("Token {}")`."""
        return Secret(self.name, template.replace("{}", self.template))

    def __repr__(self) -> str:
        return f"secret({self.name!r})"

    def _refuse(self, *_: object) -> NoReturn:
        raise CronloadError(
            f"{self!r} cannot be made into text here, because only the step that uses it has its value.",
            f'Pass it as it is, or write {self!r}.within("before {{}} after"); inside a function, call .reveal().',
        )

    __str__ = __format__ = __add__ = __radd__ = _refuse

    def reveal(self) -> str:
        value = setting(self.name)
        if value is None:
            raise missing(self.name)
        hide(value)
        return self.template.replace("{}", value)


Secrets = str | Secret | Sequence[str | Secret]


def secret(name: str) -> Secret:
    """Refer to a secret by name. Empty counts as unset."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise CronloadError("secret() takes the name of a secret, not its value.", 'Write it like secret("API_KEY").')
    hide(setting(name))
    return Secret(name)


def named(secrets: Secrets) -> tuple[Secret, ...]:
    """What a `secrets=` option declares."""
    listed = [secrets] if isinstance(secrets, str | Secret) else secrets
    return tuple(name if isinstance(name, Secret) else secret(name) for name in listed)


def reveal(value: str | Secret) -> str:
    return value.reveal() if isinstance(value, Secret) else value


def missing(name: str) -> CronloadError:
    if runner() == "GitHub":
        step = (setting("CRONLOAD_STAGE") or "run").capitalize()
        fix = (
            "Add it under Settings > Secrets and variables > Actions, and make sure that the line "
            f"`{name}: ${{{{ secrets.{name} }}}}` is under `env:` of the {step} step in {WORKFLOW}."
        )
    elif runner():
        fix = f"Add it as a masked variable in the repository's {runner()} settings."
    else:
        fix = f"Add the line `{name}=...` to .env."
    return CronloadError(f"The secret {name} is not set.", fix)


def secrets_in(value: object) -> Iterator[str]:
    """The name of every secret in a declaration, at any depth."""
    if isinstance(value, Secret):
        yield value.name
    elif dataclasses.is_dataclass(value):
        yield from secrets_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from secrets_in(item)


@contextmanager
def only(names: Iterable[str]) -> Iterator[None]:
    """Inside, the environment is a minimal one plus these secrets. A worker runs one job at a time."""
    declared = {name: Secret(name).reveal() for name in names} | minimal_environment()
    before = dict(os.environ)
    redact("")  # learns the built-in secrets while they can still be seen
    os.environ.clear()
    os.environ.update(declared)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def hide(value: str | None) -> None:
    """Have `redact` remove a value from now on: whole, in parts, and encoded."""
    if not value or value in _hidden:
        return
    for part in {value, *_parts(value)}:
        if len(part) >= 4:
            _hidden.update({part, quote(part, safe=""), quote(part), quote_plus(part), json.dumps(part)[1:-1]})
            _hidden.update(_base64_forms(part.encode(errors="replace")))


def _parts(value: str) -> Iterator[str]:
    pieces = value.splitlines() if "\n" in value else []
    if url := re.fullmatch(r"[\w+.-]+://(?:([^:/]*)(?::(.*))?@)?(.*)", value):
        user, password, rest = url.groups("")
        yield from (password, unquote(password), *password.split("@"))
        pieces += [user, *re.split(r"[?&]\w+=|[/?&=:,]", rest)]
    elif value.startswith("{"):
        pieces += re.findall(r':\s*"([^"]+)"', value)
    # Hiding a plain word such as "postgres" would garble messages and protect nothing.
    for piece in (unquote(piece).strip() for piece in pieces):
        if len(piece) >= 6 and not re.fullmatch(r"[a-z]{1,10}|127\.0\.0\.1", piece):
            yield piece


def _base64_forms(value: bytes) -> Iterator[str]:
    yield base64.b64encode(value).decode()
    # Inside longer text a value starts at any of three offsets, and its edge characters depend on its neighbours.
    for offset in range(3):
        middle = base64.b64encode(value[offset : offset + (len(value) - offset) // 3 * 3]).decode()
        if len(middle) >= 8:
            yield from (middle, middle.replace("+", "-").replace("/", "_"))


@functools.lru_cache(maxsize=1)
def _pattern(hidden: frozenset[str]) -> re.Pattern[str]:
    forms = sorted(hidden, key=len, reverse=True)
    words = (rf"\b{form}\b" if form.isalpha() and len(form) <= 8 else re.escape(form) for form in forms)
    return re.compile("|".join([r"(?<=://)[^\s/@:]*:[^\s/]+(?=@)", *words]))


def redact(text: str) -> str:
    """Remove every known secret, and the sign-in part of any URL."""
    for name in BUILT_IN:
        hide(setting(name))
    return _pattern(frozenset(_hidden)).sub("***", text)
