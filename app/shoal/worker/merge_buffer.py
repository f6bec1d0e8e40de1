"""Buffers a task's fetched records, and merges them by (clock, partition, offset).

A live worker calls `pop_ready`, which returns only records that no unfetched record can precede,
and journals the resulting end offsets. Recovery and replay pass those offsets to `pop_until`, and
so reproduce the order. A partition's clock can go back, so a record's merge key is the highest
clock up to it among the buffered records: the order is that of repeatedly taking the earliest head.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shoal.kafka.broker import FetchResult, Offsets, RawRecords, TopicConsumer
from shoal.numeric.arrays import IntArray
from shoal.pipeline.clock import PartitionClocks
from shoal.timestamps import NO_TIME

MAX_BATCH_RECORDS = 10_000
MAX_BATCH_BYTES = 4 << 20
MAX_BUFFERED_BYTES = 96 << 20  # divided among the partitions; one over its quota is paused
_RECORD_OVERHEAD_BYTES = 100
_BURST_BYTES = 32 << 10


@dataclass(slots=True)
class _PartitionBuffer:
    position: int  # the next offset to fetch
    end_offset: int = 0
    stable_end_offset: int = 0  # committed records or markers are known to exist up to here
    at_end: bool = False
    is_fetching: bool = True
    nbytes: float = 0
    segments: deque[RawRecords] = field(default_factory=deque)
    clocks: IntArray = field(default_factory=lambda: np.empty(0, np.int64))  # one per record
    merge_keys: IntArray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def watermark(self) -> int:
        """A lower bound on the merge keys of unfetched records."""
        return int(self.merge_keys[-1]) if len(self.merge_keys) else NO_TIME

    def append_clocks(self, clocks: IntArray) -> None:
        merge_keys = np.maximum(np.maximum.accumulate(clocks), self.watermark)
        self.clocks = np.concatenate([self.clocks, clocks])
        self.merge_keys = np.concatenate([self.merge_keys, merge_keys])

    @property
    def next_offset(self) -> int:
        return int(self.segments[0].offset[0]) if self.segments else self.position

    def count_before(self, offset: int) -> int:
        return sum(int(np.searchsorted(segment.offset, offset)) for segment in self.segments)

    def pop_records(self, record_count: int) -> tuple[list[RawRecords], IntArray]:
        """Remove the first `record_count` records, and return their segments and merge keys."""
        self.nbytes *= 1 - record_count / len(self.clocks)
        merge_keys, self.merge_keys = self.merge_keys[:record_count], self.merge_keys[record_count:]
        self.clocks = self.clocks[record_count:]
        if len(self.clocks) and self.clocks[0] < self.merge_keys[0]:
            self.merge_keys = np.maximum.accumulate(self.clocks)
        segments = []
        while record_count:
            segment = self.segments.popleft()
            if len(segment) > record_count:
                self.segments.appendleft(segment[record_count:])
                segment = segment[:record_count]
            segments.append(segment)
            record_count -= len(segment)
        return segments, merge_keys


class MergeBuffer:
    def __init__(
        self,
        consumer: TopicConsumer,
        clocks: PartitionClocks,
        read_times: Callable[[Sequence[bytes | None], IntArray], IntArray],
    ) -> None:
        self._consumer, self._read_times = consumer, read_times
        # A copy, because these clocks advance on fetch and the processor's on processing.
        self._clocks = PartitionClocks.from_state(clocks.to_state())
        self._buffers: dict[int, _PartitionBuffer] = {}  # in partition order
        self.is_ready = False  # whether `pop_ready` should be called before the next poll

    def add_partition(self, partition: int, offset: int) -> None:
        self._buffers = dict(
            sorted((self._buffers | {partition: _PartitionBuffer(offset)}).items())
        )
        self._consumer.assign_partition(partition, offset)

    def close(self) -> None:
        for partition in self._buffers:
            self._consumer.unassign_partition(partition)

    @property
    def offsets(self) -> Offsets:
        return {partition: buffer.next_offset for partition, buffer in self._buffers.items()}

    @property
    def lag(self) -> int:
        buffers = self._buffers.values()
        return sum(max(0, buffer.end_offset - buffer.next_offset) for buffer in buffers)

    @property
    def is_drained(self) -> bool:
        return all(buffer.at_end and not buffer.segments for buffer in self._buffers.values())

    def add_fetches(self, fetches: dict[int, FetchResult]) -> None:
        for partition in fetches.keys() & self._buffers.keys():
            buffer, fetch = self._buffers[partition], fetches[partition]
            if records := fetch.records:
                times = self._read_times(records.values.tolist(), records.time)
                clocks = self._clocks.advance_clocks(records.partition, times)
                buffer.segments.append(replace(records, time=times))
                buffer.append_clocks(clocks)
                buffer.nbytes += _estimate_bytes(fetch)
            buffer.position, buffer.end_offset = fetch.position, fetch.end_offset
            buffer.at_end = fetch.at_end and buffer.position >= buffer.stable_end_offset
            self.is_ready = True

    def find_stale_partitions(self, fetches: dict[int, FetchResult]) -> list[int]:
        """Return the partitions that appear idle during a burst, so `at_end` may be outdated."""
        own_fetches = [fetches[partition] for partition in fetches.keys() & self._buffers.keys()]
        nbytes = sum(map(_estimate_bytes, own_fetches))
        if nbytes < _BURST_BYTES and all(fetch.at_end for fetch in own_fetches):
            return []
        return [
            partition
            for partition, buffer in self._buffers.items()
            if buffer.at_end and not (partition in fetches and fetches[partition].records)
        ]

    def set_stable_ends(self, stable_end_offsets: Offsets) -> None:
        for partition, offset in stable_end_offsets.items():
            buffer = self._buffers[partition]
            buffer.stable_end_offset, buffer.end_offset = offset, max(buffer.end_offset, offset)
            buffer.at_end = buffer.at_end and buffer.position >= offset

    def pop_ready(self, max_records: int = MAX_BATCH_RECORDS) -> RawRecords:
        """Remove and return the earliest records that need not wait for another partition."""
        counts = self._count_ready_records()
        buffered_count = sum(len(buffer.clocks) for buffer in self._buffers.values())
        buffered_bytes = sum(buffer.nbytes for buffer in self._buffers.values())
        limit = min(max_records, int(MAX_BATCH_BYTES * buffered_count / (buffered_bytes + 1)) + 1)
        self.is_ready = sum(counts.values()) > limit
        records = self._pop_merged(self._limit_counts(counts, limit) if self.is_ready else counts)
        self._apply_backpressure(required_offsets={})
        return records

    def pop_until(self, end_offsets: Offsets) -> RawRecords | None:
        """Remove and return the records before `end_offsets`, or None if some are unfetched."""
        self.is_ready = False
        self._apply_backpressure(required_offsets=end_offsets)
        counts = {}
        for partition, offset in sorted(end_offsets.items()):
            if self._buffers[partition].position < offset:
                return None
            counts[partition] = self._buffers[partition].count_before(offset)
        return self._pop_merged(counts)

    def _count_ready_records(self) -> dict[int, int]:
        """Count, per partition, the buffered records that precede every unfetched record."""
        buffers = self._buffers.items()
        lagging = [
            (buffer.watermark, partition) for partition, buffer in buffers if not buffer.at_end
        ]
        if not lagging:
            return {partition: len(buffer.clocks) for partition, buffer in buffers}
        watermark, slowest_partition = min(lagging)
        return {
            partition: int(
                buffer.merge_keys.searchsorted(
                    watermark, "right" if partition <= slowest_partition else "left"
                )
            )
            for partition, buffer in buffers
        }

    def _limit_counts(self, counts: dict[int, int], limit: int) -> dict[int, int]:
        """Reduce the per-partition `counts` to cover only the `limit` earliest records."""
        candidates = {
            partition: self._buffers[partition].merge_keys[: min(count, limit)]
            for partition, count in counts.items()
        }
        last_clock = np.partition(np.concatenate(list(candidates.values())), limit - 1)[limit - 1]
        limited_counts = {
            partition: int(clocks.searchsorted(last_clock))
            for partition, clocks in candidates.items()
        }
        remaining_count = limit - sum(limited_counts.values())
        for partition, clocks in candidates.items():  # ties go to the lower partition
            tied_count = int(clocks.searchsorted(last_clock, "right")) - limited_counts[partition]
            tied_count = min(tied_count, remaining_count)
            limited_counts[partition] += tied_count
            remaining_count -= tied_count
        return limited_counts

    def _pop_merged(self, counts: dict[int, int]) -> RawRecords:
        popped = [
            self._buffers[partition].pop_records(count)
            for partition, count in counts.items()
            if count
        ]
        records = RawRecords.concatenate(
            [segment for segments, _ in popped for segment in segments]
        )
        if len(popped) <= 1:
            return records
        return records[np.argsort(np.concatenate([clocks for _, clocks in popped]), kind="stable")]

    def _apply_backpressure(self, required_offsets: Offsets) -> None:
        """Pause partitions over their byte quota, unless they are before `required_offsets`."""
        quota_bytes = MAX_BUFFERED_BYTES / max(len(self._buffers), 1)
        for partition, buffer in self._buffers.items():
            is_required = buffer.position < required_offsets.get(partition, 0)
            if buffer.is_fetching:
                if buffer.nbytes > quota_bytes and not is_required and not self.is_ready:
                    self._consumer.unassign_partition(partition)
                    buffer.is_fetching = buffer.at_end = False
            elif buffer.nbytes <= quota_bytes / 2 or is_required:
                self._consumer.assign_partition(partition, buffer.position)
                buffer.is_fetching = True


def _estimate_bytes(fetch: FetchResult) -> int:
    return fetch.nbytes + _RECORD_OVERHEAD_BYTES * len(fetch.records)
