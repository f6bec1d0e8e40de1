"""Matches an engine's groups to existing clusters by the weight that they share."""

from typing import NamedTuple

import numpy as np

from shoal.numeric.arrays import FloatArray, IntArray, kernel


class Matching(NamedTuple):
    """Clusters and groups are zero-based indices here, and -1 means none."""

    group: IntArray  # per representative; -1 if its group is below the minimum size
    group_weight: FloatArray
    main_group: IntArray  # per cluster: the group that holds most of its weight
    shared_weight: FloatArray  # per cluster: its weight in `main_group`
    owner: IntArray  # per group: the heaviest cluster whose `main_group` it is
    parent: IntArray  # per group without an owner: the cluster that gave most of its weight


def match_groups(
    cluster: IntArray, group: IntArray, weight: FloatArray, cluster_count: int, min_size: float
) -> Matching:
    """Compare each representative's `cluster` index before a step with its `group` after it."""
    order = np.argsort(group, kind="stable")
    return Matching(*_match_groups(order, cluster, group, weight, cluster_count, min_size))


@kernel
def _match_groups(
    order: IntArray,
    cluster: IntArray,
    label: IntArray,
    weight: FloatArray,
    cluster_count: int,
    min_size: float,
) -> tuple[IntArray, FloatArray, IntArray, FloatArray, IntArray, IntArray]:
    group = np.full(len(order), -1, np.int64)
    group_weight, parent = np.zeros(len(order)), np.full(len(order), -1, np.int64)
    main_group, shared_weight = np.full(cluster_count, -1, np.int64), np.zeros(cluster_count)
    # The last element of each, index -1, accumulates the representatives in no cluster.
    overlap, cluster_weight = np.zeros(cluster_count + 1), np.zeros(cluster_count + 1)
    for row in order:
        cluster_weight[cluster[row]] += weight[row]
    group_count = start = 0
    while start < len(order):
        end, total = start, 0.0
        while end < len(order) and label[order[end]] == label[order[start]]:
            overlap[cluster[order[end]]] += weight[order[end]]
            total += weight[order[end]]
            end += 1
        # Hysteresis: an existing cluster stays alive down to half of `min_size`.
        is_kept = label[order[start]] >= 0 and (
            total >= min_size or (2 * total >= min_size and 2 * overlap[-1] < total)
        )
        for row in order[start:end]:
            index = cluster[row]
            if is_kept:
                group[row] = group_count
                is_largest = index >= 0 and overlap[index] > shared_weight[index]
                if is_largest and 5 * overlap[index] >= cluster_weight[index]:
                    main_group[index], shared_weight[index] = group_count, overlap[index]
                if index >= 0 and 2 * overlap[index] > total:
                    parent[group_count] = index
            overlap[index] = 0
        group_weight[group_count] = total
        group_count, start = group_count + is_kept, end
    owner = np.full(group_count, -1, np.int64)
    for index in range(cluster_count):
        main = main_group[index]
        if main >= 0 and (owner[main] < 0 or shared_weight[index] > shared_weight[owner[main]]):
            owner[main], parent[main] = index, -1
    return group, group_weight[:group_count], main_group, shared_weight, owner, parent[:group_count]
