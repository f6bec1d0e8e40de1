import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal import Clusterer
from shoal.engines.single_pass_kernels import label_points
from tests.support.engine_driver import EngineDriver, generate_random_mixture


def run_reference(points, threshold, window):
    """After each record, yield the clusters as {first seq: (centroid, records in the window)}."""
    members, means = {}, {}
    for seq, point in enumerate(points.astype(float)):
        distances = {founder: np.linalg.norm(point - mean) for founder, mean in means.items()}
        founder = (
            min(distances, key=distances.get)
            if distances and min(distances.values()) <= threshold
            else seq
        )
        members.setdefault(founder, []).append(seq)
        means[founder] = points[members[founder]].mean(axis=0, dtype=float)
        means = {f: mean for f, mean in means.items() if members[f][-1] > seq - window}
        yield {f: (mean, sum(s > seq - window for s in members[f])) for f, mean in means.items()}


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 999), st.sampled_from([3, 5, 9]), st.sampled_from([1.0, 2.5, 6.0]))
def test_clusters_match_reference_implementation(seed, dims, threshold):
    driver = EngineDriver("single-pass", dims, {"threshold": threshold}, window=32)
    points = generate_random_mixture(seed, dims, 100)
    for point, expected in zip(points, run_reference(points, threshold, 32), strict=True):
        representatives = driver.run_step(point[None])
        assert sorted(representatives.key) == sorted(expected)
        for key, center, weight in zip(*representatives[:3], strict=True):
            assert np.allclose(center, expected[key][0], atol=1e-4)
            assert weight == expected[key][1]
        if len(set(representatives.group)) < len(
            representatives.group
        ):  # the reference does not merge centroids
            break


def generate_near_duplicates(count, dims=96):
    """Return unit vectors, a third of them near-duplicates of a recent one, and each original."""
    rng = np.random.default_rng(0)
    original_rows = np.arange(count)
    for row in np.flatnonzero(rng.random(count) < 1 / 3)[1:]:
        original_rows[row] = original_rows[max(row - rng.integers(1, 9), 0)]
    vectors = rng.normal(size=(count, dims))[original_rows] + rng.normal(size=(count, dims)) * 0.1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), original_rows


@pytest.mark.parametrize("options", [{}, {"threshold": 0.5}])
def test_near_duplicate_gets_the_id_of_its_original_within_one_step(options):
    vectors, original_rows = generate_near_duplicates(200)
    model = Clusterer(engine="single-pass", **{"single-pass": options})
    actual = model.update(vectors).cluster
    is_after_warm_up = original_rows >= 16
    assert (actual[is_after_warm_up] >= 0).all()
    assert (actual == actual[original_rows])[is_after_warm_up].all()
    assert len(set(actual[is_after_warm_up])) == len(set(original_rows[is_after_warm_up]))


def test_singleton_under_min_cluster_size_is_noise_until_a_duplicate_arrives():
    vectors, _ = generate_near_duplicates(150)
    singleton = np.eye(96)[:1]
    model = Clusterer(engine="single-pass", min_cluster_size=2)
    model.update(vectors)
    result = model.update(np.vstack([singleton, vectors[-1:], singleton]))
    (birth,) = (
        e for e in result.events if e["type"] == "born" and e["cluster"] == result.cluster[2]
    )
    assert result.cluster[0] == -1
    assert 150 in [founder["seq"] for founder in birth["founders"]]


def test_centroids_that_drift_together_merge():
    gap = np.concatenate([np.full(50, 10), np.linspace(10, 0, 400), np.zeros(100)])
    points = np.stack([gap, -gap], axis=1).reshape(-1, 1)
    options = {"single-pass": {"threshold": 4, "memory": 8}}
    model = Clusterer(engine="single-pass", scale="none", **options)
    result = model.update(points)
    kinds = [event["type"] for event in result.events if event["type"] not in ("moved", "resized")]
    assert kinds == ["born", "born", "merged"]
    assert len(set(result.cluster[-50:])) == 1


@pytest.mark.parametrize("dims", [16, 35, 384])
def test_label_points_with_wide_points_returns_first_nearest_center(dims):
    rng = np.random.default_rng(0)
    centers, points = rng.integers(0, 2, (2, 200, dims)).astype(np.float32)  # many exact ties
    squares = np.square(points[:, None] - centers).sum(axis=2)
    rows, _ = label_points(points, centers, float(np.median(squares.min(axis=1))))
    assert rows.tolist() == squares.argmin(axis=1).tolist()
