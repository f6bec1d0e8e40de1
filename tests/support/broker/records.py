"""Produces and consumes records on a test broker, independently of Shoal's own clients."""

from collections.abc import Iterable, Mapping
from itertools import repeat

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic


def create_topic(address: str, topic: str, partitions: int = 1, config: Mapping | None = None):
    client = AdminClient({"bootstrap.servers": address})
    client.create_topics([NewTopic(topic, partitions, config=dict(config or {}))])[topic].result()
    while client.list_topics(topic, timeout=30).topics[topic].error:
        client.poll(0.02)


def produce_records(address: str, topic: str, values: Iterable, keys=None, partition=None) -> None:
    """Values that are neither bytes nor None are sent as JSON."""
    failures = []
    producer = Producer(
        {
            "bootstrap.servers": address,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            "on_delivery": lambda error, _: failures.append(error),
            "delivery.report.only.error": True,
        }
    )
    for value, key in zip(values, keys or repeat(None), strict=False):
        encoded = value if value is None or isinstance(value, bytes) else orjson.dumps(value)
        producer.produce(topic, encoded, key, -1 if partition is None else partition)
    assert producer.flush(60) == 0
    assert not failures


def read_topic(address: str, topic: str) -> list:
    """Return every committed message that is currently on the topic."""
    config = {"bootstrap.servers": address, "group.id": "test-reader", "fetch.wait.max.ms": 10}
    consumer = Consumer({**config, "enable.partition.eof": True, "enable.auto.commit": False})
    pending_partitions = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    assert pending_partitions, f"there is no topic {topic}"
    consumer.assign(
        [TopicPartition(topic, index, OFFSET_BEGINNING) for index in pending_partitions]
    )
    messages = []
    while pending_partitions:
        message = consumer.poll(60)
        assert message is not None, f"{topic} could not be read to its end"
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            pending_partitions.discard(message.partition())
        else:
            messages.append(message)
    consumer.close()
    return messages
