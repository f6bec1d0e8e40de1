"""The subscriber API. It reads a deployment's output topics, and only their committed records."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Literal, Self

from shoal.errors import ShoalError
from shoal.history.messages import Assignment, Event, Member, format_member_prefix
from shoal.kafka.broker import RawRecord
from shoal.kafka.events import parse_value, read_events_since_birth
from shoal.kafka.reader import OffsetRanges
from shoal.kafka.subscriber import Subscriber, get_end_offsets
from shoal.kafka.topics import Topics
from shoal.queries.history import History, QueryResult
from shoal.queries.lineage import Lineage, trace_lineage
from shoal.queries.snapshot import SnapshotStore
from shoal.queries.table import ClusterTable, select_model
from shoal.settings.connection import ConnectionSettings
from shoal.settings.load import validate_settings

# Lazy, because only prediction needs the engines.
lazy from shoal.kafka.checkpoint_reader import CheckpointReader
lazy from shoal.pipeline.predictor import Predictor

type StartPosition = Literal["earliest", "latest"]


class _SubscriberOwner:
    _subscriber: Subscriber

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._subscriber.close()


class Client(_SubscriberOwner):
    """Takes the connection settings of `shoal run`, such as `brokers`, `name` and `kafka`.

    Neither a client nor a table that it returns is thread-safe.
    """

    def __init__(self, settings: ConnectionSettings | None = None, /, **values: Any) -> None:
        self._settings = settings or validate_settings(ConnectionSettings, values)
        self._topics = Topics(self._settings.name)
        self._subscriber = self._open_subscriber()

    def _open_subscriber(self) -> Subscriber:
        return Subscriber(self._settings)

    def events(
        self, model: str | None = None, *, start: StartPosition = "earliest", follow: bool = True
    ) -> Iterator[Event]:
        """Iterate over each model's events in order. Without `follow`, stop at the current end."""
        return self._iterate_values(self._topics.events, model, start, follow)

    def assignments(
        self, model: str | None = None, *, start: StartPosition = "earliest", follow: bool = True
    ) -> Iterator[Assignment]:
        """Iterate over the assignments, in order within each partition."""
        return self._iterate_values(self._topics.assignments, model, start, follow)

    def table(self, model: str | None = None) -> LiveTable:
        """Return the live clusters of `model`, or of all models."""
        return LiveTable(self._settings, model, subscriber=self._open_subscriber())

    def get_members(self, model: str | None = None) -> dict[str, Member]:
        """Return the last value of each of the model's keys in the members topic, by record id."""
        topic, model = self._topics.members, model or self.history().model
        prefix = format_member_prefix(model).encode()
        records = self._subscriber.reader.read_rows(topic, self._subscriber.get_ranges(topic))
        latest = {
            record.key: record for record in records if (record.key or b"").startswith(prefix)
        }
        members = (parse_value(topic, record) for record in latest.values() if record.value)
        return {member["id"]: member for member in members}

    def load_predictor(self, model: str | None = None) -> Predictor:
        """Return a predictor with the model of the newest checkpoint. `model` is optional if
        there is only one."""
        reader = CheckpointReader(self._open_subscriber, self._topics.state, model)
        return Predictor(reader.read_task, model)

    def history(self, model: str | None = None) -> History:
        """Return the current snapshot pyramid. `model` is optional if there is only one."""
        store = self._read_snapshots(model)
        return self._build_history(store, select_model(store.models, model))

    def resolve(self, cluster: int, model: str | None = None, *, seq: int = -1) -> list[int]:
        """Return the ids of the live successors of `cluster`; empty if they have all died.

        Pass an assignment's `seq` to exclude the clusters that split off before it.
        """
        model = self.history().model if model is None else model
        return self._trace_lineage(cluster, model, seq).successor_ids

    def lineage(self, cluster: int, model: str | None = None) -> QueryResult:
        """Return the `events` of `cluster` and its live successors, under `clusters`.

        `model` may name a model that has expired.
        """
        store = self._read_snapshots(model)
        model = select_model(store.models, None) if model is None else model
        events, successor_ids = self._trace_lineage(cluster, model)
        current = self._build_history(store, model).at()
        clusters = [row for row in current["clusters"] if row["id"] in successor_ids]
        return current | {"cluster": cluster, "events": events, "clusters": clusters}

    def _trace_lineage(self, cluster: int, model: str, seq: int = -1) -> Lineage:
        events = read_events_since_birth(self._subscriber, self._topics.events, model, cluster)
        with closing(events):
            return trace_lineage(cluster, events, seq)

    def _read_snapshots(self, model: str | None) -> SnapshotStore:
        store, topic = SnapshotStore(), self._topics.snapshots
        for record in self._subscriber.reader.read_rows(topic, self._subscriber.get_ranges(topic)):
            # Other models are only listed, so their values are dropped to save memory.
            value = record.value if _is_snapshot_of(model, record) else record.value and b""
            store.apply_record(record.key, value)
        return store

    def _build_history(self, store: SnapshotStore, model: str) -> History:
        snapshots = store.get_snapshots(model)
        return History(model, snapshots, lambda: self._read_events_reversed(model), _get_time_ms())

    def _read_events_reversed(self, model: str) -> Iterator[Event]:
        topic, key = self._topics.events, model.encode()
        ranges = self._subscriber.get_ranges(topic)
        records = self._subscriber.reader.read_rows_reversed(topic, ranges)
        return (parse_value(topic, record) for record in records if record.key == key)

    def _iterate_values(
        self, topic: str, model: str | None, start: StartPosition, follow: bool
    ) -> Iterator[Any]:
        if start not in ("earliest", "latest"):
            raise ShoalError(f"start must be 'earliest' or 'latest', not {start!r}")
        # Resolved before the first `next`, so that records written in between are not skipped.
        ranges = self._subscriber.get_ranges(topic)
        if start == "latest":
            ranges = {partition: (end, end) for partition, (_, end) in ranges.items()}
        records = self._iterate_records(topic, ranges, follow)
        values = (parse_value(topic, record) for record in records)
        return (value for value in values if model in (None, value["model"]))

    def _iterate_records(
        self, topic: str, ranges: OffsetRanges, follow: bool
    ) -> Iterator[RawRecord]:
        """Use a separate connection, so that the iterator can outlive the client."""
        with self._open_subscriber() as subscriber:
            if not follow:
                yield from subscriber.reader.read_rows(topic, ranges)
                return
            start_offsets = {partition: start for partition, (start, _) in ranges.items()}
            yield from subscriber.stream_topic(topic, start_offsets)


