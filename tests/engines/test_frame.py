"""The length scales and axes that engines estimate when the options leave them unset."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal import Clusterer
from shoal.engines.cell_labeling import find_close_pairs
from shoal.engines.distance_scale import estimate_threshold, measure_group_gap
from shoal.engines.frame import fit_frame
from shoal.engines.table import build_hash_table, find_slot
from shoal.evaluation.measures import adjusted_rand
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import generate_random_mixture

ESTIMATING_ENGINES = ["gcstream", "aclustream", "single-pass"]


def generate_separated_blobs(seed, count, dims=2, group_count=4):
    indices = np.arange(group_count)
    centers = np.eye(dims)[indices % dims] * 25.0 * (1 + indices[:, None] // dims)
    points, labels = generate_blobs(centers, count, seed)
    return points.astype(np.float32), labels


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 80), st.sampled_from([0.5, 2, 40]))
def test_find_close_pairs_matches_brute_force(seed, dims, count, reach):
    coordinates = np.round(generate_random_mixture(seed, dims, count) * 4) / 4
    extents = np.random.default_rng(seed).integers(0, 3, coordinates.shape) / 2
    gaps = (np.abs(coordinates[:, None] - coordinates) - extents[:, None] - extents).clip(0)
    expected = np.argwhere(np.triu(np.square(gaps).sum(axis=2) <= reach**2, 1))
    assert (
        sorted(map(sorted, find_close_pairs(coordinates, extents, reach).tolist()))
        == expected.tolist()
    )


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(-(2**63), 2**63 - 1), unique=True, min_size=1, max_size=60))
def test_hash_table_finds_only_inserted_keys(keys):
    table = build_hash_table(np.array(keys[1:], np.int64), np.arange(len(keys) - 1), 0)
    assert [table[find_slot(table, key), 1] for key in keys] == list(range(-1, len(keys) - 1))


def test_fit_frame_keeps_previous_frame_until_the_scale_changes():
    first = fit_frame(generate_separated_blobs(0, 4000)[0], 4, None, None, strict=False)
    assert fit_frame(generate_separated_blobs(1, 4000)[0], 4, None, first, strict=False) is first
    rescaled = fit_frame(generate_separated_blobs(1, 4000)[0] * 10, 4, None, first, strict=False)
    assert rescaled.cell_size == pytest.approx(10 * first.cell_size, rel=0.3)


def test_fit_frame_replaces_axes_that_miss_the_clusters():
    points = generate_separated_blobs(0, 4000, dims=40, group_count=5)[0]
    first = fit_frame(points, 4, None, None, strict=False)
    rotated = fit_frame(points[:, ::-1].copy(), 4, None, first, strict=False)
    assert np.square(first.axes[:, :5]).sum() > 3.8
    assert np.square(rotated.axes[:, -5:]).sum() > 3.8


def test_fit_frame_axes_ignore_one_extreme_outlier():
    points = generate_separated_blobs(0, 300, dims=40, group_count=5)[0]
    points[7, -1] = 1e15
    assert np.square(fit_frame(points, 4, None, None, strict=False).axes[:, :5]).sum() > 3.7


@pytest.mark.parametrize("dims", [1, 2, 30])
def test_estimate_threshold_is_between_group_radius_and_group_distance(dims):
    threshold = estimate_threshold(
        generate_separated_blobs(0, 2000, dims)[0], are_embeddings=False, previous=0
    )
    assert np.sqrt(dims) + 2 < threshold < 20


@pytest.mark.parametrize("engine", ESTIMATING_ENGINES)
def test_few_repeated_points_form_one_cluster_each(engine):
    labels = np.random.default_rng(0).integers(0, 5, 1500)
    actual = Clusterer(engine=engine).update(np.stack([labels, labels % 2], axis=1) * 1.0).cluster
    assert adjusted_rand(labels[500:], actual[500:]) == 1


@pytest.mark.parametrize("engine", ESTIMATING_ENGINES)
def test_length_scale_is_estimated_again_when_the_stream_scale_changes(engine):
    small_scale_points, labels = generate_separated_blobs(1, 6000)
    model = Clusterer(engine=engine, window=1000, scale="none")
    actual = model.update(
        np.vstack([generate_separated_blobs(0, 3000)[0] * 100, small_scale_points])
    ).cluster
    assert adjusted_rand(labels[-1000:], actual[-1000:]) > 0.95


@pytest.mark.parametrize("engine", ESTIMATING_ENGINES[:2])
def test_record_far_from_the_projected_subspace_is_noise(engine):
    points = generate_separated_blobs(0, 3000, dims=40, group_count=5)[0]
    model = Clusterer(engine=engine, scale="none")
    model.update(points)
    probes = points[:20].copy()
    probes[10:, 20:] += 8
    actual = model.update(probes).cluster
    assert (actual[:10] >= 0).all()
    assert (actual[10:] == -1).all()


def test_measure_group_gap_returns_narrowest_gap_or_zero_for_one_group():
    rng = np.random.default_rng(0)
    square = rng.random((600, 2), np.float32)
    squares = square + np.float32([[0, 0], [3, 0], [50, 0]])[rng.integers(3, size=600)]
    squares[:20] = rng.uniform(-100, 100, (20, 2))
    assert measure_group_gap(squares) == pytest.approx(2, abs=0.2)
    assert measure_group_gap(square) == 0


def test_gcstream_replaced_cluster_emits_one_birth_and_one_death():
    rng = np.random.default_rng(0)
    bands = rng.random((30_000, 2)) * (60, 6)
    bands[12_000:, 1] += 40
    events = Clusterer(engine="gcstream", scale="none").update(bands).events
    kinds = [event["type"] for event in events if event["seq"] > 12_000]
    assert [kind for kind in kinds if kind not in ("moved", "resized")] == ["born", "died"]
