import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from tests.support.blobs import generate_blobs
from tests.support.model_runs import generate_unit_vectors, run_model

CORNERS = [[0, 0], [20, 0], [0, 20], [20, 20]]


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def compute_ari(points, labels, **settings):
    half = len(points) // 2
    return adjusted_rand_score(labels[half:], run_model(points, **settings).cluster[half:])


@pytest.mark.parametrize("dims", [1, 2, 10, 384])
def test_single_gaussian_is_one_cluster(rng, dims):
    result = run_model(rng.normal(size=(2500, dims)))
    assert len(result.get_live_ids()) == 1
    assert np.mean(result.cluster[1000:] >= 0) > 0.97


def test_isolated_points_are_noise_and_outlier_scores_above_members(rng):
    isolated = 80 * generate_unit_vectors(rng, 5, 2)
    result = run_model(isolated, rng.normal(size=(600, 2)), [[900, 900]])
    assert result.get_lifecycle_types() == ["born"]
    assert result.score[-1] > result.score[result.cluster >= 0].max()


def test_five_groups_of_correlated_unit_vectors_are_five_clusters(rng):
    labels = rng.integers(0, 5, 800)
    vectors = (
        0.7**0.5 * generate_unit_vectors(rng, 1, 768)
        + 0.2**0.5 * generate_unit_vectors(rng, 5, 768)[labels]
    )
    result = run_model(vectors + 0.1**0.5 * generate_unit_vectors(rng, 800, 768))
    assert len(result.get_live_ids()) == 5
    assert adjusted_rand_score(labels[400:], result.cluster[400:]) > 0.99


def test_small_clusters_are_found_among_unrelated_embeddings(rng):
    labels = np.where(rng.random(2000) < 0.5, rng.integers(0, 40, 2000), -1)
    vectors = generate_unit_vectors(rng, 2000, 384)
    vectors[labels >= 0] = (generate_unit_vectors(rng, 40, 384)[labels] + 0.5 * vectors)[
        labels >= 0
    ] / 1.118
    predicted, labels = run_model(vectors).cluster[1400:], labels[1400:]
    assert np.mean(predicted[labels < 0] >= 0) < 0.05
    assert adjusted_rand_score(labels[labels >= 0], predicted[labels >= 0]) > 0.9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("difference", [0, 0.15])
def test_five_near_duplicates_in_sparse_stream_form_cluster(seed, difference):
    rng = np.random.default_rng(seed)
    vectors, duplicate_rows = (
        generate_unit_vectors(rng, 66, 384),
        np.sort(rng.choice(50, 5, replace=False)),
    )
    vectors[duplicate_rows] = (
        generate_unit_vectors(rng, 1, 384) + difference * vectors[duplicate_rows]
    )
    result = run_model(vectors, times=1_800_000_000_000 + 4_320_000 * np.arange(66))
    (cluster,) = result.model.clusters
    assert cluster["size"] == 5
    assert result.get_lifecycle_types() == ["born"]


@pytest.mark.parametrize("share", [0.02, 0.3, 1.0])
def test_separated_cluster_in_slow_stream_is_born_within_fifty_records(rng, share):
    later, labels = generate_blobs(
        [*CORNERS, [60, 60]], 3000, rng, shares=[1 - share] * 4 + [4 * share]
    )
    times = 1_800_000_000_000 + 200 * np.arange(12_000)
    (birth,) = run_model(
        generate_blobs(CORNERS, 9000, rng)[0], later, times=times
    ).get_lifecycle_events(after_seq=9000)
    assert np.sum(labels[: birth["seq"] - 9000] == 4) <= 50


@pytest.mark.parametrize(
    "shapes",
    [
        make_moons(4000, noise=0.08, random_state=1),
        make_circles(6000, noise=0.05, factor=0.5, random_state=1),
    ],
)
def test_non_convex_clusters_are_found(shapes):
    assert compute_ari(*shapes) > 0.97


