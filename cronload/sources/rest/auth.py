"""The ways to sign in to an API."""

import base64
import hashlib
import json
import math
import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from cronload.core import exact_json
from cronload.core.contracts import Part, ReadContext
from cronload.core.errors import CronloadError, about
from cronload.core.http import Reply, excerpt
from cronload.core.locks import lock_file
from cronload.core.secrets import Secret, hide, reveal

Text = str | Secret
_OAUTH_ADVICE = {
    "invalid_grant": "The refresh token is used up, expired or revoked. Get a new one and put it in the secret.",
    "invalid_client": "Check the client id and secret. If the server wants them as HTTP Basic, set basic=True.",
    "invalid_scope": "Check scope=.",
}
_access_tokens: dict[str, tuple[str, float]] = {}  # with the times at which to renew them


@dataclass(frozen=True)
class Signature:
    headers: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)


class Auth(Part):
    def sign(self, context: ReadContext, refused: Signature | None = None) -> Signature:
        """What to add to a request. `refused` got a 401, so another is wanted if there can be one."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


def _hidden(value: Text) -> str:
    hide(text := reveal(value))
    return text


def _basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + _hidden(base64.b64encode(f"{user}:{password}".encode()).decode())}


@dataclass(frozen=True, repr=False)
class Bearer(Auth):
    token: Text

    def sign(self, context: ReadContext, refused: Signature | None = None) -> Signature:
        return Signature({"Authorization": "Bearer " + _hidden(self.token).removeprefix("Bearer ")})


@dataclass(frozen=True, repr=False)
class Basic(Auth):
    user: Text
    password: Text = ""

    def sign(self, context: ReadContext, refused: Signature | None = None) -> Signature:
        return Signature(_basic(reveal(self.user), _hidden(self.password)))


@dataclass(frozen=True, repr=False)
class ApiKey(Auth):
    """A key in the header X-API-Key, in another `header`, or in the query as `param`."""

    key: Text
    _: KW_ONLY
    header: str | None = None
    param: str | None = None

    def __post_init__(self) -> None:
        if self.header and self.param:
            raise CronloadError("ApiKey() takes either header= or param=.")

    def sign(self, context: ReadContext, refused: Signature | None = None) -> Signature:
        key = _hidden(self.key)
        return Signature(params={self.param: key}) if self.param else Signature({self.header or "X-API-Key": key})


@dataclass(frozen=True, repr=False)
class OAuth2(Auth):
    """The client-credentials grant or, with `refresh_token`, the refresh-token grant."""

    token_url: Text
    _: KW_ONLY
    client_id: Text
    client_secret: Text | None = None
    refresh_token: Text | None = None
    rotates: bool = True  # the server may replace the refresh token, so its successor must be stored
    scope: str | None = None
    params: Mapping[str, Text] | None = None
    basic: bool = False  # the client signs in by HTTP Basic, not in the form

    def __post_init__(self) -> None:
        if self.client_secret is None and self.refresh_token is None:
            raise CronloadError("OAuth2() needs client_secret=, refresh_token= or both.")

    def secrets(self) -> list[str]:
        return super().secrets() + ["STATE_KEY"] * self.is_single_use()

    def is_single_use(self) -> bool:
        """Whether signing in spends something that only a run can store."""
        return self.refresh_token is not None and self.rotates

    def sign(self, context: ReadContext, refused: Signature | None = None) -> Signature:
        form = {name: reveal(value) for name, value in (self.params or {}).items()}
        form |= {"client_id": reveal(self.client_id)} | ({"scope": self.scope} if self.scope else {})
        given = {"client_secret": self.client_secret, "refresh_token": self.refresh_token}
        form |= {name: _hidden(value) for name, value in given.items() if value}
        # Named after the token that the user gave, so that a new one beats the stored successor of the old one.
        lineage, grant = _digest(form["client_id"], form.get("refresh_token")), _digest(reveal(self.token_url), form)

        def usable() -> Signature | None:
            token, renew_at = _access_tokens.get(grant, ("", 0))
            signature = Signature({"Authorization": f"Bearer {_hidden(token)}"})
            return signature if time.time() < renew_at and signature != refused else None

        if signature := usable():
            return signature
        # Against all other threads and processes of this machine, whichever pipeline they work for.
        with lock_file(Path(tempfile.gettempdir(), f"cronload-{os.getuid()}-{lineage}.lock")):
            shared = context.folder / f"oauth-{grant}.json"  # another worker may have signed in meanwhile
            if shared.exists():
                _access_tokens[grant] = tuple(json.loads(shared.read_text()))
            if not usable():
                _access_tokens[grant] = self._exchange(form, f"*oauth-{lineage}", context)
                shared.touch(0o600)
                shared.write_text(json.dumps(_access_tokens[grant]))
            return Signature({"Authorization": f"Bearer {_access_tokens[grant][0]}"})

    def _exchange(self, form: dict[str, str], name: str, context: ReadContext) -> tuple[str, float]:
        if self.is_single_use():
            form["refresh_token"] = _hidden(context.saved_credential(name) or form["refresh_token"])
        form.setdefault("grant_type", "refresh_token" if self.refresh_token else "client_credentials")
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if self.basic:
            headers |= _basic(quote_plus(form.pop("client_id")), quote_plus(form.pop("client_secret", "")))
        url, body, asked = reveal(self.token_url), urlencode(form).encode(), time.time()
        reply = context.http.request(
            "POST", url, headers=headers, body=body, accept=(400, 401), what="The token server"
        )
        with about("The token server's reply"):
            answer = exact_json.decode(reply.body) if reply.status < 300 or reply.body.startswith(b"{") else {}
        answer = answer if isinstance(answer, dict) else {}
        token, successor, _ = (_hidden(str(answer.get(f"{kind}_token") or "")) for kind in ("access", "refresh", "id"))
        if self.refresh_token and successor not in ("", form["refresh_token"]):
            if self.rotates:
                context.save_credential(name, successor)
            else:
                context.notes.say("The server replaced the refresh token, which rotates=False throws away.")
        if not token:
            raise _no_token(reply, str(answer.get("error")))
        lifetime = str(answer.get("expires_in")).partition(".")[0]
        return token, asked + 0.9 * int(lifetime) if lifetime.isdecimal() and int(lifetime) else math.inf


def _no_token(reply: Reply, code: str) -> CronloadError:
    return CronloadError(
        f"The token server answered {reply.status} and gave no access token.",
        _OAUTH_ADVICE.get(code, "Check token_url and the credentials."),
        private=excerpt(reply.body),
    )


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]
