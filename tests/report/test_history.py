from dataclasses import replace
from datetime import timedelta, timezone

import pytest

from cronload.core.errors import CronloadError
from cronload.core.outcomes import TaskOutcome
from cronload.warehouse import history, notices
from cronload.warehouse.connect import connect
from tests.report.sample import NOW, hostile, outcome
from tests.support.mariadb import mariadb_server
from tests.support.servers import ROOT


@pytest.fixture(scope="module")
def mysql():
    with mariadb_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "duckdb", pytest.param("mysql", marks=pytest.mark.slow)])
def db(request, tmp_path):
    is_file = request.param in ("sqlite", "duckdb")
    url = f"{tmp_path}/history.{request.param}" if is_file else request.getfixturevalue(request.param).new_database()
    with connect(url) as db:
        yield db


@pytest.fixture
def sqlite(tmp_path):
    with connect(f"{tmp_path}/history.db") as db:
        yield db


def test_reading_creates_nothing(db):
    assert (history.last_completed(db), history.latest(db, "orders"), history.recent(db, 5)) == ({}, None, {})
    assert db.find_own_table("runs") is None


def test_a_run_comes_back_whole_and_is_rewritten_in_place(db):
    run = replace(hostile(), scheduled_for=(NOW + timedelta(microseconds=7)).astimezone(timezone(timedelta(hours=9))))
    run.tasks[0].error += "\0 é 🙂 100% ? \ud800"
    history.record(db, replace(run, status="partial", tasks=[]))
    history.record(db, run)
    assert history.runs(db, run.pipeline, 10) == [run]
    ((entry,),) = history.recent(db, 5).values()
    assert (entry.status, entry.read, entry.seconds, entry.scheduled_for) == ("failed", 100, 2, run.scheduled_for)


def test_only_a_full_run_that_is_no_backfill_counts_as_completed(db):
    runs = [outcome(ago=5), outcome(ago=4), outcome(ago=3, trigger="backfill"), outcome(status="partial", ago=2)]
    for run in [*runs, outcome(status="failed", ago=1), outcome("other", "failed")]:
        history.record(db, run)
    assert history.last_completed(db) == {"orders": NOW - timedelta(hours=4)}
    assert [run.id for run in history.recent(db, 2)["orders"]] == ["run-1", "run-2"]


def test_pruning_spares_recent_runs_the_newest_few_and_the_last_completed(db, monkeypatch):
    monkeypatch.setattr(history, "KEEP_RUNS", 3)
    history.record(db, outcome("other", ago=9000))
    for days in [300, 299, 200, 199, 198, 197, 0]:
        history.record(db, outcome(status="ok" if days > 200 else "failed", ago=days * 24))
    assert [(NOW - run.started).days for run in history.runs(db, "orders", 99)] == [0, 197, 198, 199, 299]
    for days in [4, 3, 2, 1]:
        history.record(db, outcome(ago=days * 24))
    assert [(NOW - run.started).days for run in history.runs(db, "orders", 99)] == [0, 1, 2, 3, 4]
    assert history.latest(db, "other")


def test_minutes_are_counted_once_for_each_hosted_job(db):
    slow = replace(outcome("b", ago=1), finished=NOW - timedelta(minutes=57.5))
    for run in [outcome("a", ago=1), slow, outcome("a", ago=2), outcome("a", ago=1.999), outcome("a", ago=50)]:
        history.record(db, replace(run, url="https://ci.example/1"))
    history.record(db, outcome("local", ago=3))
    assert history.job_minutes(db, NOW - timedelta(days=1)) == 3 + 1


def test_alerts_open_and_close(db):
    notices.save(db, {"a": notices.Notice("fetch", NOW), "b": notices.Notice("load", NOW)})
    notices.save(db, {"a": None})
    assert notices.every(db) == {"b": notices.Notice("load", NOW)}


def test_a_huge_run_loses_logs_and_only_on_redshift_tasks(sqlite):
    run = outcome(status="failed")
    run.tasks[0].log = ["the end"]
    run.tasks[:0] = [TaskOutcome(f"task {n}", "task", "ok", read=1, log=["x" * 99] * 9) for n in range(1500)]
    history.record(sqlite, run)
    tasks = history.latest(sqlite, "orders").tasks
    assert len(tasks) == 1501 and [task.log for task in tasks if task.log] == [["the end"]]
    sqlite.address = replace(sqlite.address, dialect="redshift")
    history.record(sqlite, run)
    sqlite.address = replace(sqlite.address, dialect="sqlite")
    ((size, read),) = sqlite.query("select length(tasks), rows_read from _cronload_runs")
    assert size <= 65_535 and read == 1600
    assert history.latest(sqlite, "orders").failures == run.failures


def test_a_later_format_is_refused(sqlite):
    history.record(sqlite, outcome())
    sqlite.execute("update _cronload_runs set format = 2")
    with pytest.raises(CronloadError, match="newer cronload"):
        history.latest(sqlite, "orders")


def test_the_manuals_query_runs(database):
    sql = (ROOT / "docs/dashboard.md").read_text().partition("```sql")[2].partition("```")[0]
    with connect(database) as db:
        history.record(db, outcome())
        assert db.query(sql) == [("orders", 1, 100, 2)]
