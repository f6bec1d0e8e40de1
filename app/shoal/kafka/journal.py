"""The records that each transaction writes about itself.

An `Entry` goes to the order topic, and the task's `Progress` to the state topic. Recovery relies
on these records, not on the consumer group's offsets. Each field's alias is its stored key, and
keys are written in declaration order.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json, to_json

from shoal.errors import StateError
from shoal.kafka.broker import OffsetBound, OffsetExpiredError, Offsets, PartitionId
from shoal.kafka.reader import RangeReader
from shoal.migration import StateFormat

PROGRESS_KEY = b"progress"


def _extract_markers(fields: dict[str, Any]) -> dict[str, Any]:
    markers = dict(fields.pop("markers", {}))
    return fields | {"floor": markers.get("floor", 0), "markers": markers.get("models", {})}


# Format 2 of an entry only adds optional keys, which a reader of format 1 would ignore.
_ENTRY_FORMAT = StateFormat("a stored entry record", [dict])
_PROGRESS_FORMAT = StateFormat("a stored progress record", [_extract_markers])


def _is_empty(value: object) -> bool:
    return not value


class _StoredModel(BaseModel):
    model_config = ConfigDict(
        strict=True, validate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True
    )


class JournalRecord(_StoredModel):
    state_format: ClassVar[StateFormat]


class Entry(JournalRecord):
    """One transaction: the input offsets of its batches, and digests of its output."""

    state_format = _ENTRY_FORMAT

    format_version: int = Field(default=_ENTRY_FORMAT.version, alias="format")
    number: int = Field(alias="number")
    algorithm_version: int = Field(alias="version")
    start_offsets: Offsets = Field(alias="start")
    invalidated_markers: dict[str, Any] | None = Field(default=None, alias="renounce")
    """The published markers whose ids, except those in `kept`, ended before the first batch."""
    changed_settings: dict[str, Any] = Field(default={}, alias="settings", exclude_if=_is_empty)
    """The operational settings that took new values before the first batch."""
    end_offsets: list[Offsets] = Field(default=[], alias="cuts")
    """For each batch, the end offsets of the partitions that advanced."""
    assignment_partitions: int = Field(default=0, alias="assignment_partitions")
    """The assignments topic's partition count at the time; 0 if assignments were disabled."""
    rejected_partitions: int = Field(default=0, alias="rejected_partitions")
    member_partitions: int = Field(default=0, alias="member_partitions", exclude_if=_is_empty)
    digest: str = Field(default="", alias="digest")
    snapshots_digest: str = Field(default="", alias="snapshots_digest")


class Checkpoint(_StoredModel, frozen=True):
    """The location of a checkpoint's chunks, and its position in the input and order topics."""

    slot: int = Field(alias="slot")
    chunk_count: int = Field(alias="chunks")
    timestamp_s: float = Field(alias="taken_s")
    offsets: Offsets = Field(alias="offsets")
    next_entry: int = Field(alias="entry")
    """The number of the first entry that the checkpoint does not include."""
    state_offset: int = Field(alias="state_offset")
    """A lower bound on the offsets of the chunks in the state partition."""
    order_offset: int = Field(alias="order_offset")
    """A lower bound on the offset of the next entry in the order partition."""
    is_discontinuity: bool = Field(default=False, alias="fresh")
    """Whether the state cannot be recomputed from the preceding checkpoint and entries."""
    previous_settings: dict[str, Any] = Field(default={}, alias="settings", exclude_if=_is_empty)
    """The values, at this checkpoint, of the operational settings that changed after it."""


