"""Order, retries, timeouts and isolation of tasks."""

import os
import signal
import textwrap

import pytest

from tests.support.servers import wait_until
from tests.support.web import Response, serve

NOTE = """
import os, pathlib, time
def note(name):
    def task():
        with open("order.log", "a") as log:
            print(name, file=log)
    return task
def step(name, **options):
    return pipeline.task(name, note(name), **options)
"""


def graph(project, body, name="main"):
    project.pipeline(NOTE + textwrap.dedent(body), name)


def order(project):
    return (project.folder / "order.log").read_text().split()


def test_independent_tasks_run_at_once(project):
    graph(
        project,
        """
        def meet(mine, other):
            pathlib.Path(mine).touch()
            while not os.path.exists(other):
                time.sleep(0.01)
        both = [pipeline.task(a, lambda a=a, b=b: meet(a, b), timeout="20s") for a, b in ("xy", "yx")]
        step("first") >> both >> step("last")
    """,
    )
    project.run()
    assert order(project) == ["first", "last"]


@pytest.mark.parametrize("how", ["run", "stages"])
def test_a_failure_stops_only_what_depends_on_it(project, how):
    graph(
        project,
        """
        bad = pipeline.task("bad", lambda: 1 / 0)
        bad >> step("blocked") >> step("blocked-too")
        bad >> step("on-failure", when="failure")
        step("fine") >> step("unneeded", when="failure")
        step("tidy", when="always")
    """,
    )
    result = project.cli("run") if how == "run" else project.stages()
    assert result.code and "pipelines/main.py:13" in result.output and "division by zero" in result.output
    assert sorted(order(project)) == ["fine", "on-failure", "tidy"]


def test_a_branch_is_all_that_leads_to_it_alone(project):
    graph(
        project,
        """
        shared, left, right = step("shared"), step("left"), step("right")
        shared >> [step("left-only") >> left, right]
        left >> step("after-left")
        pipeline.choose(lambda: "b", a=left, b=right) >> step("join")
    """,
    )
    project.run()
    assert order(project) == ["shared", "right", "join"]


def test_a_task_is_retried_and_a_timeout_stops_its_programs(project):
    graph(
        project,
        """
        def flaky():
            note("try")()
            assert len(open("order.log").readlines()) == 3
        pipeline.task("flaky", flaky, retries=2)
        pipeline.command("slow", ["sh", "-c", "sleep 600 & echo $! > pid; wait"], timeout="0.5s")
    """,
    )
    output = project.fails()
    assert order(project) == ["try"] * 3
    assert "ok      main / flaky" in output and "timeout of 0.5 s" in output
    status = f"/proc/{(project.folder / 'pid').read_text().strip()}/cmdline"
    wait_until(lambda: not os.path.exists(status) or not os.stat(status) or not open(status).read(), 5)  # noqa: SIM115


def test_a_crash_fails_one_job(project):
    graph(project, "pipeline.task('crash', lambda: os._exit(3))\nstep('fine')")
    assert "exit code 3" in project.fails(CRONLOAD_WORKERS="1")
    assert order(project) == ["fine"]


def test_waits_hold_no_worker(project):
    with serve(lambda request: Response(status=200 if (project.folder / "order.log").exists() else 404)) as server:
        graph(
            project,
            f"""
            conditions = ["order.*", "{server.url}/ready", "select 1", lambda: os.path.exists("order.log")]
            waits = [pipeline.wait_for(f"wait {{n}}", what, every="20ms") for n, what in enumerate(conditions)]
            waits >> step("after")
            step("before")
            pipeline.wait_for("never", "nothing.txt", every="20ms", timeout="100ms")
        """,
        )
        assert "did not come within 100ms" in project.fails(CRONLOAD_WORKERS="1")
    assert order(project) == ["before", "after"]


def test_tasks_and_commands_see_only_their_own_secrets_and_print_none(project):
    graph(
        project,
        """
        pipeline.task("task", lambda: print(os.environ.get("MINE"), os.environ.get("OTHER")), secrets=["MINE"])
        pipeline.command("command", ["sh", "-c", "echo $MINE ${OTHER:-None} $0", "::error::$(x)"], secrets=["MINE"])
    """,
    )
    output = project.run(MINE="marker-mine-1", OTHER="marker-other-2")
    assert "task | *** None" in output and "command | *** None ::error::$(x)" in output and "marker" not in output


@pytest.mark.parametrize("how", ["run", "stages"])
def test_pipelines_follow_each_other(project, how):
    graph(project, "pipeline.task('wait', lambda: time.sleep(0.2)) >> step('first')", "z")
    graph(project, "pipeline = Pipeline(after='z')\nstep('second')", "a")
    graph(project, "pipeline.task('bad', lambda: 1 / 0)", "bad")
    graph(project, "pipeline = Pipeline(after=['bad'])\nstep('never')", "blocked")
    result = project.cli("run") if how == "run" else project.stages()
    assert result.code and order(project) == ["first", "second"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_no_data(project, how):
    project.write("data.csv", "id\nmarker\n")
    graph(
        project,
        """
        def stay():
            pathlib.Path("pid.new").write_text(str(os.getpid()))
            os.rename("pid.new", "pid")
            time.sleep(600)
        pipeline.extract("data", sources.Files("data.csv")) >> pipeline.task("stay", stay)
    """,
    )
    with project.start("run") as run:
        wait_until((project.folder / "pid").exists)
        assert (project.folder / ".cronload").stat().st_mode & 0o777 == 0o700
        run.send_signal(how)
        run.communicate(timeout=20)  # which ends only when the workers have let go of the pipe too
    assert run.returncode
    if how == signal.SIGKILL:
        graph(project, "step('next')")
        project.run()
    assert [path.name for path in (project.folder / ".cronload").iterdir()] == [".gitignore"]


def test_plugins_come_from_a_folder_or_an_entry_point(project):
    project.write("site/extra-1.0.dist-info/METADATA", "Name: extra\nVersion: 1.0\n")
    project.write("site/extra-1.0.dist-info/entry_points.txt", "[cronload]\nextra = extra\n")
    project.write(
        "site/extra.py",
        """
        from cronload import plugin

        @plugin("verb")
        def doubled(table, column):
            return table.map(lambda row: row | {column: row[column] * 2})
    """,
    )
    project.write(
        "plugins/mine.py",
        """
        from dataclasses import dataclass
        from cronload import destinations, plugin
        from cronload.core.contracts import Source

        @plugin("source")
        @dataclass
        class Count(Source):
            to: int
            def read(self, context):
                yield [{"n": n} for n in range(1, self.to + 1)]

        @plugin("destination")
        def Table(name):
            return destinations.Database(name, mode="replace")

        @plugin("hook")
        def before_run(run):
            print("before", run.pipeline)

        @plugin("hook")
        def after_run(outcome):
            print("after", outcome.status, outcome.written)
    """,
    )
    project.pipeline("pipeline.extract('n', sources.Count(2)).doubled('n').load(destinations.Table('t'))")
    output = project.run(PYTHONPATH=str(project.folder / "site"))
    assert project.query("select n from t") == [(2,), (4,)]
    assert "before main" in output and "after ok 2" in output


def test_a_worker_is_replaced_after_a_thousand_jobs(project):
    project.pipeline(
        """
        import os
        def note():
            with open("pids", "a") as file:
                print(os.getpid(), file=file)
        for number in range(1100):
            pipeline.task(f"t{number}", note)
        """
    )
    project.run(CRONLOAD_WORKERS="1")
    pids = (project.folder / "pids").read_text().split()
    assert len(pids) == 1100 and len(set(pids)) == 2
