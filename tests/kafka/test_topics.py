from concurrent.futures import Future

import pytest
import yaml
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewPartitions

from shoal.errors import ShoalError
from shoal.kafka.admin import Admin
from shoal.kafka.admin_plan import TopicMetadata, TopicPlan
from shoal.kafka.topics import TOPIC_KINDS, Topics, load_topic_specs
from shoal.settings.load import Settings, validate_settings
from tests.support.broker.records import create_topic
from tests.support.worker_process import run_cli


@pytest.fixture
def create_admin(kafka, deployment_name):
    return lambda input_topic, **overrides: Admin(
        validate_settings(
            Settings, {"brokers": kafka, "input": input_topic, "name": deployment_name, **overrides}
        )
    )


def test_prepare_deployment_creates_topics_as_specified(
    create_admin, create_input_topic, deployment_name
):
    admin, topics = (
        create_admin(create_input_topic(3, {"retention.ms": "123456789"})),
        Topics(deployment_name),
    )
    deployment = admin.prepare_deployment()
    assert deployment.input_partition_count == 3
    assert [deployment.partition_counts[topic] for topic in topics.all] == [3, 1, 1, 1, 1, 3]
    assert admin.get_topic_config(topics.events)["retention.ms"] == "-1"
    assert admin.get_topic_config(topics.order)["retention.ms"] == "123456789"
    assert admin.get_topic_config(topics.rejected)["retention.ms"] == "123456789"
    assert admin.get_topic_config(topics.state)["cleanup.policy"] == "compact"
    assert list(admin.audit_topics(admin.plan_topics())) == []


def test_describe_deployment_after_input_grows_adds_state_and_order_partitions(
    create_admin, create_input_topic, deployment_name
):
    input_topic, topics = create_input_topic(2), Topics(deployment_name)
    admin = create_admin(input_topic, tasks="per_partition", assignments=False)
    assert topics.assignments not in admin.prepare_deployment().partition_counts
    admin.client.create_partitions([NewPartitions(input_topic, 4)])[input_topic].result()
    while admin.require_topic(input_topic).partition_count < 4:
        admin.client.poll(0.02)
    assert admin.describe_deployment(add_partitions=False).partition_counts[topics.state] == 2
    admin.describe_deployment()
    assert [
        admin.require_topic(topic).partition_count for topic in (topics.state, topics.order)
    ] == [4, 4]


def test_wrong_cleanup_policy_is_fatal_until_apply_with_alter(
    kafka, create_admin, create_input_topic, deployment_name
):
    input_topic = create_input_topic()
    create_topic(kafka, f"{deployment_name}.state", config={"cleanup.policy": "compact,delete"})
    with pytest.raises(ShoalError, match=r"state has cleanup.policy=compact,delete and must have"):
        create_admin(input_topic).prepare_deployment()
    flags = ("--brokers", kafka, "--input", input_topic, "--name", deployment_name)
    assert run_cli("topics", "apply", *flags).exit_code == 1
    assert "set cleanup.policy=compact" in run_cli("topics", "apply", "--alter", *flags).output
    assert (
        run_cli("topics", "check", *flags).output
        == f"the 6 topics of {deployment_name} are ready\n"
    )


def test_create_topic_with_rejected_preferred_setting_keeps_the_others(
    create_admin, create_input_topic, deployment_name, tmp_path
):
    specs = dict(
        zip(
            TOPIC_KINDS,
            (spec.model_dump() for spec in load_topic_specs(deployment_name).values()),
            strict=True,
        )
    )
    specs["snapshots"]["preferred"]["segment.bytes"] = "1"  # Kafka rejects this value
    (tmp_path / "topics.yaml").write_text(yaml.safe_dump(specs))
    admin = create_admin(create_input_topic(), topics_file=tmp_path / "topics.yaml")
    admin.prepare_deployment()
    config = admin.get_topic_config(f"{deployment_name}.snapshots")
    assert (config["cleanup.policy"], config["segment.ms"]) == ("compact", "3600000")
    (finding,) = admin.audit_topics(admin.plan_topics())
    assert "segment.bytes" in finding.message
    assert not finding.is_fatal


def test_topics_check_with_missing_topics_fails_and_creates_none(
    kafka, create_admin, create_input_topic, deployment_name
):
    input_topic = create_input_topic()
    result = run_cli(
        "topics", "check", "--brokers", kafka, "--input", input_topic, "--name", deployment_name
    )
    assert result.exit_code == 1
    assert f"there is no topic {deployment_name}.events; run `shoal topics apply`" in result.output
    assert (
        create_admin(input_topic).describe_deployment(add_partitions=False).partition_counts == {}
    )


def test_prepare_deployment_with_mistyped_input_suggests_closest_topic(
    create_admin, create_input_topic
):
    input_topic = create_input_topic()
    with pytest.raises(ShoalError, match=f"did you mean {input_topic}?"):
        create_admin(input_topic[:-1]).prepare_deployment()


def test_admin_request_after_disconnect_is_retried(create_admin, create_input_topic, monkeypatch):
    input_topic = create_input_topic(2)
    admin, failed_future = create_admin(input_topic), Future()
    failed_future.set_exception(KafkaException(KafkaError(KafkaError._TRANSPORT)))
    responses = iter([lambda *_, **__: {input_topic: failed_future}, admin.client.describe_topics])
    monkeypatch.setattr(
        admin.client, "describe_topics", lambda *args, **kwargs: next(responses)(*args, **kwargs)
    )
    assert admin.require_topic(input_topic).partition_count == 2


def test_prepare_deployment_with_own_output_as_input_is_rejected(create_admin, deployment_name):
    with pytest.raises(ShoalError, match="own output"):
        create_admin(f"{deployment_name}.rejected").prepare_deployment()


def test_prepare_deployment_with_excessive_replication_names_the_setting(
    create_admin, create_input_topic
):
    with pytest.raises(ShoalError, match="set `replication_factor`"):
        create_admin(create_input_topic(), replication_factor=9).prepare_deployment()


def test_check_topic_reports_only_values_beyond_their_bound():
    plan = TopicPlan("t", 1, 1, {}, {"retention.ms": "100", "segment.ms": "100", "hidden": "1"})
    metadata = TopicMetadata("", 5, replica_count=3, authorized_operations=None)
    better = {"retention.ms": "-1", "segment.ms": "50", "min.insync.replicas": "2"}
    worse = {"retention.ms": "99", "segment.ms": "101", "min.insync.replicas": "1"}
    assert list(plan.check_topic(metadata, better)) == []
    assert [finding.is_fatal for finding in plan.check_topic(metadata, worse)] == [False] * 3
