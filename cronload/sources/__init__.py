"""Where rows come from. Each name loads its module on first use."""

from typing import Any

from cronload.core.plugins import find

_MODULES = {
    "Airbyte": "airbyte",
    "Database": "database",
    "Files": "files",
    "Git": "git",
    "GitHub": "github",
    "Mongo": "mongo",
    "Python": "python",
    "Rest": "rest",
    "Singer": "singer",
    **dict.fromkeys(["ApiKey", "Basic", "Bearer", "OAuth2"], "rest.auth"),
    **dict.fromkeys(["LinkPages", "NextUrlPages", "NumberedPages", "OffsetPages", "TokenPages"], "rest.pages"),
}


def __getattr__(name: str) -> Any:
    return find("source", name, _MODULES)
