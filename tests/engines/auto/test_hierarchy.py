"""The hierarchy, against a version that recomputes everything from the points in each round."""

from itertools import permutations

import numpy as np
import pytest

from shoal.engines.auto import hierarchy
from tests.support.auto_engine import build_graph, build_sample
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import generate_random_mixture

LEAF_COUNT, VALLEY_PENALTY = 20, 0.7


def build_inputs(seed):
    points = generate_random_mixture(seed, 3, 120)
    leaves = np.linalg.norm(points[:, None] - points[:LEAF_COUNT], axis=2).argmin(axis=1)
    weights = np.random.default_rng(seed).uniform(1, 3, len(points))
    return build_graph(points), build_sample(points, weights=weights), leaves


def list_node_masks(leaves, children):
    masks = []
    for node, (large, small) in enumerate(children):
        masks.append(leaves == node if large < 0 else masks[large] | masks[small])
    return masks


def select_cut(graph, first, second):
    """Return the mask of the edges between two masks of points, in either direction."""
    return first[:, None] & second[graph.neighbors] | second[:, None] & first[graph.neighbors]


def compute_volume(graph, mask):
    return graph.affinities[mask].sum() + graph.affinities[mask[graph.neighbors]].sum()


def score_link(graph, sample, first, second):
    is_cut = select_cut(graph, first, second)
    if not is_cut.any():
        return -np.inf
    affinities, union = graph.affinities[is_cut], first | second
    edge_levels = (graph.levels[:, None] + graph.levels[graph.neighbors])[is_cut] / 2
    peak = max(graph.levels[first].min(), graph.levels[second].min())
    depth = np.average(edge_levels, weights=affinities) - peak
    dimension = 1 / np.average(graph.inverse_dimensions[union], weights=sample.weights[union])
    small, large = sorted([compute_volume(graph, first), compute_volume(graph, second)])
    penalty = VALLEY_PENALTY * min(dimension, hierarchy.MAX_DENSITY_EXPONENT) * depth
    return np.log(affinities.sum() / small / large**0.25) - penalty


def agglomerate_naively(graph, sample, leaves):
    """Return the mask of every node."""
    masks = [leaves == leaf for leaf in range(LEAF_COUNT)]
    roots = set(range(LEAF_COUNT))
    while True:
        scores = np.full((len(masks), len(masks)), -np.inf)
        for first, second in permutations(roots, 2):
            scores[first, second] = score_link(graph, sample, masks[first], masks[second])
        if scores.max() == -np.inf:
            return masks
        best = scores.argmax(axis=1)
        for first, second in enumerate(best):
            if first < second and best[second] == first and scores[first, second] > -np.inf:
                roots ^= {first, second, len(masks)}
                masks.append(masks[first] | masks[second])


@pytest.mark.parametrize("seed", range(3))
def test_build_hierarchy_has_the_nodes_of_naive_agglomeration(seed):
    graph, sample, leaves = build_inputs(seed)
    _, children = hierarchy.build_hierarchy(graph, sample, leaves, LEAF_COUNT, VALLEY_PENALTY, 1.0)
    expected = agglomerate_naively(graph, sample, leaves)
    assert len(expected) > LEAF_COUNT
    assert set(map(tuple, list_node_masks(leaves, children))) == set(map(tuple, expected))


def test_build_hierarchy_statistics_equal_those_computed_from_the_points():
    graph, sample, leaves = build_inputs(0)
    nodes, children = hierarchy.build_hierarchy(graph, sample, leaves, LEAF_COUNT, 1.0, 1.0)
    masks = list_node_masks(leaves, children)
    for node, mask, (large, small) in zip(nodes, masks, children, strict=True):
        points, weights = sample.points[mask], sample.weights[mask]
        offsets = points - np.average(points, axis=0, weights=weights)
        expected = {
            hierarchy.COUNT: mask.sum(),
            hierarchy.MASS: weights.sum(),
            hierarchy.LEVEL: weights @ graph.levels[mask],
            hierarchy.PEAK: graph.levels[mask].min(),
            hierarchy.SCATTER: weights @ np.square(offsets).sum(axis=1),
            hierarchy.VOLUME: compute_volume(graph, mask),
            hierarchy.OUTER_CUT: graph.affinities[select_cut(graph, mask, ~mask)].sum(),
        }
        if large >= 0:
            is_cut = select_cut(graph, masks[large], masks[small])
            expected[hierarchy.CUT] = graph.affinities[is_cut].sum()
            assert masks[large].sum() >= masks[small].sum()
        assert {column: node[column] for column in expected} == pytest.approx(expected)


def test_build_hierarchy_of_unconnected_blobs_has_one_root_per_blob():
    points, labels = generate_blobs([(0, 0), (100, 0)], 80)
    inputs = build_graph(points), build_sample(points), np.arange(80)
    _, children = hierarchy.build_hierarchy(*inputs, 80, 1.0, 1.0)
    masks = list_node_masks(np.arange(80), children)
    roots = set(range(len(children))) - set(children.flat)
    assert {tuple(masks[root]) for root in roots} == {tuple(labels == 0), tuple(labels == 1)}
