"""The boundaries of clusters of window points.

A point's *spacing* is its mean distance to its neighbors. A cluster's *fence* (as in Tukey's
fences) is the largest spacing of a member: high if density falls off gradually, as in a Gaussian,
and low if it is uniform. The papers' own noise tests serve to separate clusters, and would label up
to a fifth of a Gaussian as noise.
"""

from typing import NamedTuple

import numpy as np

from shoal.neighbors.grid_index import build_index
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray

_FENCE_RANGE = 1.25, 6.0  # in median spacings
_MAX_FENCE_SAMPLE_DISTANCE = 3  # in spacings: points this near a cluster determine its fence
_BACKGROUND_SPACING_RATIO = 4  # to the median spacing
_MAX_BACKGROUND_FRACTION = 0.2
_MIN_ADJACENT_FRACTION = 0.02
_MIN_NOISE_RATIO = 1.01  # the minimum `outlier_ratio` outside a cluster, so that it scores as noise
_MIN_FENCE = float(np.finfo(np.float32).tiny)


class Grouping(NamedTuple):
    group: IntArray  # -1 outside any
    spacing: FloatArray


class Boundaries(NamedTuple):
    group: IntArray
    nearest_member: IntArray  # the nearest point that is in a cluster, or -1 if there is none
    fence: FloatArray  # of the cluster of `nearest_member`
    outlier_ratio: FloatArray  # spacing over fence; at most 1 in a cluster


def compute_boundaries(
    points: PointArray, grouping: Grouping, is_frequent: BoolArray, reassign: bool
) -> Boundaries:
    """Compute each group's fence and, if `reassign`, decide membership by the fences.

    A point that `is_frequent` (it has enough copies to be a cluster) and is in no group becomes a
    group by itself, since its copies are each other's neighbors.
    """
    group, spacing = grouping
    fence, outlier_ratio = np.full(len(group), _MIN_FENCE), np.full(len(group), np.inf)
    if (group >= 0).any():
        if reassign:
            group = _remove_background_groups(points, group, spacing)
        nearest_member, distance = find_nearest_selected(points, group >= 0)
        is_near = distance <= _MAX_FENCE_SAMPLE_DISTANCE * spacing
        fence, margin = _compute_fences(group[nearest_member], spacing, is_near)
        outlier_ratio = np.maximum(spacing, distance / margin) / fence
        if reassign:
            group = np.where(outlier_ratio <= 1, group[nearest_member], -1)
    singletons = np.flatnonzero(is_frequent & (group < 0))
    group = group.copy()
    group[singletons] = group.max() + 1 + np.arange(len(singletons))
    fence[singletons], outlier_ratio[singletons] = _MIN_FENCE, 0
    is_member = group >= 0
    nearest_member = find_nearest_selected(points, is_member)[0] if is_member.any() else group
    outlier_ratio = np.where(
        is_member, np.minimum(outlier_ratio, 1), np.maximum(outlier_ratio, _MIN_NOISE_RATIO)
    )
    return Boundaries(group, nearest_member, fence[nearest_member], outlier_ratio)


def _remove_background_groups(points: PointArray, group: IntArray, spacing: FloatArray) -> IntArray:
    """Methods that ignore density also find groups in background noise. Such a group is small,
    much sparser than the others, and adjacent to them."""
    is_member = group >= 0
    member_group, member_spacing = group[is_member], spacing[is_member]
    [median] = compute_group_quantiles(member_group, member_spacing, 0.5)
    sizes = np.bincount(member_group)
    is_sparse = median > _BACKGROUND_SPACING_RATIO * np.median(member_spacing)
    is_sparse &= sizes < _MAX_BACKGROUND_FRACTION * len(group)
    is_candidate = is_sparse[member_group]
    if not is_candidate.any():
        return group
    distance = find_nearest_selected(points[is_member], ~is_candidate)[1]
    adjacent_counts = np.bincount(member_group, distance <= 2 * member_spacing)
    is_background = is_sparse & (adjacent_counts > _MIN_ADJACENT_FRACTION * sizes)
    return np.where(is_background[group], -1, group)


def _compute_fences(
    group: IntArray, spacing: FloatArray, is_counted: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return each point's fence, and the margin around its group, in fences.

    This is Tukey's fence on a logarithmic scale: the upper quartile of the spacing, plus three
    times its distance from the median. It contains about 97% of a Gaussian in two dimensions, and
    more in higher ones. The margin is proportional to the ratio of the fence to the median.
    """
    median, upper_quartile = compute_group_quantiles(
        group[is_counted], spacing[is_counted], 0.5, 0.75
    )
    median = np.maximum(median, _MIN_FENCE)
    ratio = np.clip(np.square(np.square(upper_quartile / median)), *_FENCE_RANGE)
    return (median * ratio)[group], ratio[group] / _FENCE_RANGE[0]


def compute_group_quantiles(
    group: IntArray, values: FloatArray, *quantiles: float
) -> list[FloatArray]:
    """Return each of `quantiles` of the `values` in each group, or 0 for an empty group."""
    order = np.argsort(values)
    sorted_values = np.append(values[order[np.argsort(group[order], kind="stable")]], 0)
    sizes = np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    return [
        sorted_values[np.where(sizes, starts + (sizes * quantile).astype(int), -1)]
        for quantile in quantiles
    ]


def find_nearest_selected(
    points: PointArray, is_selected: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return, for each point, the row of the nearest selected point and the distance to it."""
    nearest, distance = np.arange(len(points)), np.zeros(len(points))
    if not is_selected.all():
        rows, distances = build_index(points[is_selected]).find_nearest(points[~is_selected], 1)
        nearest[~is_selected] = np.flatnonzero(is_selected)[rows[:, 0]]
        distance[~is_selected] = distances[:, 0]
    return nearest, distance


def remove_small_groups(group: IntArray, copy_counts: IntArray, min_size: float) -> IntArray:
    """Relabel as -1 the groups of fewer than `min_size` records, except the largest group."""
    sizes = np.bincount(group + 1, copy_counts, minlength=2)
    return np.where(sizes[group + 1] >= min(min_size, sizes[1:].max()), group, -1)
