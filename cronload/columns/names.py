"""Column names: finding one as a user spells it, and making the legal, lasting name that a destination gets."""

import difflib
import functools
import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from cronload.core.errors import CronloadError

NESTED = "__"  # joins a nested object's key to its parent's
LONGEST = 63  # bytes: PostgreSQL's limit, the lowest of all destinations
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_PERSONAL = re.compile(r"\S(?:@|%40)|(?:\d[ .()-]{0,2}){7}")


@functools.lru_cache(maxsize=8192)
def snake_case(key: str) -> str:
    """Letters of any alphabet are kept, and so is the `__` between nested keys."""
    name = NESTED.join(map(_snake_part, unicodedata.normalize("NFKC", key).split(NESTED)))
    if not name.strip("_"):
        return "column"
    return f"_{name}" if name[0].isdigit() or name in _SYSTEM_COLUMNS else name


def _snake_part(part: str) -> str:
    part = re.sub(r"^([+-])(?=\d)", lambda sign: "plus_" if sign[1] == "+" else "minus_", part.strip())
    part = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b)[a-z])", "_", part)
    # Combining marks are the vowels of many scripts; characters past U+FFFF are not legal in MySQL's names.
    words = "".join(c if unicodedata.category(c)[0] in "LNM" and c <= "\uffff" else " " for c in part.lower())
    return "_" * part.startswith("_") + "_".join(words.split())


def assign_names(keys: Iterable[str], stored: Mapping[str, str]) -> dict[str, str]:
    """Extend `stored` with a name of its own for each new key. The order of `keys` does not matter."""
    names, keys = dict(stored), set(keys)
    taken = set(names.values())
    # A key that is legal as it stands has the first claim on its name.
    for key in sorted(keys - set(names), key=lambda key: (snake_case(key) != key, key)):
        name, attempt = snake_case(key), key
        while name in taken or len(name.encode()) > LONGEST:
            attempt = hashlib.sha256(attempt.encode()).hexdigest()
            name = f"{snake_case(key).encode()[: LONGEST - 7].decode(errors='ignore')}_{attempt[:6]}"
        names[key] = name
        taken.add(name)
    return names


def lookup(wanted: str, columns: Collection[str]) -> str | None:
    """The column meant by its name in the source, its dotted path, or its name in a destination."""
    path = wanted.replace(".", NESTED)
    for exact in (wanted, path):
        if exact in columns:
            return exact
    alike = [name for name in columns if snake_case(name) in (snake_case(wanted), snake_case(path))]
    alike = alike or [name for name in columns if name.lower() == wanted.lower()]
    if len(alike) > 1:
        raise CronloadError(f"{wanted!r} could mean {' or '.join(map(repr, alike))}.", "Spell it as the source does.")
    return alike[0] if alike else None


def find(wanted: str, columns: Collection[str]) -> str:
    name = lookup(wanted, columns)
    if name is None:
        # A key that is not masked yet may itself be personal data, so only a near miss is offered in public.
        close = difflib.get_close_matches(wanted, [name for name in columns if not _PERSONAL.search(name)], n=1)
        raise CronloadError(
            f"There is no column {wanted!r}.",
            f"Did you mean {close[0]!r}?" if close else "`cronload preview` shows the columns.",
            private=f"The columns are: {', '.join(columns)}."[:2000],
        )
    return name


def shown(name: str) -> str:
    """A source's key as a message may give it. One that looks like an address or a person's number is withheld."""
    return f"(a name of {len(name)} characters)" if _PERSONAL.search(name) else repr(name)
