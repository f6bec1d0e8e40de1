"""Measures of predicted clusters (`found`) against true classes (`truth`).

Both are integer codes, where -1 is noise in `truth` and no cluster in `found`. An undefined
measure, such as the purity of zero clusters, is NaN. Function and parameter names are public API.
"""

import math
from collections.abc import Collection, Hashable, Iterable

import numpy as np
from sklearn import metrics

from shoal.numeric.arrays import BoolArray, FloatArray, IntArray


def encode_labels(labels: Iterable[Hashable], noise: Collection[Hashable] = ("noise",)) -> IntArray:
    codes: dict[Hashable, int] = {}
    return np.array(
        [-1 if label in noise else codes.setdefault(label, len(codes)) for label in labels],
        np.int64,
    )


def cluster_count(found: IntArray) -> int:
    return len(np.unique(found[found >= 0]))


def purity(truth: IntArray, found: IntArray) -> float:
    """Return the fraction of clustered records that belong to their cluster's majority class."""
    is_clustered = found >= 0
    if not is_clustered.any():
        return math.nan
    table = metrics.cluster.contingency_matrix(
        truth[is_clustered], found[is_clustered], sparse=True
    )
    return float(table.max(axis=0).sum() / is_clustered.sum())


def cross_entropy(truth: IntArray, found: IntArray) -> float:
    """Return the class entropy within a cluster, in bits, averaged over clustered records."""
    is_clustered = found >= 0
    if not is_clustered.any():
        return math.nan
    table = metrics.cluster.contingency_matrix(
        truth[is_clustered], found[is_clustered], sparse=True
    ).tocoo()
    sizes = np.bincount(table.col, table.data)[table.col]
    return float(np.sum(table.data * np.log2(sizes / table.data)) / is_clustered.sum())


def adjusted_rand(truth: IntArray, found: IntArray) -> float:
    """Return the adjusted Rand index, with noise as one more class and one more cluster."""
    return float(metrics.adjusted_rand_score(truth, found)) if len(truth) else math.nan


def block_rand(truth: IntArray, found: IntArray, block: int = 500, skip: int = 2000) -> float:
    """Return the adjusted Rand index over record pairs within a block, after the first `skip` rows.

    It measures the grouping at each time, not the stability of ids over the stream. Each noise
    record is a singleton, so labeling everything as noise scores 0.
    """
    pair_counts = np.zeros((2, 2))
    for start in range(skip, len(truth), block):
        rows = slice(start, start + block)
        pair_counts += metrics.pair_confusion_matrix(
            _make_noise_singletons(truth[rows]), _make_noise_singletons(found[rows])
        )
    (true_negatives, false_positives), (false_negatives, true_positives) = pair_counts
    if not false_positives and not false_negatives:
        return 1.0 if pair_counts.any() else math.nan
    agreement = true_positives * true_negatives - false_negatives * false_positives
    normalizer = (true_positives + false_negatives) * (false_negatives + true_negatives)
    normalizer += (true_positives + false_positives) * (false_positives + true_negatives)
    return float(2 * agreement / normalizer)


def _make_noise_singletons(codes: IntArray) -> IntArray:
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def sum_of_squares(points: FloatArray, found: IntArray) -> float:
    """Return the sum of squared distances from clustered records to their cluster means."""
    is_clustered = found >= 0
    if not is_clustered.any():
        return math.nan
    _, cluster_indices, sizes = np.unique(
        found[is_clustered], return_inverse=True, return_counts=True
    )
    sums = np.zeros((len(sizes), points.shape[1]))
    np.add.at(sums, cluster_indices, points[is_clustered])
    return float(np.square(points[is_clustered] - (sums / sizes[:, None])[cluster_indices]).sum())


def alarms(anomalous: BoolArray, found: IntArray) -> BoolArray:
    """Flag the records in no cluster or in a mostly anomalous one, which models an operator who
    classifies each cluster once."""
    _, cluster_indices, sizes = np.unique(found, return_inverse=True, return_counts=True)
    return (found < 0) | (2 * np.bincount(cluster_indices, anomalous) > sizes)[cluster_indices]


def detection(anomalous: BoolArray, found: IntArray) -> tuple[float, float]:
    """Return the fractions of anomalous records and of normal records that raise an alarm."""
    has_alarm = alarms(anomalous, found)
    return _compute_true_fraction(has_alarm[anomalous]), _compute_true_fraction(
        has_alarm[~anomalous]
    )


def _compute_true_fraction(flags: BoolArray) -> float:
    return float(flags.mean()) if len(flags) else math.nan
