"""Reads offset ranges, for workers, replay and subscribers alike.

Transaction markers, aborted records and compaction leave gaps in the offsets, so the end of a
range is detected from the consumer's position, never from a record's offset.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

from shoal.kafka.broker import (
    Broker,
    FetchResult,
    InterruptedWorkError,
    OffsetBound,
    Offsets,
    PartitionId,
    RawRecord,
    RawRecords,
    ReadOnlyBroker,
    TopicConsumer,
)
from shoal.timestamps import parse_time

type OffsetRanges = Mapping[int, tuple[int, int]]  # partition -> (start, exclusive end)

_POLL_TIMEOUT_S = 0.01
_READ_TIMEOUT_S = 70  # longer than a crashed producer's transaction can stay open
_MIN_BLOCK_OFFSETS, _MAX_BLOCK_OFFSETS = 256, 16_384


class RangeReader[BrokerType: ReadOnlyBroker = Broker]:
    def __init__(self, broker: BrokerType, heartbeat: Callable[[], None] = lambda: None) -> None:
        """`heartbeat` is called before every poll, so that a long read keeps group membership."""
        self.broker = broker
        self._heartbeat = heartbeat

    def get_offset(self, partition_id: PartitionId, at: OffsetBound) -> int:
        return self.broker.get_offsets([partition_id], at)[0]

    def get_offsets(self, topic: str, partitions: Iterable[int], at: OffsetBound | int) -> Offsets:
        partitions = list(partitions)
        partition_ids = [PartitionId(topic, partition) for partition in partitions]
        return dict(zip(partitions, self.broker.get_offsets(partition_ids, at), strict=True))

    def get_ranges(self, topic: str, partition_count: int) -> OffsetRanges:
        """Return each partition's range, from its first offset to its last stable offset."""
        starts = self.get_offsets(topic, range(partition_count), OffsetBound.FIRST)
        ends = self.get_offsets(topic, starts, OffsetBound.STABLE_END)
        return {partition: (start, ends[partition]) for partition, start in starts.items()}

    def wait_for_fetch(self, consumer: TopicConsumer, topic: str) -> dict[int, FetchResult]:
        """Poll `consumer` until a partition returns records or reports its end."""
        deadline = self.broker.get_time_s() + _READ_TIMEOUT_S
        while self.broker.get_time_s() < deadline:
            self._heartbeat()
            if results := consumer.poll(_POLL_TIMEOUT_S):
                return results
        raise InterruptedWorkError(
            f"reading topic {topic} timed out after {_READ_TIMEOUT_S} s; check that its partitions"
            " have leaders and no hanging transaction"
        )

    def read_ranges(self, topic: str, ranges: OffsetRanges) -> Iterator[RawRecords]:
        """Yield the committed records in `ranges`, in offset order within each partition."""
        pending = {partition: end for partition, (start, end) in ranges.items() if start < end}
        if not pending:
            return
        with closing(self.broker.open_consumer(topic)) as consumer:
            for partition in pending:
                consumer.assign_partition(partition, ranges[partition][0])
            while pending:
                for partition, result in self.wait_for_fetch(consumer, topic).items():
                    truncated = result.truncate_at(pending[partition])
                    if truncated.at_end:
                        consumer.unassign_partition(partition)
                        del pending[partition]
                    yield truncated.records

    def read_rows(self, topic: str, ranges: OffsetRanges) -> Iterator[RawRecord]:
        for records in self.read_ranges(topic, ranges):
            yield from records.to_rows()

    def read_rows_reversed(self, topic: str, ranges: OffsetRanges) -> Iterator[RawRecord]:
        """Yield each partition's records newest first, reading blocks of increasing size."""
        for partition, (first, end) in ranges.items():
            block_size = _MIN_BLOCK_OFFSETS
            while end > first:
                start = max(end - block_size, first)
                yield from reversed(list(self.read_rows(topic, {partition: (start, end)})))
                end, block_size = start, min(block_size * 4, _MAX_BLOCK_OFFSETS)

    def read_partition(
        self, partition_id: PartitionId, start: int, end: int
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """Yield the key and value of each record in [`start`, `end`) that has not expired."""
        start = max(start, self.get_offset(partition_id, OffsetBound.FIRST))
        for records in self.read_ranges(partition_id.topic, {partition_id.partition: (start, end)}):
            yield from zip(records.keys, records.values, strict=True)

    def read_topic(self, topic: str, partition_count: int) -> Iterator[tuple[bytes, bytes | None]]:
        """Yield the key and value of every committed record, one partition after another."""
        ends = self.get_offsets(topic, range(partition_count), OffsetBound.STABLE_END)
        for partition, end in ends.items():
            yield from self.read_partition(PartitionId(topic, partition), 0, end)


def parse_start_position(text: str) -> OffsetBound | int:
    """Parse `earliest`, `latest` or a time."""
    bounds = {"earliest": OffsetBound.FIRST, "latest": OffsetBound.STABLE_END}
    return bounds[text] if text in bounds else parse_time(text)
