"""Which points of a group are members, and which are noise."""

import numpy as np
import pytest

from shoal.engines.auto.constants import Constants
from shoal.engines.auto.membership import compute_fences, find_members
from tests.support.auto_engine import SPACING_RANK, build_graph, build_sample
from tests.support.blobs import generate_blobs

CONSTANTS = Constants(neighbor_count=15, fence_width=2.0, background_ratio=4.0)
BLOB = generate_blobs([(0, 0)], 300)[0]


def find_extra_members(extra_points, extra_group, min_size=5):
    """Return the membership of `extra_points`, which arrive evenly among those of `BLOB`."""
    points = np.vstack([BLOB, extra_points])
    order = np.random.default_rng(0).permutation(len(points))
    points, is_extra = points[order], order >= len(BLOB)
    inputs = build_graph(points), build_sample(points), is_extra * extra_group
    members = find_members(*inputs, SPACING_RANK, min_size, CONSTANTS).members
    assert np.mean(members[~is_extra] == 0) > 0.95
    return members[is_extra].tolist()


def test_find_members_removes_distant_points_from_a_group():
    assert find_extra_members([(30, 0), (0, -30)], 0) == [-1, -1]


@pytest.mark.parametrize(("min_size", "expected"), [(20, 1), (21, -1)])
def test_find_members_keeps_a_group_only_from_min_size(min_size, expected):
    grid = 50 + 0.2 * np.argwhere(np.ones((4, 5)))
    assert find_extra_members(grid, 1, min_size) == [expected] * 20


def test_find_members_removes_a_sparse_group_around_a_dense_one():
    background = np.random.default_rng(0).uniform(-15, 15, (40, 2))
    assert set(find_extra_members(background, 1)) == {-1}


def test_find_members_keeps_a_sparse_group_far_from_a_dense_one():
    assert set(find_extra_members(np.random.default_rng(0).uniform(200, 230, (40, 2)), 1)) == {1}


def test_compute_fences_gives_weighted_medians_and_a_fence_that_grows_with_its_width():
    spacings, groups = np.tile(np.linspace(1, 2, 101), 2), np.repeat([0, 1], 101)
    weights = np.where((groups == 1) & (spacings > 1.995), 1000.0, 1.0)
    medians, narrow = compute_fences(spacings, groups, weights, 1.0)
    assert medians == pytest.approx([1.5, 2])
    assert narrow[0] == pytest.approx(1.75 * 1.75 / 1.25)
    assert compute_fences(spacings, groups, weights, 2.0)[1][0] == pytest.approx(narrow[0] * 1.4)
