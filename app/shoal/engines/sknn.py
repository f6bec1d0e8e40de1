"""Shared strict nearest neighbors (Chen, Sun and Xu).

Two points are strict neighbors when each lists the other. Their similarity is the number of strict
neighbors that they share, and a point's density is the sum of its similarities. Sparse points are
noise, and dense ones are representatives. Clusters are the connected components of representatives
after weak edges are dropped, and each remaining point joins the nearest representative.

The paper gives no thresholds, so unset ones are quantiles of the window's own values.
"""

import numpy as np

from shoal.engines.boundaries import find_nearest_selected, remove_small_groups
from shoal.engines.components import find_components
from shoal.engines.neighborhoods import GraphEngine, NeighborLists
from shoal.engines.windowed import Sample
from shoal.numeric.arrays import AnyArray, BoolArray, IntArray, kernel
from shoal.settings.engines import SknnOptions

_WEAK_EDGE_QUANTILE = 0.25
_NOISE_QUANTILE = 0.07
_BORDER_QUANTILE = 0.2


class Sknn(GraphEngine[SknnOptions]):
    options_class = SknnOptions
    default_k = 30, 15

    def find_groups(self, sample: Sample, lists: NeighborLists, min_size: int) -> IntArray:
        point_count, options = len(lists.rows), self.options
        strict_rows, strict_counts = _find_strict_neighbors(lists.rows, lists.lengths)
        edges = _compute_similarities(strict_rows, strict_counts, lists.lengths)
        sources, targets, similarity = edges.T
        density = np.bincount(sources, similarity, point_count)
        density += np.bincount(targets, similarity, point_count)
        is_kept = _meets_threshold(density, options.noise_density, _NOISE_QUANTILE)
        is_dense = _meets_threshold(density, options.representative_density, _BORDER_QUANTILE)
        is_strong = _meets_threshold(similarity, options.min_shared, _WEAK_EDGE_QUANTILE)
        is_kept &= lists.lengths > 0
        group = find_components(edges[is_strong], is_kept & is_dense)
        group = remove_small_groups(group, sample.copy_counts, min_size)
        if (group < 0).all():
            return group
        return np.where(is_kept, group[find_nearest_selected(sample.points, group >= 0)[0]], -1)


def _meets_threshold(
    values: AnyArray, threshold: float | None, default_quantile: float
) -> BoolArray:
    """Compare `values` with `threshold` or, if that is None, with their `default_quantile`."""
    if threshold is None:
        threshold = (
            float(np.quantile(values, default_quantile, method="lower")) if len(values) else 0
        )
    return values >= threshold


@kernel
def _find_strict_neighbors(rows: IntArray, lengths: IntArray) -> tuple[IntArray, IntArray]:
    """Return each point's strict neighbors, and their count."""
    strict_rows, strict_counts = np.empty_like(rows), np.zeros(len(rows), np.int64)
    for point in range(len(rows)):
        for rank in range(lengths[point]):
            neighbor, match_count = rows[point, rank], 0
            if neighbor < point:
                for reverse_rank in range(lengths[neighbor]):
                    match_count += rows[neighbor, reverse_rank] == point
            if match_count:
                strict_rows[point, strict_counts[point]] = neighbor
                strict_rows[neighbor, strict_counts[neighbor]] = point
                strict_counts[point] += 1
                strict_counts[neighbor] += 1
    return strict_rows, strict_counts


@kernel
def _compute_similarities(
    strict_rows: IntArray, strict_counts: IntArray, lengths: IntArray
) -> IntArray:
    """Return (point, neighbor, similarity) for each pair of strict neighbors. The similarity of
    truncated lists is scaled up to a length of k."""
    point_count, k = strict_rows.shape
    edges, edge_count = np.empty((point_count * k // 2, 3), np.int64), 0
    marked_by = np.full(point_count, -1)
    for point in range(point_count):
        for rank in range(strict_counts[point]):
            marked_by[strict_rows[point, rank]] = point
        for rank in range(strict_counts[point]):
            neighbor, shared_count = strict_rows[point, rank], 0
            if neighbor < point:
                for neighbor_rank in range(strict_counts[neighbor]):
                    shared_count += marked_by[strict_rows[neighbor, neighbor_rank]] == point
                edges[edge_count, 0], edges[edge_count, 1] = point, neighbor
                edges[edge_count, 2] = shared_count * k // max(lengths[point], lengths[neighbor])
                edge_count += 1
    return edges[:edge_count]
