"""Mistakes in a pipeline are found before a row moves."""

import pytest

from cronload import CronloadError, Pipeline, destinations, secret, sources
from cronload.pipeline.checks import problems

MERGE = destinations.Database("t", mode="merge", key="id")
APPEND = destinations.Database("t", mode="append")
REPLACE = destinations.Database("t", mode="replace")


def messages(build, **options):
    pipeline = Pipeline()
    source = sources.Python(lambda since: [], cursor="updated_at", key="id")
    build(pipeline.extract("rows", source, **options), pipeline.extract("lookup", sources.Files("lookup.csv")))
    return " ".join(problem.message for problem in problems(pipeline))


@pytest.mark.parametrize(
    "build",
    [
        lambda rows, _: rows.load(REPLACE),
        lambda rows, _: rows.aggregate("id", n="count(*)").load(MERGE),
        lambda rows, _: rows.sql("select distinct id from this").load(APPEND),
        lambda rows, _: rows.filter("n > (select avg(n) from this)").load(MERGE),
        lambda rows, _: rows.map_frame(len).load(MERGE),
        lambda rows, lookup: rows.join(lookup, "id").load(MERGE),
        lambda rows, lookup: lookup.join(rows, "id").load(APPEND),
    ],
)
def test_what_needs_all_rows_is_refused_over_new_ones(build):
    assert "full=True" in messages(build)
    assert messages(build, full=True) == ""


@pytest.mark.parametrize(
    "build",
    [
        lambda rows, _: rows.sql("select id, n * 2 as m from this where n > 0").load(MERGE),
        lambda rows, lookup: rows.join(lookup, "id", how="left").load(APPEND),
        lambda rows, _: rows.mask("id", "hash").drop("updated_at").load(MERGE),
    ],
)
def test_row_wise_work_is_allowed(build):
    assert messages(build) == ""


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda rows, _: rows.mask("updated_at").load(MERGE), "cursor"),
        (lambda rows, _: rows.mask("code", "partial").rename(code="id").load(MERGE), "the same key"),
        (lambda rows, _: rows.check("n > 0", on_fail="reject").map(dict).load(MERGE), "Move the check"),
        (lambda rows, _: rows.select("id", "amount").drop("amuont"), "Did you mean 'amount'"),
        (lambda rows, _: rows.select("amount").load(MERGE), "no column 'id'"),
        (lambda rows, lookup: (rows.load(MERGE), lookup.load(MERGE)), "share a cursor"),
        (lambda _, lookup: (lookup.load(REPLACE), lookup.load(REPLACE, name="other")), "overwrite"),
        (lambda rows, lookup: rows >> lookup >> rows, "rows >> lookup >> rows"),
    ],
)
def test_a_mistake_is_named(build, message):
    assert message in messages(build)


def test_a_secret_cannot_become_text_by_accident():
    for spell in (str, "{}".format, lambda key: "key=" + key):
        with pytest.raises(CronloadError, match="within"):
            spell(secret("KEY"))


def test_check_reports_every_problem_at_once_and_a_broken_file_fails_alone(project):
    project.pipeline("pipeline.task('fine', lambda: print('it ran'))", "good")
    project.pipeline("pipeline.extract('x', sources.Flies('x.csv'))", "typo")
    project.pipeline("pipeline.extract('x', sources.Files('x.csv')).filtre('x')", "verb")
    project.pipeline("def broken(:", "syntax")
    project.pipeline("raise ValueError('no good')", "raises")
    project.pipeline("pipeline = Pipeline(after='goood')\npipeline.task('t', print)", "late")
    project.write("pipelines/empty.py", "x = 1")
    expected = [
        "typo.py:3",
        "'Files'",
        "'filter'",
        "syntax.py:3",
        "no good",
        "Did you mean 'good'",
        "makes no pipelines",
    ]
    checked, ran = project.cli("check"), project.fails()
    assert checked.code and "6 problems" in checked.output
    assert all(words in checked.output and words in ran for words in expected)
    assert "it ran" in ran and "it ran" not in checked.output
