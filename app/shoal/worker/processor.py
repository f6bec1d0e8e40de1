"""The part of a task that depends only on the log, shared by the worker, recovery and replay."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from shoal.decoding import registry as schema_registry
from shoal.errors import ShoalError
from shoal.history.messages import Event
from shoal.kafka.broker import NO_RECORDS, Offsets, RawRecords, TopicConsumer
from shoal.kafka.journal import Entry
from shoal.kafka.reader import RangeReader
from shoal.numeric.arrays import IntArray
from shoal.pipeline.clock import PartitionClocks
from shoal.pipeline.output import Output
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.base import SettingClass
from shoal.settings.load import PipelineSettings, Settings, validate_settings
from shoal.state import KeyedRecord, State
from shoal.worker.merge_buffer import MergeBuffer

# Paths on the current host, whose recorded values may no longer exist.
HOST_SETTINGS = frozenset({"protobuf_descriptor"})
MAX_EVENT_BYTES = 15 << 20  # below the max.message.bytes of the events topic


class IncompleteOutputError(ShoalError):
    """The pipeline gave some record no outcome."""


class Outcomes(NamedTuple):
    """Encoded assignments or rejections."""

    input_partitions: IntArray
    keys: list[bytes | None]
    values: list[bytes]


@dataclass(frozen=True)
class ProcessedBatch:
    """A batch of input records and the pipeline's output for it."""

    records: RawRecords
    output: Output

    def encode_events(self) -> list[KeyedRecord]:
        events = self.output.events
        return [KeyedRecord(event["model"].encode(), _encode_event(event)) for event in events]

    def check_outcomes(self) -> None:
        """Raise unless every record has at least one outcome; `explode` gives it several."""
        output, has_outcome = self.output, np.zeros(len(self.records), bool)
        has_outcome[output.accepted_rows[: len(output.assignments)]] = True
        has_outcome[[rejection.row for rejection in output.rejections]] = True
        if not has_outcome.all():
            row = has_outcome.argmin()
            raise IncompleteOutputError(
                f"the record at partition {self.records.partition[row]}, offset"
                f" {self.records.offset[row]} got no outcome, so nothing was committed; this is a"
                " bug in Shoal"
            )

    def get_assignments(self) -> Outcomes:
        records, rows = self.records, self.output.accepted_rows
        return Outcomes(
            records.partition[rows], records.keys[rows].tolist(), self.output.assignments
        )

    def get_rejections(self) -> Outcomes:
        rejections = self.output.rejections
        return Outcomes(
            self.records.partition[[rejection.row for rejection in rejections]],
            [rejection.key for rejection in rejections],
            [rejection.value for rejection in rejections],
        )


class Processor:
    """A pipeline, with the clocks by which its input partitions are merged."""

    def __init__(self, pipeline: Pipeline, clocks: PartitionClocks) -> None:
        self.pipeline, self.clocks = pipeline, clocks

    @classmethod
    def create_empty(
        cls, settings: Settings, task_id: int, registry: Any, first_id: int = 0
    ) -> Self:
        partition = _get_task_partition(settings, task_id)
        pipeline = Pipeline(
            settings.get_pipeline_settings(), partition, first_id, registry=registry
        )
        return cls(pipeline, PartitionClocks())

    @classmethod
    def from_state(
        cls,
        state: State,
        settings: Settings,
        task_id: int,
        registry: Any,
        recorded_settings: Mapping[str, Any],
    ) -> Self:
        """The operational settings are those in `recorded_settings`, which applied to `state`."""
        pipeline = Pipeline.from_state(
            state["pipeline"],
            _replace_operational(settings.get_pipeline_settings(), recorded_settings),
            _get_task_partition(settings, task_id),
            registry=registry,
        )
        return cls(pipeline, PartitionClocks.from_state(state["clocks"]))

    def to_state(self) -> State:
        return {"pipeline": self.pipeline.to_state(), "clocks": self.clocks.to_state()}

    def create_merge_buffer(self, consumer: TopicConsumer, offsets: Offsets) -> MergeBuffer:
        buffer = MergeBuffer(consumer, self.clocks, self.pipeline.read_times)
        for partition, offset in offsets.items():
            buffer.add_partition(partition, offset)
        return buffer

    def process_records(self, records: RawRecords) -> ProcessedBatch:
        output = self.pipeline.process_batch(records.to_batch())
        self.clocks.advance_clocks(records.partition, records.time)
        return ProcessedBatch(records, output)

    def change_settings(self, changed_settings: Mapping[str, Any]) -> None:
        if changed_settings:
            self.pipeline.apply_settings(
                _replace_operational(self.pipeline.settings, changed_settings)
            )

    def invalidate_ids(self, markers: State) -> ProcessedBatch:
        return ProcessedBatch(NO_RECORDS, self.pipeline.invalidate_ids(markers))


