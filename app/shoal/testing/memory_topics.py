"""In-memory topics with one partition each, behind the interface that a subscriber reads."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from shoal.kafka.broker import FetchResult, OffsetBound, PartitionId, RawRecords

type KeyValue = tuple[bytes | None, bytes | None]


class MemoryTopics:
    """A `SubscriberBroker`. A record's offset is its index, and it has no timestamp."""

    def __init__(self) -> None:
        self._records: defaultdict[str, list[KeyValue]] = defaultdict(list)

    def append_records(self, topic: str, records: Iterable[KeyValue]) -> None:
        self._records[topic] += records

    def get_time_s(self) -> float:
        return time.time()

    def get_partition_count(self, topic: str) -> int:
        return 1

    def get_offsets(self, partition_ids: Sequence[PartitionId], at: OffsetBound | int) -> list[int]:
        return [
            0 if at is OffsetBound.FIRST else len(self._records[topic])
            for topic, _ in partition_ids
        ]

    def open_consumer(self, topic: str) -> _MemoryConsumer:
        return _MemoryConsumer(self._records[topic])

    def close(self) -> None:
        """Keep the records, which other subscribers share."""


class _MemoryConsumer:
    def __init__(self, records: list[KeyValue]) -> None:
        self._records = records
        self._offset: int | None = None

    def assign_partition(self, partition: int, offset: int) -> None:
        self._offset = offset

    def unassign_partition(self, partition: int) -> None:
        self._offset = None

    def poll(self, timeout_s: float) -> dict[int, FetchResult]:
        """Return all unread records, without waiting."""
        start, end = self._offset, len(self._records)
        if start is None or start == end:
            return {}
        self._offset = end
        keys, values = np.array(self._records[start:], object).T
        zeros = np.zeros(end - start, np.int64)
        records = RawRecords(values, keys, zeros, np.arange(start, end), zeros)
        return {0: FetchResult(records, nbytes=0, position=end, end_offset=end, at_end=True)}

    def close(self) -> None:
        self._offset = None
