"""`run --follow`: the incremental run in a loop."""

import signal

import pytest

from tests.support.feed import feed, feed_pipeline
from tests.support.servers import wait_until

APPEND = "rows.load(destinations.Database('t', mode='append'))"


def count(project, table="t"):
    exists = project.query(f"select to_regclass('{table}')")[0][0]
    return project.query(f"select count(*) from {table}")[0][0] if exists else 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_loads_what_arrives_outlasts_an_outage_and_stops_cleanly(pg_project, stop):
    project = pg_project
    feed(project, {"id": 1})
    told = "pipeline.task('told', lambda: open('told.log', 'a').write('x'))"
    feed_pipeline(project, f"{APPEND}\npipeline.model('copy', 'select * from t') >> {told}")
    with project.start("run", "--follow", "--every", "20ms", "--for", "100s") as run:
        wait_until(lambda: len((project.folder / "reads.log").read_text().split()) > 5 if count(project) else False)
        assert (project.folder / "told.log").read_text() == "x"  # what follows the load waits for a change
        source = (project.folder / "feed.jsonl").rename(project.folder / "away")
        wait_until(lambda: project.query("select * from cronload.runs where status = 'failed'"))
        source.rename(project.folder / "feed.jsonl")
        feed(project, {"id": 2})
        wait_until(lambda: count(project, "copy") == 2)
        run.send_signal(stop)
        output, _ = run.communicate(timeout=7)
    assert run.returncode == 0, output
    assert project.query("select status from cronload.runs order by started_utc") == [("ok",), ("failed",), ("ok",)]
    assert count(project) == 2 and not list(project.folder.glob(".cronload/run-*"))


def test_it_refuses_to_append_a_whole_source_again_and_again(project):
    project.pipeline("pipeline.extract('x', sources.Files('x.csv')).load(destinations.Database('t', mode='append'))")
    assert "in every round" in project.fails("--follow")


def test_with_scheduled_it_is_a_scheduler(project):
    project.pipeline("pipeline = Pipeline(schedule='0 0 1 1 *')\npipeline.task('t', lambda: print('tick'))")
    assert project.run("--scheduled", "--follow", "--every", "20ms", "--for", "1s").count("tick") == 1
