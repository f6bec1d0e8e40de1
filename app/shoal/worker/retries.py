"""Schedules the retries after a failure, and keeps an outage from flooding the log."""

import math
from typing import NamedTuple

import structlog

from shoal.kafka.outage_log import outage_log

_MIN_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 5.0
_REMINDER_INTERVAL_S = 60

log = structlog.get_logger()


class Retry(NamedTuple):
    """When to retry. The default is due at once."""

    time_s: float = -math.inf
    backoff_s: float = 0

    def schedule_next(self, now_s: float, min_delay_s: float | None = None) -> Retry:
        """Return the retry after a failure at `now_s`, with exponential backoff if it repeats."""
        is_repeated = now_s - self.time_s < 2 * _MAX_BACKOFF_S
        backoff_s = min(2 * self.backoff_s, _MAX_BACKOFF_S) if is_repeated else _MIN_BACKOFF_S
        return Retry(now_s + max(backoff_s, min_delay_s or 0), backoff_s)


class FailureLog:
    """Logs the first of consecutive failures, a reminder every minute, and the recovery."""

    def __init__(self) -> None:
        self._failure_count = 0
        self._start_s = self._last_log_s = 0.0

    def record_failure(self, error: Exception, now_s: float, **fields: object) -> None:
        if outage_log.is_unreachable:  # it logs the loss of all brokers, and their return
            return
        self._failure_count += 1
        if self._failure_count == 1:
            self._start_s = self._last_log_s = now_s
            log.warning(str(error), **fields)
        elif now_s >= self._last_log_s + _REMINDER_INTERVAL_S:
            self._last_log_s = now_s
            log.warning(str(error), **fields, **self._summarize_outage(now_s))

    def record_recovery(self, now_s: float) -> None:
        """Does nothing unless a failure was recorded."""
        if self._failure_count:
            log.info("recovered", **self._summarize_outage(now_s))
            self._failure_count = 0

    def _summarize_outage(self, now_s: float) -> dict[str, float]:
        return {"failures": self._failure_count, "outage_s": round(now_s - self._start_s, 1)}
