"""Temporary input and output topics for the process under test."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import click
import numpy as np
import orjson
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from bench.processes import ChildProcess
from shoal.numeric.arrays import IntArray

TIMEOUT_S = 300


class BenchTopic:
    """The process under test reads `input_topic` as the group `name`, and writes `output_topic`.

    Each record's key is its row number.
    """

    def __init__(self, brokers: str, name: str, partition_count: int) -> None:
        self.brokers, self.name, self.partition_count = brokers, name, partition_count
        self.input_topic, self.output_topic = f"{name}.input", f"{name}.assignments"
        self.sent_count = 0
        # Reads the group's committed offsets, and never joins the group.
        self._offset_consumer = self._create_consumer(name, "read_uncommitted")
        self._producer = self.create_producer({"transactional.id": f"{name}.feed"})
        self._producer.init_transactions(TIMEOUT_S)

    def create_producer(self, properties: dict[str, Any]) -> Producer:
        defaults = {"queue.buffering.max.messages": 0, "log_level": 3}
        return Producer({"bootstrap.servers": self.brokers} | defaults | properties)

    def send_values(self, producer: Producer, values: Sequence[bytes]) -> None:
        for row, value in enumerate(values, self.sent_count):
            producer.produce(self.input_topic, value, b"%d" % row, row % self.partition_count)
        self.sent_count += len(values)

    def process_backlog(
        self, values: Sequence[bytes], process: ChildProcess
    ) -> tuple[float, float]:
        """Send `values`, and return the CPU and wall seconds until `process` has committed them.

        They are sent in one transaction, so that `process` sees all of them at once.
        """
        self._producer.begin_transaction()
        self.send_values(self._producer, values)
        self._producer.flush(TIMEOUT_S)
        end_offsets = [
            self._offset_consumer.get_watermark_offsets(partition, TIMEOUT_S)[1]
            for partition in self._list_input_partitions()
        ]
        initial_cpu_s, start = process.get_cpu_seconds(), time.monotonic()
        self._producer.commit_transaction(TIMEOUT_S)
        while self._has_lag(end_offsets):
            process.check_alive()
            if time.monotonic() - start > TIMEOUT_S:
                raise click.ClickException(f"{process.popen.args!r} timed out after {TIMEOUT_S} s")
            time.sleep(0.02)
        return process.get_cpu_seconds() - initial_cpu_s, time.monotonic() - start

    def open_output_consumer(self, offset: int) -> Consumer:
        consumer = self._create_consumer(f"{self.name}.reader", "read_committed")
        partitions = range(self.partition_count)
        consumer.assign([TopicPartition(self.output_topic, p, offset) for p in partitions])
        return consumer

    def read_cluster_ids(self) -> IntArray:
        """Return each row's cluster id, or -1. Raise if an outcome is missing or duplicated."""
        id_by_row: dict[int, int | None] = {}
        with closing(self.open_output_consumer(0)) as consumer:
            while (remaining_count := self.sent_count - len(id_by_row)) > 0:
                messages: list[Any] = consumer.consume(min(10_000, remaining_count), 30)
                expected_count = len(id_by_row) + len(messages)
                id_by_row |= {int(m.key()): orjson.loads(m.value())["cluster"] for m in messages}
                if not messages or len(id_by_row) != expected_count:
                    raise click.ClickException(
                        f"{self.output_topic} has a missing or duplicated outcome"
                    )
        cluster_ids = (id_by_row[row] for row in range(self.sent_count))
        return np.array([-1 if cluster_id is None else cluster_id for cluster_id in cluster_ids])

    def close(self) -> None:
        self._offset_consumer.close()

    def _create_consumer(self, group_id: str, isolation_level: str) -> Consumer:
        return Consumer(
            {
                "bootstrap.servers": self.brokers,
                "group.id": group_id,
                "enable.auto.commit": False,
                "isolation.level": isolation_level,
                "fetch.queue.backoff.ms": 10,
                "fetch.wait.max.ms": 10,
                "log_level": 3,
            }
        )

    def _has_lag(self, end_offsets: Sequence[int]) -> bool:
        committed = self._offset_consumer.committed(self._list_input_partitions(), TIMEOUT_S)
        return any(position.offset < end_offsets[position.partition] for position in committed)

    def _list_input_partitions(self) -> list[TopicPartition]:
        return [TopicPartition(self.input_topic, p) for p in range(self.partition_count)]


@contextmanager
def create_temporary_topic(brokers: str, partition_count: int = 1) -> Iterator[BenchTopic]:
    """Yield topics under a random name. On exit, delete every topic under that name."""
    name = f"bench-{secrets.token_hex(4)}"
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    try:
        admin.list_topics(timeout=10)
    except KafkaException:
        raise click.ClickException(f"no Kafka at {brokers}; run `make kafka`") from None
    topics = [NewTopic(f"{name}.{suffix}", partition_count) for suffix in ("input", "assignments")]
    try:
        for future in admin.create_topics(topics).values():
            future.result()
        with closing(BenchTopic(brokers, name, partition_count)) as topic:
            yield topic
    finally:
        delete_topics(admin, prefix=f"{name}.")


def delete_topics(admin: AdminClient, prefix: str) -> None:
    names = [name for name in admin.list_topics(timeout=30).topics if name.startswith(prefix)]
    for future in admin.delete_topics(names).values():
        future.result()
