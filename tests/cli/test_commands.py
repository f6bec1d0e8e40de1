"""`feed`, `check` and `demo`."""

import orjson
import pytest
from confluent_kafka.admin import AdminClient

from shoal.kafka import producer
from tests.support.blobs import generate_blob_records
from tests.support.broker.records import produce_records, read_topic
from tests.support.worker_process import run_cli

_CENTERS = [(0, 0), (20, 0)]


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("host,x\n" + "".join(f"h{index % 7},{index}\n" for index in range(300)))
    return path


def test_feed_with_partitions_creates_topic_and_preserves_order_per_key(
    kafka, deployment_name, csv_path
):
    flags = ("--brokers", kafka, "--input", deployment_name)
    assert "--partitions" in run_cli("feed", csv_path, *flags).stderr
    result = run_cli("feed", csv_path, *flags, "--partitions", 3, "--key", "host")
    assert result.stderr == f"Put 300 records on {deployment_name}.\n"
    messages = read_topic(kafka, deployment_name)
    assert len(messages) == 300
    same_key_messages = [message for message in messages if message.key() == b"h3"]
    assert [int(orjson.loads(message.value())["x"]) for message in same_key_messages] == list(
        range(3, 300, 7)
    )
    assert len({message.partition() for message in same_key_messages}) == 1


def test_feed_with_unknown_key_field_sends_nothing(kafka, create_input_topic, csv_path):
    topic = create_input_topic()
    result = run_cli("feed", csv_path, "--brokers", kafka, "--input", topic, "--key", "hots")
    assert "no field hots" in result.stderr
    assert read_topic(kafka, topic) == []


def test_feed_with_oversized_record_fails_with_remedy(kafka, create_input_topic, csv_path):
    topic = create_input_topic(config={"max.message.bytes": "70"})
    result = run_cli("feed", csv_path, "--brokers", kafka, "--input", topic)
    assert result.exit_code == 1
    assert "raise the topic's max.message.bytes (0 records were written)" in result.stderr


def test_limit_rate_after_stall_keeps_rate_without_catching_up(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(producer.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(producer.time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    items = []
    for burst in producer.limit_rate([range(500), range(500, 1000)], rate=100):
        items += burst
        now[0] += 60 * (500 in burst)
    assert items == list(range(1000))
    assert now[0] == pytest.approx(70, abs=0.3)


def test_check_reports_fields_time_and_rejections_without_side_effects(
    kafka, deployment_name, create_input_topic
):
    topic = create_input_topic()
    records = [
        {
            "id": index,
            "ts": 1798900000 + index,
            "lat": record["x"],
            "lon": record["y"],
            "bytes": record["y"] * 1e5,
        }
        for index, record in enumerate(generate_blob_records(range(3000), _CENTERS))
    ]
    produce_records(kafka, topic, [*records, *[{"lat": 1, "lon": 2, "bytes": "\x1b[2Jmany"}] * 3])
    result = run_cli("check", "--brokers", kafka, "--input", topic, "--name", deployment_name)
    assert result.exit_code == 0, result.output
    for expected in (
        "1,000 of its oldest and newest records",
        "Fields: 3 dimensions",
        "divided by",
        "Left out: ts",
        "Time: Kafka's timestamps",
        "--set time_field=ts",
        "--set metric=geo --fields lat,lon",
        "3 would be rejected: field bytes",
        f"To be created: {deployment_name}.assignments",
    ):
        assert expected in result.output
    assert "\x1b" not in result.output
    admin = AdminClient({"bootstrap.servers": kafka})
    groups = [group.group_id for group in admin.list_consumer_groups().result().valid]
    assert not [
        resource
        for resource in [*admin.list_topics().topics, *groups]
        if deployment_name in resource
    ]


def test_check_with_missing_field_fails_and_lists_available_fields(
    kafka, deployment_name, create_input_topic
):
    topic = create_input_topic(2)
    flags = ("--brokers", kafka, "--input", topic, "--name", deployment_name)
    assert "is empty" in run_cli("check", *flags).output
    produce_records(kafka, topic, generate_blob_records(range(50), _CENTERS))
    result = run_cli("check", *flags, "--fields", "x,z")
    assert result.exit_code == 1
    assert "50 would be rejected: field z" in result.output
    assert "The newest record has: id, time, x, y" in result.output


def test_demo_on_embedded_broker_prints_births_splits_merges_and_deaths():
    result = run_cli("demo", "--rate", 20_000)
    *events, summary = result.stdout.splitlines()
    assert {"born", "split", "merged", "died"} <= {line.split()[2] for line in events}
    assert summary.startswith("Clustered 24,000 records")


def test_demo_on_real_broker_writes_only_demo_topics(kafka, deployment_name, create_input_topic):
    configured_input = create_input_topic()
    result = run_cli(
        "demo",
        "--brokers",
        kafka,
        "--records",
        700,
        SHOAL_NAME=deployment_name,
        SHOAL_INPUT=configured_input,
    )
    assert len(read_topic(kafka, f"{deployment_name}-demo.assignments")) == 700
    assert (
        len(read_topic(kafka, f"{deployment_name}-demo.events"))
        == len(result.stdout.splitlines()) - 1
        > 0
    )
    assert read_topic(kafka, configured_input) == []
