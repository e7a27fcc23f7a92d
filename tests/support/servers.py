"""Real servers on loopback, each with a throwaway data folder and a free port."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2
import pytest

ROOT = Path(__file__).parents[2]
PASSWORD = "pg-Marker-7f3a9c"


def program(name):
    """The path of a program that tests/run.py installs. Without it the test is skipped, which fails in CI."""
    folders = [ROOT / ".tools/conda/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
    found = shutil.which(name, path=os.pathsep.join(map(str, folders[1:]))) or shutil.which(name, path=path)
    return found or pytest.skip(f"{name} is not installed; run python3 tests/run.py")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(ready, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := ready()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return result


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def unprivileged():
    """Arguments for subprocess: database servers refuse to run as root."""
    return {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


@contextmanager
def data_folder():
    with tempfile.TemporaryDirectory(prefix="cronload-test-", ignore_cleanup_errors=True) as folder:
        if unprivileged():
            shutil.chown(folder, "nobody")
        yield Path(folder)


@contextmanager
def serving(command, port, **options):
    """Run a server until the block ends, once it listens on `port`."""
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **unprivileged() | options)
    try:
        wait_until(lambda: listening(port) or server.poll() is not None, what=str(command[0]))
        assert server.poll() is None, f"{command[0]} stopped at once"
        yield server
    finally:
        server.kill()
        server.wait()


def query(url, sql, *params):
    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(sql, params or None)
        return cursor.fetchall() if cursor.description else None


class Postgres:
    def __init__(self, folder, settings):
        self.folder, self.settings, self.port = folder, settings, free_port()

    def url(self, database="postgres"):
        return f"postgresql://loader:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        query(self.url(), f"create database {name}")
        return self.url(name)

    def control(self, action, mode="immediate"):
        """start, stop or restart. An immediate stop is a crash."""
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} {self.settings}"
        arguments = ["-D", self.folder / "data", "-l", self.folder / "log", "-w", "-m", mode, "-o", options]
        subprocess.run([program("pg_ctl"), action, *arguments], check=True, capture_output=True, **unprivileged())


@contextmanager
def postgres_server(settings="-c fsync=off -c timezone=Pacific/Auckland"):
    """The default zone is far from UTC, so that a test notices a zone that was invented or dropped."""
    with data_folder() as folder:
        (folder / "password").write_text(PASSWORD)
        options = ["-U", "loader", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        command = [program("initdb"), folder / "data", *options, "--pwfile", folder / "password"]
        subprocess.run(command, check=True, capture_output=True, **unprivileged())
        server = Postgres(folder, settings)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")
