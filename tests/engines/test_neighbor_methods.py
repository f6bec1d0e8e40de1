"""`sndstream`, `sknn` and `knn-incremental` against slow reference implementations."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from shoal import Clusterer
from shoal.engines.kmeans import bisect_points, run_kmeans
from shoal.errors import SettingsError
from shoal.evaluation.measures import adjusted_rand, cluster_count
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import EngineDriver, build_partition, generate_random_mixture

NEIGHBOR_ENGINES = "sndstream", "sknn", "knn-incremental"
SEEDS, DIMS, STEP_LENGTH = st.integers(0, 10**6), st.sampled_from([1, 2, 3, 7]), 30


def compute_distances(points, others):
    return np.sqrt(np.square(points[:, None].astype(float) - others).sum(axis=2))


def find_neighbor_sets(points, k):
    order = np.argsort(compute_distances(points, points), axis=1, kind="stable")
    return [set(row[1 : k + 1].tolist()) for row in order]


def find_components(members, is_linked):
    groups, unvisited = [], set(members)
    while unvisited:
        group = [unvisited.pop()]
        for point in group:
            reached = {other for other in unvisited if is_linked(point, other)}
            group += reached
            unvisited -= reached
        groups.append(frozenset(group))
    return groups


def select_large_groups(groups, k):
    return {group for group in groups if len(group) >= min(k, max(map(len, groups)))}


def run_reference_sndstream(points, k, min_shared, density_threshold, outlier_ratio):
    neighbors, distance, all_rows = (
        find_neighbor_sets(points, k),
        compute_distances(points, points),
        range(len(points)),
    )

    def is_linked(p, q):
        return p != q and len(neighbors[p] & neighbors[q]) >= min_shared

    def compute_density(p):
        return sum(is_linked(p, q) for q in all_rows) * sum(p in neighbors[q] for q in all_rows)

    spacing, kept = [distance[p, list(neighbors[p])].mean() for p in all_rows], []
    for group in find_components(
        [p for p in all_rows if compute_density(p) > density_threshold], is_linked
    ):
        limit = outlier_ratio * np.mean([spacing[p] for p in group])
        kept += [p for p in group if spacing[p] <= limit]
    return select_large_groups(find_components(kept, is_linked), k)


def run_reference_sknn(points, k, min_shared, noise_density, representative_density):
    neighbors, distance, all_rows = (
        find_neighbor_sets(points, k),
        compute_distances(points, points),
        range(len(points)),
    )
    strict = [{q for q in neighbors[p] if p in neighbors[q]} for p in all_rows]
    density = [sum(len(strict[p] & strict[q]) for q in strict[p]) for p in all_rows]
    kept = [p for p in all_rows if density[p] >= noise_density]
    cores = select_large_groups(
        find_components(
            [p for p in kept if density[p] >= representative_density],
            lambda p, q: q in strict[p] and len(strict[p] & strict[q]) >= min_shared,
        ),
        k,
    )
    representatives = sorted(p for core in cores for p in core)
    nearest = {p: min(representatives, key=distance[p].__getitem__) for p in kept if cores}
    return {frozenset(p for p in kept if nearest[p] in core) for core in cores}


def assert_every_window_matches(engine, run_reference, points, options):
    """The window slides, so the neighbor graph is updated with both insertions and removals."""
    engine_options = {**options, "fence": False, "outlier_buffer": 1}
    driver = EngineDriver(engine, points.shape[1], engine_options, window=100)
    for batch in np.split(points, len(points) // STEP_LENGTH):
        representatives = driver.run_step(batch)
        member_rows = np.flatnonzero(representatives.group >= 0)
        assert build_partition(member_rows, representatives.group[member_rows]) == run_reference(
            driver.window.points, **options
        )


@settings(max_examples=20)
@given(SEEDS, DIMS, st.integers(4, 12), st.floats(0.2, 0.8), st.integers(0, 30), st.floats(1.05, 2))
def test_sndstream_matches_reference_implementation(seed, dims, k, shared_fraction, density, ratio):
    options = {"k": k, "min_shared": round(shared_fraction * k), "density_threshold": density}
    points = generate_random_mixture(seed, dims, 6 * STEP_LENGTH)
    assert_every_window_matches(
        "sndstream", run_reference_sndstream, points, options | {"outlier_ratio": ratio}
    )


@settings(max_examples=25)
@given(SEEDS, DIMS, st.integers(5, 14), st.integers(0, 5), st.integers(0, 8), st.integers(0, 30))
def test_sknn_matches_reference_implementation(seed, dims, k, shared, noise, dense):
    options = {"min_shared": shared, "noise_density": noise, "representative_density": dense}
    assert_every_window_matches(
        "sknn",
        run_reference_sknn,
        generate_random_mixture(seed, dims, 6 * STEP_LENGTH),
        options | {"k": k},
    )


def insert_reference_point(distance, labels, spacing, new, k, tightness, key_margin):
    """Add point `new` to `labels` and `spacing`, and return the name of the rule that applied."""
    neighbors = sorted(labels, key=lambda p: (distance[new, p], p))[:k]
    mean_pair_distance = np.mean([distance[p, q] for p, q in combinations(neighbors, 2)])
    votes = Counter(labels[p] for p in neighbors).most_common()
    members = {name: [p for p in neighbors if labels[p] == name] for name, _ in votes}
    mean = {name: distance[new, rows].mean() for name, rows in members.items()}
    spacing[new], tolerance = distance[new, neighbors].mean(), 1 - tightness
    close = [
        mean[name] <= tolerance * np.mean([spacing[p] for p in members[name]]) for name in mean
    ]
    if len(votes) > 1 and votes[0][1] - votes[1][1] <= key_margin * k and all(close[:2]):
        labels.update(dict.fromkeys([new, *members[votes[1][0]]], votes[0][0]))
        return "key point"
    closest = min(mean, key=mean.get)
    labels[new] = (
        closest
        if mean_pair_distance - mean[closest] >= tightness * mean_pair_distance
        else 1000 + new
    )
    return "joined" if labels[new] == closest else "started"


def test_knn_incremental_matches_reference_rules_applied_point_by_point():
    rule_counts = Counter()

    @settings(max_examples=30)
    @given(SEEDS, DIMS, st.integers(3, 9), st.floats(-1, 0.2), st.sampled_from([0, 0.25, 0.5]))
    def check_example(seed, dims, k, tightness, key_margin):
        points, rules = (
            generate_random_mixture(seed, dims, 8 * STEP_LENGTH),
            (k, tightness, key_margin),
        )
        options = dict(zip(("k", "tightness", "key_margin"), rules, strict=True))
        options |= {
            "start_records": STEP_LENGTH,
            "start_clusters": 6,
            "merge": False,
            "separation": 1e30,
        }
        driver = EngineDriver("knn-incremental", dims, options | {"outlier_buffer": 1}, window=100)
        driver.run_step(points[:STEP_LENGTH])
        distance = compute_distances(points, points)
        labels = dict(enumerate(run_kmeans(points[:STEP_LENGTH], np.ones(STEP_LENGTH), 6, 10)))
        spacing = {p: np.sort(distance[p, :STEP_LENGTH])[1 : k + 1].mean() for p in labels}
        for start in range(STEP_LENGTH, len(points), STEP_LENGTH):
            driver.run_step(points[start : start + STEP_LENGTH])
            labels = {p: name for p, name in labels.items() if p >= driver.window.seq[0]}
            for new in range(start, start + STEP_LENGTH):
                rule_counts[insert_reference_point(distance, labels, spacing, new, *rules)] += 1
            actual = build_partition(driver.window.seq, driver.engine.to_state()["kept"]["group"])
            assert actual == build_partition(list(labels), list(labels.values()))

    check_example()
    assert min(rule_counts[rule] for rule in ("key point", "joined", "started")) > 20


@settings(max_examples=10)
@given(SEEDS)
def test_run_kmeans_inertia_is_within_10_percent_of_scikit_learn(seed):
    points = generate_random_mixture(seed, 3, 200)
    labels = run_kmeans(points, np.ones(200), 4, 10)
    inertia = sum(points[labels == i].var(axis=0).sum() * np.sum(labels == i) for i in {*labels})
    assert inertia <= 1.1 * KMeans(4, n_init=3, random_state=0).fit(points).inertia_


def test_bisect_points_separation_matches_theory_and_stays_low_in_high_dimensions():
    def compute_separation(points):
        return bisect_points(points.astype(np.float32), np.ones(len(points)))[1]

    rng = np.random.default_rng(0)
    assert compute_separation(rng.normal(size=(5000, 1))) == pytest.approx(1.32, abs=0.07)
    assert compute_separation(rng.random((5000, 1))) == pytest.approx(np.sqrt(3), abs=0.07)
    assert compute_separation(rng.normal(size=(5000, 1)) + 8 * (np.arange(5000) % 2)[:, None]) > 3.8
    assert compute_separation(rng.normal(size=(60, 768))) < 1.9


def generate_bridged_squares(seed=0):
    rng = np.random.default_rng(seed)
    bridge = np.linspace((1, 0.5), (1.6, 0.5), 45) + rng.normal(0, 0.002, (45, 2))
    squares = rng.random((3000, 2)) + np.outer(np.arange(3000) % 2, (1.6, 0))
    return rng.permutation(np.vstack([squares, bridge]))


def test_sndstream_outlier_test_removes_a_bridge_between_clusters():
    def are_squares_separated(**options):
        points = generate_bridged_squares()
        model = Clusterer(engine="sndstream", sndstream=options | {"fence": False})
        labels = model.fit_predict(points)
        left, right = (Counter(labels[side]) for side in (points[:, 0] < 1, points[:, 0] > 1.6))
        return left.most_common(1)[0][0] != right.most_common(1)[0][0]

    assert are_squares_separated() and not are_squares_separated(outlier_ratio=100)


def test_full_outlier_buffer_triggers_early_reclustering():
    driver = EngineDriver("sndstream", 2, {"outlier_buffer": 50})
    points = generate_random_mixture(0, 2, 1200)
    assert driver.run_step(points[:1000])
    assert driver.run_step(points[1000:1100], cluster=0) is None
    assert driver.run_step(points[1100:1149]) is None
    assert len(driver.run_step(points[1149:1150]).key) == 1150


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
def test_window_with_old_first_row_is_reclustered_by_row_count(engine):
    """With `entity_field`, the window's seq range can be far longer than the window."""
    driver, points = EngineDriver(engine, 2), generate_random_mixture(0, 2, 1000)
    driver.run_step(points[:1], cluster=0)
    driver.next_seq = 1_000_000
    driver.run_step(points[1:400], cluster=0)
    assert driver.run_step(points[400:410], cluster=0) is None
    assert driver.run_step(points[410:], cluster=0)


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
def test_window_that_loses_inner_rows_is_reclustered(engine):
    driver, points = EngineDriver(engine, 2), generate_random_mixture(0, 2, 1000)
    driver.run_step(points, cluster=0)
    shrunken = EngineDriver(engine, 2)
    shrunken.run_step(points[:1], cluster=0)
    shrunken.next_seq = 900
    shrunken.engine.restore_state(driver.engine.to_state())
    assert len(shrunken.run_step(points[900:], cluster=0).key) == 101


