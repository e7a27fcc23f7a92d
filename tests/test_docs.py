"""The manual's examples work, and it names every command and setting.

Every Python block is checked here. The pages on connectors are run by those connectors' own tests.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest

from cronload.cli.main import cronload
from tests.support.servers import ROOT, program
from tests.support.web import serve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


@pytest.fixture
def repository(project):
    shutil.copytree(ROOT / "examples", project.folder / "examples")
    return project


def test_every_python_block_is_a_sound_pipeline(repository):
    for name, text in re.findall(
        r"(?s)`(connections/\w+\.yaml)`:\n\n```yaml\n(.*?)```", (ROOT / "docs/airbyte.md").read_text()
    ):
        repository.write(name, text)
    for page in PAGES:
        for number, block in enumerate(blocks(page, "python")):
            repository.pipeline(block, f"{page.stem}-{number}")
    result = repository.cli("check")
    assert result.code == 0 and result.output.count("\nok") > 30, result.output


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], page.name


def test_every_command_option_and_setting_is_documented():
    text = (ROOT / "docs/commands.md").read_text()
    context = click.Context(cronload)
    assert all(f"`cronload {name}" in text for name in cronload.list_commands(context))
    options = [option for option in cronload.get_command(context, "run").params if isinstance(option, click.Option)]
    assert all(f"`{option.opts[0]}`" in text and option.help for option in options)
    source = "".join(file.read_text() for file in (ROOT / "cronload").rglob("*.py"))
    read = set(re.findall(r'(?:setting\(|envvar=)"(CRONLOAD_\w+)"', source)) - {"CRONLOAD_STAGE"}
    assert [name for name in read if name not in text] == []


@pytest.mark.slow
def test_the_examples_of_pipelines_plugins_and_copy_run(repository):
    program("Rscript")
    for number, block in enumerate(blocks("docs/pipelines.md", "python") + blocks("docs/plugins.md", "python")):
        repository.pipeline(block, f"example_{number}")
    output = repository.run()
    assert "Exported" in output and "example_2 ok 5" in output
    assert repository.query("select count(*) from totals") == [(2,)]
    for command in blocks("docs/commands.md", "sh")[0].splitlines():
        assert repository.cli(*command.split()[1:]).code == 0
    assert (repository.folder / "orders.parquet").exists()


@pytest.mark.slow
def test_the_recipes_run(repository):
    """But for the last two, which are examples/live_commits.py and examples/dbt_after_load.py in short."""
    for number, block in enumerate(blocks("docs/recipes.md", "python")[:-2]):
        repository.pipeline(block, f"recipe_{number}")
    with closing(sqlite3.connect(repository.folder / "app.db")) as app:
        for table in ("customers", "invoices"):
            app.executescript(
                f"create table {table} (id integer primary key, updated_at); insert into {table} values (1, 5)"
            )
    ticket = {"id": 1, "updated_at": "2020-01-01T00:00:00Z", "from": "a@example.com"}
    replies = {"/tickets": {"tickets": [ticket], "next_page": None}, "/sheet": "Team,Budget\nData,10\n,20\n"}
    with serve(lambda request: replies[request.path]) as web:
        secrets = {"HELPDESK_URL": web.url, "HELPDESK_TOKEN": "a-token", "SHEET_URL": f"{web.url}/sheet"}
        repository.run(**secrets, APP_URL="sqlite:///app.db")
    tables = ("totals", "tickets", "budget", "budget_rejects", "app.invoices")
    assert [len(repository.query(f'select * from "{table}"')) for table in tables] == [2, 1, 1, 1, 1]


@pytest.mark.slow
def test_the_tutorial_word_for_word(tmp_path):
    env = {name: value for name, value in os.environ.items() if name == "HOME" or name.startswith(("PIP_", "SSL_"))}
    env |= {"PATH": f"{Path(sys._base_executable).parent}:{os.environ['PATH']}", "CRONLOAD": str(ROOT)}
    text, output = (ROOT / "docs/tutorial.md").read_text(), ""
    for name, language, body in re.findall(r"(?ms)(?:^Save this as `(.+?)`[^`]*)?^```(\w+)\n(.*?)^```", text):
        if name:
            (tmp_path / name).write_text(body)
        elif language == "sh":
            script = f"test ! -d .venv || . .venv/bin/activate\n{body}"
            done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            output = done.stdout
        else:
            assert all(line in output for line in body.splitlines()), output
    tracked = subprocess.check_output(["git", "ls-files"], cwd=tmp_path, text=True).split()
    assert "pipelines/orders.py" in tracked and not {".env", "warehouse.db"} & set(tracked)
