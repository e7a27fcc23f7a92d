"""A real MariaDB server on loopback."""

import subprocess
import uuid
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

import pymysql

from tests.support.servers import data_folder, free_port, program, serving, unprivileged, wait_until

PASSWORD = "my-Marker-52c1e8"


def connect(url, **options):
    parts = urlsplit(url)
    sign_in = {"user": unquote(parts.username), "password": unquote(parts.password), "ssl_disabled": True}
    return pymysql.connect(host=parts.hostname, port=parts.port, database=parts.path[1:] or None, **sign_in | options)


def query(url, sql, *params):
    with closing(connect(url, autocommit=True, local_infile=True)) as connection, connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return list(cursor.fetchall()) if cursor.description else None


class MariaDB:
    def __init__(self, port):
        self.port = port

    def url(self, database=""):
        return f"mysql://loader:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        query(self.url(), f"create database {name} character set utf8mb4")
        return self.url(name)

    def is_ready(self):
        try:
            return query(self.url(), "select 1")
        except pymysql.OperationalError:
            return False


@contextmanager
def mariadb_server(settings="--innodb-flush-log-at-trx-commit=0 --default-time-zone=+13:00"):
    """The default zone is far from UTC, so that a test notices a zone that was invented or dropped."""
    with data_folder() as folder:
        # A server that starts deletes the temporary tables in its tmpdir, also those of another server.
        common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}", "--innodb-log-file-size=32M"]
        install = [program("mariadb-install-db"), *common, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True, **unprivileged())
        (folder / "users.sql").write_text(
            f"create user loader@'%' identified by '{PASSWORD}';\ngrant all on *.* to loader@'%' with grant option;\n"
        )
        server = MariaDB(free_port())
        places = [f"--port={server.port}", f"--socket={folder / 'socket'}", f"--init-file={folder / 'users.sql'}"]
        command = [program("mariadbd"), *common, *places, "--bind-address=127.0.0.1", "--skip-name-resolve"]
        with serving([*command, *settings.split()], server.port):
            wait_until(server.is_ready, what="MariaDB")
            yield server
