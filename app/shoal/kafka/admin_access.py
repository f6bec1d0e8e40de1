"""Checks that the broker accepts the worker's groups and transactions, without side effects."""

import math
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, Producer

from shoal.kafka.admin import ADMIN_TIMEOUT_S, Admin
from shoal.kafka.admin_plan import Finding
from shoal.kafka.connection import build_producer_config, translate_error, wait_for_result
from shoal.settings.base import parse_duration_ms
from shoal.text import parse_number

_ACL_REMEDY = "grant the ACLs in docs/deployment.md"
# Above any broker's transaction.max.timeout.ms. librdkafka adds 100 to it in 32 bits.
_INVALID_TRANSACTION_TIMEOUT_MS = 2**31 - 1 - 100


def check_access(admin: Admin) -> Iterator[Finding]:
    yield from _check_group_access(admin, admin.settings.name, "Read")
    yield from _check_group_access(admin, f"{admin.settings.name}.reader", "Describe")
    broker_config = admin.get_broker_config()
    yield from _check_session_timeout(admin, broker_config)
    yield from _check_transaction_timeout(admin, broker_config)
    yield from _check_transaction_access(admin, broker_config)


def _check_group_access(admin: Admin, name: str, required_operation: str) -> Iterator[Finding]:
    futures = admin.client.describe_consumer_groups(
        [name], include_authorized_operations=True, request_timeout=ADMIN_TIMEOUT_S
    )
    try:
        # Kafka lists no operations for a group that has never existed. In that case a response
        # proves only Describe, which Read implies.
        operations = wait_for_result(futures[name], ADMIN_TIMEOUT_S).authorized_operations
        is_denied = bool(operations) and required_operation.upper() not in {
            operation.name for operation in operations
        }
    except KafkaException as error:
        is_denied = error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED
    if is_denied:
        yield Finding(f"this user lacks {required_operation} on group {name}; {_ACL_REMEDY}")


def _check_session_timeout(admin: Admin, broker_config: dict[str, str]) -> Iterator[Finding]:
    override = admin.settings.get_kafka_properties().get("session.timeout.ms", "")
    timeout_ms = parse_number(override) or parse_duration_ms(admin.settings.session_timeout)
    min_ms = float(broker_config.get("group.min.session.timeout.ms", 0))
    max_ms = float(broker_config.get("group.max.session.timeout.ms", math.inf))
    if not min_ms <= timeout_ms <= max_ms:
        setting = "kafka.session.timeout.ms" if override else "session_timeout"
        yield Finding(
            f"{setting} is {timeout_ms:.0f} ms; set it between {min_ms:.0f} and {max_ms:.0f} ms,"
            " the broker's group.min.session.timeout.ms and group.max.session.timeout.ms"
        )


def _check_transaction_timeout(admin: Admin, broker_config: dict[str, str]) -> Iterator[Finding]:
    timeout_ms = admin.settings.get_transaction_timeout_ms()
    max_ms = float(broker_config.get("transaction.max.timeout.ms", math.inf))
    if timeout_ms > max_ms:
        yield Finding(
            f"kafka.transaction.timeout.ms is {timeout_ms}; set it to at most {max_ms:.0f},"
            " the broker's transaction.max.timeout.ms"
        )


def _check_transaction_access(admin: Admin, broker_config: dict[str, str]) -> Iterator[Finding]:
    """The broker checks the ACL and then rejects the timeout, so it stores no producer id."""
    name = admin.settings.name
    config = build_producer_config(
        admin.settings,
        transactional_id=f"{name}-task-check",
        transaction_timeout_ms=_INVALID_TRANSACTION_TIMEOUT_MS,
        log_level=0,
    )
    try:
        Producer(config).init_transactions(ADMIN_TIMEOUT_S)
    except KafkaException as error:
        code = error.args[0].code()
        if code == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            yield Finding(
                f"this user lacks Write on transactional ids {name}-task-*; {_ACL_REMEDY}"
            )
        elif code in (KafkaError._TIMED_OUT, KafkaError.COORDINATOR_NOT_AVAILABLE):
            remedy = _diagnose_coordinator_timeout(admin.get_broker_ids(), broker_config)
            yield Finding(f"cannot start a transaction within {ADMIN_TIMEOUT_S} s: {remedy}")
        elif code != KafkaError.INVALID_TRANSACTION_TIMEOUT:
            yield Finding(str(translate_error(error, admin.settings, "start a transaction")))


def _diagnose_coordinator_timeout(broker_ids: list[int], broker_config: dict[str, str]) -> str:
    key = "transaction.state.log.replication.factor"
    replica_count = int(broker_config.get(key, 3))  # Kafka's default, if the user may not read it
    if len(broker_ids) < replica_count:
        return (
            f"{key} {'is' if key in broker_config else 'defaults to'} {replica_count} and the"
            f" number of live brokers is {len(broker_ids)}; start the others, or lower it and"
            " transaction.state.log.min.isr"
        )
    return (
        "the transaction coordinator did not answer; check that every broker's advertised address"
        " is reachable and that __transaction_state has leaders, then try again"
    )
