"""Incremental clustering by nearest neighbors (Fan, Qian and Yao, 2019).

It starts from k-means. Each new point then joins a cluster of its neighbors or creates one; a *key
point*, which lies between two clusters, also relabels its neighbors in the second. Periodically, a
cluster that is no longer cohesive is split by 2-means, and small or stalled clusters become noise.

The paper keeps every point and we keep a window. It merges only a key point's neighbors; we also
merge adjacent clusters that 2-means would not split, so the initial count need not be right.
"""

import math

import numpy as np

from shoal.engines.boundaries import Grouping, compute_group_quantiles, remove_small_groups
from shoal.engines.cohesion import Cohesion
from shoal.engines.kmeans import run_kmeans
from shoal.engines.windowed import Sample, WindowedEngine
from shoal.neighbors.grid_index import (
    NO_ENTRY,
    build_index,
    insert_entry,
    pack_entry,
    unpack_entries,
)
from shoal.neighbors.search import Distances, compute_squared_distance
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.settings.engines import KnnIncrementalOptions
from shoal.settings.model import ModelSettings
from shoal.state import State

_BLOCK_LENGTH = 512  # new points per index rebuild; within a block, every pair is measured
_MIN_STALLED_SIZE = 3  # in multiples of k: a smaller cluster is noise once it stops growing
_OUTLIER_SPACING_RATIO = 3  # to the median spacing of the point's cluster
_LABEL, _COUNT, _DISTANCE_SUM, _SPACING_SUM = range(4)  # the columns of a vote table


