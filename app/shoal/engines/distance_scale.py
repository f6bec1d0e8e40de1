"""Estimates a length scale from the distances between recent points, for engines that need one."""

import numpy as np

from shoal.engines.cell_labeling import find_argmin, transpose_by_axis
from shoal.numeric.arrays import AnyArray, FloatArray, IntArray, PointArray, kernel
from shoal.numeric.disjoint_sets import find_root, merge_sets
from shoal.numeric.indexing import hash_seq

_MAX_DISCRETE_POINTS = 32  # up to this many distinct points, if repeated, are separate clusters
_RADIUS_RATIO = 1.125  # between consecutive trial radii
_SAMPLE_SIZE, _PROBE_COUNT = 256, 96
_MAX_PLATEAU_GROWTH = 0.18  # of the pair count over three radii; along a line it would be 0.42
_MIN_CLUMPING = 1.7  # the number of close pairs, relative to a normal distribution
_DUPLICATE_DISTANCE = 0.55  # of the typical distance: closer embeddings are near-duplicates


def sample_rows(points: PointArray, max_count: int) -> PointArray:
    """Return a stratified sample of at most `max_count` rows, in a fixed pseudo-random order."""
    count = min(max_count, len(points))
    draws = hash_seq(np.arange(1, count + 1))
    rows = np.arange(count)
    if count < len(points):
        rows = (rows * len(points) + draws % len(points)) // count
    return points[rows[np.argsort(draws, kind="stable")]]


