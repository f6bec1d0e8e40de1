"""The worker's output topics on a real broker with log compaction."""

import struct
import threading
import time
from pathlib import Path

import jsonschema
import orjson
import pytest
from confluent_kafka import Producer

from shoal.kafka.adapter import KafkaBroker
from shoal.kafka.admin import Admin
from shoal.kafka.client import Client
from shoal.kafka.journal import PROGRESS_KEY
from shoal.kafka.topics import Topics
from shoal.queries.snapshot import SnapshotStore
from shoal.settings.load import Settings
from shoal.state import join_chunks
from shoal.worker.metrics import Monitor
from shoal.worker.schemas import build_schemas
from shoal.worker.worker import Worker
from tests.support.broker.records import create_topic, produce_records, read_topic
from tests.support.pipeline_runs import assert_horizon_matches, generate_evolving_records
from tests.support.worker_group import wait_until

FAST_COMPACTION_CONFIG = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "1",
}
RECORDS = [
    record | {"time": 10_000 + index * 550_000 // 5500, "note": "copied"}
    for index, record in enumerate(generate_evolving_records(5500))
]


@pytest.fixture(scope="module")
def deployment(kafka):
    """Ticks 1 to 55, sent in parts so that evictions cross transactions."""
    name = f"pyramid-{time.time_ns()}"
    create_topic(kafka, f"{name}-in")
    create_topic(kafka, Topics(name).snapshots, 1, FAST_COMPACTION_CONFIG)
    options = {"time_field": "time", "time_format": "ms", "copy_fields": "note", "window": 600}
    options |= {"text_field": "note", "members": True}
    settings = Settings(brokers=kafka, name=name, input=f"{name}-in", fields="x,y", **options)
    admin, stop = Admin(settings), threading.Event()
    admin.prepare_deployment()
    with KafkaBroker(settings) as broker:
        worker = Worker(settings, broker, admin.describe_deployment, Monitor(settings))
        thread = threading.Thread(target=worker.run, args=(stop,))
        thread.start()
        try:
            for end in range(1100, 5501, 1100):
                produce_records(
                    kafka, settings.input, [b"\xff", None, b"{}", *RECORDS[end - 1100 : end]]
                )
                wait_until(
                    lambda count=end: len(read_topic(kafka, Topics(name).assignments)) == count,
                    "assignments",
                )
        finally:
            stop.set()
            thread.join()
    return settings


@pytest.fixture(scope="module")
def compacted_snapshots(kafka, deployment):
    """The snapshot topic's records, once the cleaner has left one for each key and no tombstone."""
    topic, producer = Topics(deployment.name).snapshots, Producer({"bootstrap.servers": kafka})

    def read_snapshots():
        return [
            (message.key(), message.value())
            for message in read_topic(kafka, topic)
            if message.key() != b"roll"
        ]

    def is_compacted():
        producer.produce(topic, b"", b"roll")  # the cleaner skips the active segment
        producer.flush(30)
        records = read_snapshots()
        return len(dict(records)) == len(records) and all(value for _, value in records)

    wait_until(is_compacted, "compaction")
    return read_snapshots()


def test_snapshot_topic_after_compaction_contains_exactly_the_pyramid(compacted_snapshots):
    ticks = [
        snapshot.tick for snapshot in SnapshotStore(compacted_snapshots).get_snapshots("default")
    ]
    assert ticks == [16, 24, 32, 36, 40, 44, 46, 48, 50, 51, 52, 53, 54, 55]
    assert len(compacted_snapshots) == len(ticks)


def test_horizon_after_compaction_matches_input_and_assignments(deployment, compacted_snapshots):
    with Client(deployment) as client:
        assignments, history = list(client.assignments(follow=False)), client.history()
        results = [history.horizon(length) for length in ("10s", "1m", "3m", "6m", "1h")]
    for result in results:
        assert_horizon_matches(result, RECORDS, assignments)
    assert any(not cluster["live"] for cluster in results[3]["clusters"])


def build_strict_validator(schema):
    """The published schemas allow additional keys; this validator rejects them."""
    for definition in schema["$defs"].values():
        if "properties" in definition:  # a record, as opposed to a map such as Offsets
            definition["additionalProperties"] = False
    return jsonschema.Draft202012Validator(schema)


def extract_header(chunk):
    blob = join_chunks([chunk])
    return blob[18 : 18 + struct.unpack_from("<Q", blob, 10)[0]]


@pytest.mark.parametrize("topic", build_schemas())
def test_worker_output_matches_topic_schema(kafka, deployment, topic):
    messages = read_topic(kafka, f"{deployment.name}.{topic}")
    values = [message.value() for message in messages]
    if topic == "state":
        values = [message.value() for message in messages if message.key() == PROGRESS_KEY]
    elif topic == "snapshots":
        values = [extract_header(value) for value in values if value]
    assert values
    validator = build_strict_validator(build_schemas()[topic])
    for value in values[:: len(values) // 300 + 1]:
        validator.validate(orjson.loads(value))


def test_validated_events_include_all_six_types(kafka, deployment):
    with Client(deployment) as client:
        assert len({event["type"] for event in client.events(follow=False)}) == 6


def test_documented_schemas_match_generated_schemas():
    """To regenerate them: python -m shoal.worker.schemas docs/schemas"""
    directory = Path(__file__).parents[2] / "docs" / "schemas"
    assert {
        path.stem: orjson.loads(path.read_bytes()) for path in directory.iterdir()
    } == build_schemas()
