"""Accumulates statistics over all of a model's records, and writes them as snapshots."""

from typing import Protocol

import numpy as np
import orjson

from shoal.features.layout import Layout
from shoal.history.cluster_totals import ClusterTotals, PointConverter, get_cluster_means
from shoal.history.grid.cells import Cells
from shoal.history.grid.summary import GridSummary
from shoal.history.messages import Cluster, LastTotals
from shoal.history.pyramid import Pyramid
from shoal.migration import StateFormat
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.settings.base import parse_duration_ms
from shoal.settings.load import PipelineSettings
from shoal.state import KeyedRecord, State, pack_state, split_chunks
from shoal.timestamps import NO_TIME, get_time_or_none

_MAX_SAMPLE_POINTS, _MAX_SAMPLE_VALUES = 1200, 2**17  # limits on a snapshot's recent points
_MIN_INTERVAL, _MAX_INTERVAL = 100, 8192  # records between snapshots within one tick
_CACHE_WINDOW_DIVISOR = 32  # cached descriptions expire once 1/32 of the window is new
# A tick length of None means that of the settings.
_FORMAT = StateFormat("the stored history", [lambda state: state | {"tick_ms": None}])


class SnapshotSource(Protocol):
    """The model's contribution to a snapshot. Points are in the input's units."""

    def describe_clusters(self) -> list[Cluster]: ...

    def sample_recent_points(self, count: int, /) -> tuple[FloatArray, IntArray]: ...

    def get_engine_summary(self) -> tuple[FloatArray, FloatArray, IntArray] | None: ...


