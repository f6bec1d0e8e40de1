"""Builds and commits a task's transactions. Each one is published atomically."""

from dataclasses import dataclass, field
from typing import Any, Self

from confluent_kafka import murmur2

from shoal.kafka.broker import (
    GroupMembership,
    OffsetBound,
    Offsets,
    PartitionId,
    TransactionalProducer,
)
from shoal.kafka.checkpoints import CheckpointWriter
from shoal.kafka.journal import PROGRESS_KEY, Entry, JournalRecord, encode_record
from shoal.settings.base import parse_duration_ms
from shoal.state import ChunkStream, State, pack_segments
from shoal.worker.context import Context
from shoal.worker.markers import send_markers
from shoal.worker.processor import OutputDigest, ProcessedBatch
from shoal.worker.recovery import RestoredTask


@dataclass
class PendingTransaction:
    """The contents of the open transaction, from which its `Entry` is built."""

    assignment_partitions: int
    rejected_partitions: int
    member_partitions: int
    invalidated_markers: State | None = None
    changed_settings: dict[str, Any] = field(default_factory=dict)
    end_offsets: list[Offsets] = field(default_factory=list)
    output_digest: OutputDigest = field(default_factory=OutputDigest)

    @classmethod
    def create_empty(cls, context: Context) -> Self:
        context.check_topics(context.deployment)  # a partition count of 0 must mean disabled
        return cls(
            context.get_partition_count(context.topics.assignments),
            context.get_partition_count(context.topics.rejected),
            context.get_partition_count(context.topics.members),
        )


