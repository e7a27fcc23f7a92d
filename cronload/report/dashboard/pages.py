"""The three views: all pipelines, one pipeline, and one run."""

from collections.abc import Sequence
from statistics import median

from cronload.core import exact_json
from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.report.dashboard import charts
from cronload.report.dashboard.site import PAGE, Site, address, badge, card, table, tiles
from cronload.report.health import TONES, Standing, standings
from cronload.report.markup import Html, tag, web_link
from cronload.report.text import clip, counted, duration, moment, plain
from cronload.warehouse import cursors, history
from cronload.warehouse.db import Db


def overview(site: Site, db: Db) -> str:
    every = standings(db, site.plans)
    troubled, total = sum(standing.needs_attention for standing in every), counted(len(every), "pipeline")
    title = f"{troubled} of {total} need{'s' * (troubled == 1)} attention" if troubled else "All is well"
    runs = [standing.runs[0] for standing in every if standing.runs]
    upcoming = [standing.next_run for standing in every if standing.next_run]
    facts = {
        "Healthy": f"{sum(TONES[standing.health] == 'ok' for standing in every)} of {len(every)}",
        "Rows in latest runs": f"{sum(run.written for run in runs):,}",
        "Last run": site.when(max(run.started for run in runs)) if runs else "None yet",
        "Next due": site.when(min(upcoming)) if upcoming else "With the workflow",
    }
    head = tag(
        "div.row.head", [tag("span", name) for name in ("Pipeline", "Health", "Recent runs", "Last run", "Next")]
    )
    rows = tag("section.card.rows", head, [_overview_row(site, standing) for standing in every])
    return site.page(
        "Pipelines", [], _heading(title if runs or troubled else "Nothing has run yet"), tiles(facts), rows
    )


def _overview_row(site: Site, standing: Standing) -> Html:
    name, last = standing.name, standing.runs[0] if standing.runs else None
    return tag(
        "div.row",
        tag("div.title", tag("a", name, href=address("pipeline", name)), tag("small", standing.schedule)),
        tag("div.health", badge(standing.health)),
        charts.strip(standing.runs),
        tag("div.last", last and [site.when(last.started), tag("small", counted(last.written, "row"))]),
        tag("div.next", standing.next_run and site.when(standing.next_run)),
        site.button("plain", "Run", name),
        standing.reason and tag(f"p.reason.{TONES[standing.health]}", clip(plain(standing.reason), 240)),
    )


def pipeline(site: Site, db: Db, name: str, number: int = 1) -> str | None:
    """`number` counts pages of runs, from the newest."""
    found, runs = standings(db, site.plans, name), history.runs(db, name, PAGE + 1, (number - 1) * PAGE)
    if not found or (number > 1 and not runs):
        return None
    standing, has_older, runs = found[0], len(runs) > PAGE, runs[:PAGE]
    top = [
        _heading([name, badge(standing.health)], standing.schedule, site.button("primary", "Run now", name)),
        standing.reason and tag(f"p.callout.{TONES[standing.health]}", plain(standing.reason)),
        name in site.crashed and card("Output of the run that you started", tag("pre", site.crashed[name])),
    ]
    trail = [(name, address("pipeline", name))]
    if not runs:
        return site.page(name, trail, top, card("Runs", tag("p.quiet", "This pipeline has not run yet.")))
    facts = {
        "Last run": site.when(standing.runs[0].started),
        "Next due": site.when(standing.next_run) if standing.next_run else standing.schedule.capitalize() or "Never",
        "Succeeded": f"{sum(run.status == 'ok' for run in runs)} of {len(runs)}",
        "Usually takes": duration(median(map(_seconds, runs))),
    }
    legend = [tag(f"span.key.{status}", status) for status in ("ok", "partial", "failed", "blocked", "skipped")]
    plots = [
        card("Rows written", charts.plot(runs, lambda run: run.written, _short)),
        card(
            "Duration",
            charts.plot(
                runs, _seconds, lambda seconds: f"{seconds:,.3g} s" if seconds < 1000 else f"{seconds / 60:,.0f} min"
            ),
        ),
    ]
    drawn = next((run for run in runs if run.tasks), None)
    pager = [
        number > 1 and tag("a", "Newer", href=address("pipeline", name, number - 1)),
        has_older and site.is_local and tag("a", "Older", href=address("pipeline", name, number + 1)),
    ]
    return site.page(
        name,
        trail,
        top,
        tiles(facts),
        drawn and card("Runs by task", charts.grid(runs), note=legend),
        tag("div.pair", plots),
        drawn and card("Graph", charts.graph(drawn.tasks), note=f"as of {moment(drawn.started)}"),
        tag("div.pair", _schema_changes(site, runs), site.is_local and _cursors(site, db, name)),
        card("Runs", _runs_table(runs), note=pager),
    )