class OutputDigest:
    """The digests of one transaction's output, independent of its batch boundaries."""

    def __init__(self) -> None:
        self.snapshots: dict[bytes, bytes | None] = {}  # only a key's last value is published
        self._hashers = [hashlib.sha256() for _ in range(3)]
        self._members_hasher: Any = None  # absent, it leaves `digest` unchanged

    def add_batch(self, batch: ProcessedBatch) -> None:
        output = batch.output
        rejections = [rejection.value for rejection in output.rejections]
        streams = (output.assignments, rejections, map(orjson.dumps, output.events))
        for hasher, values in zip(self._hashers, streams, strict=True):
            hasher.update(b"".join(values))
        self.snapshots.update(output.writes)
        if output.members:
            self._members_hasher = self._members_hasher or hashlib.sha256()
            self._members_hasher.update(b"".join(value or key for key, value in output.members))

    @property
    def digest(self) -> str:
        hashers = filter(None, [*self._hashers, self._members_hasher])
        return _compute_digest([hasher.digest() for hasher in hashers])

    @property
    def snapshots_digest(self) -> str:
        """Separate from `digest`, because a release may change snapshots and keep every id."""
        return _compute_digest(
            [part or b"" for record in self.snapshots.items() for part in record]
        )


class RecordedOrderReader:
    """Reads the input topic in the order that the journal entries record."""

    def __init__(self, reader: RangeReader, topic: str) -> None:
        self.offsets: Offsets = {}  # the end offsets of the last batch yielded
        self._reader, self._topic = reader, topic
        self._consumer = reader.broker.open_consumer(topic)
        self._buffer: MergeBuffer | None = None
        self._processor: Processor | None = None

    def read_batches(self, entry: Entry, processor: Processor) -> Iterator[RawRecords]:
        """Yield the batches of `entry`. Process each one before requesting the next."""
        is_continuation = entry.start_offsets == self.offsets and processor is self._processor
        if not self._buffer or not is_continuation:
            if self._buffer:
                self._buffer.close()
            self.offsets, self._processor = dict(entry.start_offsets), processor
            self._buffer = processor.create_merge_buffer(self._consumer, entry.start_offsets)
        for end_offsets in entry.end_offsets:
            while (records := self._buffer.pop_until(end_offsets)) is None:
                self._buffer.add_fetches(self._reader.wait_for_fetch(self._consumer, self._topic))
            self.offsets |= end_offsets
            if records:
                yield records

    def close(self) -> None:
        self._consumer.close()


def create_registry_client(settings: Settings) -> Any:
    """Return a Schema Registry client, or None if `schema_registry` is unset."""
    if not settings.schema_registry:
        return None
    return schema_registry.create_registry_client(settings.get_registry_properties())


def _encode_event(event: Event) -> bytes:
    """An event that no Kafka record can hold would block the task, so it loses its `clusters`."""
    value = orjson.dumps(event)
    return value if len(value) <= MAX_EVENT_BYTES else orjson.dumps({**event, "clusters": []})


def _replace_operational(settings: PipelineSettings, values: Mapping[str, Any]) -> PipelineSettings:
    operational = PipelineSettings.select_values(values, SettingClass.OPERATIONAL)
    overrides = {name: value for name, value in operational.items() if name not in HOST_SETTINGS}
    return validate_settings(PipelineSettings, settings.model_dump() | overrides)


def _compute_digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _get_task_partition(settings: Settings, task_id: int) -> int | None:
    return task_id if settings.tasks == "per_partition" else None
