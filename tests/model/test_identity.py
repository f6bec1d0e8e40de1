import numpy as np
import pytest

from shoal import Clusterer
from tests.support.blobs import generate_blobs
from tests.support.model_runs import run_model, shuffle_rows

WINDOW = 1000
A, B, C, D = [0, 0], [80, 0], [0, 80], [80, 80]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def test_birth_after_death_and_restart_gets_unused_id(rng):
    first = run_model(
        generate_blobs([A, B, C], 1500, rng)[0], generate_blobs([B, C], 2500, rng)[0], window=WINDOW
    )
    surviving_ids = first.model.predict([B, C]).tolist()
    restarted = Clusterer.from_bytes(first.model.to_bytes())
    second = run_model(generate_blobs([B, C, D], 1500, rng)[0], model=restarted)
    assert second.get_lifecycle_types() == ["born"]
    assert second.model.predict([B, C]).tolist() == surviving_ids
    assert second.model.predict([D])[0] > max(event["cluster"] for event in first.events)


def test_cluster_replaced_by_distant_one_gives_birth_and_death(rng):
    result = run_model(
        generate_blobs([A], 1500, rng)[0], generate_blobs([B], 2500, rng)[0], window=WINDOW
    )
    assert result.get_lifecycle_types() == ["born", "born", "died"]
    first, second, death = result.get_lifecycle_events()
    assert death["cluster"] == first["cluster"] != second["cluster"]
    assert (first["warm_up"], second["warm_up"]) == (True, False)


def test_merged_blobs_share_survivor_id_size_and_center(rng):
    centers = [[0, 0], [12, 0]]
    bridge = np.c_[rng.uniform(0, 12, 2400), rng.normal(size=2400)]
    result = run_model(
        generate_blobs(centers, 1500, rng, shares=[2, 1])[0],
        shuffle_rows(rng, generate_blobs(centers, 600, rng)[0], bridge),
        window=WINDOW,
    )
    (merge,) = result.get_lifecycle_events(after_seq=1500)
    (cluster,) = result.model.clusters
    assert merge["type"] == "merged"
    assert result.model.predict(centers).tolist() == [merge["cluster"]] * 2
    assert cluster["size"] > 0.95 * WINDOW
    assert cluster["centre"]["vector"] == pytest.approx([6, 0], abs=1)


def test_three_arms_that_join_and_separate_give_one_merge_and_one_split(rng):
    def generate_arms(start, count):
        angle = rng.integers(0, 3, count) * 2 * np.pi / 3
        positions = rng.uniform(start, 20, count)[:, None] * np.c_[np.cos(angle), np.sin(angle)]
        return positions + rng.normal(size=(count, 2))

    result = run_model(
        generate_arms(10, 3000), generate_arms(0, 4000), generate_arms(10, 5000), window=2000
    )
    assert result.get_lifecycle_types(after_seq=3000) == ["merged", "split"]
    merge, split = result.get_lifecycle_events(after_seq=3000)
    assert len(merge["from"]) == len(split["into"]) == 3


def test_small_blob_beside_large_one_is_born_despite_noise_between(rng):
    later = generate_blobs([A, [12, 0]], 2000, rng, spread=[1, 0.5], shares=[9, 1])[0]
    result = run_model(generate_blobs([A], 3000, rng)[0], [[5.5, 0], [8.5, 0]], later)
    assert result.get_lifecycle_types(after_seq=3000) == ["born"]


def test_idle_cluster_among_duplicates_keeps_center_until_death(rng):
    start = generate_blobs([A, B], 1500, rng)[0]
    duplicates = np.tile(start[np.abs(start).sum(axis=1).argmin()], (500, 1))
    early = run_model(start, duplicates, window=WINDOW)
    idle_id = early.model.predict([B])[0]
    (cluster,) = (cluster for cluster in early.model.clusters if cluster["id"] == idle_id)
    assert cluster["centre"]["vector"] == pytest.approx(B, abs=0.5)
    assert cluster["exemplars"]
    late = run_model(duplicates, duplicates, duplicates, model=early.model)
    assert idle_id in [event["cluster"] for event in late.events if event["type"] == "died"]


