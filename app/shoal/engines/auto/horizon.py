"""Measures how the stream depends on time: the drift of each cluster, and autocorrelation."""

import numpy as np

from shoal.engines.auto.constants import Constants
from shoal.engines.auto.sample import Sample
from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel, sum_by_group

SIGNIFICANCE_SIGMAS = 4.0
RUN_LOOKBACK = 256  # records


def compute_horizons(
    sample: Sample,
    neighbors: IntArray,
    groups: IntArray,
    group_count: int,
    previous_horizons: FloatArray,
    constants: Constants,
) -> FloatArray:
    """Return, per group, the age in records beyond which its points no longer show where it is.
    It is no more than the harmonic mean of its points' `previous_horizons`."""
    correlations, errors = measure_age_correlations(neighbors, groups, group_count)
    # A Gaussian that moves by x deviations has a correlation with odds of x**2 / 12.
    odds = (correlations - SIGNIFICANCE_SIGMAS * errors) / np.maximum(1 - correlations, 1e-3)
    oldest = np.full(group_count + 1, sample.seq[-1])
    np.minimum.at(oldest, groups, sample.seq)
    counts = sum_by_group(groups, sample.copy_counts.astype(np.float64), group_count)
    turnovers = sum_by_group(groups, sample.copy_counts / previous_horizons, group_count)
    with np.errstate(divide="ignore"):
        factors = np.sqrt(constants.drift_tolerance / np.maximum(odds, 0))
        factors = np.maximum(factors, constants.min_sample_size / counts)
        inherited = np.maximum(counts, 1) / turnovers
    return np.asarray(np.minimum((sample.seq[-1] + 1 - oldest[:-1]) * factors, inherited))


@kernel
def measure_age_correlations(
    neighbors: IntArray, groups: IntArray, group_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return, per group, the rank correlation between the ages of neighbors, which is 0 on a
    stationary stream, and its standard error. Rows are in order of arrival."""
    counts, ranks = np.zeros(group_count + 1), np.empty(len(groups))
    for row in range(len(groups)):
        ranks[row] = counts[groups[row]]
        counts[groups[row]] += 1
    products, squares, edge_counts = np.zeros((3, group_count))
    for row in range(len(groups)):
        group, middle = groups[row], (counts[groups[row]] - 1) / 2
        for rank in range(neighbors.shape[1] if group >= 0 else 0):
            if groups[neighbors[row, rank]] == group:
                first, second = ranks[row] - middle, ranks[neighbors[row, rank]] - middle
                products[group] += first * second
                squares[group] += (first * first + second * second) / 2
                edge_counts[group] += 1
    for group in range(group_count):
        products[group] /= squares[group] + 1e-30
        edge_counts[group] = np.sqrt(2 / (edge_counts[group] + 1e-30))
    return products, edge_counts


@kernel
def count_run_records(points: PointArray, new_row_count: int) -> tuple[int, int]:
    """Probe some of the last `new_row_count` rows. Return how many are nearer to one of their two
    predecessors than to any other of the `RUN_LOOKBACK` before them, and the number of probes."""
    run_count = probe_count = 0
    first_row = max(len(points) - new_row_count, RUN_LOOKBACK // 2)
    for row in range(first_row, len(points), max(new_row_count // 32, 8)):
        square, lag = np.inf, 1
        while lag <= min(row, RUN_LOOKBACK):
            other_square = compute_squared_distance(points[row], points[row - lag])
            if lag > 2 and other_square <= square:
                break
            square, lag = min(square, other_square), lag + 1
        run_count += lag > min(row, RUN_LOOKBACK)
        probe_count += 1
    return run_count, probe_count