class LiveTable(ClusterTable, _SubscriberOwner):
    """A cluster table that is current on construction, and that `poll` updates.

    `listener` receives at least the last `backlog` events, and then every new event.
    """

    def __init__(
        self,
        settings: ConnectionSettings,
        model: str | None = None,
        listener: Callable[[list[Event]], None] = lambda events: None,
        backlog: int = 16,
        subscriber: Subscriber | None = None,
    ) -> None:
        super().__init__()
        self._model, self._listener = model, listener
        self._topics = topics = Topics(settings.name)
        self._subscriber = subscriber = subscriber or Subscriber(settings)
        event_ranges = subscriber.get_ranges(topics.events)
        snapshot_ranges = subscriber.get_ranges(topics.snapshots)
        self._apply_snapshots(subscriber.reader.read_rows(topics.snapshots, snapshot_ranges))
        self._apply_events(self._read_recent_events(event_ranges, backlog))
        subscriber.follow_topic(topics.events, get_end_offsets(event_ranges))
        subscriber.follow_topic(topics.snapshots, get_end_offsets(snapshot_ranges))

    def poll(self, timeout: float = 0.1) -> list[Event]:
        """Apply the records that arrive within `timeout` seconds, and return the new events."""
        event_records = self._subscriber.poll_topic(self._topics.events, timeout)
        while snapshot_records := self._subscriber.poll_topic(self._topics.snapshots, 0):
            self._apply_snapshots(snapshot_records)
        return self._apply_events(event_records)

    def age_ms(self, model: str | None = None) -> int | None:
        """Return how far the table's stream time is behind the wall clock."""
        latest_time = self.get_time(model)
        return None if latest_time is None else _get_time_ms() - latest_time

    def _apply_snapshots(self, records: Iterable[RawRecord]) -> None:
        for record in records:
            if _is_snapshot_of(self._model, record):
                self.snapshot_store.apply_record(record.key, record.value)

    def _apply_events(self, records: Iterable[RawRecord]) -> list[Event]:
        events = [
            parse_value(self._topics.events, record)
            for record in records
            if self._model is None or record.key == self._model.encode()
        ]
        self.add_events(events)
        self._listener(events)
        return events

    def _read_recent_events(self, ranges: OffsetRanges, backlog: int) -> list[RawRecord]:
        """Read backward until each model's events reach its latest snapshot."""
        topic = self._topics.events
        stop_numbers: dict[bytes | None, int] = {
            model.encode(): snapshots[-1].number
            for model in self.models
            if (snapshots := self.snapshot_store.get_snapshots(model))
        }
        records: list[RawRecord] = []
        for record in self._subscriber.reader.read_rows_reversed(topic, ranges):
            key = record.key
            if key in stop_numbers or len(records) < backlog:
                records.append(record)
            if key in stop_numbers and parse_value(topic, record)["number"] <= stop_numbers[key]:
                del stop_numbers[key]
            if not stop_numbers and len(records) >= backlog:
                break
        return records[::-1]


def _is_snapshot_of(model: str | None, record: RawRecord) -> bool:
    return model is None or (record.key or b"").rsplit(b"/", 2)[0] == model.encode()


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000
