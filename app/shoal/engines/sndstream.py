"""Shared-nearest-neighbor density (Gao, Zhang and Zou, 2014).

Two points are linked when they share enough neighbors. A point's density is its number of links
times the number of points that list it, and clusters are the connected components of dense points.
A point whose spacing is well above its cluster's mean is an outlier. The paper tests that during
the traversal; we test afterward and find the components again, which is order-independent.
"""

import numpy as np

from shoal.engines.boundaries import remove_small_groups
from shoal.engines.components import find_components
from shoal.engines.neighborhoods import GraphEngine, NeighborLists
from shoal.engines.windowed import Sample
from shoal.numeric.arrays import IntArray, kernel
from shoal.settings.engines import SndStreamOptions

_PROBE_COUNT = 128


class SndStream(GraphEngine[SndStreamOptions]):
    options_class = SndStreamOptions
    default_k = 20, 10

    def find_groups(self, sample: Sample, lists: NeighborLists, min_size: int) -> IntArray:
        point_count, options = len(lists.rows), self.options
        reverse_rows, starts = _reverse_graph(lists.rows, lists.lengths)
        min_shared = options.min_shared or _estimate_min_shared(lists, reverse_rows, starts)
        all_rows = np.arange(point_count)
        links = _find_links(
            lists.rows, lists.lengths, reverse_rows, starts, all_rows, all_rows, min_shared
        )
        degree = np.bincount(links[:, 0], minlength=point_count)
        degree += np.bincount(links[:, 1], minlength=point_count)
        is_dense = degree * np.diff(starts) > options.density_threshold
        group = find_components(links, is_dense) + 1
        mean_spacing = np.bincount(group, lists.spacing)[group] / np.bincount(group)[group]
        is_inlier = lists.spacing <= options.outlier_ratio * mean_spacing
        group = find_components(links, is_dense & is_inlier)
        return remove_small_groups(group, sample.copy_counts, min_size)


def _estimate_min_shared(lists: NeighborLists, reverse_rows: IntArray, starts: IntArray) -> int:
    """Return the largest value, up to k / 2, that leaves 75% of the points with k / 3 links. In
    higher dimensions, even the closest points share fewer neighbors."""
    point_count = len(lists.rows)
    probes = np.arange(0, point_count, -(-point_count // _PROBE_COUNT))
    row_limits = np.full(len(probes), point_count)
    links = _find_links(lists.rows, lists.lengths, reverse_rows, starts, probes, row_limits, 1)
    for min_shared in range(lists.k // 2, 1, -1):
        degree = np.bincount(links[links[:, 2] >= min_shared, 0], minlength=point_count)[probes]
        if np.mean(degree >= lists.k / 3) >= 0.75:
            return min_shared
    return 1


@kernel
def _reverse_graph(rows: IntArray, lengths: IntArray) -> tuple[IntArray, IntArray]:
    """Return the reversed graph in CSR form: `reverse_rows[starts[p] : starts[p + 1]]` are the
    points that list p, in ascending order."""
    starts = np.zeros(len(rows) + 2, np.int64)
    for row in range(len(rows)):
        for rank in range(lengths[row]):
            starts[rows[row, rank] + 2] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]
    reverse_rows = np.empty(starts[-1], np.int64)
    for row in range(len(rows)):
        for rank in range(lengths[row]):
            reverse_rows[starts[rows[row, rank] + 1]] = row
            starts[rows[row, rank] + 1] += 1
    return reverse_rows, starts[:-1]


@kernel
def _find_links(
    rows: IntArray,
    lengths: IntArray,
    reverse_rows: IntArray,
    starts: IntArray,
    query_rows: IntArray,
    row_limits: IntArray,
    min_shared: int,
) -> IntArray:
    """Return (point, other, shared count) for each of `query_rows` and every other row below its
    entry in `row_limits` with which it shares at least `min_shared` neighbors. The count of
    truncated lists is scaled up to a length of k."""
    point_count, k = rows.shape
    shared_counts, candidates = np.zeros(point_count, np.int64), np.empty(point_count + 1, np.int64)
    links, end = np.empty(3 * k * point_count, np.int64), 0
    for query in range(len(query_rows)):
        point, candidate_count = query_rows[query], 0
        for rank in range(lengths[point]):
            for index in range(starts[rows[point, rank]], starts[rows[point, rank] + 1]):
                other = reverse_rows[index]
                if other >= row_limits[query]:
                    break
                candidates[candidate_count] = other
                candidate_count += shared_counts[other] == 0
                shared_counts[other] += 1
        if end + 3 * candidate_count > len(links):
            links = np.concatenate((links, links))
        for other in candidates[:candidate_count]:
            max_length = max(lengths[point], lengths[other])
            if shared_counts[other] * k >= min_shared * max_length and other != point:
                links[end], links[end + 1] = point, other
                links[end + 2] = shared_counts[other] * k // max_length
                end += 3
            shared_counts[other] = 0
    return links[:end].reshape(-1, 3)
