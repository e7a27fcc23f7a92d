"""What we take from JSON Schemas: the types of a stream's columns, and the types and secrets of a config."""

from collections.abc import Iterator

from cronload.columns.names import NESTED
from cronload.core.contracts import Json


def variants(schema: Json) -> list[dict[str, Json]]:
    """A schema and its alternatives."""
    if not isinstance(schema, dict):
        return []
    options = (option for word in ("oneOf", "anyOf", "allOf") for option in schema.get(word) or ())
    return [schema, *(variant for option in options for variant in variants(option))]


def types_of(schema: Json) -> set[str]:
    declared = (variant.get("type") or [] for variant in variants(schema))
    return {name for names in declared for name in ([names] if isinstance(names, str) else names)} - {"null"}


def properties(schema: Json) -> dict[str, Json]:
    """The schema of each key of an object, over all of its alternatives."""
    found: dict[str, Json] = {}
    for variant in variants(schema):
        for key, child in (variant.get("properties") or {}).items():
            found[key] = {"anyOf": [found[key], child]} if key in found else child
    return found


def column_types(schema: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The columns for which a proof over the values would choose wrongly. All other types are left to that proof."""
    for key, child in properties(schema).items():
        name, types = prefix + key, types_of(child)
        if types == {"object"} and properties(child):
            yield from column_types(child, name + NESTED)
        elif types & {"object", "array"}:
            yield name, "json"
        elif types == {"string"} and not any(v.get("format") in ("date", "date-time", "time") for v in variants(child)):
            yield name, "text"


def is_secret(schema: Json) -> bool:
    return any(variant.get(mark) is True for variant in variants(schema) for mark in ("airbyte_secret", "secret"))


def child_of(schema: Json, key: str | int) -> Json:
    if isinstance(key, int):
        return {"anyOf": [variant.get("items") for variant in variants(schema)]}
    return properties(schema).get(key)
