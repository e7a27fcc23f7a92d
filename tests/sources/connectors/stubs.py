"""Scripts for stub.py, and reading from it with no engine around it."""

import json
import math
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from cronload.columns.arrow import kind_of
from cronload.core.contracts import Checkpoint, Notes, ReadContext, Traits
from cronload.core.errors import CronloadError
from cronload.core.http import Http
from cronload.sources.airbyte import Airbyte
from tests.support import parts

STUB = Path(__file__).with_name("stub.py")


def stream(name, properties=None, **more):
    described = {"supported_sync_modes": ["full_refresh", "incremental"], "source_defined_cursor": True}
    described |= {"source_defined_primary_key": [["id"]], "default_cursor_field": ["n"]}
    return {"name": name, "json_schema": {"properties": properties or {}}, **described, **more}


def record(name, namespace=None, **data):
    return {"type": "RECORD", "record": {"stream": name, "namespace": namespace, "data": data, "emitted_at": 1}}


def state(name, namespace=None, **value):
    descriptor = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "type": "STATE",
        "state": {"type": "STREAM", "stream": {"stream_descriptor": descriptor, "stream_state": value}},
    }


def status(name, value):
    said = {"stream_descriptor": {"name": name}, "status": value}
    return {"type": "TRACE", "trace": {"type": "STREAM_STATUS", "stream_status": said}}


def error(message, name=None, **more):
    said = {"message": message, "stream_descriptor": name and {"name": name}, **more}
    return {"type": "TRACE", "trace": {"type": "ERROR", "error": said}}


def control(**config):
    return {"type": "CONTROL", "control": {"type": "CONNECTOR_CONFIG", "connectorConfig": {"config": config}}}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@dataclass
class Read:
    batches: list = field(default_factory=list)
    checkpoints: list = field(default_factory=list)
    traits: Traits = None

    def take(self, items):
        for item in items:
            if isinstance(item, Traits):
                self.traits = item
            else:
                (self.checkpoints if isinstance(item, Checkpoint) else self.batches).append(item)
        return self

    @property
    def ids(self):
        return [row["id"] for batch in self.batches for row in batch]

    @property
    def state(self):
        return json.loads(json.dumps(self.checkpoints[-1].state))

    def typed(self):
        table = parts.rows(*self.batches)
        return {column.name: kind_of(column).name for column in table.schema}, parts.dicts(table)


def context(state=None, folder=None, peers=(), deadline=math.inf, vault=None):
    def no_key(*_):
        raise CronloadError("The secret STATE_KEY is not set.")

    load, save = (no_key, no_key) if vault is None else (vault.get, vault.__setitem__)
    return ReadContext(parts.a_run(), state, Http(), Notes(), folder or parts.scratch(), load, save, deadline, peers)


def read(source, state=None, **options):
    return Read().take(source.read(context(state, **options)))


def failure(source, state=None, **options):
    with pytest.raises(CronloadError) as caught:
        read(source, state, **options)
    return caught.value


def together(sources, states=None, **options):
    """One run's extracts, one after the other. Each gives its Read, or its error."""
    peers, folder, results = list(zip(sources, states or [None] * len(sources), strict=True)), parts.scratch(), []
    for source, stored in peers:
        try:
            results.append(read(source, stored, folder=folder, peers=peers, **options))
        except CronloadError as failed:
            results.append(failed)
    return results


class Stub:
    def __init__(self, folder, kind=Airbyte):
        folder.mkdir(parents=True, exist_ok=True)
        self.script, self.connection, self.kind = folder / "script.json", folder / "connection.yaml", kind
        self.command = shlex.join([sys.executable, "-SE", str(STUB), str(self.script)])
        self.steps = {"read": []}
        self.configure()
        self.specify()
        self.offer(*map(stream, "abc"))

    def configure(self, config="{}", more=""):
        self.connection.write_text(f"source:\n  executable: {self.command}\n  config: {config}\n  {more}\n")

    def answer(self, **steps):
        self.steps |= steps
        self.script.write_text(json.dumps(self.steps))

    def specify(self, **properties):
        self.answer(spec=[{"type": "SPEC", "spec": {"connectionSpecification": {"properties": properties}}}])

    def offer(self, *streams):
        self.answer(discover=[{"type": "CATALOG", "catalog": {"streams": streams}}])

    def plays(self, *steps):
        self.answer(read=steps)

    def source(self, name="a", **options):
        return self.kind(self.connection, name, **options)

    def calls(self, command="read"):
        calls = map(json.loads, Path(f"{self.script}.calls").read_text().splitlines())
        return [call for call in calls if call["command"] == command]