def test_clusters_with_unequal_density_and_share_are_found(rng):
    points, labels = generate_blobs(
        CORNERS, 6000, rng, spread=[0.5, 1.6, 1, 1], shares=[33, 33, 33, 1]
    )
    result = run_model(points)
    assert len(result.get_live_ids()) == 4
    assert adjusted_rand_score(labels[3000:], result.cluster[3000:]) > 0.98


def test_noise_bridge_does_not_merge_clusters(rng):
    points, labels = generate_blobs(CORNERS[:2], 4000, rng)
    is_bridge = rng.random(4000) < 0.02
    points[is_bridge] = np.c_[rng.uniform(0, 20, is_bridge.sum()), np.zeros(is_bridge.sum())]
    assert compute_ari(points, labels) > 0.93


def test_hundreds_of_clusters_are_found(rng):
    assert compute_ari(*generate_blobs(rng.uniform(0, 100, (200, 6)), 7000, rng)) > 0.95


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, rng: x + 1.7e9,
        lambda x, rng: x * 1e-12,
        lambda x, rng: x * [1000, 1],
        lambda x, rng: x.round(),
        lambda x, rng: np.c_[np.exp(x[:, 0] / 5), x[:, 1]],
        lambda x, rng: np.c_[x, np.ones(len(x)), 500 * rng.normal(size=len(x))],
        lambda x, rng: np.c_[x, rng.normal(size=(len(x), 30))],
        lambda x, rng: np.vstack([x[:3], [1e18, 0], x[4:]]),
        lambda x, rng: np.vstack([1e-3 * rng.normal(size=(300, 2)) - 500, x[300:]]),
    ],
    ids="shift tiny unit integers skew irrelevant padding outlier start".split(),  # noqa: SIM905
)
def test_clusters_are_invariant_to_field_transforms(rng, transform):
    points, labels = generate_blobs(CORNERS, 4000, rng)
    assert compute_ari(transform(points, rng), labels) > 0.95


def test_field_that_starts_varying_contributes_without_dominating(rng):
    points, labels = generate_blobs(CORNERS[:2], 6000, rng)
    side = rng.integers(0, 2, 6000)
    third = np.where(np.arange(6000) < 1000, 0, 1e6 * (1 + side + rng.normal(0, 0.04, 6000)))
    assert compute_ari(np.c_[points, third], 2 * labels + side) > 0.95


def test_min_cluster_size_excludes_smaller_clusters(rng):
    points = generate_blobs(CORNERS, 3000, rng, shares=[32, 32, 34, 2])[0]
    assert [
        len(run_model(points, min_cluster_size=size).get_live_ids()) for size in (None, 200)
    ] == [4, 3]


def test_detail_controls_cluster_count(rng):
    points = generate_blobs([[3.6 * x, 3.6 * y] for x in range(4) for y in range(4)], 4000, rng)[0]
    coarse, default, fine = (
        len(run_model(points, detail=detail).get_live_ids()) for detail in (-3, 0, 2)
    )
    assert coarse < default < fine


def test_autocorrelated_source_is_one_cluster(rng):
    labels = np.repeat(np.arange(24) % 2, 500)
    offsets = lfilter([0.25], [1, -0.97], rng.normal(size=(len(labels), 4)), axis=0)
    assert compute_ari(offsets + 15 * labels[:, None], labels) > 0.9


def test_large_clusters_with_shallow_density_valley_are_separated(rng):
    points, labels = generate_blobs([[0, 0], [3.5, 0]], 12_000, rng)
    assert adjusted_rand_score(labels[-4000:], run_model(points).cluster[-4000:]) > 0.7


def test_adjacent_drifting_clusters_stay_separate(rng):
    points, labels = generate_blobs([[0, 0], [5.5, 0]], 12_000, rng)
    points[:, 0] += np.arange(12_000) / 300
    assert adjusted_rand_score(labels[-4000:], run_model(points).cluster[-4000:]) > 0.8
