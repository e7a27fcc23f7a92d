import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from cronload.core.contracts import Checkpoint, Traits
from cronload.core.errors import CronloadError, OutOfTime, Transient
from cronload.sources.connectors import process, session
from tests.sources.connectors.stubs import (
    Read,
    context,
    error,
    failure,
    is_running,
    read,
    record,
    state,
    status,
    stream,
    together,
)
from tests.support import parts
from tests.support.servers import ROOT, wait_until

LEGACY = {"type": "STATE", "state": {"data": {"n": 5}}}


def global_state(lsn, *names):
    states = [{"stream_descriptor": {"name": name}, "stream_state": {"n": 1}} for name in names]
    return {
        "type": "STATE",
        "state": {"type": "GLOBAL", "global": {"shared_state": {"lsn": lsn}, "stream_states": states}},
    }


def asked(call):
    return [entry["stream"]["name"] for entry in call["catalog"]["streams"]]


def test_rows_come_before_their_checkpoint_and_other_output_is_no_data(stub):
    noise = ["Starting up", "17", "[1]", '{"note": 1}', record("b", id=9), ["stderr", "x" * 200_000]]
    stub.plays(*noise, record("a", id=1), state("a", n=1), record("a", id=2))
    traits, first, middle, second, last = stub.source().read(context())
    assert traits == Traits(("id",), "n", rereads=True)
    assert (first, second) == ([{"id": 1}], [{"id": 2}])
    assert middle == Checkpoint(last.state, more=True) and not last.more
    assert "state" not in stub.calls()[0]


def test_declared_types_hold_and_no_value_is_lost(stub):
    text, nullable = {"type": "string"}, {"type": ["null", "string"]}
    declared = {"code": nullable, "zip": text, "at": text | {"format": "date-time"}, "count": {"type": "integer"}}
    declared |= {"free": {"type": "object"}, "owner": {"type": "object", "properties": {"since": text}}}
    stub.offer(stream("a", declared))
    stub.plays(
        '{"type":"RECORD","record":{"stream":"a","data":{"id":9007199254740993,"code":"2030-01-01","zip":7,'
        '"at":"2030-01-01T02:00:00+02:00","count":"many","free":{"k":1},"owner":{"since":"2030-01-01"},'
        '"extra":1234567890.0123456789}}}'
    )
    types, [row] = read(stub.source()).typed()
    assert (types["free"], types["code"]) == ("json", "text")
    assert row == {
        "id": 9007199254740993,
        "code": "2030-01-01",
        "zip": "7",
        "at": datetime(2030, 1, 1, tzinfo=UTC),
        "count": "many",
        "free": {"k": 1},
        "owner__since": "2030-01-01",
        "extra": Decimal("1234567890.0123456789"),
    }


def test_every_streams_state_is_kept_by_namespace_and_name(stub):
    stub.offer(stream("a"), stream("t", namespace="x"), stream("t", namespace="y"))
    sources = [stub.source(name) for name in ("a", "x.t", "y.t")]
    stub.plays(record("t", "y", id=1), state("a", n=1), state("t", "x", n=2), state("t", "y", n=3))
    results = together(sources)
    assert [result.ids for result in results] == [[], [], [1]]
    stub.plays(state("a", n=4))
    for _ in range(2):
        results = together(sources, [result.state for result in results])
    others = [state("t", "x", n=2)["state"], state("t", "y", n=3)["state"]]
    assert [call["state"] for call in stub.calls()[1:]] == [[state("a", n=n)["state"], *others] for n in (1, 4)]
    assert len(stub.calls("discover")) == 1
    assert "Name one of: x.t, y.t" in str(failure(stub.source("t")))
    assert "Did you mean 'x.t'" in str(failure(stub.source("x.tt")))


@pytest.mark.parametrize(
    ("sent", "returned"), [(LEGACY, {"n": 5}), (global_state(7, "a", "b"), [global_state(7, "a", "b")["state"]])]
)
def test_a_whole_state_goes_back_as_it_came_and_is_shared_only_while_equal(stub, sent, returned):
    stub.plays(sent)
    sources = [stub.source("a"), stub.source("b")]
    states = [result.state for result in together(sources)]
    together(sources, states)
    together(sources, [states[0], None])
    assert [(asked(call), call.get("state")) for call in stub.calls()[1:]] == [
        (["a", "b"], returned),
        (["a"], returned),
        (["b"], None),
    ]


