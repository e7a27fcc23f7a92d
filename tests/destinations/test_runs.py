"""Through the command line."""

import re

import duckdb
import pytest

from tests.destinations.readers import exact, from_disk
from tests.support.servers import ROOT, wait_until
from tests.support.web import Response, serve

ORDERS = "id,Country,amount\n1,NO,2.50\n2,DE,-1\n"


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_example_for_files_needs_no_database_and_repeats_nothing(project):
    project.write("orders.csv", ORDERS)
    project.pipeline(example("file-destinations.md"))
    for _ in range(2):
        project.run(GITHUB_ACTIONS="true")
    lake = f"select id, country from '{project.folder}/lake/orders/**/*.parquet' order by id"
    assert duckdb.sql(lake).fetchall() == [(1, "NO"), (2, "DE")]
    assert (project.folder / "exports/orders.csv").read_text() == "id,country,amount\n1,NO,2.50\n2,DE,-1.00\n"
    assert not (project.folder / "warehouse.db").exists()


@pytest.mark.slow
def test_the_example_for_streams(project, kafka):
    project.write("orders.csv", ORDERS)
    project.pipeline(example("streams.md"))
    with serve(lambda request: "ok") as server:
        output = project.run(KAFKA_BROKERS=kafka.brokers, LOGSTASH_URL=server.url)
    assert sorted(message.key() for message in kafka.read("orders")) == [b"1", b"2"]
    assert [event["cronload_id"] for event in server.requests[0].json()] == ["1", "2"]
    assert "2 rows, starting with id 1" in output


@pytest.mark.slow
def test_when_one_of_several_loads_fails_the_rerun_leaves_each_right(project):
    items, answers = [], []
    with serve(lambda _: items) as api, serve(lambda _: answers.pop() if answers else "ok") as logstash:
        project.pipeline(f"""
            rows = pipeline.extract("rows", sources.Rest("{api.url}", key="id", cursor="changedAt"))
            rows.load(destinations.Files("out", format="jsonl"))
            rows.load(destinations.Logstash("{logstash.url}"))
        """)
        items.append({"id": 1, "changedAt": "2026-01-01T00:00:00Z"})
        project.run()
        items.append({"id": 2, "changedAt": "2026-01-01T00:00:00Z"})
        answers.append(Response(status=400))
        assert "400" in project.fails()
        items.append({"id": 3, "changedAt": "2026-01-02T00:00:00Z"})
        project.run()
        project.run()
        taken = [event["id"] for request in logstash.requests if request.status == 200 for event in exact(request.body)]
        project.run("--full-refresh")
    assert taken == [row["id"] for row in from_disk(project.folder / "out", "jsonl")] == [1, 2, 3]


@pytest.mark.slow
def test_a_killed_run_leaves_nothing_behind_after_the_next(project):
    project.write("rows.csv", "id,part\n" + "".join(f"{number},{number % 300}\n" for number in range(3000)))
    project.pipeline(
        'pipeline.extract("rows", sources.Files("rows.csv")).load(destinations.Files("out", partition_by="part"))'
    )
    out = project.folder / "out"
    with project.start("run") as process:
        wait_until(lambda: any(out.glob(".cronload-writing-*/*")))
        process.kill()
    project.run()
    assert sorted(row["id"] for row in from_disk(out, "parquet")) == list(range(3000))
    assert [path.name for path in out.iterdir() if "=" not in path.name] == ["_cronload_manifest"]


@pytest.mark.slow
def test_rejected_rows_need_no_database(project):
    project.write("orders.csv", ORDERS)
    project.pipeline("""
        orders = pipeline.extract("orders", sources.Files("orders.csv")).check("amount >= 0", on_fail="reject")
        orders.load(destinations.Files("out/orders.jsonl"))
    """)
    for _ in range(2):
        project.run()
    assert len(from_disk(project.folder / "out/orders_rejects", "jsonl")) == 1
    assert not (project.folder / "warehouse.db").exists()


@pytest.mark.parametrize("how", ["run", "scripts"])
def test_a_result_with_no_rows_keeps_its_columns(project, how):
    project.write("some.csv", "id,name\n1,a\n")
    project.write("none.csv", "id,name\n")
    project.pipeline("""
        for name, incremental in (("whole", False), ("new", True)):
            rows = pipeline.extract(name, sources.Files("some.csv", incremental=incremental))
            rows.filter("id > 1").load(destinations.Database(name, mode="append"))
        pipeline.extract("some", sources.Files("some.csv")).filter("id > 1").load(destinations.Files("a.parquet"))
        pipeline.extract("none", sources.Files("none.csv")).load(destinations.Files("b.parquet"))
    """)
    result = project.cli("run") if how == "run" else project.stages()
    assert result.code == 0, result.output
    assert project.query("select id, name from whole union all select id, name from new") == []
    for file in ("a.parquet", "b.parquet"):
        assert duckdb.sql(f"select id, name from '{project.folder / file}'").fetchall() == []
