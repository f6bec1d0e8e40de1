"""Decides which points of a group are members of a cluster, and which are noise."""

from typing import NamedTuple

import numpy as np

from shoal.engines.auto.affinity import AffinityGraph
from shoal.engines.auto.constants import Constants
from shoal.engines.auto.sample import Sample
from shoal.neighbors.grid_index import MAX_GRID_DIMS
from shoal.neighbors.search import Distances, compute_squared_distance
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, PointArray, kernel, sum_by_group
from shoal.numeric.disjoint_sets import find_root, merge_sets
from shoal.numeric.indexing import take_or_default

_MAX_REACH = 12.0  # in median spacings
_MAX_SPACING_SHARE = 0.85  # of the distance between random points, in a concentrated group


class Membership(NamedTuple):
    groups: IntArray  # per point
    members: IntArray  # the same, with -1 for noise
    reaches: FloatArray  # per group: the spacing beyond which a point is an outlier


def find_members(
    graph: AffinityGraph,
    sample: Sample,
    groups: IntArray,
    spacing_rank: int,
    min_size: int,
    constants: Constants,
) -> Membership:
    """Remove the outliers of each group, and the groups that are background or under `min_size`.
    A tight clump among the removed points becomes a group of its own."""
    edges, group_count = (graph.neighbors, graph.distances), int(groups.max()) + 1
    spacings = _measure_spacings(*edges, groups, spacing_rank)
    # A few distinct points give no spacing of their own, so there copies count as neighbors.
    is_sparse = np.bincount(groups)[groups] <= constants.neighbor_count
    copy_counts = np.where(is_sparse, sample.copy_counts, 1)
    spacings[copy_counts > spacing_rank] = 0
    medians, reaches = compute_fences(
        spacings, groups, sample.weights * copy_counts, constants.fence_width
    )
    members = _attach_border_points(*edges, groups, spacings <= reaches[groups], reaches)
    counts = sum_by_group(members, sample.copy_counts.astype(np.float64), group_count)
    weights = sample.weights.clip(1)
    records = weights * sample.copy_counts
    sizes = sum_by_group(members, records, group_count)
    # Size over mean age. A thinned sample spans a share of the time as small as that of the size.
    ages = weights * records * (sample.seq[-1] + 1 - sample.seq)
    rates = sizes * sizes / (sum_by_group(members, ages, group_count) + 1)
    is_cluster = (sizes >= min_size) & (counts >= min(min_size, spacing_rank + 1))
    is_cluster &= ~_find_background(
        *edges,
        groups,
        members,
        medians,
        reaches,
        rates,
        constants.background_ratio,
        sample.points.shape[1] <= MAX_GRID_DIMS,
    )
    # In many dimensions, unrelated records are all about equally far apart. They count as one
    # wide cluster only if there are many of them, and nothing is more concentrated.
    is_diffuse = medians > _MAX_SPACING_SHARE * _measure_typical_distance(sample.points)
    has_contrast = medians[is_cluster].min(initial=np.inf) < medians * 2 / 3
    is_cluster &= ~(is_diffuse & (has_contrast | (sizes <= constants.min_sample_size)))
    members = np.where(take_or_default(is_cluster, members, False), members, -1)
    limits = np.where(members < 0, medians[groups] / constants.background_ratio, -1)
    # Chance clumps are common in few dimensions, so there a clump must be much tighter.
    is_core = is_diffuse[groups] | (spacings <= limits / constants.background_ratio)
    clumps = _find_clumps(*edges, is_core, limits, sample.copy_counts, max(min_size, 2))
    rows = np.flatnonzero(clumps >= 0)
    if not len(rows):
        return Membership(groups, members, reaches)
    _, first_rows, indices = np.unique(clumps[rows], return_index=True, return_inverse=True)
    groups = groups.copy()
    groups[rows] = members[rows] = group_count + indices
    return Membership(groups, members, np.append(reaches, limits[rows[first_rows]]))


@kernel
def _find_clumps(
    neighbors: IntArray,
    distances: Distances,
    is_core: BoolArray,
    limits: FloatArray,
    copy_counts: IntArray,
    min_size: int,
) -> IntArray:
    """Connect each core point to those within the `limits` of both. Return each point's component
    if that has `min_size` records, and otherwise -1. A negative limit excludes a point."""
    roots, sizes = np.arange(len(limits)), np.zeros(len(limits))
    for row in range(len(limits)):
        for rank in range(neighbors.shape[1] if is_core[row] and limits[row] >= 0 else 0):
            if distances[row, rank] <= min(limits[row], limits[neighbors[row, rank]]):
                merge_sets(roots, row, neighbors[row, rank])
    for row in range(len(limits)):
        roots[row] = find_root(roots, row)
        sizes[roots[row]] += copy_counts[row] * (limits[row] >= 0)
    for row in range(len(limits)):
        roots[row] = roots[row] if sizes[roots[row]] >= min_size else -1
    return roots


