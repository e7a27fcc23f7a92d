"""The four patterns in examples/, by `cronload run` and by the three scripts."""

import shutil

import fastavro
import polars
import pytest

from tests.support.servers import ROOT, program

pytestmark = pytest.mark.slow


@pytest.fixture(params=["run", "scripts"])
def example(request, project):
    shutil.copytree(ROOT / "examples", project.folder / "examples")

    def run(name, *arguments):
        arguments = (f"examples/{name}.py", *arguments)
        result = project.cli("run", *arguments) if request.param == "run" else project.stages(*arguments)
        assert result.code == 0, result.output
        return result.output

    return run


def in_order(output, *words):
    places = [output.index(word) for word in words]
    return places == sorted(places)


def test_sequence(example, project):
    program("Rscript")
    assert in_order(example("sequence"), "/ load orders", "/ totals", "/ load totals", "is ready")
    assert project.query("select country, amount from totals order by 1") == [("DE", 20), ("NO", 15.75)]


def test_parallel_split(example, project):
    first, second = example("parallel_split"), example("parallel_split")
    assert first.count("3 rows read (") == 1 and "2 paid orders" in first and "paid orders" not in second
    assert project.query("select id from paid_orders where email not like 'one@%' order by 1") == [(1,), (2,)]
    lake = polars.read_parquet(project.folder / "lake/orders/*/*.parquet", hive_partitioning=True)
    assert sorted(lake["country"]) == ["DE", "NO"]


def test_synchronization(example, project):
    output = example("synchronization")
    assert all(in_order(output, f"/ hour_{hour}", "/ load hits") for hour in range(3))
    assert project.query("select page, hits from hits order by 1") == [("/", 3), ("/prices", 1)]


def test_exclusive_choice(example, project):
    output = example("exclusive_choice", "--at", "2020-01-03")
    assert in_order(output, "It chose avro", "3 rows written", "Exported")
    assert "skipped exclusive_choice / load lake/orders.parquet" in output
    assert [file.name for file in project.folder.glob("lake/[!._]*")] == ["orders.avro"]
    with (project.folder / "lake/orders.avro").open("rb") as file:
        assert [row["id"] for row in fastavro.reader(file)] == [1, 2, 3]
    example("exclusive_choice", "--at", "2020-01-04")
    assert polars.read_parquet(project.folder / "lake/orders.parquet")["id"].to_list() == [1, 2, 3]