class Committer:
    def __init__(
        self,
        context: Context,
        task_id: int,
        producer: TransactionalProducer,
        membership: GroupMembership,
        restored: RestoredTask,
    ) -> None:
        self._context, self._task_id = context, task_id
        self._producer, self._membership = producer, membership
        self._state_partition = context.get_state_partition(task_id)
        self._order_partition = context.get_order_partition(task_id)
        self.progress, self.processor = restored.progress, restored.processor
        self.transaction = PendingTransaction.create_empty(context)
        replay_period_s = parse_duration_ms(context.settings.replay_period) / 1000
        self.checkpoint_writer = CheckpointWriter(
            self._state_partition, self.progress, restored.stored_checkpoints, replay_period_s
        )
        if restored.is_discontinuity:
            self.begin_checkpoint(is_discontinuity=True)
        if restored.invalidated_markers is not None:
            self.transaction.invalidated_markers = restored.invalidated_markers
            self.publish_batch(self.processor.invalidate_ids(restored.invalidated_markers))
        self.transaction.changed_settings = restored.changed_settings
        self.processor.change_settings(restored.changed_settings)
        self.progress.change_settings(restored.changed_settings)
        self._stale_marker_names = restored.stale_marker_names

    @property
    def has_entries_since_checkpoint(self) -> bool:
        """Whether some transaction follows the newest checkpoint, which may be incomplete."""
        checkpoint = self.progress.pending_checkpoint or self.progress.latest_checkpoint
        return checkpoint is None or checkpoint.next_entry < self.progress.next_entry

    def publish_batch(self, batch: ProcessedBatch) -> None:
        batch.check_outcomes()
        self.transaction.output_digest.add_batch(batch)
        send_batch(self._producer, self._context, self.transaction, batch)

    def commit_transaction(self, complete_checkpoint: bool = False) -> None:
        """A crash before the last step publishes nothing; a crash after it loses nothing."""
        context, producer = self._context, self._producer
        send_snapshots(producer, context, self.transaction)
        # The offsets to recompute this transaction, and the digests to verify the result.
        self._send_entry()
        # Must precede the progress record, which references the completed checkpoints.
        self.checkpoint_writer.send_chunks(producer, complete_checkpoint)
        # The ids that the next owner must not contradict.
        self._send_markers()
        # The offsets at which the next owner resumes.
        self._send_progress()
        # Exposes the consumer lag. The broker refuses it if this worker has left the group.
        producer.send_offsets(context.input_topic, self.progress.offsets, self._membership)
        # If this fails the result is unknown, so the worker restores the task from the log.
        producer.commit_transaction()
        self.transaction = PendingTransaction.create_empty(context)

    def begin_checkpoint(self, is_discontinuity: bool = False) -> int:
        """Serialize the processor and return the size in bytes. Call between transactions."""
        self.checkpoint_writer.discard_pending_checkpoint()
        broker = self._context.reader.broker
        now_s = broker.get_time_s()
        for_replay = self.checkpoint_writer.is_replay_checkpoint(now_s, is_discontinuity)
        output_partitions = self._context.list_output_partitions() if for_replay else []
        state_offset, order_offset, *output_offsets = broker.get_offsets(
            [self._state_partition, self._order_partition, *output_partitions], OffsetBound.END
        )
        output_positions = [
            [*partition_id, offset]
            for partition_id, offset in zip(output_partitions, output_offsets, strict=True)
        ]
        chunks = ChunkStream(
            pack_segments(self.processor.to_state() | {"published": output_positions})
        )
        self.checkpoint_writer.begin_checkpoint(
            chunks, now_s, state_offset, order_offset, is_discontinuity
        )
        return chunks.nbytes

    def _send_entry(self) -> None:
        transaction, progress = self.transaction, self.progress
        if not (
            transaction.end_offsets
            or transaction.changed_settings
            or transaction.invalidated_markers is not None
        ):
            return
        entry = Entry(
            number=progress.next_entry,
            algorithm_version=progress.algorithm_version,
            start_offsets=progress.offsets,
            invalidated_markers=transaction.invalidated_markers,
            changed_settings=transaction.changed_settings,
            end_offsets=transaction.end_offsets,
            assignment_partitions=transaction.assignment_partitions,
            rejected_partitions=transaction.rejected_partitions,
            member_partitions=transaction.member_partitions,
            digest=transaction.output_digest.digest,
            snapshots_digest=transaction.output_digest.snapshots_digest,
        )
        self._send_record(self._order_partition, b"%d" % self._task_id, entry)
        progress.next_entry += 1
        for end_offsets in transaction.end_offsets:
            progress.offsets |= end_offsets

    def _send_markers(self) -> None:
        pipeline = self.processor.pipeline
        markers = pipeline.pop_changed_markers()
        changes = markers["models"]
        if self._stale_marker_names is not None:
            changes = dict.fromkeys(self._stale_marker_names) | pipeline.get_markers()["models"]
            self._stale_marker_names = self.progress.inline_markers = None
        self.progress.min_id = markers["floor"]
        send_markers(self._producer, self._state_partition, changes)

    def _send_progress(self) -> None:
        self.progress.next_id = self.processor.pipeline.next_id
        self._send_record(self._state_partition, PROGRESS_KEY, self.progress)

    def _send_record(self, partition_id: PartitionId, key: bytes, record: JournalRecord) -> None:
        topic, partition = partition_id
        self._producer.send_records(topic, [encode_record(record)], [key], [partition])


def send_batch(
    producer: TransactionalProducer,
    context: Context,
    transaction: PendingTransaction,
    batch: ProcessedBatch,
) -> None:
    """Outcomes are partitioned like the input, to keep key order; events and members by key."""
    topics = context.topics
    if events := batch.encode_events():
        keys, event_values = zip(*events, strict=True)
        producer.send_records(topics.events, event_values, keys)
    if transaction.member_partitions and (members := batch.output.members):
        member_keys, member_values = zip(*members, strict=True)
        partitions = [murmur2(key, transaction.member_partitions) for key in member_keys]
        producer.send_records(topics.members, member_values, member_keys, partitions)
    for topic, partition_count, (input_partitions, outcome_keys, values) in (
        (topics.assignments, transaction.assignment_partitions, batch.get_assignments()),
        (topics.rejected, transaction.rejected_partitions, batch.get_rejections()),
    ):
        if values and partition_count:
            partitions = (input_partitions % partition_count).tolist()
            producer.send_records(topic, values, outcome_keys, partitions)


def send_snapshots(
    producer: TransactionalProducer, context: Context, transaction: PendingTransaction
) -> None:
    snapshots = transaction.output_digest.snapshots
    producer.send_records(context.topics.snapshots, snapshots.values(), snapshots.keys())
