import logging
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaError, Producer

from shoal.kafka import connection
from shoal.kafka.outage_log import REMINDER_INTERVAL_S, OutageLog
from shoal.settings.load import load_settings
from tests.support.broker.cluster import find_free_ports


@pytest.fixture
def clock():
    return SimpleNamespace(time_s=0)


@pytest.fixture
def logger():
    logger = logging.getLogger("test-librdkafka")
    yield logger
    logger.filters.clear()


@pytest.fixture
def outage_log(clock, logger, caplog):
    caplog.set_level(logging.INFO)
    outage_log = OutageLog(lambda: clock.time_s)
    logger.addFilter(outage_log)
    return outage_log


def log_connection_error(logger):
    logger.error("%s [%s] %s", "FAIL", "shoal#producer-1", "[thrd:main]: Connection refused")


def test_outage_log_with_several_clients_and_no_broker_logs_one_line(
    outage_log, logger, caplog, monkeypatch
):
    monkeypatch.setattr(connection, "outage_log", outage_log)
    monkeypatch.setattr(connection, "librdkafka_logger", logger)
    settings = load_settings(flags={"brokers": f"127.0.0.1:{find_free_ports(1)[0]}"})
    consumer = Consumer(connection.build_consumer_config(settings, group_id="group"))
    clients = [consumer, *(Producer(connection.build_producer_config(settings)) for _ in range(3))]
    deadline = time.monotonic() + 30
    while not outage_log.is_unreachable and time.monotonic() < deadline:
        for client in clients:
            client.poll(0.05)
    consumer.close()
    (message,) = caplog.messages
    assert outage_log.is_unreachable
    assert message.startswith("cannot reach a broker") and message.endswith("Connection refused")


def test_outage_log_in_total_outage_logs_loss_reminders_and_recovery(
    outage_log, logger, clock, caplog
):
    for clock.time_s in range(2 * REMINDER_INTERVAL_S + 1):
        log_connection_error(logger)
        outage_log.record_error(KafkaError(KafkaError._ALL_BROKERS_DOWN))
        logger.warning("SESSTMOUT [shoal#consumer-2] session timed out")
    outage_log.record_response()
    log_connection_error(logger)  # queued by a client that had not been polled
    outage_log.record_response()
    assert caplog.messages == [
        "cannot reach a broker, and will keep trying: Connection refused",
        "still cannot reach a broker after 300 s: Connection refused",
        "still cannot reach a broker after 600 s: Connection refused",
        "Kafka is reachable again after 600 s",
    ]
    clock.time_s += 60
    log_connection_error(logger)
    assert caplog.messages[4:] == caplog.messages[:1]


def test_outage_log_with_one_broker_down_recovers_only_after_errors_stop(
    outage_log, logger, clock, caplog
):
    for clock.time_s in range(0, 300, 10):
        if clock.time_s in (0, 40, 80, 120):
            log_connection_error(logger)
        outage_log.record_response()
        assert not outage_log.is_unreachable
    assert caplog.messages[1:] == ["Kafka is reachable again after 120 s"]


def test_outage_log_without_outage_logs_each_message_once_per_interval(
    outage_log, logger, clock, caplog
):
    for clock.time_s in (1, 2, REMINDER_INTERVAL_S + 1):
        logger.warning("REQTMOUT [shoal#producer-%d] timed out after %d ms", *[clock.time_s] * 2)
        logger.warning("GETPID [shoal#producer-1] Broker: Coordinator load in progress")
    logger.error("GETPID [shoal#producer-1] Broker: Coordinator load in progress")
    assert [message.split()[0] for message in caplog.messages] == ["REQTMOUT"] * 2 + ["GETPID"]