def _runs_table(runs: Sequence[RunOutcome]) -> Html:
    rows = []
    for run in runs:
        link = tag("a", f"{run.started:%b %d, %H:%M}", href=address("run", run.pipeline, run.id))
        rows.append(
            [link, badge(run.status), run.trigger, f"{run.read:,}", f"{run.written:,}", duration(_seconds(run))]
        )
    return table(["Started", "Outcome", "Trigger", "#Read", "#Written", "#Took"], rows)


def _schema_changes(site: Site, runs: Sequence[RunOutcome]) -> Html:
    changes = [(run, task, change) for run in runs for task in run.tasks for change in task.schema_changes]
    items = [
        tag(
            "li",
            change,
            tag(
                "small", tag("a", site.when(run.started), href=address("run", run.pipeline, run.id)), f" · {task.name}"
            ),
        )
        for run, task, change in changes[:10]
    ]
    note = len(changes) > 10 and f"the last 10 of {len(changes)}"
    return card("Schema changes", tag("ul", items) if items else tag("p.quiet", "None in these runs."), note=note)


def _cursors(site: Site, db: Db, name: str) -> Html:
    items = []
    for owner, load, cursor, updated in cursors.every(db):
        for extract, stored in cursor.get("extracts", {}).items() if owner == name else ():  # rejects have none
            if (state := stored.get("state")) is not None:
                value = tag("code", clip(plain(exact_json.encode(state).decode()), 500))
                items.append(tag("li", value, tag("small", site.when(updated), f" · {extract} → {load}")))
    return card("Cursors", tag("ul", items) if items else tag("p.quiet", "None is stored in this database."))


def run(site: Site, outcome: RunOutcome) -> str:
    name, title, url = outcome.pipeline, f"{outcome.started:%b %d, %H:%M}", web_link(outcome.url)
    about = [f"For {moment(outcome.scheduled_for)} · {outcome.trigger}"]
    about += [" · ", tag("a", "Open the job", href=url, rel="noreferrer")] if url else []
    facts = {
        "Took": duration(_seconds(outcome)),
        "Rows read": f"{outcome.read:,}",
        "Rows written": f"{outcome.written:,}",
        "Rows rejected": f"{sum(task.rejected for task in outcome.tasks):,}",
    }
    started = [task for task in outcome.tasks if task.started]
    return site.page(
        f"{name}, {title}",
        [(name, address("pipeline", name)), (title, address("run", name, outcome.id))],
        _heading([name, badge(outcome.status)], about, site.button("primary", "Run again", name, outcome.id)),
        [
            tag("p.callout.failed", tag("b", task.name), tag("small", task.line), task.error)
            for task in outcome.failures
        ],
        tiles(facts),
        outcome.tasks and card("Graph", charts.graph(outcome.tasks)),
        started and card("Timeline", charts.timeline(started)),
        outcome.tasks and card("Tasks", tag("ul.tasks", [_task(site, task) for task in outcome.tasks])),
    )


def _task(site: Site, task: TaskOutcome) -> Html:
    counts = {"read": task.read, "written": task.written, "deleted": task.deleted, "rejected": task.rejected}
    facts = [task.kind, *(f"{count:,} {word}" for word, count in counts.items() if count)]
    facts += [f"{task.tries} tries"] * (task.tries > 1) + [task.line] * bool(task.line)
    log = [tag("summary", f"Log, {counted(len(task.log), 'line')}"), tag("pre", "\n".join(map(plain, task.log)))]
    return tag(
        "li",
        tag("div", tag("b", task.name), badge(task.status)),
        tag("small", " · ".join(facts)),
        [tag("p", tag("em", "Schema"), change) for change in task.schema_changes],
        [tag("p", tag("em", "Note"), note) for note in task.notes],
        site.is_local and task.log and tag("details", log, open="" if task.status == "failed" else None),
    )


def trouble(site: Site, title: str, text: str) -> str:
    return site.page(title, [], _heading(title), tag("p.callout.failed", text))


def _heading(title: object, about: object = None, action: object = None) -> Html:
    return tag("div.heading", tag("div", tag("h1", title), about and tag("p.quiet", about)), action)


def _seconds(outcome: RunOutcome) -> float:
    return (outcome.finished - outcome.started).total_seconds()


def _short(count: float) -> str:
    size, suffix = next(
        unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")) if count >= unit[0] or unit[0] == 1
    )
    return f"{count / size:.4g}{suffix}"
