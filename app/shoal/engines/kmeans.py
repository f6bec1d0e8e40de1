"""k-means for `knn-incremental`: for the initial partition, and to test whether to split a cluster.

Library versions use threads and BLAS, whose rounding would make labels depend on the processor.
"""

import math

import numpy as np

from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import hash_seq

_MAX_ITERATIONS = 12


def run_kmeans(
    points: PointArray, weight: FloatArray, cluster_count: int, run_count: int
) -> IntArray:
    """Return the labels of the best of `run_count` runs from seeded k-means++ initializations."""
    draws = hash_seq(np.arange(1, run_count * cluster_count + 1)) / 2**31
    runs = [
        _run_lloyd(points, weight, _initialize_labels(points, weight, run_draws))
        for run_draws in draws.reshape(run_count, cluster_count)
    ]
    inertias = [
        (weight * squares[np.arange(len(labels)), labels]).sum() for labels, squares in runs
    ]
    return runs[int(np.argmin(inertias))][0]


def _initialize_labels(points: PointArray, weight: FloatArray, draws: FloatArray) -> IntArray:
    """Select one k-means++ center per uniform draw, and label each point by the nearest."""
    labels, min_squares = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
    for label, draw in enumerate(draws):
        cumulative_weight = np.cumsum(weight * min_squares if label else weight)
        center_row = int(np.searchsorted(cumulative_weight, draw * cumulative_weight[-1]))
        squares = _compute_squares_from(points, center_row)
        labels[squares < min_squares] = label
        min_squares = np.minimum(min_squares, squares)
    return labels


def refine_bisection(
    points: PointArray, weight: FloatArray, labels: IntArray
) -> tuple[IntArray, float]:
    """Run 2-means from `labels` of 0 and 1. Return the new labels and the halves' separation.

    The separation is the distance between the centers over the sum of the standard deviations along
    the line between them. It is 1.3 for a Gaussian, 1.7 for a uniform band, and more across a gap.
    """
    labels, squares = _run_lloyd(points, weight, labels)
    is_split = labels.min() < labels.max()
    return labels, _compute_separation(squares, weight, labels) if is_split else 0.0


def bisect_points(points: PointArray, weight: FloatArray) -> tuple[IntArray, float]:
    """Run `refine_bisection` from two points that lie far apart."""
    first_squares = _compute_squares_from(points, int(np.argmax(_compute_squares_from(points, 0))))
    second_squares = _compute_squares_from(points, int(np.argmax(first_squares)))
    return refine_bisection(points, weight, (second_squares < first_squares).astype(np.int64))


@kernel
def _compute_squares_from(points: PointArray, source_row: int) -> FloatArray:
    squares = np.empty(len(points))
    for row in range(len(points)):
        squares[row] = compute_squared_distance(points[source_row], points[row])
    return squares


@kernel
def _compute_centers(
    points: PointArray, weight: FloatArray, labels: IntArray, cluster_count: int
) -> PointArray:
    """Return the weighted mean of each cluster, or infinity for an empty one."""
    sums, total_weights = np.zeros((cluster_count, points.shape[1])), np.zeros(cluster_count)
    for row in range(len(points)):
        total_weights[labels[row]] += weight[row]
        for column in range(points.shape[1]):
            sums[labels[row], column] += weight[row] * points[row, column]
    centers = np.empty(sums.shape, np.float32)
    for label in range(cluster_count):
        for column in range(points.shape[1]):
            mean = sums[label, column] / total_weights[label]
            centers[label, column] = mean if total_weights[label] else np.inf
    return centers


@kernel
def _run_lloyd(
    points: PointArray, weight: FloatArray, initial_labels: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return the improved labels, and each point's squared distance to each center."""
    labels, cluster_count = initial_labels.copy(), int(initial_labels.max()) + 1
    squares = np.empty((len(points), cluster_count))
    for _ in range(_MAX_ITERATIONS):
        centers, changed_count = _compute_centers(points, weight, labels, cluster_count), 0
        for row in range(len(points)):
            nearest = 0
            for label in range(cluster_count):
                squares[row, label] = compute_squared_distance(points[row], centers[label])
                if squares[row, label] < squares[row, nearest]:
                    nearest = label
            changed_count += nearest != labels[row]
            labels[row] = nearest
        if changed_count * 50 <= len(points):
            break
    return labels, squares


@kernel
def _compute_separation(squares: FloatArray, weight: FloatArray, labels: IntArray) -> float:
    """Each record is left out of its own center; otherwise a few points in many dimensions would
    always appear to form two groups."""
    total_weights, means, mean_squares = np.zeros(2), np.zeros(2), np.zeros(2)
    for row in range(len(labels)):
        total_weights[labels[row]] += weight[row]
    for row in range(len(labels)):
        half = labels[row]
        total = total_weights[half]
        own_square = squares[row, half] * (total / max(total - 1, 1)) ** 2
        margin = squares[row, 1 - half] - own_square
        means[half] += weight[row] * margin / total
        mean_squares[half] += weight[row] * margin * margin / total
    deviation_sum = 0.0
    for half in range(2):
        deviation_sum += math.sqrt(max(mean_squares[half] - means[half] ** 2, 0))
    return float((means[0] + means[1]) / deviation_sum)
