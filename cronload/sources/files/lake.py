"""Folders of files: the columns that `name=value` folders stand for, and the manifest of one that cronload wrote."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from urllib.parse import unquote

from cronload.core import exact_json
from cronload.core.errors import CronloadError

MANIFEST = "_cronload_manifest"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Lake:
    managed: bool = False  # its small files are joined now and then, so a new file may hold old rows
    uncommitted: frozenset[str] = frozenset()  # left by a load that is under way or was killed
    types: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(manifest: bytes) -> "Lake":
        try:
            stored = exact_json.decode(manifest)
            return Lake(True, frozenset([*stored["pending"], *stored["replaced"]]), dict(stored["columns"]))
        except (CronloadError, LookupError, TypeError, ValueError):
            raise CronloadError(f"The folder's {MANIFEST} is damaged, or from a later release.") from None

    def partition(self, name: str) -> dict[str, object]:
        pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
        return {unquote(column): self._value(unquote(column), written) for column, written in pairs}

    def _value(self, column: str, written: str) -> object:
        """Where no manifest gives its type, only a plain integer is a number."""
        kind, text = self.types.get(column, "integer").partition("(")[0], unquote(written)
        if kind == "integer" and re.fullmatch(r"0|-?[1-9][0-9]*", text):
            return int(text)
        if kind in ("decimal", "float", "number") and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
            return Decimal(text)
        if kind == "boolean" and text in ("true", "false"):
            return text == "true"
        return None if written == _NO_VALUE else text
