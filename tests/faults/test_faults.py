"""After any fault and one more run, every destination equals a model of the source."""

import json
import random
import time

import pytest

from tests.faults import scenes
from tests.faults.injector import Injector
from tests.support.feed import feed, feed_pipeline
from tests.support.kafka import kafka_cluster
from tests.support.servers import wait_until

# Faults in the long form, 1,000 in all.
LONG = {
    "duck": 50,
    "s3": 50,
    "mysql": 100,
    "streams": 100,
    "postgres": 300,
    "redshift": 50,
    "files": 200,
    "sqlite": 150,
}


def inject(project, name, faults, seed):
    with getattr(scenes, name)(project.folder) as scene:
        struck = Injector(project, scene, random.Random(seed)).run(faults)
    print(f"\n{name}: {struck.total()} faults: {dict(struck)}")
    return struck.total()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "faults"), [("postgres", 10), ("sqlite", 5), ("files", 5), ("streams", 5)])
def test_some_faults(project, name, faults):
    assert inject(project, name, faults, seed=1) == faults


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "part"), [(name, part) for name, faults in LONG.items() for part in range(faults // 50)]
)
def test_fifty_faults(project, name, part):
    assert inject(project, name, 50, seed=f"{name} {part}") == 50


@pytest.mark.slow
def test_the_suite_notices_a_cursor_that_is_committed_before_its_rows(project):
    project.write(
        "plugins/wrong_order.py",
        """
        import os, signal
        from cronload.warehouse import cursors
        from cronload.warehouse.writer import TableWriter

        commit = TableWriter.commit

        def cursor_first(self, cursor):
            if os.path.exists("die") and "t_append" in self.load.name:
                self.close()
                cursors.save(self.db, self.load.run.pipeline, self.load.name, self.expected, cursor)
                os.remove("die")
                os.kill(os.getppid(), signal.SIGKILL)
            commit(self, cursor)

        TableWriter.commit = cursor_first
        """,
    )
    with scenes.sqlite(project.folder) as scene:
        injector = Injector(project, scene, random.Random(1))
        injector.model.change(20)
        injector.check()
        for _ in range(20):  # well past the look-back, which would otherwise mend the loss
            injector.model.change(2)
        project.write("die", "")
        injector.wait(injector.start())
        with pytest.raises(AssertionError, match="append differs from the model"):
            injector.check()


@pytest.mark.slow
def test_a_followed_stream_that_is_killed_twenty_times(pg_project):
    project, chance, count = pg_project, random.Random(2), 0
    with kafka_cluster() as cluster:
        feed(project)
        feed_pipeline(
            project,
            f"""
            rows.load(destinations.Database("t", mode="append"))
            rows.load(destinations.Files("out", format="jsonl"))
            rows.load(destinations.Kafka("{cluster.brokers}", topic="t", key="id"))
            """,
        )
        for number in range(20):
            (project.folder / "reads.log").unlink(missing_ok=True)
            with project.start("run", "--follow", "--every", "10ms") as run:
                wait_until((log := project.folder / "reads.log").exists)
                if number % 4 == 3:  # however slow the machine, some runs live to load all that there is
                    wait_until(lambda log=log, end=str(count): log.read_text().split()[-3:] == [end] * 3)
                for _ in range(chance.randrange(1, 60)):
                    feed(project, {"id": count})
                    count += 1
                    time.sleep(0.02)
                run.kill()
                run.communicate()
        assert project.query("select count(*) from t")[0][0] > 0  # the killed runs did load
        project.run()
        assert {json.loads(message.value())["id"] for message in cluster.read("t")} == set(range(count))
    lines = [line for file in project.folder.glob("out/*.jsonl") for line in file.read_text().splitlines()]
    assert sorted(json.loads(line)["id"] for line in lines) == list(range(count))
    assert project.query("select id from t order by id") == [(number,) for number in range(count)]