class HistoryRecorder:
    def __init__(
        self, model: str, layout: Layout, settings: PipelineSettings, snapshots: bool
    ) -> None:
        self._model = model
        self._layout, self._settings = layout, settings
        self._writes_snapshots = snapshots
        self._tick_ms = parse_duration_ms(settings.snapshot_tick)
        self._totals = ClusterTotals(layout.dims)
        self._summary = GridSummary(layout, settings)
        self._pyramid = Pyramid(model, settings.pyramid_base, settings.pyramid_detail)
        self._window_length = 0 if settings.max_age else settings.window
        self._description_cache: State | None = None
        self._snapshot_seq = 0
        self._start_time: int | None = None

    @property
    def nbytes(self) -> int:
        cache = self._description_cache
        cache_bytes = len(cache["parts"]["clusters"]) if cache else 0
        return cache_bytes + self._totals.nbytes + self._summary.nbytes + 200 * len(self._pyramid)

    @property
    def _sample_size(self) -> int:
        return min(_MAX_SAMPLE_POINTS, max(_MAX_SAMPLE_VALUES // self._layout.dims, 64))

    def change_layout(
        self,
        layout: Layout,
        source_columns: IntArray,
        convert_points: PointConverter,
        source: SnapshotSource,
    ) -> None:
        """Convert the statistics to `layout`, which `source` already uses."""
        self._layout, self._description_cache = layout, None
        if self._writes_snapshots:
            sample, _ = source.sample_recent_points(self._sample_size)
            self._summary.change_layout(layout, convert_points, sample, self._get_means)
        else:
            self._summary = GridSummary(layout, self._settings)
        self._totals.change_columns(source_columns, convert_points)

    def add_points(self, points: FloatArray, cluster: IntArray, first_seq: int) -> None:
        self._totals.add_points(points, cluster)
        if self._writes_snapshots:
            self._summary.add_points(points, cluster, first_seq)

    def pop_totals(self, cluster_id: int) -> LastTotals:
        """Remove `cluster_id`, and return its final totals. They are published in the event that
        ends the id, which is where horizon queries read them."""
        totals, self._description_cache = self._totals.pop_totals(cluster_id), None
        return {
            "id": int(cluster_id),
            "count": totals.record_count,
            "centre": self._layout.describe_center(totals.mean) if totals.record_count else None,
            "mean": totals.mean.tolist(),
            "squares": totals.squared_deviations.tolist(),
        }

    def record_step(
        self, seq: int, clock: int, event_count: int, source: SnapshotSource
    ) -> list[KeyedRecord]:
        """Update the grid after a model step, and return the writes of a snapshot if one is due.
        `seq` is the number of records added so far."""
        if not self._writes_snapshots:
            return []
        # Without further snapshots within a tick, a burst followed by an idle period would be
        # recorded by its first few records only.
        interval = min(max(self._snapshot_seq // 8, _MIN_INTERVAL), _MAX_INTERVAL)
        is_due = self._get_tick(clock) != self._pyramid.tick or seq - self._snapshot_seq >= interval
        if self._summary.needs_fit(seq):
            sample, _ = source.sample_recent_points(self._sample_size)
            self._summary.fit_projection(seq, sample, self._get_means)
        if is_due or self._summary.is_buffer_full:
            self._summary.flush_buffer(seq, clock)
        return self.take_snapshot(seq, clock, event_count, source) if is_due else []

    def take_snapshot(
        self, seq: int, clock: int, event_count: int, source: SnapshotSource
    ) -> list[KeyedRecord]:
        self._snapshot_seq, time, tick = seq, get_time_or_none(clock), self._get_tick(clock)
        if self._start_time is None or clock < self._start_time:  # stream time can rewind
            self._start_time = time
        snapshot = {
            "model": self._model,
            "time": time,
            "started": self._start_time,
            "seq": seq,
            "number": event_count,
            "ticks": self._pyramid.get_covered_ticks(tick),
            "tick_ms": self._tick_ms,
            **self._get_descriptions(seq, event_count, source),
            **self._build_summaries(source),
        }
        return self._pyramid.add_snapshot(tick, split_chunks(pack_state(snapshot)))

    def delete_snapshots(self) -> list[KeyedRecord]:
        return self._pyramid.delete_snapshots()

    def clear_descriptions(self) -> None:
        """Drop the cached descriptions, which hold text copied from records."""
        self._description_cache = None

    def _get_tick(self, clock: int) -> int:
        return 0 if clock == NO_TIME else int(clock) // self._tick_ms

    def _get_means(self, ids: IntArray) -> FloatArray:
        return get_cluster_means(ids, self._totals.to_table(), self._summary.projection.origin)

    def _get_descriptions(self, seq: int, event_count: int, source: SnapshotSource) -> State:
        """Descriptions are cached, because they are most of a snapshot's cost and a sparse stream
        takes a snapshot at every step."""
        cache = self._description_cache
        if not cache or cache["number"] != event_count or seq >= cache["until"]:
            clusters = source.describe_clusters()
            parts = {
                # Stored as bytes, so that a reader of many snapshots can parse them lazily.
                "clusters": orjson.dumps(clusters),
                "ids": np.array([cluster["id"] for cluster in clusters], np.int64),
                "sizes": np.array([cluster["size"] for cluster in clusters], np.float64),
            }
            expiry_seq = seq + min(seq, self._window_length) // _CACHE_WINDOW_DIVISOR
            cache = {"number": event_count, "until": expiry_seq, "parts": parts}
            self._description_cache = cache
        descriptions: State = cache["parts"]
        return descriptions

    def _build_summaries(self, source: SnapshotSource) -> State:
        projection, engine_cells = self._summary.projection, None
        if engine_summary := source.get_engine_summary():
            points, weights, ids = engine_summary
            engine_cells = Cells(
                projection.project_points(points), weights, ids
            ).to_snapshot_state()
        points, ids = source.sample_recent_points(self._sample_size)
        return {
            "layout": self._layout.to_state(),
            "ledger": self._totals.to_table(),
            "projection": projection.to_state(),
            "grid": self._summary.grid.cells.to_snapshot_state(),
            "boxes": engine_cells,
            "recent": {"places": projection.project_points(points).astype(np.float32), "ids": ids},
        }

    def to_state(self) -> State:
        state = {
            "ledger": self._totals.to_state(),
            "summary": self._summary.to_state(),
            "pyramid": self._pyramid.to_state(),
            "described": self._description_cache,
            "snapshot_seq": self._snapshot_seq,
            "started": self._start_time,
            "tick_ms": self._tick_ms,
        }
        return _FORMAT.add_version(state)

    def restore_state(self, state: State) -> None:
        state = _FORMAT.upgrade_state(state)
        self._totals.restore_state(state["ledger"])
        self._summary.restore_state(state["summary"])
        self._pyramid.restore_state(state["pyramid"])
        self._pyramid.rescale_ticks(state["tick_ms"] or self._tick_ms, self._tick_ms)
        self._description_cache = state["described"]
        self._snapshot_seq, self._start_time = state["snapshot_seq"], state["started"]
