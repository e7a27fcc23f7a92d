"""`Pipeline`: what a pipeline file declares."""

import os
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from cronload.columns.kinds import parse_kind
from cronload.core.contracts import Source
from cronload.core.errors import CronloadError, one_of, users_line
from cronload.core.secrets import Secret, Secrets, named
from cronload.core.settings import Duration, seconds, several
from cronload.pipeline import nodes
from cronload.pipeline.nodes import Node, Policy, PolicyOptions, Table, as_nodes
from cronload.pipeline.schedule import Schedule
from cronload.transforms.union import Union

N = TypeVar("N", bound=Node)


class Pipeline:
    """With no `schedule`, it runs whenever the workflow fires. `name` is its file's name unless it is given."""

    def __init__(
        self,
        *,
        schedule: str | None = None,
        timezone: str = "UTC",
        catch_up: bool = False,
        after: str | Sequence[str] = (),
        name: str = "",
    ) -> None:
        self.schedule = Schedule(schedule, timezone, catch_up)
        self.after = several(after)
        self.name = name
        self.code = ""  # its file's text and that of the modules beside it
        self.nodes: dict[str, Node] = {}
        self._numbers: Counter[str] = Counter()

    def add(self, node: N, *, numbered: bool = False) -> N:
        if not isinstance(node.name, str) or not node.name:
            raise CronloadError(f"The first argument of this {node.kind} must be its name.")
        wanted = node.name
        while numbered and node.name in self.nodes:
            self._numbers[wanted] += 1
            node.name = f"{wanted} {self._numbers[wanted] + 1}"
        if node.name in self.nodes:
            raise CronloadError(f"The name {wanted!r} is already used at {self.nodes[wanted].line}.", "Choose another.")
        node.line = users_line(traceback.walk_stack(None))
        self.nodes[node.name] = node
        return node

    def extract(
        self,
        name: str,
        source: Source,
        *,
        types: Mapping[str, str] | None = None,
        full: bool = False,
        **policy: Unpack[PolicyOptions],
    ) -> Table:
        """Read a source. `types` beat proved ones. With `full`, every run reads from the beginning."""
        if not isinstance(source, Source):
            raise CronloadError("extract() takes a name and a source.", "Wrap a function with sources.Python(f).")
        declared = {column: str(parse_kind(kind)) for column, kind in (types or {}).items()}
        return self.add(
            nodes.Extract(pipeline=self, name=name, policy=Policy(**policy), source=source, types=declared, full=full)
        )

    def union(self, tables: Sequence[Table]) -> Table:
        """The rows of all the tables, with columns matched by name."""
        if not as_nodes(tables, self) or isinstance(tables, Node):
            raise CronloadError("union() takes a list of tables.")
        return self.add(nodes.Transform(pipeline=self, name="union", inputs=list(tables), verb=Union()), numbered=True)

    def model(
        self,
        name: str,
        sql: str,
        *,
        view: bool = False,
        url: str | Secret | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> Node:
        """Build a table or view inside the database, after the loads and models that its SQL names."""
        return self.add(
            nodes.Model(
                pipeline=self, name=f"model {name}", policy=Policy(**policy), table=name, sql=sql, view=view, url=url
            )
        )

    def task(
        self, name: str, function: Callable[..., object], *, secrets: Secrets = (), **policy: Unpack[PolicyOptions]
    ) -> Node:
        """Call a function, with the run if it takes an argument."""
        if not callable(function):
            raise CronloadError("task() takes a name and a function.", "Write the function's name with no ().")
        return self.add(
            nodes.Task(pipeline=self, name=name, policy=Policy(**policy), function=function, secrets=_names(secrets))
        )

    def command(
        self,
        name: str,
        arguments: Sequence[Any],
        *,
        table: Table | None = None,
        format: str = "csv",
        env: Mapping[str, str | Secret] | None = None,
        secrets: Secrets = (),
        warehouse: bool = False,
        **policy: Unpack[PolicyOptions],
    ) -> Table:
        """Run a program, with no shell. `{input}` stands for `table` as a file, and `{output}` for one to give back."""
        if isinstance(arguments, str) or not arguments:
            raise CronloadError("command() takes a list of arguments.", 'For example: ["Rscript", "report.R"].')
        one_of("format", format, ("csv", "jsonl", "parquet", "avro"))
        if table is not None and not any("{input}" in word for word in arguments if isinstance(word, str)):
            raise CronloadError("The command has a table but no place for it.", 'Add "{input}" to its arguments.')
        return self.add(
            nodes.Command(
                pipeline=self,
                name=name,
                inputs=[] if table is None else [table],
                policy=Policy(**policy),
                arguments=[word if isinstance(word, Secret) else str(word) for word in arguments],
                env={name: Secret(name) for name in _names(secrets)} | dict(env or {}),
                format=format,
                warehouse=warehouse,
            )
        )

    def choose(self, function: Callable[..., object], /, **branches: Node | Sequence[Node]) -> Node:
        """Run only the branch whose name the function returns. What follows the choice runs after that branch."""
        if not callable(function) or not branches:
            raise CronloadError("choose() takes a function and named branches.", "For example: choose(f, a=x, b=y).")
        ends = {name: as_nodes(branch, self) for name, branch in branches.items()}
        choice = nodes.Choice(pipeline=self, name="choose", function=function, secrets=[], branches=ends)
        return self.add(choice, numbered=True)

    def wait_for(
        self,
        name: str,
        condition: str | os.PathLike[str] | Secret | Callable[..., object],
        *,
        every: Duration = "10s",
        timeout: Duration = "10m",
        secrets: Secrets = (),
    ) -> Node:
        """Wait until a file exists, a URL answers, a query gives a true value, or a function returns one."""
        return self.add(
            nodes.Wait(
                pipeline=self,
                name=name,
                policy=Policy(timeout=timeout),
                condition=os.fspath(condition) if isinstance(condition, os.PathLike) else condition,
                every=seconds(every),
                secrets=_names(secrets),
            )
        )


def _names(secrets: Secrets) -> list[str]:
    return [secret.name for secret in named(secrets)]
