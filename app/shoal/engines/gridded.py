"""The base class of the grid engines: it fits the frame, rebuilds on a new one, and labels points.

A subclass keeps one summary (a cell or a box) per row of `columns`, with at least these columns:

    founder   the seq of the summary's first record
    last_seq  the seq of its last record
    weight    its decayed record count
    centre    the moving average of its records, unprojected
    spread    the variance of its records about `centre`
"""

from abc import abstractmethod
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from shoal.engines.base import Engine, Representatives, count_noise_rows
from shoal.engines.cell_labeling import (
    CellMap,
    compute_max_squares,
    label_points,
    transpose_by_axis,
)
from shoal.engines.frame import Frame, compute_target_occupancy, fit_frame
from shoal.engines.grid_schedule import GridSchedule
from shoal.engines.table import Columns, build_hash_table, compute_key_strides
from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.numeric.indexing import hash_seq
from shoal.settings.engines import GridOptions
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

_TAIL_SAMPLE_SIZE = 384  # the number of recent records that are tested for a heavy tail
_MIN_TAIL_FRACTION = 0.02  # of those records
_BAND_SCORES = 1 - 1 / (1 + 2.0 ** np.arange(6))  # the scores at 1, 2, 4... times the reach
_BASE_REACH = 2.0  # in cells: a record this close to a clustered summary is a member
# In typical cell weights: a lighter group is dropped after a quarter of a window without a record.
_MIN_IDLE_WEIGHT = 10
_FRAME_CHECK_WINDOWS = 3  # between frame checks, unless noise surges


class LocatedPoints(NamedTuple):
    points: PointArray
    coordinates: PointArray
    keys: IntArray
    seq: IntArray

    def slice_rows(self, start: int, end: int) -> LocatedPoints:
        return LocatedPoints._make(column[start:end] for column in self)


class ClusteredSummaries(NamedTuple):
    """The summaries that are in a cluster."""

    rows: IntArray
    group: IntArray
    coordinates: FloatArray
    extents: FloatArray
    cell_keys: IntArray
    cell_owners: IntArray  # for each of `cell_keys`, an index into `rows`


