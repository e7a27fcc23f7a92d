import sys

import pytest

from cronload.core.errors import CronloadError
from cronload.core.secrets import redact
from cronload.warehouse import credentials
from tests.support.servers import query


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_KEY", "a-long-enough-Key-1")


def test_the_latest_value_comes_back_and_is_stored_encrypted(database, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database)
    assert credentials.load("main", "token") is None
    for value in ("first-Marker", "second-Marker"):
        credentials.save("main", "token", value)
    assert (credentials.load("main", "token"), credentials.load("other", "token")) == ("second-Marker", None)
    [row] = map(str, query(database, "select * from cronload.credentials"))
    assert redact(row) == row
    assert redact("second-Marker") == "***"


def test_a_starred_name_is_every_pipelines():
    credentials.save("main", "*token", "shared-Marker")
    assert credentials.load("renamed", "*token") == "shared-Marker"


@pytest.mark.parametrize(
    ("key", "message"), [("", "STATE_KEY is not set"), ("short", "too short"), ("another-Key-long-enough", "former")]
)
def test_load_fails_without_the_right_key(monkeypatch, key, message):
    credentials.save("main", "token", "some-Marker")
    monkeypatch.setenv("STATE_KEY", key)
    with pytest.raises(CronloadError, match=message):
        credentials.load("main", "token")


def test_load_fails_without_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.ciphers.aead", None)
    with pytest.raises(CronloadError, match="`cryptography` to pipelines/requirements"):
        credentials.load("main", "token")
