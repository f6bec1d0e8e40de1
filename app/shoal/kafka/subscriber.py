"""A read-only connection that reads offset ranges and follows topics, outside any group."""

from collections.abc import Iterator
from typing import Protocol, Self

from shoal.kafka.broker import Offsets, RawRecord, ReadOnlyBroker, TopicConsumer
from shoal.kafka.connection import wait_for_broker
from shoal.kafka.consumer import ReadOnlyKafkaBroker
from shoal.kafka.outage_log import outage_log
from shoal.kafka.reader import OffsetRanges, RangeReader
from shoal.settings.connection import ConnectionSettings

_POLL_TIMEOUT_S = 0.1


class SubscriberBroker(ReadOnlyBroker, Protocol):
    def get_partition_count(self, topic: str) -> int: ...

    def close(self) -> None: ...


class Subscriber:
    def __init__(
        self, settings: ConnectionSettings, broker: SubscriberBroker | None = None
    ) -> None:
        if broker is None:
            wait_for_broker(settings)
            broker = ReadOnlyKafkaBroker(settings)
        self._broker = broker
        self._consumers: dict[str, TopicConsumer] = {}
        self.reader = RangeReader(self._broker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._broker.close()

    def get_ranges(self, topic: str) -> OffsetRanges:
        """Return the range of committed offsets of every partition of `topic`."""
        return self.reader.get_ranges(topic, self._broker.get_partition_count(topic))

    def follow_topic(self, topic: str, start_offsets: Offsets) -> None:
        """Make `poll_topic` return the records of `topic` from `start_offsets` on."""
        self._consumers[topic] = consumer = self._broker.open_consumer(topic)
        for partition, offset in start_offsets.items():
            consumer.assign_partition(partition, offset)

    def poll_topic(self, topic: str, timeout_s: float) -> list[RawRecord]:
        results = self._consumers[topic].poll(timeout_s).values()
        if any(len(result.records) for result in results):
            outage_log.record_response()
        return [record for result in results for record in result.records.to_rows()]

    def stream_topic(self, topic: str, start_offsets: Offsets) -> Iterator[RawRecord]:
        """Yield the records of `topic` from `start_offsets` on, and wait for new ones."""
        self.follow_topic(topic, start_offsets)
        while True:
            yield from self.poll_topic(topic, _POLL_TIMEOUT_S)


def get_end_offsets(ranges: OffsetRanges) -> Offsets:
    return {partition: end for partition, (_, end) in ranges.items()}
