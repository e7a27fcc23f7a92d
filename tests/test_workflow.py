"""The real workflow, run by `act` against PostgreSQL, a GitHub stand-in and a mail server.

Stand-ins replace actions/setup-python and actions/cache. The cache's restores an environment that is installed once.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support import smtp
from tests.support.github import ADDRESS_DOMAIN, github_server
from tests.support.project import Project
from tests.support.servers import PASSWORD, ROOT, free_port, program

TOKEN = "ghs_Marker0123456789abcdef"
SHIPPED = (".github", "cronload", "pipelines", "extract.py", "transform.py", "load.py", "requirements.txt")
TOOLS = Path(sys.executable).parent
pytestmark = pytest.mark.slow


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


class Actions:
    def __init__(self, folder, database):
        self.folder, self.project, self.runs = folder, Project(folder / "repository", database), 0
        for name in SHIPPED:
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, self.project.folder / name)
        git(self.project.folder, "init", "--initial-branch", "main")
        git(self.project.folder, "remote", "add", "origin", "http://127.0.0.1:1/acme/widgets.git")

    def stand_in(self, action):
        cached = ROOT / ".tools/workflow-venv"
        restore = f"test -d {cached} || python -m venv {cached}; ln -s {cached} .venv"
        script = restore if "cache" in action else f'echo {Path(sys._base_executable).parent} >> "$GITHUB_PATH"'
        folder = self.folder / "actions" / action.partition("@")[0]
        folder.mkdir(parents=True, exist_ok=True)
        steps = [{"run": script, "shell": "bash"}]
        (folder / "action.yml").write_text(
            json.dumps({"name": "stand-in", "runs": {"using": "composite", "steps": steps}})
        )
        return f"--local-repository={action}={folder}"

    def fire(self, event, secrets, *, env=(), inputs=(), variables=(), workflow="etl.yml"):
        """Every run gets a clean home and workspace."""
        git(self.project.folder, "add", "--all")
        git(self.project.folder, "commit", "--allow-empty", "--message", "Work")
        self.runs += 1
        home, path = self.folder / f"home-{self.runs}", self.project.folder / ".github/workflows" / workflow
        home.mkdir()
        actions = re.findall(r"uses: (actions/(?:cache|setup-python)@\w+)", path.read_text())
        given = {"--secret": {"GITHUB_TOKEN": TOKEN} | secrets, "--env": env, "--input": inputs, "--var": variables}
        command = [
            *(program("act"), event, "--workflows", path, "--platform", "ubuntu-24.04=-self-hosted"),
            *("--action-offline-mode", "--no-cache-server", "--artifact-server-addr", "127.0.0.1"),
            *("--artifact-server-port", str(free_port()), "--container-daemon-socket", "-"),
            "--insecure-secrets",  # act hides nothing, so the test sees all that cronload lets out
            *map(self.stand_in, actions),
            *(f"{flag}={name}={value}" for flag, pairs in given.items() for name, value in dict(pairs).items()),
            *("--env", "CRONLOAD_RETRY_WAIT=0.01", "--env", "GITHUB_REPOSITORY=acme/widgets"),
        ]
        kept = {name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("PIP_")}
        env = kept | {"HOME": str(home), "ACT_DISABLE_VERSION_CHECK": "1"}
        done = subprocess.run(command, cwd=self.project.folder, env=env, capture_output=True, text=True, timeout=600)
        output = done.stdout + done.stderr
        for secret in (PASSWORD, TOKEN, smtp.PASSWORD, ADDRESS_DOMAIN, urlsplit(self.project.database).path[1:]):
            assert secret not in output
        return done.returncode, output


@pytest.fixture
def actions(tmp_path, database):
    return Actions(tmp_path, database)


@pytest.fixture
def github():
    with github_server(TOKEN) as server:
        yield server


def test_both_triggers_keep_the_commits_up_to_date(actions, github, database):
    repo, api = github.repository(commits=250, private=True), {"GITHUB_API_URL": github.url}
    code, output = actions.fire("schedule", {"DATABASE_URL": database}, env=api)
    assert code == 0 and "250 rows written" in output, output

    repo.commit(f"Thanks to someone@{ADDRESS_DOMAIN}")
    repo.merge_old()
    url = urlsplit(database)
    parts = {"USER": url.username, "PASS": url.password, "HOST": url.hostname, "PORT": url.port, "NAME": url.path[1:]}
    secrets = {f"DB_{name}": value for name, value in parts.items()}
    code, output = actions.fire("workflow_dispatch", secrets, env=api, inputs={"pipeline": "commits"})
    assert code == 0 and "3 rows read" in output and "3 rows written" in output, output

    assert sorted(sha for (sha,) in actions.project.query("select sha from commits")) == sorted(repo.history())
    assert actions.project.query("select triggered_by from cronload.runs order by 1 desc") == [
        ("schedule",),
        ("manual",),
    ]
    dump = subprocess.run([program("pg_dump"), database], capture_output=True, text=True, check=True).stdout
    assert "Thanks to [email]" in dump and not re.search(r"\w@\w", dump) and TOKEN not in dump


def test_one_failing_pipeline_turns_the_job_red_and_sends_one_mail(actions, github, database):
    github.repository(commits=3)
    actions.project.pipeline(
        """
        shop = sources.Rest("http://127.0.0.1:1/orders", auth=sources.Bearer(secret("SHOP_TOKEN")))
        pipeline.extract("orders", shop).load(destinations.Database("orders", mode="replace"))
        """,
        "shop",
    )
    with smtp.smtp_server() as mailbox:
        code, output = actions.fire(
            "schedule", {"DATABASE_URL": database} | mailbox.env, env={"GITHUB_API_URL": github.url}
        )
    assert code and "Failure - Main Extract" in output and "Failure - Main Load" in output, output
    assert "`SHOP_TOKEN: ${{ secrets.SHOP_TOKEN }}` is under `env:` of the Extract step" in output
    assert actions.project.query("select count(*) from commits") == [(3,)]
    [mail] = mailbox.mails
    assert all(words in smtp.text(mail) for words in ("shop", "orders", "SHOP_TOKEN", "/acme/widgets/actions/runs/"))


def test_a_copy_with_no_secret_names_the_one_to_add(actions, github):
    code, output = actions.fire("schedule", {}, env={"GITHUB_API_URL": github.url})
    assert code and "DATABASE_URL: ${{ secrets.DATABASE_URL }}" in output and not github.requests


@pytest.mark.parametrize(("action", "shown"), [("check", "No problems"), ("preview with rows", "commit__message")])
def test_a_manual_check_or_preview_writes_nothing(actions, github, database, action, shown):
    github.repository().commit("A marker message")
    options = {"env": {"GITHUB_API_URL": github.url}, "inputs": {"action": action}}
    code, output = actions.fire("workflow_dispatch", {"DATABASE_URL": database}, **options)
    assert code == 0 and shown in output and "A marker message" not in output, output
    assert not actions.project.query("select * from pg_tables where schemaname in ('public', 'cronload')")


def test_the_following_workflow_loads_and_ends(actions, github, database):
    github.repository(commits=3)
    shutil.copy(ROOT / "examples/ci/follow.yml", actions.project.folder / ".github/workflows")
    (actions.project.folder / ".venv").symlink_to(ROOT / ".tools/workflow-venv")  # the earlier tests installed it
    options = {"env": {"GITHUB_API_URL": github.url}, "variables": {"FOLLOW_FOR": "6s"}, "workflow": "follow.yml"}
    code, output = actions.fire("schedule", {"DATABASE_URL": database}, **options)
    assert code == 0 and actions.project.query("select count(*) from commits") == [(3,)], output


def generated(project):
    project.pipeline("""
        pipeline = Pipeline(schedule="30 2 * * 1-5", timezone="Europe/Oslo")
        rows = pipeline.extract("rows", sources.Files(secret("FEED_URL"), format="csv")).mask("email", "hash")
        rows.load(destinations.Files("lake/it's here", format="csv", commit=True))
        rows.load(destinations.Kafka(env("BROKERS", "x"), topic="t")) >> pipeline.task("t", print, secrets="HOOK")
    """)
    result = project.cli("workflow")
    assert result.code == 0 and "2,000 free minutes" in result.output, result.output
    return project.folder / ".github/workflows/etl.yml"


def test_workflows_pass_actionlint_and_zizmor(project):
    files = [*(ROOT / ".github/workflows").iterdir(), ROOT / "examples/ci/follow.yml", generated(project)]
    audit = [TOOLS / "zizmor", "--offline", ROOT / ".github/dependabot.yml"]
    for command in ([program("actionlint")], audit):
        done = subprocess.run([*command, *files], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_each_step_gets_only_its_own_secrets(project):
    steps = yaml.safe_load(generated(project).read_text())["jobs"]["etl"]["steps"]
    own = {step["name"]: set(step["env"]) & {"FEED_URL", "MASK_KEY", "HOOK"} for step in steps if "env" in step}
    assert own == {"Extract": {"FEED_URL"}, "Transform": {"MASK_KEY"}, "Load": {"HOOK"}, "Commit files": set()}
    assert project.cli("check").code == 0
    project.pipeline("pipeline = Pipeline(schedule='0 9 * * *')\npipeline.task('t', print, secrets='NEW')", "new")
    output = project.cli("check").output
    assert "NEW: ${{ secrets.NEW }}" in output and "does not fire at 0 9 * * *" in output


def test_the_commit_step_pushes_the_files(project, tmp_path):
    script = yaml.safe_load(generated(project).read_text())["jobs"]["etl"]["steps"][-1]["run"]
    git(tmp_path, "init", "--bare", "--initial-branch", "main", "remote")
    git(project.folder, "init", "--initial-branch", "main")
    git(project.folder, "commit", "--allow-empty", "--message", "Start")
    git(project.folder, "remote", "add", "origin", tmp_path / "remote")
    git(project.folder, "push", "--set-upstream", "origin", "main")
    project.write("lake/it's here/part.csv", "id\n1\n")
    for _ in range(2):
        subprocess.run(["bash", "-ec", script], cwd=project.folder, env=project.env, check=True)
    assert git(tmp_path / "remote", "ls-tree", "-r", "--name-only", "main") == "lake/it's here/part.csv\n"


@pytest.mark.parametrize(
    ("file", "schema"), [("gitlab-ci", "gitlab-ci"), ("bitbucket-pipelines", "bitbucket-pipelines")]
)
def test_other_platforms_files_fit_their_schemas(file, schema):
    command = [TOOLS / "check-jsonschema", "--builtin-schema", f"vendor.{schema}", ROOT / f"examples/ci/{file}.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_shipped_workflow_is_the_one_that_cronload_writes(project):
    shutil.copytree(ROOT / "pipelines", project.folder / "pipelines")
    assert project.cli("workflow").code == 0
    assert (project.folder / ".github/workflows/etl.yml").read_text() == (
        ROOT / ".github/workflows/etl.yml"
    ).read_text()
