"""Reprocesses a time range of the input. It only reads, and joins no consumer group.

If the deployment has processed the input, replay starts from one of its checkpoints and follows
the recorded order. Otherwise it merges the partitions by time, which is deterministic.
"""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np
import structlog

from shoal.errors import ShoalError
from shoal.kafka.broker import OffsetBound, Offsets, RawRecords
from shoal.kafka.checkpoints import load_checkpoint
from shoal.kafka.journal import Checkpoint, Entry, Progress, read_entries, read_last_progress
from shoal.numeric.arrays import BoolArray
from shoal.pipeline.pipeline import ALGORITHM_VERSION
from shoal.replay.by_time import replay_by_time
from shoal.replay.sinks import ReplaySink
from shoal.settings.load import PipelineSettings, Settings, validate_settings
from shoal.timestamps import parse_time
from shoal.worker.context import Context
from shoal.worker.processor import ProcessedBatch, Processor, RecordedOrderReader
from shoal.worker.validation import describe_setting_changes, find_changed_settings

log = structlog.get_logger()


class ReplayError(ShoalError):
    """The requested time range cannot be replayed."""


@dataclass(frozen=True)
class TimeRange:
    """Bounds on the input's Kafka timestamps, in epoch milliseconds. None is unbounded."""

    since_ms: int | None = None
    until_ms: int | None = None

    @classmethod
    def from_options(cls, since: str | None, until: str | None) -> Self:
        """Parse the values of `--from` and `--until`."""
        since_ms = None if since in (None, "earliest") else parse_time(since)
        until_ms = None if until in (None, "latest") else parse_time(until)
        if since_ms is not None and until_ms is not None and until_ms <= since_ms:
            raise ReplayError("--until must be later than --from")
        return cls(since_ms, until_ms)


def read_recorded_progress(
    context: Context, task_id: int, bound: OffsetBound = OffsetBound.STABLE_END
) -> Progress | None:
    """Return None if the deployment has never run the task on this input topic."""
    if task_id >= context.get_partition_count(context.topics.state):
        return None
    progress = read_last_progress(context.reader, context.get_state_partition(task_id), bound)
    if progress and progress.input_id == context.deployment.input_id and progress.offsets:
        return progress
    return None


def merge_recorded_settings(settings: Settings, progress: Progress | None) -> Settings:
    """Return the model settings in `progress`, overridden by those set in `settings`."""
    overrides = {
        field.alias or name: getattr(settings, name)
        for name, field in Settings.model_fields.items()
        if name in settings.model_fields_set
        and (name != "engine_options" or settings.engine_options)
    }
    known_names = {*PipelineSettings.model_fields, "tasks"}
    recorded = progress.settings if progress else {}
    recorded = {name: value for name, value in recorded.items() if name in known_names}
    return validate_settings(Settings, recorded | overrides)


def run_replay(
    context: Context,
    time_range: TimeRange,
    sink: ReplaySink,
    bound: OffsetBound = OffsetBound.STABLE_END,
) -> None:
    """Replay the tasks sequentially, each up to its last progress record before `bound`."""
    setting_changes = None
    for task_id in context.tasks:
        progress = read_recorded_progress(context, task_id, bound)
        if progress and progress.settings["tasks"] == context.settings.tasks:
            # Compared with the first task's only: other tasks can have other operational settings.
            if setting_changes is None:
                setting_changes = describe_setting_changes(find_changed_settings(context, progress))
            _RecordedReplay(context, task_id, progress, time_range, sink, setting_changes).run()
        else:
            log.info("no order is recorded, so the partitions are merged by time", task=task_id)
            replay_by_time(context, task_id, time_range.since_ms, time_range.until_ms, sink)


