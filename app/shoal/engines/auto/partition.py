"""Partitions a sample into groups: basins, their hierarchy, a selection, and a refinement."""

import numpy as np

from shoal.engines.auto.affinity import (
    AffinityGraph,
    find_basins,
    propagate_labels,
    renumber_groups,
)
from shoal.engines.auto.constants import Constants
from shoal.engines.auto.evidence import compute_hysteresis, select_clusters
from shoal.engines.auto.hierarchy import build_hierarchy
from shoal.engines.auto.sample import Sample
from shoal.numeric.arrays import IntArray
from shoal.numeric.logarithm import compute_log

_EVIDENCE_PER_DETAIL = 0.75


def partition_sample(
    graph: AffinityGraph,
    sample: Sample,
    spacing_rank: int,
    previous_seq: int,
    window_length: int,
    detail: float,
    constants: Constants,
) -> IntArray:
    """Return a group for each point, numbered from 0. `previous_seq` is the newest record of the
    refit that gave the points their current clusters."""
    is_repeated = sample.copy_counts > spacing_rank
    basins = find_basins(graph, np.where(sample.is_settled, sample.clusters, -1), is_repeated)
    leaf_count = renumber_groups(basins)
    nodes, children = build_hierarchy(
        graph, sample, basins, leaf_count, constants.valley_penalty, constants.boundary_discount
    )
    # While the window fills, each refit has more evidence than the last, and owes it little.
    fill = min(max(previous_seq / window_length, 0.0), 1.0)
    trust = float(np.prod([fill] * 8))
    hysteresis = compute_hysteresis(
        nodes,
        children,
        window_length,
        constants.rare_share * window_length,
        constants.boundary_bonus * fill,
        constants.merge_resistance * trust,
        constants.split_resistance * trust,
        constants.split_resistance * 3 / 8 * (previous_seq > 2 * constants.min_sample_size),
    )
    weights = np.array(constants.evidence)
    weights[0] += _EVIDENCE_PER_DETAIL * detail
    max_contrast = compute_log(2 * constants.background_ratio)
    groups = select_clusters(nodes, children, weights, hysteresis, max_contrast)[basins]
    renumber_groups(groups)
    # Repeated votes would erode a small cluster beside a large one, so a settled point votes once.
    is_fixed = is_repeated | (sample.is_settled & (sample.seq <= previous_seq))
    propagate_labels(graph, groups, is_fixed)
    renumber_groups(groups)
    return groups
