"""The published markers: each model's live cluster ids and counters, as of the last commit.

The state topic holds one record per model, which a transaction rewrites only if it changed. They
are read only if recovery cannot reproduce the published output, and by a reset.
"""

from collections.abc import Mapping
from typing import TypedDict

import orjson
from pydantic import TypeAdapter, ValidationError

from shoal.errors import StateError
from shoal.kafka.broker import OffsetBound, PartitionId, TransactionalProducer
from shoal.kafka.journal import Progress
from shoal.kafka.reader import RangeReader
from shoal.state import State

_KEY_PREFIX = b"marker/"


class _Marker(TypedDict):
    seq: int
    number: int
    next_id: int
    live: list[int]


_MARKER_ADAPTER = TypeAdapter(_Marker)


def send_markers(
    producer: TransactionalProducer, partition_id: PartitionId, markers: Mapping[str, State | None]
) -> None:
    """`markers` is keyed by model name. None deletes the model's marker."""
    keys = [_KEY_PREFIX + name.encode() for name in markers]
    values = [None if marker is None else orjson.dumps(marker) for marker in markers.values()]
    producer.send_records(partition_id.topic, values, keys, [partition_id.partition] * len(keys))


def read_marker_values(
    reader: RangeReader, partition_id: PartitionId, bound: OffsetBound
) -> dict[str, bytes]:
    """Return the encoded markers by model name. This reads the whole partition."""
    records = reader.read_partition(partition_id, 0, reader.get_offset(partition_id, bound))
    values = {
        key.removeprefix(_KEY_PREFIX).decode(errors="replace"): value
        for key, value in records
        if key and key.startswith(_KEY_PREFIX)
    }
    return {name: value for name, value in values.items() if value is not None}


def decode_markers(progress: Progress | None, values: Mapping[str, bytes]) -> State:
    """Return the markers in the form that `Pipeline.invalidate_ids` takes."""
    if progress and progress.inline_markers is not None:
        return {"floor": progress.min_id, "models": progress.inline_markers}
    try:
        models = {name: _MARKER_ADAPTER.validate_json(value) for name, value in values.items()}
    except ValidationError:
        raise StateError("a stored marker record is corrupt") from None
    return {"floor": progress.min_id if progress else 0, "models": models}


def mark_kept_ids(published: State, *others: State) -> State:
    """Return `published`, with each marker's `kept` set to its ids that all `others` list too."""

    def find_kept_ids(name: str) -> list[int]:
        live_ids = [
            set(markers["models"].get(name, {}).get("live", ())) for markers in (published, *others)
        ]
        return sorted(set.intersection(*live_ids))

    models = published["models"]
    return published | {
        "models": {name: marker | {"kept": find_kept_ids(name)} for name, marker in models.items()}
    }
