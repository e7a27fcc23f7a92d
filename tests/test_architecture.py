"""Imports run one way, and what is heavy is loaded only when there is work for it."""

import ast
import subprocess
import sys
import tomllib

import pytest

from tests.support.feed import feed, feed_pipeline
from tests.support.servers import ROOT

BASE = {"core", "columns", "warehouse"}
PARTS = {"sources", "transforms", "destinations"}
MAY_IMPORT = {
    "core": set(),
    "columns": {"core"},
    "warehouse": {"core", "columns"},
    **dict.fromkeys(PARTS, BASE),
    "pipeline": {"core", "columns", "transforms"},
    "engine": BASE | PARTS | {"pipeline"},
    "report": BASE | {"pipeline"},
    "cli": BASE | PARTS | {"pipeline", "engine", "report"},
}
HEAVY = {"pyarrow", "duckdb", "sqlalchemy", "pandas"}


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        names = [f"{node.module}.{name}" for name in names] if isinstance(node, ast.ImportFrom) else names
        yield from (name.split(".")[1] for name in names if name.startswith("cronload."))


@pytest.mark.parametrize("folder", sorted(MAY_IMPORT))
def test_imports_run_one_way(folder):
    files = list((ROOT / "cronload" / folder).rglob("*.py"))
    allowed = MAY_IMPORT[folder] | {folder}
    assert files
    assert [(file.name, name) for file in files for name in imported_folders(file) if name not in allowed] == []


def test_declaring_any_part_loads_nothing_heavy():
    code = """import sys
from cronload import destinations, sources
[getattr(kind, name) for kind in (sources, destinations) for name in kind._MODULES]
print(*sys.modules)"""
    assert not HEAVY & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_run_that_finds_nothing_new_loads_nothing_heavy(project):
    feed(project, {"id": 1})
    feed_pipeline(project, "rows.filter('id > 0').load(destinations.Database('t', mode='merge', key='id'))")
    assert "| pyarrow" in " ".join(project.run(PYTHONPROFILEIMPORTTIME="1").split())
    loaded = {line.rpartition("|")[2].strip() for line in project.run(PYTHONPROFILEIMPORTTIME="1").splitlines()}
    assert "sqlite3" in loaded and not HEAVY & loaded


def test_every_run_time_package_is_pinned():
    pinned = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all("==" in line for line in pinned)
    assert {name.partition(">")[0].lower() for name in wanted} <= {line.partition("==")[0] for line in pinned}
