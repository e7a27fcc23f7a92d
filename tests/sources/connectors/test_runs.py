"""Stub connectors through `cronload run`."""

import pytest

from tests.sources.connectors.stubs import control, error, record, state, stream
from tests.support.servers import wait_until


def merging(project, stub, names="a", verbs="", mode="merge"):
    project.pipeline(f"""
        for name in {names!r}:
            rows = pipeline.extract(name, sources.Airbyte({str(stub.connection)!r}, name)){verbs}
            rows.load(destinations.Database(name, mode={mode!r}))
    """)


def test_rows_and_state_are_stored_together_or_not_at_all(project, stub):
    merging(project, stub, "ab", mode="append")
    start = [record("a", id=1, n=1), record("a", id=2, n=2), state("a", n=2), record("b", id=1, n=1)]
    stub.plays(*start, ["exit", 1])
    assert "exit code 1" in project.fails()
    stub.plays(*start)
    project.run()
    stub.plays(record("a", id=2, n=2), record("a", id=3, n=2), record("b", id=1, n=1))
    project.run()
    assert [call.get("state") for call in stub.calls()] == [None, None, [state("a", n=2)["state"]]]
    assert project.query("select id from a union all select -id from b order by 1") == [(-1,), (1,), (2,), (3,)]


@pytest.mark.slow
def test_a_deletion_removes_its_key(pg_project, stub):
    stub.offer(stream("a", {"_ab_cdc_deleted_at": {"type": "string"}}, default_cursor_field=["_ab_cdc_lsn"]))
    merging(pg_project, stub)

    def change(id, lsn, deleted=None):
        return record("a", id=id, _ab_cdc_lsn=lsn, _ab_cdc_deleted_at=deleted)

    stub.plays(change(1, 1), change(2, 2), state("a", lsn=2))
    pg_project.run()
    stub.plays(change(1, 3, "2030-01-01"), change(2, 4, "2030-01-01"), change(2, 5), state("a", lsn=5))
    pg_project.run()
    assert pg_project.query("select id, _ab_cdc_lsn from a") == [(2, 5)]


@pytest.mark.slow
def test_a_backfill_goes_on_where_the_budget_ended_it(project, stub):
    merging(project, stub, mode="append")
    stub.plays(record("a", id=1, n=1), state("a", n=1), record("a", id=2, n=2), ["sleep", 60])
    assert "stopped at a checkpoint" in project.run("--budget", "1s")
    assert project.query("select id from a") == [(1,)]
    stub.plays(record("a", id=2, n=2), state("a", n=2))
    project.run()
    assert stub.calls()[-1]["state"] == [state("a", n=1)["state"]]
    assert project.query("select id from a order by id") == [(1,), (2,)]


@pytest.mark.slow
def test_a_rotated_token_is_kept_encrypted_through_a_failed_run(project, stub):
    merging(project, stub)
    project.env |= {"STATE_KEY": "a long key for the tests alone", "REFRESH": "Marker-first"}
    stub.configure('{refresh_token: "${REFRESH}"}')
    stub.plays(control(refresh_token="Marker-second"), error("Marker-second was refused"), ["exit", 1])
    assert "Marker" not in project.fails()
    stub.plays()
    project.run()
    assert stub.calls()[-1]["config"] == {"refresh_token": "Marker-second"}
    assert b"Marker" not in (project.folder / "warehouse.db").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("owner", [{"type": "object", "properties": {"phone": {"type": "string"}}}, {"type": "object"}])
def test_dropped_and_masked_fields_reach_nothing(project, stub, owner):
    stub.offer(stream("a", {"owner": owner}))
    merging(project, stub, verbs='.drop("email").mask("owner.phone", "redact").check("n > 0")')
    personal = {"email": "Marker@people.example", "owner": {"phone": "Marker-555"}}
    log = {"type": "LOG", "log": {"level": "INFO", "message": f"Read {personal}"}}
    outputs = []
    for ending in ([error(f"Could not read {personal}")], [record("a", id=2, n=0, **personal)], []):
        stub.plays(record("a", id=1, n=1, **personal), log, ["stderr", str(personal)], *ending)
        outputs.append(project.cli("run", CI="true").output)
    assert project.query("select id from a") == [(1,)]
    assert "Marker" not in "".join(outputs)
    assert not any(b"Marker" in file.read_bytes() for file in project.folder.rglob("*") if file.is_file())


@pytest.mark.slow
@pytest.mark.parametrize(("column", "message"), [("id", "the same key"), ("n", "its value would be stored")])
def test_masks_are_checked_against_the_key_and_cursor_that_the_connector_names(project, stub, column, message):
    merging(project, stub, verbs=f'.mask("{column}", "redact")')
    stub.plays(record("a", id="x", n="Marker"), record("a", id="y", n="Marker"), state("a", n="Marker"))
    assert message in project.fails()
    assert b"Marker" not in (project.folder / "warehouse.db").read_bytes()


@pytest.mark.slow
def test_a_followed_connector_is_asked_for_its_catalog_once_per_worker(project, stub):
    merging(project, stub, mode="append")
    stub.plays(record("a", id=1, n=1), state("a", n=1))
    with project.start("run", "--follow", "--every", "0.05s") as follower:
        try:
            wait_until(lambda: stub.script.with_suffix(".json.calls").exists() and len(stub.calls()) >= 10)
        finally:
            follower.terminate()
    assert len(stub.calls("discover")) <= 4
    assert project.query("select id from a") == [(1,)]


@pytest.mark.slow
def test_append_keeps_a_changed_row_of_a_stream_with_no_cursor(project, stub):
    stub.offer(stream("a", supported_sync_modes=["full_refresh"], default_cursor_field=None))
    merging(project, stub, mode="append")
    for value in (1, 2):
        stub.plays(record("a", id=1, v=value))
        project.run()
    assert project.query("select v from a order by v") == [(1,), (2,)]
