"""The Cluster Mapping Measure (Kremer et al., 2011), normalized over all points as in MOA.

An error is weighted by connectivity: assigning a point to another class's cluster costs almost
nothing if the point is as close to that class as the class's own points are to each other.
"""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics.cluster import contingency_matrix

from shoal.numeric.arrays import FloatArray, IntArray

_NEIGHBOR_COUNT = 2
_MERGE_THRESHOLD = 0.5
_MISSED_POINT_COST = 1 - math.exp(-1)  # a constant, because clusters have no radius


def cmm(
    points: FloatArray, truth: IntArray, found: IntArray, weights: FloatArray | None = None
) -> float:
    """Return a score from 0 to 1 (no errors). Memory is quadratic in `len(points)`, so pass one
    horizon at a time."""
    if not len(points):
        return math.nan
    weights = np.ones(len(points)) if weights is None else weights
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    classes, connectivity = _merge_classes(distances, truth)
    rows = np.arange(len(points))
    own_connectivity = np.where(classes >= 0, connectivity[rows, classes], 1.0)
    mapped_classes = _map_clusters_to_classes(classes, found)
    cost = np.where(
        (mapped_classes == classes) & (classes >= 0), 0.0, 1 - connectivity[rows, mapped_classes]
    )
    cost = np.where(found < 0, _MISSED_POINT_COST * (classes >= 0), cost)
    return float(1 - np.sum(weights * own_connectivity * cost) / np.sum(weights * own_connectivity))


def _compute_connectivity(distances: FloatArray, classes: IntArray) -> FloatArray:
    """Return each point's connectivity to each class, from 0 to 1. The extra last column is
    zero, for class -1."""
    connectivity = np.zeros((len(classes), classes.max() + 2))
    for code in range(classes.max() + 1):
        members = classes == code
        neighbor_count = min(_NEIGHBOR_COUNT, int(members.sum()))
        nearest = np.partition(distances[:, members], neighbor_count - 1, axis=1)[
            :, :neighbor_count
        ]
        is_finite = np.isfinite(nearest)  # excludes the point itself
        knn_distance = np.where(is_finite, nearest, 0).sum(axis=1) / np.maximum(
            is_finite.sum(axis=1), 1
        )
        threshold = knn_distance[members].mean() + knn_distance[members].std()
        connectivity[:, code] = np.divide(
            threshold, knn_distance, np.ones(len(knn_distance)), where=knn_distance > threshold
        )
    return connectivity


def _merge_classes(distances: FloatArray, truth: IntArray) -> tuple[IntArray, FloatArray]:
    """Merge inseparable classes: those whose mean connectivity to each other exceeds
    `_MERGE_THRESHOLD` in both directions."""
    classes = np.where(truth < 0, -1, np.searchsorted(np.unique(truth[truth >= 0]), truth))
    connectivity = _compute_connectivity(distances, classes)
    class_count = classes.max() + 1
    if class_count < 2:
        return classes, connectivity
    class_connectivity = np.array(
        [connectivity[classes == code, :class_count].mean(axis=0) for code in range(class_count)]
    )
    component_count, components = connected_components(
        np.minimum(class_connectivity, class_connectivity.T) > _MERGE_THRESHOLD
    )
    if component_count == class_count:
        return classes, connectivity
    classes = np.where(classes < 0, -1, components[classes])
    return classes, _compute_connectivity(distances, classes)


def _map_clusters_to_classes(classes: IntArray, found: IntArray) -> IntArray:
    """Return the majority class of each point's cluster, or -1 if that cluster has only noise."""
    table = contingency_matrix(classes, found)
    codes = np.unique(classes)
    table[codes < 0] = 0
    majority_classes = np.where(table.any(axis=0), codes[table.argmax(axis=0)], -1)
    return majority_classes[np.unique(found, return_inverse=True)[1]]
