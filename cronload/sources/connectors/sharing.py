"""Several streams from one run of a connector: the first extract to come runs it, and spools for all of them."""

import math
import re
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from cronload.core import exact_json
from cronload.core.contracts import Json
from cronload.core.errors import CronloadError, OutOfTime, Transient
from cronload.sources.connectors.connection import leaves
from cronload.sources.connectors.session import Event, Session, Stream, opened_state

_ERRORS = {kind.__name__: kind for kind in (CronloadError, OutOfTime, Transient)}
# Parts of a state that change while a read goes on, but from which no read resumes.
_BOOKKEEPING = re.compile(
    "progress_markers|starting_replication_value|replication_key_signpost|currently_syncing|stream_descriptor|type"
)


def companions(own: Stream, streams: Sequence[Stream]) -> list[Stream]:
    """The streams that are read together with `own`. Every extract comes to the same grouping."""
    groups: list[list[Stream]] = []
    for stream in sorted([own, *streams], key=lambda stream: (stream.id, repr(stream.state), repr(stream.entry))):
        if not any(stream in group for group in groups):
            group = next((group for group in groups if all(_fit(stream, other) for other in group)), None)
            if group is None:
                groups.append(group := [])
            group.append(stream)
    return next(group for group in groups if own in group)


def _fit(one: Stream, other: Stream) -> bool:
    apart = all(stream.state is None or stream.state["kind"] == "STREAM" for stream in (one, other))
    return one.id != other.id and (apart or one.state == other.state)


def read(session: Session, streams: Sequence[Stream], catalog: dict[str, Json]) -> Generator[Event, None, None]:
    """The connector's events. A run may stop only at a state that moved, or the next would start where it did."""
    positions = {stream.id: _position(stream.state) for stream in streams}
    with closing(session.read(streams, catalog)) as events:
        for event in events:
            if event.kind == "state" and (position := _position(event.value)) != positions[event.stream]:
                positions[event.stream], session.may_stop = position, True
                event = event._replace(kind="checkpoint")
            yield event


def _position(state: Json) -> Json:
    values = leaves(state and opened_state(state))
    return {k: v for k, v in values if v is not None and not any(_BOOKKEEPING.fullmatch(str(key)) for key in k)}


def spool(events: Generator[Event, None, None], streams: Sequence[Stream], folder: Path, deadline: float) -> None:
    """Write each stream's events, and last of all how it ended. The folder gets its name only when it is whole."""
    making = folder.with_suffix(".partial")
    making.mkdir(exist_ok=True)
    unfinished, checkpoints, failure = {stream.id for stream in streams}, Counter[str](), None
    with ExitStack() as stack:
        files = {s.id: stack.enter_context((making / f"{n}.jsonl").open("wb")) for n, s in enumerate(streams)}
        try:
            with closing(events):
                for event in events:
                    files[event.stream].write(exact_json.encode(event) + b"\n")
                    if event.kind == "done":
                        unfinished.discard(event.stream)
                    elif event.kind == "checkpoint":
                        checkpoints[event.stream] += 1
                    elif event.kind == "rows" and checkpoints and time.time() > deadline:
                        raise OutOfTime("The run's time was up before the connector had finished.")
        except CronloadError as error:
            failure = [type(error).__name__, str(error), error.private]
    for number, stream in enumerate(streams):
        failed = stream.id in unfinished or not unfinished
        ending = {"failure": failure if failed else None, "checkpoints": checkpoints[stream.id]}
        (making / f"{number}.end").write_bytes(exact_json.encode(ending))
    making.rename(folder)


def claim(folder: Path, number: int, deadline: float) -> Iterator[Event] | None:
    """A stream's spooled events, or None if it must be read alone: on a second try, or if time ran out too soon."""
    end = folder / f"{number}.end"
    if not end.exists():
        return None
    ending = exact_json.decode(end.read_bytes())
    end.unlink()
    failure, stop = ending["failure"], ending["checkpoints"]
    if not failure or failure[0] != OutOfTime.__name__:
        return _replay(end.with_suffix(".jsonl"), failure, 0)
    return _replay(end.with_suffix(".jsonl"), failure, stop) if stop and deadline < math.inf else None


def _replay(path: Path, failure: Json, stop: int) -> Iterator[Event]:
    """Only checkpoint number `stop` is one to stop at: the time may be up by now, but these rows are already here."""
    with path.open("rb") as file:
        path.unlink()
        for line in () if failure and not stop else file:
            event = Event(*exact_json.decode(line))
            if event.kind == "checkpoint" and (stop := stop - 1):
                event = event._replace(kind="state")
            yield event
    if failure:
        raise _ERRORS.get(failure[0], CronloadError)(failure[1], private=failure[2])
