import json

import pytest

from cronload.core.contracts import Checkpoint, Traits
from cronload.sources.singer import Singer
from tests.sources.connectors.stubs import Stub, failure, read, together


def stream(name, **known):
    known = {"table-key-properties": ["id"], "valid-replication-keys": ["n"]} | known
    metadata = [{"breadcrumb": [], "metadata": known}, {"breadcrumb": ["properties", "id"], "metadata": {}}]
    return {"tap_stream_id": f"db-{name}", "stream": name, "schema": {}, "metadata": metadata}


def record(name, **data):
    return {"type": "record", "stream": name, "record": data}


def state(**bookmarks):
    return {"type": "STATE", "value": {"bookmarks": bookmarks}}


def marks(call, name):
    return {entry["stream"]: [item["metadata"].get(name) for item in entry["metadata"]] for entry in call["streams"]}


@pytest.fixture
def tap(tmp_path):
    tap = Stub(tmp_path, Singer)
    catalog = {"streams": [stream("a"), stream("b"), stream("c", **{"forced-replication-method": "FULL_TABLE"})]}
    tap.answer(spec=[["exit", 2]], discover=["A banner", json.dumps(catalog, indent=2)])
    return tap


def test_selected_streams_share_a_read_and_get_the_whole_state_back(tap):
    tap.plays(record("a", id=1), record("db-b", id=2), state(a={"n": 1}), state(a={"n": 1}, b={"n": 2}))
    sources = [tap.source("a"), tap.source("db-b")]
    results = together(sources)
    assert [result.ids for result in results] == [[1], [2]]
    together(sources, [result.state for result in results])
    _, second = tap.calls()
    assert second["state"] == {"bookmarks": {"a": {"n": 1}, "b": {"n": 2}}}
    assert second["config"] == {"disable_collection": True}
    assert marks(second["catalog"], "selected") == {"a": [True, True], "b": [True, True], "c": [False, False]}
    assert marks(second["catalog"], "replication-key")["a"] == ["n", None]


def test_a_full_table_keeps_no_state(tap):
    tap.plays(record("c", id=1), state(c={"version": 1}))
    assert read(tap.source("c")).checkpoints == [Checkpoint(None)]


def test_a_schema_message_gives_types_and_deletions(tap):
    schema = {"properties": {"code": {"type": "string"}, "_sdc_deleted_at": {}}}
    tap.plays({"type": "SCHEMA", "stream": "a", "schema": schema}, record("a", id=1, code="2030-01-01"))
    result = read(tap.source(log_based=True))
    assert result.traits == Traits(("id",), None, "_sdc_deleted_at")
    assert result.typed()[0]["code"] == "text"
    assert marks(tap.calls()[0]["catalog"], "replication-method")["a"][0] == "LOG_BASED"


def test_progress_that_cannot_be_resumed_is_no_checkpoint(tap):
    tap.plays(record("a", id=1), state(a={"progress_markers": {"replication_key_value": 1}}))
    assert [checkpoint.more for checkpoint in read(tap.source()).checkpoints] == [False]


def test_a_token_written_to_the_config_file_is_stored(tap, monkeypatch):
    monkeypatch.setenv("STATE_KEY", "a key")
    tap.configure("{refresh_token: first}")
    tap.plays(["rewrite", {"refresh_token": "second"}], ["exit", 1])
    vault = {}
    for _ in range(2):
        failure(tap.source(), vault=vault)
    assert [call["config"]["refresh_token"] for call in tap.calls()] == ["first", "second"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "catalog_flag: --properties"),
        ([record("unheard-of", id=1), state()], "said nothing of 'db-a'"),
        ([{"type": "BATCH", "stream": "a", "manifest": []}], "batch_config"),
        ([record("a", id=1), ["stderr", "CRITICAL bad row Marker"], ["exit", 1]], "exit code 1"),
    ],
)
def test_lost_rows_are_never_a_success(tap, steps, message):
    tap.plays(*steps)
    failed = failure(tap.source())
    assert message in str(failed) and "Marker" not in str(failed)


def test_an_old_tap_gets_its_catalog_as_properties(tap):
    tap.configure(more="catalog_flag: --properties")
    tap.plays(record("a", id=1))
    read(tap.source())
    assert marks(tap.calls()[0]["properties"], "selected")["a"] == [True, True]
