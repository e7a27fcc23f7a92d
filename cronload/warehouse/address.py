"""Database URLs, and why a connection failed. No message quotes any part of a URL, which is a secret."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from cronload.core.errors import CronloadError, Transient
from cronload.core.secrets import Secret, hide, missing, reveal
from cronload.core.settings import runner, setting

T = TypeVar("T")

SETTINGS = ("DATABASE_URL", "DB_USER", "DB_PASS", "DB_HOST", "DB_PORT", "DB_NAME")
CONNECT_SECONDS = 15
_DIALECTS = {
    **dict.fromkeys(("postgresql", "postgres"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql"),
    **{name: name for name in ("redshift", "sqlite", "duckdb")},
}
_SUFFIXES = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
_SUPPORTED = (
    "Use postgresql://USER:PASSWORD@HOST/NAME, or mysql://, mariadb://, redshift://, sqlite:///FILE or duckdb:///FILE."
)
_ESCAPES = "In a password write @ as %40, / as %2F, # as %23, ? as %3F, [ as %5B, ] as %5D and % as %25."
_REFUSALS = {
    r"authentication failed|access denied|no password supplied|role .* does not exist|no such user|user not found": (
        "The database refused the user name or password. Check both, and that the user may open this database."
    ),
    r"database .* does not exist|unknown database|no such database": (
        "The server has no database of that name. Create it, or correct the name at the end of the URL."
    ),
    r"pg_hba\.conf|not allowed to connect|permission denied": (
        "The server does not let this user in from this machine. Check its access rules, and whether it needs "
        "?sslmode=require."
    ),
    r"certificate|does not support ssl|ssl is required|insecure transport|channel binding": (
        "No secure connection to the database could be agreed on. Check the URL's TLS options, such as sslmode."
    ),
    r"invalid (dsn|connection option|integer value|\w+ value)|unsupported startup parameter": (
        "The database URL has an option that is not accepted. Check what follows its ?."
    ),
}


@dataclass(frozen=True, repr=False)
class Address:
    dialect: str  # postgres, redshift, mysql, sqlite or duckdb
    database: str  # its name, or the absolute path of its file
    host: str = ""
    port: int | None = None
    user: str = ""
    password: str = ""
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_file(self) -> bool:
        return self.dialect in _SUFFIXES.values()

    def libpq(self) -> dict[str, str]:
        """Keyword arguments for psycopg2.connect. Keep-alives end the wait for a server that has vanished."""
        port = self.port or (5439 if self.dialect == "redshift" else "")
        given = {"host": self.host, "port": port, "user": self.user, "password": self.password, "dbname": self.database}
        defaults = {"connect_timeout": CONNECT_SECONDS, "application_name": "cronload", "keepalives_idle": 30}
        defaults |= {"keepalives_interval": 10, "keepalives_count": 3}
        merged = {**defaults, **given, **self.options, "client_encoding": "utf8"}
        merged.pop("pgbouncer", None)  # providers add it for other clients
        return {name: str(value) for name, value in merged.items() if value}


def is_configured() -> bool:
    return any(setting(name) for name in ("DATABASE_URL", "DB_USER", "DB_PASS", "DB_HOST", "DB_NAME"))


def default_url() -> str:
    if url := setting("DATABASE_URL"):
        return url
    if not is_configured():
        if runner():
            raise missing("DATABASE_URL")
        return "sqlite:///warehouse.db"
    user, password, host, port, name = (setting(name) or "" for name in SETTINGS[1:])
    if not user:
        raise missing("DB_USER")
    if not (port or "0").isdigit():
        raise CronloadError("DB_PORT is not a number.", "Set it to the server's port, such as 5432.")
    host = f"[{host}]" if host.count(":") > 1 and "[" not in host else quote(host or "localhost", safe=":[]")
    sign_in = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return f"postgresql://{sign_in}@{host}{':' * bool(port)}{port}/{quote(name, safe='')}"


def parse(url: str | Secret | None = None) -> Address:
    """None means the default database. A path that ends in .db, .sqlite or .duckdb stands for that file."""
    text = (default_url() if url is None else str(reveal(url))).strip().strip("'\"")
    scheme, has_scheme, rest = text.partition("://")
    dialect = _DIALECTS.get(scheme.lower().partition("+")[0]) if has_scheme else _SUFFIXES.get(Path(text).suffix)
    if dialect is None:
        named = has_scheme and re.fullmatch(r"[\w+:]{1,30}", scheme)
        raise CronloadError(f"{scheme}:// is not supported." if named else "That is not a database URL.", _SUPPORTED)
    if dialect not in _SUFFIXES.values():
        return _server(dialect, rest)
    path = rest.removeprefix("/") if has_scheme else text
    if path in ("", ":memory:"):
        raise CronloadError("A database in memory would keep nothing.", f"Name a file: {dialect}:///FILE.")
    return Address(dialect, str(Path(path).expanduser().absolute()))


def _server(dialect: str, rest: str) -> Address:
    try:
        parts = urlsplit(f"//{rest}")
        if parts.netloc.count("@") > 1:
            raise CronloadError("The password in the database URL has an unescaped @.", _ESCAPES)
        if "@" in parts.path + parts.fragment or ("@" in parts.query and not parts.path):
            raise ValueError
        port = parts.port
    except ValueError:
        what = "The database URL cannot be read: its port is not a number, or its password has an unescaped character."
        raise CronloadError(what, _ESCAPES) from None
    host, user, password = (unquote(part or "") for part in (parts.hostname, parts.username, parts.password))
    hide(password if len(password) >= 8 and not password.isalpha() else None)
    if dialect == "postgres" and re.search(r"\.redshift(-serverless)?\.amazonaws\.com", host):
        dialect = "redshift"
    return Address(dialect, unquote(parts.path[1:]), host, port, user, password, dict(parse_qsl(parts.query)))


def patience(seconds: float, least: float = 0) -> float:
    return max(least, seconds * float(setting("CRONLOAD_RETRY_WAIT") or 1))


def reach(address: Address, attempt: Callable[[], T], errors: type[Exception]) -> T:
    """Connect by `attempt`, which raises `errors`. A server that may be waking up gets about half a minute."""
    waits, deadline = [1, 2, 4, 8, 15], time.monotonic() + patience(40, least=5)
    while True:
        try:
            return attempt()
        except errors as error:
            failure = why_unreachable(address, str(error))
        if not isinstance(failure, Transient) or not waits or time.monotonic() > deadline:
            raise failure
        time.sleep(patience(waits.pop(0)))


def why_unreachable(address: Address, message: str) -> CronloadError:
    """Our words for a driver's failure to connect."""
    for pattern, refusal in _REFUSALS.items():
        if re.search(pattern, message, re.IGNORECASE):
            return CronloadError(refusal, private=message.strip())
    no_name = re.search(r"translate host name|service not known|name resolution|nodename nor", message)
    if re.fullmatch(r"db\.\w+\.supabase\.co", address.host) and (no_name or re.search("unreachable|assign", message)):
        return CronloadError(
            "Supabase's direct host has only an IPv6 address, which this machine cannot reach.",
            "Use the 'Session pooler' URL from Supabase's Connect page, and check that the project is not paused.",
        )
    if no_name:
        return Transient("The database's host name was not found.", "Check its spelling.", private=message.strip())
    if re.search(r"too many (clients|connections)|connection slots|max_client_conn", message, re.IGNORECASE):
        return Transient("The database has no free connection.", "Close some, or connect through its pooler.")
    return Transient(
        "The database could not be reached.",
        "Check the host and port, that the server is running, and that its firewall lets this machine in.",
        private=message.strip(),
    )
