"""The protocols through which Shoal uses Kafka, and the types that they exchange.

`consumer` and `adapter` implement them on confluent-kafka. The tests implement them in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from shoal.decoding.batch import Batch
from shoal.errors import ShoalError
from shoal.numeric.arrays import AnyArray, IntArray

type Offsets = dict[int, int]  # partition -> next offset to read
type RevokeCallback = Callable[[set[int], bool], None]  # (partitions, were_lost)


class InterruptedWorkError(ShoalError):
    """A broker is unavailable, or the task was fenced. The worker restores from the last commit."""


class OffsetExpiredError(InterruptedWorkError):
    """The requested offset is outside the range that the partition retains."""


class OffsetBound(Enum):
    FIRST = auto()  # log start offset
    END = auto()  # high watermark
    STABLE_END = auto()  # last stable offset: the start of the first open transaction


class PartitionId(NamedTuple):
    topic: str
    partition: int


class RawRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    partition: int
    offset: int


@dataclass(frozen=True, slots=True)
class RawRecords:
    """Undecoded records, stored by column so that slicing and merging are vectorized."""

    values: NDArray[np.object_]
    keys: NDArray[np.object_]
    partition: IntArray
    offset: IntArray
    time: IntArray

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, rows: slice | list[int] | AnyArray) -> RawRecords:
        return RawRecords(*(column[rows] for column in self.get_columns()))

    def get_columns(self) -> tuple[AnyArray, ...]:
        return self.values, self.keys, self.partition, self.offset, self.time

    def to_rows(self) -> list[RawRecord]:
        columns = (self.keys, self.values, self.partition, self.offset)
        return list(map(RawRecord, *(column.tolist() for column in columns), strict=True))

    def to_batch(self) -> Batch:
        values, keys = self.values.tolist(), self.keys.tolist()
        return Batch(values, keys, self.partition, self.offset, self.time)

    @staticmethod
    def concatenate(parts: Sequence[RawRecords]) -> RawRecords:
        if len(parts) <= 1:
            return parts[0] if parts else NO_RECORDS
        columns = zip(*(part.get_columns() for part in parts), strict=True)
        return RawRecords(*map(np.concatenate, columns))


NO_RECORDS = RawRecords(
    np.empty(0, object), np.empty(0, object), *(np.empty(0, np.int64) for _ in range(3))
)


@dataclass(frozen=True, slots=True)
class FetchResult:
    """The result of one poll for one partition."""

    records: RawRecords
    nbytes: int
    position: int  # after the records and any transaction markers or aborted records that follow
    end_offset: int  # the partition's last known end offset
    at_end: bool  # no later record was committed at fetch time

    def truncate_at(self, end_offset: int) -> Self:
        """Return the result that the poll would have had if the partition ended at `end_offset`."""
        position = min(self.position, end_offset)
        return replace(
            self,
            records=self.records[: np.searchsorted(self.records.offset, end_offset)],
            position=position,
            end_offset=end_offset,
            at_end=position == end_offset,
        )


class TopicConsumer(Protocol):
    """Reads the committed records of one topic, outside any consumer group."""

    def assign_partition(self, partition: int, offset: int) -> None: ...

    def unassign_partition(self, partition: int) -> None: ...

    def poll(self, timeout_s: float) -> dict[int, FetchResult]: ...

    def close(self) -> None: ...


class GroupMembership(Protocol):
    """Membership of the consumer group. The owner of a state topic partition runs that task."""

    owned_partitions: set[int]

    def poll(self, timeout_s: float) -> None: ...

    def get_group_metadata(self) -> object:
        """Return the member id and generation, which an offset commit requires."""

    def close(self) -> None:
        """Leave the group. Release the tasks first: this need not call the revoke callback."""


class TransactionalProducer(Protocol):
    """The first `send_records` after a commit begins a transaction."""

    def send_records(
        self,
        topic: str,
        values: Iterable[bytes | None],
        keys: Iterable[bytes | None],
        partitions: Iterable[int] | None = None,
    ) -> None: ...

    def flush_records(self) -> None:
        """Wait until the records sent so far are delivered, which frees their memory."""

    def send_offsets(self, topic: str, offsets: Offsets, membership: GroupMembership) -> None: ...

    def commit_transaction(self) -> None: ...

    def close(self) -> None:
        """Try to abort any open transaction, with a short timeout."""


class ReadOnlyBroker(Protocol):
    """The operations that a subscriber needs."""

    def get_time_s(self) -> float:
        """Return the current time in epoch seconds."""

    def open_consumer(self, topic: str) -> TopicConsumer: ...

    def get_offsets(self, partition_ids: Sequence[PartitionId], at: OffsetBound | int) -> list[int]:
        """Return each partition's offset at a bound or at a time in epoch milliseconds.

        A time selects the first record with a timestamp of at least `at`, else the stable end.
        """


class Broker(ReadOnlyBroker, Protocol):
    """The operations that a worker needs."""

    def join_group(self, topic: str, on_revoke: RevokeCallback) -> GroupMembership:
        """Subscribe to `topic`. `poll` calls `on_revoke` before partitions are reassigned."""

    def get_committed_offsets(self, topic: str, partitions: Iterable[int]) -> Offsets:
        """Return the consumer group's offsets, without joining it."""

    def open_producer(self, transactional_id: str, topics: Iterable[str]) -> TransactionalProducer:
        """Fence the previous producer with `transactional_id`, and end its open transaction."""

    def map_concurrently[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Apply an I/O-bound `function` to all `items` concurrently."""
