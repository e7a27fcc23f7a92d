"""The verbs through `cronload run`."""

import re
import shutil

import pytest

from tests.support.servers import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def repository(pg_project):
    shutil.copytree(ROOT / "examples", pg_project.folder / "examples")
    return pg_project


def test_the_model_scores_tickets(repository):
    repository.run("examples/score_with_a_model.py")
    assert repository.query("select id from tickets where urgency > 0.8 order by id") == [(1,), (3,)]
    assert repository.query("select id from tickets where urgency < 0.2 order by id") == [(2,), (4,)]
    assert repository.query("select id from tickets where message like '%@%'") == []


def test_the_examples_in_the_docs(repository):
    for place, body in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / "docs/transforms.md").read_text(), re.S)):
        repository.pipeline(body, name=f"example_{place}")
    repository.run()
    assert repository.query("select id, email from paid order by id") == [
        (1, "****@example.com"),
        (2, "****@example.com"),
    ]
    assert repository.query("select total::text from with_totals where id = 1") == [("15.75",)]
    assert repository.query("select share::text from shares where id = 1") == [("0.67",)]
    assert repository.query("select id from small_orders order by id") == [(1,), (3,)]
    assert repository.query("select reason, \"row\"->>'email' from small_orders_rejects") == [
        ("not true: amount < 20", "[redacted]")
    ]


def test_a_refunded_order_leaves_a_table_with_hashed_keys(project):
    project.pipeline("""
        orders = pipeline.extract("orders", sources.Files("orders.csv"))
        paid = orders.filter("status = 'paid'").cast(n="integer").map(lambda row: row | {"twice": row["n"] * 2})
        paid.mask("id", "hash").load(destinations.Database("paid", mode="merge", key="id"))
    """)
    project.write("orders.csv", "id,status,n\n1,paid,1\n2,paid,2\n3,open,x\n")
    project.run(MASK_KEY="k" * 16)
    before = project.query("select id, twice from paid order by twice")
    project.write("orders.csv", "id,status,n\n1,paid,1\n2,refunded,2\nX3,open,x\n")
    project.run(MASK_KEY="k" * 16)
    assert (len(before), project.query("select id, twice from paid")) == (2, before[:1])


@pytest.mark.parametrize(
    ("verbs", "message"),
    [
        ('mask("id")', "same key"),
        ('mask("emial")', "Did you mean 'email'?"),
        ('filter("email::int > 0")', "cannot convert"),
        ('cast(email="date")', "row 1"),
        ('map(lambda row: int(row["email"]))', "Row 1: ValueError at pipelines/main.py"),
        ('check(unique="email")', "not unique: email (2 of 2 rows)"),
    ],
)
def test_a_failure_on_a_public_log_says_why_and_quotes_no_row(project, verbs, message):
    project.write("people.csv", "id,email\n1,marker\n2,marker\n")
    project.pipeline(f"""
        people = pipeline.extract("people", sources.Files("people.csv"))
        people.{verbs}.load(destinations.Database("people", mode="merge", key="id"))
    """)
    output = project.fails(CI="true")
    assert message in " ".join(output.split())
    assert "marker" not in output
