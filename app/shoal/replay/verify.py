"""Compares a replay with the deployment's published output, record by record."""

from collections import deque
from contextlib import closing
from itertools import islice
from typing import NamedTuple, override

import orjson
import structlog
from confluent_kafka import murmur2

from shoal.errors import ShoalError
from shoal.kafka.broker import OffsetBound, Offsets
from shoal.kafka.journal import Entry
from shoal.pipeline.pipeline import ALGORITHM_VERSION
from shoal.replay.runner import ReplayError, TimeRange, read_recorded_progress, run_replay
from shoal.replay.sinks import ReplaySink
from shoal.state import State
from shoal.text import escape_control_characters
from shoal.worker.context import Context
from shoal.worker.processor import OutputDigest, ProcessedBatch

_MAX_BUFFERED_RECORDS = 100_000  # per partition; above this, fetching is paused
_MAX_EXCERPT_BYTES = 400

log = structlog.get_logger()


class MismatchError(ShoalError):
    """The replayed output differs from the published output."""


def verify_replay(context: Context, time_range: TimeRange) -> Verifier:
    """Raise MismatchError at the first difference; otherwise return the verifier's counts."""
    if not read_recorded_progress(context, 0):
        raise ReplayError(
            f"deployment {context.settings.name} has published nothing from {context.input_topic};"
            " check --name and --input"
        )
    topics = context.topics
    required_topics = [topics.events, topics.rejected, topics.snapshots, topics.order]
    for topic in required_topics + [topics.members] * context.settings.members:
        if not context.get_partition_count(topic):
            raise MismatchError(f"topic {topic} was deleted, with the records published to it")
    with closing(Verifier(context)) as verifier:
        run_replay(context, time_range, verifier, OffsetBound.END)
    if verifier.skipped_count and not verifier.record_count:
        raise ReplayError(f"nothing was verified. {verifier.describe_skipped()}")
    return verifier


