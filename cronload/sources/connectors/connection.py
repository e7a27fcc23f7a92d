"""The connection file: which connector to run, and its config."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cronload.core.contracts import Json
from cronload.core.errors import CronloadError, about, require, suggest
from cronload.core.settings import several

Keys = tuple[str | int, ...]
REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")  # ${NAME}, or $${NAME} for that very text
CREDENTIAL = re.compile(
    r"(?:^|_)(?:credentials?(?:_json)?|password|secret|token|(?:api|access|private|secret)_?key(?:_id)?)$", re.I
)
# YAML 1.1 would make a date of 2030-01-01, false of NO and 83 of 0123. Only what JSON has is read as other than text.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9]\d*)",
    "float": r"-?(?:0|[1-9]\d*)\.\d+",
    "merge": "<<",
}


@dataclass(frozen=True)
class Connection:
    path: Path
    config: dict[str, Any]  # as written, with each ${NAME} still in it
    docker_image: str = ""
    run_with: str = ""
    executable: str = ""
    manifest: str = ""
    components: str = ""
    pip: tuple[str, ...] = ()
    python: str = ""
    catalog_flag: str = ""

    def secrets(self) -> list[str]:
        found = (REFERENCE.findall(value) for _, value in leaves(self.config) if isinstance(value, str))
        return list(dict.fromkeys(name for references in found for escaped, name in references if not escaped))

    def essence(self) -> object:
        """What decides which rows are read: the connector without its version, the config without its credentials."""
        image = self.docker_image and re.split("[:@]", self.docker_image.rpartition("/")[2])[0]
        connector = self.executable or self.manifest or image or re.split(r"[^\w.-]", self.pip[0])[0]
        return connector, {
            repr(keys): REFERENCE.sub("${}", value) if isinstance(value, str) else value
            for keys, value in leaves(self.config)
            if not any(CREDENTIAL.search(str(key)) for key in keys)
        }


def leaves(value: Json, keys: Keys = ()) -> Iterator[tuple[Keys, Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*keys, key))
    else:
        yield keys, value


def read_connection(path: Path, ways: tuple[str, ...], others: tuple[str, ...]) -> Connection:
    """`ways` are the keys that can name the connector, and `others` the further keys that it may have."""
    document = read_yaml(path)
    with about(str(path)):
        source = document.get("source") if isinstance(document, dict) else None
        if not isinstance(source, dict) or not any(source.get(way) for way in ways):
            raise CronloadError("It names no connector.", f"Under `source:`, set one of: {', '.join(ways)}.")
        source = {key: value for key, value in source.items() if value is not None and key != "streams"}
        config, pip = source.pop("config", {}), source.pop("pip", ())
        if unknown := [str(key) for key in source if key not in (*ways, *others)]:
            raise CronloadError(f"`source` has no key {unknown[0]!r}.", suggest(unknown[0], ["config", *ways, *others]))
        if not isinstance(config, dict):
            raise CronloadError("`config` must hold `name: value` lines.")
        if not isinstance(pip, str | list | tuple) or not all(isinstance(text, str) for text in source.values()):
            raise CronloadError("Each key of `source` besides `config` takes text.", 'Quote it, as in python: "3.12".')
        if REFERENCE.search(repr([source, pip])):
            raise CronloadError("${NAME} works only under `config`.")
        if "GCP_SECRET(" in repr(config):
            raise CronloadError("GCP_SECRET(...) is not read.", "Make it a secret, and write ${ITS_NAME} in its place.")
        return Connection(path, config, pip=tuple(map(str, several(pip))), **source)


def read_yaml(path: Path) -> Json:
    yaml = require("yaml", "PyYAML")
    try:
        return yaml.load(path.read_bytes(), _loader(yaml))
    except OSError:
        raise CronloadError(f"There is no file {path}.", "Give its path from the top of the repository.") from None
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a password
        mark = getattr(error, "problem_mark", None)
        raise CronloadError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: it is not valid YAML.",
            'Indent with spaces, save it as UTF-8, and quote values with punctuation, as in "${NAME}".',
        ) from None


@functools.cache
def _loader(yaml: Any) -> Any:
    loader: Any = type("Loader", (yaml.SafeLoader,), {"yaml_implicit_resolvers": {}})
    for tag, pattern in _SCALARS.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$"), None)
    return loader
