"""Writes and reads checkpoints on the state topic.

A checkpoint's chunks are spread over several transactions, to bound commit latency, and use the
keys of a free slot. The checkpoint takes effect once the progress record references it. The same
transaction deletes the chunks of every checkpoint that the record no longer references. Some
checkpoints are retained for replay. Slots are reused, so the compacted topic has a bounded size.
"""

import math
from collections.abc import Iterator
from itertools import batched, count
from typing import Any

from shoal.kafka.broker import OffsetBound, PartitionId, TransactionalProducer
from shoal.kafka.journal import Checkpoint, Progress
from shoal.kafka.reader import RangeReader
from shoal.state import ChunkStream, State, join_chunks, unpack_state

REPLAY_CHECKPOINTS_PER_PERIOD = 8
MAX_REPLAY_CHECKPOINTS = 24  # each upgrade or id invalidation adds one
_MIN_CHUNKS_PER_COMMIT = 4
_MAX_COMMITS_PER_CHECKPOINT = 6
_MAX_QUEUED_CHUNKS = 32  # in the producer's memory


class CheckpointWriter:
    """Keeps the chunks on the state topic consistent with a task's progress record."""

    def __init__(
        self,
        partition_id: PartitionId,
        progress: Progress,
        stored_checkpoints: dict[int, Checkpoint],
        replay_period_s: float,
    ) -> None:
        self._partition_id, self._progress = partition_id, progress
        self._replay_period_s = replay_period_s
        self._stored_checkpoints = stored_checkpoints  # by slot; they have chunks on the topic
        self._chunks = ChunkStream([])
        self.discard_pending_checkpoint()  # the previous owner's

    @property
    def has_unsent_chunks(self) -> bool:
        return self._progress.pending_checkpoint is not None

    def discard_pending_checkpoint(self) -> None:
        """The next `send_chunks` deletes those of its chunks that are on the topic."""
        self._progress.pending_checkpoint, self._chunks = None, ChunkStream([])

    def is_replay_checkpoint(self, timestamp_s: float, is_discontinuity: bool) -> bool:
        """Return whether a checkpoint taken at `timestamp_s` is retained for replay."""
        if is_discontinuity:
            return True
        elapsed_s = timestamp_s - self._progress.replay_checkpoints[-1].timestamp_s
        return elapsed_s >= self._replay_period_s / REPLAY_CHECKPOINTS_PER_PERIOD

    def begin_checkpoint(
        self,
        chunks: ChunkStream,
        timestamp_s: float,
        state_offset: int,
        order_offset: int,
        is_discontinuity: bool,
    ) -> None:
        """Queue `chunks`. The offsets are the ends of the task's two partitions."""
        self._chunks = chunks
        self._progress.pending_checkpoint = Checkpoint(
            slot=next(slot for slot in count() if slot not in self._stored_checkpoints),
            chunk_count=chunks.chunk_count,
            timestamp_s=timestamp_s,
            offsets=dict(self._progress.offsets),
            next_entry=self._progress.next_entry,
            state_offset=state_offset,
            order_offset=order_offset,
            is_discontinuity=is_discontinuity,
        )

    def send_chunks(self, producer: TransactionalProducer, send_all: bool) -> None:
        """Add the next chunks, and tombstones for obsolete chunks, to the open transaction."""
        topic, partition = self._partition_id
        if checkpoint := self._progress.pending_checkpoint:
            quota = math.ceil(checkpoint.chunk_count / _MAX_COMMITS_PER_CHECKPOINT)
            quota = checkpoint.chunk_count if send_all else max(quota, _MIN_CHUNKS_PER_COMMIT)
            unsent_keys = _list_chunk_keys(checkpoint)[self._chunks.next_number :]
            for keys in batched(unsent_keys[:quota], _MAX_QUEUED_CHUNKS, strict=False):
                values = (next(self._chunks) for _ in keys)
                producer.send_records(topic, values, keys, [partition] * len(keys))
                if len(keys) == _MAX_QUEUED_CHUNKS:
                    producer.flush_records()
            if len(unsent_keys) <= quota:
                self._complete_checkpoint(checkpoint)
        retained = self._progress.get_checkpoints_by_slot()
        obsolete_keys = [
            key
            for slot in self._stored_checkpoints.keys() - retained.keys()
            for key in _list_chunk_keys(self._stored_checkpoints[slot])
        ]
        self._stored_checkpoints = retained
        key_count = len(obsolete_keys)
        producer.send_records(topic, [None] * key_count, obsolete_keys, [partition] * key_count)

    def _complete_checkpoint(self, checkpoint: Checkpoint) -> None:
        progress, replay_checkpoints = self._progress, self._progress.replay_checkpoints
        if not replay_checkpoints:
            progress.initial_checkpoint = checkpoint
        if self.is_replay_checkpoint(checkpoint.timestamp_s, checkpoint.is_discontinuity):
            replay_checkpoints.append(checkpoint)
        period_start_s = checkpoint.timestamp_s - self._replay_period_s
        while len(replay_checkpoints) > MAX_REPLAY_CHECKPOINTS or (
            len(replay_checkpoints) > 1 and replay_checkpoints[1].timestamp_s <= period_start_s
        ):
            del replay_checkpoints[0]
        # An initial checkpoint outlives the replay period only if it holds no record data.
        initial = progress.initial_checkpoint
        if initial and initial.next_entry and initial not in replay_checkpoints:
            progress.initial_checkpoint = None
        progress.latest_checkpoint, progress.pending_checkpoint = checkpoint, None


def load_checkpoint(
    reader: RangeReader[Any], partition_id: PartitionId, checkpoint: Checkpoint
) -> State:
    return unpack_state(join_chunks(_read_chunks(reader, partition_id, checkpoint)))


def _read_chunks(
    reader: RangeReader[Any], partition_id: PartitionId, checkpoint: Checkpoint
) -> Iterator[bytes]:
    missing_keys = set(_list_chunk_keys(checkpoint))
    end_offset = reader.get_offset(partition_id, OffsetBound.END)
    for key, value in reader.read_partition(partition_id, checkpoint.state_offset, end_offset):
        if key in missing_keys and value is not None:
            missing_keys.remove(key)
            yield value
            if not missing_keys:
                return


def _list_chunk_keys(checkpoint: Checkpoint) -> list[bytes]:
    return [b"chunk/%d/%d" % (checkpoint.slot, index) for index in range(checkpoint.chunk_count)]
