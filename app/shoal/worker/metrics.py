"""A worker's Prometheus metrics, its health status, and warnings about its outcome rates."""

import collections
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, get_args

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from shoal.settings.connection import ConnectionSettings
from shoal.worker.outcome_rates import RecentOutcomes

type Role = Literal["owner", "restoring", "standby", "paused"]

LIVENESS_TIMEOUT_S = 300  # Kafka's default max.poll.interval.ms
_PROGRESS_INTERVAL_S = 30
_WARNING_INTERVAL_S = 300
_LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

log = structlog.get_logger()


class Monitor:
    """Written by the worker thread, and read by the HTTP server's threads."""

    def __init__(
        self, settings: ConnectionSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.registry = CollectorRegistry()
        self._max_rejection_rate = settings.pause_on_rejections
        self._clock = clock
        self._start_time_s = self._last_progress_s = clock()
        self._last_heartbeat_s: float | None = None
        self.outcome_count = self._last_progress_outcome_count = 0
        # All four are keyed by task id.
        self._roles: dict[int, Role] = {}
        self._lags: dict[int, int] = {}
        self._recent_outcomes: dict[int, RecentOutcomes] = {}
        self._last_warning_s: dict[int, float] = {}
        self._declare_metrics()
        self.set_role(0, "standby")  # task 0 always exists, so a standby exports a role too

    def _declare_metrics(self) -> None:
        def add_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"shoal_{name}", description, labels, registry=self.registry)

        def add_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"shoal_{name}", description, ("task", *labels), registry=self.registry)

        ProcessCollector(registry=self.registry)
        self._records = add_counter("records", "Records given an outcome.")
        self._noise = add_counter("noise", "Records assigned to no cluster, excluding warm-up.")
        self._rejections = add_counter("rejections", "Records rejected.")
        self._events = add_counter("events", "Events published.", "type")
        self._embedding_changes = add_counter(
            "embedding_changes", "Detected changes of the embedding model.", "kind"
        )
        self._restarts = add_counter("restarts", "Times a task discarded its state and restored.")
        self._role = add_gauge("role", "1 for the role that this worker has in the task.", "role")
        self._lag = add_gauge("lag_records", "Input offsets not yet committed.")
        self._noise_share = add_gauge("noise_share", "The share of recent records that were noise.")
        self._clusters = add_gauge("clusters", "Live clusters.")
        self._models = add_gauge("models", "Live models.")
        self._checkpoint_bytes = add_gauge("checkpoint_bytes", "The size of the last checkpoint.")
        self._checkpoint_age = add_gauge(
            "checkpoint_age_seconds", "Time since the last checkpoint, or since acquiring the task."
        )
        self._latency = Histogram(
            "shoal_latency_seconds",
            "Time from reading a batch to committing its outcomes.",
            buckets=_LATENCY_BUCKETS_S,
            registry=self.registry,
        )

    @property
    def is_live(self) -> bool:
        last_s = self._start_time_s if self._last_heartbeat_s is None else self._last_heartbeat_s
        return self._clock() - last_s < LIVENESS_TIMEOUT_S

    @property
    def is_ready(self) -> bool:
        """A standby is ready; a worker that is starting, restoring or paused is not."""
        unready_roles = {"restoring", "paused"} & set(self._roles.copy().values())
        return self._last_heartbeat_s is not None and self.is_live and not unready_roles

    @property
    def owns_task(self) -> bool:
        return "owner" in self._roles.copy().values()

    def record_heartbeat(self) -> None:
        now_s = self._last_heartbeat_s = self._clock()
        elapsed_s = now_s - self._last_progress_s
        if elapsed_s >= _PROGRESS_INTERVAL_S:
            rate = (self.outcome_count - self._last_progress_outcome_count) / elapsed_s
            backlog = sum(self._lags.values())
            if rate or backlog:
                log.info("progress", records_per_s=round(rate, 1), backlog=backlog)
            self._last_progress_s, self._last_progress_outcome_count = now_s, self.outcome_count

    def set_role(self, task_id: int, role: Role) -> None:
        previous_role, self._roles[task_id] = self._roles.get(task_id, "standby"), role
        for role_label in get_args(Role.__value__):
            self._role.labels(task_id, role_label).set(role_label == role)
        if role == "standby":
            self._remove_task_metrics(task_id)
        elif previous_role == "standby":
            self._reset_checkpoint_age(task_id)

    def record_commit(
        self,
        task_id: int,
        *,
        record_count: int,
        noise_count: int = 0,
        rejection_reasons: Sequence[str] = (),
        event_types: Sequence[str] = (),
        embedding_changes: Sequence[str] = (),
        latency_s: float = 0,
    ) -> None:
        """`record_count` includes noise and rejected records."""
        for event_type, event_count in collections.Counter(event_types).items():
            self._events.labels(event_type).inc(event_count)
        for kind in embedding_changes:
            self._embedding_changes.labels(kind).inc()
        if not record_count:
            return
        self._records.inc(record_count)
        self._noise.inc(noise_count)
        self._rejections.inc(len(rejection_reasons))
        self._latency.observe(latency_s)
        self.outcome_count += record_count
        recent = self._get_recent(task_id).add_batch(record_count, noise_count, rejection_reasons)
        self._recent_outcomes[task_id] = recent
        self._noise_share.labels(task_id).set(recent.noise_share)
        now_s, last_warning_s = self._clock(), self._last_warning_s.get(task_id)
        is_due = last_warning_s is None or now_s >= last_warning_s + _WARNING_INTERVAL_S
        if is_due and (warning := recent.get_warning()):
            self._last_warning_s[task_id] = now_s
            log.warning(warning, task=task_id)

    def get_pause_reason(
        self, task_id: int, record_count: int, rejection_reasons: Sequence[str]
    ) -> str | None:
        """Return a message if committing these outcomes would exceed `pause_on_rejections`."""
        if self._max_rejection_rate is None or not rejection_reasons:
            return None
        recent = self._get_recent(task_id).add_batch(record_count, 0, rejection_reasons)
        warning = recent.get_rejection_warning(self._max_rejection_rate)
        return warning and f"paused: {warning}. To resume, restart without pause_on_rejections"

    def set_model_counts(self, task_id: int, *, cluster_count: int, model_count: int) -> None:
        self._clusters.labels(task_id).set(cluster_count)
        self._models.labels(task_id).set(model_count)

    def set_lag(self, task_id: int, record_count: int) -> None:
        self._lags[task_id] = record_count
        self._lag.labels(task_id).set(record_count)

    def record_checkpoint(self, task_id: int, nbytes: int) -> None:
        self._checkpoint_bytes.labels(task_id).set(nbytes)
        self._reset_checkpoint_age(task_id)

    def record_restart(self) -> None:
        self._restarts.inc()

    def _get_recent(self, task_id: int) -> RecentOutcomes:
        return self._recent_outcomes.get(task_id, RecentOutcomes())

    def _reset_checkpoint_age(self, task_id: int) -> None:
        start_s = self._clock()
        self._checkpoint_age.labels(task_id).set_function(lambda: self._clock() - start_s)

    def _remove_task_metrics(self, task_id: int) -> None:
        """The new owner exports these series; stale copies would be summed with its values."""
        self._lags.pop(task_id, None)
        self._recent_outcomes.pop(task_id, None)
        gauges = (self._lag, self._noise_share, self._clusters, self._models)
        for gauge in (*gauges, self._checkpoint_bytes, self._checkpoint_age):
            with suppress(KeyError):
                gauge.remove(task_id)
