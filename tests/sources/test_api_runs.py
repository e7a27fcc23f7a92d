"""The examples of docs/github.md and docs/rest.md, and whole runs that stop and carry on."""

import re

import pytest

from tests.sources.test_rest_auth import Provider
from tests.support.github import ADDRESS_DOMAIN, github_server
from tests.support.servers import ROOT
from tests.support.web import Response, serve


def example(page, number, url=""):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[number]
    return re.sub(r"https://\w+\.example\.com", url, code)


def test_the_github_example(project):
    project.pipeline(example("github.md", 0))
    with github_server() as github:
        repo = github.repository(commits=120)
        repo.issue()
        project.run(**github.env)
    assert {sha for (sha,) in project.query("select sha from commits")} == set(repo.history())
    assert project.query("select number from issues") == [(1,)]
    assert ADDRESS_DOMAIN.encode() not in (project.folder / "warehouse.db").read_bytes()


@pytest.mark.slow
def test_appended_commits_come_once_through_limits_force_pushes_and_a_rename(pg_project):
    pg_project.pipeline("""
        commits = pipeline.extract("commits", sources.GitHub(env("GITHUB_REPOSITORY"), "commits"))
        commits.load(destinations.Database("commits", mode="append"))""")
    with github_server("ghs_Marker0123") as github:
        repo, ever = github.repository(commits=350), set()

        def run():
            ever.update(repo.history())
            return pg_project.run(**github.env, GITHUB_REPOSITORY=repo.name)

        github.limit(3)
        assert "partial" in run()
        assert pg_project.query("select count(*) from commits") == [(200,)]
        github.limit(5000)
        for change in (repo.merge_old, lambda: repo.force_push(collect=True), lambda: repo.rename("acme/gadgets")):
            change(), repo.commit(), run()
    assert sorted(sha for (sha,) in pg_project.query("select sha from commits")) == sorted(ever)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["merge", "append"])
def test_the_first_rest_example_loses_and_repeats_nothing(pg_project, mode):
    stored, faults = [{"id": n, "updated_at": "2020-01-01T10:00:00Z"} for n in range(7)], {}

    def answer(request):
        at = int(request.query.get("after", 0))
        return faults.get(at) or {"data": {"items": stored[at : at + 3], "next": at + 3 < len(stored) and at + 3}}

    with serve(answer) as api:
        pg_project.pipeline(example("rest.md", 0, api.url).replace("merge", mode))
        pg_project.env["SHOP_TOKEN"] = "shop-Marker"
        faults[6] = Response(status=429, headers={"Retry-After": 3600})
        assert "partial" in pg_project.run()
        faults[6] = {"error": "shop-Marker"}
        assert "Marker" not in pg_project.fails()
        faults.clear()
        pg_project.run()
        stored.append({"id": 7, "updated_at": "2020-01-01T10:00:00Z"})
        pg_project.run(), pg_project.run()
    assert pg_project.query("select id from orders order by id") == [(n,) for n in range(8)]


def test_the_example_of_each_and_parent(project):
    with serve(lambda request: {"heat": 2.5} if "now" in request.path else [{"id": 1}, {"id": 2}]) as api:
        project.pipeline(example("rest.md", 1, api.url))
        project.run()
    assert project.query("select city from weather") == [("Oslo",), ("Lima",)]
    assert project.query("select parent_id, id from tasks") == [(1, 1), (1, 2), (2, 1), (2, 2)]


@pytest.mark.slow
def test_the_oauth_example_in_two_pipelines_after_a_failed_run(pg_project):
    with serve(provider := Provider()) as api:
        pg_project.pipeline(example("rest.md", 2, api.url))
        pg_project.pipeline(example("rest.md", 2, api.url).replace('Database("invoices', 'Database("copy'), "other")
        pg_project.env |= {"BOOKS_SECRET": "books-Marker", "BOOKS_REFRESH_TOKEN": "refresh-0"}
        assert "STATE_KEY" in pg_project.fails()
        assert not api.requests
        pg_project.env["STATE_KEY"], provider.broken = "a-long-enough-Key-1", True
        output = pg_project.fails()
        provider.broken = False
        output += pg_project.run()
    assert pg_project.query("select id from invoices union all select id from copy") == [(1,), (1,)]
    assert not re.search(r"(refresh|access)-\d", output + str(pg_project.query("select * from cronload.credentials")))
