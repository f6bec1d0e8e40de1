import numpy as np
import pytest

from shoal import Clusterer
from shoal.errors import SettingsError
from shoal.state import pack_state
from tests.support.record_streams import START_MS, build_settings, generate_points, run_pipeline


def generate_reports(seed, report_count=3000):
    """Return the keys and records of 200 entities in 2 groups and 6 solitary ones, which send
    half of all reports."""
    rng = np.random.default_rng(seed)
    solitary = [[-60, 90], [130, -40], [120, 140], [-70, -50], [30, 170], [190, 40]]
    positions = np.vstack([generate_points(200, seed=seed, group_count=2), solitary])
    entities = np.where(
        rng.random(report_count) < 0.5,
        rng.integers(0, 200, report_count),
        rng.integers(200, 206, report_count),
    )
    entities[:206] = rng.permutation(206)
    points = positions[entities] + rng.normal(0, 0.002, (report_count, 2))
    return [b"e%d" % entity for entity in entities], [{"x": x, "y": y} for x, y in points.tolist()]


def get_sizes(result):
    return [cluster["size"] for cluster in result.pipeline.models["default"].describe_clusters()]


@pytest.mark.parametrize("engine", ["auto", "sknn", "sndstream", "knn-incremental"])
def test_entity_field_counts_each_entity_once(engine):
    keys, records = generate_reports(seed=len(engine))
    result = run_pipeline(records, keys=keys, entity_field="key", engine=engine)
    result.pipeline.flush()
    assert len(get_sizes(result)) >= 2 and 150 <= sum(get_sizes(result)) <= 206
    assert all(10 < center["x"] < 50 for center in result.centers)
    assert result.assignments[-1]["id"] == keys[-1].decode()


@pytest.mark.parametrize("name", ["key", "asset", "truck_id"])
def test_repeating_entities_without_entity_field_get_suggestion(name):
    keys, records = generate_reports(seed=0, report_count=1200)
    if name != "key":
        labels = [key.decode() if name == "asset" else int(key[1:]) for key in keys]
        pairs = zip(records, labels, strict=True)
        keys, records = None, [record | {name: label} for record, label in pairs]
    assert run_pipeline(records, keys=keys).notice_text.count(f"--set entity_field={name}") == 1


def test_keys_without_repeated_points_get_no_suggestion():
    points, keys = generate_points(1200), [b"%d" % (row % 30) for row in range(1200)]
    points += 40 * (np.arange(1200) % 3)[:, None]
    records = [{"x": x, "y": y} for x, y in points.tolist()]
    assert "entity_field" not in run_pipeline(records, keys=keys).notice_text


@pytest.mark.parametrize(("batch_size", "restart"), [(1, False), (113, True)])
def test_tombstones_remove_entities_independently_of_batching(batch_size, restart):
    keys, records = generate_reports(seed=1, report_count=800)
    records[3] = None
    removed = sorted(
        {key for key, item in zip(keys, records, strict=True) if item and item["x"] > 30}
    )
    options = {"keys": keys + removed, "entity_field": "key"}
    records += [None] * len(removed)
    expected = run_pipeline(records, **options)
    result = run_pipeline(records, batch_size=batch_size, restart=restart, **options)
    assert result == expected
    assert pack_state(result.pipeline.to_state()) == pack_state(expected.pipeline.to_state())
    assert len(result.rejections) == len(removed) + 1
    assert "entity that its key names was removed" in result.rejection_reasons[800]
    result.pipeline.flush()
    assert [round(center["x"], -1) for center in result.centers] == [20]


def test_max_age_removes_silent_entities():
    keys, records = generate_reports(seed=2)
    rows = [row for row, record in enumerate(records) if row < 600 or record["x"] < 30]
    result = run_pipeline(
        [records[row] for row in rows],
        keys=[keys[row] for row in rows],
        times=START_MS + 100 * np.array(rows),
        entity_field="key",
        max_age="1m",
    )
    assert [round(center["x"], -1) for center in result.centers] == [20]
    assert "died" in [event["type"] for event in result.events]


def test_clusterer_holds_100_000_entities_beyond_window():
    points, model = generate_points(100_000), Clusterer(entity_field="key")
    model.update(points, ids=np.arange(100_000))
    model.update(points[:20_000:2], ids=np.arange(0, 20_000, 2))
    model.flush()
    assert 95_000 < sum(cluster["size"] for cluster in model.clusters) <= 100_000


def test_clusterer_after_removing_all_entities_has_no_clusters():
    points, model = generate_points(300), Clusterer(entity_field="unit")
    model.update([{"unit": row, "x": x, "y": y} for row, (x, y) in enumerate(points.tolist())])
    assert model.predict_one({"x": 20, "y": 20}) >= 0
    events = model.remove_entities(range(300)) + model.flush()
    assert not model.clusters and "died" in [event["type"] for event in events]
    model.update(points, ids=range(300))
    assert len(model.clusters) == 3


def test_entity_field_with_summarizing_engine_raises_settings_error():
    with pytest.raises(SettingsError, match="cannot remove a point"):
        build_settings(entity_field="key", engine="gcstream")
