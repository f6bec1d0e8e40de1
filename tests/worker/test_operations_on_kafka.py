"""Operating mistakes whose effect depends on the real broker or the real client."""

from itertools import islice
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from shoal.errors import StateError
from shoal.kafka import adapter
from shoal.kafka.broker import InterruptedWorkError
from shoal.kafka.connection import KafkaAccessError
from shoal.kafka.errors import MissingTopicError
from shoal.settings.load import Settings
from tests.support.broker.records import read_topic
from tests.support.schema_registry import encode_avro, encode_id_prefix, serve_registry
from tests.support.worker_group import wait_until
from tests.support.worker_process import WorkerProcess, run_cli


@pytest.fixture(autouse=True)
def shorten_refresh_interval(monkeypatch):
    monkeypatch.setattr("shoal.worker.topic_watcher.REFRESH_INTERVAL_S", 0.2)
    monkeypatch.setattr("shoal.worker.topic_watcher._CONFIRMATION_DELAY_S", 0.2)


def delete_topic(deployment, topic):
    deployment.admin.client.delete_topics([topic])[topic].result()
    wait_until(lambda: not deployment.admin.describe_topic(topic), "the topic to be deleted")


def run_until_stopped(worker):
    wait_until(worker.run_iteration, "the worker to stop", 60)


def test_deleted_assignments_topic_stops_worker_and_fails_verify(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(50)
    with deployment.create_worker() as worker:
        deployment.run_worker(worker, 50)
        delete_topic(deployment, f"{deployment.name}.assignments")
        with pytest.raises(MissingTopicError, match="assignments was deleted"):
            run_until_stopped(worker)
    result = run_cli("replay", "--verify", *deployment.target_options)
    assert (result.exit_code, "assignments was deleted" in result.stderr) == (1, True)


def test_deleted_state_topic_stops_worker_and_reset_creates_it(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(300)
    with deployment.create_worker() as worker:
        deployment.run_worker(worker, 300)
        delete_topic(deployment, f"{deployment.name}.state")
        with pytest.raises(MissingTopicError, match=r"state was deleted.*shoal reset"):
            run_until_stopped(worker)
    assert run_cli("reset", "--yes", *deployment.target_options).exit_code == 0
    deployment.run_new_worker(300)
    clusters = [assignment["cluster"] for assignment in deployment.read_published()]
    assert set(clusters[:300]) & set(clusters[300:]) == {None} != set(clusters[300:])


def test_first_start_over_replayed_topics_is_refused(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(50)
    source_options = ("--brokers", deployment.address, "--input", deployment.topic)
    result = run_cli("replay", *source_options, "--name", "unused", "--to", deployment.name)
    assert result.exit_code == 0
    with pytest.raises(StateError, match="assignments holds records"):
        deployment.run_new_worker(1)


def test_record_with_oversized_key_is_rejected_and_worker_continues(create_deployment):
    deployment = create_deployment()
    producer = Producer({"bootstrap.servers": deployment.address, "message.max.bytes": 2 << 20})
    producer.produce(deployment.topic, b'{"x":1,"y":1}', b"k" * 1_048_450)
    producer.flush()
    deployment.produce_records(20)
    deployment.run_new_worker(21)
    (rejection,) = read_topic(deployment.address, f"{deployment.name}.rejected")
    assert len(rejection.key()) <= 1024
    assert run_cli("replay", "--verify", *deployment.target_options).exit_code == 0


def test_lag_behind_open_transaction_counts_waiting_records(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(20)
    config = {"bootstrap.servers": deployment.address, "transactional.id": deployment.topic}
    producer = Producer(config)
    producer.init_transactions()
    with deployment.create_worker() as worker:
        deployment.run_worker(worker, 20)
        get_sample = deployment.monitor.registry.get_sample_value

        def wait_for_lag(expected):
            wait_until(
                lambda: (
                    worker.run_iteration()
                    or get_sample("shoal_lag_records", {"task": "0"}) == expected
                ),
                f"a lag of {expected}",
                30,
            )

        producer.begin_transaction()
        producer.produce(deployment.topic, b"{}")
        producer.flush()
        deployment.produce_records(30)
        wait_for_lag(31)
        producer.abort_transaction()
        deployment.run_worker(worker, 50)
        wait_for_lag(0)


def test_schema_id_in_header_is_read_by_worker_and_replay(create_deployment):
    fields = [{"name": name, "type": "double"} for name in ("x", "y")]
    schema = {"type": "record", "name": "Point", "fields": fields}
    with serve_registry() as registry:
        deployment = create_deployment(format="avro", schema_registry={"url": registry.url})
        headers = {"__value_schema_id": encode_id_prefix(registry.register_schema(schema))}
        producer = Producer({"bootstrap.servers": deployment.address})
        for record in islice(deployment.records, 40):
            producer.produce(deployment.topic, encode_avro(schema, record), headers=headers)
        producer.flush()
        deployment.run_new_worker(40)
        assert len(deployment.read_published()) == 40
        options = ("--set", f"schema_registry.url={registry.url}", *deployment.target_options)
        assert "40 records" in run_cli("replay", "--verify", *options).stdout


def test_clients_without_oauth_token_raise_recoverable_error(kafka, monkeypatch):
    # The real constructors raise these after waiting 10 s for a token.
    failure = KafkaException(KafkaError(KafkaError.SASL_AUTHENTICATION_FAILED))
    wrapped_failure = SystemError("returned a result with an exception set")
    wrapped_failure.__cause__ = failure
    monkeypatch.setattr("shoal.kafka.adapter.Producer", Mock(side_effect=failure))
    monkeypatch.setattr("shoal.kafka.consumer.Consumer", Mock(side_effect=wrapped_failure))
    with adapter.KafkaBroker(Settings(brokers=kafka)) as broker:
        with pytest.raises(InterruptedWorkError):
            broker.open_producer("unused", [])
        with pytest.raises(InterruptedWorkError):
            broker.open_consumer("unused")


def test_sigterm_during_compilation_exits_0_at_once(
    kafka, deployment_name, create_input_topic, tmp_path
):
    arguments = ("--brokers", kafka, "--name", deployment_name, "--input", create_input_topic())
    with WorkerProcess(tmp_path, *arguments, NUMBA_CACHE_DIR=str(tmp_path / "cache")) as worker:
        wait_until(lambda: "serving metrics" in worker.log, "the compilation to start")
        assert worker.terminate_process() == 0
    assert "joining the group" not in worker.log


def test_invalid_client_property_raises_one_line_naming_it(kafka):
    settings = Settings(brokers=kafka, kafka={"delivery.timeout.ms": 120_000})
    with pytest.raises(KafkaAccessError, match=r"message\.timeout\.ms.*`kafka` section"):
        adapter.validate_client_settings(settings)


def test_session_timeout_above_poll_interval_is_accepted(kafka):
    settings = Settings(brokers=kafka, session_timeout="6m")
    assert adapter.validate_client_settings(settings) is None