class _PublishedRecord(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


class _TopicComparator:
    """Compares expected records with one task's records on `topic`, from `start_offsets` on."""

    def __init__(self, context: Context, topic: str, task_id: int, start_offsets: Offsets) -> None:
        self._context, self._topic, self._task_id = context, topic, task_id
        self._end_offsets = context.reader.get_offsets(topic, start_offsets, OffsetBound.END)
        self._positions = dict(start_offsets)
        self._buffers = {partition: deque[_PublishedRecord]() for partition in start_offsets}
        self._assigned_partitions: set[int] = set()
        self._consumer = context.reader.broker.open_consumer(topic)

    def expect_record(self, partition: int, key: bytes | None, value: bytes | None) -> None:
        while record := self._pop_record(partition, self._end_offsets[partition]):
            if (record.key, record.value) == (key, value):
                return
            if self._belongs_to_task(record):
                raise MismatchError(
                    f"first difference at {self._topic}, partition {partition}, offset"
                    f" {record.offset}: {_describe_difference(record.value, value)}"
                )
        raise MismatchError(
            f"first difference at {self._topic}, partition {partition}: it ends without"
            f" {_format_excerpt(value)}"
        )

    def expect_end(self, end_offsets: Offsets) -> None:
        """Check that the task has no further records before `end_offsets`."""
        for partition, end_offset in end_offsets.items():
            while (
                record := self._pop_record(partition, end_offset)
            ) and record.offset < end_offset:
                if self._belongs_to_task(record):
                    raise MismatchError(
                        f"first difference at {self._topic}, partition {partition}, offset"
                        f" {record.offset}: the replay ends without {_format_excerpt(record.value)}"
                    )

    def close(self) -> None:
        self._consumer.close()

    def _pop_record(self, partition: int, end_offset: int) -> _PublishedRecord | None:
        buffer = self._buffers[partition]
        while not buffer and self._positions[partition] < end_offset:
            self._fetch_records(partition)
        return buffer.popleft() if buffer else None

    def _fetch_records(self, required_partition: int) -> None:
        if required_partition not in self._assigned_partitions:
            self._consumer.assign_partition(required_partition, self._positions[required_partition])
            self._assigned_partitions.add(required_partition)
        fetches = self._context.reader.wait_for_fetch(self._consumer, self._topic)
        for partition, fetch in fetches.items():
            records, buffer = fetch.records, self._buffers[partition]
            offsets = records.offset.tolist()
            buffer.extend(map(_PublishedRecord, offsets, records.keys, records.values, strict=True))
            self._positions[partition] = fetch.position
            if len(buffer) > _MAX_BUFFERED_RECORDS:
                self._consumer.unassign_partition(partition)
                self._assigned_partitions.discard(partition)

    def _belongs_to_task(self, record: _PublishedRecord) -> bool:
        """Tasks share output partitions. Return False only if `record` names another task."""
        if not self._context.is_per_partition:
            return True
        fields = _parse_object(record.value)
        if record.value is None:  # a member's tombstone
            fields["model"] = (record.key or b"").partition(b"/")[0].decode(errors="replace")
        owner = str(fields.get("partition", str(fields.get("model")).rpartition("@")[2]))
        return owner == str(self._task_id) or owner not in map(str, self._context.tasks)


class Verifier(ReplaySink):
    requires_same_algorithm = True

    def __init__(self, context: Context) -> None:
        self.record_count = self.event_count = self.transaction_count = self.skipped_count = 0
        self._context = context
        self._output_digest = OutputDigest()
        self._comparators: dict[str, _TopicComparator] = {}  # by topic
        self._other_algorithm_versions: set[int] = set()
        # Read before any progress record, so the replay must cover every record before them.
        self._stable_end_offsets = {
            topic: context.reader.get_offsets(
                topic, range(context.get_partition_count(topic)), OffsetBound.STABLE_END
            )
            for topic in {partition_id.topic for partition_id in context.list_output_partitions()}
        }

    @override
    def start_task(self, task_id: int, checkpoint_state: State) -> None:
        self.close()
        self._task_id = task_id
        context = self._context
        for topic, partitions in self._stable_end_offsets.items():
            stored_offsets = {
                partition: offset
                for stored_topic, partition, offset in checkpoint_state["published"]
                if stored_topic == topic and partition in partitions
            }
            if topic == context.topics.members and not stored_offsets:
                continue  # `members` was off at the checkpoint, so only the digests cover it
            start_offsets = dict.fromkeys(partitions, 0) | stored_offsets
            first_offsets = context.reader.get_offsets(topic, start_offsets, OffsetBound.FIRST)
            if any(
                start_offsets[partition] < offset for partition, offset in first_offsets.items()
            ):
                log.warning(f"part of {topic} has expired, so only its digests are compared")
            else:
                self._comparators[topic] = _TopicComparator(context, topic, task_id, start_offsets)

    @override
    def observe_batch(self, entry: Entry, batch: ProcessedBatch) -> None:
        self._output_digest.add_batch(batch)
        self.record_count += len(batch.records)
        self.event_count += len(batch.output.events)
        self._compare_batch(entry, batch)

    @override
    def skip_transaction(self, entry: Entry) -> None:
        self.skipped_count += 1
        self._other_algorithm_versions |= {entry.algorithm_version} - {ALGORITHM_VERSION}

    def describe_skipped(self) -> str:
        versions = " and ".join(map(str, sorted(self._other_algorithm_versions)))
        return (
            f"Skipped {self.skipped_count:,} transactions, up to the first checkpoint after"
            f" an upgrade: algorithm version {versions} wrote that range, and this release has"
            f" version {ALGORITHM_VERSION}"
        )

    @override
    def finish_transaction(self, entry: Entry) -> None:
        output_digest, self._output_digest = self._output_digest, OutputDigest()
        prefix = (
            f"first difference in transaction {entry.number} of task {self._task_id}, from offsets"
            f" {entry.start_offsets}"
        )
        if output_digest.digest != entry.digest:
            raise MismatchError(f"{prefix}: its output digest differs")
        if output_digest.snapshots_digest != entry.snapshots_digest:
            raise MismatchError(f"{prefix}: its snapshots differ")
        self.transaction_count += 1

    @override
    def finish_task(self, is_complete: bool) -> None:
        self._output_digest = OutputDigest()
        if is_complete:
            for topic, comparator in self._comparators.items():
                comparator.expect_end(self._stable_end_offsets[topic])
        self.close()

    def close(self) -> None:
        while self._comparators:
            self._comparators.popitem()[1].close()

    def _compare_batch(self, entry: Entry, batch: ProcessedBatch) -> None:
        topics = self._context.topics
        for topic, partition_count, (input_partitions, keys, values) in (
            (topics.assignments, entry.assignment_partitions, batch.get_assignments()),
            (topics.rejected, entry.rejected_partitions, batch.get_rejections()),
        ):
            if values and partition_count > self._context.deployment.partition_counts.get(topic, 0):
                raise MismatchError(f"topic {topic} was deleted, with the records published to it")
            if values and not partition_count and topic == topics.rejected:
                raise MismatchError(
                    f"transaction {entry.number} published no rejections to {topic}"
                )
            if partition_count and (comparator := self._comparators.get(topic)):
                partitions = (input_partitions % partition_count).tolist()
                for partition, key, value in zip(partitions, keys, values, strict=True):
                    comparator.expect_record(partition, key, value)
        if comparator := self._comparators.get(topics.events):
            partition_count = self._context.get_partition_count(topics.events)
            for event in batch.encode_events():
                partition = murmur2(event.key, partition_count)
                comparator.expect_record(partition, event.key, event.value)
        if entry.member_partitions and (comparator := self._comparators.get(topics.members)):
            for member in batch.output.members:
                comparator.expect_record(murmur2(member.key, entry.member_partitions), *member)


def _parse_object(value: bytes | None) -> dict[str, object]:
    """Return the JSON object in `value`, or an empty dict if it holds none."""
    try:
        fields = orjson.loads(value or b"")
    except orjson.JSONDecodeError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _describe_difference(published: bytes | None, replayed: bytes | None) -> str:
    published_fields = _parse_object(published)
    differing_names = (
        name
        for name, value in _parse_object(replayed).items()
        if published_fields.get(name) != value
    )
    field_list = ", ".join(islice(differing_names, 5))
    difference = "the key" if published == replayed else field_list or "the bytes"
    return (
        f"published {_format_excerpt(published)}, replayed {_format_excerpt(replayed)}"
        f" (differing in {difference})"
    )


def _format_excerpt(value: bytes | None) -> str:
    value = value or b""
    excerpt = escape_control_characters(value[:_MAX_EXCERPT_BYTES].decode(errors="replace"))
    return excerpt + ("..." if len(value) > _MAX_EXCERPT_BYTES else "")
