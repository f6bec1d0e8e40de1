"""The separation of shapes that thin lines join, in `sndstream` and `sknn`."""

import numpy as np
import pytest

from shoal import Clusterer
from shoal.engines.components import compute_local_dimensions, cut_bridges
from shoal.evaluation.measures import adjusted_rand
from shoal.neighbors.grid_index import GridIndex


def generate_joined_shapes(seed, line_width, shape_size=900, line_size=120):
    """Squares and wide rings in 5% noise, joined by lines that are as dense as they are."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (2, shape_size))
    radii = np.sqrt(rng.uniform(0.06, 0.25, angles.shape))
    rings = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2)
    squares = rng.uniform(-0.4, 0.4, (2, shape_size, 2))
    offsets = np.outer(np.arange(4), (1.6, 0))[:, None]
    shapes = np.stack([squares[0], rings[0], squares[1], rings[1]]) + offsets
    lines = rng.uniform((0.4, 0), (1.2, line_width), (3, line_size, 2)) + offsets[:3]
    noise = rng.uniform((-0.7, -0.7), (5.5, 0.7), (shape_size // 5, 2))
    points = np.vstack([*shapes, *lines, noise])
    labels = np.full(len(points), -1)
    labels[: 4 * shape_size] = np.repeat(np.arange(4), shape_size)
    order = rng.permutation(len(points))
    return points[order], labels[order]


def find_neighbors(points, k=20):
    rows, distances = GridIndex(points).find_nearest(points, k + 1)
    return np.ascontiguousarray(rows[:, 1:]), np.ascontiguousarray(distances[:, 1:])


@pytest.mark.parametrize("engine", ["sndstream", "sknn"])
@pytest.mark.parametrize("line_width", [0.01, 0.05])
def test_shapes_joined_by_dense_lines_are_separate_clusters(engine, line_width):
    points, labels = generate_joined_shapes(10, line_width)
    actual = Clusterer(engine=engine, scale="none").fit_predict(points)
    assert adjusted_rand(labels[labels >= 0], actual[labels >= 0]) > 0.9


@pytest.mark.parametrize("width", [0.01, 0.05, 0.1, 0.15, 0.2, 0.5])
def test_cut_bridges_on_band_of_uniform_width_keeps_one_group(width):
    points = np.random.default_rng(0).uniform(0, (20, width), (3000, 2)).astype(np.float32)
    group = cut_bridges(points, *find_neighbors(points), np.zeros(3000, np.int64))
    assert not group.any()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_compute_local_dimensions_matches_eigenvalues_of_covariance(dims):
    points = np.random.default_rng(0).normal(size=(100, dims)).astype(np.float32)
    rows, _ = find_neighbors(points)
    eigenvalues = np.linalg.eigvalsh([np.atleast_2d(np.cov(points[row].T)) for row in rows])
    expected = eigenvalues.sum(axis=1) ** 2 / np.square(eigenvalues).sum(axis=1)
    assert compute_local_dimensions(points, rows) == pytest.approx(expected)
