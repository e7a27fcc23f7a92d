import os
import sys
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from cronload import secret
from cronload.core.contracts import Notes, Traits
from cronload.core.errors import CronloadError, Transient
from cronload.destinations import Callback, Kafka, Logstash, logstash, messages
from cronload.destinations import kafka as kafka_module
from cronload.testing import Subject
from tests.destinations.readers import exact
from tests.support.kafka import kafka_cluster
from tests.support.web import Response, serve

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
WINDOW = {"traits": Traits(("id",), "at", rereads=True), "rereads_from": NOON, "next_rereads_from": NOON}


def called(**options):
    received = []
    return Subject(Callback(received.extend, **options), lambda: received), received


def test_the_id_is_the_key_or_the_sources_key_or_a_hash_of_the_row():
    record = {"id": 1, "sku": "a"}
    for options, traits, wanted in [({"key": ["sku", "id"]}, Traits(), '["a","1"]'), ({}, Traits(("id",)), "1")]:
        out, received = called(**options)
        out.load([record], traits=traits)
        assert received == [record | {"cronload_id": wanted, "cronload_deleted": False}]
    out, received = called()
    out.load([record, {"id": 2}])
    out.load([{"new": None, **record}])
    assert received[0]["cronload_id"] == received[2]["cronload_id"] != received[1]["cronload_id"]


def test_a_null_key_is_refused():
    with pytest.raises(CronloadError, match="no value in the key column 'id'"):
        called(key="id")[0].load([{"id": 1}, {"id": None}])


def test_a_window_is_sent_once_but_its_changes_are_sent():
    out, received = called()
    first = [{"id": 1, "at": NOON, "v": "a"}, {"id": 2, "at": None, "v": "a"}]
    assert [out.load(first, **WINDOW).rows for _ in range(2)] == [2, 0]
    with out.open() as writer:
        writer.commit({"revision": "no rows"})
    for value in "ba":
        assert out.load([first[0], first[1] | {"v": value}], **WINDOW).rows == 1
    assert [row["v"] for row in received] == list("aaba")
    assert out.load(first, **WINDOW, afresh=True).rows == 2, "a read from the beginning sends everything"


def test_the_memory_is_bounded_and_is_spent_on_the_window(monkeypatch):
    monkeypatch.setattr(messages, "REMEMBERED_ROWS", 3)
    out, _ = called()
    recent = [{"id": number, "at": NOON} for number in range(5)]
    out.load([{"id": 9, "at": NOON - timedelta(seconds=1)}, *recent], **WINDOW)
    assert out.load(recent, **WINDOW).rows == 2


def test_a_key_that_many_rows_share_deletes_nothing():
    out, received = called(key="shop")
    out.load([{"id": 1, "shop": "a", "x": NOON}], traits=Traits(("id",), deleted="x"))
    assert [(row["cronload_id"], row["cronload_deleted"]) for row in received] == [("a", False)]


def raises(batch):
    raise ValueError(f"bad {batch}")


def yields(batch):
    yield batch


@pytest.mark.parametrize(
    ("function", "said"),
    [(raises, r"ValueError at .*test_streams.py"), (yields, "yield"), (lambda _: sys.exit(), "Exit")],
)
def test_a_callback_that_fails_leaves_the_cursor(function, said):
    out = Subject(Callback(function), list)
    with pytest.raises(CronloadError, match=said) as error:
        out.load([{"email": "marker@example.com"}])
    assert "marker" not in str(error.value) and out.cursor() is None


def test_a_callback_may_be_async_and_sees_only_its_own_secrets(monkeypatch):
    seen = []

    async def look(batch):
        seen.append((len(batch), os.environ.get("MINE"), os.environ.get("THEIRS")))

    monkeypatch.setenv("MINE", "mine-1234")
    monkeypatch.setenv("THEIRS", "theirs-1234")
    Subject(Callback(look, secrets=["MINE"]), list).load(pa.table({"id": range(1001)}))
    assert seen == [(1000, "mine-1234", None), (1, "mine-1234", None)]


