"""The base class of the engines that cluster the window's points directly.

They cluster the window's distinct points, or a sample of them, only when enough records have been
added or removed, or the outlier buffer is full. Between fits, a record gets the cluster of the
nearest fitted point, unless it lies beyond that cluster's fence (see `boundaries`).
"""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from shoal.engines.base import EMBEDDING_DIMS, Engine, Representatives, count_noise_rows
from shoal.engines.boundaries import (
    Boundaries,
    Grouping,
    compute_boundaries,
    compute_group_quantiles,
)
from shoal.migration import StateFormat
from shoal.neighbors.graph import find_distinct_rows
from shoal.neighbors.grid_index import MAX_GRID_DIMS, build_index
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray
from shoal.numeric.indexing import hash_seq
from shoal.settings.engines import WindowedOptions
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

_DEFAULT_OUTLIER_BUFFER_FRACTION = 1 / 24  # of the window
_DRIFT_SAMPLE_SIZE = 256  # the number of newest points from which drift is measured
_STATIONARY_DISTANCE = 0.8  # in fences: new points lie up to this far from a stationary cluster
_DRIFT_EXTRAPOLATION = 3  # a cluster may move this multiple of its last drift before the next fit
_FORMAT = StateFormat("the stored engine", [lambda state: state | {"record_count": 0}])


class Sample(NamedTuple):
    """Distinct points, each as its newest copy, oldest first."""

    points: PointArray
    seq: IntArray
    copy_counts: IntArray  # in the sample
    weight: FloatArray  # the number of window records that each represents
    previous_rows: IntArray  # each point's row in the previous sample, or -1


class _FittedSample(NamedTuple):
    points: PointArray
    seq: IntArray
    key: IntArray
    nearest_member: IntArray  # the nearest point that is in a cluster, or -1
    outlier_ratio: FloatArray  # above 1, records that are nearest to this point are noise
    radius: FloatArray  # the maximum distance from the point at which a record is a member

    def to_state(self) -> State:
        return {
            "points": self.points,
            "seq": self.seq,
            "key": self.key,
            "anchor": self.nearest_member,
            "strain": self.outlier_ratio,
            "reach": self.radius,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            points=state["points"],
            seq=state["seq"],
            key=state["key"],
            nearest_member=state["anchor"],
            outlier_ratio=state["strain"],
            radius=state["reach"],
        )