@pytest.mark.parametrize("order", ["forward", "backward", "shuffled"])
def test_long_line_is_one_cluster_and_fit_labels_all_of_it(rng, order):
    positions = np.linspace(0, 100, 3000)
    positions = {
        "forward": positions,
        "backward": positions[::-1],
        "shuffled": rng.permutation(positions),
    }[order]
    line = np.c_[positions, positions] + rng.normal(scale=0.3, size=(3000, 2))
    assert len(run_model(line).get_live_ids()) == 1
    labels = Clusterer().fit_predict(line)
    assert np.mean(labels == np.median(labels)) > 0.98


@pytest.mark.parametrize("dims", [2, 16])
def test_drifting_cluster_keeps_id_and_emits_moved(rng, dims):
    points, labels = generate_blobs(60 * np.eye(3, dims), 14_000, rng)
    points[:, 0] += (labels == 0) * np.clip(np.arange(14_000) - 6000, 0, 5000) * 0.008
    result = run_model(points)
    assert result.get_lifecycle_types(after_seq=2000) == []
    moving_id = np.median(result.cluster[labels == 0])
    assert {event["cluster"] for event in result.events if event["type"] == "moved"} == {moving_id}
    assert np.mean(result.cluster[labels == 0][1000:] == moving_id) > 0.97


def test_dividing_cluster_emits_one_split(rng):
    points, labels = generate_blobs([A, A, B], 16_000, rng)
    points[:, 1] += (labels == 1) * np.clip(np.arange(16_000) - 6000, 0, 4000) * 0.005
    assert run_model(points).get_lifecycle_types(after_seq=2000) == ["split"]


def test_stationary_noisy_stream_emits_no_event_after_convergence(rng):
    points = generate_blobs([A, B, C, [7, 0]], 60_000, rng, shares=[5, 3, 0.1, 2])[0]
    is_noise = rng.random(len(points)) < 0.03
    points[is_noise] = rng.uniform(-40, 120, (is_noise.sum(), 2))
    result = run_model(points)
    assert len(result.get_live_ids()) == 4
    assert [event for event in result.events if event["seq"] > 10_000] == []


def test_recurring_burst_resembles_its_previous_cluster(rng):
    def generate_burst():
        return np.vstack([generate_blobs([A, B], 400, rng)[0], generate_blobs([A], 3000, rng)[0]])

    result = run_model(
        generate_blobs([A], 1500, rng)[0],
        generate_burst(),
        generate_burst(),
        generate_burst(),
        window=WINDOW,
    )
    births = [
        event for event in result.get_lifecycle_events(after_seq=1500) if event["type"] == "born"
    ]
    assert [event["resembles"] for event in births] == [
        None,
        *(event["cluster"] for event in births[:2]),
    ]


def test_birth_lists_preceding_noise_records_as_founders(rng):
    points, labels = generate_blobs([A, B], 1000, rng, shares=[9, 1])
    result = run_model(generate_blobs([A], 2000, rng)[0], points)
    (birth,) = result.get_lifecycle_events(after_seq=2000)
    noise_seqs = 2000 + np.flatnonzero(labels[: birth["seq"] - 2000] == 1)
    assert [founder["seq"] for founder in birth["founders"]] == noise_seqs.tolist()
    assert (result.cluster[noise_seqs] == -1).all()


def test_cluster_with_quadrupled_share_emits_resized(rng):
    before, after = (
        generate_blobs([A, B], 3000, rng, shares=shares)[0] for shares in ([9, 1], [6, 4])
    )
    result = run_model(before, after, window=WINDOW)
    resized = {
        event["cluster"]
        for event in result.events
        if event["type"] == "resized" and event["seq"] > 3000
    }
    assert resized == {result.model.predict([B])[0]}
