"""Builds the configuration of every Kafka client, and adds remedies to Kafka's errors."""

import pkgutil
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from shoal.errors import SettingsError, ShoalError
from shoal.kafka.outage_log import librdkafka_logger, outage_log
from shoal.settings.base import parse_duration_ms
from shoal.settings.connection import ConnectionSettings

type _OAuthToken = tuple[str, float, str, dict[str, str]]  # token, expiry, principal, extensions

MAX_MESSAGE_BYTES = 16 << 20

# An admin request waits for the broker in the cached metadata, even if that broker is down.
ADMIN_DEFAULTS = {"topic.metadata.refresh.interval.ms": 3_000}
_PRODUCER_DEFAULTS = {
    "compression.type": "lz4",
    "linger.ms": 20,
    "message.max.bytes": MAX_MESSAGE_BYTES,
}
_PRODUCER_OVERRIDES = {"enable.idempotence": True, "partitioner": "murmur2_random"}
# The default of 1 s stalls the consumer whenever its queue fills, which happens in a backlog.
_CONSUMER_DEFAULTS = {"fetch.queue.backoff.ms": 10}
_CONSUMER_OVERRIDES = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
}
_UNDERSCORED_PROPERTY = re.compile(r"log_level|on_delivery|\w+_cb")

_ACL_REMEDY = "grant the ACLs in docs/deployment.md; `shoal check` names those that are missing"
_AUTHENTICATION_REMEDY = "check kafka.sasl.mechanism and the user name, password or token"
_REPLICA_REMEDY = "start the brokers that are down, to meet the topic's min.insync.replicas"
_MISSING_TOPIC_REMEDY = "a topic is missing or was recreated; `shoal topics check` names it"
_CONNECTION_REMEDY = "check that Kafka is running, and check `brokers` and kafka.security.protocol"
_DEFAULT_REMEDY = "run `shoal check` with the same settings, and see the broker's log"
_REMEDIES = {
    KafkaError._TRANSPORT: _CONNECTION_REMEDY,
    KafkaError._ALL_BROKERS_DOWN: _CONNECTION_REMEDY,
    KafkaError._TIMED_OUT: _CONNECTION_REMEDY,
    KafkaError._TIMED_OUT_QUEUE: _CONNECTION_REMEDY,
    KafkaError._MSG_TIMED_OUT: _CONNECTION_REMEDY,
    KafkaError._WAIT_COORD: _CONNECTION_REMEDY,
    KafkaError._AUTHENTICATION: _AUTHENTICATION_REMEDY,
    KafkaError._SSL: "check kafka.security.protocol, kafka.ssl.ca.location and the host's name",
    KafkaError._RESOLVE: "check the host names in `brokers`, and those that the brokers advertise",
    KafkaError._INVALID_ARG: "correct the `kafka` section, which takes librdkafka's properties",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _ACL_REMEDY,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _ACL_REMEDY,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _ACL_REMEDY,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _ACL_REMEDY,
    KafkaError.SASL_AUTHENTICATION_FAILED: _AUTHENTICATION_REMEDY,
    KafkaError.UNKNOWN_TOPIC_OR_PART: _MISSING_TOPIC_REMEDY,
    KafkaError.UNKNOWN_TOPIC_ID: _MISSING_TOPIC_REMEDY,
    KafkaError._UNKNOWN_TOPIC: _MISSING_TOPIC_REMEDY,
    KafkaError._UNKNOWN_PARTITION: _MISSING_TOPIC_REMEDY,
    KafkaError.INVALID_SESSION_TIMEOUT: (
        "set `session_timeout` between the broker's group.min.session.timeout.ms and"
        " group.max.session.timeout.ms"
    ),
    KafkaError.INVALID_TRANSACTION_TIMEOUT: (
        "set kafka.transaction.timeout.ms to at most the broker's transaction.max.timeout.ms"
    ),
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "another application uses this group; change `name`",
    KafkaError.NOT_ENOUGH_REPLICAS: _REPLICA_REMEDY,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND: _REPLICA_REMEDY,
    KafkaError.MSG_SIZE_TOO_LARGE: "raise the topic's max.message.bytes",
    KafkaError.INVALID_REPLICATION_FACTOR: "set `replication_factor` to suit the cluster",
    KafkaError.POLICY_VIOLATION: "set `replication_factor`, or follow docs/topics.md",
}


class KafkaAccessError(ShoalError):
    """Kafka is unreachable, or rejects a request that Shoal requires."""


def build_client_config(
    settings: ConnectionSettings, defaults: Mapping[str, Any] | None = None, **overrides: Any
) -> dict[str, Any]:
    """Merge, in increasing precedence, `defaults`, the `kafka` section and `overrides`.

    An underscore in an override's name stands for a dot: `group_id` sets `group.id`.
    """
    config = {
        "bootstrap.servers": settings.brokers,
        "client.id": settings.name,
        "allow.auto.create.topics": False,
        "logger": librdkafka_logger,
        "error_cb": outage_log.record_error,
        **(defaults or {}),
        **settings.get_kafka_properties(),
    }
    if settings.oauth_hook:
        config["oauth_cb"] = _load_oauth_callback(settings.oauth_hook)
    for key, value in overrides.items():
        config[key if _UNDERSCORED_PROPERTY.fullmatch(key) else key.replace("_", ".")] = value
    return config