class KnnIncremental(WindowedEngine[KnnIncrementalOptions]):
    options_class = KnnIncrementalOptions
    default_k = 10, 10
    default_max_points = 3072, 2048

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self._previous: Grouping | None = None  # of the previous sample, small clusters included

    def cluster_sample(self, sample: Sample, k: int, min_size: int) -> Grouping:
        points, is_known = sample.points, sample.previous_rows >= 0
        # The cap keeps one frequent point from forming a half of a bisection by itself.
        weight = np.minimum(sample.copy_counts, k).astype(np.float64)
        labels, spacing = np.full(len(points), -1), np.zeros(len(points))
        edges = [np.empty((0, 2), np.int64)]
        if self._previous is not None and is_known.any():
            labels[is_known] = self._previous.group[sample.previous_rows[is_known]]
            spacing[is_known] = self._previous.spacing[sample.previous_rows[is_known]]
        else:
            edges.append(self._label_first_points(points, weight, labels, spacing, k))
        while len(new_rows := np.flatnonzero(labels < 0)[:_BLOCK_LENGTH]):
            edges.append(self._label_new_points(points, labels, spacing, new_rows, k))
        [median_spacing] = compute_group_quantiles(labels, spacing, 0.5)
        is_inlier = spacing <= _OUTLIER_SPACING_RATIO * median_spacing[labels]
        cohesion = Cohesion(points, weight, is_inlier, k, self.options.separation)
        labels = cohesion.regroup_labels(
            labels, np.vstack(edges) if self.options.merge else edges[0]
        )
        if self.fitted_seq_range[1] + 1 >= self.options.start_records:
            self._previous = Grouping(labels, spacing)
        group = self._remove_stalled_groups(sample, labels, k)
        return Grouping(remove_small_groups(group, sample.copy_counts, min_size), spacing)

    def _remove_stalled_groups(self, sample: Sample, labels: IntArray, k: int) -> IntArray:
        """Relabel as -1 the small clusters with no point in the newer half of the window."""
        is_growing = np.bincount(labels, sample.seq >= sum(self.fitted_seq_range) // 2) > 0
        min_size = min(_MIN_STALLED_SIZE * k, sample.copy_counts.sum() / 20)
        is_large = np.bincount(labels, sample.copy_counts) >= min_size
        return np.where((is_growing | is_large)[labels], labels, -1)

    def _label_first_points(
        self, points: PointArray, weight: FloatArray, labels: IntArray, spacing: FloatArray, k: int
    ) -> IntArray:
        """Label the first `start_records` points by k-means. Return the cross-cluster edges."""
        first_points = points[: self.options.start_records]
        count, requested_clusters = len(first_points), self.options.start_clusters
        cluster_count = requested_clusters or round(1.5 * math.sqrt(weight[:count].sum()))
        run_count = 10 if requested_clusters else 1
        labels[:count] = run_kmeans(
            first_points, weight[:count], min(cluster_count, count), run_count
        )
        rows, distances = build_index(first_points).find_nearest(first_points, min(k + 1, count))
        spacing[:count] = distances.sum(axis=1, dtype=np.float64) / max(rows.shape[1] - 1, 1)
        return _find_cross_edges(labels, np.arange(count), rows)

    def _label_new_points(
        self, points: PointArray, labels: IntArray, spacing: FloatArray, new_rows: IntArray, k: int
    ) -> IntArray:
        """Label `new_rows` in order. Return the cross-cluster edges."""
        labeled_rows = np.flatnonzero(labels >= 0)
        rows, distances = build_index(points[labeled_rows]).find_nearest(points[new_rows], k)
        entries = _add_block_neighbors(points, new_rows, labeled_rows[rows], distances, k)
        rows, distances = unpack_entries(entries)
        rows = np.where(entries == NO_ENTRY, -1, rows)
        tolerance, key_margin = 1.0 - self.options.tightness, float(self.options.key_margin)
        _apply_rules(points, labels, spacing, new_rows, rows, distances, tolerance, key_margin)
        return _find_cross_edges(labels, new_rows, rows)

    def to_state(self) -> State:
        previous = self._previous
        kept = {"group": previous.group, "spacing": previous.spacing} if previous else None
        return {**super().to_state(), "kept": kept}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        kept = state["kept"]
        self._previous = Grouping(kept["group"], kept["spacing"]) if kept else None


def _find_cross_edges(labels: IntArray, rows: IntArray, neighbors: IntArray) -> IntArray:
    """Return the (row, neighbor) pairs whose labels differ."""
    indices, ranks = np.nonzero((neighbors >= 0) & (labels[neighbors] != labels[rows, None]))
    return np.column_stack([rows[indices], neighbors[indices, ranks]])


@kernel
def _add_block_neighbors(
    points: PointArray, new_rows: IntArray, rows: IntArray, distances: Distances, k: int
) -> IntArray:
    """Return each new point's neighbors as packed entries: the nearest `k` among `rows` (its
    neighbors from before the block) and the earlier points of the block."""
    entries, nearest = np.empty((len(new_rows), k), np.int64), np.empty(k, np.int64)
    for index in range(len(new_rows)):
        nearest[:] = NO_ENTRY
        for rank in range(rows.shape[1]):
            insert_entry(nearest, pack_entry(float(distances[index, rank]), rows[index, rank]))
        point = points[new_rows[index]]
        for row in new_rows[:index]:
            entry = pack_entry(math.sqrt(compute_squared_distance(point, points[row])), row)
            if entry < nearest[k - 1]:
                insert_entry(nearest, entry)
        for rank in range(k):
            entries[index, rank] = nearest[rank]
    return entries


@kernel
def _compute_mean_pair_distance(points: PointArray, rows: IntArray) -> float:
    total = 0.0
    for i in range(len(rows)):
        for j in range(i):
            total += math.sqrt(compute_squared_distance(points[rows[i]], points[rows[j]]))
    return total / max(len(rows) * (len(rows) - 1) // 2, 1)


@kernel
def _count_votes(
    labels: IntArray, spacing: FloatArray, rows: IntArray, distances: Distances, votes: FloatArray
) -> int:
    """Fill one row of `votes` per cluster among the neighbors `rows`, in order of each cluster's
    nearest neighbor. Return the number of clusters."""
    cluster_count = 0
    for rank in range(len(rows)):
        index = 0
        while index < cluster_count and votes[index, _LABEL] != labels[rows[rank]]:
            index += 1
        if index == cluster_count:
            votes[index, _LABEL], votes[index, _COUNT:] = labels[rows[rank]], 0
            cluster_count += 1
        votes[index, _COUNT] += 1
        votes[index, _DISTANCE_SUM] += distances[rank]
        votes[index, _SPACING_SUM] += spacing[rows[rank]]
    return cluster_count


@kernel
def _apply_rules(
    points: PointArray,
    labels: IntArray,
    spacing: FloatArray,
    new_rows: IntArray,
    neighbors: IntArray,
    distances: Distances,
    tolerance: float,
    key_margin: float,
) -> None:
    """Apply the paper's rules to each new point in order: key point, join, or create a cluster."""
    votes, next_label = np.empty((neighbors.shape[1], 4)), labels.max() + 1
    for position, new_row in enumerate(new_rows):
        rows = neighbors[position]
        while rows[-1] < 0:
            rows = rows[:-1]
        first, second, closest = 0, -1, 0  # rows of `votes`: by count, and by mean distance
        total_distance, min_mean = 0.0, np.inf
        for index in range(_count_votes(labels, spacing, rows, distances[position], votes)):
            total_distance += votes[index, _DISTANCE_SUM]
            mean_distance = votes[index, _DISTANCE_SUM] / votes[index, _COUNT]
            if mean_distance < min_mean:
                closest, min_mean = index, mean_distance
            if votes[index, _COUNT] > votes[first, _COUNT]:
                first, second = index, first
            elif index and (second < 0 or votes[index, _COUNT] > votes[second, _COUNT]):
                second = index
        spacing[new_row] = total_distance / len(rows)
        if (
            second >= 0
            and votes[first, _COUNT] - votes[second, _COUNT] <= key_margin * len(rows)
            and votes[first, _DISTANCE_SUM] <= tolerance * votes[first, _SPACING_SUM]
            and votes[second, _DISTANCE_SUM] <= tolerance * votes[second, _SPACING_SUM]
        ):
            labels[new_row] = votes[first, _LABEL]
            for row in rows:
                if labels[row] == votes[second, _LABEL]:
                    labels[row] = labels[new_row]
        elif min_mean <= tolerance * _compute_mean_pair_distance(points, rows):
            labels[new_row] = votes[closest, _LABEL]
        else:
            labels[new_row], next_label = next_label, next_label + 1
