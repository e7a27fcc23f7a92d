"""The pictures, as inline SVG. Horizontal places are percentages, so they fit any width without scaling their text."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.report.dashboard.site import address
from cronload.report.graph import most_telling
from cronload.report.markup import Html, tag
from cronload.report.text import clip, counted, duration, moment
from cronload.report.volume import WINDOW
from cronload.warehouse.history import Entry

GRID_TASKS, GRAPH_TASKS = 60, 150
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 176, 50, 220, 64  # a node's size, and the steps between nodes


def _link(run: Entry | RunOutcome, *content: object) -> Html:
    return tag("a", content, href=address("run", run.pipeline, run.id), tabindex=-1)


def strip(runs: Sequence[Entry]) -> Html:
    """A bar for each recent run, as tall as it was slow, with the newest on the right."""
    runs, bars = runs[:WINDOW], []
    longest = max((run.seconds for run in runs), default=0) or 1
    for age in range(WINDOW):
        place = {"x": f"{100 - (age + 0.7) * 100 / WINDOW:.1f}%", "width": f"{70 / WINDOW:.1f}%", "rx": 1.5}
        if age < len(runs):
            run, height = runs[age], round(8 + 20 * runs[age].seconds / longest)
            title = tag("title", f"{moment(run.started)}: {run.status}, {duration(run.seconds)}")
            bars.append(_link(run, tag(f"rect.bar.{run.status}", title, y=28 - height, height=height, **place)))
        else:
            bars.append(tag("rect.none", y=24, height=4, **place))
    return tag("svg.strip", bars, height=28, aria_label="Recent runs")


def plot(runs: Sequence[RunOutcome], measure: Callable[[RunOutcome], float], label: Callable[[float], str]) -> Html:
    """Bars from the oldest run to the newest."""
    values = [measure(run) for run in runs]
    magnitude = 10 ** math.floor(math.log10(max(values) or 2))
    top = next(step * magnitude for step in (2, 4, 6, 8, 10) if step * magnitude >= max(values))
    slots, marks, ticks = max(len(runs), 12), [], []
    for share in (0, 0.5, 1):
        y = 130 - share * 120
        marks.append(tag("line.rule", x2="100%", y1=y, y2=y))
        ticks.append(tag("text.end", label(top * share) if share else "0", x=54, y=y + 4))
    for age, (run, value) in enumerate(zip(runs, values, strict=True)):
        height = max(2, round(120 * value / top))
        place = {"x": f"{100 - (age + 0.72) * 100 / slots:.2f}%", "width": f"{72 / slots:.2f}%", "y": 130 - height}
        title = tag("title", f"{moment(run.started)}: {label(value)}")
        marks.append(_link(run, tag(f"rect.bar.{run.status}", title, height=height, rx=2, **place)))
    marks.append(tag("text.end", f"{runs[0].started:%b %d, %H:%M}", x="100%", y=148))
    marks += [tag("text", f"{runs[-1].started:%b %d, %H:%M}", y=148)] * (len(runs) == slots)
    return tag("div.plot", tag("svg", ticks, height=152), tag("svg", marks, height=152))


def grid(runs: Sequence[RunOutcome]) -> Html:
    """A row for each task and a column for each run. Tasks that only older runs had come last."""
    known: dict[str, TaskOutcome] = {}
    for task in (task for run in runs for task in run.tasks):
        if task.name not in known or task.status == "failed":
            known[task.name] = task
    names, columns = [task.name for task in most_telling(list(known.values()), GRID_TASKS)], []
    for run in runs:
        statuses, when = {task.name: task.status for task in run.tasks}, moment(run.started)
        cells = [
            tag(f"i.{statuses[name]}", title=f"{when}: {statuses[name]}") if name in statuses else tag("i.none")
            for name in names
        ]
        columns.append(tag("a", cells, href=address("run", run.pipeline, run.id), aria_label=f"{when}: {run.status}"))
    labels = tag("div.names", [tag("span", name, title=name) for name in names])
    return tag("div", tag("div.grid", labels, tag("div.columns", columns)), _left_out(len(known) - len(names)))


def graph(tasks: Sequence[TaskOutcome]) -> Html:
    """Each task stands one column after the last that it waits for, and level with them where there is room."""
    shown, depth = most_telling(tasks, GRAPH_TASKS), dict[str, int]()
    waits = {task.name: task.after for task in shown}
    for name in TopologicalSorter(waits).static_order():
        if name in waits:
            depth[name] = max((depth[other] + 1 for other in waits[name] if other in depth), default=0)
    for name in (name for name in waits if not waits[name]):  # a source moves up to its first reader
        depth[name] = min((depth[other] - 1 for other in waits if name in waits[other]), default=0)
    columns, level = defaultdict[int, list[str]](list), dict[str, float]()
    for name in waits:
        columns[depth[name]].append(name)
    for _, names in sorted(columns.items()):
        wish = {name: fmean([level[other] for other in waits[name] if other in level] or [0]) for name in names}
        free = 0.0
        for name in sorted(names, key=lambda name: (wish[name], not waits[name])):
            level[name] = max(free, wish[name])
            free = level[name] + 1
    at = {name: (depth[name] * _ACROSS + 1, round(level[name] * _DOWN) + 1) for name in waits}
    edges = [_edge(at[other], at[name]) for name in waits for other in waits[name] if other in at]
    width, height = max(x for x, _ in at.values()) + _WIDTH + 1, max(y for _, y in at.values()) + _DOWN
    style = "svg.graph" + ".shrinks" * (width < 1600)  # a wider one would become too small to read, so it scrolls
    nodes = [_node(task, *at[task.name]) for task in shown]
    picture = tag(style, edges, nodes, width=width, height=height, viewBox=f"0 0 {width} {height}")
    return tag("div", tag("div.scroll", picture), _left_out(len(tasks) - len(shown)))


def _edge(source: tuple[int, int], target: tuple[int, int]) -> Html:
    (x1, y1), (x2, y2) = (source[0] + _WIDTH, source[1] + _HEIGHT // 2), (target[0] - 2, target[1] + _HEIGHT // 2)
    gap = _ACROSS - _WIDTH
    # An arrow that skips a column runs in the gutter under its row, so that it is not hidden behind other tasks.
    gutter = y1 + _DOWN // 2
    stops = [(x1, y1), *[(x1 + gap, gutter), (x2 - gap, gutter)] * (x2 - x1 > _ACROSS), (x2, y2)]
    curves = "".join(
        f"C{(x + to_x) // 2} {y} {(x + to_x) // 2} {to_y} {to_x} {to_y}" for (x, y), (to_x, to_y) in pairwise(stops)
    )
    return tag("path.edge", d=f"M{x1} {y1}{curves}m-5 -4l5 4l-5 4")


def _node(task: TaskOutcome, x: int, y: int) -> Html:
    rows = task.written or task.read
    detail = task.status if task.status != "ok" else counted(rows, "row") if rows else duration(task.seconds)
    return tag(
        f"g.node.{task.status}",
        tag("title", f"{task.name}: {task.status}"),
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=9),
        tag("circle", cx=16, cy=17, r=4),
        tag("text.name", clip(task.name, 19), x=27, y=21),
        tag("text", clip(f"{task.kind} · {detail}", 26), x=12, y=39),
        transform=f"translate({x} {y})",
    )


def timeline(tasks: Sequence[TaskOutcome]) -> Html:
    """When each task ran, for those that did."""
    start = min(task.started for task in tasks)
    span, rows = max(task.started + task.seconds for task in tasks) - start or 1, []
    for task in sorted(most_telling(tasks, GRAPH_TASKS), key=lambda task: task.started):
        x, width = f"{99.3 * (task.started - start) / span:.2f}%", f"{0.7 + 99.3 * task.seconds / span:.2f}%"
        bar = tag("svg", tag(f"rect.bar.{task.status}", x=x, width=width, height=14, rx=3), height=14)
        rows.append([tag("span", task.name, title=task.name), bar, tag("small", duration(task.seconds))])
    axis = tag("div.axis", [tag("small", duration(span * share) if share else "0") for share in (0, 0.5, 1)])
    return tag("div.timeline", rows, axis)


def _left_out(count: int) -> Html | None:
    return tag("p.quiet", f"And {counted(count, 'more task')}.") if count else None
