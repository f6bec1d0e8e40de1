"""Offline clustering of a snapshot's weighted summaries, with scikit-learn and kmedoids.

Several of the methods accept no weights, so all of them are fitted on one systematic sample of the
summaries, drawn in proportion to weight. Each summary gets the label of its nearest sample point.
"""

from typing import Any

import numpy as np

from shoal.errors import ShoalError
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.queries.snapshot import Snapshot

METHODS = ("kmeans", "dbscan", "agglomerative", "gmm", "kmedoids")
_SAMPLE_SIZE = 2000
_MAX_DIMS = 16
_DBSCAN_MIN_SAMPLES = 10
_DBSCAN_RADIUS_FACTOR = 1.5  # times the 90th percentile of the distance to the 5th nearest summary
_MIN_COVERED_SHARE = 0.05


def recluster_snapshot(
    snapshot: Snapshot, method: str, cluster_count: int | None
) -> list[dict[str, Any]]:
    """Return the macro clusters, heaviest first.

    `cluster_count` defaults to the number of live clusters. DBSCAN ignores it.
    """
    if method not in METHODS:
        raise ShoalError(f"there is no method {method!r}; choose one of {', '.join(METHODS)}")
    coordinates, weights, ids = snapshot.summaries
    if not len(ids):
        return []
    points = snapshot.lift_coordinates(coordinates, ids)
    scaled_points = snapshot.projection.scale_points(points)
    cluster_count = cluster_count or max(len(snapshot.state["ids"]), 1)
    try:
        labels = _label_summaries(scaled_points, weights, method, cluster_count)
    except ImportError as error:
        extra = "kmedoids" if method == "kmedoids" else "analysis"
        raise ShoalError(f"--macro needs {error.name}: pip install 'shoal[{extra}]'") from None
    masks = [labels == label for label in np.unique(labels[labels >= 0])]
    masks.sort(key=lambda mask: -weights[mask].sum())
    return [
        {"id": index, "share": float(weights[mask].sum() / weights.sum())}
        | _describe_group(snapshot, points[mask], weights[mask], ids[mask])
        for index, mask in enumerate(masks)
    ]


def _label_summaries(
    points: FloatArray, weights: FloatArray, method: str, cluster_count: int
) -> IntArray:
    from sklearn.decomposition import PCA
    from sklearn.metrics import pairwise_distances_argmin

    if min(points.shape) > _MAX_DIMS:
        points = PCA(_MAX_DIMS, random_state=0).fit_transform(points)
    cumulative_weights = (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE * weights.sum()
    sample = points[np.searchsorted(np.cumsum(weights), cumulative_weights)]
    distinct_points = np.unique(sample, axis=0)
    if len(distinct_points) == 1:
        return np.zeros(len(points), np.int64)
    cluster_count = min(cluster_count, len(distinct_points))
    sample_labels = np.asarray(_cluster_sample(method, sample, distinct_points, cluster_count))
    return np.asarray(sample_labels[pairwise_distances_argmin(points, sample)], np.int64)


def _cluster_sample(
    method: str, sample: FloatArray, distinct_points: FloatArray, cluster_count: int
) -> Any:
    """Return an array with the label of each row of `sample`."""
    from sklearn import cluster, metrics, mixture, neighbors

    if method == "kmedoids":
        import kmedoids

        distances = metrics.pairwise_distances(sample)
        return kmedoids.fasterpam(distances, cluster_count, random_state=0, n_cpu=1).labels
    if method == "dbscan":
        # Neighbors are counted among distinct points, so the radius spans the gaps between cells.
        index = neighbors.NearestNeighbors(n_neighbors=min(5, len(distinct_points)))
        distances = index.fit(distinct_points).kneighbors(sample)[0][:, -1]
        radius = _DBSCAN_RADIUS_FACTOR * np.quantile(distances, 0.9)
        return cluster.DBSCAN(radius, min_samples=_DBSCAN_MIN_SAMPLES).fit_predict(sample)
    estimators = {
        "kmeans": cluster.KMeans(cluster_count, n_init=4, random_state=0),
        "agglomerative": cluster.AgglomerativeClustering(cluster_count),
        "gmm": mixture.GaussianMixture(cluster_count, reg_covar=1e-3, random_state=0),
    }
    return estimators[method].fit_predict(sample)


def _describe_group(
    snapshot: Snapshot, points: FloatArray, weights: FloatArray, ids: IntArray
) -> dict[str, Any]:
    mean = np.average(points, axis=0, weights=weights)
    deviation = np.sqrt(np.average(np.square(points - mean), axis=0, weights=weights))
    unique_ids, id_indices = np.unique(ids, return_inverse=True)
    shares = np.bincount(id_indices, weights) / weights.sum()
    order = np.argsort(-shares, kind="stable")
    covered_ids = unique_ids[order[shares[order] >= _MIN_COVERED_SHARE]]
    return {
        "size": round(weights.sum()),
        "centre": snapshot.layout.describe_center(mean),
        "spread": snapshot.layout.describe_spread(deviation),
        "radius": snapshot.layout.compute_radius(deviation),
        "covers": covered_ids[covered_ids >= 0].tolist(),
    }
