"""The words of the user's SQL, and how they are matched to columns. This needs no DuckDB."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from cronload.columns.kinds import DECIMAL_DIGITS
from cronload.columns.names import NESTED, snake_case

_NAME = r'(?:[^\W\d]\w*|"(?:[^"]|"")*")'
_TOKEN = re.compile(
    rf"""(?P<comment>--[^\n]*|/\*.*?\*/)
    | (?P<text>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
    | (?P<parameter>\$\w+)
    | (?P<scaled>(?:\d+\.?\d*|\.\d+)[eE][+-]?\d\d?\b)
    | (?P<number>\d\w*)
    | (?P<name>{_NAME}(?:\.{_NAME})*)(?P<call>\()?""",
    re.VERBOSE | re.DOTALL,
)
Chain = tuple[str, ...]  # a name, with those before it that dots join it to


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _chain(token: re.Match[str]) -> Chain:
    parts = re.findall(_NAME, token["name"])
    return tuple(part[1:-1].replace('""', '"') if part[0] == '"' else part for part in parts)


def words(sql: str) -> set[str]:
    """Its names and keywords, in lower case."""
    return {name.lower() for token in _TOKEN.finditer(sql) if token["name"] for name in _chain(token)}


def parameters(sql: str) -> set[str]:
    return {token["parameter"][1:] for token in _TOKEN.finditer(sql) if token["parameter"]}


def _rewrite(sql: str, change: Callable[[re.Match[str]], str | None]) -> str:
    return _TOKEN.sub(lambda token: change(token) or token[0], sql)


def tidied(sql: str, prefix: str) -> str:
    """SQL that can stand inside other SQL: no comment, no last semicolon, and parameters with names of their own."""

    def change(token: re.Match[str]) -> str | None:
        if token["scaled"] and len(plain := f"{Decimal(token[0]):f}") < DECIMAL_DIGITS // 2:
            return plain if "." in plain else f"{plain}.0"  # as a float it would round every exact number that it met
        return " " if token["comment"] else token["parameter"] and f"${prefix}{token[0][1:]}"

    return _rewrite(sql, change).strip().rstrip("; \n")


def with_tables(tables: Sequence[str], sql: str) -> str:
    """Put common table expressions in front of those that the SQL has."""
    own = re.match(r"(?i)with\b(\s+recursive\b)?", sql)
    return f"{own[0]} {', '.join(tables)}, {sql[own.end() :]}" if own else f"with {', '.join(tables)} ({sql})"


@dataclass(frozen=True)
class Matched:
    sql: str
    names: Mapping[str, str]  # what DuckDB is to call each column
    used: Collection[str]  # the columns that the SQL names


def match(sql: str, columns: Sequence[str]) -> Matched:
    """Give each column the name that the SQL uses for it, be that the source's, a dotted path or the loaded one.

    DuckDB ignores letter case, so of two columns that differ only in that, each gets a mark.
    """
    cases = Counter(name.lower() for name in columns)
    names = {name: name if name and cases[name.lower()] == 1 else f"{name}#{n}" for n, name in enumerate(columns)}
    chains = [_chain(token) for token in _TOKEN.finditer(sql) if token["name"] and not token["call"]]
    alone = {chain[0].lower() for chain in chains if len(chain) == 1}
    spoken = {name.lower() for chain in chains for name in chain}
    loaded = Counter(map(snake_case, columns))
    spellings = {snake_case(name): name for name in columns if loaded[snake_case(name)] == 1}
    spellings |= {name.lower(): name for name in columns if cases[name.lower()] == 1}
    for spelling, name in spellings.items():
        if spelling in spoken and name.lower() not in spoken and spelling not in cases:
            names[name] = spelling

    def change(token: re.Match[str]) -> str | None:
        if not token["name"] or token["call"]:
            return None
        chain = _chain(token)
        start = int(len(chain) > 1 and chain[0].lower() in alone | {"this"})  # that is a table's name
        for end in range(len(chain), start, -1):
            path = NESTED.join(chain[start:end])
            name = path if path in names else spellings.get(path.lower()) or spellings.get(snake_case(path))
            if name is not None and (end - start > 1 or names[name].startswith(f"{path}#")):
                return ".".join(map(quoted, (*chain[:start], names[name], *chain[end:])))
        return None

    sql = _rewrite(sql, change)
    spoken = words(sql)
    return Matched(sql, names, {name for name in columns if names[name].lower() in spoken})