class Progress(JournalRecord):
    """A task's committed position, and the checkpoints that it retains."""

    state_format = _PROGRESS_FORMAT

    format_version: int = Field(default=_PROGRESS_FORMAT.version, alias="format")
    input_topic: str = Field(alias="input")
    input_id: str = Field(alias="input_id")
    initial_partition_count: int = Field(alias="first_partitions")
    """The input topic's partition count when the deployment was created."""
    settings: dict[str, Any] = Field(alias="settings")
    algorithm_version: int = Field(alias="version")
    offsets: Offsets = Field(alias="offsets")
    inline_markers: dict[str, Any] | None = Field(
        default=None, alias="markers", exclude_if=lambda markers: markers is None
    )
    """Only in format 1: each model's marker. Later formats store them under `marker/MODEL`."""
    min_id: int = Field(default=0, alias="floor")
    """Greater than every id of every dropped model."""
    next_id: int = Field(default=0, alias="next_id")
    next_entry: int = Field(default=0, alias="next_entry")
    initial_checkpoint: Checkpoint | None = Field(default=None, alias="origin")
    replay_checkpoints: list[Checkpoint] = Field(default=[], alias="bases")
    """The checkpoints from which a replay can start, oldest first."""
    latest_checkpoint: Checkpoint | None = Field(default=None, alias="checkpoint")
    pending_checkpoint: Checkpoint | None = Field(default=None, alias="unfinished")
    """The checkpoint whose chunks are still being written."""

    def change_settings(self, changed_settings: dict[str, Any]) -> None:
        """Record new values, and add the values that they replace to each retained checkpoint."""
        replaced = {name: self.settings[name] for name in changed_settings}

        def add_settings(checkpoint: Checkpoint) -> Checkpoint:
            previous_settings = replaced | checkpoint.previous_settings
            return checkpoint.model_copy(update={"previous_settings": previous_settings})

        self.settings = self.settings | changed_settings
        self.replay_checkpoints = list(map(add_settings, self.replay_checkpoints))
        self.initial_checkpoint, self.latest_checkpoint, self.pending_checkpoint = (
            checkpoint and add_settings(checkpoint)
            for checkpoint in (
                self.initial_checkpoint,
                self.latest_checkpoint,
                self.pending_checkpoint,
            )
        )

    def get_checkpoints_by_slot(self) -> dict[int, Checkpoint]:
        retained = [
            self.initial_checkpoint,
            *self.replay_checkpoints,
            self.latest_checkpoint,
            self.pending_checkpoint,
        ]
        return {checkpoint.slot: checkpoint for checkpoint in retained if checkpoint}


def encode_record(record: JournalRecord) -> bytes:
    return record.model_dump_json().encode()


def decode_record[RecordT: JournalRecord](
    value: bytes | None, record_type: type[RecordT]
) -> RecordT:
    """Parse `value`, migrate it to the current format and validate it; or raise StateError."""
    state_format = record_type.state_format
    try:
        fields = from_json(value or b"", allow_inf_nan=False)
        if not isinstance(fields, dict):
            raise ValueError("expected a JSON object")
        # Validated as JSON, where strict mode accepts partition numbers as string keys.
        upgraded = to_json(state_format.upgrade_state(fields))
        return record_type.model_validate_json(upgraded, by_name=False)
    except ValidationError as error:
        detail = error.errors()[0]
        reason = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
    except ValueError as error:
        reason = str(error)
    raise StateError(f"{state_format.subject} is corrupt: {reason}")


def read_last_progress(
    reader: RangeReader[Any], partition_id: PartitionId, bound: OffsetBound
) -> Progress | None:
    """Search backward from `bound`, so that the cost is independent of compaction progress."""
    searched_offset = reader.get_offset(partition_id, OffsetBound.FIRST)
    # Repeats if the bound moves: a new progress record lets compaction remove the earlier ones.
    while (bound_offset := reader.get_offset(partition_id, bound)) > searched_offset:
        end_offset, span = bound_offset, 4
        while end_offset > searched_offset:
            records = reader.read_partition(partition_id, end_offset - span, end_offset)
            if values := [value for key, value in records if key == PROGRESS_KEY]:
                return decode_record(values[-1], Progress)
            end_offset, span = end_offset - span, span * 8
        searched_offset = bound_offset
    return None


def read_entries(
    reader: RangeReader, partition_id: PartitionId, checkpoint: Checkpoint, progress: Progress
) -> Iterator[Entry]:
    """Yield the entries from `checkpoint` up to `progress`."""
    expected_number = checkpoint.next_entry
    if expected_number >= progress.next_entry:
        return
    end_offset = reader.get_offset(partition_id, OffsetBound.END)
    for _, value in reader.read_partition(partition_id, checkpoint.order_offset, end_offset):
        entry = decode_record(value, Entry)
        if entry.number != expected_number:
            break
        yield entry
        expected_number += 1
        if expected_number == progress.next_entry:
            return
    raise OffsetExpiredError(
        f"{partition_id.topic} no longer contains the entry of transaction {expected_number}"
    )
