"""Exact neighbor search through a grid, for points of at most three dimensions.

After Chen, Sun and Xu: search the query's cell, then the ring of cells around it, and so on. They
stop once k points are found; we stop once no unsearched cell can hold a nearer one, so the result
is exact. Cell edges are at each axis's quantiles, which keeps cells small where points are dense,
and the searched box grows one face at a time, the nearest face first.
"""

import numpy as np

from shoal.neighbors.search import Distances, FlatIndex
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel

MAX_GRID_DIMS = 3
_POINTS_PER_CELL = 5
NO_ENTRY = np.iinfo(np.int64).max


class GridIndex:
    """Orders results as `FlatIndex` does: nearest first, ties to the lower row."""

    def __init__(self, points: PointArray) -> None:
        point_count, dims = points.shape
        cells_per_axis = max(round((point_count / _POINTS_PER_CELL) ** (1 / dims)), 1)
        self._shape = np.array([1] * (MAX_GRID_DIMS - dims) + [cells_per_axis] * dims)
        self._edges = np.full((MAX_GRID_DIMS, cells_per_axis + 1), np.inf)
        self._edges[:, 0] = -np.inf
        ranks = np.arange(1, cells_per_axis) * point_count // cells_per_axis
        self._edges[MAX_GRID_DIMS - dims :, 1:-1] = np.sort(points.T)[:, ranks]
        padded = _pad_dimensions(points)
        self._rows, self._cell_starts = _sort_by_cell(padded, self._edges, self._shape)
        self._points = padded[self._rows]

    def find_nearest(self, queries: PointArray, k: int) -> tuple[IntArray, Distances]:
        """Return each query's `k` nearest rows (fewer in a smaller index) and their distances."""
        entries = np.empty((len(queries), min(k, len(self._rows))), np.int64)
        if entries.size:
            grid = self._points, self._rows, self._cell_starts, self._edges, self._shape
            _search_grid(*grid, _pad_dimensions(queries), entries)
        rows, squares = unpack_entries(entries)
        return rows, np.sqrt(squares)


def build_index(points: PointArray) -> GridIndex | FlatIndex:
    """Build the faster kind of index for the dimensionality of `points`."""
    return GridIndex(points) if points.shape[1] <= MAX_GRID_DIMS else FlatIndex(points)


@kernel
def pack_entry(distance: float, row: int) -> int:
    """Return an integer that sorts by `distance`, then `row`. Positive floats sort as bits."""
    return int(np.float32(distance).view(np.int32)) << 32 | row


def unpack_entries(entries: IntArray) -> tuple[IntArray, Distances]:
    """Return the rows and distances that `pack_entry` packed."""
    return entries & 0xFFFFFFFF, (entries >> 32).astype(np.int32).view(np.float32)


@kernel
def insert_entry(entries: IntArray, entry: int) -> None:
    """Insert into sorted `entries` and drop the last. The loop is branchless, so it vectorizes."""
    previous = 0
    for index in range(len(entries)):
        current = entries[index]
        entries[index] = max(previous, min(current, entry))
        previous = current


def _pad_dimensions(points: PointArray) -> FloatArray:
    padded = np.zeros((len(points), MAX_GRID_DIMS))
    padded[:, MAX_GRID_DIMS - points.shape[1] :] = points
    return padded


@kernel
def _find_bin(edges: FloatArray, axis: int, bin_count: int, value: float) -> int:
    low = 0
    while bin_count > 1:
        half = bin_count // 2
        low += half * (edges[axis, low + half] <= value)
        bin_count -= half
    return low


@kernel
def _sort_by_cell(
    points: FloatArray, edges: FloatArray, shape: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the rows in order of cell, and the index at which each cell's rows start."""
    cells = np.zeros(len(points), np.int64)
    cell_starts = np.zeros(shape[0] * shape[1] * shape[2] + 2, np.int64)
    for row in range(len(points)):
        for axis in range(MAX_GRID_DIMS):
            bin_index = _find_bin(edges, axis, shape[axis], points[row, axis])
            cells[row] = cells[row] * shape[axis] + bin_index
        cell_starts[cells[row] + 2] += 1
    for index in range(1, len(cell_starts)):
        cell_starts[index] += cell_starts[index - 1]
    rows = np.empty(len(points), np.int64)
    for row in range(len(points)):
        rows[cell_starts[cells[row] + 1]] = row
        cell_starts[cells[row] + 1] += 1
    return rows, cell_starts


@kernel
def _search_grid(
    points: FloatArray,
    rows: IntArray,
    cell_starts: IntArray,
    edges: FloatArray,
    shape: IntArray,
    queries: FloatArray,
    entries: IntArray,
) -> None:
    box = np.empty((MAX_GRID_DIMS, 2), np.int64)  # the cells reached so far, as half-open ranges
    slab = np.empty((MAX_GRID_DIMS, 2), np.int64)  # the part of `box` that is not searched yet
    k = entries.shape[1]
    nearest = np.empty(k, np.int64)
    for query in range(len(queries)):
        for axis in range(MAX_GRID_DIMS):
            box[axis, 0] = slab[axis, 0] = _find_bin(edges, axis, shape[axis], queries[query, axis])
            box[axis, 1] = slab[axis, 1] = box[axis, 0] + 1
        nearest[:] = NO_ENTRY
        while True:
            for x in range(slab[0, 0], slab[0, 1]):
                for y in range(slab[1, 0], slab[1, 1]):
                    base = (x * shape[1] + y) * shape[2]
                    start, end = cell_starts[base + slab[2, 0]], cell_starts[base + slab[2, 1]]
                    for index in range(start, end):
                        square = 0.0
                        for axis in range(MAX_GRID_DIMS):
                            square += (points[index, axis] - queries[query, axis]) ** 2
                        entry = pack_entry(square, rows[index])
                        if entry < nearest[k - 1]:
                            insert_entry(nearest, entry)
            if not _expand_box(box, slab, edges, queries, query, nearest[k - 1]):
                break
        for rank in range(k):
            entries[query, rank] = nearest[rank]


@kernel
def _expand_box(
    box: IntArray,
    slab: IntArray,
    edges: FloatArray,
    queries: FloatArray,
    query: int,
    kth_entry: int,
) -> bool:
    """Move the nearest face of `box` out by a cell. Return False if it is beyond `kth_entry`."""
    min_square, nearest_face = np.inf, 0
    for face in range(2 * MAX_GRID_DIMS):
        axis, side = face >> 1, face & 1
        slab[axis, side] = box[axis, side]
        square = (edges[axis, box[axis, side]] - queries[query, axis]) ** 2
        if square < min_square:
            min_square, nearest_face = square, face
    if min_square == np.inf or pack_entry(min_square, 0) > kth_entry:
        return False
    axis, side = nearest_face >> 1, nearest_face & 1
    slab[axis, 1 - side] = box[axis, side]
    box[axis, side] += 2 * side - 1
    slab[axis, side] = box[axis, side]
    return True
