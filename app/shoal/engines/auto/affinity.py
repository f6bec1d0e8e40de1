"""The weighted neighbor graph of a sample, with each point's local density."""

from typing import NamedTuple

import numpy as np

from shoal.neighbors.search import Distances
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, kernel
from shoal.numeric.logarithm import compute_log

_MIN_DISTANCE = 1e-20
_MIN_BASIN_AFFINITY = 0.02


class AffinityGraph(NamedTuple):
    """One row per distinct point; its edges are in order of length."""

    neighbors: IntArray
    distances: Distances
    affinities: FloatArray  # from 0 to 1
    levels: FloatArray  # the smoothed mean log edge length: lower where points are denser
    inverse_dimensions: FloatArray  # the maximum-likelihood estimate of 1 / intrinsic dimension


@kernel
def build_affinity_graph(
    neighbors: IntArray,
    distances: Distances,
    spacing_rank: int,
    edge_range: float,
    max_length: float = np.inf,
) -> AffinityGraph:
    """Weight each edge by the neighbors that its ends share, by its rank, and by its length
    relative to the distance to neighbor number `spacing_rank`. The last factor detaches a small
    cluster whose longer edges all end in one far cluster. An edge of over `max_length` ranges
    connects nothing."""
    point_count, k = neighbors.shape
    affinities, raw_levels = np.zeros((point_count, k)), np.empty(point_count)
    inverse_dimensions, marks = np.empty(point_count), np.full(point_count, -1)
    spacing_index = min(spacing_rank, k) - 1
    for row in range(point_count):
        marks[row], log_sum, log_length, edge_count = row, 0.0, 0.0, 0
        for rank in range(k):
            marks[neighbors[row, rank]] = row
        for rank in range(k):
            other, distance = neighbors[row, rank], distances[row, rank] + _MIN_DISTANCE
            own_spacing = distances[row, spacing_index] + _MIN_DISTANCE
            if distance <= max_length * edge_range * own_spacing:
                log_length = compute_log(distance)
                log_sum, edge_count = log_sum + log_length, edge_count + 1
            spacing = min(own_spacing, 2 * distances[other, spacing_index] + _MIN_DISTANCE)
            length, shared_count = distance / (edge_range * spacing), 1
            if length <= max_length:
                for other_rank in range(k):
                    shared_count += marks[neighbors[other, other_rank]] == row
                overlap = shared_count / (k + 1)
                decay = (1 - rank / (1.5 * k)) / (1 + length * length * length * length)
                affinities[row, rank] = overlap * overlap * decay
        raw_levels[row] = log_sum / max(edge_count, 1)
        inverse_dimensions[row] = log_length - raw_levels[row]
    levels = np.empty(point_count)
    for row in range(point_count):
        level_sum, weight_sum = raw_levels[row], 1.0
        for rank in range(k):
            level_sum += affinities[row, rank] * raw_levels[neighbors[row, rank]]
            weight_sum += affinities[row, rank]
        levels[row] = level_sum / weight_sum
    return AffinityGraph(neighbors, distances, affinities, levels, inverse_dimensions)


@kernel
def find_basins(graph: AffinityGraph, clusters: IntArray, is_repeated: BoolArray) -> IntArray:
    """Return an initial group for each point: it follows the stronger of its two shortest edges
    that lead to a denser point, within its cluster if `clusters` gives one. A point with
    `is_repeated` set follows none."""
    parents, levels = np.arange(len(graph.levels)), graph.levels
    for row in range(len(parents)):
        best_affinity = _MIN_BASIN_AFFINITY
        for rank in range(0 if is_repeated[row] else min(2, graph.neighbors.shape[1])):
            other = graph.neighbors[row, rank]
            is_denser = levels[other] < levels[row] or (
                levels[other] == levels[row] and other < row
            )
            is_allowed = clusters[row] < 0 or clusters[row] == clusters[other]
            if is_denser and is_allowed and graph.affinities[row, rank] > best_affinity:
                parents[row], best_affinity = other, graph.affinities[row, rank]
    for row in range(len(parents)):
        while parents[parents[row]] != parents[row]:
            parents[row] = parents[parents[row]]
    return parents


@kernel
def propagate_labels(graph: AffinityGraph, groups: IntArray, is_fixed: BoolArray) -> None:
    """Move each point without `is_fixed`, in two sweeps, to the group with most affinity."""
    votes = np.zeros(len(groups))
    for _ in range(2):
        for row in range(len(groups)):
            best_votes = 0.0
            for rank in range(0 if is_fixed[row] else graph.neighbors.shape[1]):
                group = groups[graph.neighbors[row, rank]]
                votes[group] += graph.affinities[row, rank]
                if votes[group] > best_votes:
                    groups[row], best_votes = group, votes[group]
            for other in graph.neighbors[row]:
                votes[groups[other]] = 0


@kernel
def renumber_groups(groups: IntArray) -> int:
    """Number non-negative `groups` from 0 in order of appearance, and return their count."""
    numbers, group_count = np.full(groups.max() + 1, -1), 0
    for row in range(len(groups)):
        if numbers[groups[row]] < 0:
            numbers[groups[row]] = group_count
            group_count += 1
        groups[row] = numbers[groups[row]]
    return group_count