class GridEngine[OptionsT: GridOptions](Engine[OptionsT]):
    max_pending_steps: ClassVar[int] = 1  # for how many steps learning may be deferred

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self.axis_count = min(dims, self.options.axes)
        self.cell_size = self.options.cell_size  # None to estimate it from the data
        self.key_strides = compute_key_strides(self.axis_count)
        self.memory_length = settings.window // 2  # in records: the sum of the decayed weights
        self.frame: Frame | None = None
        self.columns = Columns()
        self.tick_count = 0  # records learned on this frame
        self._schedule = GridSchedule()
        self._cell_map: CellMap | None = None
        self._cell_table = np.empty((0, 2), np.int64)

    @abstractmethod
    def rebuild_summaries(self, window: Window) -> None:
        """Discard the summaries, and build them from `window` on the new frame."""

    @abstractmethod
    def insert_points(self, located: LocatedPoints, oldest_seq: int) -> None:
        """Update the summaries, in order. `oldest_seq` is the seq of the window's first row."""

    @abstractmethod
    def cluster_summaries(self, oldest_seq: int, force: bool) -> ClusteredSummaries | None:
        """Run the offline step. Unless `force` is set, return None if it is not due."""

    def learn_rows(self, window: Window, new_row_count: int) -> Representatives | None:
        """Defer learning for up to `max_pending_steps`, but not if noise surges, which is the
        first sign of a new cluster."""
        schedule = self._schedule
        schedule.add_step(new_row_count, count_noise_rows(window, new_row_count))
        has_surge = schedule.has_noise_surge()
        max_pending_count = min(self.memory_length, (schedule.record_count + 2) // 3)
        is_overdue = schedule.pending_count >= max_pending_count
        if not (has_surge or is_overdue or schedule.pending_steps >= self.max_pending_steps):
            return None
        return self._learn_pending(window, has_surge, force=has_surge or is_overdue)

    def flush_pending(self, window: Window) -> Representatives | None:
        return self._learn_pending(window, has_surge=False, force=True)

    def _learn_pending(
        self, window: Window, has_surge: bool, force: bool
    ) -> Representatives | None:
        oldest_seq = int(window.seq[0])
        if self._refit_frame(window, has_surge):
            self.tick_count, force = 0, True
            self.rebuild_summaries(window)
        else:
            first_row = int(np.searchsorted(window.seq, self._schedule.next_seq))
            self.insert_points(self.locate_rows(window, first_row), oldest_seq)
        clustered = self.cluster_summaries(oldest_seq, force)
        representatives = self._publish_clusters(clustered, window) if clustered else None
        self._schedule.clear_pending(int(window.seq[-1]) + 1)
        return representatives

    def locate_rows(self, window: Window, first_row: int) -> LocatedPoints:
        """Locate the rows from `first_row` on, downsampled as `window` will downsample them."""
        assert self.frame is not None
        points, seq = window.points[first_row:], window.seq[first_row:]
        if window.stride > 1:
            is_kept = hash_seq(seq) % window.stride == 0
            points, seq = points[is_kept], seq[is_kept]
        return LocatedPoints(points, *self.frame.locate_points(points, self.key_strides), seq)

    def _refit_frame(self, window: Window, has_surge: bool) -> bool:
        """Check the frame, if that is due. Return whether it was replaced."""
        schedule = self._schedule
        is_warming_up = schedule.count_at_frame_check < self.memory_length
        # If most records are noise, the distribution has shifted: fit to the latest records only.
        is_mostly_noise = 2 * schedule.pending_noise_count > schedule.pending_count
        has_shifted = has_surge and not is_warming_up and is_mostly_noise
        fit_count = max(self.memory_length // 8, 16) if has_shifted else self.memory_length
        is_urgent = has_surge or schedule.is_frame_provisional
        interval = fit_count if is_urgent else _FRAME_CHECK_WINDOWS * self.settings.window
        if is_warming_up:
            interval = min(interval, schedule.count_at_frame_check)
        if schedule.record_count - schedule.count_at_frame_check < interval:
            return False
        schedule.count_at_frame_check = schedule.record_count
        schedule.is_frame_provisional = has_shifted
        previous, points = self.frame, window.points[-fit_count:]
        self.frame = fit_frame(points, self.axis_count, self.cell_size, previous, is_warming_up)
        return self.frame is not previous

    def _publish_clusters(self, clustered: ClusteredSummaries, window: Window) -> Representatives:
        """Make `assign_points` label by `clustered`, and return it as representatives."""
        assert self.frame is not None
        columns, rows, is_projected = self.columns, clustered.rows, len(self.frame.axes) > 0
        centers = columns["centre"][rows]
        self._set_cell_map(
            CellMap(
                clustered.cell_keys,
                clustered.cell_owners,
                transpose_by_axis(clustered.coordinates),
                transpose_by_axis(clustered.extents),
                centers if is_projected else centers[:0],
                compute_max_squares(columns["spread"][rows], _BASE_REACH * self.frame.cell_size),
                _BASE_REACH,
            )
        )
        self._extend_reach(window.points[-_TAIL_SAMPLE_SIZE:])
        keys, weight = columns["founder"][rows], columns["weight"][rows]
        return Representatives(keys, centers, weight, clustered.group)

    def _extend_reach(self, points: PointArray) -> None:
        """Double the reach while the band just beyond it holds many of `points`, and the next band
        not many more, as in a cluster's tail. Background noise would increase with distance."""
        assert self._cell_map is not None
        bands = np.searchsorted(_BAND_SCORES, self.assign_points(points)[1])
        band_counts = np.bincount(bands, minlength=7).tolist()
        factor = 1
        for count, next_count in pairwise(band_counts[1:6]):
            if count < _MIN_TAIL_FRACTION * len(points) + 2 or next_count > 1.25 * count:
                break
            factor *= 2
        self._cell_map = self._cell_map._replace(
            reach=_BASE_REACH * factor, max_squares=self._cell_map.max_squares * factor**2
        )

    def _set_cell_map(self, cell_map: CellMap) -> None:
        self._cell_map = cell_map
        self._cell_table = build_hash_table(cell_map.cell_keys, cell_map.cell_owners, 0)

    def select_reportable(self, rows: IntArray, group: IntArray, oldest_seq: int) -> IntArray:
        """Return the indices into `rows` of the groups to report. A group lighter than a typical
        cell is not reported, nor is a light, idle remnant of a cluster. The heaviest always is."""
        last_seq, bins = self.columns["last_seq"][rows], group + 1
        group_weights = np.bincount(bins, self.columns["weight"][rows], minlength=2)
        group_weights[0] = -1
        record_count = self._schedule.record_count
        occupancy = compute_target_occupancy(min(record_count, self.memory_length))
        min_weight = 0.0 if self.settings.min_cluster_size else occupancy
        min_weights = np.full(len(group_weights), min_weight)
        if record_count > self.settings.window:
            is_recent = last_seq >= (3 * last_seq.max(initial=0) + oldest_seq) // 4
            min_weights[np.bincount(bins, is_recent, len(group_weights)) == 0] *= _MIN_IDLE_WEIGHT
        return np.flatnonzero((group_weights >= np.minimum(min_weights, group_weights.max()))[bins])

    def assign_points(self, points: PointArray) -> tuple[IntArray, FloatArray]:
        cell_map = self._cell_map
        assert self.frame is not None and cell_map is not None
        if not len(cell_map.cell_keys):
            return np.full(len(points), -1), np.ones(len(points))
        return label_points(
            points,
            *self.frame.locate_points(points, self.key_strides),
            self._cell_table,
            cell_map.coordinates_by_axis,
            cell_map.extents_by_axis,
            cell_map.centers,
            cell_map.max_squares,
            cell_map.reach,
        )

    def to_state(self) -> State:
        return {
            "frame": self.frame.to_state() if self.frame else None,
            "chart": self._cell_map.to_state() if self._cell_map else None,
            "rows": self.columns.to_state(),
            "ticks": self.tick_count,
            "watch": self._schedule.to_state(),
        }

    def restore_state(self, state: State) -> None:
        self.frame = Frame.from_state(state["frame"]) if state["frame"] else None
        if state["chart"]:
            self._set_cell_map(CellMap.from_state(state["chart"]))
        self.columns.restore_state(state["rows"])
        self.tick_count, self._schedule = state["ticks"], GridSchedule.from_state(state["watch"])
