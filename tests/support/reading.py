"""Reading a source run after run, as the engine does, in the test's own process."""

import json
import time
from dataclasses import dataclass, field

from cronload.core.contracts import Checkpoint, Notes, ReadContext, Traits
from cronload.core.errors import OutOfTime
from cronload.core.http import Http
from tests.support.parts import a_run, scratch


@dataclass
class Reader:
    """Keeps the state between reads. A read that fails changes nothing."""

    source: object
    state: object = None
    credentials: dict = field(default_factory=dict)

    def read(self, stop_after=None, run=None, budget=600):
        """The rows of one run, which stops at that many checkpoints if `stop_after` is given."""
        self.notes, self.traits, self.partial = Notes(), self.source.traits(), False
        saved, save, http = self.credentials.get, self.credentials.__setitem__, Http(time.time() + budget)
        context = ReadContext(run or a_run(), self.state, http, self.notes, scratch(), saved, save)
        rows, marks = [], []
        try:
            for item in self.source.read(context):
                if isinstance(item, Traits):
                    self.traits = item
                elif isinstance(item, Checkpoint):
                    marks.append((len(rows), json.dumps(item.state)))
                    if item.more and len(marks) == stop_after:
                        raise OutOfTime("Time is up.")
                else:
                    rows += item
        except OutOfTime:
            if not marks:
                raise
            rows, self.partial = rows[: marks[-1][0]], True
        self.state = json.loads(marks[-1][1]) if marks else self.state
        return rows

    def column(self, name, **options):
        return [row[name] for row in self.read(**options)]
