import tracemalloc

import pytest

from shoal.errors import ShoalError
from shoal.kafka.client import Client
from shoal.kafka.topics import Topics
from tests.support.broker.records import create_topic, produce_records


def build_event(event_type, *ids, **fields):
    event = {"model": "m", "seq": 0, "type": event_type, "cluster": ids[0]}
    return event | {"into": ids, "from": ids} | fields


@pytest.fixture
def publish_events(kafka, deployment_name):
    topic = Topics(deployment_name).events
    create_topic(kafka, topic)
    return lambda events: produce_records(
        kafka, topic, events, keys=[event["model"].encode() for event in events]
    )


def test_resolve_of_old_id_does_not_hold_unrelated_events(kafka, deployment_name, publish_events):
    padding = "x" * 20_000
    unrelated = [build_event("born", 10 + index, padding=padding) for index in range(3000)]
    publish_events([build_event("born", 0), *unrelated, build_event("split", 0, 1)])
    with Client(brokers=kafka, name=deployment_name) as client:
        tracemalloc.start()
        try:
            assert client.resolve(0, "m") == [0, 1]
            with pytest.raises(ShoalError, match="no cluster 9"):
                client.resolve(9, "m")
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < len(unrelated) * len(padding) / 2


def test_resolve_of_reused_id_follows_latest_birth_in_its_model(
    kafka, deployment_name, publish_events
):
    first_life = [build_event("born", 0), build_event("split", 0, 1), build_event("died", 0)]
    second_life = [build_event("born", 0), build_event("split", 0, 2)]
    publish_events([*first_life, *second_life, build_event("born", 0, model="other")])
    with Client(brokers=kafka, name=deployment_name) as client:
        assert client.resolve(0, "m") == [0, 2]
