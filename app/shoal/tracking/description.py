"""Cluster descriptions for subscribers, in the input's field names and units."""

from functools import cached_property

import numpy as np
import orjson

from shoal.features.layout import Layout
from shoal.features.scaling import Scaling
from shoal.history.messages import Cluster
from shoal.neighbors.search import compute_squared_distance, insert_neighbor
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import sample_evenly, take_or_default
from shoal.timestamps import NO_TIME, get_time_or_none
from shoal.tracking.centroids import MAX_SAMPLE_SIZE
from shoal.tracking.tracker import ClusterTracker
from shoal.window import Window

EXEMPLAR_COUNT = 3
_RECENT_ROWS = 256  # or a quarter of a shorter window


class ClusterDescriber:
    """Describes live clusters. It caches statistics, so it is valid until the window changes."""

    def __init__(
        self, tracker: ClusterTracker, window: Window, scaling: Scaling, layout: Layout
    ) -> None:
        self._tracker, self._window, self._scaling, self._layout = tracker, window, scaling, layout
        self._row_indices = tracker.find_member_indices()
        self.row_ids = take_or_default(tracker.live_ids, self._row_indices, -1)  # per window row

    @cached_property
    def _window_sample(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """A sample of the window, its cluster ids, and its moments."""
        rows = sample_evenly(np.arange(len(self._window)), MAX_SAMPLE_SIZE)
        points = self._window.points[rows].astype(np.float64)
        return points, self.row_ids[rows], _compute_moments(points)

    def describe_cluster(self, cluster_id: int, recent_length: int | None = None) -> Cluster:
        """With `recent_length`, the exemplars are typical of that many of the newest rows."""
        window, layout, centroids = self._window, self._layout, self._tracker.centroids
        index = self._tracker.find_index(cluster_id)
        member_rows = np.flatnonzero(self._row_indices == index)
        rows = sample_evenly(member_rows, MAX_SAMPLE_SIZE)
        # Without members, two points with the last known center and spread are described.
        center, corner = centroids.extents[index]
        points = window.points[rows] if len(rows) else np.stack([2 * center - corner, corner])
        moments = _compute_moments(points.astype(np.float64))
        mean, deviation = self._compute_unscaled_statistics(points)
        if recent_length is None:
            exemplar_rows = rows[
                _find_central_rows(points[: len(rows)], moments[0], EXEMPLAR_COUNT)
            ]
        else:
            exemplar_rows = self._find_exemplars(
                member_rows[member_rows >= len(window) - recent_length]
            )
        copied_fields = [
            text and orjson.loads(text) for text in window.copied_fields[exemplar_rows]
        ]
        recent_rate, growth = self._compute_trend(cluster_id)
        return {
            "id": cluster_id,
            "size": len(member_rows) * window.stride,
            "share": round(len(member_rows) / max(len(window), 1), 6),
            "born_seq": int(centroids.births[index, 0]),
            "born_time": get_time_or_none(centroids.births[index, 1]),
            "rate": self._compute_rate(member_rows),
            "centre": layout.describe_center(mean),
            "spread": layout.describe_spread(deviation),
            "radius": layout.compute_radius(deviation),
            "exemplars": [window.record_ids[row] or f"#{window.seq[row]}" for row in exemplar_rows],
            "notes": [fields or {} for fields in copied_fields] if any(copied_fields) else [],
            "distinctive": layout.find_distinctive_fields(self._get_contrast(cluster_id, moments)),
            "recent_rate": recent_rate,
            "growth": growth,
        }

    def _find_exemplars(self, rows: IntArray) -> IntArray:
        points = self._window.points[rows]
        mean = _compute_moments(points.astype(np.float64))[0]
        return rows[_find_central_rows(points, mean, EXEMPLAR_COUNT)]

    def _compute_trend(self, cluster_id: int) -> tuple[float, float | None]:
        """Return the cluster's share of the recent rows, and its ratio to that of the others."""
        is_member = self._window.cluster == cluster_id
        length = min(max(len(is_member) // 4, 1), _RECENT_ROWS)
        rate, baseline = int(is_member[-length:].sum()) / length, is_member[:-length]
        if self._window.max_entities or not baseline.any():
            return round(rate, 6), None
        return round(rate, 6), round(rate * len(baseline) / int(baseline.sum()), 3)

    def _compute_unscaled_statistics(self, points: PointArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and standard deviation of `points`, in the input's units."""
        mean, variance = _compute_moments(self._scaling.inverse_transform(points))
        # A value this small relative to a field's spread is float32 rounding error, and becomes 0.
        # Adding 0.0 turns -0.0 into 0.0.
        tolerance = 2e-7 * self._scaling.spread
        mean, deviation = (
            values * (np.abs(values) > tolerance) + 0.0 for values in (mean, np.sqrt(variance))
        )
        return mean, deviation

    def _compute_rate(self, member_rows: IntArray) -> float | None:
        """Return records per second since the cluster's oldest record in the window."""
        if not len(member_rows):
            return None
        clock = self._window.clock
        start, end = clock[member_rows[0]], clock[-1]
        if start == NO_TIME:
            start = clock[np.searchsorted(clock, NO_TIME + 1) % len(clock)]
        if end <= start:
            return None
        return float(f"{len(member_rows) * self._window.stride * 1000 / (end - start):.4g}")

    def _get_contrast(self, cluster_id: int, moments: FloatArray) -> FloatArray:
        points, ids, window_moments = self._window_sample
        return _compute_contrast(moments, window_moments, points[ids == cluster_id], len(points))


@kernel
def _compute_moments(values: FloatArray) -> FloatArray:
    """Return each column's mean (row 0) and variance (row 1)."""
    moments = np.zeros((2, values.shape[1]))
    mean, variance = moments[0], moments[1]
    for row in values:
        for column in range(len(row)):
            offset = row[column] - values[0, column]
            mean[column] += offset
            variance[column] += offset * offset
    for column in range(len(mean) if len(values) else 0):
        offset = mean[column] / len(values)
        variance[column] = max(variance[column] / len(values) - offset * offset, 0.0)
        mean[column] = values[0, column] + offset
    return moments


@kernel
def _find_central_rows(points: PointArray, mean: FloatArray, max_count: int) -> IntArray:
    center, count = mean.astype(np.float32), min(max_count, len(points))
    rows, squared_distances = np.empty(count, np.int64), np.empty(count, np.float32)
    found_count = 0
    for row in range(len(points)):
        squared_distance = compute_squared_distance(points[row], center)
        found_count = insert_neighbor(rows, squared_distances, found_count, row, squared_distance)
    return rows


@kernel
def _compute_contrast(
    cluster_moments: FloatArray, sample_moments: FloatArray, members: FloatArray, sample_size: int
) -> FloatArray:
    """Return, per column, the cluster's mean minus that of the other records, in pooled standard
    deviations. The other records are a sample of `sample_size` points without its `members`."""
    member_moments, share = _compute_moments(members), len(members) / sample_size
    contrast = np.zeros(cluster_moments.shape[1])
    for column in range(len(contrast) if sample_size - len(members) >= 2 else 0):
        member_mean, member_variance = member_moments[0, column], member_moments[1, column]
        other_mean = (sample_moments[0, column] - share * member_mean) / (1 - share)
        between_variance = share * (1 - share) * (other_mean - member_mean) ** 2
        residual = sample_moments[1, column] - share * member_variance - between_variance
        other_variance = max(residual, 0.0) / (1 - share)
        difference = cluster_moments[0, column] - other_mean
        deviation = np.sqrt((other_variance + cluster_moments[1, column]) / 2)
        scale = max(deviation, abs(difference) / 100, 1e-6 * abs(other_mean), 1e-30)
        contrast[column] = difference / scale
    return contrast
