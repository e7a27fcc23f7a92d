import pytest

from cronload.report import alerts, publish
from tests.support.smtp import smtp_server


@pytest.fixture(autouse=True)
def no_real_channels(monkeypatch, tmp_path):
    for name in (*alerts.SETTINGS, "GITHUB_STEP_SUMMARY", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(publish, "_told_here", {})
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def inbox(monkeypatch):
    with smtp_server() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
