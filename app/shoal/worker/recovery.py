"""Rebuilds a task from its latest checkpoint and the transactions committed after it."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import structlog

from shoal.errors import StateError
from shoal.kafka.broker import OffsetBound, OffsetExpiredError, TransactionalProducer
from shoal.kafka.checkpoints import load_checkpoint
from shoal.kafka.journal import Checkpoint, Progress, read_entries, read_last_progress
from shoal.kafka.reader import parse_start_position
from shoal.pipeline.pipeline import ALGORITHM_VERSION
from shoal.state import State
from shoal.worker.context import Context
from shoal.worker.markers import decode_markers, mark_kept_ids, read_marker_values
from shoal.worker.processor import OutputDigest, Processor, RecordedOrderReader
from shoal.worker.validation import (
    check_first_start,
    check_progress,
    check_same_input,
    check_same_settings,
    describe_setting_changes,
    explain_state_errors,
    find_changed_settings,
)

log = structlog.get_logger()


@dataclass
class RestoredTask:
    """A task's state, and what its first transaction must publish."""

    progress: Progress
    processor: Processor
    stored_checkpoints: dict[int, Checkpoint] = field(default_factory=dict)  # by slot
    # Whether `processor` cannot be recomputed from the stored checkpoint and entries.
    is_discontinuity: bool = False
    # The published cluster ids that recovery could not reproduce.
    invalidated_markers: State | None = None
    # The new values of operational settings, which `progress` and `processor` do not have yet.
    changed_settings: dict[str, Any] = field(default_factory=dict)
    # The models with a marker record, if those records may differ from the processor's markers.
    stale_marker_names: list[str] | None = None


def restore_task(context: Context, task_id: int, producer: TransactionalProducer) -> RestoredTask:
    """Return the task as of its last commit, or a new task. `producer` must have fenced it."""
    with explain_state_errors(context, task_id):
        try:
            state_partition = context.get_state_partition(task_id)
            progress = read_last_progress(context.reader, state_partition, OffsetBound.END)
            if progress is None:
                return _initialize_task(context, task_id)
            check_progress(context, progress)
            _warn_of_moved_group_offsets(context, progress)
            return rebuild_task(context, task_id, progress)
        except StateError:
            # A worker that was suspended during the read may have seen the next owner's writes.
            # It is then fenced, and this commit raises InterruptedWorkError instead.
            producer.send_records(context.topics.state, [None], [b"probe"], [task_id])
            producer.commit_transaction()
            raise


def create_task(context: Context, task_id: int, start: str, first_id: int = 0) -> RestoredTask:
    """Return a task with no model, positioned at `start`: `earliest`, `latest` or a time."""
    topic, partitions = context.input_topic, context.get_input_partitions(task_id)
    progress = Progress(
        input_topic=topic,
        input_id=context.deployment.input_id,
        initial_partition_count=context.deployment.input_partition_count,
        settings=context.get_model_settings(),
        algorithm_version=ALGORITHM_VERSION,
        offsets=context.reader.get_offsets(topic, partitions, parse_start_position(start)),
    )
    processor = Processor.create_empty(context.settings, task_id, context.registry, first_id)
    return RestoredTask(progress, processor, is_discontinuity=True)


def rebuild_task(context: Context, task_id: int, progress: Progress) -> RestoredTask:
    changes = find_changed_settings(context, progress)
    progress.settings = context.get_model_settings() | {
        name: recorded for name, (recorded, _) in changes.items()
    }
    processor = _load_processor(context, task_id, progress)
    checkpoint_markers = processor.pipeline.get_markers()
    restored = RestoredTask(progress, processor, progress.get_checkpoints_by_slot())
    restored.is_discontinuity = progress.algorithm_version != ALGORITHM_VERSION
    if progress.inline_markers is not None:
        restored.stale_marker_names = []
    if mismatch_reason := _recompute_transactions(context, task_id, progress, processor):
        _reconcile_ids(context, task_id, restored, checkpoint_markers, mismatch_reason)
    if changes:
        log.info(f"applying new settings: {describe_setting_changes(changes)}", task=task_id)
        restored.changed_settings = {name: value for name, (_, value) in changes.items()}
    progress.algorithm_version = ALGORITHM_VERSION
    return restored