@kernel
def _measure_typical_distance(points: PointArray) -> float:
    """Return the root-mean-square distance over some pairs of points that are far apart in time."""
    half, total, pair_count = (len(points) + 1) // 2, 0.0, 0
    for row in range(0, len(points) - half, half // 128 + 1):
        total += compute_squared_distance(points[row], points[row + half])
        pair_count += 1
    return float(np.sqrt(total / max(pair_count, 1)))


@kernel
def _measure_spacings(
    neighbors: IntArray, distances: Distances, groups: IntArray, spacing_rank: int
) -> FloatArray:
    """Return each point's distance to neighbor number `spacing_rank` within its own group, or to
    the last one if there are fewer."""
    spacings = np.zeros(len(groups))
    for row in range(len(groups)):
        found_count = 0
        for rank in range(neighbors.shape[1]):
            if found_count < spacing_rank and groups[neighbors[row, rank]] == groups[row]:
                spacings[row] = distances[row, rank]
                found_count += 1
    return spacings


def compute_fences(
    spacings: FloatArray, groups: IntArray, weights: FloatArray, fence_width: float
) -> tuple[FloatArray, FloatArray]:
    """Return each group's median spacing, and Tukey's upper fence on its log spacings. The fence
    adapts to the dimension, since spacings concentrate as that grows."""
    order, totals = np.argsort(spacings, kind="stable"), np.bincount(groups, weights)
    lower, median, upper = _find_quartiles(spacings, order, groups, weights, totals)
    lower = np.maximum(lower, 1e-30)
    # The lower half bounds the upper quartile, which is ruined if over a quarter are outliers.
    reaches = np.minimum(upper, median * np.clip(np.square(np.square(median / lower)), 1.2, 4))
    # Square roots round alike on every processor, so the power is taken in quarters.
    factors = np.sqrt(np.sqrt(np.clip(reaches / lower, 1.05, 8)))
    for _ in range(round(4 * fence_width)):
        reaches *= factors
    return median, np.minimum(reaches, _MAX_REACH * median)


@kernel
def _find_quartiles(
    values: FloatArray, order: IntArray, groups: IntArray, weights: FloatArray, totals: FloatArray
) -> FloatArray:
    quartiles, sums = np.zeros((3, len(totals))), np.zeros(len(totals))
    for row in order:
        for index in range(3):
            if 4 * sums[groups[row]] <= (index + 1) * totals[groups[row]]:
                quartiles[index, groups[row]] = values[row]
        sums[groups[row]] += weights[row]
    return quartiles


@kernel
def _attach_border_points(
    neighbors: IntArray,
    distances: Distances,
    groups: IntArray,
    is_core: BoolArray,
    reaches: FloatArray,
) -> IntArray:
    """Keep the core points, and the points within their group's reach of one."""
    members = np.full(len(groups), -1)
    for row in range(len(groups)):
        is_member = is_core[row]
        for rank in range(0 if is_member else neighbors.shape[1]):
            other, is_near = neighbors[row, rank], distances[row, rank] <= reaches[groups[row]]
            is_member |= is_near and is_core[other] and groups[other] == groups[row]
        if is_member:
            members[row] = groups[row]
    return members


@kernel
def _find_background(
    neighbors: IntArray,
    distances: Distances,
    groups: IntArray,
    members: IntArray,
    spacings: FloatArray,
    reaches: FloatArray,
    rates: FloatArray,
    ratio: float,
    is_planar: bool,
) -> BoolArray:
    """Return which groups are continuous with a group that is `ratio` times as closely spaced and
    as busy, with its outliers, or with its background. In few dimensions (`is_planar`), an edge
    shows that one group lies inside the other, so twice that ratio of spacing is enough."""
    enclosed_rates = np.zeros(len(rates))
    for _ in range(2):
        for row in np.flatnonzero(members >= 0):
            group, spacing = groups[row], spacings[groups[row]]
            for rank in range(neighbors.shape[1]):
                neighbor, distance = neighbors[row, rank], distances[row, rank]
                other, rate = groups[neighbor], 0.0
                if other == group or distance > reaches[group]:
                    continue
                if not 0 < ratio * spacings[other] < spacing:
                    rate = enclosed_rates[other]
                elif distance <= spacing or members[neighbor] < 0:
                    is_embedded = is_planar and distance <= spacing > 2 * ratio * spacings[other]
                    rate = rates[other] + is_embedded * ratio * rates[group]
                if rate > ratio * rates[group]:
                    enclosed_rates[group] = max(enclosed_rates[group], rate)
    return enclosed_rates > 0
