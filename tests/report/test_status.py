import json

import pytest

from cronload.pipeline.schedule import Schedule
from cronload.report.health import standings
from cronload.warehouse import history
from cronload.warehouse.connect import connect
from tests.report import sample
from tests.report.sample import outcome
from tests.support import smtp


@pytest.mark.parametrize(
    ("plan", "runs", "health"),
    [
        (Schedule("0 * * * *"), [outcome(ago=20)], "healthy"),
        (Schedule("0 * * * *"), [outcome(ago=26)], "overdue"),
        (Schedule(), [outcome(ago=days * 24) for days in range(1, 10)], "healthy"),
        (Schedule(), [outcome(ago=days * 24) for days in range(3, 12)], "overdue"),
        (Schedule("manual"), [outcome(ago=9000)], "healthy"),
        (Schedule(), [outcome(status="failed", ago=1), outcome(trigger="backfill")], "failing"),
        (Schedule(), [outcome(status="partial")], "catching up"),
        (Schedule(), [], "never run"),
        ("SyntaxError", [outcome()], "broken"),
    ],
)
def test_health(plan, runs, health):
    with connect() as db:
        for run in runs:
            history.record(db, run)
        assert [standing.health for standing in standings(db, {"orders": plan})] == [health]


def test_status_shows_the_cause_and_no_cursor_or_log(project):
    with connect(str(project.folder / "warehouse.db")) as db:
        sample.fill(db, project.folder, ["orders"], runs=2)
    text, as_json = project.cli("status", "orders").output, project.cli("status", "orders", "--json").output
    assert "failing" in text and sample.ERROR in text and "join countries  blocked" in text
    assert sample.CURSOR not in text + as_json and sample.LOGGED not in text + as_json
    (report,) = json.loads(as_json)["pipelines"]
    assert (report["health"], report["last_run"]["id"], report["tasks"][0]["tries"]) == ("failing", "orders-0", 3)


@pytest.mark.slow
def test_status_prints_nothing_that_a_runner_obeys(project):
    project.pipeline("print('::error::from the file')\nraise ValueError('##[error]x')")
    with connect(str(project.folder / "warehouse.db")) as db:
        history.record(db, sample.hostile())
    text, as_json = project.cli("status").output, project.cli("status", "--json").output
    assert [(it["name"], it["health"]) for it in json.loads(as_json)["pipelines"]] == [
        ("main", "broken"),
        (sample.HOSTILE, "no file"),
    ]
    assert not any("##[" in line or line.lstrip().startswith("::") for line in (text + as_json).splitlines())
    wrong = project.cli("status", "mian")
    assert wrong.code and "Did you mean 'main'?" in wrong.output


@pytest.mark.slow
def test_real_runs_mail_a_failure_once_and_then_its_recovery(pg_project, inbox):
    pg_project.pipeline('pipeline.command("try", ["false"])')
    for _ in range(2):
        pg_project.fails(**inbox.env)
    assert "failing" in pg_project.cli("status").output
    pg_project.pipeline('pipeline.command("try", ["true"])')
    pg_project.run(**inbox.env)
    assert [mail["Subject"] for mail in inbox.mails] == ["[cronload] main failed", "[cronload] main recovered"]
    assert "pipelines/main.py:3" in smtp.text(inbox.mails[0])
