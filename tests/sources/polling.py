"""Reading a source again and again, with its rows typed as the engine types them."""

import json
import math
import re
import time
from dataclasses import replace

from cronload.columns.arrow import kind_of
from cronload.core.contracts import Checkpoint, Notes, ReadContext, Traits
from tests.support.parts import a_run, dicts, rows
from tests.support.servers import ROOT


def context(state=None, run=None, deadline=math.inf):
    return ReadContext(run or a_run(), state, None, Notes(), None, None, None, deadline)


def backfill(start, end):
    return replace(a_run(), interval_start=start, interval_end=end, backfill=True)


class Poller:
    def __init__(self, source):
        self.source, self.state = source, None

    def read(self, run=None, out_of_time=False):
        now = context(self.state, run, time.time() if out_of_time else math.inf)
        self.notes, self.traits, self.partial = now.notes, self.source.traits(), False
        batches, items = [], self.source.read(now)
        for item in items:
            if isinstance(item, Traits):
                self.traits = item
            elif isinstance(item, Checkpoint):
                self.state = json.loads(json.dumps(item.state))
                if item.more and out_of_time:
                    self.partial = True
                    items.close()
            else:
                batches.append(item)
        table = rows(*batches)
        self.types = {field.name: str(kind_of(field)) for field in table.schema}
        return dicts(table)

    def ids(self, name="id", **options):
        return sorted(row[name] for row in self.read(**options))

    def ids_in_parts(self, name="id"):
        """Every id of a read that has no time at all, and how many runs that took."""
        parts = [self.ids(name, out_of_time=True)]
        while self.partial:
            parts.append(self.ids(name, out_of_time=True))
        return {one for part in parts for one in part}, len(parts)


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
