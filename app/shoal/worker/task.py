"""A task that this worker owns, and its schedule of processing, commits and checkpoints."""

from dataclasses import dataclass, field

import structlog

from shoal.kafka.broker import (
    FetchResult,
    GroupMembership,
    OffsetBound,
    Offsets,
    RawRecords,
    TopicConsumer,
    TransactionalProducer,
)
from shoal.settings.base import parse_duration_ms
from shoal.worker.committer import Committer
from shoal.worker.context import Context
from shoal.worker.metrics import Monitor
from shoal.worker.processor import ProcessedBatch
from shoal.worker.recovery import restore_task
from shoal.worker.validation import get_max_commit_interval_s

MAX_RECOMPUTE_S = 2.0  # the target for the processing time that the next owner must repeat
_MAX_CHECKPOINT_TIME_SHARE = 0.05  # of elapsed time, spent serializing checkpoints
_LAG_PER_COMMIT_INTERVAL = 20_000  # records of lag that extend a transaction by `commit_every`
_MAX_COMMIT_INTERVALS = 16  # the longest transaction, in multiples of `commit_every`
_IDLE_COMMIT_INTERVAL_S = 3600  # the broker expires group offsets that are not recommitted

log = structlog.get_logger()


class RejectionRateError(Exception):
    """The rejection rate exceeds `pause_on_rejections`."""


@dataclass
class _TransactionStats:
    """The outcomes of the open transaction, which are reported to the monitor after the commit."""

    start_time_s: float | None = None
    record_count: int = 0
    noise_count: int = 0
    rejection_reasons: list[str] = field(default_factory=list)
    event_types: list[str] = field(default_factory=list)
    embedding_changes: list[str] = field(default_factory=list)


