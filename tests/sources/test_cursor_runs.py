"""Cursors from end to end: a real source table, the real command, and a real destination."""

import shutil
from contextlib import closing

import psycopg2
import pytest

from tests.sources.polling import examples
from tests.support.project import Project
from tests.support.servers import query

pytestmark = pytest.mark.slow
APPEND = examples("cursors.md")[0]


@pytest.fixture
def app(pg_project, postgres):
    """The URL of the database that is read. The pipeline appends its table `events` to `event_log`."""
    url = pg_project.env["APP_URL"] = postgres.new_database()
    query(url, "create table events (id int primary key, created_at timestamp)")
    pg_project.pipeline(APPEND)
    return url


def ids(project):
    return [row[0] for row in project.query("select id from event_log order by 1")]


def test_ties_late_commits_and_nulls_arrive_once(app, pg_project):
    with closing(psycopg2.connect(app)) as slow:
        slow.cursor().execute("insert into events values (1, '2030-01-01 10:00:00')")
        query(app, "insert into events values (2, '2030-01-01 10:00:05'), (3, null)")
        pg_project.run()
        assert ids(pg_project) == [2, 3]
        slow.commit()
    query(app, "insert into events values (4, '2030-01-01 10:00:05'), (5, null)")
    assert "10:00" not in pg_project.run(CI="true")
    pg_project.run(TZ="Asia/Tokyo")
    assert ids(pg_project) == [1, 2, 3, 4, 5]


def test_offsets_are_compared_as_instants(project):
    project.pipeline("""
        import json
        source = sources.Python(lambda: json.load(open("rows.json")), cursor="changedAt", key="itemId")
        pipeline.extract("items", source).load(destinations.Database("items", mode="append"))""")
    first = '{"itemId": 1, "changedAt": "2030-01-01T12:00:00+05:00"}'
    for rows in (first, first + ', {"itemId": 2, "changedAt": "2030-01-01T08:00:00Z"}'):
        project.write("rows.json", f"[{rows}]")
        project.run()
    assert project.query("select item_id from items order by 1") == [(1,), (2,)]


def test_a_clean_machine_repeats_nothing(app, pg_project, tmp_path):
    query(app, "insert into events select n, date '2020-01-01' + n from generate_series(1, 3) n")
    pg_project.run()
    shutil.rmtree(pg_project.folder)
    clean = Project(tmp_path / "clean", pg_project.database)
    clean.pipeline(APPEND)
    query(app, "insert into events values (0, '2019-01-01')")  # only a run that forgot its cursor would see this
    clean.run(APP_URL=app)
    assert ids(clean) == [1, 2, 3]


def test_state_does_not_grow_with_ties(app, pg_project):
    query(app, "insert into events select n, '2030-01-01' from generate_series(1, 300000) n")
    for _ in range(3):
        pg_project.run()
    assert pg_project.query("select count(*), count(distinct id) from event_log") == [(300_000, 300_000)]
    assert pg_project.query("select sum(length(c::text)) from cronload.cursors c")[0][0] < 2000


def test_appending_with_no_key_is_refused(app, pg_project):
    query(app, "alter table events drop constraint events_pkey; insert into events values (1, '2030-01-01')")
    assert "key" in pg_project.fails()
    assert pg_project.query("select to_regclass('event_log')") == [(None,)]


def test_a_table_larger_than_the_budget_arrives_over_several_runs(app, pg_project):
    query(app, "alter table events add pad text default repeat('x', 1000)")
    query(app, "insert into events select n, date '2020-01-01' + n % 1000 from generate_series(1, 10000) n; analyze")
    counts = []
    while "partial" in pg_project.run("--budget", "1ms").lower():
        counts.append(len(ids(pg_project)))
        assert len(counts) < 6
    assert 0 < counts[0] < counts[1] < 10_000
    assert ids(pg_project) == list(range(1, 10_001))


def test_the_documented_table_and_query(app, pg_project):
    query(app, "create table orders (id int primary key, status text, updated_at timestamptz, tags text[], n numeric)")
    query(app, """insert into orders values (1, 'open', '2020-01-01', '{x,"y,z"}', 5)""")
    query(app, "insert into orders values (2, 'open', '2020-01-02')")
    pg_project.pipeline(examples("database-sources.md")[0])
    pg_project.run(SHOP_URL=app)
    query(app, "update orders set status = 'paid', n = 0.000001, updated_at = now() where id = 1")
    pg_project.run(SHOP_URL=app)
    same = "select id, status, updated_at, to_jsonb(tags), n from orders order by 1"
    assert pg_project.query(same) == query(app, same)
    assert pg_project.query("select * from totals order by 1") == [("open", 1), ("paid", 1)]
