from concurrent.futures import Future
from functools import partial
from threading import Event
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from shoal.kafka import adapter, consumer
from shoal.kafka.adapter import KafkaBroker, call_with_timeout
from shoal.kafka.broker import InterruptedWorkError, OffsetBound, PartitionId
from shoal.settings.load import Settings


class _NoOffsetAdminClient:
    """Completes every ListOffsets request with neither an offset nor an error."""

    def __init__(self, config):
        self.poll = lambda timeout: 0

    def list_offsets(self, request, **options):
        future = Future()
        future.set_result(SimpleNamespace(offset=-1))
        return dict.fromkeys(request, future)


class _TerminatedGroupConsumer:
    """Delivers a revocation during `close`, after the group member has terminated."""

    def __init__(self, config):
        self.on_revoke = None

    def subscribe(self, topics, on_assign, on_revoke, on_lost):
        self.on_revoke = on_revoke

    def consumer_group_metadata(self):
        raise RuntimeError("Consumer group metadata not available")

    def close(self):
        self.on_revoke(self, [TopicPartition("state", 0)])
        raise KafkaException(KafkaError(KafkaError._DESTROY, "Partition assignment failed"))


def test_close_membership_with_revocation_after_termination_releases_partitions(monkeypatch):
    monkeypatch.setattr(adapter, "Consumer", _TerminatedGroupConsumer)
    monkeypatch.setattr(consumer, "AdminClient", _NoOffsetAdminClient)
    with KafkaBroker(Settings()) as broker:
        membership = broker.join_group("state", lambda *_: pytest.fail("on_revoke was called"))
        membership.owned_partitions.add(0)
        membership.close()
    assert membership.owned_partitions == set()


def test_get_offsets_with_no_offset_in_response_raises_recoverable_error(monkeypatch):
    monkeypatch.setattr(consumer, "AdminClient", _NoOffsetAdminClient)
    with KafkaBroker(Settings()) as broker, pytest.raises(InterruptedWorkError):
        broker.get_offsets([PartitionId("orders", 0)], OffsetBound.STABLE_END)


def test_open_producer_when_init_transactions_blocks_raises_recoverable_error(monkeypatch):
    release = Event()
    producer = SimpleNamespace(init_transactions=lambda timeout_s: release.wait(5))
    monkeypatch.setattr(adapter, "Producer", lambda config: producer)
    monkeypatch.setattr(adapter, "call_with_timeout", partial(call_with_timeout, timeout_s=0.01))
    monkeypatch.setattr(consumer, "AdminClient", _NoOffsetAdminClient)
    with KafkaBroker(Settings()) as broker, pytest.raises(InterruptedWorkError):
        broker.open_producer("task", [])
    release.set()


def test_call_with_timeout_when_call_blocks_raises_timeout():
    release = Event()
    with pytest.raises(KafkaException, match="_TIMED_OUT"):
        call_with_timeout(lambda _: release.wait(), 0.01)
    release.set()


def test_call_with_timeout_when_call_raises_propagates_the_error():
    with pytest.raises(ZeroDivisionError):
        call_with_timeout(lambda timeout_s: timeout_s / 0)
