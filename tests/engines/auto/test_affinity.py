"""Edge affinities, density levels, basins and label propagation."""

import numpy as np
import pytest

from shoal.engines.auto.affinity import find_basins, propagate_labels, renumber_groups
from tests.support.auto_engine import build_graph
from tests.support.blobs import generate_blobs

POINTS, LABELS = generate_blobs([(0, 0), (60, 0)], 200, spread=[1, 4])
NO_FLAGS, NO_CLUSTERS = np.zeros(200, bool), np.full(200, -1)


def test_affinity_graph_in_other_units_has_equal_affinities_and_shifted_levels():
    graph, scaled = build_graph(POINTS), build_graph(1024 * POINTS)
    assert 0 < graph.affinities.min() < graph.affinities.max() <= 1
    assert scaled.affinities == pytest.approx(graph.affinities)
    assert scaled.levels - graph.levels == pytest.approx(np.log(1024), abs=1e-4)


def test_levels_of_blobs_differ_by_the_log_ratio_of_their_spreads():
    levels = build_graph(POINTS).levels
    difference = levels[LABELS == 1].mean() - levels[LABELS == 0].mean()
    assert difference == pytest.approx(np.log(4), abs=0.3)


@pytest.mark.parametrize("dims", [1, 2, 4])
def test_inverse_dimensions_of_uniform_points_estimate_their_dimension(dims):
    graph = build_graph(np.random.default_rng(0).random((600, dims)))
    assert graph.inverse_dimensions.mean() == pytest.approx(1 / dims, rel=0.2)


def test_affinity_of_edges_from_a_small_cluster_to_a_distant_one_is_negligible():
    graph = build_graph(generate_blobs([(0, 0)], 56)[0] + 100 * (np.arange(56) < 6)[:, None])
    affinities, is_inside = graph.affinities[:6], graph.neighbors[:6] < 6
    assert affinities[~is_inside].max() < 0.001 * affinities[is_inside].min()


def test_find_basins_returns_roots_that_are_denser_and_in_the_same_blob():
    graph = build_graph(POINTS)
    roots = find_basins(graph, NO_CLUSTERS, NO_FLAGS)
    assert len(set(roots)) < 100
    assert (roots[roots] == roots).all() and (LABELS[roots] == LABELS).all()
    assert (graph.levels[roots] <= graph.levels).all()


def test_find_basins_with_clusters_or_repeated_points_does_not_cross_or_move_them():
    clusters, is_repeated = np.arange(200) % 2, np.arange(200) < 20
    roots = find_basins(build_graph(POINTS), clusters, is_repeated)
    assert (clusters[roots] == clusters).all()
    assert roots[:20].tolist() == list(range(20))


def test_propagate_labels_corrects_a_wrong_label_unless_it_is_fixed():
    groups = LABELS.copy()
    groups[:2] = 1 - groups[:2]
    propagate_labels(build_graph(POINTS), groups, np.arange(200) == 0)
    assert np.flatnonzero(groups != LABELS).tolist() == [0]


def test_renumber_groups_numbers_in_order_of_appearance():
    groups = np.array([7, 2, 7, 9, 2])
    assert renumber_groups(groups) == 3
    assert groups.tolist() == [0, 1, 0, 2, 1]
