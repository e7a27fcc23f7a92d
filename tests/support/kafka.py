"""librdkafka's mock cluster, which serves Kafka's wire protocol on loopback to any client."""

import uuid
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

QUIET = {"log_level": 0, "enable.metrics.push": False}


@dataclass
class Cluster:
    brokers: str

    def new_topic(self):
        """A name that is not in use. The cluster makes a topic, of 4 partitions, when it is first asked for."""
        return f"topic-{uuid.uuid4().hex[:12]}"

    def read(self, topic):
        """Every message so far, with .key(), .value() and .headers(). The mock keeps 5 MB of each partition."""
        with self._reader(topic) as (consumer, partitions):
            consumer.assign(partitions)
            messages, unfinished = [], len(partitions)
            while unfinished:
                message = consumer.poll(30)
                assert message is not None, "the cluster does not answer"
                if message.error():
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    unfinished -= 1
                else:
                    messages.append(message)
            return messages

    def count(self, topic):
        """How many messages the topic took, kept or not."""
        with self._reader(topic) as (consumer, partitions):
            return sum(consumer.get_watermark_offsets(partition, timeout=30)[1] for partition in partitions)

    @contextmanager
    def _reader(self, topic):
        options = {"group.id": "test", "enable.partition.eof": True, "enable.auto.commit": False}
        options |= {"allow.auto.create.topics": True, "fetch.wait.max.ms": 10}
        consumer = Consumer({"bootstrap.servers": self.brokers, **options, **QUIET})
        try:
            numbers = consumer.list_topics(topic, timeout=30).topics[topic].partitions
            yield consumer, [TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers]
        finally:
            consumer.close()


@contextmanager
def kafka_cluster():
    """The cluster lives in a client of this process, and stops when the block ends."""
    host = Producer({"test.mock.num.brokers": 1, **QUIET})
    try:
        brokers = host.list_topics(timeout=30).brokers.values()
        yield Cluster(",".join(f"{broker.host}:{broker.port}" for broker in brokers))
    finally:
        host.close()
