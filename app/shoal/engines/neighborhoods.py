"""The base class of the two engines that count shared neighbors in a sample's neighbor graph."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from shoal.engines.base import EMBEDDING_DIMS
from shoal.engines.boundaries import Grouping, compute_group_quantiles, find_nearest_selected
from shoal.engines.components import cut_bridges
from shoal.engines.windowed import Sample, WindowedEngine
from shoal.neighbors.graph import NeighborGraph
from shoal.neighbors.grid_index import MAX_GRID_DIMS, GridIndex
from shoal.neighbors.search import Distances
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.disjoint_sets import find_root, merge_sets
from shoal.settings.engines import WindowedOptions
from shoal.settings.model import ModelSettings

_CUTOFF_FRACTION = 0.25  # of the sample's RMS radius; see `_truncate_lists`
_MAX_FRAGMENT_SIZE = 3  # in multiples of k
_FRAGMENT_SIZE_RATIO = 5  # a fragment is adjacent to a group this many times larger
# The ratio of a list's mean distance to its last is 1/2 along a line, and 2/3 in a plane.
_MAX_LINEAR_RATIO = 0.56
_MAX_LINEAR_GAP = 2.2  # in median spacings; random sampling rarely leaves a wider gap in a line
_MAX_GAP = 1.25  # the same, for a gap across the full width of a wider shape
_SPARSE_SPACING_RATIO = 1.15  # to the sample's median spacing


class NeighborLists(NamedTuple):
    """Each point's neighbors, nearest first."""

    rows: IntArray  # (n, k)
    lengths: IntArray  # k, except among repeated points
    spacing: FloatArray

    @property
    def k(self) -> int:
        return int(self.rows.shape[1])


class GraphEngine[OptionsT: WindowedOptions](WindowedEngine[OptionsT]):
    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self._graph: NeighborGraph | None = None

    @abstractmethod
    def find_groups(self, sample: Sample, lists: NeighborLists, min_size: int) -> IntArray:
        """Return each point's group, identified by one of its rows, or -1. Each group but the
        largest has at least `min_size` records."""

    def cluster_sample(self, sample: Sample, k: int, min_size: int) -> Grouping:
        points = sample.points
        if len(points) == 1:
            return Grouping(np.zeros(1, np.int64), np.zeros(1))
        rows, distances = self._find_neighbors(sample, min(k, len(points) - 1))
        lists = NeighborLists(
            rows, *_truncate_lists(points, sample.copy_counts, rows, distances, k)
        )
        group = self.find_groups(sample, lists, min_size)
        if self.options.fence and self.dims < EMBEDDING_DIMS and (group >= 0).any():
            is_linear = np.mean(lists.spacing < _MAX_LINEAR_RATIO * distances[:, -1]) > 0.5
            group = _merge_contiguous_groups(points, lists, group, bool(is_linear))
            group = _remove_fragments(points, lists, group)
            if self.dims <= MAX_GRID_DIMS:
                group = cut_bridges(points, rows, distances, group)
        return Grouping(group, lists.spacing)

    def _find_neighbors(self, sample: Sample, k: int) -> tuple[IntArray, Distances]:
        if self.dims <= MAX_GRID_DIMS:  # a new search is faster here than repairing the graph
            rows, distances = GridIndex(sample.points).find_nearest(sample.points, k + 1)
            return np.ascontiguousarray(rows[:, 1:]), np.ascontiguousarray(distances[:, 1:])
        if self._graph is None or self._graph.k != k:
            self._graph = NeighborGraph(k)
        return self._graph.update(sample.points, sample.seq)


def _remove_fragments(points: PointArray, lists: NeighborLists, group: IntArray) -> IntArray:
    """Relabel as -1 each small group with a neighbor in or near a much larger group. The fences
    then assign its points to that group, or leave them as noise."""
    group_size = np.where(group >= 0, np.bincount(group + 1)[group + 1], 0)
    is_small = (group_size > 0) & (group_size < _MAX_FRAGMENT_SIZE * lists.k)
    candidates = np.flatnonzero(is_small & (lists.lengths == lists.k))
    if not len(candidates):
        return group
    nearest_group_size = group_size[find_nearest_selected(points, group >= 0)[0]]
    size_limit = _FRAGMENT_SIZE_RATIO * group_size[candidates, None]
    is_adjacent = (nearest_group_size[lists.rows[candidates]] > size_limit).any(axis=1)
    return np.where(np.isin(group, group[candidates[is_adjacent]]), -1, group)


