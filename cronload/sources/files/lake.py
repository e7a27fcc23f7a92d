"""Folders of files: the columns that `name=value` folders stand for, and the manifest of one that cronload wrote."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from cronload.core import exact_json
from cronload.core.errors import CronloadError

MANIFEST = "_cronload_manifest"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Lake:
    managed: bool = False  # its small files are joined now and then, so a new file may hold old rows
    uncommitted: frozenset[str] = frozenset()  # left by a load that is under way or was killed

    @staticmethod
    def of(manifest: bytes) -> "Lake":
        try:
            stored = exact_json.decode(manifest)
            return Lake(True, frozenset([*stored["pending"], *stored["replaced"]]))
        except (CronloadError, LookupError, TypeError, ValueError):
            raise CronloadError(f"The folder's {MANIFEST} is damaged, or from a later release.") from None


def partition(name: str) -> dict[str, object]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {unquote(column): _value(written) for column, written in pairs}


def _value(written: str) -> object:
    """Only what gives back the very same text gets a type."""
    if re.fullmatch(r"0|-?[1-9][0-9]*", written):
        return int(written)
    return {_NO_VALUE: None, "true": True, "false": False}.get(written, unquote(written))
