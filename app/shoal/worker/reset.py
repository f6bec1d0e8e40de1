"""`shoal reset`: discards the models or skips input records, and never reuses a cluster id."""

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import batched
from typing import override

import orjson

from shoal.errors import ShoalError, StateError
from shoal.kafka.broker import GroupMembership, OffsetBound, Offsets, PartitionId
from shoal.kafka.journal import Progress, read_last_progress
from shoal.kafka.reader import parse_start_position
from shoal.settings.base import parse_duration_ms
from shoal.state import State
from shoal.worker.committer import Committer
from shoal.worker.context import Context
from shoal.worker.markers import decode_markers, read_marker_values
from shoal.worker.recovery import RestoredTask, create_task, rebuild_task
from shoal.worker.validation import check_same_settings

_JOIN_MARGIN_S = 4
_TOMBSTONES_PER_TRANSACTION = 50_000


class Reset:
    """Discards the models, ends their cluster ids, and positions the tasks at `start`."""

    def __init__(self, context: Context, start: str) -> None:
        self._context, self._start = context, start
        # One per state partition, which includes the tasks of an earlier `tasks` setting.
        self._task_ids = range(context.get_partition_count(context.topics.state))

    def describe_effects(self) -> list[str]:
        """Return a sentence for each effect of `apply_changes`; empty if it has none."""
        markers = [
            marker
            for task_id in self._task_ids
            for marker in self._read_markers(task_id, OffsetBound.STABLE_END)[0]["models"].values()
        ]
        cluster_count = sum(len(marker["live"]) for marker in markers)
        return [
            f"Discard {len(markers)} model(s), and publish `died` for {cluster_count} cluster(s).",
            f"Remove every snapshot from {self._context.topics.snapshots}, and every checkpoint.",
            *[f"Remove every key from {self._context.topics.members}."]
            * self._context.settings.members,
            f"Read {self._context.input_topic} from {self._start}. A record that is read again gets"
            " a second outcome.",
        ]

    def apply_changes(self) -> None:
        context, broker = self._context, self._context.reader.broker
        with closing(broker.join_group(context.topics.state, lambda *_: None)) as membership:
            self._wait_for_all_tasks(membership)
            self._delete_members(membership)
            for task_id in self._task_ids:
                self._reset_task(task_id, membership)
                membership.poll(0)

    def _delete_members(self, membership: GroupMembership) -> None:
        """This takes several transactions, because the topic has a key for every record."""
        context, topic = self._context, self._context.topics.members
        if not (partition_count := context.get_partition_count(topic)):
            return
        for task_id in self._task_ids:  # aborts open transactions, which would hide later keys
            context.create_fencing_producer(task_id).close()
        with closing(context.create_fencing_producer(0)) as producer:
            for partition in range(partition_count):
                partition_id = PartitionId(topic, partition)
                end_offset = context.reader.get_offset(partition_id, OffsetBound.END)
                records = context.reader.read_partition(partition_id, 0, end_offset)
                live_keys = (key for key, value in dict(records).items() if value)
                for keys in batched(live_keys, _TOMBSTONES_PER_TRANSACTION, strict=False):
                    producer.send_records(topic, [None] * len(keys), keys, [partition] * len(keys))
                    producer.commit_transaction()
                    membership.poll(0)

    def _reset_task(self, task_id: int, membership: GroupMembership) -> None:
        context = self._context
        with closing(context.create_fencing_producer(task_id)) as producer:
            if restored := self._build_new_state(task_id):
                keys = self._list_obsolete_snapshot_keys() if task_id == 0 else []
                committer = Committer(context, task_id, producer, membership, restored)
                producer.send_records(context.topics.snapshots, [None] * len(keys), keys)
                committer.commit_transaction(complete_checkpoint=True)

    def _wait_for_all_tasks(self, membership: GroupMembership) -> None:
        """Wait one session timeout at most, which is how long a killed worker stays a member."""
        settings, broker = self._context.settings, self._context.reader.broker
        timeout_s = parse_duration_ms(settings.session_timeout) / 1000 + _JOIN_MARGIN_S
        deadline_s = broker.get_time_s() + timeout_s
        while not membership.owned_partitions.issuperset(self._task_ids):
            if broker.get_time_s() > deadline_s:
                raise ShoalError(
                    f"workers of {settings.name} are running; stop them all, then reset"
                )
            membership.poll(0.1)

    def _read_progress(self, task_id: int, bound: OffsetBound) -> Progress | None:
        """Treat an unreadable progress record as missing, since a reset replaces it."""
        context = self._context
        with suppress(StateError):
            return read_last_progress(context.reader, context.get_state_partition(task_id), bound)
        return None

    def _read_markers(self, task_id: int, bound: OffsetBound) -> tuple[State, list[str]]:
        """Return the markers, or none if they are unreadable, and the models that have a record."""
        context = self._context
        values = read_marker_values(context.reader, context.get_state_partition(task_id), bound)
        progress = self._read_progress(task_id, bound)
        with suppress(StateError):
            return decode_markers(progress, values), list(values)
        return decode_markers(progress, {}), list(values)

    def _build_new_state(self, task_id: int) -> RestoredTask | None:
        """Return the state to commit for the task, or None to leave it unchanged."""
        progress = self._read_progress(task_id, OffsetBound.END)
        if not progress and task_id not in self._context.tasks:
            return None
        first_id = progress.next_id if progress else self._find_next_unused_id()
        restored = create_task(self._context, task_id, self._start, first_id)
        if progress:
            restored.stored_checkpoints = progress.get_checkpoints_by_slot()
        markers, restored.stale_marker_names = self._read_markers(task_id, OffsetBound.END)
        if progress or markers["models"]:
            restored.invalidated_markers = markers
        return restored

    def _list_obsolete_snapshot_keys(self) -> list[bytes]:
        records = self._read_topic(self._context.topics.snapshots)
        return sorted({key for key, value in records if value})

    def _find_next_unused_id(self) -> int:
        """Return one more than the largest id in the events, or else in the assignments."""
        topics, max_id = self._context.topics, -1
        for topic in (topics.events, topics.assignments):
            for _, value in self._read_topic(topic):
                with suppress(ValueError, LookupError, TypeError):
                    fields = orjson.loads(value or b"")
                    max_id = max(max_id, int(fields["cluster"]), *fields.get("into", ()))
            if max_id >= 0:
                break
        return max_id + 1

    def _read_topic(self, topic: str) -> Iterator[tuple[bytes, bytes | None]]:
        return self._context.reader.read_topic(topic, self._context.get_partition_count(topic))


