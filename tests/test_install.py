"""A new user's first minutes: from a clone, a wheel or a git URL to a filled table."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.servers import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]
pytestmark = pytest.mark.slow


def run(*command, cwd, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "VIRTUAL_ENV"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def query(folder, sql):
    with closing(sqlite3.connect(folder / "warehouse.db")) as connection:
        return connection.execute(sql).fetchall()


def python(version):
    for found in (shutil.which(f"python{version}"), *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")):
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    prefix, conda = ROOT / f".tools/python{version}", shutil.which("micromamba") or shutil.which("conda")
    if conda and not prefix.exists():
        run(conda, "create", "-yqp", prefix, "--override-channels", "-c", "conda-forge", f"python={version}", cwd=ROOT)
    return prefix / "bin/python" if prefix.exists() else pytest.skip(f"Python {version} is not installed")


def test_the_readme_command_fills_the_warehouse_from_a_fresh_clone(tmp_path):
    run("git", "clone", ROOT, tmp_path, cwd=ROOT)
    command = re.search(r"```sh\n(python3 -m venv .*)\n", (ROOT / "README.md").read_text())[1]
    run("bash", "-ec", command, cwd=tmp_path)
    assert sorted(sha for (sha,) in query(tmp_path, "select sha from commits")) == sorted(
        run("git", "rev-list", "HEAD", cwd=tmp_path).split()
    )
    assert not re.search(r"\w@\w", str(query(tmp_path, "select * from commits")))
    assert run("git", "status", "--porcelain", cwd=tmp_path) == ""


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_init_then_run_fills_a_table(tmp_path, version, way):
    package, work = f"git+file://{ROOT}", tmp_path / "work"
    if way == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        [package] = tmp_path.glob("*.whl")
    run(*UV, "venv", "--python", python(version), "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env", package, cwd=tmp_path)
    cronload = tmp_path / "env/bin/cronload"
    work.mkdir()
    for command in ("init", "check", "run"):
        run(cronload, command, cwd=work)
    assert query(work, "select days_in_year from planets where rings") == [(10759,)]

    (work / "cronload/stale.py").touch()
    pipeline = (work / "pipelines/planets.py").read_text() + "# mine\n"
    (work / "pipelines/planets.py").write_text(pipeline)
    run(cronload, "init", "--update", cwd=work)
    assert not (work / "cronload/stale.py").exists() and (work / "pipelines/planets.py").read_text() == pipeline
    for stage in ("extract", "transform", "load"):  # on the repository's own copy, as the workflow does
        run(tmp_path / "env/bin/python", f"{stage}.py", cwd=work)