def _load_processor(context: Context, task_id: int, progress: Progress) -> Processor:
    checkpoint = progress.latest_checkpoint
    if checkpoint is None:
        raise StateError("the stored progress record is corrupt: it references no checkpoint")
    state = load_checkpoint(context.reader, context.get_state_partition(task_id), checkpoint)
    recorded_settings = progress.settings | checkpoint.previous_settings
    return Processor.from_state(
        state, context.settings, task_id, context.registry, recorded_settings
    )


def _reconcile_ids(
    context: Context, task_id: int, restored: RestoredTask, checkpoint_markers: State, reason: str
) -> None:
    """Plan to replace every id on which the published and the recomputed state may disagree.

    An id that was live at the checkpoint, and still is in both, names the same cluster in both.
    """
    state_partition, processor = context.get_state_partition(task_id), restored.processor
    values = read_marker_values(context.reader, state_partition, OffsetBound.END)
    published = decode_markers(restored.progress, values)
    markers = mark_kept_ids(published, checkpoint_markers, processor.pipeline.get_markers())
    restored.is_discontinuity, restored.invalidated_markers = True, markers
    restored.stale_marker_names = list(values)
    # If recomputation stopped early, the processor has missed the later changes.
    processor.change_settings(restored.progress.settings)
    kept_count, live_count = (
        sum(len(marker[key]) for marker in markers["models"].values()) for key in ("kept", "live")
    )
    log.warning(
        f"{reason}, so only the ids that are unaffected since the last checkpoint continue",
        task=task_id,
        kept_ids=kept_count,
        ended_ids=live_count - kept_count,
    )


def _initialize_task(context: Context, task_id: int) -> RestoredTask:
    """Create a task that has no progress record, after checking that it has never run."""
    start = context.settings.start
    if task_id:
        state_partition = context.get_state_partition(0)
        if progress := read_last_progress(context.reader, state_partition, OffsetBound.STABLE_END):
            check_same_input(context, progress)
            check_same_settings(context, progress)
            if task_id >= progress.initial_partition_count:
                start = "earliest"  # the partition was added after the deployment was created
    check_first_start(context, task_id)
    return create_task(context, task_id, start)


def _warn_of_moved_group_offsets(context: Context, progress: Progress) -> None:
    committed = context.reader.broker.get_committed_offsets(context.input_topic, progress.offsets)
    if committed.items() - progress.offsets.items():
        log.warning(
            "the group's offsets were changed externally, which has no effect: Shoal resumes from"
            " its state topic. Use `shoal reset` to change the position"
        )


def _recompute_transactions(
    context: Context, task_id: int, progress: Progress, processor: Processor
) -> str | None:
    """Reprocess the transactions since the latest checkpoint, without publishing.

    Return the reason why the published output could not be reproduced, or None if it was.
    """
    assert progress.latest_checkpoint
    mismatch_reason = None
    order_partition = context.get_order_partition(task_id)
    entries = read_entries(context.reader, order_partition, progress.latest_checkpoint, progress)
    try:
        with closing(RecordedOrderReader(context.reader, context.input_topic)) as input_reader:
            for entry in entries:
                if progress.input_id != context.deployment.input_id:
                    return "the records since the last checkpoint were deleted with the old topic"
                output_digest = OutputDigest()
                if entry.invalidated_markers is not None:
                    output_digest.add_batch(processor.invalidate_ids(entry.invalidated_markers))
                processor.change_settings(entry.changed_settings)
                for records in input_reader.read_batches(entry, processor):
                    output_digest.add_batch(processor.process_records(records))
                if output_digest.digest != entry.digest and not mismatch_reason:
                    mismatch_reason = (
                        f"transaction {entry.number} of algorithm version {entry.algorithm_version}"
                        f" has different output when recomputed by version {ALGORITHM_VERSION}"
                    )
    except OffsetExpiredError:
        return "the input records or order entries since the last checkpoint have expired"
    return mismatch_reason
