import itertools
import json
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronload.core.errors import CronloadError, OutOfTime
from cronload.core.fingerprint import fingerprint
from cronload.core.secrets import secret
from cronload.sources import GitHub
from cronload.sources.github import commits
from tests.support.github import github_server
from tests.support.parts import a_run
from tests.support.reading import Reader
from tests.support.web import Response

TOKEN = "ghs_Marker0123456789"


@pytest.fixture(autouse=True)
def github(monkeypatch):
    with github_server(TOKEN) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def reader(stream="commits", **options):
    return Reader(GitHub("acme/widgets", stream, **options))


def test_every_field_arrives_but_the_blobs(github):
    repo = github.repository(commits=230)
    rows = reader().read()
    assert [row["sha"] for row in rows] == repo.history()
    for blob in ("signature", "payload"):
        del repo.objects[repo.head]["commit"]["verification"][blob]
    assert rows[0] == repo.objects[repo.head]
    assert {request.headers["Authorization"] for request in github.requests} == {f"Bearer {TOKEN}"}


def test_a_late_merged_old_commit_arrives(github):
    repo, commits = github.repository(commits=5), reader()
    commits.read()
    new = [*repo.merge_old(), *(repo.commit() for _ in range(260))]
    assert sorted(commits.column("sha")) == sorted(new)
    assert not commits.traits.rereads


@pytest.mark.parametrize("stream", ["commits", "issues", "pull_requests"])
def test_nothing_new_is_one_request(github, stream):
    repo, source = github.repository(commits=3), reader(stream)
    repo.issue(), repo.pull()
    assert source.read()
    state = source.state
    github.requests.clear()
    assert (source.read(), source.state) == ([], state)
    source.state = state | {"etag": '"of another token"'}
    assert (source.read(), source.state) == ([], state)
    assert [request.status for request in github.requests] == [304, 200]


