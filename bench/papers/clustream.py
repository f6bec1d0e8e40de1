"""CluStream's online phase (Aggarwal, Han, Wang and Yu, 2003) in the plane, compiled.

The libraries' versions compare every pair of micro-clusters at each merge, which rules out ten
thousand of them. This one caches each one's nearest neighbor, and checks it before merging.
A micro-cluster's age is that of its last record, where the paper estimates one from its times.
"""

import numba
import numpy as np

from shoal.engines.cell_labeling import find_argmin
from shoal.numeric.arrays import FloatArray, PointArray

BOUNDARY_FACTOR = 2.0  # root-mean-square deviations within which a micro-cluster absorbs a record


@numba.njit(cache=True)
def compute_micro_clusters(
    points: PointArray, count: int, horizon: int
) -> tuple[PointArray, FloatArray, FloatArray]:
    """Return centers, weights and variances. The first `count` points are the seeds."""
    centers = np.ascontiguousarray(points[:count].T)
    weight, variance = np.ones(count), np.zeros(count)
    last_seq, squared_distances = np.arange(count), np.empty(count, np.float32)
    cached_distances = np.zeros(count, np.float32)  # squared, to the nearest neighbor; may be stale
    for seq in range(count, len(points)):
        x, y = points[seq]
        nearest = _find_nearest(centers, x, y, -1, squared_distances)
        squared_distance, limit = squared_distances[nearest], BOUNDARY_FACTOR**2 * variance[nearest]
        if weight[nearest] == 1:
            limit = squared_distances[
                _find_nearest(
                    centers, centers[0, nearest], centers[1, nearest], nearest, squared_distances
                )
            ]
        if squared_distance <= limit:
            _merge_point(centers, weight, variance, nearest, x, y, 1.0, 0.0)
            last_seq[nearest] = seq
            continue
        freed_row = np.argmin(last_seq)
        if last_seq[freed_row] > seq - horizon:
            kept_row, freed_row = _find_closest_pair(centers, cached_distances, squared_distances)
            u, v = centers[:, freed_row]
            _merge_point(
                centers, weight, variance, kept_row, u, v, weight[freed_row], variance[freed_row]
            )
            last_seq[kept_row] = max(last_seq[kept_row], last_seq[freed_row])
        centers[0, freed_row], centers[1, freed_row] = x, y
        weight[freed_row], variance[freed_row], last_seq[freed_row], cached_distances[freed_row] = (
            1,
            0,
            seq,
            squared_distance,
        )
    return centers.T, weight, variance


@numba.njit(cache=True)
def _find_nearest(
    centers: PointArray, x: float, y: float, excluded_row: int, squared_distances: PointArray
) -> int:
    for row in range(len(squared_distances)):
        squared_distances[row] = (centers[0, row] - x) ** 2 + (centers[1, row] - y) ** 2
    if excluded_row >= 0:
        squared_distances[excluded_row] = np.inf
    return find_argmin(squared_distances)


@numba.njit(cache=True)
def _find_closest_pair(
    centers: PointArray, cached_distances: PointArray, squared_distances: PointArray
) -> tuple[int, int]:
    while True:
        row = find_argmin(cached_distances)
        neighbor = _find_nearest(centers, centers[0, row], centers[1, row], row, squared_distances)
        if squared_distances[neighbor] <= cached_distances[row]:
            return row, neighbor
        cached_distances[row] = squared_distances[neighbor]


@numba.njit(cache=True)
def _merge_point(
    centers: PointArray,
    weight: FloatArray,
    variance: FloatArray,
    row: int,
    x: float,
    y: float,
    added_weight: float,
    added_variance: float,
) -> None:
    share, dx, dy = (
        added_weight / (weight[row] + added_weight),
        x - centers[0, row],
        y - centers[1, row],
    )
    variance[row] += share * (added_variance - variance[row] + (1 - share) * (dx * dx + dy * dy))
    centers[0, row] += share * dx
    centers[1, row] += share * dy
    weight[row] += added_weight