class Task:
    def __init__(
        self,
        context: Context,
        task_id: int,
        producer: TransactionalProducer,
        membership: GroupMembership,
        consumer: TopicConsumer,
        monitor: Monitor,
    ) -> None:
        self.id, self._context, self._monitor = task_id, context, monitor
        self._get_time_s = context.reader.broker.get_time_s
        self._commit_interval_s = parse_duration_ms(context.settings.commit_every) / 1000
        self._max_commit_interval_s = get_max_commit_interval_s(context.settings)
        self._checkpoint_interval_s = parse_duration_ms(context.settings.checkpoint_every) / 1000
        restored = restore_task(context, task_id, producer)
        self._committer = Committer(context, task_id, producer, membership, restored)
        self._committer.commit_transaction(complete_checkpoint=True)
        self.progress = self._committer.progress
        self._processed_offsets = dict(self.progress.offsets)
        self._end_offsets = self._fetch_end_offsets()
        backlog = self._count_backlog()
        log.info("running", task=task_id, input=context.input_topic, backlog=backlog)
        self._stats = _TransactionStats()
        self._last_commit_s = self._last_checkpoint_s = self._get_time_s()
        self._checkpoint_duration_s = 0.0
        # The processing time since the last checkpoint.
        self._recompute_s = MAX_RECOMPUTE_S if self._committer.has_entries_since_checkpoint else 0.0
        self.buffer = restored.processor.create_merge_buffer(consumer, self._processed_offsets)
        # Both are retained while the Schema Registry is unavailable.
        self._unbuffered_fetches: dict[int, FetchResult] = {}
        self._unprocessed_batch: tuple[RawRecords, Offsets] | None = None
        self._update_gauges()

    def add_new_partitions(self) -> None:
        """Start reading the partitions added to the input topic, from their first offsets."""
        context = self._context
        added = set(context.get_input_partitions(self.id)) - self._processed_offsets.keys()
        first_offsets = context.reader.get_offsets(context.input_topic, added, OffsetBound.FIRST)
        for partition, offset in first_offsets.items():
            log.info("reading an added partition", partition=partition)
            self._processed_offsets[partition] = self.progress.offsets[partition] = offset
            self.buffer.add_partition(partition, offset)

    def refresh_lag(self) -> None:
        """Count the records up to the high watermarks, which an open transaction hides."""
        self._end_offsets = self._fetch_end_offsets()
        self._update_gauges()

    def add_fetches(self, fetches: dict[int, FetchResult]) -> None:
        """Call only while `is_ready` is false."""
        context = self._context
        self._unbuffered_fetches = {
            partition: fetches[partition]
            for partition in sorted(fetches.keys() & self._processed_offsets.keys())
        }
        try:
            self._buffer_fetches()
        finally:
            stale_partitions = self.buffer.find_stale_partitions(fetches)
            self.buffer.set_stable_ends(
                context.reader.get_offsets(
                    context.input_topic, stale_partitions, OffsetBound.STABLE_END
                )
            )

    @property
    def is_ready(self) -> bool:
        """Whether `process_next_batch` should be called before the next poll."""
        return bool(self.buffer.is_ready or self._unbuffered_fetches or self._unprocessed_batch)

    def process_next_batch(self) -> None:
        """Process the buffer's ready records, and add the output to the open transaction.

        After a RegistryUnavailableError, the next call continues with the same records.
        """
        start_time_s = self._get_time_s()
        self._buffer_fetches()
        if self._unprocessed_batch is None:
            records = self.buffer.pop_ready()
            end_offsets = dict(self.buffer.offsets.items() - self._processed_offsets.items())
            self._unprocessed_batch = records, end_offsets
        records, end_offsets = self._unprocessed_batch
        if records:
            batch = self._committer.processor.process_records(records)
            self._update_stats(batch, start_time_s)
            self._log_notices(batch)
            self._check_rejection_rate()
            self._committer.publish_batch(batch)
            self._recompute_s += self._get_time_s() - start_time_s
        self._unprocessed_batch = None
        if end_offsets:
            self._processed_offsets |= end_offsets
            self._committer.transaction.end_offsets.append(end_offsets)

    @property
    def has_uncommitted_work(self) -> bool:
        committer = self._committer
        return (
            bool(committer.transaction.end_offsets) or committer.checkpoint_writer.has_unsent_chunks
        )

    @property
    def next_commit_s(self) -> float:
        if not self.has_uncommitted_work:
            return self._last_commit_s + _IDLE_COMMIT_INTERVAL_S
        interval_count = min(1 + self.buffer.lag // _LAG_PER_COMMIT_INTERVAL, _MAX_COMMIT_INTERVALS)
        interval_s = min(interval_count * self._commit_interval_s, self._max_commit_interval_s)
        return self._last_commit_s + interval_s

    def commit_transaction(self, complete_checkpoint: bool = False) -> None:
        self._committer.commit_transaction(complete_checkpoint)
        # Measured after the commit, or a slow broker would leave no time for processing.
        self._last_commit_s = self._get_time_s()

    def report_commit(self) -> None:
        """Report the last commit to the monitor. Unlike a commit, this is not thread-safe."""
        stats, self._stats = self._stats, _TransactionStats()
        self._monitor.record_commit(
            self.id,
            record_count=stats.record_count,
            noise_count=stats.noise_count,
            rejection_reasons=stats.rejection_reasons,
            event_types=stats.event_types,
            embedding_changes=stats.embedding_changes,
            latency_s=self._get_time_s() - (stats.start_time_s or self._last_commit_s),
        )
        self._update_gauges()

    def checkpoint_if_due(self, owned_task_count: int) -> None:
        """Begin a checkpoint on schedule, or earlier if it is cheap and recovery is slow."""
        age_s = self._get_time_s() - self._last_checkpoint_s
        is_recovery_slow = self._recompute_s * owned_task_count >= MAX_RECOMPUTE_S
        budget_s = _MAX_CHECKPOINT_TIME_SHARE * age_s
        is_within_budget = self._checkpoint_duration_s * owned_task_count <= budget_s
        is_due = age_s >= self._checkpoint_interval_s or (is_recovery_slow and is_within_budget)
        if (
            is_due
            and self._committer.has_entries_since_checkpoint
            and not self.has_uncommitted_work
        ):
            self._begin_checkpoint()

    def commit_and_checkpoint(self) -> None:
        """Persist all state, so that the next owner has nothing to recompute."""
        if self._committer.transaction.end_offsets:
            self.commit_transaction()
            self.report_commit()
        if self._committer.has_entries_since_checkpoint:
            self._begin_checkpoint()  # replaces an incomplete one
        if self.has_uncommitted_work:
            self.commit_transaction(complete_checkpoint=True)

    def _buffer_fetches(self) -> None:
        for partition, fetch in list(self._unbuffered_fetches.items()):
            self.buffer.add_fetches({partition: fetch})
            del self._unbuffered_fetches[partition]

    def _fetch_end_offsets(self) -> Offsets:
        context = self._context
        return context.reader.get_offsets(
            context.input_topic, self._processed_offsets, OffsetBound.END
        )

    def _count_backlog(self) -> int:
        offsets = self._processed_offsets
        return sum(max(0, end - offsets[partition]) for partition, end in self._end_offsets.items())

    def _begin_checkpoint(self) -> None:
        self._last_checkpoint_s, self._recompute_s = self._get_time_s(), 0.0
        self._monitor.record_checkpoint(self.id, self._committer.begin_checkpoint())
        self._checkpoint_duration_s = self._get_time_s() - self._last_checkpoint_s

    def _update_stats(self, batch: ProcessedBatch, start_time_s: float) -> None:
        stats, output = self._stats, batch.output
        stats.start_time_s = stats.start_time_s or start_time_s
        stats.record_count += len(output.assignments) + len(output.rejections)
        stats.embedding_changes += output.embedding_changes
        stats.noise_count += output.noise_count
        stats.rejection_reasons += [rejection.reason for rejection in output.rejections]
        stats.event_types += [event["type"] for event in output.events]

    def _log_notices(self, batch: ProcessedBatch) -> None:
        for notice in batch.output.notices:
            log_method = log.warning if notice.is_warning else log.info
            log_method(notice.message, **{"task": self.id, **notice.fields})

    def _check_rejection_rate(self) -> None:
        stats = self._stats
        reason = self._monitor.get_pause_reason(
            self.id, stats.record_count, stats.rejection_reasons
        )
        if reason:
            raise RejectionRateError(reason)

    def _update_gauges(self) -> None:
        pipeline = self._committer.processor.pipeline
        self._monitor.set_model_counts(
            self.id, cluster_count=pipeline.cluster_count, model_count=pipeline.model_count
        )
        self._monitor.set_lag(self.id, max(self.buffer.lag, self._count_backlog()))
