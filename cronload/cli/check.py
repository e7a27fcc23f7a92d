"""`cronload check`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import click

from cronload.cli.workflow import lacking
from cronload.core.errors import explain
from cronload.core.outcomes import TaskOutcome
from cronload.core.secrets import Secret
from cronload.core.settings import WORKFLOW
from cronload.engine.prepare import is_remembered
from cronload.pipeline import nodes
from cronload.pipeline.declare import Pipeline
from cronload.pipeline.discover import discover
from cronload.pipeline.graph import Graph
from cronload.report import alerts
from cronload.report.graph import mermaid
from cronload.report.terminal import Terminal
from cronload.report.text import counted
from cronload.warehouse.connect import connect as connect_to

Probe = tuple[str, str, Callable[[], object]]  # what is tried, where it is declared, and the try


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME or FILE]...")
@click.option("--connect", is_flag=True, help="Also try every secret, source, destination and alert channel.")
@click.option("--graph", is_flag=True, help="Print each pipeline's graph, in Mermaid.")
def check(names: tuple[str, ...], connect: bool, graph: bool) -> None:
    """Report every problem that can be found without moving a row."""
    check_pipelines(names, connect=connect, graph=graph)


def check_pipelines(names: Sequence[str], *, connect: bool, graph: bool = False, stage: int | None = None) -> NoReturn:
    """With `stage`, try only what that stage script would use, since it has no other secrets."""
    terminal, found, failures = Terminal(), discover(names), 0
    sound = [one.pipeline for one in found if one.pipeline and not one.problems]
    in_folder = [one.pipeline for one in found if one.path and one.path.parent.name == "pipelines"]
    missing = list(lacking([pipeline for pipeline in sound if pipeline in in_folder])) if WORKFLOW.exists() else []
    for one in found if not stage else ():
        problems = [f"{problem.line or one.path}: {problem.message}" for problem in one.problems]
        problems += [f"{one.path}: {message}" for pipeline, message in missing if pipeline is one.pipeline]
        failures += len(problems)
        for problem in problems:
            terminal.say(problem, "failed")
        if one.pipeline and not problems:
            schedule = one.pipeline.schedule.describe()
            terminal.say(f"{one.name}: {counted(len(one.pipeline.nodes), 'step')}, runs {schedule}", "ok")
        if one.pipeline in sound and graph and one.pipeline:
            drawn = Graph(one.pipeline)
            click.echo(
                mermaid([TaskOutcome(n.name, n.kind, "", [b.name for b in drawn.before(n)]) for n in drawn.order])
            )
    probes = [probe for pipeline in sound for probe in _probes(pipeline, stage)] if connect else []
    if connect and stage in (None, len(nodes.STAGES) - 1):
        probes += [("the run history", "", _reach_database)] if any(map(is_remembered, sound)) else []
        probes += [(f"alerts by {name}", "", probe) for name, probe in alerts.probes().items()]
    for name, line, probe in probes:
        try:
            probe()
            terminal.say(name, "ok")
        except Exception as error:
            failures += 1
            terminal.say(f"{name}{f' ({line})' if line else ''}: {explain(error)}", "failed")
    terminal.say(counted(failures, "problem") if failures else "No problems")
    sys.exit(bool(failures))


def _probes(pipeline: Pipeline, stage: int | None) -> Iterator[Probe]:
    graph = Graph(pipeline)
    for node in graph.order:
        name = f"{pipeline.name} / {node.name}"
        if stage is not None and stage != graph.stage[node] and not (stage == 0 and isinstance(node, nodes.Load)):
            continue
        if isinstance(node, nodes.Extract | nodes.Load):
            yield name, node.line, (node.source if isinstance(node, nodes.Extract) else node.destination).probe
            continue
        for secret in node.secret_names():
            yield f"{name}: the secret {secret}", node.line, Secret(secret).reveal
        if node.uses_warehouse():
            yield name, node.line, _reach_database


def _reach_database() -> None:
    with connect_to() as db:
        db.find_own_table("runs")
