"""Exact nearest neighbors: FAISS selects candidates, and a deterministic kernel ranks them.

FAISS computes distances through BLAS, whose rounding depends on the batch and the processor. These
estimates only exclude points, with a margin for the rounding error. `compute_squared_distance`
measures every remaining point and ties go to the lower row, so results depend on the points alone.
"""

from collections.abc import Iterator

import faiss
import numpy as np
from numpy.typing import NDArray

from shoal.neighbors.simd import VECTOR_WIDTH, sum_squared_blocks
from shoal.numeric.arrays import IntArray, PointArray, kernel

type Distances = NDArray[np.float32]

LANE_COUNT = 32  # estimates compared at once, in a loop that compiles to vector instructions
_ESTIMATES_PER_BLOCK = 1 << 18  # about the size of one core's cache


class FlatIndex:
    def __init__(self, points: PointArray) -> None:
        self.points = np.ascontiguousarray(points, np.float32)

    def find_nearest(self, queries: PointArray, k: int) -> tuple[IntArray, Distances]:
        """Return each query's `k` nearest rows (fewer in a smaller index) and their distances."""
        shape = len(queries), min(k, len(self.points))
        rows, squares = np.empty(shape, np.int64), np.empty(shape, np.float32)
        if rows.size:
            for block_slice, block, estimates in self.estimate_distances(queries):
                select_nearest(
                    self.points, block, estimates, rows[block_slice], squares[block_slice]
                )
        return rows, np.sqrt(squares)

    def estimate_distances(
        self, queries: PointArray
    ) -> Iterator[tuple[slice, PointArray, Distances]]:
        """Yield blocks of `queries` with their approximate squared distances to every point."""
        point_count, dims = self.points.shape
        block_length = max(_ESTIMATES_PER_BLOCK // point_count, min(dims, 256), 16)
        for start in range(0, len(queries), block_length):
            block = np.ascontiguousarray(queries[start : start + block_length], np.float32)
            # One thread: a thread pool costs more than it saves here, and hangs after a fork.
            thread_count = faiss.omp_get_max_threads()
            faiss.omp_set_num_threads(1)
            estimates = faiss.pairwise_distances(block, self.points)
            faiss.omp_set_num_threads(thread_count)
            yield slice(start, start + block_length), block, estimates


@kernel
def compute_squared_distance(a: PointArray, b: PointArray) -> float:
    """Return the squared distance between two points, summed in a fixed order."""
    block_count = len(a) // VECTOR_WIDTH
    total = sum_squared_blocks(a, b, block_count) if block_count else np.float32(0)
    for column in range(VECTOR_WIDTH * block_count, len(a)):
        total += (a[column] - b[column]) * (a[column] - b[column])
    return total  # type: ignore[return-value]


@kernel
def add_rounding_margin(square: float, point: PointArray, origin: PointArray) -> float:
    """Given the estimated or the exact squared distance from `point`, bound the other from above.

    The rounding error is at most e * (|point|^2 + |other|^2), and |other|^2 is at most
    2 * |point|^2 + 2 * square. `origin` is a zero vector, passed in to avoid an allocation.
    """
    error = (len(point) + 8) * 2.0**-22
    squared_norm = compute_squared_distance(point, origin)
    bound = max(square, 0.0) * (1 + 3 * error) + 4 * error * squared_norm + 1e-36
    return np.float32(bound)  # type: ignore[return-value]


@kernel
def insert_neighbor(
    rows: IntArray, squares: Distances, length: int, row: int, square: float
) -> int:
    """Insert into a list of `length` neighbors sorted by distance, then row. Return its length."""
    index = length
    while index > 0 and (
        squares[index - 1] > square or (squares[index - 1] == square and rows[index - 1] > row)
    ):
        if index < len(rows):
            rows[index], squares[index] = rows[index - 1], squares[index - 1]
        index -= 1
    if index < len(rows):
        rows[index], squares[index] = row, square
    return min(length + 1, len(rows))


@kernel
def select_nearest(
    points: PointArray,
    queries: PointArray,
    estimates: Distances,
    rows: IntArray,
    squares: Distances,
) -> None:
    """Fill `rows` and `squares` with each query's exact nearest points."""
    point_count, k = estimates.shape[1], rows.shape[1]
    # Take the minimum estimate in each of `lane_count` interleaved lanes. The k-th smallest minimum
    # bounds the k-th nearest distance, so only lanes at or under it can hold a neighbor.
    lane_count = min(point_count, max(2 * LANE_COUNT, 8 * k))
    minima, origin = np.empty(lane_count, np.float32), np.zeros(points.shape[1], np.float32)
    for query in range(len(queries)):
        _compute_lane_minima(estimates[query], minima)
        bound = _bound_kth_smallest(minima, k)
        bound += 2 * (add_rounding_margin(bound, queries[query], origin) - bound)
        length, best_rows, best_squares = 0, rows[query], squares[query]
        for lane in range(lane_count):
            if minima[lane] <= bound:
                for row in range(lane, point_count, lane_count):
                    if estimates[query, row] <= bound:
                        square = compute_squared_distance(queries[query], points[row])
                        length = insert_neighbor(best_rows, best_squares, length, row, square)


@kernel
def _compute_lane_minima(values: Distances, minima: Distances) -> None:
    for lane in range(len(minima)):
        minima[lane] = values[lane]
    for start in range(len(minima), len(values), len(minima)):
        block = values[start : start + len(minima)]
        for lane in range(len(block)):
            minima[lane] = block[lane] if block[lane] < minima[lane] else minima[lane]


@kernel
def _bound_kth_smallest(values: Distances, k: int) -> float:
    """Return a close upper bound of the k-th smallest value, found by bisection."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    if k == 1:
        return low  # type: ignore[no-any-return]
    for _ in range(24):
        pivot = np.float32(low + (high - low) * 0.3)
        count_below = 0
        for index in range(len(values)):
            count_below += values[index] <= pivot
        if count_below < k:
            low = pivot
        else:
            high = pivot
            if count_below <= k + 1:
                break
    return high  # type: ignore[no-any-return]