def test_logstash_gets_arrays_of_real_objects_through_429s(monkeypatch):
    monkeypatch.setattr(logstash, "REQUEST_BYTES", 300)
    monkeypatch.setenv("PASS", "pw-1234")
    refusals, notes = [Response(status=429)] * 2, Notes()
    with serve(lambda request: refusals.pop() if refusals else "ok") as server:
        out = Subject(Logstash(server.url, key="id", username="me", password=secret("PASS")), list)
        out.load([{"id": number, "url": "u", "tags": ["x", "y,z"]} for number in range(10)], notes=notes)
    taken = [request for request in server.requests if request.status == 200]
    events = [event for request in taken for event in request.json()]
    assert len(taken) > 1 and [event["id"] for event in events] == list(range(10))
    assert events[0] == {"id": 0, "url_": "u", "tags": ["x", "y,z"], "cronload_id": "0", "cronload_deleted": False}
    assert {(r.headers["Content-Type"], r.headers["Authorization"]) for r in taken} == {
        ("application/json", "Basic bWU6cHctMTIzNA==")
    }
    assert "'url_'" in notes.said[0]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Response(status=429), "Gave up"),
        (Response(status=401), "password"),
        (Response(status=413), "too large"),
        (Response("<p>Sign in", headers={"Content-Type": "text/html"}), "web page"),
    ],
)
def test_a_refusal_from_logstash_leaves_the_cursor(answer, said, monkeypatch):
    monkeypatch.setenv("CRONLOAD_RETRY_WAIT", "0.001")
    with serve(lambda request: answer) as server:
        out = Subject(Logstash(server.url), list)
        with pytest.raises(CronloadError, match=said):
            out.load([{"id": 1}])
    assert out.cursor() is None


def test_kafka_gets_keyed_objects_and_tombstones_from_one_warm_producer(kafka):
    topic = kafka.new_topic()
    out = Subject(Kafka(kafka.brokers, topic=topic, key="id"), list)
    out.load([{"id": 1, "tags": [{"k": 1}]}])
    warm = dict(kafka_module._warm)
    written = out.load([{"id": 1, "x": NOON}, {"id": 2, "x": NOON}], traits=Traits(deleted="x"))
    assert (written.rows, written.deleted) == (0, 2) and kafka_module._warm == warm
    found = sorted(kafka.read(topic), key=lambda message: message.key())
    assert [(m.key(), m.value() and exact(m.value())) for m in found] == [
        (b"1", {"id": 1, "tags": [{"k": 1}]}),
        (b"1", None),
        (b"2", None),
    ]


def test_an_oversized_message_fails_the_load(kafka):
    out = Subject(Kafka(kafka.brokers, topic=kafka.new_topic(), key="id"), list)
    with pytest.raises(CronloadError, match=r"MSG_SIZE_TOO_LARGE.*message\.max\.bytes"):
        out.load([{"id": 1, "text": "a"}, {"id": 2, "text": "b" * 1_100_000}, {"id": 3, "text": "c"}])
    assert out.cursor() is None


@pytest.mark.slow
def test_a_full_queue_waits(kafka):
    topic = kafka.new_topic()
    destination = Kafka(kafka.brokers, topic=topic, options={"queue.buffering.max.messages": 50})
    Subject(destination, list).load([{"id": number} for number in range(500)])
    assert kafka.count(topic) == 500


@pytest.mark.slow
def test_a_stopped_broker_fails_the_load_warm_or_cold():
    with kafka_cluster() as cluster:
        out = Subject(Kafka(cluster.brokers, topic="t", timeout="2s"), list)
        out.load([{"id": 1}])
    before = out.cursor()
    for _ in ("warm", "cold"):
        with pytest.raises(Transient, match="did not answer within 2 s"):
            out.load([{"id": 2}])
    assert out.cursor() == before


@pytest.mark.slow
def test_a_password_is_not_sent_without_tls_unless_asked(kafka, monkeypatch):
    monkeypatch.setenv("PASS", "pw-marker-1234")
    options = {"topic": "t", "username": "me", "password": secret("PASS"), "timeout": "1s"}
    assert Kafka(kafka.brokers, **options)._settings()["security.protocol"] == "sasl_ssl"
    for tls in (None, False):  # the mock has neither TLS nor SASL
        with pytest.raises(CronloadError, match=r"tls=|username=") as error:
            Kafka(kafka.brokers, tls=tls, **options).probe()
        assert "marker" not in str(error.value) + error.value.private


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Kafka("", topic="t"), "addresses"),
        (lambda: Kafka("b:1", topic="a b"), "topic="),
        (lambda: Kafka("b:1", topic="t", username="me"), "go together"),
        (lambda: Kafka("b:1", topic="t", options={"acks": 0}), "safe delivery"),
        (lambda: Kafka("127.0.0.1:1", topic="t", options={"no.such": 1}).probe(), "Check options="),
        (lambda: Logstash("tcp://host:5000"), "http input"),
        (lambda: Callback(None), "takes a function"),
    ],
)
def test_bad_options_are_named(make, said):
    with pytest.raises(CronloadError, match=said):
        make()
