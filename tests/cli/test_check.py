import re
import shlex

import pytest
from confluent_kafka import KafkaError, KafkaException

from shoal.kafka import admin_access
from shoal.kafka.admin import Admin
from tests.support.worker_process import run_cli


@pytest.fixture
def run_check(kafka, create_input_topic, deployment_name):
    flags = ("--brokers", kafka, "--input", create_input_topic(), "--name", deployment_name)
    return lambda *assignments: run_cli("check", *flags, *(f"--set={text}" for text in assignments))


def test_check_with_socket_timeout_passes(run_check):
    result = run_check("kafka.socket.timeout.ms=30000")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("kafka.session.timeout.ms=900", "set it between 1000 and 1800000 ms"),
        ("kafka.transaction.timeout.ms=1000000", "set it to at most 900000"),
        ("kafka.delivery.timeout.ms=120000", "must be set <= `transaction.timeout.ms`"),
        ("commit_every=2m", "give at most 45s"),
    ],
)
def test_check_with_timeout_that_run_refuses_names_the_limit(run_check, assignment, expected):
    result = run_check(assignment)
    assert result.exit_code == 1
    assert expected in result.output


@pytest.mark.parametrize(
    ("replica_count", "expected"),
    [("1", "coordinator did not answer"), ("3", "is 3 and the number of live brokers is 1")],
)
def test_check_with_transaction_timeout_advises_by_cause(
    run_check, monkeypatch, replica_count, expected
):
    class UnansweredProducer:
        def __init__(self, config):
            pass

        def init_transactions(self, timeout_s):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    broker_config = {"transaction.state.log.replication.factor": replica_count}
    monkeypatch.setattr(admin_access, "Producer", UnansweredProducer)
    monkeypatch.setattr(Admin, "get_broker_config", lambda _: broker_config)
    assert expected in run_check().output


def test_check_with_changed_window_fails_with_the_error_of_run(
    kafka, create_input_topic, deployment_name
):
    topic = create_input_topic()
    flags = ("--brokers", kafka, "--input", topic, "--name", deployment_name)
    assert run_cli("topics", "apply", *flags).exit_code == 0
    assert run_cli("reset", *flags, "--set", "window=500", "--yes").exit_code == 0
    assert (
        "Ready" in run_cli("check", *flags, "--set", "window=500", "--set", "memory_mb=99").output
    )
    result = run_cli("check", *flags, "--set", "window=600")
    assert result.exit_code == 1
    assert "window was 500 and is now 600" in result.output


def test_check_with_missing_input_suggests_command_that_creates_it(kafka, deployment_name):
    flags = ("--brokers", kafka, "--input", f"{deployment_name}-input", "--name", deployment_name)
    (command,) = re.findall(r"`shoal (.*)`", run_cli("check", *flags).output)
    assert run_cli(*shlex.split(command)).exit_code == 0
    assert run_cli("topics", "check", *flags).exit_code == 0