class _RecordedReplay:
    """The replay of one task in its recorded order."""

    def __init__(
        self,
        context: Context,
        task_id: int,
        progress: Progress,
        time_range: TimeRange,
        sink: ReplaySink,
        setting_changes: str,
    ) -> None:
        """If `setting_changes` describes any, the recorded state and settings are not used."""
        self._context, self._task_id, self._progress, self._sink = context, task_id, progress, sink
        self._start_offsets = self._find_offsets(time_range.since_ms)
        self._end_offsets = self._find_offsets(time_range.until_ms)
        self._setting_changes = setting_changes
        self._is_in_range = time_range.since_ms is None
        self._is_output_started = False  # whether the sink has the processor's starting state

    def run(self) -> None:
        context = self._context
        if self._start_offsets is None:
            checkpoint = self._find_oldest_checkpoint()
        else:
            checkpoint = self._find_checkpoint_before(self._start_offsets)
        if self._setting_changes:
            log.info(f"what if: {self._setting_changes}. The model starts empty")
            self._processor = Processor.create_empty(
                context.settings, self._task_id, context.registry
            )
        self._restore_checkpoint(checkpoint, is_start=True)
        self._sink.finish_task(is_complete=self._replay_entries(checkpoint))

    def _find_offsets(self, time_ms: int | None) -> Offsets | None:
        if time_ms is None:
            return None
        context = self._context
        return context.reader.get_offsets(context.input_topic, self._progress.offsets, time_ms)

    def _restore_checkpoint(self, checkpoint: Checkpoint, is_start: bool) -> None:
        context, task_id = self._context, self._task_id
        state = load_checkpoint(context.reader, context.get_state_partition(task_id), checkpoint)
        if is_start:
            self._sink.start_task(task_id, state)
        if not self._setting_changes:
            recorded_settings = self._progress.settings | checkpoint.previous_settings
            self._processor = Processor.from_state(
                state, context.settings, task_id, context.registry, recorded_settings
            )
            self._is_output_started = False

    def _replay_entries(self, start: Checkpoint) -> bool:
        """Return False if the last transaction was skipped, or is after the time range."""
        context, progress, is_skipping = self._context, self._progress, False
        later = [
            checkpoint
            for checkpoint in progress.replay_checkpoints
            if checkpoint.timestamp_s > start.timestamp_s
        ]
        checkpoints = {checkpoint.next_entry: checkpoint for checkpoint in later}
        # The state at these entries cannot be recomputed from the log, so it is loaded.
        discontinuities = {
            checkpoint.next_entry for checkpoint in later if checkpoint.is_discontinuity
        }
        order_partition = context.get_order_partition(self._task_id)
        with closing(RecordedOrderReader(context.reader, context.input_topic)) as input_reader:
            for entry in read_entries(context.reader, order_partition, start, progress):
                is_foreign = entry.algorithm_version != ALGORITHM_VERSION
                if (is_foreign and self._sink.requires_same_algorithm) or (
                    is_skipping and entry.number not in checkpoints
                ):
                    self._sink.skip_transaction(entry)
                    is_skipping = True
                    continue
                if is_skipping or entry.number in discontinuities:
                    self._restore_checkpoint(checkpoints[entry.number], is_start=is_skipping)
                    is_skipping = False
                if not self._replay_transaction(entry, input_reader):
                    return False
        return not is_skipping

    def _replay_transaction(self, entry: Entry, input_reader: RecordedOrderReader) -> bool:
        """Return False if the time range ended within the transaction."""
        if entry.invalidated_markers is not None and not self._setting_changes:
            self._emit_batch(entry, self._processor.invalidate_ids(entry.invalidated_markers))
            self._is_output_started = False
        if entry.changed_settings and not self._setting_changes:
            self._processor.change_settings(entry.changed_settings)
            self._is_output_started = False
        for records in input_reader.read_batches(entry, self._processor):
            end_row = self._find_end_row(records, input_reader.offsets)
            self._replay_records(entry, records[:end_row])
            if end_row < len(records):
                return False
        self._sink.finish_transaction(entry)
        return True

    def _find_end_row(self, records: RawRecords, positions: Offsets) -> int:
        """Return the row after the range's last record, once all `positions` are past the range."""
        end_offsets = self._end_offsets
        if not end_offsets or any(
            positions.get(partition, 0) < offset for partition, offset in end_offsets.items()
        ):
            return len(records)
        return int(np.flatnonzero(_is_before(records, end_offsets)).max(initial=-1)) + 1

    def _replay_records(self, entry: Entry, records: RawRecords) -> None:
        if not self._is_in_range:
            assert self._start_offsets is not None
            rows_in_range = np.flatnonzero(~_is_before(records, self._start_offsets))
            start_row = int(rows_in_range.min(initial=len(records)))
            if start_row:
                self._emit_batch(entry, self._processor.process_records(records[:start_row]))
            records, self._is_in_range = records[start_row:], start_row < len(records)
        if records:
            if not self._is_output_started:
                self._sink.start_output(self._task_id, self._processor)
                self._is_output_started = True
            self._emit_batch(entry, self._processor.process_records(records))

    def _emit_batch(self, entry: Entry, batch: ProcessedBatch) -> None:
        self._sink.observe_batch(entry, batch)
        if self._is_in_range:
            self._sink.write_batch(batch)

    def _filter_replayable(self, checkpoints: list[Checkpoint]) -> list[Checkpoint]:
        """Return the `checkpoints` whose subsequent input records and entries are retained."""
        context, reader = self._context, self._context.reader
        topic, order_partition = context.input_topic, context.get_order_partition(self._task_id)
        first_offsets = reader.get_offsets(topic, self._progress.offsets, OffsetBound.FIRST)
        first_order_offset = reader.get_offset(order_partition, OffsetBound.FIRST)
        replayable = [
            checkpoint
            for checkpoint in checkpoints
            if checkpoint.order_offset >= first_order_offset
            and all(
                offset >= first_offsets[partition]
                for partition, offset in checkpoint.offsets.items()
            )
        ]
        if not replayable:
            raise ReplayError(
                f"retention has removed records of {topic} or {context.topics.order} after every"
                " retained checkpoint; use an unused --name to replay the remaining records from"
                " an empty model"
            )
        return replayable

    def _find_oldest_checkpoint(self) -> Checkpoint:
        initial = self._progress.initial_checkpoint
        candidates = [*filter(None, [initial]), *self._progress.replay_checkpoints]
        oldest = self._filter_replayable(candidates)[0]
        if oldest != initial:
            log.warning(
                "the start has expired, so the replay begins at the checkpoint of"
                f" {_format_checkpoint_time(oldest)}"
            )
        return oldest

    def _find_checkpoint_before(self, offsets: Offsets) -> Checkpoint:
        checkpoints = self._filter_replayable(self._progress.replay_checkpoints)
        for checkpoint in reversed(checkpoints):
            if checkpoint == self._progress.initial_checkpoint or all(
                offset <= offsets[partition] for partition, offset in checkpoint.offsets.items()
            ):
                return checkpoint
        raise ReplayError(
            "--from is outside the replay period: the oldest checkpoint was taken at"
            f" {_format_checkpoint_time(checkpoints[0])}. Use a later --from or omit it;"
            " replay_period sets the period"
        )


def _is_before(records: RawRecords, offsets: Offsets) -> BoolArray:
    """Return a mask of the records whose offset is below their partition's entry in `offsets`."""
    limits = np.array([offsets.get(partition, 0) for partition in range(max(offsets) + 1)])
    return np.asarray(records.offset < limits[records.partition])


def _format_checkpoint_time(checkpoint: Checkpoint) -> str:
    return f"{datetime.fromtimestamp(checkpoint.timestamp_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
