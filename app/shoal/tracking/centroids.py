"""The current and last reported extent of each live cluster, and the last extent of dead ones.

An extent is two scaled points: the center, and a corner one standard deviation from it along each
axis. Their distance is the radius, and both can be converted to a new scaling.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from shoal.numeric.arrays import AnyArray, BoolArray, FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import find_indices
from shoal.state import State

MAX_DEAD_CLUSTERS = 256  # dead clusters that a birth is compared with
MAX_SAMPLE_SIZE = 256  # records on which a cluster's center and spread are measured
_CONTACT_RADII = 2.0  # clusters are in contact within this multiple of the sum of their radii
_RESIZE_FACTOR = 2.0  # `resized` needs a cluster's share of the window to change by this factor
_RESIZE_SIGMAS = 5.0  # and by this many standard errors


class Centroids:
    def __init__(self, dims: int) -> None:
        self.ids: IntArray = np.empty(0, np.int64)
        self.births: IntArray = np.empty((0, 2), np.int64)  # seq and time
        self.extents: PointArray = np.empty((0, 2, dims), np.float32)
        self.reported_extents: PointArray = np.empty((0, 2, dims), np.float32)
        self.reported_sizes: FloatArray = np.empty((0, 2))  # of the cluster and of the window
        self.dead_ids: IntArray = np.empty(0, np.int64)
        self.dead_extents: PointArray = np.empty((0, 2, dims), np.float32)

    def set_live_ids(self, live_ids: IntArray, dead_ids: list[int], seq: int, clock: int) -> None:
        """Archive the extents of `dead_ids`, and add rows for the ids born at `seq` and `clock`."""
        dead_rows = find_indices(self.ids, np.array(dead_ids, np.int64))
        self.dead_ids = np.append(self.dead_ids, self.ids[dead_rows])[-MAX_DEAD_CLUSTERS:]
        dead_extents = np.concatenate([self.dead_extents, self.extents[dead_rows]])
        self.dead_extents = dead_extents[-MAX_DEAD_CLUSTERS:]
        survives = find_indices(live_ids, self.ids) >= 0
        survivor_count = int(survives.sum())
        self.births, self.extents, self.reported_extents, self.reported_sizes = (
            _pad_rows(column[survives], len(live_ids))
            for column in (self.births, self.extents, self.reported_extents, self.reported_sizes)
        )
        self.births[survivor_count:] = seq, clock
        self.ids = live_ids

    def measure_extents(self, points: PointArray, indices: IntArray) -> IntArray:
        """Update the extents from `points` and their `indices` in `ids`. Return the number of
        points sampled for each cluster."""
        # The last few records of a dying cluster would bias its extent, so they are ignored.
        min_counts = np.minimum(self.reported_sizes[:, 0] / 2, 16)
        return _measure_extents(points, indices, min_counts, self.extents)

    def mark_reported(self, indices: IntArray, sizes: FloatArray, total_size: float) -> None:
        self.reported_extents[indices] = self.extents[indices]
        self.reported_sizes[indices, 0] = sizes[indices]
        self.reported_sizes[indices, 1] = total_size

    def find_moved(self, sample_counts: IntArray) -> BoolArray:
        """Flag the clusters that are more than a radius from their last reported center."""
        current, reported = self.extents, self.reported_extents
        radii = np.minimum(_compute_radii(current), _compute_radii(reported) * 2)
        effective_counts = np.minimum(sample_counts, self.reported_sizes[:, 0]).clip(1)
        distances = _compute_norms(current[:, 0] - reported[:, 0])
        thresholds = radii * (1 + 3 / np.sqrt(effective_counts)) + _compute_tolerances(current)
        return (sample_counts > 0) & (distances > thresholds)

    def find_contact(self, index: int) -> IntArray:
        """Return the index of the cluster in contact with cluster `index`, or an empty array."""
        radii = _compute_radii(self.extents)
        distances = _compute_norms(self.extents[:, 0] - self.extents[index, 0])
        gaps = distances - _CONTACT_RADII * (radii + radii[index])
        gaps[index] = np.inf
        return np.flatnonzero(gaps == min(gaps.min(), 0.0))[:1]

    def find_resized(self, sizes: FloatArray, total_size: float) -> BoolArray:
        """Flag the clusters whose share differs significantly from their last reported share."""
        reported, reported_total = self.reported_sizes.T
        expected = reported * total_size / np.maximum(reported_total, 1)
        larger, smaller = np.maximum(sizes, expected), np.minimum(sizes, expected)
        variance = larger + expected * expected / np.maximum(reported, 1)
        is_significant: BoolArray = np.square(larger - smaller) > _RESIZE_SIGMAS**2 * variance
        is_large: BoolArray = larger > _RESIZE_FACTOR * smaller
        return is_large & is_significant

    def find_similar_dead_row(self, index: int) -> int | None:
        """Return the row of the dead cluster whose extent cluster `index` overlaps, if any."""
        extent = self.extents[index : index + 1]
        mean_radii = (_compute_radii(self.dead_extents) + _compute_radii(extent)) / 2
        distances = _compute_norms(self.dead_extents[:, 0] - extent[:, 0])
        relative_distances = distances / (mean_radii + _compute_tolerances(extent))
        if not len(relative_distances) or relative_distances.min() > 1:
            return None
        return int(relative_distances.argmin())

    def pop_similar_dead_id(self, index: int) -> int | None:
        """Return the id of the dead cluster that cluster `index` overlaps, if any. That entry is
        removed, since the new cluster replaces it in the archive when it dies."""
        if (nearest := self.find_similar_dead_row(index)) is None:
            return None
        dead_id = int(self.dead_ids[nearest])
        self.dead_ids = np.delete(self.dead_ids, nearest)
        self.dead_extents = np.delete(self.dead_extents, nearest, axis=0)
        return dead_id

    def rescale_extents(self, convert_points: Callable[[PointArray], PointArray]) -> None:
        for extents in (self.extents, self.reported_extents, self.dead_extents):
            extents[:] = convert_points(extents.reshape(-1, extents.shape[2])).reshape(
                extents.shape
            )

    def to_state(self) -> State:
        return {
            "ids": self.ids.copy(),
            "born": self.births.copy(),
            "now": self.extents.copy(),
            "told": self.reported_extents.copy(),
            "told_size": self.reported_sizes.copy(),
            "dead_ids": self.dead_ids.copy(),
            "dead": self.dead_extents.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        centroids = cls(0)
        centroids.ids = state["ids"].copy()
        centroids.births = state["born"].copy()
        centroids.extents = state["now"].copy()
        centroids.reported_extents = state["told"].copy()
        centroids.reported_sizes = state["told_size"].copy()
        centroids.dead_ids = state["dead_ids"].copy()
        centroids.dead_extents = state["dead"].copy()
        return centroids


def find_displaced(
    points: PointArray, current_indices: IntArray, older_indices: IntArray, cluster_count: int
) -> BoolArray:
    """Flag the clusters whose older `points` are centered away from their current ones. Each array
    of indices holds a point's cluster if it is in that set, and otherwise -1."""
    current, older = np.zeros((2, cluster_count, 2, points.shape[1]), np.float32)
    min_counts = np.zeros(cluster_count)
    counts = _measure_extents(points, older_indices, min_counts, older)
    current_indices = np.where(np.append(counts, 0)[current_indices] > 0, current_indices, -1)
    counts = np.minimum(counts, _measure_extents(points, current_indices, min_counts, current))
    thresholds = _compute_radii(current) * (0.25 + 3 / np.sqrt(counts.clip(1)))
    distances = _compute_norms(current[:, 0] - older[:, 0])
    return (counts > 0) & (distances > thresholds + _compute_tolerances(current))


