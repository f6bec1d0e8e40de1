"""The `ReadOnlyBroker` and `TopicConsumer` protocols, implemented on confluent-kafka."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from operator import itemgetter
from typing import Any, Self

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from shoal.decoding.framing import attach_schema_id
from shoal.kafka.broker import (
    NO_RECORDS,
    FetchResult,
    OffsetBound,
    Offsets,
    PartitionId,
    RawRecords,
    TopicConsumer,
)
from shoal.kafka.connection import (
    ADMIN_DEFAULTS,
    KafkaAccessError,
    build_client_config,
    build_consumer_config,
    wait_for_result,
)
from shoal.kafka.errors import classify_errors, create_client
from shoal.numeric.arrays import AnyArray
from shoal.settings.connection import ConnectionSettings
from shoal.timestamps import NO_TIME

REQUEST_TIMEOUT_S = 20.0
_POLL_BYTES = 4 << 20  # target size of one poll
_POLL_RECORDS = (32, 10_000)  # lower and upper bound on the record limit of one poll
_FETCH_BYTES = 1 << 20
_CONSUMER_DEFAULTS = {
    # A fetch that is waiting at the end of a partition delays the consumer's next read.
    "fetch.wait.max.ms": 100,
    # The queue limits are checked between fetches, and a whole response is decompressed at once.
    # A broker still returns a record batch that is larger than the fetch limit.
    "fetch.max.bytes": _FETCH_BYTES,
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 50_000,
}
# librdkafka reconnects after these and resumes from the same position.
_TRANSIENT_ERROR_CODES = {
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
}


class ReadOnlyKafkaBroker:
    def __init__(self, settings: ConnectionSettings, schema_id_topic: str | None = None) -> None:
        """In the records of `schema_id_topic`, a schema id header becomes the value's prefix."""
        self._settings, self._schema_id_topic = settings, schema_id_topic
        self._admin = self._create_admin_client()
        self._idle_consumers: list[Consumer] = []  # pooled, so that a read need not reconnect
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def get_time_s(self) -> float:
        return time.time()

    def open_consumer(self, topic: str) -> TopicConsumer:
        consumer = self._idle_consumers.pop() if self._idle_consumers else self._create_consumer()
        get_value = _get_framed_value if topic == self._schema_id_topic else Message.value
        return _KafkaTopicConsumer(
            self._settings, topic, consumer, get_value, self._idle_consumers.append
        )

    def get_partition_count(self, topic: str) -> int:
        with classify_errors(self._settings, f"read {topic}"):
            metadata = self._admin.list_topics(topic, timeout=REQUEST_TIMEOUT_S).topics[topic]
            if metadata.error and metadata.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaAccessError(
                    f"there is no topic {topic}; check --name, or start the worker with `shoal run`"
                )
            if metadata.error:
                raise KafkaException(metadata.error)
        return len(metadata.partitions)

    def get_offsets(self, partition_ids: Sequence[PartitionId], at: OffsetBound | int) -> list[int]:
        if not partition_ids:
            return []
        if isinstance(at, OffsetBound):
            return self._list_offsets(partition_ids, at)
        # In the opposite order, a record that arrives between the two requests would be skipped.
        ends = self._list_offsets(partition_ids, OffsetBound.STABLE_END)
        offsets = self._list_offsets(partition_ids, at)
        return [offset if offset >= 0 else end for offset, end in zip(offsets, ends, strict=True)]

    def _create_admin_client(self) -> AdminClient:
        config = build_client_config(self._settings, ADMIN_DEFAULTS)
        return create_client(AdminClient, config, self._settings)

    def _create_consumer(self) -> Consumer:
        config = build_consumer_config(
            self._settings,
            defaults=_CONSUMER_DEFAULTS,
            # Only limits a consumer's requests, but librdkafka refuses it above fetch.max.bytes.
            message_max_bytes=_FETCH_BYTES // 2,
            group_id=f"{self._settings.name}.reader",
            enable_partition_eof=True,
        )
        consumer = create_client(Consumer, config, self._settings)
        self._resources.callback(consumer.close)
        return consumer

    def _list_offsets(
        self, partition_ids: Sequence[PartitionId], at: OffsetBound | int
    ) -> list[int]:
        """Send one ListOffsets request. A time later than every record has offset -1."""
        if isinstance(at, int):
            spec = OffsetSpec.for_timestamp(max(at, 0))
        else:
            spec = OffsetSpec.earliest() if at is OffsetBound.FIRST else OffsetSpec.latest()
        level = IsolationLevel["READ_UNCOMMITTED" if at is OffsetBound.END else "READ_COMMITTED"]
        request = {TopicPartition(*partition_id): spec for partition_id in partition_ids}
        self._admin.poll(0)  # drains the client's log queue
        clients = [self._admin]  # keeps the client alive if another thread replaces `_admin`
        with classify_errors(self._settings, f"get the offsets of {partition_ids[0].topic}"):
            futures = clients[0].list_offsets(
                request, isolation_level=level, request_timeout=REQUEST_TIMEOUT_S
            )
            try:
                offsets = [
                    wait_for_result(
                        futures[TopicPartition(*partition_id)], REQUEST_TIMEOUT_S
                    ).offset
                    for partition_id in partition_ids
                ]
                # An interrupted request can complete with neither an error nor an offset.
                if min(offsets) < (-1 if isinstance(at, int) else 0):
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            except KafkaException:
                # After a leader change, this client keeps sending the stale leader epoch.
                self._admin = self._create_admin_client()
                _destroy_in_background(clients)
                raise
        return offsets


