"""Credentials that a server replaced, such as a single-use refresh token, encrypted under the secret STATE_KEY.

Format 1 is base64 of a 16-byte scrypt salt, a 12-byte nonce, and the AES-256-GCM ciphertext, bound to its name.
A name that starts with `*` is shared by all pipelines, so that it survives a pipeline's rename too.
"""

import base64
import hashlib
import os
import time
from typing import Any

from cronload.columns.kinds import INTEGER, TEXT
from cronload.core.errors import CronloadError, Transient, require
from cronload.core.secrets import Secret, hide, missing
from cronload.core.settings import setting
from cronload.warehouse.connect import Db, connect

FORMAT = 1
_COLUMNS = {"pipeline": TEXT, "name": TEXT, "sealed": TEXT, "format": INTEGER}
_SHORTEST_KEY = 16


def load(pipeline: str, name: str) -> str | None:
    """Whatever would make `save` fail makes this fail too, which is before a single-use token is spent."""
    _requirements()
    with connect() as db:
        table = _table(db)
        db.execute(f"delete from {table} where 1 = 0")  # proves the right to write
        found = db.query(f"select sealed, format from {table} where pipeline = ? and name = ?", _key(pipeline, name))
    if not found:
        return None
    [(text, version)] = found
    if version > FORMAT:
        raise CronloadError("A stored credential is in a format that this release cannot read.", "Upgrade cronload.")
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.b64decode(text)
        value: str = _cipher(sealed[:16]).decrypt(sealed[16:28], sealed[28:], name.encode()).decode()
    except (InvalidTag, ValueError):
        raise CronloadError(
            "A stored credential was not encrypted under this STATE_KEY.",
            "Put the former STATE_KEY back, or get a new refresh token and put that in its secret.",
        ) from None
    hide(value)
    return value


def save(pipeline: str, name: str, value: str) -> None:
    hide(value)
    salt, nonce, key = os.urandom(16), os.urandom(12), _key(pipeline, name)
    sealed = base64.b64encode(salt + nonce + _cipher(salt).encrypt(nonce, value.encode(), name.encode())).decode()
    for pause in (0.5, 2, 8, None):  # this is the only copy, so a dropped connection must not lose it
        try:
            with connect() as db:
                table = _table(db)
                with db.transaction():
                    db.execute(f"delete from {table} where pipeline = ? and name = ?", key)
                    db.execute(
                        f"insert into {table} ({db.listed(_COLUMNS)}) values (?, ?, ?, ?)", [*key, sealed, FORMAT]
                    )
            return
        except Transient:
            if pause is None:
                raise
            time.sleep(pause)


def _key(pipeline: str, name: str) -> list[str]:
    return ["*" if name.startswith("*") else pipeline, name]


def _table(db: Db) -> str:
    return db.own_table("credentials", _COLUMNS, ("pipeline", "name"))


def _requirements() -> tuple[str, Any]:
    if len(setting("STATE_KEY") or "") < _SHORTEST_KEY:
        raise CronloadError(
            "A refresh token that the server replaces is stored under STATE_KEY, which is any random text of "
            f"{_SHORTEST_KEY} or more characters.",
            "It is too short." if setting("STATE_KEY") else str(missing("STATE_KEY")),
        )
    return Secret("STATE_KEY").reveal(), require("cryptography.hazmat.primitives.ciphers.aead", "cryptography")


def _cipher(salt: bytes) -> Any:
    key, library = _requirements()
    return library.AESGCM(hashlib.scrypt(key.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))