def find_discrete_spacing(distinct_points: PointArray, record_count: int) -> float | None:
    """If the records only repeat a few `distinct_points`, return the minimum distance between those
    (0 for a single point). Otherwise return None."""
    if len(distinct_points) > max(min(_MAX_DISCRETE_POINTS, record_count // 3), 1):
        return None
    if len(distinct_points) <= 1:
        return 0.0
    return float(_compute_sorted_distances(distinct_points)[0])


def estimate_threshold(points: PointArray, are_embeddings: bool, previous: float) -> float:
    """Return a radius in the first gap between within-group and between-group distances.

    With no gap, embeddings are treated as all distinct. Other points get a radius that splits them
    if they are clumped, and otherwise one that makes them a single group.
    """
    sample = sample_rows(points, _SAMPLE_SIZE)
    distinct_points = np.array(list({row.tobytes(): row for row in sample}.values()))
    if (spacing := find_discrete_spacing(distinct_points, len(sample))) is not None:
        return spacing / 2
    distances = _compute_sorted_distances(distinct_points)
    min_pair_count, is_large = max(len(distinct_points) // 8, 4), len(distinct_points) > 100
    if are_embeddings:
        if gap := _find_first_gap(distances, min_pair_count, 0.0, accept_shallow=is_large):
            return max(gap[0] * 1.1, _DUPLICATE_DISTANCE * gap[1])
        return _DUPLICATE_DISTANCE * _get_quantile(distances, 0.5)
    # Except among embeddings, a radius that leaves most records without neighbors is useless.
    k = min(len(points) // 128 + 2, 8)
    min_radius = _get_quantile(np.sort(compute_kth_distances(distinct_points, points, k)), 0.7)
    if gap := _find_first_gap(distances, min_pair_count, min_radius, accept_shallow=is_large):
        return min(gap[0] + 0.3 * (gap[1] - gap[0]), 2 * gap[0])
    was_split = 0 < previous < _get_quantile(distances, 0.5)
    min_clumping = 1.15 if was_split else _MIN_CLUMPING  # hysteresis
    if is_large and _measure_clumping(distinct_points, distances) > min_clumping:
        return _get_quantile(distances, 0.15)
    return _get_quantile(distances, 0.9) * 1.5


def _measure_clumping(points: PointArray, distances: FloatArray) -> float:
    """Return the number of close pairs relative to that among normalized sums of two points. The
    sums have the same covariance, and the same distribution only if it is normal."""
    sums = (points[1::2] + points[:-1:2]) * np.float32(0.5**0.5)
    radius = _get_quantile(_compute_sorted_distances(sums), 0.02)
    return int(np.searchsorted(distances, radius)) / len(distances) / 0.02


def measure_group_gap(distinct_points: PointArray) -> float:
    """Return the narrowest clear gap between two groups, ignoring noise, or 0 if there is none."""
    sample = distinct_points[:_SAMPLE_SIZE]
    spacing = np.sqrt(_compute_kth_squares(sample, transpose_by_axis(sample), 3))
    max_spacing = 2.5 * _get_quantile(np.sort(spacing), 0.5)
    dense_points = sample[spacing <= max_spacing]
    lengths, edges = _build_spanning_tree(dense_points, transpose_by_axis(dense_points))
    order = np.argsort(lengths, kind="stable")
    min_size = max(len(dense_points) // 50, 4)
    return _find_shortest_bridge(lengths[order], edges[order], max_spacing, min_size)


@kernel
def _build_spanning_tree(
    points: PointArray, points_by_axis: PointArray
) -> tuple[FloatArray, IntArray]:
    """Return the lengths and endpoints of a minimum spanning tree's edges, by Prim's algorithm."""
    count, added_row = len(points), 0
    lengths, edges = np.empty(count - 1), np.empty((count - 1, 2), np.int64)
    min_squares, sources = np.full(count, np.inf, np.float32), np.zeros(count, np.int64)
    is_outside = np.ones(count, np.bool_)
    for edge in range(count - 1):
        is_outside[added_row], min_squares[added_row] = False, np.inf
        squares = np.zeros(count, np.float32)
        _add_squared_distances(points[added_row], points_by_axis, squares)
        for row in range(count):
            if is_outside[row] & (squares[row] < min_squares[row]):
                min_squares[row], sources[row] = squares[row], added_row
        added_row = find_argmin(min_squares)
        lengths[edge] = np.sqrt(min_squares[added_row])
        edges[edge, 0], edges[edge, 1] = added_row, sources[added_row]
    return lengths, edges


@kernel
def _find_shortest_bridge(
    lengths: FloatArray, edges: IntArray, min_length: float, min_size: int
) -> float:
    """Return the first of the ascending `lengths` that is at least `min_length` and whose edge
    joins two components of at least `min_size` points, or 0."""
    parent, sizes = np.arange(len(lengths) + 1), np.ones(len(lengths) + 1, np.int64)
    for edge in range(len(lengths)):
        a, b = find_root(parent, edges[edge, 0]), find_root(parent, edges[edge, 1])
        if lengths[edge] >= min_length and min(sizes[a], sizes[b]) >= min_size:
            return float(lengths[edge])
        sizes[merge_sets(parent, a, b)] = sizes[a] + sizes[b]
    return 0.0


def _get_quantile(sorted_values: AnyArray, quantile: float) -> float:
    return float(sorted_values[int(len(sorted_values) * quantile)])


def _find_first_gap(
    distances: FloatArray, min_pair_count: int, min_radius: float, accept_shallow: bool
) -> tuple[float, float] | None:
    """Return the first range of radii, beyond `min_pair_count` pairs and `min_radius`, over which
    the count of pairs within the radius nearly stops growing, and after which it grows again. With
    `accept_shallow`, slower growth is enough once the radius covers 4% of the pairs."""
    min_distance = distances[min(min_pair_count, len(distances) - 1)]
    start = max(min_distance, min_radius, distances[-1] * 1e-9, 1e-30)
    radii = start * np.cumprod(np.full(180, _RADIUS_RATIO)) / _RADIUS_RATIO**2
    radii = radii[: np.searchsorted(radii, distances[-1]) + 3]
    counts = np.searchsorted(distances, radii, side="right") + 1.0
    growth = counts[2:] / counts[:-2] - 1
    error = 2.5 * np.sqrt(counts[2:] - counts[:-2] + 1) / counts[:-2]
    later_growth = np.maximum.accumulate((growth - error)[::-1])[::-1]
    # At low counts a short range may be empty by chance, so it must be longer, unless steep growth
    # follows it.
    plateau_length = np.where(later_growth > 1.5, 2, np.where(counts[:-2] < 100, 4, 3))
    plateau_end = np.minimum(np.arange(len(growth)) + plateau_length, len(counts) - 1)
    is_plateau = counts[plateau_end] < counts[:-2] * (1 + _MAX_PLATEAU_GROWTH)
    if accept_shallow:
        is_plateau |= (growth < 0.3) & (later_growth > 0.2) & (counts[1:-1] > len(distances) / 25)
    candidates = np.flatnonzero(is_plateau & (growth + error < 0.8 * later_growth))
    if not len(candidates):
        return None
    first = candidates[0]
    ends = np.flatnonzero(growth[first:] > min(growth[first] + 0.12, 0.9 * later_growth[first]))
    gap_growth = growth[first : first + ends[0]]
    flattest = first + np.flatnonzero(gap_growth <= gap_growth.min() + 0.04)
    return float(radii[flattest[0] + 1]), float(radii[flattest[-1] + 1])


def compute_kth_distances(probes: PointArray, points: PointArray, k: int) -> PointArray:
    """Return the k-th least nonzero distance to `points` from the first `_PROBE_COUNT` probes."""
    return np.sqrt(_compute_kth_squares(probes[:_PROBE_COUNT], transpose_by_axis(points), k))


@kernel
def _compute_kth_squares(probes: PointArray, points_by_axis: PointArray, k: int) -> PointArray:
    kth_squares = np.empty(len(probes), np.float32)
    for probe in range(len(probes)):
        squares = np.zeros(points_by_axis.shape[1], np.float32)
        _add_squared_distances(probes[probe], points_by_axis, squares)
        smallest = np.full(k, np.inf, np.float32)
        for square in squares:
            rank = k - 1
            if 0 < square < smallest[rank]:
                while rank > 0 and smallest[rank - 1] > square:
                    smallest[rank] = smallest[rank - 1]
                    rank -= 1
                smallest[rank] = square
        kth_squares[probe] = smallest[k - 1] if smallest[k - 1] < np.inf else 0
    return kth_squares


def _compute_sorted_distances(points: PointArray) -> FloatArray:
    """Return the distances between all pairs of `points`, ascending."""
    squares = _compute_pair_squares(points, transpose_by_axis(points))
    return np.sort(np.sqrt(squares, dtype=np.float64))


@kernel
def _compute_pair_squares(points: PointArray, points_by_axis: PointArray) -> PointArray:
    squares = np.zeros(len(points) * (len(points) - 1) // 2, np.float32)
    for row in range(len(points)):
        start = row * (row - 1) // 2
        _add_squared_distances(points[row], points_by_axis, squares[start : start + row])
    return squares


@kernel
def _add_squared_distances(
    point: PointArray, points_by_axis: PointArray, squares: PointArray
) -> None:
    """Add to `squares` the squared distances from `point` to the first `len(squares)` points."""
    for axis in range(len(points_by_axis)):
        coordinate, coordinates = point[axis], points_by_axis[axis]
        for row in range(len(squares)):
            difference = coordinates[row] - coordinate
            squares[row] += difference * difference
