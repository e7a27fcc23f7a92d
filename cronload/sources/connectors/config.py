"""A connector's config at run time: with its secrets, in its spec's types, and with the credentials it rotated."""

import contextlib
import functools
import re
from pathlib import Path

from cronload.core import exact_json
from cronload.core.contracts import Json, ReadContext
from cronload.core.errors import CronloadError
from cronload.core.secrets import Secret, hide
from cronload.core.settings import setting
from cronload.sources.connectors.connection import CREDENTIAL, REFERENCE, Connection, Keys, leaves
from cronload.sources.connectors.schemas import child_of, is_secret, types_of

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FORMAT = 1


def resolve(value: Json, schema: Json) -> Json:
    """Expand each ${NAME}, and give each value the type that the spec asks for: `port: ${PORT}` is a number."""
    if isinstance(value, dict):
        return {str(key): resolve(item, child_of(schema, str(key))) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [resolve(item, child_of(schema, 0)) for item in value]
    types = types_of(schema)
    if not isinstance(value, str):
        return str(value) if types == {"string"} and type(value) is int else value
    value = REFERENCE.sub(lambda found: found[0][1:] if found[1] else Secret(found[2]).reveal(), value)
    if types == {"boolean"}:
        return _BOOLEANS.get(value.lower(), value)
    if types and "string" not in types:
        with contextlib.suppress(CronloadError):
            return exact_json.decode(value.encode())
    return value


class Config:
    """The file that the connector is given. It may rewrite that file, or send changes to it."""

    def __init__(self, connection: Connection, spec: Json, file: Path, context: ReadContext | None) -> None:
        self.spec, self.file, self.context = spec, file, context
        self.name = f"connection {connection.path.as_posix()}"
        self.values: dict[str, Json] = resolve(connection.config, spec)
        self.original = dict(leaves(self.values))
        self.seen = self._hide()
        self._text = b""
        if context and self.seen and setting("STATE_KEY") and (saved := context.saved_credential(self.name)):
            self._restore(exact_json.decode(saved.encode())["changes"])

    def may_rotate(self) -> bool:
        return any("refresh_token" in str(keys[-1]) for keys in self.original)

    def write(self) -> None:
        self._text = exact_json.encode(self.values)
        self.file.write_bytes(self._text)
        self.file.chmod(0o666)  # for a container's user; a folder above it keeps everyone else out

    def notice_rewrite(self) -> None:
        try:
            text = self.file.read_bytes()
            rewritten = None if text == self._text else exact_json.decode(text)
        except (OSError, CronloadError):  # it is being written just now
            return
        if isinstance(rewritten, dict):
            self._text = text
            self.update(rewritten)

    def update(self, changes: dict[str, Json]) -> None:
        """A migration, which only moves values about, is not stored; nor is an access token that can be had again."""
        self.values |= changes
        secrets = self._hide()
        renewable = any(keys[-1] in ("refresh_token", "client_secret") for keys in self.original)
        new = [keys for keys, value in secrets.items() if value not in self.seen.values()]
        self.seen = secrets
        if any(keys[-1] != "access_token" or not renewable for keys in new):
            self._store()

    def _hide(self) -> dict[Keys, str]:
        secrets = {keys: str(value) for keys, value in leaves(self.values) if value and self._is_secret(keys)}
        for value in secrets.values():
            hide(value)
        return secrets

    def _is_secret(self, keys: Keys) -> bool:
        schemas = (functools.reduce(child_of, keys[: depth + 1], self.spec) for depth in range(len(keys)))
        return bool(CREDENTIAL.search(str(keys[-1]))) or any(map(is_secret, schemas))

    def _store(self) -> None:
        changes = [
            [keys, self.original.get(keys), value]
            for keys, value in leaves(self.values)
            if value != self.original.get(keys) and (keys in self.seen or re.search("expir", str(keys[-1])))
        ]
        try:
            if not self.context:
                raise CronloadError("Only a run can store one.")
            self.context.save_credential(self.name, exact_json.encode({"format": _FORMAT, "changes": changes}).decode())
        except CronloadError as error:
            raise CronloadError(
                f"The connector replaced a credential, and the new one could not be stored. {error}",
                "The old one may be spent: if so, sign in again and update its secret.",
            ) from None

    def _restore(self, changes: list[tuple[Keys, Json, Json]]) -> None:
        if any(self.original.get(tuple(keys)) != replaced for keys, replaced, _ in changes):
            return  # someone has signed in again since
        for keys, _, value in changes:
            parent: Json = self.values
            for key in keys[:-1]:
                parent = parent.setdefault(key, {}) if isinstance(parent, dict) else parent[key]
            parent[keys[-1]] = value
        self.seen = self._hide()