def test_one_stream_with_two_states_is_read_twice(stub):
    stub.plays(record("a", id=1), state("a", n=1))
    stored = read(stub.source()).state
    assert [r.ids for r in together([stub.source(), stub.source(), stub.source("b")], [stored, None, None])] == [
        [1],
        [1],
        [],
    ]
    assert sorted(map(asked, stub.calls()[1:])) == [["a"], ["a", "b"]]


def test_a_full_refresh_stream_never_gets_or_leaves_a_state(stub):
    stub.offer(stream("a"), stream("b", supported_sync_modes=["full_refresh"]))
    stub.plays(state("b", __ab_full_refresh_sync_complete=True), global_state(7, "a", "b"))
    kept, whole = together([stub.source("a"), stub.source("b")])
    assert whole.checkpoints == [Checkpoint(None)]
    read(stub.source("a"), kept.state)
    read(stub.source("b"), kept.state)
    assert [call.get("state") for call in stub.calls()[1:]] == [[global_state(7, "a")["state"]], None]


def test_a_cursor_is_chosen_only_where_the_connector_allows_it(stub):
    stub.offer(stream("a"), stream("b", source_defined_cursor=False, default_cursor_field=None))
    read(stub.source("b"))
    assert read(stub.source("b", cursor="meta.at", key="code")).traits == Traits(("code",), "meta__at", rereads=True)
    modes = [
        (entry["sync_mode"], entry["cursor_field"]) for call in stub.calls() for entry in call["catalog"]["streams"]
    ]
    assert modes == [("full_refresh", []), ("incremental", ["meta", "at"])]
    assert "Remove cursor=" in str(failure(stub.source("a", cursor="at")))


def test_an_undeclared_deletion_marker_is_found(stub):
    stub.plays(record("a", id=1, _ab_cdc_deleted_at="2030-01-01T00:00:00Z"))
    assert read(stub.source()).traits == Traits(("id",), None, "_ab_cdc_deleted_at")


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ([error("The plan has expired.", failure_type="config_error")], "blames its config"),
        ([status("a", "INCOMPLETE")], "did not finish a"),
        ([["write", '{"type":"RECORD","rec'], ["exit", 3]], "exit code 3"),
        ([["write", '{"type":"RECORD","rec']], "damaged record"),
        (['Warning{"type": "RECORD", "record": {}}'], "damaged record"),
        ([{"type": "RECORD", "record": {"stream": "a"}}], "protocol lacks"),
        ([error("HTTP Status Code: 403.", "a"), error("Some failed.", failure_type="config_error")], "(HTTP 403). "),
    ],
)
def test_a_bad_ending_fails_whatever_the_exit_code(stub, ending, message):
    stub.plays(record("a", id=1), state("a", n=1), *ending)
    assert message in str(failure(stub.source()))


def test_discover_fails_with_the_connectors_own_message(stub):
    stub.answer(discover=["Plain text", error("No repository 'acme/w' was found.")])
    assert "No repository 'acme/w' was found." in str(failure(stub.source()))


def test_probe_reports_a_failed_check(stub):
    stub.answer(check=[{"type": "CONNECTION_STATUS", "connectionStatus": {"status": "FAILED", "message": "Bad key"}}])
    with pytest.raises(CronloadError, match="check failed: Bad key"):
        stub.source().probe()
    stub.configure("{refresh_token: single-use}")
    stub.source().probe()
    assert len(stub.calls("check")) == 1


def test_an_error_in_a_read_shows_no_values_or_secrets(stub):
    stub.specify(pin={"type": "string", "airbyte_secret": True})
    stub.configure("{pin: Zebra-9-pin}")
    stub.plays(error("Zebra-9-pin cannot read Ada L of room 404", internal_message="Inner Zebra-9-pin"))
    failed = failure(stub.source())
    assert "failed while reading" in str(failed) and not any(word in str(failed) for word in ("Zebra", "Ada", "404"))
    assert "Ada L" in failed.private and "Inner ***" in failed.private