def build_producer_config(
    settings: ConnectionSettings, defaults: Mapping[str, Any] | None = None, **overrides: Any
) -> dict[str, Any]:
    defaults = {**_PRODUCER_DEFAULTS, **(defaults or {})}
    return build_client_config(settings, defaults, **{**_PRODUCER_OVERRIDES, **overrides})


def build_consumer_config(
    settings: ConnectionSettings, defaults: Mapping[str, Any] | None = None, **overrides: Any
) -> dict[str, Any]:
    defaults = {**_CONSUMER_DEFAULTS, **(defaults or {})}
    return build_client_config(settings, defaults, **{**_CONSUMER_OVERRIDES, **overrides})


def translate_error(
    error: KafkaError | KafkaException, settings: ConnectionSettings, action: str
) -> KafkaAccessError:
    """Return the error "cannot `action`: cause; remedy", with secrets redacted."""
    cause = error.args[0] if isinstance(error, KafkaException) else error
    text = " ".join(settings.redact_secrets(cause.str()).split())
    text = re.sub(r" \(after \d+ms in state .*", "", text).rstrip(".")
    return KafkaAccessError(
        f"cannot {action}: {text}; {_REMEDIES.get(cause.code(), _DEFAULT_REMEDY)}"
    )


def wait_for_broker(settings: ConnectionSettings) -> AdminClient:
    """Return an admin client that has received metadata within `connect_timeout`.

    Call this before creating other clients, which retry forever without reporting an error.
    """
    errors: list[KafkaError] = []

    def record_error(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            errors[:] = [error]

    action = f"connect to Kafka at {settings.brokers}"
    log_config = {} if "debug" in settings.kafka else {"log_level": 0}
    if settings.oauth_hook:
        _load_oauth_callback(settings.oauth_hook)("")  # a client would swallow the hook's exception
    try:
        client = AdminClient(
            build_client_config(settings, ADMIN_DEFAULTS | log_config, error_cb=record_error)
        )
    except KafkaException as error:
        raise translate_error(error, settings, action) from None
    deadline = time.monotonic() + parse_duration_ms(settings.connect_timeout) / 1000
    attempt_timeout_s = 0.25
    while (remaining_s := deadline - time.monotonic()) > 0:
        with suppress(KafkaException):
            client.list_topics(timeout=min(attempt_timeout_s, remaining_s))
            outage_log.record_response()
            return client
        client.poll(0)
        if errors and errors[0].code() == KafkaError._AUTHENTICATION:
            break
        attempt_timeout_s *= 2
    timeout_error = KafkaError(KafkaError._TIMED_OUT, f"no answer in {settings.connect_timeout}")
    raise translate_error(errors[0] if errors else timeout_error, settings, action)


def _load_oauth_callback(hook: str) -> Callable[[str], _OAuthToken]:
    try:
        call_hook = pkgutil.resolve_name(hook)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"setting oauth_hook: {error}; add its directory to PYTHONPATH"
        ) from None

    def get_token(_config: str) -> _OAuthToken:
        try:
            if token := _parse_oauth_token(call_hook()):
                return token
            failure = "returned an invalid or expired token"
        except Exception as error:  # the message is omitted because it may contain a secret
            failure = f"failed with {type(error).__name__}"
        raise SettingsError(
            f"oauth_hook {hook} {failure}; it must return a token and its expiry in epoch seconds,"
            " then optionally a principal and a dict of SASL extensions, all strings"
        )

    return get_token


def _parse_oauth_token(result: Any) -> _OAuthToken | None:
    """Validate a hook's result, because the client's own errors would quote its values."""
    match result:
        case (str(token), expiry_s, *optional) if len(optional) <= 2 and expiry_s > time.time():
            given_principal, given_extensions, *_ = *optional, None, None
            principal = given_principal or ""
            extensions: dict[str, str] = dict(given_extensions or {})
            if isinstance(principal, str) and all(map(_is_valid_extension, extensions.items())):
                return token, float(expiry_s), principal, extensions
    return None


def _is_valid_extension(extension: tuple[object, object]) -> bool:
    """Check a SASL extension against RFC 7628, section 3.1."""
    match extension:
        case (str(key), str(value)) if key != "auth":
            return bool(re.fullmatch(r"[A-Za-z]+", key) and re.fullmatch(r"[ -~\t\r\n]*", value))
    return False


def wait_for_result[Result](future: Future[Result], timeout_s: float, grace_s: float = 5) -> Result:
    """Wait up to `timeout_s + grace_s`, since a request's timeout does not bound every wait."""
    try:
        return future.result(timeout_s + grace_s)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
