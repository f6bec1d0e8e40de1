"""The undecayed count, mean and squared deviations of all records assigned to each id.

Sums are relative to each id's first point, so data far from zero loses no precision. Records are
added one at a time, so batching does not affect rounding.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shoal.numeric.arrays import FloatArray, IntArray, kernel
from shoal.state import State

type PointConverter = Callable[[FloatArray, IntArray], FloatArray]  # takes points and their ids

NOISE_ID = -1  # counts the records in no cluster, including those of the warm-up


class Totals(NamedTuple):
    record_count: int
    mean: FloatArray
    squared_deviations: FloatArray  # summed per column

    @property
    def deviation(self) -> FloatArray:
        return np.sqrt(self.squared_deviations / self.record_count)

    def subtract_earlier(self, earlier: Totals) -> Totals:
        """Return the totals of the records added after `earlier`. There must be at least one."""
        count = self.record_count - earlier.record_count
        shift = (self.mean - earlier.mean) * (self.record_count / count)
        between_groups = np.square(shift) * (earlier.record_count * count / self.record_count)
        squared_deviations = self.squared_deviations - earlier.squared_deviations - between_groups
        return Totals(count, earlier.mean + shift, np.maximum(squared_deviations, 0))


class ClusterTotals:
    def __init__(self, dims: int) -> None:
        self._ids: IntArray = np.empty(0, np.int64)  # ascending
        self._counts: IntArray = np.empty(0, np.int64)
        # Per id: its first point, the sum of offsets from it, and the sum of squared offsets.
        self._sums: FloatArray = np.empty((0, 3, dims))
        # `_sums` is a prefix of this, so that a new id does not copy the sums of all the others.
        self._buffer = self._sums

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self._counts.nbytes + self._sums.nbytes

    def add_points(self, points: FloatArray, cluster: IntArray) -> None:
        row = _add_rows(self._ids, self._counts, self._sums, points, cluster, 0)
        while row < len(points):
            self._insert_id(cluster[row], points[row])
            row = _add_rows(self._ids, self._counts, self._sums, points, cluster, row)

    def _insert_id(self, cluster_id: int, first_point: FloatArray) -> None:
        index = np.searchsorted(self._ids, cluster_id)
        self._ids = np.insert(self._ids, index, cluster_id)
        self._counts = np.insert(self._counts, index, 0)
        if len(self._ids) > len(self._buffer):
            spare_rows = np.empty((len(self._ids) // 8 + 1, *self._sums.shape[1:]))
            self._buffer = np.concatenate([self._sums, spare_rows])
        self._sums = self._buffer[: len(self._ids)]
        self._sums[index + 1 :] = self._sums[index:-1]
        self._sums[index, 0], self._sums[index, 1:] = first_point, 0

    def pop_totals(self, cluster_id: int) -> Totals:
        """Remove `cluster_id`, and return its final totals."""
        is_match = self._ids == cluster_id
        if not is_match.any():
            return Totals(0, *np.zeros((2, self._sums.shape[2])))
        means, squared_deviations = _compute_moments(self._counts[is_match], self._sums[is_match])
        totals = Totals(int(self._counts[is_match][0]), means[0], squared_deviations[0])
        self._ids, self._counts = self._ids[~is_match], self._counts[~is_match]
        self._buffer = self._sums = self._sums[~is_match]
        return totals

    def change_columns(self, source_columns: IntArray, convert_points: PointConverter) -> None:
        """Keep the `source_columns`. Where that is -1, a new column is constant for each id."""
        first_points = convert_points(self._sums[:, 0], self._ids)
        self._sums = np.ascontiguousarray(self._sums[:, :, source_columns] * (source_columns >= 0))
        self._sums[:, 0] = first_points

    def to_table(self) -> State:
        """Return the totals in the form that snapshots store."""
        means, squares = _compute_moments(self._counts, self._sums)
        return {"ids": self._ids, "counts": self._counts.copy(), "mean": means, "squares": squares}

    def to_state(self) -> State:
        return {"ids": self._ids, "counts": self._counts.copy(), "sums": self._sums.copy()}

    def restore_state(self, state: State) -> None:
        self._ids, self._counts = state["ids"].copy(), state["counts"].copy()
        self._buffer = self._sums = state["sums"].copy()


def get_cluster_means(ids: IntArray, table: State, default: FloatArray) -> FloatArray:
    """Return the mean of each of `ids` in a `to_table` result, or `default` for an absent id."""
    rows = np.where(np.isin(ids, table["ids"]), np.searchsorted(table["ids"], ids), -1)
    means: FloatArray = np.vstack([table["mean"], default])
    return means[rows]


def _compute_moments(counts: IntArray, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each id's mean and sum of squared deviations."""
    offset = sums[:, 1] / counts[:, None]
    return sums[:, 0] + offset, np.maximum(sums[:, 2] - sums[:, 1] * offset, 0)


@kernel
def _add_rows(
    ids: IntArray,
    counts: IntArray,
    sums: FloatArray,
    points: FloatArray,
    cluster: IntArray,
    start: int,
) -> int:
    """Add rows from `start`. Return the first row whose id is not in `ids`, or `len(points)`."""
    for row in range(start, len(points)):
        index, span = 0, len(ids)
        while span > 1:  # branchless binary search
            half = span >> 1
            index += half * (ids[index + half] <= cluster[row])
            span -= half
        if span == 0 or ids[index] != cluster[row]:
            return row
        counts[index] += 1
        for column in range(points.shape[1]):
            offset = points[row, column] - sums[index, 0, column]
            sums[index, 1, column] += offset
            sums[index, 2, column] += offset * offset
    return len(points)
