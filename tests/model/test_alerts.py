import numpy as np
import orjson
import pytest
from pydantic import TypeAdapter

from shoal import Clusterer
from shoal.history.messages import Surged

CHANGE_SEQ = 3_000


def generate_stream(weights_after, dims=2, record_count=3_600, seed=0):
    """Return points and classes. Class 3 is absent until `CHANGE_SEQ`."""
    rng = np.random.default_rng(seed)
    before = rng.choice(4, CHANGE_SEQ, p=[0.5, 0.45, 0.05, 0])
    classes = np.append(before, rng.choice(4, record_count - CHANGE_SEQ, p=weights_after))
    centers = np.array([[0, 0], [20, 0], [0, 20], [20, 20]])
    return centers[classes] + rng.normal(size=(record_count, dims)), classes


def run_stream(points, batch_size=1_000, **settings):
    model, events = Clusterer(**settings), []
    for start in range(0, len(points), batch_size):
        events += model.update(points[start : start + batch_size]).events
    return model, events


def find_alerts(events, classes):
    """Return the kind, the first exemplar's class and the seq of each alert after the warm-up."""
    return [
        (
            "novel" if cluster.get("novel") else "surged",
            classes[int(cluster["exemplars"][0][1:])],
            event["seq"],
        )
        for event in events
        for cluster in event["clusters"]
        if event["seq"] > 1_000 and (cluster.get("novel") or event["type"] == "surged")
    ]


def test_alerts_on_stationary_stream_are_absent():
    points, classes = generate_stream([0.5, 0.45, 0.05, 0], record_count=12_000)
    model, events = run_stream(points)
    assert find_alerts(events, classes) == []
    assert all(0.5 < cluster["growth"] < 2 for cluster in model.clusters)


def test_birth_of_unseen_class_is_novel_in_event_only():
    points, classes = generate_stream([0.4, 0.35, 0.05, 0.2])
    model, events = run_stream(points)
    assert [alert[:2] for alert in find_alerts(events, classes)] == [("novel", 3)]
    assert not any(event["clusters"][0]["novel"] for event in events if event.get("warm_up"))
    assert not any("novel" in cluster for cluster in model.clusters)


def test_birth_at_position_of_dead_cluster_is_not_novel():
    points, _ = generate_stream([0.4, 0.35, 0.05, 0.2])
    _, events = run_stream(np.concatenate([points, points]), window=1_000)
    births = [event for event in events if event["type"] == "born" and event["seq"] > CHANGE_SEQ]
    assert [event["clusters"][0]["novel"] for event in births] == [True, False]


@pytest.mark.parametrize("engine", ["auto", "sknn"])
def test_sustained_rise_in_share_emits_one_prompt_surge(engine):
    points, classes = generate_stream([0.25, 0.25, 0.5, 0])
    model, events = run_stream(points, engine=engine)
    [(kind, surging_class, seq)] = find_alerts(events, classes)
    assert (kind, surging_class) == ("surged", 2) and CHANGE_SEQ < seq <= CHANGE_SEQ + 64
    [surge] = [event for event in events if event["type"] == "surged"]
    assert surge["baseline_rate"] == pytest.approx(0.05, abs=0.02) and surge["recent_rate"] > 0.25
    assert list(surge)[4:] == ["type", "cluster", "recent_rate", "baseline_rate", "clusters"]
    TypeAdapter(Surged).validate_json(orjson.dumps(surge), strict=True)
    fastest = max(model.clusters, key=lambda cluster: cluster["growth"])
    assert fastest["id"] == surge["cluster"]
    assert fastest["recent_rate"] == pytest.approx(0.5, abs=0.1)


def test_alerts_with_any_batch_size_are_identical():
    points, _ = generate_stream([0.2, 0.2, 0.4, 0.2])
    assert run_stream(points, batch_size=7)[1] == run_stream(points)[1]


def test_description_of_moving_cluster_has_size_of_the_records_around_its_center():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6_000, 2))
    points[1::2, 1] += 40
    points[1::2, 0] += np.arange(3_000) / 30
    clusters = run_stream(points, scale="none")[0].clusters
    stationary, moving = sorted(clusters, key=lambda cluster: cluster["radius"])[:2]
    if stationary["size"] < moving["size"]:
        stationary, moving = moving, stationary
    assert stationary["size"] > 2_900
    newest_points = points[1::2][-moving["size"] :]
    center = np.hstack(list(moving["centre"].values()))
    assert center == pytest.approx(newest_points.mean(axis=0), abs=1)


def generate_embeddings(changed_class):
    """Return unit vectors and classes. From `CHANGE_SEQ` on, a fifth of the records are of
    `changed_class`. Class 20 is absent until then, and lies within the spread of class 0."""
    rng = np.random.default_rng(0)
    centers, classes = rng.normal(size=(21, 96)), rng.integers(20, size=CHANGE_SEQ + 400)
    centers[20] = centers[0] + 0.5 * rng.normal(size=96)
    classes[CHANGE_SEQ::5] = changed_class
    spreads = np.where(classes == 20, 0.5, 0.7)[:, None]
    points = centers[classes] + spreads * rng.normal(size=(len(classes), 96))
    return points / np.linalg.norm(points, axis=1, keepdims=True), classes


@pytest.mark.parametrize(("changed_class", "expected_kind"), [(20, "novel"), (0, "surged")])
def test_alerts_on_embeddings_distinguish_new_class_from_surge(changed_class, expected_kind):
    points, classes = generate_embeddings(changed_class)
    [(kind, alert_class, seq)] = find_alerts(run_stream(points)[1], classes)
    assert (kind, alert_class) == (expected_kind, changed_class)
    assert seq < CHANGE_SEQ + (75 if kind == "novel" else 250)


def test_alerts_on_embeddings_with_restarts_and_small_batches_are_identical():
    points, _ = generate_embeddings(20)
    model, events = run_stream(points[:CHANGE_SEQ], batch_size=333)
    for batch in np.array_split(points[CHANGE_SEQ:], 17):
        model = Clusterer.from_bytes(model.to_bytes())
        events += model.update(batch).events
    expected_model, expected_events = run_stream(points)
    assert events == expected_events and model.clusters == expected_model.clusters
