"""The `Broker` protocol on confluent-kafka: adds group membership and transactions to reading."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import repeat

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

from shoal.kafka.broker import GroupMembership, Offsets, RevokeCallback, TransactionalProducer
from shoal.kafka.connection import build_consumer_config, build_producer_config, wait_for_result
from shoal.kafka.consumer import REQUEST_TIMEOUT_S, ReadOnlyKafkaBroker
from shoal.kafka.errors import FATAL_ERROR_CODES, classify_errors, create_client
from shoal.settings.base import parse_duration_ms
from shoal.settings.connection import ConnectionSettings
from shoal.settings.load import Settings

_THREAD_COUNT = 16
_ABORT_TIMEOUT_S = 2
_MAX_POLL_INTERVAL_MS = 300_000  # librdkafka's default, which may not be below the session timeout


def call_with_timeout(
    function: Callable[[float], object], timeout_s: float = REQUEST_TIMEOUT_S
) -> None:
    """Call `function(timeout_s)` on a daemon thread, and abandon it if it exceeds the timeout.

    librdkafka can block forever if the broker disconnects during a transactional call.
    """
    future: Future[object] = Future()

    def run_call() -> None:
        try:
            future.set_result(function(timeout_s))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_call, daemon=True).start()
    wait_for_result(future, timeout_s, grace_s=timeout_s / 10)


def validate_client_settings(settings: Settings) -> None:
    """Construct the group member and the producer of a worker, without joining or fencing."""
    _create_group_consumer(settings).close()
    _create_producer(settings, f"{settings.name}-task-0")


class KafkaBroker(ReadOnlyKafkaBroker):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings.input if settings.has_schema_id else None)
        self._create_group_consumer = partial(_create_group_consumer, settings)
        self._executor = self._resources.enter_context(ThreadPoolExecutor(_THREAD_COUNT))

    def join_group(self, topic: str, on_revoke: RevokeCallback) -> GroupMembership:
        return _KafkaGroupMembership(
            self._settings, self._create_group_consumer(), topic, on_revoke
        )

    def get_committed_offsets(self, topic: str, partitions: Iterable[int]) -> Offsets:
        request = [TopicPartition(topic, partition) for partition in partitions]
        if not request:
            return {}
        with classify_errors(self._settings, f"read the offsets of group {self._settings.name}"):
            response = _fetch_group_offsets(self._offset_consumer, request)
        return {entry.partition: entry.offset for entry in response if entry.offset >= 0}

    @cached_property
    def _offset_consumer(self) -> Consumer:
        """Never subscribes, so it does not join the group."""
        consumer = self._create_group_consumer()
        self._resources.callback(consumer.close)
        return consumer

    def open_producer(self, transactional_id: str, topics: Iterable[str]) -> TransactionalProducer:
        return _KafkaTransactionalProducer(self._settings, transactional_id, topics)

    def map_concurrently[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        return list(self._executor.map(function, items) if len(items) > 1 else map(function, items))


def _poll_group(consumer: Consumer, timeout_s: float) -> None:
    """Serve the callbacks of a group consumer, and raise its error if that is fatal."""
    message = consumer.poll(timeout_s)
    error = None if message is None else message.error()
    if error is not None and error.code() in FATAL_ERROR_CODES:
        raise KafkaException(error)


def _fetch_group_offsets(consumer: Consumer, request: list[TopicPartition]) -> list[TopicPartition]:
    """A denied request only times out, and the cause arrives by poll, so retry early."""
    for timeout_s in (1, 2, 4):
        _poll_group(consumer, 0)
        with suppress(KafkaException):
            return consumer.committed(request, timeout_s)
    _poll_group(consumer, 0)
    return consumer.committed(request, REQUEST_TIMEOUT_S)


def _create_producer(settings: ConnectionSettings, transactional_id: str) -> Producer:
    config = build_producer_config(
        settings,
        # The transaction size bounds the queue. Retry backoff adds directly to latency.
        defaults={"queue.buffering.max.messages": 0, "retry.backoff.ms": 10},
        transactional_id=transactional_id,
    )
    return create_client(Producer, config, settings)


def _create_group_consumer(settings: Settings) -> Consumer:
    session_timeout_ms = parse_duration_ms(settings.session_timeout)
    defaults = {
        "session.timeout.ms": session_timeout_ms,
        "max.poll.interval.ms": max(_MAX_POLL_INTERVAL_MS, session_timeout_ms),
        # Bounds the time that a standby takes to detect a rebalance.
        "heartbeat.interval.ms": min(500, session_timeout_ms // 3),
        # Bounds the time taken to detect a new partition, which is a new task.
        "topic.metadata.refresh.interval.ms": 10_000,
    }
    config = build_consumer_config(
        settings,
        defaults=defaults,
        group_id=settings.name,
        group_protocol="classic",
        # This consumer reads no records. After a broker restart, an abandoned transaction's
        # offsets can stay pending, and an offset fetch under read_committed would block.
        isolation_level="read_uncommitted",
        partition_assignment_strategy="cooperative-sticky",
    )
    return create_client(Consumer, config, settings)


class _KafkaGroupMembership:
    def __init__(
        self,
        settings: ConnectionSettings,
        consumer: Consumer,
        topic: str,
        on_revoke: RevokeCallback,
    ) -> None:
        self.owned_partitions: set[int] = set()
        self._settings, self._on_revoke = settings, on_revoke
        self._metadata_during_revoke: object = None
        self._is_closing = False
        self._lock = threading.Lock()  # tasks commit concurrently
        self._consumer = consumer
        self._consumer.subscribe(
            [topic],
            on_assign=self._handle_assign,
            on_revoke=lambda _, revoked: self._handle_revoke(revoked, were_lost=False),
            on_lost=lambda _, revoked: self._handle_revoke(revoked, were_lost=True),
        )

    def poll(self, timeout_s: float) -> None:
        with classify_errors(self._settings, f"join group {self._settings.name}"):
            _poll_group(self._consumer, timeout_s)

    def get_group_metadata(self) -> object:
        with self._lock:
            return self._metadata_during_revoke or self._consumer.consumer_group_metadata()

    def close(self) -> None:
        # librdkafka can deliver a rebalance after the member has terminated. Every call on the
        # consumer then fails, including the unassign that confluent-kafka makes itself.
        self._is_closing = True
        with suppress(KafkaException):
            self._consumer.close()

    def _handle_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        assigned = [TopicPartition(entry.topic, entry.partition, OFFSET_END) for entry in assigned]
        consumer.incremental_assign(assigned)
        consumer.pause(assigned)
        self.owned_partitions.update(entry.partition for entry in assigned)

    def _handle_revoke(self, revoked: list[TopicPartition], were_lost: bool) -> None:
        partitions = {entry.partition for entry in revoked}
        self.owned_partitions -= partitions
        if self._is_closing:
            return
        # The final commits run on other threads, which the consumer locks out during a poll.
        self._metadata_during_revoke = self._consumer.consumer_group_metadata()
        try:
            self._on_revoke(partitions, were_lost)
        finally:
            self._metadata_during_revoke = None


class _KafkaTransactionalProducer:
    def __init__(
        self, settings: ConnectionSettings, transactional_id: str, topics: Iterable[str]
    ) -> None:
        self._settings = settings
        self._in_transaction = False
        self._producer = _create_producer(settings, transactional_id)
        with classify_errors(settings, f"initialize transactional id {transactional_id}"):
            for topic in topics:  # without metadata, the first commit waits a second for leaders
                self._producer.list_topics(topic, REQUEST_TIMEOUT_S)
            call_with_timeout(self._producer.init_transactions)

    def send_records(
        self,
        topic: str,
        values: Iterable[bytes | None],
        keys: Iterable[bytes | None],
        partitions: Iterable[int] | None = None,
    ) -> None:
        columns = (values, keys) if partitions is None else (values, keys, partitions)
        with classify_errors(self._settings, f"write to {topic}"):
            if not self._in_transaction:
                self._producer.begin_transaction()
                self._in_transaction = True
            deque(map(self._producer.produce, repeat(topic), *columns), maxlen=0)  # loops in C

    def flush_records(self) -> None:
        with classify_errors(self._settings, "write a checkpoint"):
            if self._producer.flush(REQUEST_TIMEOUT_S):
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def send_offsets(self, topic: str, offsets: Offsets, membership: GroupMembership) -> None:
        positions = [TopicPartition(topic, *position) for position in offsets.items()]
        with classify_errors(self._settings, f"commit offsets for group {self._settings.name}"):
            metadata = membership.get_group_metadata()
            call_with_timeout(
                partial(self._producer.send_offsets_to_transaction, positions, metadata)
            )

    def commit_transaction(self) -> None:
        with classify_errors(self._settings, "commit a transaction"):
            call_with_timeout(self._producer.commit_transaction)
        self._in_transaction = False

    def close(self) -> None:
        if self._in_transaction:
            # On failure, the next producer with this id or the transaction timeout aborts it.
            with suppress(KafkaException):
                self._producer.abort_transaction(_ABORT_TIMEOUT_S)
        self._producer.purge(blocking=False)
        self._in_transaction = False
