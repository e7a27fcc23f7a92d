"""Made-up runs: one at a time for the tests, or a whole seeded history for the dashboard."""

import random
from datetime import UTC, datetime, timedelta

from cronload.core.outcomes import RunOutcome, TaskOutcome
from cronload.warehouse import cursors, history

NOW = datetime.now(UTC).replace(microsecond=0)
HOSTILE = '::error::x\r\n::add-mask::y ##[error]z <img src=x onerror="alert(1)"></svg>"]-->e[%%`a`|*b*'
NAMES = [
    *("orders", "commits", "customers", "invoices", "web_events", "ad_spend", "inventory", "support_tickets"),
    *("exchange_rates", "subscriptions", "shipments", "page_views", "payroll", "product_catalog", "refunds"),
    *("survey_answers", "weather", "leads", "pull_requests", "monthly_finance_report"),
]
CURSOR, LOGGED = "2026-cursor-marker", "fetched page"
GRAPH = {
    "{}": ("extract", []),
    "countries": ("extract", []),
    "mask emails": ("transform", ["{}"]),
    "join countries": ("transform", ["mask emails", "countries"]),
    "load {}": ("load", ["join countries"]),
    "load lake": ("load", ["join countries"]),
    "daily_totals": ("model", ["load {}"]),
}
ERROR = "api.shop.example answered 401 Unauthorized. Check that the token or password is set, right, and not expired."


def outcome(pipeline="orders", status="ok", *, ago=0, read=100, trigger="schedule", task="fetch", error="It broke."):
    """A run of one task, `ago` hours back."""
    started = NOW - timedelta(hours=ago)
    only = TaskOutcome(task, "extract", status, [], "pipelines/orders.py:7", started.timestamp(), 2, 1, read, read)
    only.error = error * (status == "failed")
    finished = started + timedelta(seconds=2)
    return RunOutcome(f"run-{ago}", pipeline, status, trigger, started, started, finished, [only])


def hostile():
    run = outcome(HOSTILE, "failed", task=HOSTILE, error=HOSTILE)
    run.id, run.url, (task,) = "../é", "javascript:alert(1)", run.tasks
    task.notes, task.schema_changes, task.log, task.line = [HOSTILE], [HOSTILE], [HOSTILE], f"{HOSTILE}:3"
    run.tasks.append(TaskOutcome("next direction TB", "load", "blocked", [HOSTILE]))
    return run


def fill(db, folder, names=NAMES, runs=250):
    """Hourly runs of pipelines whose files go in `folder`. The first is failing, and the second has read too little."""
    chance = random.Random(7)
    (folder / "pipelines").mkdir(exist_ok=True)
    for number, name in enumerate(names):
        source = f'from cronload import Pipeline\npipeline = Pipeline(schedule="{number * 3} * * * *")\n'
        (folder / f"pipelines/{name}.py").write_text(source + 'pipeline.task("greet", lambda: print("hello"))\n')
        size = chance.choice([400, 2500, 18_000, 120_000])
        for age in range(runs):
            rows = 3 if (number, age) == (1, 0) else int(size * chance.uniform(0.6, 1.4))
            fails = name if number == 0 and age < 2 else age and chance.random() < 0.025 and f"load {name}"
            history.record(db, _run(name, age, rows, fails, chance))
        cursor = {"format": 1, "revision": "1", "extracts": {name: {"state": {"updated_at": CURSOR}}}}
        cursors.save(db, name, name, None, cursor)


def _run(name, age, rows, fails, chance):
    started, tasks = NOW - timedelta(hours=age, minutes=chance.randrange(5, 30)), {}
    for line, (label, (kind, after)) in enumerate(GRAPH.items(), 5):
        task = TaskOutcome(
            label.format(name), kind, "ok", [a.format(name) for a in after], f"pipelines/{name}.py:{line}"
        )
        tasks[task.name], before = task, [tasks[other] for other in task.after]
        if any(other.status != "ok" for other in before):
            task.status = "blocked"
            continue
        task.started = max((other.started + other.seconds for other in before), default=started.timestamp())
        task.seconds, task.tries = chance.uniform(0.3, 1.2) * (5 if label == "{}" else 1), 1
        task.log = [f"{LOGGED} {page}" for page in range(1, 6)] * (label == "{}")
        if task.name == fails:
            task.status, task.error, task.tries = "failed", ERROR, 3
        elif label == "{}":
            task.read = rows
        elif kind == "load":
            task.written = rows
            task.schema_changes = [f"added column field_{age} (text)"] * (age % 17 == 3 and label == "load {}")
    finished = datetime.fromtimestamp(max(task.started + task.seconds for task in tasks.values()), UTC)
    status, url = "failed" if fails else "ok", "https://github.example/acme/etl/actions/runs/1"
    return RunOutcome(f"{name}-{age}", name, status, "schedule", started, started, finished, [*tasks.values()], url)
