"""Keeps the page's copy of the snapshots and events current, on a background thread."""

import logging
import threading
import time
from collections import defaultdict, deque
from typing import Any, Self

from shoal.errors import ShoalError
from shoal.history.messages import EVENT_TYPES, Event
from shoal.kafka.client import LiveTable
from shoal.kafka.connection import wait_for_broker
from shoal.kafka.errors import classify_errors
from shoal.kafka.topics import Topics
from shoal.settings.connection import ConnectionSettings
from shoal.web.cluster_layout import LatticePositions
from shoal.web.feed import FeedEntry
from shoal.web.freshness import assess_freshness
from shoal.web.view import Selection, build_view

_INITIAL_EVENT_COUNT = 4096
_MAX_FEED_ENTRIES = 50_000
_POLL_INTERVAL_S = 0.1
_RETRY_INTERVAL_S = 1.0
_PROBE_INTERVAL_S = 2.0
_PROBE_TIMEOUT_S = 3.0

_log = logging.getLogger(__name__)


class TopicPoller:
    """The constructor raises if Kafka is unreachable. Any other failure, such as a topic that no
    worker has created yet, is reported in the view and retried."""

    def __init__(self, settings: ConnectionSettings, model: str | None) -> None:
        self._settings, self._model = settings, model
        self._admin = wait_for_broker(settings)
        self._table: LiveTable | None = None
        self._entries: deque[FeedEntry] = deque()
        self._error: str | None = None
        self._needs_reload = True
        self._start_time_s = self._probe_time_s = time.monotonic()
        self._update_times_s: dict[str, float] = {}  # the arrival of each model's last snapshot
        self._positions_by_model: dict[str, LatticePositions] = defaultdict(dict)
        self._lock = threading.Lock()
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._poll_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        self._poll_topics()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()
        self._thread.join()
        if self._table:
            self._table.close()

    def get_view(self, model: str | None, selection: Selection) -> dict[str, Any]:
        """Return the view of `model`, or of the first model if it is None.

        The view of a model without a snapshot has only the list of models and the `error`.
        """
        with self._lock:
            table = self._table
            models = table.models if table else []
            model = next(iter(models), None) if model is None else model
            header = {"name": self._settings.name, "models": models, "model": model}
            view: dict[str, Any] = header | {"error": self._error, "snapshots": []}
            if table and model is not None and table.snapshot_store.get_snapshots(model):
                entries, positions = self._get_entries(model), self._positions_by_model[model]
                view |= build_view(table, model, entries, selection, positions)
                view["freshness"] = self._assess_freshness(table, model, view["time"])
        return view

    def _assess_freshness(
        self, table: LiveTable, model: str, time_ms: int | None
    ) -> dict[str, Any]:
        age_ms = None if time_ms is None else round(time.time() * 1000) - time_ms
        idle_s = time.monotonic() - self._update_times_s.get(model, self._start_time_s)
        tick_ms = table.snapshot_store.get_snapshots(model)[-1].state["tick_ms"]
        has_update = model in self._update_times_s
        return assess_freshness(age_ms, round(idle_s * 1000), has_update, tick_ms)

    def _poll_until_stopped(self) -> None:
        while not self._stop_requested.wait(_RETRY_INTERVAL_S if self._error else _POLL_INTERVAL_S):
            self._poll_topics()

    def _poll_topics(self) -> None:
        try:
            if self._error or time.monotonic() - self._probe_time_s >= _PROBE_INTERVAL_S:
                self._probe_broker()
            self._update_table()
        except ShoalError as error:
            if not self._error:
                _log.warning("%s (the page keeps retrying)", error)
            self._error = str(error)
        else:
            self._error = None

    def _probe_broker(self) -> None:
        """Raise if Kafka does not respond. Consumers reconnect without reporting an outage."""
        self._admin.poll(0)  # drains the client's log queue
        with classify_errors(self._settings, f"reach Kafka at {self._settings.brokers}"):
            self._admin.list_topics(Topics(self._settings.name).snapshots, _PROBE_TIMEOUT_S)
        self._probe_time_s = time.monotonic()

    def _update_table(self) -> None:
        """Apply the new records. After a failure, such as a recreated topic, reread everything."""
        table = self._reload_table() if self._needs_reload or not self._table else self._table
        self._needs_reload = True
        with self._lock:
            table.poll(0)
            updated_models = table.snapshot_store.pop_updated_models()
            self._update_times_s |= dict.fromkeys(updated_models, time.monotonic())
        self._needs_reload = False

    def _reload_table(self) -> LiveTable:
        """Read without the lock, so that the page is served the previous table meanwhile."""
        entries: deque[FeedEntry] = deque(maxlen=_MAX_FEED_ENTRIES)

        def append_events(events: list[Event]) -> None:
            entries.extend(FeedEntry.from_event(e) for e in events if e["type"] in EVENT_TYPES)

        table = LiveTable(self._settings, self._model, append_events, _INITIAL_EVENT_COUNT)
        table.snapshot_store.pop_updated_models()  # these snapshots may be of any age
        with self._lock:
            previous_table, self._table, self._entries = self._table, table, entries
        if previous_table:
            previous_table.close()
        return table

    def _get_entries(self, model: str) -> list[FeedEntry]:
        """Return the entries of `model` newest first, back to the last restart of its numbers."""
        entries: list[FeedEntry] = []
        for entry in reversed(self._entries):
            if entry.model == model:
                if entries and entry.number >= entries[-1].number:
                    break
                entries.append(entry)
        return entries
