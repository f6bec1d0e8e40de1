"""Boundary measures, hysteresis, and the selection against brute force."""

from itertools import product

import numpy as np
import pytest

from shoal.engines.auto.constants import EvidenceWeights
from shoal.engines.auto.evidence import compute_hysteresis, measure_boundaries, select_clusters
from shoal.engines.auto.hierarchy import RECORDS, build_hierarchy
from tests.support.auto_engine import build_graph, build_sample
from tests.support.blobs import generate_blobs

BLOB = generate_blobs([(0, 0)], 200)[0]
HALVES = (BLOB[:, 0] > 0).astype(np.int64)
SECTORS = (np.arctan2(*BLOB.T) % (2 * np.pi) * 10 / (2 * np.pi)).astype(np.int64)


def build_tree(points, leaves, **overrides):
    sample = build_sample(points, **overrides)
    return build_hierarchy(build_graph(points), sample, leaves, leaves.max() + 1, 1.0, 1.0)


def list_selections(children, gains, node):
    """Return every (total gain, selected nodes) of the subtree at `node`."""
    selections = [(0.0, {node})]
    if children[node, 0] >= 0:
        sides = (list_selections(children, gains, child) for child in children[node])
        for (first_gain, first_nodes), (second_gain, second_nodes) in product(*sides):
            selections.append((gains[node] + first_gain + second_gain, first_nodes | second_nodes))
    return selections


def test_measure_boundaries_is_independent_of_the_unit_of_distance():
    expected = measure_boundaries(*build_tree(BLOB, SECTORS))
    assert expected.any(axis=0).all()
    assert measure_boundaries(*build_tree(BLOB / 64, SECTORS)) == pytest.approx(expected, abs=1e-3)


def test_measure_boundaries_across_a_gap_has_a_smaller_cut_and_a_deeper_saddle():
    trees = (build_tree(BLOB + HALVES[:, None] * [gap, 0], HALVES) for gap in (0, 1))
    joined, separated = (EvidenceWeights(*measure_boundaries(*tree)[-1]) for tree in trees)
    assert separated.cut < joined.cut
    assert separated.saddle > joined.saddle and separated.separation > joined.separation


@pytest.mark.parametrize("seed", range(12))
def test_select_clusters_has_the_highest_gain_of_all_selections(seed):
    rng, (nodes, children) = np.random.default_rng(seed), build_tree(BLOB, SECTORS)
    weights, hysteresis = rng.normal(0, 0.1, len(EvidenceWeights())), rng.normal(0, 2, len(nodes))
    evidence = measure_boundaries(nodes, children) @ weights + hysteresis
    gains = evidence * np.sqrt(nodes[children, RECORDS].min(axis=1))
    _, expected = max(list_selections(children, gains, len(nodes) - 1), key=lambda item: item[0])
    assert set(select_clusters(nodes, children, weights, hysteresis)[:10]) == expected


@pytest.mark.parametrize(
    ("clusters", "expected_sign"),
    [(HALVES, 1), (np.zeros(200, np.int64), -1), (np.full(200, -1), 0)],
    ids=["between clusters", "inside a cluster", "unlabeled"],
)
def test_compute_hysteresis_favors_the_live_clusters(clusters, expected_sign):
    tree = build_tree(BLOB, HALVES, clusters=clusters)
    assert np.sign(compute_hysteresis(*tree, 200, 1.0, 1.0, 1.0, 1.0)[-1]) == expected_sign


def test_compute_hysteresis_inside_a_young_cluster_is_weaker():
    tree = build_tree(BLOB, HALVES, clusters=np.zeros(200, np.int64))
    mature, young = (
        compute_hysteresis(*tree, size, 1.0, 1.0, 1.0, 1.0)[-1] for size in (200, 2000)
    )
    assert mature < 10 * young < 0
