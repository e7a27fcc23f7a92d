"""A small incremental source for tests of the engine: the lines of a file, with the line number as its cursor."""

import json
import textwrap

FEED = """
import json, pathlib, time
from dataclasses import dataclass
from cronload.core.contracts import Checkpoint, Source

@dataclass(frozen=True)
class Feed(Source):
    path: str = "feed.jsonl"
    pause: float = 0

    def is_incremental(self):
        return True

    def read(self, context):
        with open("reads.log", "a") as log:
            print(context.state or 0, file=log)
        lines = pathlib.Path(self.path).read_text().split("\\n")[:-1]
        for place in range(context.state or 0, len(lines)):
            time.sleep(self.pause)
            yield [json.loads(lines[place])]
            yield Checkpoint(place + 1, more=place + 1 < len(lines))
"""


def feed(project, *rows, path="feed.jsonl"):
    """Add rows to the feed. A pipeline gets its source by `from _feed import Feed`."""
    if not (project.folder / "pipelines/_feed.py").exists():
        project.write("pipelines/_feed.py", FEED)
    with (project.folder / path).open("a") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows))


def feed_pipeline(project, body, name="main", source="Feed()"):
    head = f"from _feed import Feed\nrows = pipeline.extract('rows', {source})\n"
    return project.pipeline(head + textwrap.dedent(body), name)


def reads(project):
    """The cursors from which the feed was read since the last call."""
    log = project.folder / "reads.log"
    found = sorted(map(int, log.read_text().split()))
    log.unlink()
    return found
