"""Labels records by a vote of the nearest cluster members."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shoal.neighbors.grid_index import GridIndex, build_index
from shoal.neighbors.search import Distances, FlatIndex
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel


@dataclass(frozen=True)
class Members:
    rows: IntArray  # among the engine's representatives
    points: PointArray
    groups: IntArray
    reaches: FloatArray  # the distance from the member at which a record scores 0.5

    @cached_property
    def _index(self) -> GridIndex | FlatIndex:
        return build_index(self.points)

    def label_points(self, points: PointArray, vote_count: int) -> tuple[IntArray, FloatArray]:
        """Return each point's nearest member in the group that wins the vote, and its score."""
        if not len(self.rows):
            return np.full(len(points), -1), np.ones(len(points))
        neighbors, distances = self._index.find_nearest(points, vote_count)
        winners, scores = _count_votes(neighbors, distances, self.groups, self.reaches)
        return self.rows[winners], scores


@kernel
def _count_votes(
    neighbors: IntArray, distances: Distances, groups: IntArray, reaches: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Weight each vote by the inverse square of its distance."""
    winners, scores = np.empty(len(neighbors), np.int64), np.empty(len(neighbors))
    for query in range(len(neighbors)):
        best_rank, best_votes = 0, 0.0
        for rank in range(neighbors.shape[1]):
            votes = 0.0
            for voter in range(rank, neighbors.shape[1]):
                if groups[neighbors[query, voter]] == groups[neighbors[query, rank]]:
                    ratio = (distances[query, 0] + 1e-30) / (distances[query, voter] + 1e-30)
                    votes += ratio * ratio
            if votes > best_votes:
                best_rank, best_votes = rank, votes
        winners[query], distance = neighbors[query, best_rank], distances[query, best_rank]
        scores[query] = distance / (distance + reaches[winners[query]] + 1e-30)
    return winners, scores
