import os
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from cronload.core.errors import CronloadError
from cronload.sources import Git, GitHub
from tests.support.github import github_server
from tests.support.parts import a_run, rows
from tests.support.reading import Reader


@pytest.fixture
def git(tmp_path):
    def run(*arguments, date="2026-01-01T12:00:00+05:00", input=None):
        person = {"NAME": "Åda", "EMAIL": "ada@people.example", "DATE": date}
        env = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in person.items()}
        env |= {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env, text=True, input=input).strip()

    run("init", "-q", "-b", "main")
    return run


def commit(git, message="A change", **options):
    git("commit", "-q", "--allow-empty", "--allow-empty-message", "-F", "-", input=message, **options)
    return git("rev-parse", "HEAD")


def test_a_commit_as_github_gives_it(git, tmp_path, monkeypatch):
    first, second = commit(git, ""), commit(git, "Título\n\nBody\x1e with\ttabs\n")
    found = Reader(Git(tmp_path)).read()
    person = {"name": "Åda", "email": "ada@people.example", "date": "2026-01-01T07:00:00Z"}
    details = {"author": person, "committer": person, "tree": {"sha": git("rev-parse", "HEAD^{tree}")}}
    details["message"] = "Título\n\nBody\x1e with\ttabs"
    assert found[0] == {"sha": second, "commit": details, "parents": [{"sha": first}]}
    assert (found[1]["parents"], found[1]["commit"]["message"]) == ([], "")
    with github_server() as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        github.repository(commits=2)
        assert set(rows(found).schema) < set(rows(Reader(GitHub("acme/widgets")).read()).schema)


def test_only_new_commits_are_read_however_old(git, tmp_path):
    reader = Reader(Git(tmp_path))
    assert reader.read() == []
    root, tip = commit(git), commit(git)
    assert reader.column("sha") == [tip, root]
    assert reader.read() == []
    git("checkout", "-q", "-b", "old", root)
    old = commit(git, date="2001-01-01T00:00:00Z")
    git("checkout", "-q", "main")
    git("merge", "-q", "--no-edit", "old")
    assert reader.column("sha") == [git("rev-parse", "HEAD"), old]
    assert Reader(Git(tmp_path, branch="old")).column("sha") == [old, root]
    day = replace(a_run(datetime(2001, 1, 2, tzinfo=UTC)), backfill=True)
    assert reader.column("sha", run=day) == [old]


def test_rewritten_history_says_when_rows_may_repeat(git, tmp_path):
    reader, root, dropped = Reader(Git(tmp_path)), commit(git), commit(git)
    reader.read()
    git("reset", "-q", "--hard", root)
    assert [commit(git, "Instead")] == reader.column("sha")
    assert not reader.traits.rereads
    git("reset", "-q", "--hard", dropped)
    assert (reader.column("sha"), reader.traits.rereads) == ([dropped], True)
    reader.state = {"head": "f" * 40, "rewritten": False}
    assert (reader.column("sha"), reader.traits.rereads) == ([dropped, root], True)


def test_messages_longer_than_a_chunk_stay_whole(git, tmp_path):
    messages = ["é" * 700_001, "short", "x" * 1_500_000]
    for message in messages:
        commit(git, message)
    assert [row["message"] for row in Reader(Git(tmp_path)).column("commit")] == messages[::-1]


def test_what_cannot_be_read_says_what_to_do(git, tmp_path, tmp_path_factory):
    commit(git), commit(git)
    git("clone", "-q", "--depth", "1", tmp_path.as_uri(), "shallow")
    for source, message in [
        (Git(tmp_path / "shallow"), "fetch-depth: 0"),
        (Git(tmp_path_factory.mktemp("plain")), "not a Git repository.*git clone"),
        (Git(tmp_path / "absent"), "not a Git repository"),
        (Git(tmp_path, branch="--all"), "no branch"),
    ]:
        with pytest.raises(CronloadError, match=message):
            Reader(source).read()
