"""A user's repository in a temporary folder, driven through the real command line."""

import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from dataclasses import dataclass

from tests.support import servers

HEADER = "from cronload import Pipeline, destinations, env, secret, sources\n"


@dataclass
class Result:
    code: int
    output: str  # stdout and stderr together


class Project:
    def __init__(self, folder, database=None):
        self.folder, self.database = folder, database
        folder.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TZ": "America/Denver", "LANG": "C.UTF-8"}
        self.env |= {"CRONLOAD_RETRY_WAIT": "0.01"} | ({"DATABASE_URL": database} if database else {})

    def write(self, path, content):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return file

    def pipeline(self, body, name="main"):
        """Write pipelines/NAME.py. The imports are added, and `pipeline = Pipeline()` unless the body makes its own."""
        body = textwrap.dedent(body)
        return self.write(f"pipelines/{name}.py", HEADER + "pipeline = Pipeline()\n" * ("Pipeline(" not in body) + body)

    def start(self, *arguments, **env):
        """Start `cronload ARGUMENTS`, or a stage script if the first argument is one."""
        script = arguments[0].endswith(".py")
        command = [str(servers.ROOT / arguments[0]), *arguments[1:]] if script else ["-m", "cronload", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        return subprocess.Popen([sys.executable, *command], cwd=self.folder, env=self.env | env, text=True, **pipes)

    def cli(self, *arguments, **env):
        with self.start(*arguments, **env) as process:
            try:
                output, _ = process.communicate(timeout=300)
            finally:
                process.kill()
        assert "Traceback (most recent call last)" not in output, output
        return Result(process.returncode, output)

    def run(self, *arguments, **env):
        """A `cronload run` that must succeed. Returns what it printed."""
        result = self.cli("run", *arguments, **env)
        assert result.code == 0, result.output
        return result.output

    def fails(self, *arguments, **env):
        """A `cronload run` that must fail. Returns what it printed."""
        result = self.cli("run", *arguments, **env)
        assert result.code != 0, result.output
        return result.output

    def stages(self, *arguments, **env):
        """The three scripts, each run whatever the one before did, as in the workflow."""
        results = [self.cli(f"{stage}.py", *arguments, **env) for stage in ("extract", "transform", "load")]
        return Result(max(result.code for result in results), "".join(result.output for result in results))

    def query(self, sql):
        if self.database:
            return servers.query(self.database, sql)
        with closing(sqlite3.connect(self.folder / "warehouse.db", isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()
