"""Where rows go. Each name loads its module on first use."""

from typing import Any

from cronload.core.plugins import find

_MODULES = {"Callback": "callback", "Database": "database", "Files": "files", "Kafka": "kafka", "Logstash": "logstash"}


def __getattr__(name: str) -> Any:
    return find("destination", name, _MODULES)