def _merge_contiguous_groups(
    points: PointArray, lists: NeighborLists, group: IntArray, is_linear: bool
) -> IntArray:
    """Merge groups with no density gap between them. Thresholds that suit most of the window split
    its sparser clusters at random, and any cluster if the points lie along a line (`is_linear`)."""
    [median_spacing] = compute_group_quantiles(group[group >= 0], lists.spacing[group >= 0], 0.5)
    min_spacing = 0 if is_linear else _SPARSE_SPACING_RATIO * np.median(lists.spacing)
    is_sparse = median_spacing > min_spacing
    if not is_linear and is_sparse.sum() < 2:
        return group
    nearest_group = group[find_nearest_selected(points, group >= 0)[0]]
    neighbor_group = nearest_group[lists.rows]
    is_listed = np.arange(lists.k) < lists.lengths[:, None]
    rows, ranks = np.nonzero(is_listed & (neighbor_group != nearest_group[:, None]))
    sources, targets = nearest_group[rows], neighbor_group[rows, ranks]
    gaps = np.maximum(lists.spacing[rows], lists.spacing[lists.rows[rows, ranks]])
    is_narrow = gaps <= _MAX_GAP * np.minimum(median_spacing[sources], median_spacing[targets])
    edges = np.flatnonzero(is_linear | (is_narrow & is_sparse[sources] & is_sparse[targets]))
    edges = edges[np.argsort(gaps[edges], kind="stable")]
    roots = _merge_across_narrow_gaps(sources[edges], targets[edges], gaps[edges], median_spacing)
    return np.where((group >= 0) | (is_linear & is_listed[:, -1]), roots[nearest_group], -1)


@kernel
def _merge_across_narrow_gaps(
    sources: IntArray, targets: IntArray, gaps: FloatArray, median_spacing: FloatArray
) -> IntArray:
    parent = np.arange(len(median_spacing))
    for edge in range(len(gaps)):
        a, b = find_root(parent, sources[edge]), find_root(parent, targets[edge])
        if gaps[edge] <= _MAX_LINEAR_GAP * max(median_spacing[a], median_spacing[b]):
            median_spacing[merge_sets(parent, a, b)] = min(median_spacing[a], median_spacing[b])
    for group in range(len(parent)):
        parent[group] = find_root(parent, group)
    return parent


@kernel
def _compute_rms_radius(points: PointArray) -> float:
    mean, total = np.zeros(points.shape[1]), 0.0
    for row in range(len(points)):
        for column in range(len(mean)):
            mean[column] += points[row, column] / len(points)
    for row in range(len(points)):
        for column in range(len(mean)):
            total += (points[row, column] - mean[column]) ** 2
    return math.sqrt(total / len(points))


@kernel
def _truncate_lists(
    points: PointArray, copy_counts: IntArray, rows: IntArray, distances: Distances, k: int
) -> tuple[IntArray, FloatArray]:
    """Return each list's length and mean distance. A list that holds `k` records, counting copies,
    ends at a cutoff distance; otherwise clusters of a few repeated values would list each other."""
    cutoff = _CUTOFF_FRACTION * _compute_rms_radius(points)
    lengths, spacing = np.zeros(len(rows), np.int64), np.zeros(len(rows))
    for row in range(len(rows)):
        record_count, length, total = copy_counts[row] - 1, 0, 0.0
        while length < rows.shape[1] and (record_count < k or distances[row, length] <= cutoff):
            record_count += copy_counts[rows[row, length]]
            total += distances[row, length]
            length += 1
        lengths[row], spacing[row] = length, total / max(length, 1)
    return lengths, spacing