def _destroy_in_background(clients: list[AdminClient]) -> None:
    """Drop the last references to `clients` on a daemon thread, once their requests have ended.

    librdkafka can block forever when it destroys a client whose ListOffsets request failed.
    """
    timer = threading.Timer(2 * REQUEST_TIMEOUT_S, clients.clear)
    timer.daemon = True
    timer.start()


class _KafkaTopicConsumer:
    def __init__(
        self,
        settings: ConnectionSettings,
        topic: str,
        consumer: Consumer,
        get_value: Callable[[Any], bytes | None],
        return_to_pool: Callable[[Consumer], None],
    ) -> None:
        self._settings, self._topic, self._get_value = settings, topic, get_value
        self._consumer, self._return_to_pool = consumer, return_to_pool
        self._assigned_partitions: set[int] = set()
        self._known_partitions: set[int] = set()
        self._record_limit = _POLL_RECORDS[0]

    def assign_partition(self, partition: int, offset: int) -> None:
        self.unassign_partition(partition)
        if partition not in self._known_partitions:
            # Without metadata, the first fetch waits up to a second for the partition's leader.
            with classify_errors(self._settings, f"read {self._topic}"):
                topics = self._consumer.list_topics(self._topic, REQUEST_TIMEOUT_S).topics
            self._known_partitions.update(topics[self._topic].partitions)
        self._consumer.incremental_assign([TopicPartition(self._topic, partition, offset)])
        self._assigned_partitions.add(partition)

    def unassign_partition(self, partition: int) -> None:
        if partition in self._assigned_partitions:
            self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
            self._assigned_partitions.remove(partition)

    def poll(self, timeout_s: float) -> dict[int, FetchResult]:
        with classify_errors(self._settings, f"read {self._topic}"):
            messages: list[Any] = self._consumer.consume(self._record_limit, timeout_s)
            eof_offsets: Offsets = {}
            if any(map(Message.error, messages)):
                messages, eof_offsets = _separate_eof_events(messages)
            results = dict(self._split_by_partition(messages, eof_offsets)) if messages else {}
        empty_results = {
            partition: FetchResult(NO_RECORDS, 0, end, end, at_end=True)
            for partition, end in eof_offsets.items()
        }
        return empty_results | results

    def close(self) -> None:
        for partition in list(self._assigned_partitions):
            self.unassign_partition(partition)
        self._return_to_pool(self._consumer)

    def _split_by_partition(
        self, messages: list[Any], eof_offsets: Offsets
    ) -> Iterator[tuple[int, FetchResult]]:
        all_records = _convert_messages(messages, self._get_value)
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        self._record_limit = int(np.clip(_POLL_BYTES / (sizes.mean() + 1), *_POLL_RECORDS))
        order = np.argsort(all_records.partition, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(all_records.partition[order])) + 1):
            records = all_records[rows]
            partition = int(records.partition[0])
            topic_partition = TopicPartition(self._topic, partition)
            eof_offset = eof_offsets.get(partition, -1)
            consumer_position = self._consumer.position([topic_partition])[0].offset
            position = max(int(records.offset[-1]) + 1, eof_offset, consumer_position)
            end = self._consumer.get_watermark_offsets(topic_partition, cached=True)[1]
            at_end = position == eof_offset or position >= end
            yield partition, FetchResult(records, int(sizes[rows].sum()), position, end, at_end)


def _separate_eof_events(messages: list[Any]) -> tuple[list[Any], Offsets]:
    """Return the messages that are records, and the offset of each partition's EOF event."""
    records, eof_offsets = [], {}
    for message in messages:
        if (error := message.error()) is None:
            records.append(message)
        elif error.code() == KafkaError._PARTITION_EOF:
            eof_offsets[message.partition()] = message.offset()
        elif error.code() not in _TRANSIENT_ERROR_CODES:
            raise KafkaException(error)
    return records, eof_offsets


def _get_framed_value(message: Any) -> bytes | None:
    return attach_schema_id(message.value(), message.headers())


def _convert_messages(messages: list[Any], get_value: Callable[[Any], bytes | None]) -> RawRecords:
    def build_column(getter: Callable[[Any], Any], dtype: type) -> AnyArray:
        return np.fromiter(map(getter, messages), dtype, len(messages))

    timestamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
    return RawRecords(
        build_column(get_value, object),
        build_column(Message.key, object),
        build_column(Message.partition, np.int64),
        build_column(Message.offset, np.int64),
        np.where(timestamps < 0, NO_TIME, timestamps),
    )
