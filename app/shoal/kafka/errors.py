"""Classifies confluent-kafka's errors as fatal or recoverable for the `Broker` protocols."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from shoal.kafka.broker import InterruptedWorkError, OffsetExpiredError
from shoal.kafka.connection import KafkaAccessError, translate_error
from shoal.settings.connection import ConnectionSettings

FATAL_ERROR_CODES = {
    KafkaError._INVALID_ARG,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
}
_FENCING_ERROR_CODES = {
    KafkaError._FENCED,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
}


class MissingTopicError(KafkaAccessError):
    """A required topic does not exist."""


@contextmanager
def classify_errors(settings: ConnectionSettings, action: str) -> Iterator[None]:
    """Re-raise client errors as `InterruptedWorkError`, or `KafkaAccessError` if they are fatal."""
    try:
        yield
    except BufferError:
        # Otherwise the client would commit the transaction without the record that overflowed.
        raise InterruptedWorkError(f"cannot {action}: the producer's queue is full") from None
    except KafkaException as exception:
        code, error = exception.args[0].code(), translate_error(exception, settings, action)
        if code in FATAL_ERROR_CODES:
            raise error from None
        if code in _FENCING_ERROR_CODES:
            raise InterruptedWorkError(
                f"cannot {action}: the group rebalanced, another worker fenced this one, or the"
                " transaction timed out; the task's owner will resume from the last commit"
            ) from None
        if code == KafkaError._AUTO_OFFSET_RESET:
            raise OffsetExpiredError(str(error)) from None
        raise InterruptedWorkError(str(error)) from None


def create_client[Client](
    client_type: Callable[[dict[str, Any]], Client],
    config: dict[str, Any],
    settings: ConnectionSettings,
) -> Client:
    """A constructor fails on an invalid property, which is fatal, or if it gets no OAuth token."""
    with classify_errors(settings, "create a Kafka client"):
        try:
            return client_type(config)
        except SystemError as error:  # how `Consumer` reports that it got no token
            raise error.__cause__ or error from None
