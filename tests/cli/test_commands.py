"""The commands, and what they say to bad input."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support import servers
from tests.support.feed import feed, feed_pipeline
from tests.support.github import github_server
from tests.support.web import Response

LOAD = "rows.load(destinations.Database('t', mode='merge', key='id'))"
COMMITS = (servers.ROOT / "pipelines/commits.py").read_text()


def test_each_stage_runs_once_and_in_order(project):
    feed(project, {"id": 1})
    feed_pipeline(project, LOAD)
    assert "Run `python extract.py` first" in project.cli("load.py").output
    assert project.cli("extract.py").code == 0
    assert "Run `python transform.py` first" in project.cli("load.py").output
    assert project.cli("transform.py").code == 0
    assert "already started" in project.cli("transform.py").output
    assert project.cli("load.py").code == 0
    assert project.cli("load.py").code == 1
    assert project.query("select id from t") == [(1,)]


def test_a_file_that_changes_between_stages_loads_nothing(project):
    feed(project, {"id": 1})
    feed_pipeline(project, LOAD)
    project.cli("extract.py")
    feed_pipeline(project, LOAD + "\n# edited")
    assert "changed after extract.py" in project.cli("transform.py").output
    assert project.cli("load.py").code
    assert not project.query("select * from sqlite_master where name = 't'")


def test_a_stage_that_was_killed_fails_its_own_pipeline_only(project):
    feed(project, {"id": 1})
    feed_pipeline(project, LOAD)
    hang = "pipeline.extract('x', sources.Python(lambda: time.sleep(600))).load(destinations.Files('x.csv'))"
    project.pipeline(f"import time\n{hang}", "slow")
    with project.start("extract.py") as extract:
        assert "1 row read" in extract.stdout.readline()
        extract.kill()
    project.cli("transform.py")
    assert "extract step was stopped" in project.cli("load.py").output
    assert project.query("select id from t") == [(1,)]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgres://loader:wrong-Marker-1@127.0.0.1:{port}/postgres", "password"),
        ("postgres://loader:wrong-Marker-1@127.0.0.1:1/postgres", "reach"),
        ("oracle://loader:wrong-Marker-1@127.0.0.1:1/postgres", "not supported"),
    ],
)
def test_a_bad_database_gives_one_message(project, postgres, url, words):
    feed(project, {"id": 1})
    feed_pipeline(project, LOAD)
    first, verdict = project.fails(DATABASE_URL=url.format(port=postgres.port)).splitlines()
    assert words in first and "Marker" not in first and verdict.startswith("main failed")


@pytest.mark.parametrize(
    ("reply", "words"), [(Response(status=401), "401"), (Response(status=404), "404"), (Response("<html>"), "JSON")]
)
def test_a_bad_reply_changes_no_table(project, reply, words):
    project.write("pipelines/commits.py", COMMITS)
    with github_server() as github:
        github.before = lambda request: reply
        assert project.fails(**github.env, SOURCE_REPOSITORY="acme/widgets").count(words) == 1
    assert not project.query("select * from sqlite_master where name = 'commits'")


def test_a_hosted_runner_needs_a_database_but_plain_ci_does_not(project):
    feed(project, {"id": 1})
    feed_pipeline(project, LOAD)
    assert "DATABASE_URL is not set" in project.fails(GITLAB_CI="true")
    project.run(CI="true")


def test_settings_come_from_dot_env_and_empty_means_unset(project):
    project.write(".env", "GREETING=he$llo\n")
    project.pipeline("greeting = env('GREETING')\npipeline.task('t', lambda: print(greeting))")
    assert "he$llo" in project.run(GREETING="")


def test_a_terminal_gets_a_live_display(project):
    project.pipeline("import time\npipeline.task('[red]nap', lambda: time.sleep(0.3))")
    ours, theirs = pty.openpty()
    env = project.env | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-m", "cronload", "run"], cwd=project.folder, env=env, stdout=theirs, check=True)
    screen = os.read(ours, 2**16).decode()
    assert "0:00:00" in screen and "[red]nap" in screen and "main succeeded" in screen


def test_copy_replaces_only_its_own_earlier_copy(project, database):
    project.write("a.csv", "Id;Unit Price\n1;2,50\n")
    project.write("b.csv", "Id;Unit Price\n2;1,25\n")
    for _ in range(2):
        assert project.cli("copy", "a.csv", database, "--table", "t").code == 0
    refused = project.cli("copy", "b.csv", database, "--table", "t")
    assert refused.code and "--mode" in refused.output
    assert project.cli("copy", "b.csv", database, "--table", "t", "--key", "Id").code == 0
    assert project.cli("copy", database, "out.jsonl", "--table", "t").code == 0
    lines = (project.folder / "out.jsonl").read_text().replace("2.50", "2.5").splitlines()
    assert sorted(lines) == ['{"id":1,"unit_price":2.5}', '{"id":2,"unit_price":1.25}']
    assert not (project.folder / "warehouse.db").exists()


def test_preview_shows_masked_rows_and_writes_nothing(project):
    feed(project, {"id": 1, "Full Name": "Marker", "city": "Oslo"})
    tail = "\npipeline.task('t', lambda: open('ran', 'w'))"
    feed_pipeline(project, "rows.mask('Full Name').load(destinations.Database('t', mode='append'))" + tail)
    output = project.cli("preview").output
    assert all(word in output for word in ("1 row", "full_name", "integer", "Oslo")) and "Marker" not in output
    assert "Oslo" not in project.cli("preview", "--rows", "5", GITHUB_ACTIONS="true").output
    event = project.write("event.json", '{"repository": {"private": true}}')
    assert "Oslo" in project.cli("preview", "--rows", "5", GITHUB_ACTIONS="true", GITHUB_EVENT_PATH=str(event)).output
    assert "Marker" in project.cli("preview", "feed.jsonl").output
    assert not (project.folder / "warehouse.db").exists() and not (project.folder / "ran").exists()


def test_check_connect_tries_everything_and_moves_nothing(pg_project):
    pg_project.pipeline("""
        rows = pipeline.extract("rows", sources.Files("nowhere.csv")).mask("email", "hash")
        rows.load(destinations.Database("t", mode="replace"))
    """)
    result = pg_project.cli("check", "--connect", "--graph", SMTP_URL="smtp://127.0.0.1:1", ALERT_EMAIL="a@example.com")
    assert result.code and "3 problems" in result.output and "flowchart" in result.output
    assert "ok      main / load t" in result.output and "MASK_KEY is not set" in result.output
    assert not pg_project.query("select * from pg_tables where schemaname in ('public', 'cronload')")


def test_a_backfill_fills_each_interval_and_leaves_the_cursor(project):
    project.pipeline("""
        pipeline = Pipeline(schedule="0 0 * * *")
        days = [{"id": day, "at": f"2020-01-{day:02}T12:00:00Z"} for day in range(1, 9)]
        rows = pipeline.extract("rows", sources.Python(lambda: days, cursor="at", key="id"))
        rows.load(destinations.Database("t", mode="merge", key="id"))
    """)
    project.run()
    before = project.cli("cursor", "main").output
    project.query("delete from t")
    assert project.run("--from", "2020-01-02", "--to", "2020-01-05").count("1 row written") == 3
    assert project.query("select id from t order by id") == [(2,), (3,), (4,)]
    assert project.cli("cursor", "main").output == before