def test_a_failed_shared_read_spares_finished_streams_and_is_not_replayed(stub):
    busy = error("Busy.", "b", failure_type="transient_error")
    stub.plays(record("a", id=1), state("a", n=1), status("a", "COMPLETE"), record("b", id=2), busy, ["exit", 1])
    peers = [(stub.source("a"), None), (stub.source("b"), None)]
    run = {"folder": parts.scratch(), "peers": peers}
    assert isinstance(failure(stub.source("b"), **run), Transient)
    stub.plays(record("b", id=3))
    assert (read(stub.source("b"), **run).ids, read(stub.source("a"), **run).ids) == ([3], [1])
    assert list(map(asked, stub.calls())) == [["a", "b"], ["b"]]


def test_a_killed_extract_leaves_no_connector_and_no_spool_that_counts(stub, tmp_path):
    stub.plays(record("a", id=1), record("b", id=1), ["child", str(tmp_path / "pid")], ["sleep", 60])
    script = f"""
from pathlib import Path
from cronload.core.contracts import Notes, ReadContext
from cronload.sources.airbyte import Airbyte
peers = [(Airbyte({str(stub.connection)!r}, name), None) for name in "ab"]
list(peers[0][0].read(ReadContext(None, None, None, Notes(), Path({str(tmp_path)!r}), None, None, peers=peers)))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as extract:
        child = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        os.kill(extract.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(child) and not is_running(stub.calls()[0]["pid"]), seconds=10)
    stub.plays(record("b", id=1), record("b", id=2))
    peers = [(stub.source(name), None) for name in "ab"]
    assert read(peers[1][0], folder=tmp_path, peers=peers).ids == [1, 2]


def test_closing_at_a_checkpoint_stops_the_connector_and_its_children(stub, tmp_path):
    stub.plays(["child", str(tmp_path / "pid")], state("a", n=1), ["sleep", 60])
    items = stub.source().read(context())
    next(item for item in items if isinstance(item, Checkpoint))
    items.close()
    wait_until(lambda: not is_running((tmp_path / "pid").read_text()), seconds=10)
    assert not is_running(stub.calls()[0]["pid"])


def test_a_child_that_outlives_the_connector_does_not_hold_up_the_read(stub, tmp_path):
    stub.plays(["child", str(tmp_path / "pid")], record("a", id=1))
    assert read(stub.source(timeout="20s")).ids == [1]


def test_a_connector_that_only_logs_is_stopped(stub):
    read(stub.source())
    stub.plays(*[{"type": "LOG", "log": {"message": "Waiting"}}, ["sleep", 0.05]] * 500)
    assert "no rows or state for 0.2 s" in str(failure(stub.source(timeout=0.2)))


def test_an_endless_line_is_refused(stub, monkeypatch):
    monkeypatch.setattr(process, "MAX_LINE_BYTES", 10_000)
    stub.plays(["write", "x" * 50_000], ["sleep", 60])
    assert "a line of over" in str(failure(stub.source()))


def test_a_state_that_did_not_move_is_no_place_to_stop(stub):
    stub.plays(record("a", id=1), state("a", n=1), state("a", n=1))
    first = read(stub.source())
    assert [checkpoint.more for checkpoint in first.checkpoints] == [True, False]
    assert read(stub.source(), first.state).checkpoints == [Checkpoint(first.state)]


def test_a_wait_past_the_deadline_ends_at_the_last_checkpoint(stub, monkeypatch):
    monkeypatch.setattr(session, "_LAST_WAIT", 0.05)
    stub.plays(record("a", id=1), state("a", n=1), ["sleep", 60])
    assert isinstance(failure(stub.source(), deadline=time.time()), OutOfTime)


def test_a_shared_read_that_runs_out_of_time_keeps_all_that_was_spooled(stub):
    peers = [(stub.source(name), None) for name in "ab"]
    run, result = {"folder": parts.scratch(), "peers": peers, "deadline": time.time()}, Read()
    stub.plays(record("a", id=1), state("a", n=1), state("a", n=2), record("a", id=2), ["sleep", 60])
    with pytest.raises(OutOfTime):
        result.take(peers[0][0].read(context(**run)))
    assert [(point.more, '"n":2' in point.state["json"]) for point in result.checkpoints] == [(True, True)]
    stub.plays(record("b", id=3))
    assert read(peers[1][0], **run).ids == [3]
