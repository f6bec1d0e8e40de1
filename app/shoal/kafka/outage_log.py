"""Limits librdkafka's log, in which every client reports every failed connection attempt.

An outage is logged once at its start, once at its end, and with a reminder every
`REMINDER_INTERVAL_S`. librdkafka does not log a reconnection, so callers report responses.
"""

import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from confluent_kafka import KafkaError

REMINDER_INTERVAL_S = 300
# While one broker of several is down, requests succeed, and clients repeat their error after 30 s.
_QUIET_PERIOD_S = 60
# A client queues its log until it is polled, so errors still arrive after a recovery.
_STALE_ERROR_PERIOD_S = 30
_MAX_TRACKED_MESSAGES = 1000
_IGNORED_WARNINGS = (
    # One `kafka` section configures producers and consumers, so each gets unused properties.
    "will be ignored by this",
    # A broker that has just started sends this. The client retries, or fails with its own error.
    "Coordinator load in progress",
)
_CONTEXT_PATTERN = re.compile(r"^\w+ \[\S+\] (\[thrd:.*?\]: )?| \(after \d+ms in state .*")

_logger = logging.getLogger("shoal")


@dataclass
class _Outage:
    start_s: float
    last_error_s: float
    last_report_s: float
    is_total: bool = False


class OutageLog(logging.Filter):
    """A filter for the logger that all clients share. It is thread-safe."""

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self._get_time_s = get_time_s
        self._lock = threading.Lock()
        self._outage: _Outage | None = None
        self._ignore_errors_until_s = get_time_s()
        self._last_logged_s: dict[str, float] = {}  # by message, without its numbers

    @property
    def is_unreachable(self) -> bool:
        """Whether every broker is down. That has been logged, so a failed request need not be."""
        outage = self._outage
        return outage is not None and outage.is_total

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno == logging.WARNING and any(text in message for text in _IGNORED_WARNINGS):
            return False
        if record.levelno == logging.DEBUG or record.levelno >= logging.CRITICAL:
            return True
        text = _CONTEXT_PATTERN.sub("", message)
        with self._lock:
            if message.startswith("FAIL ") and record.levelno >= logging.WARNING:
                self._report_connection_error(text)
                return False
            return not self.is_unreachable and self._claim_message(text)

    def record_error(self, error: KafkaError) -> None:
        """The `error_cb` of every client."""
        if error.code() == KafkaError._ALL_BROKERS_DOWN and (outage := self._outage):
            outage.is_total = True

    def record_response(self) -> None:
        """Note that a broker answered a request, which may end an outage."""
        with self._lock:
            outage, now_s = self._outage, self._get_time_s()
            if outage and (outage.is_total or now_s - outage.last_error_s >= _QUIET_PERIOD_S):
                end_s = now_s if outage.is_total else outage.last_error_s
                _logger.info("Kafka is reachable again after %.0f s", end_s - outage.start_s)
                self._outage, self._ignore_errors_until_s = None, now_s + _STALE_ERROR_PERIOD_S

    def _report_connection_error(self, text: str) -> None:
        outage, now_s = self._outage, self._get_time_s()
        if outage:
            outage.last_error_s = now_s
            if now_s - outage.last_report_s >= REMINDER_INTERVAL_S:
                outage.last_report_s = now_s
                duration_s = now_s - outage.start_s
                _logger.warning("still cannot reach a broker after %.0f s: %s", duration_s, text)
        elif now_s >= self._ignore_errors_until_s:
            self._outage = _Outage(now_s, now_s, now_s)
            _logger.warning("cannot reach a broker, and will keep trying: %s", text)

    def _claim_message(self, text: str) -> bool:
        """Return whether no client has logged `text` in the last `REMINDER_INTERVAL_S`."""
        key, now_s = re.sub(r"\d+", "", text), self._get_time_s()
        if key in self._last_logged_s and now_s - self._last_logged_s[key] < REMINDER_INTERVAL_S:
            return False
        if len(self._last_logged_s) >= _MAX_TRACKED_MESSAGES:
            self._last_logged_s.clear()
        self._last_logged_s[key] = now_s
        return True


outage_log = OutageLog()
librdkafka_logger = logging.getLogger("librdkafka")
librdkafka_logger.addFilter(outage_log)