class Skip(Reset):
    """Keeps the models, and advances the tasks to `start` or to the first retained record."""

    @override
    def describe_effects(self) -> list[str]:
        return [
            effect
            for task_id in self._context.tasks
            if (progress := self._read_progress(task_id, OffsetBound.STABLE_END))
            for effect in self._describe_task_effects(task_id, progress)
        ]

    def _describe_task_effects(self, task_id: int, progress: Progress) -> Iterator[str]:
        check_same_settings(self._context, progress)
        if self._is_input_recreated(progress):
            yield (
                f"Task {task_id}: skip any records of the old {progress.input_topic} after offsets"
                f" {progress.offsets}, and read {self._context.input_topic} from {self._start}."
            )
            return
        for partition, target_offset in self._get_target_offsets(task_id, progress).items():
            saved_offset = progress.offsets[partition]
            if saved_offset < target_offset:
                yield (
                    f"Partition {partition}: skip offsets {saved_offset} to {target_offset - 1},"
                    " which will get no outcome."
                )
            elif saved_offset > target_offset:
                yield (
                    f"Partition {partition}: rewind from offset {saved_offset} to its end offset,"
                    f" {target_offset}."
                )

    @override
    def _read_progress(self, task_id: int, bound: OffsetBound) -> Progress | None:
        context = self._context
        return read_last_progress(context.reader, context.get_state_partition(task_id), bound)

    def _is_input_recreated(self, progress: Progress) -> bool:
        return progress.input_id != self._context.deployment.input_id

    def _get_target_offsets(self, task_id: int, progress: Progress) -> Offsets:
        reader, topic = self._context.reader, self._context.input_topic
        start = parse_start_position(self._start)
        if self._is_input_recreated(progress):
            return reader.get_offsets(topic, self._context.get_input_partitions(task_id), start)
        requested_offsets = reader.get_offsets(topic, progress.offsets, start)
        end_offsets = reader.get_offsets(topic, progress.offsets, OffsetBound.END)
        return {
            partition: min(max(saved_offset, requested_offsets[partition]), end_offsets[partition])
            for partition, saved_offset in progress.offsets.items()
        }

    @override
    def _build_new_state(self, task_id: int) -> RestoredTask | None:
        progress = self._read_progress(task_id, OffsetBound.END)
        if not progress:
            return None
        target_offsets = self._get_target_offsets(task_id, progress)
        is_recreated = self._is_input_recreated(progress)
        if target_offsets == progress.offsets and not is_recreated:
            return None
        restored = rebuild_task(self._context, task_id, progress)
        restored.is_discontinuity, progress.offsets = True, target_offsets
        if is_recreated:  # the old checkpoints' offsets are invalid in the new topic
            progress.initial_checkpoint, progress.replay_checkpoints = None, []
            progress.input_topic = self._context.input_topic
            progress.input_id = self._context.deployment.input_id
        return restored

    @override
    def _delete_members(self, membership: GroupMembership) -> None:
        """The models continue, so their members do too."""

    @override
    def _list_obsolete_snapshot_keys(self) -> list[bytes]:
        return []
