"""Runs that go wrong on purpose. Each fault returns whether it struck, as one that comes after the end does not."""

import os
import resource
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

import psycopg2

from tests.faults.model import Model, comparable

STAGES = ("extract.py", "transform.py", "load.py")


class Injector:
    def __init__(self, project, scene, chance):
        self.project, self.scene, self.chance = project, scene, chance
        self.model, self.day, self.struck = Model(project.folder / "source.db", chance), date(2020, 1, 1), Counter()
        self.seconds = 1.0  # of the last clean run
        project.env |= scene.env
        project.pipeline(scene.pipeline)
        self.faults = [self.kill_run, self.kill_run, self.kill_stage, self.kill_worker, self.overlap, self.fill_disk]
        self.faults += [self.cut_at_commit] * 2 * bool(scene.relay) + [self.restart_server] * bool(scene.server)

    def run(self, faults, between_checks=5):
        """The first faults strike a run into empty destinations."""
        while (done := self.struck.total()) < faults:
            for number in range(done, min(done + between_checks, faults)):
                self.model.change(self.chance.choice([2, 20, 60]))
                fault = self.faults[(number + self.day.toordinal()) % len(self.faults)]
                self.struck[fault.__name__] += bool(fault())
            self.check()
        return self.struck

    def check(self):
        started = time.monotonic()
        self.project.run("--at", str(self.day))
        self.seconds = time.monotonic() - started
        self.model.settle()
        self.day += timedelta(days=1)
        for mode, rows in self.scene.read().items():
            found = sorted(set(comparable(rows))) if mode.startswith("send") else comparable(rows)
            assert found == self.model.expected(mode), f"{mode} differs from the model after {self.struck}"
        assert not list(self.project.folder.glob(".cronload/run-*"))

    def start(self, command="run"):
        return self.project.start(command, "--at", str(self.day))

    def wait(self, process, seconds=300):
        """Whether it is still running after so long."""
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            assert seconds < 300, "the run hangs"
            return True
        assert "Traceback" not in output, output
        return False

    def kill_after(self, process, seconds):
        if running := self.wait(process, self.chance.uniform(0.05, seconds)):
            process.kill()
            self.wait(process)
        return running

    def kill_run(self):
        return self.kill_after(self.start(), self.seconds)

    def kill_stage(self):
        victim, struck = self.chance.choice(STAGES), False
        for stage in STAGES:  # the later ones run all the same, as in the workflow
            process = self.start(stage)
            struck |= self.kill_after(process, self.seconds / 2) if stage == victim else self.wait(process)
        return struck

    def kill_worker(self):
        process, struck = self.start(), False
        if self.wait(process, self.chance.uniform(0.2, 1) * self.seconds):
            with suppress(OSError, IndexError):
                workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                os.kill(int(self.chance.choice(workers)), signal.SIGKILL)
                struck = True
            self.wait(process)
        return struck

    def overlap(self):
        first = self.start()
        if running := self.wait(first, self.chance.uniform(0.01, self.seconds / 3)):
            self.wait(self.start())
            self.wait(first)
        return running

    def fill_disk(self):
        """A limit on the size of files stands in for a full disk: a write past it fails half-way."""
        process, size = self.start(), int(10 ** self.chance.uniform(3, 5.5))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))
        self.wait(process)
        return process.returncode != 0

    def cut_at_commit(self):
        self.scene.relay.cut(self.chance.randrange(6), deliver=self.chance.random() < 0.5)
        self.wait(self.start())
        self.scene.relay.commits_left = None
        return self.scene.relay.has_cut

    def restart_server(self):
        """A crash of PostgreSQL while a COPY is under way, or its transaction is still open."""
        process, server = self.start(), self.scene.server
        copying = "select 1 from pg_stat_activity where query ilike 'copy%' and xact_start is not null"
        with closing(psycopg2.connect(server.url())) as connection, connection.cursor() as cursor:
            connection.autocommit = True
            while process.poll() is None and not (cursor.execute(copying) or cursor.fetchall()):
                time.sleep(0.001)
        if struck := process.poll() is None:
            server.control("restart")
        self.wait(process)
        return struck
