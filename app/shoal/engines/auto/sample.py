"""Selects the window rows that are clustered, and prepares their points for the neighbor graph."""

from typing import NamedTuple, Self

import numpy as np

from shoal.engines.auto.motion import advance_points
from shoal.engines.auto.rounding import dither_points
from shoal.neighbors.graph import find_newest_copies
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import find_indices, hash_seq, take_or_default
from shoal.window import Window

_OUTLIER_WEIGHT = 0.1  # of a record that the previous refit found to be noise


class Retention(NamedTuple):
    """The sample of the previous refit, and what it measured of each group."""

    seq: int  # of the newest record at that refit
    keys: IntArray  # the ascending seq of the sampled records
    groups: IntArray  # per key; an outlier has the group that it is attached to
    horizons: FloatArray  # the age in records at which a record leaves; infinite without drift
    capacities: FloatArray  # the number of newer members at which a member leaves
    velocities: PointArray  # per record

    @classmethod
    def create_empty(cls, dims: int) -> Self:
        keys, limits = np.empty(0, np.int64), np.empty(0)
        return cls(-1, keys, keys, limits, limits, np.empty((0, dims), np.float32))


class Selection(NamedTuple):
    rows: IntArray  # of the window, ascending
    weights: FloatArray  # window records per selected record
    groups: IntArray  # in the retention, or -1


class Sample(NamedTuple):
    """The distinct points of a selection, moved to the present, ordered by newest copy."""

    points: PointArray
    seq: IntArray
    clusters: IntArray  # the index of the point's current cluster id among all ids, or -1
    weights: FloatArray
    copy_counts: IntArray
    is_settled: BoolArray  # whether its cluster does not drift, and was fitted on a full window


def select_rows(window: Window, retention: Retention, stride: int) -> Selection:
    """Select from the previous sample and the records since, within the horizon and the capacity
    of each one's group. Of these, a hash of `seq` keeps one in `stride`."""
    previous = find_indices(retention.keys, window.seq)
    is_candidate = (previous >= 0) | (window.seq > retention.seq)
    if stride > 1:
        is_candidate &= hash_seq(window.seq) // window.stride % stride == 0
        is_candidate[-1] = True
    groups = take_or_default(retention.groups, previous, -1)
    rows, weights = _trim_groups(
        window.seq, window.cluster, groups, is_candidate, retention.horizons, retention.capacities
    )
    return Selection(rows, np.where(weights > 0, weights, stride) * window.stride, groups[rows])


@kernel
def _trim_groups(
    seq: IntArray,
    ids: IntArray,
    groups: IntArray,
    is_kept: BoolArray,
    horizons: FloatArray,
    capacities: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Complete `groups` by cluster id. Return the kept rows, and the weights of the members."""
    group_by_id = {np.int64(-1): np.int64(-1)}
    for row in range(len(ids)):
        if groups[row] >= 0 and ids[row] >= 0:
            group_by_id[ids[row]] = groups[row]
    sizes, kept_counts = np.zeros(len(horizons)), np.zeros(len(horizons))
    for row in range(len(ids) - 1, -1, -1):
        if groups[row] < 0 and ids[row] in group_by_id:
            groups[row] = group_by_id[ids[row]]
        group = groups[row]
        if group >= 0 and seq[-1] - seq[row] >= horizons[group]:
            is_kept[row] = False
        elif group >= 0 and ids[row] >= 0:
            is_kept[row] &= kept_counts[group] < capacities[group]
            kept_counts[group] += is_kept[row]
            sizes[group] += 1
    rows = np.flatnonzero(is_kept)
    weights = np.zeros(len(rows))
    for index in range(len(rows)):
        row = rows[index]
        if groups[row] >= 0 and ids[row] >= 0:
            weights[index] = sizes[groups[row]] / kept_counts[groups[row]]
    return rows, weights


def collect_sample(
    window: Window, selection: Selection, retention: Retention
) -> tuple[Sample, IntArray]:
    """Return the sample, and the index in it of each selected row."""
    rows, weights, groups = selection
    seq, ids = window.seq[rows], window.cluster[rows]
    points = advance_points(window.points[rows], seq[-1] - seq, groups, retention.velocities)
    points = dither_points(points, seq)
    newest_copies = find_newest_copies(points)
    copy_counts = np.bincount(newest_copies, minlength=len(rows))
    kept, indices = np.flatnonzero(copy_counts), (np.cumsum(copy_counts > 0) - 1)[newest_copies]
    seq, ids = seq[kept], ids[kept]
    # Old outliers accumulate around a thinned or dying cluster, and must not distort its measures.
    weights = weights[kept] * np.where((ids < 0) & (seq <= retention.seq), _OUTLIER_WEIGHT, 1)
    is_stationary = take_or_default(retention.horizons, groups[kept], 0) > window.length
    is_settled = is_stationary & (ids >= 0) & (retention.seq >= window.length)
    clusters = find_indices(np.unique(ids[ids >= 0]), ids)
    return Sample(points[kept], seq, clusters, weights, copy_counts[kept], is_settled), indices
