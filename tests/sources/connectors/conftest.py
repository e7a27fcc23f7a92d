import pytest

from tests.sources.connectors.stubs import Stub


@pytest.fixture
def stub(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_KEY", raising=False)
    return Stub(tmp_path / "stub")
