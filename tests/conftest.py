import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.project import Project
from tests.support.servers import postgres_server

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skipped test is a failure: {report.longrepr}"
    return report


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time at which they were made, and parallel workers must agree on a test's name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def own_machine(monkeypatch):
    """Code that runs inside the test's process sees neither a hosted runner nor the developer's database."""
    for name in ("GITHUB_ACTIONS", "GITLAB_CI", "BITBUCKET_BUILD_NUMBER", "DATABASE_URL", "GITHUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CRONLOAD_RETRY_WAIT", "0.01")


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of a new, empty PostgreSQL database."""
    return postgres.new_database()


@pytest.fixture
def project(tmp_path):
    """A repository with no database set, so it uses SQLite."""
    return Project(tmp_path / "repository")


@pytest.fixture
def pg_project(tmp_path, database):
    return Project(tmp_path / "repository", database)
