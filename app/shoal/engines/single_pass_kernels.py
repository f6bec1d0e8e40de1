"""The kernels of `single-pass`. `max_square` is always a squared distance threshold."""

import numpy as np

from shoal.neighbors.simd import VECTOR_WIDTH, sum_squared_blocks
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray, kernel


@kernel
def _scan_centers(point: PointArray, centers: PointArray, max_square: float) -> tuple[int, float]:
    """Return the first nearest center within `max_square`, or -1, and its squared distance. Most
    centers are rejected after a few columns, which a full-vector index cannot do."""
    nearest, min_square = -1, max_square
    dims = np.uint64(len(point))
    for row in range(len(centers)):
        square, start = np.float32(0), np.uint64(0)
        while start + np.uint64(4) <= dims and square <= min_square:
            a = point[start] - centers[row, start]
            b = point[start + np.uint64(1)] - centers[row, start + np.uint64(1)]
            c = point[start + np.uint64(2)] - centers[row, start + np.uint64(2)]
            d = point[start + np.uint64(3)] - centers[row, start + np.uint64(3)]
            square += (a * a + b * b) + (c * c + d * d)
            start += np.uint64(4)
        for column in range(dims - dims % np.uint64(4), dims):
            difference = point[column] - centers[row, column]
            square += difference * difference
        if square <= min_square and (square < min_square or nearest < 0):
            nearest, min_square = row, np.float64(square)
    return nearest, min_square


@kernel
def _find_nearest(point: PointArray, centers: PointArray, max_square: float) -> tuple[int, float]:
    """Return the result of `_scan_centers`. Wide points differ little in a few columns, so a SIMD
    sum first rejects the centers that are too far by more than the two sums' rounding error."""
    block_count, margin = len(point) // VECTOR_WIDTH, 1 + (len(point) + 8) * 2.0**-22
    if not block_count:
        return _scan_centers(point, centers, max_square)
    nearest, min_square = -1, max_square
    for row in range(len(centers)):
        center, bound = centers[row], min_square * margin + 1e-36
        if (
            sum_squared_blocks(point, center, 1) <= bound
            and sum_squared_blocks(point, center, block_count) <= bound
        ):
            match_row, square = _scan_centers(point, centers[row : row + 1], min_square)
            if match_row == 0 and (square < min_square or nearest < 0):
                nearest, min_square = row, square
    return nearest, min_square


@kernel
def add_records(
    points: PointArray,
    seq: IntArray,
    cluster_rows: IntArray,
    centers: PointArray,
    counts: IntArray,
    first_seq: IntArray,
    cluster_count: int,
    max_square: float,
    max_count: int,
) -> int:
    """Add each point to the nearest cluster or a new one, and write its row to `cluster_rows`.
    Return the new `cluster_count`."""
    for record in range(len(points)):
        point = points[record]
        row = _find_nearest(point, centers[:cluster_count], max_square)[0]
        if row < 0:
            row, cluster_count = cluster_count, cluster_count + 1
            first_seq[row], counts[row] = seq[record], 0
            for column in range(len(point)):
                centers[row, column] = point[column]
        counts[row] = min(counts[row] + 1, max_count)
        rate = np.float32(1 / counts[row])
        for column in range(len(point)):
            centers[row, column] += rate * (point[column] - centers[row, column])
        cluster_rows[record] = row
    return cluster_count


@kernel
def find_merge_targets(
    centers: PointArray, sizes: IntArray, updated_rows: IntArray, max_square: float
) -> IntArray:
    """Return, for each row, a larger cluster within `max_square` of it, or the row itself. Only
    `updated_rows` have moved. A row is in at most one pair."""
    targets = np.arange(len(centers))
    is_searched, is_paired = np.zeros(len(centers), np.bool_), np.zeros(len(centers), np.bool_)
    for row in updated_rows:
        if is_searched[row] or is_paired[row]:
            continue
        is_searched[row] = True
        other = _find_nearest(centers[row], centers[:row], max_square)[0]
        if other < 0:
            other = _find_nearest(centers[row], centers[row + 1 :], max_square)[0]
            other += row + 1 if other >= 0 else 0
        if other >= 0 and not is_paired[other]:
            is_paired[row] = is_paired[other] = True
            targets[row] = targets[other] = row if sizes[row] > sizes[other] else other
    return targets


@kernel
def label_points(
    points: PointArray, centers: PointArray, max_square: float
) -> tuple[IntArray, FloatArray]:
    rows, scores = np.empty(len(points), np.int64), np.empty(len(points))
    for record in range(len(points)):
        row, square = _find_nearest(points[record], centers, max_square)
        if row < 0:
            row, square = _find_nearest(points[record], centers, np.inf)
        rows[record], scores[record] = row, 1 - 1 / (1 + np.sqrt(square / max_square))
    return rows, scores


@kernel
def find_first_birth(
    points: PointArray,
    pending_points: PointArray,
    pending_labels: IntArray,
    reported_centers: PointArray,
    centers: PointArray,
    sizes: IntArray,
    is_reported: BoolArray,
    max_square: float,
    min_size: int,
) -> int:
    """Return the index of the first point that is in no reported cluster and completes one of
    `min_size`, or `len(points)`. The size counts the records of the nearest unreported cluster,
    and this step's noise records near the point."""
    noise_rows, noise_count = np.empty(len(points), np.int64), 0
    for record in range(len(points)):
        point = points[record]
        if _find_nearest(point, reported_centers, max_square)[0] >= 0:
            continue
        if min_size == 1:
            return record
        row = _find_nearest(point, centers, max_square)[0]
        neighbor_count = sizes[row] if row >= 0 and not is_reported[row] else 0
        for other in range(len(pending_points)):
            if (
                pending_labels[other] < 0
                and _find_nearest(point, pending_points[other : other + 1], max_square)[0] == 0
            ):
                reported_row = _find_nearest(pending_points[other], reported_centers, max_square)[0]
                neighbor_count += reported_row < 0
        for other in noise_rows[:noise_count]:
            neighbor_count += _find_nearest(point, points[other : other + 1], max_square)[0] == 0
        if neighbor_count + 1 >= min_size:
            return record
        noise_rows[noise_count], noise_count = record, noise_count + 1
    return len(points)
