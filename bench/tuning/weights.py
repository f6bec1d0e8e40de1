"""Fits the evidence weights to hierarchies that the engine built while it ran.

The selection is replaced by a soft one, whose expected adjusted Rand index has a gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple
from unittest.mock import patch

import numba
import numpy as np

from shoal import Clusterer
from shoal.engines.auto import partition
from shoal.engines.auto.constants import EvidenceWeights
from shoal.engines.auto.evidence import measure_boundaries
from shoal.engines.auto.hierarchy import RECORDS

_POSITIONS = (0.02, 0.1, 0.4, 0.65, 0.9)  # in the stream, of the refits that are recorded
_TEMPERATURE, _LEARNING_RATE, _RIDGE, _STEP_COUNT = 0.25, 0.25, 1e-4, 150


class Tree(NamedTuple):
    """A hierarchy without its smallest nodes, and pair counts under the true labels."""

    measures: np.ndarray
    children: np.ndarray
    scales: np.ndarray  # what a node's evidence is multiplied by
    true_pairs: np.ndarray  # per node: the pairs of its records that have the same label
    pairs: np.ndarray
    total_true_pairs: float
    chance: float  # the share of all pairs that have the same label; 0 for a single class


def record_trees(points: np.ndarray, labels: np.ndarray, min_seq: int) -> list[Tree]:
    """Run the default engine, and return the hierarchies of a few refits after `min_seq`."""
    refits, build_hierarchy = [], partition.build_hierarchy

    def record_hierarchy(graph, sample, leaves, *arguments):
        hierarchy = build_hierarchy(graph, sample, leaves, *arguments)
        refits.append((sample.seq, sample.copy_counts, leaves.copy(), *hierarchy))
        return hierarchy

    with patch.object(partition, "build_hierarchy", record_hierarchy):
        Clusterer().update(points)
    ends = np.array([refit[0][-1] for refit in refits])
    indices = {int(np.abs(ends - position * len(points)).argmin()) for position in _POSITIONS}
    return [_build_tree(labels, *refits[index]) for index in indices if ends[index] >= min_seq]


def _count_pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1) / 2


def _build_tree(labels, seq, copy_counts, leaves, nodes, children) -> Tree:
    counts, parents = np.zeros((len(nodes), labels.max() + 2)), np.arange(len(nodes))
    np.add.at(counts, (leaves, labels[seq] + 1), copy_counts)
    total_true_pairs = _count_pairs(counts.sum(axis=0)[1:]).sum()
    for node in np.flatnonzero(children[:, 0] >= 0):
        counts[node], parents[children[node]] = counts[children[node]].sum(axis=0), node
    is_leaf = (counts.sum(axis=1) < max(10, copy_counts.sum() / 250)) | (children[:, 0] < 0)
    is_kept = ~is_leaf[parents] | (parents == np.arange(len(nodes)))
    chance = total_true_pairs / _count_pairs(copy_counts.sum())
    return Tree(
        measure_boundaries(nodes, children)[is_kept],
        np.where(is_leaf[:, None], -1, (np.cumsum(is_kept) - 1)[children])[is_kept],
        (np.sqrt(nodes[children, RECORDS].min(axis=1)) * ~is_leaf)[is_kept],
        _count_pairs(counts[is_kept, 1:]).sum(axis=1),
        _count_pairs(counts[is_kept].sum(axis=1)),
        total_true_pairs,
        chance * (chance < 0.95),
    )


@numba.njit
def _select_softly(gains, children, rewards, temperatures):
    """Return each node's probability of being selected, and the gradient of the expected sum of
    the selected `rewards` with respect to `gains`."""
    totals, values, child_rewards = np.zeros((3, len(gains)))
    stops, expected = np.ones(len(gains)), rewards.copy()
    for node in np.flatnonzero(children[:, 0] >= 0):
        large, small = children[node]
        totals[node] = gains[node] + values[large] + values[small]
        child_rewards[node] = expected[large] + expected[small]
        stop = stops[node] = 1 / (1 + np.exp(min(totals[node] / temperatures[node], 40)))
        values[node] = (1 - stop) * totals[node]
        expected[node] = stop * rewards[node] + (1 - stop) * child_rewards[node]
    reached, (upstream, gradient) = np.ones(len(gains)), np.zeros((2, len(gains)))
    for node in np.flatnonzero(children[:, 0] >= 0)[::-1]:
        stop, loss = stops[node], reached[node] * (rewards[node] - child_rewards[node])
        slope = stop * (1 - stop) / temperatures[node]
        gradient[node] = (upstream[node] * totals[node] - loss) * slope
        gradient[node] += upstream[node] * (1 - stop)
        for child in children[node]:
            reached[child], upstream[child] = reached[node] * (1 - stop), gradient[node]
    return reached * stops, gradient


def fit_weights(
    trees: Sequence[Tree], importances: np.ndarray, initial: EvidenceWeights
) -> EvidenceWeights:
    """Maximize the mean adjusted Rand index of `trees`, weighted by `importances`, with Adam."""
    offsets = np.cumsum([0, *(len(tree.scales) for tree in trees)])
    owners = np.repeat(np.arange(len(trees)), np.diff(offsets))
    measures, children, scales, true_pairs, pairs, totals, chances = (
        np.concatenate([np.atleast_1d(part) for part in parts])
        for parts in zip(*trees, strict=True)
    )
    children = np.where(children >= 0, children + offsets[owners, None], -1)
    temperatures = _TEMPERATURE * np.maximum(scales, 1)
    # The measures are strongly correlated, so the steps are taken in whitened coordinates.
    moments = (measures.T * scales**2) @ measures / (scales**2).sum()
    centering = np.eye(len(moments))
    centering[0, 1:] = -moments[0, 1:]
    values, vectors = np.linalg.eigh(centering.T @ moments @ centering)
    basis = centering @ vectors / np.sqrt(values + 0.002)
    measures, position = measures @ basis, np.linalg.solve(basis, initial)
    mean, variance = np.zeros((2, len(position)))
    for step in range(1, _STEP_COUNT + 1):
        gains = scales * (measures @ position)
        selected = _select_softly(gains, children, true_pairs, temperatures)[0]
        common, found = (np.bincount(owners, selected * column) for column in (true_pairs, pairs))
        divisors = (totals + found) / 2 - chances * found + 1e-9
        prices = chances + (common - chances * found) / divisors * (0.5 - chances)
        rewards = (importances / divisors)[owners] * (true_pairs - prices[owners] * pairs)
        gradient = (_select_softly(gains, children, rewards, temperatures)[1] * scales) @ measures
        gradient = gradient / importances.sum() - 2 * _RIDGE * position
        mean += (gradient - mean) / 4
        variance += (gradient**2 - variance) / 10
        rate = _LEARNING_RATE * (1.05 - step / _STEP_COUNT)
        position += rate * mean / (np.sqrt(variance / (1 - 0.9**step)) + 1e-9)
    return EvidenceWeights._make((basis @ position).round(2).tolist())
