"""The nodes of a pipeline's graph. They only declare; the engine does the work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict, TypeVar, Unpack

from cronload.core.contracts import Destination, Source, Verb
from cronload.core.errors import CronloadError, one_of, suggest
from cronload.core.plugins import registered
from cronload.core.secrets import Secret, secrets_in
from cronload.core.settings import Duration, seconds
from cronload.pipeline.verbs import Verbs

if TYPE_CHECKING:
    from cronload.pipeline.declare import Pipeline

STAGES = ("extract", "transform", "load")
Next = TypeVar("Next", bound="Node | Sequence[Node]")


class PolicyOptions(TypedDict, total=False):
    retries: int
    retry_wait: Duration
    timeout: Duration
    when: str


@dataclass(frozen=True)
class Policy:
    retries: int = 0
    retry_wait: Duration | None = None  # before the first retry; it doubles after each
    timeout: Duration | None = None
    when: str = "success"  # of the nodes before it

    def __post_init__(self) -> None:
        one_of("when", self.when, ("success", "failure", "always"))
        for duration in (self.retry_wait, self.timeout):
            seconds(duration or 0)


@dataclass(eq=False, repr=False, kw_only=True)
class Node:
    kind: ClassVar[str]
    pipeline: Pipeline
    name: str
    line: str = ""
    inputs: list[Table] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    policy: Policy = field(default_factory=Policy)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    def __rshift__(self, later: Next) -> Next:
        """`a >> b` runs b after a. Either side may be a list."""
        for node in as_nodes(later, self.pipeline):
            node.after += self.ends()
        return later

    def __rrshift__(self, earlier: Sequence[Node]) -> Self:
        for node in as_nodes(earlier, self.pipeline):
            self.after += node.ends()
        return self

    def ends(self) -> list[Node]:
        return [self]

    def earliest_stage(self) -> int:
        return STAGES.index(self.kind) if self.kind in STAGES else 0

    def secret_names(self) -> list[str]:
        return []

    def uses_warehouse(self) -> bool:
        return False


def as_nodes(given: object, pipeline: Pipeline) -> list[Node]:
    nodes: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for node in nodes:
        if not isinstance(node, Node):
            raise CronloadError(
                f"A {type(node).__name__} is not a step of a pipeline.", "Wrap a function with pipeline.task(name, f)."
            )
        if node.pipeline is not pipeline:
            raise CronloadError(f"{node.name!r} belongs to another pipeline.", "Use Pipeline(after=[...]) for that.")
    return nodes


@dataclass(eq=False, repr=False, kw_only=True)
class Table(Node, Verbs):
    """A node that gives rows."""

    def _then(self, verb: Verb, *others: Any) -> Any:
        inputs = [self, *others]
        as_nodes(inputs, self.pipeline)
        name = f"{self.name.partition('.')[0]}.{verb.label()}"
        return self.pipeline.add(Transform(pipeline=self.pipeline, name=name, inputs=inputs, verb=verb), numbered=True)

    def apply(self, verb: Verb, *others: Table) -> Table:
        """Apply a verb of your own."""
        table: Table = self._then(verb, *others)
        return table

    def load(self, destination: Destination, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Load:
        """`name` keys the load's cursor, so that it survives a rename of the destination."""
        if not isinstance(destination, Destination):
            raise CronloadError(
                "load() takes a destination.", 'For example: destinations.Database("t", mode="append").'
            )
        node = Load(
            pipeline=self.pipeline,
            name=f"load {name or destination.label()}",
            inputs=[self],
            policy=Policy(**policy),
            destination=destination,
            cursor_name=name or f"{type(destination).__name__.lower()} {destination.label()}",
        )
        return self.pipeline.add(node, numbered=True)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in registered["verb"]:
            verbs = [verb for verb in (*vars(Verbs), "load", *registered["verb"]) if not verb.startswith("_")]
            raise AttributeError(f"A table has no verb {name!r}. {suggest(name, verbs)}")
        return functools.partial(registered["verb"][name], self)


@dataclass(eq=False, repr=False, kw_only=True)
class Extract(Table):
    kind = "extract"
    source: Source
    types: Mapping[str, str]
    full: bool

    def is_incremental(self) -> bool:
        return self.source.is_incremental() and not self.full

    def secret_names(self) -> list[str]:
        return self.source.secrets()


@dataclass(eq=False, repr=False, kw_only=True)
class Transform(Table):
    kind = "transform"
    verb: Verb

    def secret_names(self) -> list[str]:
        return self.verb.secrets()


@dataclass(eq=False, repr=False, kw_only=True)
class Load(Node):
    kind = "load"
    destination: Destination
    cursor_name: str

    def secret_names(self) -> list[str]:
        return self.destination.secrets()

    def uses_warehouse(self) -> bool:
        return self.destination.uses_warehouse()


@dataclass(eq=False, repr=False, kw_only=True)
class Model(Node):
    kind = "model"
    table: str
    sql: str
    view: bool
    url: str | Secret | None

    def earliest_stage(self) -> int:
        return STAGES.index("load")

    def secret_names(self) -> list[str]:
        return list(secrets_in(self.url))

    def uses_warehouse(self) -> bool:
        return self.url is None


@dataclass(eq=False, repr=False, kw_only=True)
class Task(Node):
    kind = "task"
    function: Callable[..., object]
    secrets: list[str]

    def secret_names(self) -> list[str]:
        return self.secrets


@dataclass(eq=False, repr=False, kw_only=True)
class Command(Table):
    kind = "command"
    arguments: list[str | Secret]
    env: Mapping[str, str | Secret]
    format: str
    warehouse: bool

    def gives_table(self) -> bool:
        return any(isinstance(argument, str) and "{output}" in argument for argument in self.arguments)

    def earliest_stage(self) -> int:
        return STAGES.index("transform") if self.inputs else 0

    def secret_names(self) -> list[str]:
        return list(secrets_in([self.arguments, self.env]))

    def uses_warehouse(self) -> bool:
        return self.warehouse


@dataclass(eq=False, repr=False, kw_only=True)
class Choice(Task):
    kind = "choice"
    branches: dict[str, list[Node]]

    def ends(self) -> list[Node]:
        return [self, *(end for branch in self.branches.values() for node in branch for end in node.ends())]


@dataclass(eq=False, repr=False, kw_only=True)
class Wait(Node):
    kind = "wait"
    condition: str | Secret | Callable[..., object]
    every: float
    secrets: list[str]

    def secret_names(self) -> list[str]:
        return [*self.secrets, *secrets_in(self.condition)]

    def uses_warehouse(self) -> bool:
        return isinstance(self.condition, str) and self.condition.lower().split()[:1] in (["select"], ["with"])
