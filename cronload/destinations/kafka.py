"""A Kafka topic: one keyed JSON message for each row, counted only once the brokers have acknowledged it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from cronload.core.contracts import Load
from cronload.core.errors import CronloadError, Transient, require
from cronload.core.secrets import Secret, reveal
from cronload.core.settings import Duration, seconds
from cronload.destinations.sending import Sender

if TYPE_CHECKING:
    from cronload.destinations.messages import Messages

_DEFAULTS = {
    "client.id": "cronload",
    "partitioner": "murmur2_random",  # as Java's producers do
    "compression.type": "lz4",
    "queue.buffering.max.kbytes": 32 * 1024,
    "enable.metrics.push": False,
    "log_level": 0,  # its own lines would quote addresses and user names
}
_FIXED = {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": True}
_SIGN_IN = "Check username=, password= and the option sasl.mechanism."
_TOPIC = "Create the topic, or correct its name."
_ADVICE = {
    "MSG_SIZE_TOO_LARGE": "Drop or shorten the large column, or raise message.max.bytes in options= and on the topic.",
    "UNKNOWN_TOPIC_OR_PART": _TOPIC,
    "_UNKNOWN_TOPIC": _TOPIC,
    "_AUTHENTICATION": _SIGN_IN,
    "SASL_AUTHENTICATION_FAILED": _SIGN_IN,
    "TOPIC_AUTHORIZATION_FAILED": "Allow this user to write to the topic.",
    "CLUSTER_AUTHORIZATION_FAILED": "Allow this user idempotent writes.",
    "_SSL": "Check tls=, and for a private authority the option ssl.ca.location or ssl.ca.pem.",
    "_INVALID_ARG": "Check options= against librdkafka's list of settings.",
}
_warm: dict[tuple[int, str], tuple[Any, list[Any]]] = {}  # by process and settings: a producer and its failures


@dataclass(frozen=True)
class Kafka(Sender):
    brokers: str | Secret
    _: KW_ONLY
    topic: str
    username: str | Secret | None = None
    password: str | Secret | None = field(default=None, repr=False)
    tls: bool | None = None  # None means on with a username, and off without
    timeout: Duration = "30s"
    options: Mapping[str, object] = field(default_factory=dict, repr=False)  # librdkafka's settings

    def __post_init__(self) -> None:
        if not self.brokers or not isinstance(self.brokers, str | Secret):
            raise CronloadError("Kafka() takes the brokers' addresses.", 'Write them like "one:9092,two:9092".')
        if not isinstance(self.topic, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", self.topic):
            raise CronloadError("topic= must be up to 249 letters, digits, dots, hyphens and underscores.")
        if (self.username is None) != (self.password is None):
            raise CronloadError("username= and password= go together.")
        if not 1 <= seconds(self.timeout) <= 3600:
            raise CronloadError("timeout= must be between a second and an hour.")
        if fixed := sorted(set(self.options) & {*_FIXED, "request.required.acks", "transactional.id"}):
            raise CronloadError(f"The option {fixed[0]} cannot be set: safe delivery depends on it.", "Remove it.")

    def label(self) -> str:
        return self.topic

    def probe(self) -> None:
        with self._producer():
            pass

    def send(self, batches: Iterator[Messages], load: Load) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        from cronload.core.threads import ahead
        from cronload.destinations.spelling import json_objects

        # A deletion is a tombstone: its key, and no value.
        encoded = ahead(((b.ids, pc.if_else(b.deleted, None, json_objects(b.rows))) for b in batches), depth=1)
        with self._producer() as (producer, failures):
            produce, topic = producer.produce, self.topic
            for batch in encoded:
                for key, value in zip(*(texts.cast(pa.binary()).to_pylist() for texts in batch), strict=True):
                    while True:
                        try:
                            produce(topic, value, key)
                            break
                        except BufferError:
                            producer.poll(0.01)
                            self._check(failures)
                producer.poll(0)
                self._check(failures)
            # Every message is acknowledged or fails within the timeout. Short waits let a signal through.
            while producer.flush(0.2):
                self._check(failures)
            self._check(failures)

    @contextmanager
    def _producer(self) -> Iterator[tuple[Any, list[Any]]]:
        """One that did its job stays connected. Any other is dropped, with whatever it has not sent."""
        kafka, settings = require("confluent_kafka", "confluent-kafka"), self._settings()
        slot = (os.getpid(), repr([self.topic, settings]))
        producer, failures = _warm.pop(slot, (None, []))

        def on_error(error: Any) -> None:
            """The client gets over most errors by itself."""
            if error.fatal() or error.name() in ("_AUTHENTICATION", "_SSL"):
                failures.append(error)

        try:
            if producer is None:
                callbacks = {"on_delivery": lambda error, _: failures.append(error), "error_cb": on_error}
                producer = kafka.Producer(settings | callbacks)
                self._reach(producer, failures, kafka)
            else:  # what went wrong while it was idle is past
                producer.poll(0)
                failures.clear()
            yield producer, failures
            _warm[slot], producer = (producer, failures), None
        except kafka.KafkaException as error:
            raise self._explain(error.args[0]) from None
        finally:
            if producer is not None:
                producer.purge(blocking=False)
                producer.poll(0)

    def _reach(self, producer: Any, failures: list[Any], kafka: Any) -> None:
        deadline = time.monotonic() + seconds(self.timeout)
        while True:
            try:
                problem = (
                    producer.list_topics(self.topic, timeout=min(3, seconds(self.timeout))).topics[self.topic].error
                )
            except kafka.KafkaException as error:
                problem = error.args[0]
            producer.poll(0)
            self._check(failures)
            if problem is None:
                return
            if time.monotonic() > deadline or problem.name().endswith("AUTHORIZATION_FAILED"):
                raise self._explain(problem)
            time.sleep(0.2)  # a topic that the brokers make on first use takes a moment

    def _settings(self) -> dict[str, object]:
        tls = bool(self.username) if self.tls is None else self.tls
        settings: dict[str, object] = {
            "bootstrap.servers": self.brokers,
            "security.protocol": "sasl_" * bool(self.username) + ("ssl" if tls else "plaintext"),
            "delivery.timeout.ms": int(seconds(self.timeout) * 1000),
        }
        if self.username:
            settings |= {"sasl.mechanisms": "PLAIN", "sasl.username": self.username, "sasl.password": self.password}
        settings = {**_DEFAULTS, **settings, **self.options, **_FIXED}
        return {name: reveal(value) if isinstance(value, Secret) else value for name, value in settings.items()}

    def _check(self, failures: list[Any]) -> None:
        if failures:
            raise self._explain(failures[0])

    def _explain(self, error: Any) -> CronloadError:
        name = error.name()
        if name in ("_TRANSPORT", "_MSG_TIMED_OUT", "_TIMED_OUT", "_ALL_BROKERS_DOWN", "_RESOLVE"):
            return Transient(
                f"Kafka did not answer within {seconds(self.timeout):g} s.",
                "Check the brokers' addresses and tls=, and that the brokers are up.",
            )
        advice = _ADVICE.get(name, "Look in the brokers' log.")
        return CronloadError(f"Kafka refused the load: {name.strip('_')}.", advice, private=error.str())
