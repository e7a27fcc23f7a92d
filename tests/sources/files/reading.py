"""Reading files into typed rows, run after run, in the test's own process."""

import json
import math

import pytest

from cronload.columns.arrow import kind_of
from cronload.columns.staging import stage
from cronload.core.contracts import Checkpoint, Notes, ReadContext, Traits
from cronload.core.errors import CronloadError
from cronload.core.http import Http
from cronload.sources.files import Files
from tests.support.parts import a_run, dicts, scratch


class Read:
    def __init__(self, location, state=None, deadline=math.inf, **options):
        source, self.notes, self.folder = Files(location, **options), Notes(), scratch()
        items = list(source.read(ReadContext(a_run(), state, Http(), self.notes, self.folder, None, None, deadline)))
        self.checkpoints = [item for item in items if isinstance(item, Checkpoint)]
        self.state = json.loads(json.dumps(self.checkpoints[-1].state)) if self.checkpoints else None
        self.rereads = any(isinstance(item, Traits) and item.rereads for item in items)
        self.batches = [item for item in items if not isinstance(item, Checkpoint | Traits)]
        table = stage(self.batches, scratch(), self.notes)
        self.rows = dicts(table)
        self.types = {field.name: str(kind_of(field)) for field in table.schema}
        self.said = " ".join(self.notes.lines())

    def column(self, name):
        return [row[name] for row in self.rows]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(content, name="t.csv", **options):
    return Read(write(scratch() / name, content), **options)


def refusal(content, name="t.csv", **options):
    with pytest.raises(CronloadError) as caught:
        read(content, name, **options)
    return str(caught.value)
