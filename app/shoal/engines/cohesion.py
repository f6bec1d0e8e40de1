"""The split and merge tests of `knn-incremental`."""

from dataclasses import dataclass

import numpy as np

from shoal.engines.boundaries import find_nearest_selected
from shoal.engines.kmeans import bisect_points, refine_bisection
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray

_MERGE_HYSTERESIS = 0.87  # of the split threshold, so that a merge and a split do not alternate
_MIN_SPLIT_WEIGHT = 3  # in multiples of k
_MIN_GAP_SEARCH_SIZE = 8  # in multiples of k


@dataclass(frozen=True)
class Cohesion:
    points: PointArray
    weight: FloatArray
    is_inlier: BoolArray  # the tests ignore outliers, which get the nearest inlier's label
    k: int
    split_separation: float

    def regroup_labels(self, labels: IntArray, edges: IntArray) -> IntArray:
        """Return new labels: merge clusters joined by `edges` (pairs of rows), then split."""
        order = np.argsort(labels, kind="stable")
        distinct_labels, starts = np.unique(labels[order], return_index=True)
        members = dict(enumerate(np.split(order, starts[1:])))
        self._merge_clusters(members, np.searchsorted(distinct_labels, labels[edges]))
        labels, pending, next_label = labels.copy(), list(members.values()), 0
        while pending:
            rows = pending.pop()
            halves = self._find_split(rows)
            if halves is None:
                labels[rows], next_label = next_label, next_label + 1
            else:
                pending += [rows[halves == 0], rows[halves == 1]]
        return labels

    def _merge_clusters(self, members: dict[int, IntArray], pairs: IntArray) -> None:
        """Test `pairs` of clusters in descending order of their edge counts."""
        cluster_count = len(members)
        pair_codes, edge_counts = np.unique(
            pairs.min(1) * cluster_count + pairs.max(1), return_counts=True
        )
        roots, attempts = np.arange(cluster_count), set()
        for code in pair_codes[np.argsort(-edge_counts, kind="stable")]:
            a, b = sorted((roots[code // cluster_count], roots[code % cluster_count]))
            attempt = a, b, len(members[a]), len(members[b])
            if a != b and attempt not in attempts and self._should_merge(members[a], members[b]):
                members[a] = np.concatenate([members[a], members.pop(b)])
                roots[roots == b] = a
            attempts.add(attempt)

    def _should_merge(self, rows_a: IntArray, rows_b: IntArray) -> bool:
        rows_a, rows_b = rows_a[self.is_inlier[rows_a]], rows_b[self.is_inlier[rows_b]]
        rows = np.concatenate([rows_a, rows_b])
        halves = (np.arange(len(rows)) >= len(rows_a)).astype(np.int64)
        halves, separation = refine_bisection(self.points[rows], self.weight[rows], halves)
        if separation >= _MERGE_HYSTERESIS * self._get_split_threshold(rows):
            return False
        return min(len(rows_a), len(rows_b)) < self.k or not self._has_inner_gap(rows, halves)

    def _get_split_threshold(self, rows: IntArray) -> float:
        """Gaps between a few repeated values, such as integers, need twice the separation."""
        is_discrete = len(rows) < min(_MIN_GAP_SEARCH_SIZE * self.k, self.weight[rows].sum() / 2)
        return self.split_separation * (2 if is_discrete else 1)

    def _find_split(self, rows: IntArray) -> IntArray | None:
        """Return the half (0 or 1) of each of `rows`, or None if they are one cluster."""
        is_inlier = self.is_inlier[rows]
        inliers = rows[is_inlier]
        if len(inliers) < 2 or self.weight[inliers].sum() < _MIN_SPLIT_WEIGHT * self.k:
            return None
        halves, separation = bisect_points(self.points[inliers], self.weight[inliers])
        is_cohesive = separation <= self._get_split_threshold(inliers)
        if is_cohesive and not self._has_inner_gap(inliers, halves):
            return None
        nearest_inlier = find_nearest_selected(self.points[rows], is_inlier)[0]
        return halves[np.cumsum(is_inlier)[nearest_inlier] - 1]

    def _has_inner_gap(self, rows: IntArray, halves: IntArray) -> bool:
        """A row of many clusters has the separation of a uniform band, so bisect the larger half
        repeatedly in search of a gap."""
        while halves.min() < halves.max():
            rows = rows[halves == int(2 * halves.sum() > len(halves))]
            if len(rows) < _MIN_GAP_SEARCH_SIZE * self.k:
                break
            halves, separation = bisect_points(self.points[rows], self.weight[rows])
            is_balanced = self.k <= halves.sum() <= len(halves) - self.k
            if separation > self.split_separation and is_balanced:
                return True
        return False
