import pytest

from tests.support.kafka import kafka_cluster
from tests.support.s3 import s3_server


@pytest.fixture(scope="session")
def s3_once():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(s3_once, monkeypatch):
    for name, value in s3_once.env.items():
        monkeypatch.setenv(name, value)
    return s3_once


@pytest.fixture(scope="session")
def kafka():
    with kafka_cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """So that the default database is a new SQLite file."""
    monkeypatch.chdir(tmp_path)
