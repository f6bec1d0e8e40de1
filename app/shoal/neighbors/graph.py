"""The exact k-nearest-neighbor graph of a changing set of points.

Each point keeps a few more than k neighbors, so that an expiry rarely forces a new search. The
graph is a pure function of the points, so it is never stored.
"""

import numpy as np

from shoal.neighbors.grid_index import MAX_GRID_DIMS, GridIndex
from shoal.neighbors.search import (
    LANE_COUNT,
    Distances,
    FlatIndex,
    add_rounding_margin,
    compute_squared_distance,
    insert_neighbor,
    select_nearest,
)
from shoal.numeric.arrays import AnyArray, BoolArray, IntArray, PointArray, kernel

# If a larger fraction of the points is removed at once, nearly every list falls below k neighbors.
_REBUILD_FRACTION = 0.4


class NeighborGraph:
    def __init__(self, k: int) -> None:
        self.k = k
        self._seq = np.empty(0, np.int64)
        self._points = np.empty((0, 0), np.float32)
        self._rows = np.empty((0, 0), np.int64)  # each point's list starts with the point itself
        self._squares = np.empty((0, 0), np.float32)
        self._lengths = np.empty(0, np.int64)  # the number of valid entries in each list

    def update(self, points: PointArray, seq: IntArray) -> tuple[IntArray, Distances]:
        """Return each point's `k` nearest other points (fewer in a smaller set), nearest first.

        `seq` is ascending. A point with the same seq and coordinates as in the last call reuses
        its neighbor list.
        """
        point_count, index = len(points), FlatIndex(points.copy())
        row_map = _map_old_rows(self._seq, self._points, seq, index.points)
        needs_rebuild = np.count_nonzero(row_map < 0) > _REBUILD_FRACTION * len(row_map)
        if needs_rebuild:
            row_map[:] = -1
        capacity = min(self.k + 1 + (0 if needs_rebuild else self.k // 2), point_count)
        rows = np.empty((point_count, capacity), np.int64)
        squares = np.empty((point_count, capacity), np.float32)
        lengths, is_new = _copy_lists(
            row_map, self._rows, self._squares, self._lengths, rows, squares
        )
        min_length = min(self.k + 1, point_count)
        if point_count:
            _repair_lists(index, min_length, is_new, rows, squares, lengths)
        self._seq, self._points = seq.copy(), index.points
        self._rows, self._squares, self._lengths = rows, squares, lengths
        neighbors, neighbor_squares = _remove_self_edges(rows, squares, max(min_length - 1, 0))
        return neighbors, np.sqrt(neighbor_squares)


class GridGraph(NeighborGraph):
    """In up to three dimensions, a rebuild through a grid takes a quarter of a repair's time."""

    def update(self, points: PointArray, seq: IntArray) -> tuple[IntArray, Distances]:
        rows, distances = GridIndex(points).find_nearest(points, self.k + 1)
        return _remove_self_edges(rows, distances, rows.shape[1] - 1)


def create_graph(k: int, dims: int) -> NeighborGraph:
    """Create the faster kind of graph for points of `dims` dimensions."""
    return GridGraph(k) if dims <= MAX_GRID_DIMS else NeighborGraph(k)


def _repair_lists(
    index: FlatIndex,
    min_length: int,
    is_new: BoolArray,
    rows: IntArray,
    squares: Distances,
    lengths: IntArray,
) -> None:
    """Search again for lists shorter than `min_length`, and insert new points into the others."""
    points, short_rows = index.points, np.flatnonzero(lengths < min_length)
    lengths[short_rows] = 0
    bounds = _compute_insertion_bounds(points, squares, lengths)
    found_rows, found_squares = rows[short_rows], squares[short_rows]
    for block_slice, block, estimates in index.estimate_distances(points[short_rows]):
        select_nearest(
            points, block, estimates, found_rows[block_slice], found_squares[block_slice]
        )
        if len(short_rows) < len(points):
            query_rows = short_rows[block_slice]
            _insert_new_points(
                points, query_rows, is_new, estimates, bounds, rows, squares, lengths
            )
    rows[short_rows], squares[short_rows] = found_rows, found_squares
    lengths[short_rows] = rows.shape[1]


@kernel
def _map_old_rows(
    old_seq: IntArray, old_points: PointArray, seq: IntArray, points: PointArray
) -> IntArray:
    """Return each old point's new row, or -1 if it was removed or changed."""
    row_map, row = np.full(len(old_seq), -1, np.int64), 0
    for old_row in range(len(old_seq)):
        while row < len(seq) and seq[row] < old_seq[old_row]:
            row += 1
        if (
            row < len(seq)
            and seq[row] == old_seq[old_row]
            and _are_equal(points[row], old_points[old_row])
        ):
            row_map[old_row] = row
    return row_map


@kernel
def _copy_lists(
    row_map: IntArray,
    old_rows: IntArray,
    old_squares: Distances,
    old_lengths: IntArray,
    rows: IntArray,
    squares: Distances,
) -> tuple[IntArray, BoolArray]:
    """Copy the retained points' lists without removed neighbors. Return (lengths, is_new)."""
    lengths, is_new = np.zeros(len(rows), np.int64), np.ones(len(rows), np.bool_)
    for old_row in range(len(row_map)):
        row, length = row_map[old_row], 0
        if row >= 0:
            for rank in range(old_lengths[old_row]):
                neighbor = row_map[old_rows[old_row, rank]]
                if neighbor >= 0 and length < rows.shape[1]:
                    rows[row, length], squares[row, length] = neighbor, old_squares[old_row, rank]
                    length += 1
            lengths[row], is_new[row] = length, False
    return lengths, is_new


@kernel
def _compute_insertion_bounds(
    points: PointArray, squares: Distances, lengths: IntArray
) -> Distances:
    """Return, for each list, the distance estimate above which a new point cannot enter it."""
    bounds = np.full(len(points), -np.inf, np.float32)
    origin = np.zeros(points.shape[1], np.float32)
    for row in range(len(points)):
        if lengths[row]:
            bounds[row] = add_rounding_margin(squares[row, lengths[row] - 1], points[row], origin)
    return bounds


@kernel
def _insert_new_points(
    points: PointArray,
    query_rows: IntArray,
    is_new: BoolArray,
    estimates: Distances,
    bounds: Distances,
    rows: IntArray,
    squares: Distances,
    lengths: IntArray,
) -> None:
    """Insert each new point among `query_rows` into the lists whose last neighbor is farther."""
    for query in range(len(query_rows)):
        new_row = query_rows[query]
        for start in range(0, len(points) if is_new[new_row] else 0, 2 * LANE_COUNT):
            block, block_bounds = estimates[query, start : start + 2 * LANE_COUNT], bounds[start:]
            hit_count = 0
            for lane in range(len(block)):
                hit_count += block[lane] <= block_bounds[lane]
            for lane in range(len(block) if hit_count else 0):
                if block[lane] <= block_bounds[lane]:
                    row = start + lane
                    square = compute_squared_distance(points[row], points[new_row])
                    last = lengths[row] - 1
                    if square < squares[row, last] or (
                        square == squares[row, last] and new_row < rows[row, last]
                    ):
                        lengths[row] = insert_neighbor(
                            rows[row], squares[row], lengths[row], new_row, square
                        )


@kernel
def _remove_self_edges(rows: IntArray, distances: Distances, k: int) -> tuple[IntArray, Distances]:
    neighbors = np.empty((len(rows), k), np.int64)
    neighbor_distances = np.empty((len(rows), k), np.float32)
    for row in range(len(rows)):
        source_rank = 0
        for rank in range(k):
            source_rank += rows[row, source_rank] == row
            neighbors[row, rank] = rows[row, source_rank]
            neighbor_distances[row, rank] = distances[row, source_rank]
            source_rank += 1
    return neighbors, neighbor_distances


def find_distinct_rows(points: PointArray) -> tuple[IntArray, IntArray]:
    """Return the row of each distinct point's newest copy, ascending, and its number of copies."""
    copy_counts = np.bincount(find_newest_copies(points))
    rows = np.flatnonzero(copy_counts)
    return rows, copy_counts[rows]


def find_newest_copies(points: PointArray) -> IntArray:
    """Return, for each point, the last row that has the same coordinates."""
    return _find_newest_copies(np.ascontiguousarray(points).view(np.uint32))


@kernel
def _find_newest_copies(bits: AnyArray) -> IntArray:
    newest_copies = np.empty(len(bits), np.int64)
    table = np.full(2 * len(bits) + 1, -1, np.int64)
    for row in range(len(bits) - 1, -1, -1):
        row_hash = np.int64(0)
        for column in range(bits.shape[1]):
            row_hash += np.int64(bits[row, column]) * (2654435761 + column * (column + 40503))
        slot = ((row_hash ^ (row_hash >> 29)) & 0x7FFFFFFFFFFF) % len(table)
        while table[slot] >= 0 and not _are_equal(bits[table[slot]], bits[row]):
            slot = (slot + 1) % len(table)
        if table[slot] < 0:
            table[slot] = row
        newest_copies[row] = table[slot]
    return newest_copies


@kernel
def _are_equal(a: AnyArray, b: AnyArray) -> bool:
    difference_count = 0
    for column in range(len(a)):
        difference_count += a[column] != b[column]
    return difference_count == 0
