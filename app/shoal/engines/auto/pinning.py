"""Keeps the first records of a new subject in one group, until its boundary has enough evidence."""

import numpy as np

from shoal.engines.auto.affinity import AffinityGraph, propagate_labels, renumber_groups
from shoal.engines.base import PinnedGroups
from shoal.numeric.arrays import IntArray


def apply_pins(graph: AffinityGraph, seq: IntArray, groups: IntArray, pins: PinnedGroups) -> None:
    """Change `groups` so that each pinned set of records is the majority of a group. `seq` holds
    the record of each point."""
    is_free, is_pinned = np.zeros((2, len(seq)), bool)
    for keys in pins.clusters:
        is_member = np.isin(seq, keys)
        if not is_member.any():
            continue
        is_pinned |= is_member
        main_group = np.bincount(groups[is_member]).argmax()
        if np.count_nonzero(groups == main_group) >= 2 * np.count_nonzero(is_member):
            groups[is_member] = groups.max() + 1
            is_free |= seq >= keys[0]
    if is_free.any():
        renumber_groups(groups)
        propagate_labels(graph, groups, is_pinned | ~is_free)
    if len(pins.founders):
        groups[np.isin(seq, pins.founders)] = groups.max() + 1
    if is_free.any() or len(pins.founders):
        renumber_groups(groups)