class WindowedEngine[OptionsT: WindowedOptions](Engine[OptionsT]):
    # Below `EMBEDDING_DIMS`, and from it up: clusters of embeddings are many and small.
    default_k: ClassVar[tuple[int, int]]
    # Up to `MAX_GRID_DIMS`, and above it, where the search is slower.
    default_max_points: ClassVar[tuple[int, int]] = 1_000_000, 3072

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self._fitted: _FittedSample | None = None
        self.fitted_seq_range = [0, 0]  # the window's first and last seq at the last fit
        self._fitted_record_count = 0  # the records that the window covered then
        self._outlier_count = 0

    @abstractmethod
    def cluster_sample(self, sample: Sample, k: int, min_size: int) -> Grouping:
        """Run the method. Each group but the largest has at least `min_size` records."""

    def learn_rows(self, window: Window, new_row_count: int) -> Representatives | None:
        self._outlier_count += count_noise_rows(window, new_row_count)
        return self._fit_window(window) if self._is_fit_due(window) else None

    def flush_pending(self, window: Window) -> Representatives | None:
        return self._fit_window(window) if self._count_changed_records(window) else None

    def _fit_window(self, window: Window) -> Representatives:
        self.fitted_seq_range, self._outlier_count = _get_seq_range(window), 0
        self._fitted_record_count = _count_records(window)
        sample = self._sample_window(window)
        key = sample.seq
        if self._fitted is not None:
            key = np.where(sample.previous_rows < 0, key, self._fitted.key[sample.previous_rows])
        max_default_k = max(math.isqrt(int(sample.copy_counts.sum())), 2)
        k = self.options.k or min(self.default_k[self.dims >= EMBEDDING_DIMS], max_default_k)
        min_size = min(k, self.settings.min_cluster_size or k)
        is_frequent = (sample.copy_counts > 1) & (sample.weight >= min_size)
        grouping = self.cluster_sample(sample, k, min_size)
        boundaries = compute_boundaries(sample.points, grouping, is_frequent, self.options.fence)
        radius = self._compute_radii(sample, boundaries)
        # The leading edge of a moving cluster is always sparse, so its ratio is scaled down.
        outlier_ratio = boundaries.outlier_ratio * (boundaries.fence / radius)
        self._set_fitted(
            _FittedSample(
                sample.points, sample.seq, key, boundaries.nearest_member, outlier_ratio, radius
            )
        )
        return Representatives(key, sample.points, sample.weight, boundaries.group)

    def _compute_radii(self, sample: Sample, boundaries: Boundaries) -> FloatArray:
        """Return the fence, enlarged for clusters whose new points are far from the last fit."""
        group, fence = boundaries.group, boundaries.fence
        new_rows = np.flatnonzero((sample.previous_rows < 0) & (group >= 0))[-_DRIFT_SAMPLE_SIZE:]
        if self._fitted is None or not self.options.fence or not len(new_rows):
            return fence
        rows, distances = self._index.find_nearest(sample.points[new_rows], 1)
        group_by_previous_row = np.full(len(self._fitted.seq) + 1, -1)
        group_by_previous_row[sample.previous_rows] = group
        new_group = group[new_rows]
        is_same_group = group_by_previous_row[self._fitted.nearest_member[rows[:, 0]]] == new_group
        [drift] = compute_group_quantiles(
            new_group[is_same_group], distances[is_same_group, 0], 0.5
        )
        drift = np.append(drift, np.zeros(group.max() + 1))
        excess = drift[group[boundaries.nearest_member]] - _STATIONARY_DISTANCE * fence
        radii: FloatArray = fence + _DRIFT_EXTRAPOLATION * np.maximum(excess, 0)
        return radii

    def _count_changed_records(self, window: Window) -> int:
        """Return the number of records added or removed since the last fit, whichever is larger."""
        first_seq, last_seq = _get_seq_range(window)
        fitted_first, fitted_last = self.fitted_seq_range
        shrinkage = self._fitted_record_count - _count_records(window)
        return max(first_seq - fitted_first, last_seq - fitted_last, shrinkage)

    def _is_fit_due(self, window: Window) -> bool:
        record_count = _count_records(window)
        buffer_size = self.options.outlier_buffer or _DEFAULT_OUTLIER_BUFFER_FRACTION * record_count
        return (
            self._fitted is None
            or self._count_changed_records(window) >= self.options.refresh * record_count
            or self._outlier_count >= buffer_size
        )

    def _sample_window(self, window: Window) -> Sample:
        """Sample in proportion to copy counts, so that a frequent point is always included."""
        rows, copy_counts = find_distinct_rows(window.points)
        max_points = self.options.max_points or self.default_max_points[self.dims > MAX_GRID_DIMS]
        stride = max(len(rows) / max_points, 1.0)
        is_sampled = hash_seq(window.seq[rows]) * stride < copy_counts * 2**31
        rows, weight = rows[is_sampled], np.maximum(copy_counts[is_sampled], stride)
        points, seq = window.points[rows], window.seq[rows]
        previous_rows = self._find_previous_rows(points, seq, copy_counts[is_sampled] > 1)
        return Sample(points, seq, (weight / stride).astype(np.int64), weight, previous_rows)

    def _find_previous_rows(
        self, points: PointArray, seq: IntArray, is_repeated: BoolArray
    ) -> IntArray:
        """Match by seq, or by coordinates for a repeated point, whose newest copy may be new."""
        fitted = self._fitted
        if fitted is None:
            return np.full(len(seq), -1)
        rows = np.minimum(np.searchsorted(fitted.seq, seq), len(fitted.seq) - 1)
        previous_rows = np.where(fitted.seq[rows] == seq, rows, -1)
        unmatched = np.flatnonzero(is_repeated & (previous_rows < 0))
        if len(unmatched):
            nearest = self._index.find_nearest(points[unmatched], 1)[0][:, 0]
            is_equal = (fitted.points[nearest] == points[unmatched]).all(axis=1)
            previous_rows[unmatched[is_equal]] = nearest[is_equal]
        return previous_rows

    def _set_fitted(self, fitted: _FittedSample) -> None:
        self._fitted, self._index = fitted, build_index(fitted.points)

    def assign_points(self, points: PointArray) -> tuple[IntArray, FloatArray]:
        fitted = self._fitted
        assert fitted is not None
        rows, distances = self._index.find_nearest(points, 1)
        nearest = rows[:, 0]
        ratio = np.maximum(fitted.outlier_ratio[nearest], distances[:, 0] / fitted.radius[nearest])
        return fitted.nearest_member[nearest], 1 - 1 / (1 + ratio * ratio)

    def to_state(self) -> State:
        state = {
            "fitted": self._fitted.to_state() if self._fitted else None,
            "learnt": self.fitted_seq_range,
            "outliers": self._outlier_count,
            "record_count": self._fitted_record_count,
        }
        return _FORMAT.add_version(state)

    def restore_state(self, state: State) -> None:
        state = _FORMAT.upgrade_state(state)
        self._fitted_record_count = state["record_count"]
        self.fitted_seq_range, self._outlier_count = state["learnt"], state["outliers"]
        if state["fitted"]:
            self._set_fitted(_FittedSample.from_state(state["fitted"]))


def _get_seq_range(window: Window) -> list[int]:
    return [int(window.seq[0]), int(window.seq[-1])]


def _count_records(window: Window) -> int:
    """Return the number of records that `window` covers. With `entity_field`, its seq range has
    gaps, and rows are removed anywhere in it."""
    first_seq, last_seq = _get_seq_range(window)
    return min(last_seq - first_seq + 1, len(window) * window.stride)
