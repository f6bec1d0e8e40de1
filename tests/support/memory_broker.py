"""An in-memory Kafka: logs with transactions, fencing and compaction, and one consumer group.

`MemoryBroker` is one process's client. It calls `inject_fault(request)` before each request, so
that a simulation can kill or suspend the process there, or fail the request.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import repeat
from random import Random
from typing import NamedTuple

import numpy as np

from shoal.kafka.broker import (
    FetchResult,
    InterruptedWorkError,
    OffsetBound,
    OffsetExpiredError,
    RawRecords,
)
from shoal.kafka.connection import KafkaAccessError
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.topics import Deployment, Topics

TRANSACTION_TIMEOUT_S = 60
MAX_RECORD_BYTES = 1 << 20


@dataclass(eq=False)
class Transaction:
    start_time_s: float
    state: str = "open"
    partitions: list = field(default_factory=list)
    offsets: dict = field(default_factory=dict)


class StoredRecord(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    time: int
    transaction: Transaction | None

    @property
    def is_committed(self):
        return self.transaction is None or self.transaction.state == "committed"


class Partition:
    def __init__(self):
        self.records, self.first_offset, self.end_offset = [], 0, 0
        self.open_transactions = {}  # the first offset of each

    @property
    def stable_end_offset(self):
        return min(self.open_transactions.values(), default=self.end_offset)

    def append_record(self, key, value, time, transaction=None):
        if transaction and transaction not in self.open_transactions:
            self.open_transactions[transaction] = self.end_offset
            transaction.partitions.append(self)
        self.records.append(StoredRecord(self.end_offset, key, value, time, transaction))
        self.end_offset += 1

    def read_committed(self, start_offset=0):
        records = self.records[bisect_left(self.records, (start_offset,)) :]
        end_offset = self.stable_end_offset
        return [record for record in records if record.offset < end_offset and record.is_committed]

    def compact_log(self):
        latest_offsets = {record.key: record.offset for record in self.read_committed()}
        end_offset = self.stable_end_offset
        self.records = [
            record
            for record in self.records
            if record.offset >= end_offset
            or (latest_offsets.get(record.key) == record.offset and record.value)
        ]

    def delete_before(self, offset):
        self.first_offset = offset
        self.records = [record for record in self.records if record.offset >= offset]

    def get_offset(self, at):
        """Return the offset at an OffsetBound, or of the first record from a timestamp on."""
        if isinstance(at, OffsetBound):
            bounds = {OffsetBound.FIRST: self.first_offset, OffsetBound.END: self.end_offset}
            return bounds.get(at, self.stable_end_offset)
        offsets = (record.offset for record in self.read_committed() if record.time >= at)
        return next(offsets, self.stable_end_offset)


class MemoryKafka:
    def __init__(self, settings, partition_count=1, seed=0):
        self.random, self.now_s, self.input_id = Random(seed), 1_800_000_000.0, "first"
        self.settings, self.topic_names = settings, Topics(settings.name, settings.members)
        self.topics = {name: [Partition()] for name in (settings.input, *self.topic_names.all)}
        names = self.topic_names
        for name in self.topics.keys() & {
            settings.input,
            names.assignments,
            names.rejected,
            names.members,
        }:
            self.add_partitions(name, partition_count)
        self.topic_ids = dict.fromkeys(self.topic_names.all, "first")
        # Clients see these topics as deleted. Their records are retained for the oracle.
        self.deleted_topics = set()
        self.producers, self.group_offsets = {}, {}
        self.members, self.generation, self.owners = [], 0, {}

    @property
    def input_partitions(self):
        return self.topics[self.settings.input]

    @property
    def state_partitions(self):
        return self.topics[self.topic_names.state]

    def add_partitions(self, topic, total_count):
        self.topics[topic] += [Partition() for _ in range(total_count - len(self.topics[topic]))]

    def inspect_deployment(self):
        input_partition_count = len(self.input_partitions)
        task_count = input_partition_count if self.settings.tasks == "per_partition" else 1
        for topic in (self.topic_names.state, self.topic_names.order):
            self.add_partitions(topic, task_count)
        if self.settings.input in self.deleted_topics:
            raise MissingTopicError(f"there is no topic {self.settings.input}")
        names = [name for name in self.topic_names.all if name not in self.deleted_topics]
        partition_counts = {name: len(self.topics[name]) for name in names}
        topic_ids = {name: self.topic_ids[name] for name in names}
        return Deployment(self.input_id, input_partition_count, partition_counts, topic_ids)

    def recreate_topic(self, topic):
        self.topics[topic] = [Partition() for _ in self.topics[topic]]
        self.topic_ids[topic] += "'"

    def get_partition(self, topic, index):
        """Return a partition for a client's request."""
        if topic in self.deleted_topics:
            raise InterruptedWorkError(f"topic {topic} is unknown")
        return self.topics[topic][index]

    def read_topic(self, topic):
        return [record for partition in self.topics[topic] for record in partition.read_committed()]

    def end_transaction(self, transaction, state):
        if transaction and transaction.state == "open":
            transaction.state = state
            for partition in transaction.partitions:
                del partition.open_transactions[transaction]
                partition.end_offset += 1  # the transaction marker
            if state == "committed":
                self.group_offsets |= transaction.offsets

    def advance_clock(self, duration_s):
        self.now_s += duration_s
        for transactional_id, producer in list(self.producers.items()):
            transaction = producer.transaction
            if transaction and self.now_s - transaction.start_time_s > TRANSACTION_TIMEOUT_S:
                self.end_transaction(transaction, "aborted")
                del self.producers[transactional_id]

    def remove_member(self, member):
        if member in self.members:
            self.members.remove(member)
            self.generation += 1

    def rebalance_group(self):
        """A sticky, balanced assignment. A moved partition is unowned until it is revoked."""
        partitions = range(len(self.state_partitions))
        quota = -(-len(partitions) // len(self.members))
        counts = dict.fromkeys(self.members, 0)
        for partition in sorted(partitions, key=lambda index: self.owners.get(index) not in counts):
            if counts.get(self.owners.get(partition), quota) >= quota:
                self.owners[partition] = min(counts, key=counts.get)
                self.generation += 1
            counts[self.owners[partition]] += 1


class MemoryBroker:
    def __init__(self, kafka, inject_fault=lambda request: None):
        self.kafka, self.inject_fault, self.membership = kafka, inject_fault, None
        self.producers = []

    def get_time_s(self):
        return self.kafka.now_s

    def join_group(self, topic, on_revoke):
        self.membership = MemoryMembership(self.kafka, on_revoke)
        return self.membership

    def open_consumer(self, topic):
        return MemoryConsumer(self, topic)

    def open_producer(self, transactional_id, topics):
        self.inject_fault("fence")
        self.producers.append(MemoryProducer(self, transactional_id))
        return self.producers[-1]

    def get_offsets(self, partition_ids, at):
        self.inject_fault("offsets")
        return [
            self.kafka.get_partition(*partition_id).get_offset(at) for partition_id in partition_ids
        ]

    def get_committed_offsets(self, topic, partitions):
        offsets = self.kafka.group_offsets
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    def map_concurrently(self, function, items):
        return list(map(function, items))


class MemoryMembership:
    def __init__(self, kafka, on_revoke):
        self.kafka, self.on_revoke = kafka, on_revoke
        self.owned_partitions, self.generation = set(), -1

    def poll(self, timeout_s):
        kafka = self.kafka
        kafka.advance_clock(timeout_s)
        if self not in kafka.members:
            if self.owned_partitions and kafka.random.random() < 0.9:
                return  # a zombie takes several polls to detect that it was removed
            self._revoke_partitions(set(self.owned_partitions), is_lost=True)
            kafka.members.append(self)
            kafka.generation += 1
        kafka.rebalance_group()
        self.generation = kafka.generation
        self._revoke_partitions(self.owned_partitions - self._get_assignment(), is_lost=False)
        if self in kafka.members:
            in_use = {
                partition for member in kafka.members for partition in member.owned_partitions
            }
            self.owned_partitions |= self._get_assignment() - in_use

    def _get_assignment(self):
        return {partition for partition, owner in self.kafka.owners.items() if owner is self}

    def _revoke_partitions(self, partitions, is_lost):
        if partitions:
            self.owned_partitions -= partitions
            self.on_revoke(partitions, is_lost)

    def get_group_metadata(self):
        return self.generation if self in self.kafka.members else None

    def close(self):
        self.kafka.remove_member(self)


class MemoryConsumer:
    def __init__(self, broker, topic):
        self.kafka, self.inject_fault, self.topic = broker.kafka, broker.inject_fault, topic
        self.positions, self.reported_end_offsets = {}, {}

    def assign_partition(self, partition, offset):
        self.positions[partition] = offset
        self.reported_end_offsets.pop(partition, None)

    def unassign_partition(self, partition):
        self.positions.pop(partition, None)

    def poll(self, timeout_s):
        self.inject_fault("fetch")
        responding = [index for index in self.positions if self.kafka.random.random() < 0.8]
        fetches = {index: fetch for index in responding if (fetch := self._fetch_partition(index))}
        self.kafka.advance_clock(0.02 if fetches else 0.1)
        return fetches

    def _fetch_partition(self, index):
        partition, position = self.kafka.get_partition(self.topic, index), self.positions[index]
        if not partition.first_offset <= position <= partition.end_offset:
            raise OffsetExpiredError(f"offset {position} of {self.topic} is out of range")
        available = partition.read_committed(position)
        records = available[: self.kafka.random.choice((1, 7, 30, 200))]
        at_end = len(records) == len(available)
        position = max(position, partition.stable_end_offset) if at_end else records[-1].offset + 1
        if not records and self.reported_end_offsets.get(index) == position:
            return None
        self.positions[index] = position
        self.reported_end_offsets[index] = position if at_end else None
        raw_records = RawRecords(
            values=np.array([record.value for record in records], object),
            keys=np.array([record.key for record in records], object),
            partition=np.full(len(records), index, np.int64),
            offset=np.array([record.offset for record in records], np.int64),
            time=np.array([record.time for record in records], np.int64),
        )
        nbytes = sum(len(record.value or b"") for record in records)
        return FetchResult(raw_records, nbytes, position, partition.stable_end_offset, at_end)

    def close(self):
        self.positions.clear()


class MemoryProducer:
    def __init__(self, broker, transactional_id):
        self.kafka, self.inject_fault = broker.kafka, broker.inject_fault
        self.transactional_id, self.transaction = transactional_id, None
        if previous := self.kafka.producers.get(transactional_id):
            self.kafka.end_transaction(previous.transaction, "aborted")
        self.kafka.producers[transactional_id] = self

    def _begin_request(self, request):
        self.inject_fault(request)
        if self.kafka.producers.get(self.transactional_id) is not self:
            raise InterruptedWorkError("fenced")
        self.transaction = self.transaction or Transaction(self.kafka.now_s)

    def send_records(self, topic, values, keys, partitions=None):
        self._begin_request(f"send {topic.rpartition('.')[2]}")
        for value, key, index in zip(values, keys, partitions or repeat(0), strict=False):
            if len(key or b"") + len(value or b"") > MAX_RECORD_BYTES:
                raise KafkaAccessError(f"cannot write to {topic}: the record is too large")
            self.kafka.get_partition(topic, index).append_record(key, value, 0, self.transaction)

    def flush_records(self):
        pass

    def send_offsets(self, topic, offsets, membership):
        self._begin_request("send offsets")
        if offsets and membership.get_group_metadata() != self.kafka.generation:
            raise InterruptedWorkError("the group generation is outdated")
        self.transaction.offsets |= offsets

    def commit_transaction(self):
        self._begin_request("commit")
        self.kafka.end_transaction(self.transaction, "committed")
        self.transaction = None
        self.inject_fault("committed")

    def close(self):
        if self.kafka.random.random() < 0.5:  # the abort request may be lost
            self.kafka.end_transaction(self.transaction, "aborted")
