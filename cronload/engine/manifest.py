"""What a run decides at its start, and what its jobs hand to each other through the work folder."""

import os
import pickle
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from cronload.core.contracts import Json, Run, Target, Traits
from cronload.core.outcomes import TaskOutcome
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.schedule import Interval

Origin = Path | Pipeline  # a pipeline's file, or the pipeline itself if it has none


@dataclass(frozen=True)
class Options:
    selection: tuple[str, ...] = ()
    scheduled: bool = False
    full_refresh: bool = False
    stored_rows: str | None = None  # "drop" or "keep": the answer, where a new start would repeat or expose rows
    backfill: Interval | None = None
    at: datetime | None = None  # stands in for the clock
    budget: float = 45 * 60
    follow: bool = False
    preview: bool = False
    fused: bool = True  # all stages run in one process, so a load can run the verbs before it

    @property
    def trigger(self) -> str:
        return "backfill" if self.backfill else "schedule" if self.scheduled else "follow" if self.follow else "manual"


@dataclass
class LoadStart:
    """Where one load stands when the run starts."""

    expected: Json = None  # its cursor, as it is stored
    cursor: dict[str, Any] = field(default_factory=dict)  # the part of that which still holds
    target: Target = field(default_factory=Target)
    must_cover: bool = False
    notes: list[str] = field(default_factory=list)
    error: str = ""

    def state(self, extract: str) -> Json:
        return self.cursor.get("extracts", {}).get(extract, {}).get("state")


@dataclass
class Start:
    """One run of one pipeline. Every process makes the same plan from it."""

    origin: Origin
    run: Run
    options: Options
    deadline: float
    loads: dict[str, LoadStart]
    later: list[Interval]  # the intervals to run after this one
    remembered: bool  # it has a database for its history


@dataclass
class Made:
    """What is known of a table besides its rows."""

    count: int | None = 0  # None if it was never counted
    state: Json = None
    partial: bool = False
    traits: Traits = field(default_factory=Traits)
    types: dict[str, str] = field(default_factory=dict)
    mask_key: str | None = None


@dataclass
class Result:
    """What a job tells the scheduler."""

    outcome: TaskOutcome
    value: Any = None
    transient: bool = False
    private: str = ""
    culprit: str = ""  # the verb that failed, if the job ran it on the way


def save(path: Path, value: object) -> None:
    """Pickle is safe here: the folder is private, and lasts for one run of one version of the code."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(value))
    partial.replace(path)


def restore(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
