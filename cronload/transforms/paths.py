"""Which columns a name stands for. The name of a nested object stands for all the columns that were made from it."""

from collections.abc import Collection

from cronload.columns.names import NESTED, find, lookup, snake_case

ANY_KEY = "*"
Path = tuple[str, ...]


def steps(name: str) -> Path:
    return tuple(name.replace(".", NESTED).split(NESTED))


def same_key(step: str, key: str) -> bool:
    return step in (key, ANY_KEY) or snake_case(step) == snake_case(key) != snake_case("")


def below(parent: str, column: str) -> str | None:
    """What follows `parent` in a column's name, however the two are spelled: "" for the column itself."""
    if ANY_KEY not in parent and lookup(parent, [column]):
        return ""
    path = steps(parent)
    for keys in (steps(column), column.split(NESTED)):  # a dot in a source's key may be a step, or part of the key
        if len(path) <= len(keys) and all(map(same_key, path, keys)):
            return "".join(NESTED + key for key in keys[len(path) :])
    return None


def within(wanted: str, column: str) -> Path:
    """The rest of a path that leads into a column's values, or nothing."""
    path = steps(wanted)
    for keys in (steps(column), column.split(NESTED)):
        if len(keys) < len(path) and all(map(same_key, path, keys)):
            return path[len(keys) :]
    return ()


def family(wanted: str, columns: Collection[str], *, required: bool = True) -> list[str]:
    """The column of that name and those nested in it. If any are spelled just so, then only those."""
    alike = [column for column in columns if below(wanted, column) is not None]
    exact = [column for column in alike if steps(column)[: len(steps(wanted))] == steps(wanted)]
    if required and not exact and all(below(wanted, column) == "" for column in alike):
        return [find(wanted, columns)]  # which raises unless there is just one
    return exact or alike