def _pad_rows(array: AnyArray, row_count: int) -> AnyArray:
    padding = np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding])


def _compute_norms(vectors: PointArray) -> FloatArray:
    norms: FloatArray = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=1))
    return norms


def _compute_radii(extents: PointArray) -> FloatArray:
    return _compute_norms(extents[:, 1] - extents[:, 0])


def _compute_tolerances(extents: PointArray) -> FloatArray:
    """Return, for each center, the distance that rounding error alone could cause."""
    return _compute_norms(extents[:, 0]) * 1e-4 + 1e-12


@kernel
def _measure_extents(
    points: PointArray, indices: IntArray, min_counts: FloatArray, extents: PointArray
) -> IntArray:
    member_counts = np.zeros(len(extents) + 1, np.int64)  # index -1 counts the noise
    for index in indices:
        member_counts[index] += 1
    sample_counts, first_rows = np.zeros(len(extents), np.int64), np.zeros(len(extents), np.int64)
    # A Bresenham accumulator per cluster selects MAX_SAMPLE_SIZE evenly spaced members.
    accumulators = member_counts.copy()
    sums = np.zeros((len(extents), 2, points.shape[1]))
    for row in range(len(indices)):
        index = indices[row]
        accumulators[index] += MAX_SAMPLE_SIZE
        if index >= 0 and accumulators[index] > member_counts[index]:
            accumulators[index] -= member_counts[index]
            if sample_counts[index] == 0:
                first_rows[index] = row
            sample_counts[index] += 1
            point, origin = points[row], points[first_rows[index]]
            offset_sum, square_sum = sums[index, 0], sums[index, 1]
            for column in range(len(point)):
                offset = np.float64(point[column]) - origin[column]
                offset_sum[column] += offset
                square_sum[column] += offset * offset
    for index in range(len(extents)):
        sample_counts[index] *= sample_counts[index] >= min_counts[index]
        count = sample_counts[index]
        for column in range(points.shape[1] if count else 0):
            mean = sums[index, 0, column] / count
            deviation = np.sqrt(max(sums[index, 1, column] / count - mean * mean, 0.0))
            extents[index, 0, column] = points[first_rows[index], column] + mean
            extents[index, 1, column] = points[first_rows[index], column] + mean + deviation
    return sample_counts