def test_nothing_new_loads_no_pyarrow(github):
    github.repository(commits=3)
    (commits := reader()).read()
    script = f"""if True:
        import sys, types
        from cronload.core.contracts import Notes, ReadContext
        from cronload.core.http import Http
        from cronload.sources import GitHub, Git, Rest
        assert "requests" not in sys.modules
        context = ReadContext(types.SimpleNamespace(backfill=False), {commits.state}, Http(), Notes(), *[None] * 3)
        assert len(list(GitHub("acme/widgets").read(context))) == 1 and "pyarrow" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_empty_repository_has_no_rows_until_it_has(github):
    repo, commits = github.repository(), reader()
    assert commits.read() == []
    repo.commit()
    assert commits.column("sha") == [repo.head]


def test_a_force_push_gives_only_the_new_commits(github):
    repo, commits = github.repository(commits=5), reader()
    commits.read()
    dropped, added = repo.head, repo.force_push(drop=2, add=3)
    assert commits.column("sha") == added
    repo.head = dropped
    assert len(commits.read()) == 2
    assert commits.traits.rereads


def test_a_forgotten_head_reads_all_and_says_that_rows_repeat(github):
    repo, commits = github.repository(commits=5), reader()
    commits.read()
    repo.force_push(collect=True)
    assert commits.column("sha") == repo.history()
    assert commits.traits.rereads and commits.traits.key == ("sha",)


@pytest.mark.parametrize("reply", [Response(status=500), Response({"commits": [], "ahead_by": 20_000})])
def test_a_comparison_that_is_too_large_reads_all(github, reply):
    repo, commits = github.repository(commits=2), reader()
    commits.read()
    repo.commit()
    github.before = lambda request: "compare" in request.path and reply
    assert commits.column("sha") == repo.history()
    assert commits.traits.rereads


EVENTS = st.sampled_from(["commit", "commit", "merge", "force", "forget", "undo", "run", "short run", "short run"])


@settings(max_examples=25)
@given(events=st.lists(EVENTS, max_size=14))
def test_whatever_happens_no_commit_is_lost_or_silently_repeated(github, monkeypatch, events):
    monkeypatch.setattr(commits, "PAGE", 2)
    github.repositories.clear()
    repo, source, stored, heads = github.repository(commits=5), reader(), set(), []
    for event in [*events, "run"]:
        heads.append(repo.head)
        if event.endswith("run"):
            shas = source.column("sha", stop_after=1 if event == "short run" else None)
            assert source.traits.rereads or (stored.isdisjoint(shas) and len(set(shas)) == len(shas))
            stored.update(shas)
        elif event == "undo":
            repo.head = next(head for head in heads if head in repo.objects)
        elif event in ("force", "forget"):
            repo.force_push(collect=event == "forget")
        else:
            repo.commit() if event == "commit" else repo.merge_old()
    assert stored >= set(repo.history())


def test_a_backfill_spans_rate_limits_and_pushes(github):
    repo, commits, shas = github.repository(commits=450), reader(), []
    for _ in range(2):
        github.limit(3)
        shas += commits.column("sha")
        assert commits.partial
        repo.commit()
    github.limit(10)
    shas += commits.column("sha")
    assert not commits.partial
    assert sorted(shas) == sorted(repo.history())


def test_a_renamed_repository_carries_on(github):
    repo, commits, issues = github.repository(commits=3), reader(), reader("issues")
    repo.issue(), commits.read(), issues.read()
    repo.rename("acme/gadgets")
    assert [repo.commit()] == commits.column("sha")
    assert fingerprint(GitHub("acme/gadgets")) == fingerprint(commits.source)
    commits.source, issues.source = GitHub("acme/gadgets"), GitHub("acme/gadgets", "issues")
    assert [repo.commit()] == commits.column("sha")
    assert issues.read() == []
    assert commits.state["repository"] == issues.state["repository"] == "acme/gadgets"


def test_another_repository_is_read_from_its_beginning(github):
    repo, other, issues = github.repository(commits=9), github.repository("acme/other"), reader("issues")
    repo.issue(), other.issue(), issues.read()
    issues.source = GitHub("acme/other", "issues")
    assert issues.source.rereads_from(issues.state) is None
    assert issues.column("id") == [other.issues[1]["id"]]


def test_the_primary_limit_is_waited_out(github):
    github.repository(commits=1)
    github.limit(0, reset_in=1)
    assert len(reader().read()) == 1
    assert [request.status for request in github.requests].count(403) <= 1


@pytest.mark.parametrize(("status", "retry_after", "least"), [(403, None, 0.06), (429, None, 0.06), (403, "0.1", 0.1)])
def test_the_secondary_limit_is_waited_out(github, monkeypatch, status, retry_after, least):
    monkeypatch.setenv("CRONLOAD_RETRY_WAIT", "0.001")
    github.repository(commits=1)
    github.throttle(1, retry_after, status)
    started = time.monotonic()
    assert len(reader().read()) == 1
    assert time.monotonic() - started >= least


def test_without_a_token_the_limit_names_the_cure(github, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    github.repository(commits=1)
    assert len(reader().read()) == 1
    github.limit(0)
    with pytest.raises(OutOfTime, match="Set GITHUB_TOKEN"):
        reader().read(budget=10_000)


def test_a_declared_token_wins(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "wrong")
    monkeypatch.setenv("OTHER", TOKEN)
    github.repository(commits=1, private=True)
    assert len((source := reader(token=secret("OTHER"))).read()) == 1
    assert (source.source.secrets(), reader().source.secrets()) == (["OTHER"], ["GITHUB_TOKEN"])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Response({"message": TOKEN}, 401), "401.*expired"),
        (Response({"message": "Resource not accessible by integration"}, 403), "403.*permissions:"),
        (Response(status=404), r"acme/widgets\) answered 404. Check the name"),
        (Response("<html>Sign in</html>"), "not valid JSON"),
        (Response({"message": "busy"}), "did not send the list"),
    ],
)
def test_a_bad_reply_is_one_clear_error(github, reply, message):
    github.before = lambda _: reply
    with pytest.raises(CronloadError, match=message) as caught:
        reader().read()
    assert len(github.requests) == 1
    assert TOKEN not in f"{caught.value} {caught.value.private}"


def test_the_token_follows_no_link_to_another_host(github):
    with github_server() as other:
        github.before = lambda _: Response([{"id": 1}], headers={"Link": f'<{other.url}/x>; rel="next"'})
        with pytest.raises(CronloadError, match="another host"):
            reader("releases").read()
        assert not other.requests


@pytest.mark.parametrize("repo", ["widgets", "https://github.com/acme/widgets", "acme/..", "a/b?x=1", secret("R")])
def test_a_repository_is_owner_and_name(repo):
    with pytest.raises(CronloadError, match="acme/widgets"):
        GitHub(repo)


def test_issues_and_pull_requests_are_apart_and_incremental(github):
    repo, issues, pulls = github.repository(), reader("issues"), reader("pull_requests")
    numbers, pull = [repo.issue(state="closed") for _ in range(1150)], repo.pull()
    assert issues.column("number") == numbers[::-1]
    assert pulls.column("number") == [pull]
    repo.update(7, title="Changed")
    github.requests.clear()
    assert issues.column("title") == ["Changed"]
    assert len(github.requests) == 1


@pytest.mark.parametrize("stream", ["issues", "pull_requests"])
def test_changes_during_a_backfill_are_not_lost(github, stream):
    repo, source, changing, stored = github.repository(), reader(stream), itertools.count(1), {}
    for _ in range(350):
        repo.issue() if stream == "issues" else repo.pull()
    github.before = lambda _: repo.update(next(changing), title="Changed")
    for stop_after in (2, None):
        rows = source.read(stop_after)
        assert source.partial == bool(stop_after)
        assert len({row["id"] for row in rows}) == len(rows)
        stored |= {row["number"]: row["title"] for row in rows}
    github.before = lambda _: None
    stored |= {row["number"]: row["title"] for row in source.read()}
    assert stored == {number: issue["title"] for number, issue in repo.issues.items()}
    assert TOKEN not in json.dumps(source.state)


def test_releases_are_read_whole(github):
    repo, releases = github.repository(), reader("releases")
    for number in range(120):
        repo.release(f"v{number}")
    assert len(releases.read()) == len(releases.read()) == 120
    assert not releases.source.is_incremental()


def test_a_backfill_run_reads_its_interval(github):
    repo, day = github.repository(commits=60), replace(a_run(datetime(2026, 1, 3, tzinfo=UTC)), backfill=True)
    dates = [row["commit"]["committer"]["date"] for row in reader().read(run=day)]
    assert (len(dates), min(dates)) == (24, "2026-01-02T00:00:00Z")
    repo.issue(updated_at="2026-01-02T05:00:00Z"), repo.issue()
    assert reader("issues").column("number", run=day) == [1]
