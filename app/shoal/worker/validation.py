"""The conditions under which a worker refuses to run. `run`, `check` and standbys share them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson

from shoal.errors import NewerFormatError, SettingsError, ShoalError, StateError
from shoal.kafka.broker import OffsetBound
from shoal.kafka.journal import Progress, read_last_progress
from shoal.settings.base import SettingClass, parse_duration_ms
from shoal.settings.load import PipelineSettings, Settings
from shoal.worker.context import Context
from shoal.worker.processor import HOST_SETTINGS

_RESET_HINT = "run `shoal reset` to start again"
_MAX_TIMEOUT_SHARE = 0.75  # the rest of the transaction timeout is left for the commit


class LostInputError(ShoalError):
    """Records without an outcome are no longer in the input topic."""


def check_deployment(context: Context) -> None:
    """Raise the error with which a worker would stop on acquiring a task. This only reads."""
    check_commit_interval(context.settings)
    for task_id in context.tasks:
        with explain_state_errors(context, task_id):
            progress = _read_progress(context, task_id, OffsetBound.STABLE_END)
            if progress is None and _has_group_offsets(context, task_id):
                # The broker can expose a first transaction's offsets before its records.
                progress = _read_progress(context, task_id, OffsetBound.END)
                if progress is None:
                    check_first_start(context, task_id)
            if progress:
                check_progress(context, progress)
    with explain_state_errors(context, 0):
        _check_unused_output(context)


@contextmanager
def explain_state_errors(context: Context, task_id: int) -> Iterator[None]:
    """Add the location and the remedy to a StateError."""
    try:
        yield
    except StateError as error:
        location = f"{context.topics.state}, partition {task_id}"
        hint = "" if isinstance(error, NewerFormatError) else f"; {_RESET_HINT}"
        raise StateError(f"cannot restore from {location}: {error}{hint}") from None


def get_max_commit_interval_s(settings: Settings) -> float:
    return _MAX_TIMEOUT_SHARE * settings.get_transaction_timeout_ms() / 1000


def check_commit_interval(settings: Settings) -> None:
    max_interval_s = get_max_commit_interval_s(settings)
    if parse_duration_ms(settings.commit_every) / 1000 > max_interval_s:
        raise SettingsError(
            f"setting commit_every: transactions of {settings.commit_every} would time out; give"
            f" at most {max_interval_s:g}s, or raise kafka.transaction.timeout.ms"
        )


def check_progress(context: Context, progress: Progress) -> None:
    """Check that a worker with these settings can resume from `progress`."""
    check_same_input(context, progress)
    check_same_settings(context, progress)
    _check_offsets_retained(context, progress)


def check_first_start(context: Context, task_id: int) -> None:
    """Check that a task without a progress record has never run."""
    if _has_group_offsets(context, task_id):
        raise StateError(
            f"it is empty, but group {context.settings.name} has offsets for {context.input_topic},"
            " so the state was deleted or another application uses this group id"
        )
    _check_unused_output(context)


def check_same_input(context: Context, progress: Progress) -> None:
    if progress.input_topic != context.input_topic:
        raise SettingsError(
            f"deployment {context.settings.name} clusters {progress.input_topic}, not"
            f" {context.input_topic}; use another --name, or {_RESET_HINT}"
        )
    if progress.input_id != context.deployment.input_id:
        raise LostInputError(
            f"topic {context.input_topic} was deleted and created again; run `shoal reset --skip`"
            f" to keep the model and read the new topic, or {_RESET_HINT}"
        )


def check_same_settings(context: Context, progress: Progress) -> None:
    changes = find_changed_settings(context, progress)
    for name in PipelineSettings.select_values(changes, SettingClass.OPERATIONAL):
        del changes[name]
    if changes:
        raise SettingsError(
            f"the model's settings have changed ({describe_setting_changes(changes)}); revert them,"
            f" use another --name, or {_RESET_HINT}"
        )


def find_changed_settings(context: Context, progress: Progress) -> dict[str, tuple[Any, Any]]:
    """Return the recorded and the current value of each setting that differs.

    A setting that `progress` lacks was added by a later release, so it had its default value.
    """
    recorded = PipelineSettings().model_dump(mode="json") | progress.settings
    return {
        name: (recorded[name], value)
        for name, value in context.get_model_settings().items()
        if recorded[name] != value and name not in HOST_SETTINGS
    }


def describe_setting_changes(changes: dict[str, tuple[Any, Any]]) -> str:
    return ", ".join(
        f"{name} was {orjson.dumps(old).decode()} and is now {orjson.dumps(new).decode()}"
        for name, (old, new) in changes.items()
    )


def _read_progress(context: Context, task_id: int, bound: OffsetBound) -> Progress | None:
    if task_id >= context.get_partition_count(context.topics.state):
        return None
    return read_last_progress(context.reader, context.get_state_partition(task_id), bound)


def _has_group_offsets(context: Context, task_id: int) -> bool:
    partitions = context.get_input_partitions(task_id)
    return bool(context.reader.broker.get_committed_offsets(context.input_topic, partitions))


def _check_unused_output(context: Context) -> None:
    """Refuse output topics that hold records unless some task has a progress record.

    A task commits a progress record before any output, so the offsets must be read first.
    """
    broker, partition_ids = context.reader.broker, context.list_output_partitions()
    first_offsets = broker.get_offsets(partition_ids, OffsetBound.FIRST)
    end_offsets = broker.get_offsets(partition_ids, OffsetBound.END)
    used_topics = [
        partition_id.topic
        for partition_id, first, end in zip(partition_ids, first_offsets, end_offsets, strict=True)
        if first < end
    ]
    task_ids = range(context.get_partition_count(context.topics.state))
    if used_topics and not any(
        _read_progress(context, task_id, bound)
        for bound in (OffsetBound.STABLE_END, OffsetBound.END)
        for task_id in task_ids
    ):
        raise StateError(
            f"it is empty, but {used_topics[0]} holds records, so the state was deleted or"
            " `shoal replay --to` wrote them, and a first start would reuse their cluster ids"
        )


def _check_offsets_retained(context: Context, progress: Progress) -> None:
    topic, offsets = context.input_topic, progress.offsets
    first_offsets = context.reader.get_offsets(topic, offsets, OffsetBound.FIRST)
    end_offsets = context.reader.get_offsets(topic, offsets, OffsetBound.END)
    for partition, offset in offsets.items():
        first_offset, end_offset = first_offsets[partition], end_offsets[partition]
        if not first_offset <= offset <= end_offset:
            cause = (
                f"retention removed offsets {offset} to {first_offset - 1} before they were read"
                if offset < first_offset
                else f"it ends at offset {end_offset}, before the saved offset {offset}"
            )
            raise LostInputError(
                f"partition {partition} of {topic}: {cause}; run `shoal reset --skip` to continue"
                f" with the same model, or {_RESET_HINT}"
            )