def test_knn_incremental_with_too_few_start_clusters_splits_them():
    labels = np.arange(900) % 3
    points = 12 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(900, 3))
    options = {"knn-incremental": {"start_clusters": 1, "merge": False}}
    actual = Clusterer(engine="knn-incremental", **options).fit_predict(points)
    assert adjusted_rand(labels, actual) > 0.95


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
@pytest.mark.parametrize("spread", [0, 0.4, 1])
def test_clusters_of_few_repeated_values_are_neither_split_nor_merged(engine, spread):
    points, labels = generate_blobs(20 * np.eye(3, 2), 6000, spread=spread)
    assert adjusted_rand(labels, Clusterer(engine=engine).fit_predict(points.round())) > 0.95


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
def test_sample_keeps_frequent_points_and_total_window_weight(engine):
    points = np.vstack([generate_random_mixture(0, 5, 4000), np.full((200, 5), 50, np.float32)])
    driver = EngineDriver(engine, 5, {"max_points": 400})
    representatives = driver.run_step(points)
    assert 300 < len(representatives.key) < 500
    assert representatives.weight.sum() == pytest.approx(len(points), rel=0.15)
    assert (
        representatives.weight[-1] == 200
        and list(representatives.group).count(representatives.group[-1]) == 1
    )
    assert driver.run_step(points[-3000:]).key[-1] == representatives.key[-1]


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
def test_background_noise_is_not_a_cluster(engine):
    rng = np.random.default_rng(0)
    points, _ = generate_blobs(20 * np.eye(3, 2), 8000, rng)
    noise = rng.random(8000) < 0.1
    points[noise] = rng.uniform(-30, 50, (noise.sum(), 2))
    actual = Clusterer(engine=engine).fit_predict(points)
    assert cluster_count(actual) == 3 and np.mean(actual[noise] < 0) > 0.9


@pytest.mark.parametrize("engine", NEIGHBOR_ENGINES)
def test_new_sparse_cluster_in_background_noise_is_born_once(engine):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.uniform(10, 40, (9000, 2)), rng.uniform(60, 85, (2000, 2))])
    noise = rng.random(len(points)) < 0.1
    points[noise] = rng.uniform(0, 100, (noise.sum(), 2))
    events = Clusterer(engine=engine).update(points).events
    assert sum(event["type"] == "born" for event in events if event["seq"] > 9000) == 1


def test_min_shared_above_k_raises_settings_error():
    with pytest.raises(SettingsError, match="set k to more"):
        Clusterer(engine="sndstream", sndstream={"k": 5, "min_shared": 6})
