"""Parses output records, and finds a cluster's events without holding the others in memory."""

from collections.abc import Generator, Iterator
from typing import Any

import orjson

from shoal.errors import ShoalError
from shoal.history.messages import Event, get_new_ids
from shoal.kafka.broker import RawRecord
from shoal.kafka.subscriber import Subscriber

_FIRST_BLOCK_OFFSETS = 1024


def parse_value(topic: str, record: RawRecord) -> Any:
    try:
        value = orjson.loads(record.value or b"")
    except orjson.JSONDecodeError:
        value = None
    if not isinstance(value, dict) or "model" not in value:
        raise ShoalError(
            f"offset {record.offset} of {topic} was not written by Shoal; check --name"
        )
    return value


def read_events_since_birth(
    subscriber: Subscriber, topic: str, model: str, cluster_id: int
) -> Generator[Event]:
    """Yield the events of `model`, oldest first, from the latest that created `cluster_id`."""

    def read_events(partition: int, start: int, end: int) -> Iterator[tuple[int, Event]]:
        key = model.encode()
        for record in subscriber.reader.read_rows(topic, {partition: (start, end)}):
            if record.key == key:
                yield record.offset, parse_value(topic, record)

    for partition, (first, end) in subscriber.get_ranges(topic).items():
        for block in _split_range_backward(first, end):
            events = read_events(partition, *block)
            if births := [offset for offset, event in events if cluster_id in get_new_ids(event)]:
                yield from (event for _, event in read_events(partition, births[-1], end))
                return
    raise ShoalError(
        f"there is no cluster {cluster_id} in the events topic; `shoal history` lists the live ids"
    )


def _split_range_backward(first: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield ranges of increasing size, newest first, so that a recent birth is found quickly."""
    block_size = _FIRST_BLOCK_OFFSETS
    while end > first:
        start = max(end - block_size, first)
        yield start, end
        end, block_size = start, block_size * 4
