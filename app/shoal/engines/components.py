"""Connected components of a neighbor graph, and their separation at thin bridges.

The papers' thresholds test density, so a line that is as dense as the shapes that it joins passes
them, and one chain of edges makes the shapes one component. A line differs in its *local
dimension*: a point's neighbors extend along one axis there, and along two or more inside a shape.
"""

import numpy as np

from shoal.engines.boundaries import compute_group_quantiles
from shoal.neighbors.search import Distances
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray, kernel
from shoal.numeric.disjoint_sets import find_root, merge_sets

_MAX_BRIDGE_DIMENSION = 1.45  # the neighbors' extent is twice as long as it is wide
# The next three keep a cluster that is thin throughout, such as a ring, from being cut at random.
_MIN_SHAPE_DIMENSION = 1.8  # of the median point
_MIN_SHAPE_SIZE = 3  # in multiples of k
_MIN_SHAPE_FRACTION = 0.7  # of a group's points that must be in its shapes


def cut_bridges(
    points: PointArray, rows: IntArray, distances: Distances, group: IntArray
) -> IntArray:
    """Split each group that consists of wide shapes joined by thin lines, and relabel the lines as
    -1. `rows` and `distances` list each point's neighbors; a group's id is one of its rows."""
    shape = _find_shapes(points, rows, distances, group)
    slots = group + 1
    shape_counts = np.bincount(slots, shape == np.arange(len(shape)))
    shape_sizes = np.bincount(slots, shape >= 0)
    is_cut = (shape_counts > 1) & (shape_sizes > _MIN_SHAPE_FRACTION * np.bincount(slots))
    return np.where(is_cut[slots], shape, group)


def _find_shapes(
    points: PointArray, rows: IntArray, distances: Distances, group: IntArray
) -> IntArray:
    """Return each point's large, wide component of mutual neighbors within its group, or -1."""
    dimension = compute_local_dimensions(points, rows)
    is_wide = (group >= 0) & (dimension > _MAX_BRIDGE_DIMENSION)
    slots = find_components(_find_mutual_edges(rows, distances, group), is_wide) + 1
    [median_dimension] = compute_group_quantiles(slots, dimension, 0.5)
    is_shape = np.bincount(slots) >= _MIN_SHAPE_SIZE * rows.shape[1]
    is_shape &= median_dimension > _MIN_SHAPE_DIMENSION
    return np.where(is_shape[slots], slots - 1, -1)


@kernel
def _find_mutual_edges(rows: IntArray, distances: Distances, group: IntArray) -> IntArray:
    """Return the pairs within a group in which each point is in the other's neighbor radius."""
    edges, edge_count = np.empty((rows.size, 2), np.int64), 0
    for row in range(len(rows)):
        for rank in range(rows.shape[1]):
            other = rows[row, rank]
            edges[edge_count, 0], edges[edge_count, 1] = row, other
            is_mutual = distances[row, rank] <= distances[other, -1]
            edge_count += (other < row) & is_mutual & (group[other] == group[row])
    return edges[:edge_count]


@kernel
def compute_local_dimensions(points: PointArray, rows: IntArray) -> FloatArray:
    """Return the participation ratio, tr(C)^2 / tr(C^2), of the covariance C of each point's
    neighbors. It is 1 on a line, and d where they extend equally along d axes."""
    k, dims = rows.shape[1], points.shape[1]
    dimension, offsets = np.empty(len(rows)), np.empty((dims, k))
    for row in range(len(rows)):
        for column in range(dims):
            total = 0.0
            for rank in range(k):
                offsets[column, rank] = points[rows[row, rank], column]
                total += offsets[column, rank]
            for rank in range(k):
                offsets[column, rank] -= total / k
        trace = squared_norm = 0.0
        for a in range(dims):
            for b in range(a + 1):
                scatter = 0.0
                for rank in range(k):
                    scatter += offsets[a, rank] * offsets[b, rank]
                trace += scatter if a == b else 0.0
                squared_norm += scatter * scatter * (1 if a == b else 2)
        dimension[row] = trace * trace / squared_norm if squared_norm else 0.0
    return dimension


@kernel
def find_components(edges: IntArray, is_included: BoolArray) -> IntArray:
    """Return each included point's connected component among included points, and -1 for the
    others. The first two columns of `edges` are the endpoints."""
    parent = np.arange(len(is_included))
    for edge in range(len(edges)):
        source, target = edges[edge, 0], edges[edge, 1]
        if parent[source] != parent[target] and is_included[source] and is_included[target]:
            merge_sets(parent, source, target)
    group = np.empty(len(is_included), np.int64)
    for row in range(len(is_included)):
        group[row] = find_root(parent, row) if is_included[row] else -1
    return group
