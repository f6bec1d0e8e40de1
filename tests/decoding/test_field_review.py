import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from shoal import Clusterer
from shoal.state import pack_state
from shoal.timestamps import NO_TIME
from tests.support.pipeline_runs import START_MS, PipelineRun
from tests.support.record_streams import generate_points, generate_xy_records, run_pipeline

LIFECYCLE_TYPES = ("born", "died", "split", "merged")


def add_field(records, name, values):
    """A value of None leaves the field out."""
    pairs = zip(records, np.asarray(values).tolist(), strict=True)
    return [record if value is None else record | {name: value} for record, value in pairs]


def get_lifecycle_types(result, after_seq):
    return [
        event["type"]
        for event in result.events
        if event["type"] in LIFECYCLE_TYPES and event["seq"] > after_seq
    ]


NON_FEATURES = {
    "row number": lambda rng, rows: rows,
    "countdown": lambda rng, rows: 5000 - rows,
    "log position": lambda rng, rows: 7_300_000 + np.cumsum(rng.integers(40, 4000, len(rows))),
    "idle, then rising": lambda rng, rows: 9 * 10**8 + np.cumsum((rows > 300) * (1 + rows % 7)),
    "byte total": lambda rng, rows: np.cumsum(rng.lognormal(6, 1, len(rows)).astype(int) + 1),
    "uptime": lambda rng, rows: 512.25 + rows * 0.37 + rng.normal(0, 0.01, len(rows)),
    "arrival time": lambda rng, rows: np.cumsum(rng.exponential(0.2, len(rows))),
    "jittered epoch": lambda rng, rows: 1.8e9 + rows * 2.0 + rng.normal(0, 3, len(rows)),
    "short serial": lambda rng, rows: rng.choice(rng.integers(10**6, 10**8, 25), len(rows)),
    "long serial": lambda rng, rows: rng.integers(10**15, 9 * 10**15, len(rows)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", NON_FEATURES)
def test_field_review_excludes_counters_and_serials_with_neutral_name(kind, seed):
    values = NON_FEATURES[kind](np.random.default_rng(seed), np.arange(900))
    result = run_pipeline(add_field(generate_xy_records(900, seed=seed), "gauge", values))
    assert result.field_names == ["x", "y"] and "gauge (" in result.notice_text
    assert len(result.centers) == 3


def test_field_review_excludes_counter_that_rises_per_source():
    rng, hosts = np.random.default_rng(0), np.arange(900) % 12
    totals = rng.integers(0, 10**7, 12) + rng.integers(1, 900, (75, 12)).cumsum(axis=0)
    records = add_field(generate_xy_records(900), "host", [f"h{host}" for host in hosts])
    assert run_pipeline(add_field(records, "rx", totals.ravel())).field_names == ["x", "y"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [None, 1, 1000])
def test_field_review_keeps_feature_by_which_file_is_sorted(scale, seed):
    points = generate_points(1500, seed=seed)
    points = np.rint(points * scale).astype(int) if scale else points
    records = [{"x": x, "y": y} for x, y in sorted(points.tolist())]
    result = run_pipeline(records)
    assert result.field_names == ["x", "y"] and "changed the fields" not in result.notice_text


@pytest.mark.parametrize("seed", range(2))
def test_field_review_keeps_sorted_feature_that_rises_steadily_within_clusters(seed):
    rng = np.random.default_rng(seed)
    prices = np.sort(rng.choice([20, 50, 90], 900) + rng.uniform(0, 9, 900))
    result = run_pipeline(add_field(generate_xy_records(900), "price", prices))
    assert "price" in result.field_names and "a counter" not in result.notice_text


@pytest.mark.parametrize(("speed", "decimals"), [(0.01, 3), (0.3, 3), (0.3, 0), (2, 3)])
def test_field_review_keeps_drifting_coordinate(speed, decimals):
    points = generate_points(2500, group_count=1)
    points[:, 0] += speed * np.arange(2500)
    result = run_pipeline([{"x": x, "y": y} for x, y in points.round(decimals).tolist()])
    assert result.field_names == ["x", "y"]


@pytest.mark.parametrize(("seed", "level"), [(0, 0.003), (1, 25), (2, 4e6)])
def test_late_field_under_missing_zero_gives_one_birth_and_keeps_ids(seed, level):
    rng = np.random.default_rng(seed)
    has_field = (np.arange(2600) > 1100) & (rng.random(2600) < 0.3)
    values = np.where(has_field, level * rng.normal(1, 0.08, 2600), None)
    records = add_field(generate_xy_records(2600, seed=seed, group_count=1), "drops", values)
    result = run_pipeline(records, missing="zero")
    assert get_lifecycle_types(result, 1100) == ["born"]
    assert adjusted_rand_score(has_field[-400:], list(map(str, result.cluster_ids[-400:]))) > 0.9
    assert "--set missing=zero" in run_pipeline(records).notice_text


@pytest.mark.parametrize("seed", range(2))
def test_late_field_that_follows_clusters_is_added_and_keeps_ids(seed):
    records, rng = generate_xy_records(2600, seed=seed), np.random.default_rng(seed)
    levels = np.array([round(record["x"] / 20) % 3 for record in records]) * 700
    values = np.where(np.arange(2600) > 1000, levels + rng.normal(0, 30, 2600), None)
    result = run_pipeline(add_field(records, "rpm", values))
    assert result.field_names == ["x", "y", "rpm"] and not result.rejections
    assert get_lifecycle_types(result, 1000) == []


@pytest.mark.parametrize("level", [1e-5, 0.5, 9, 3e4])
def test_constant_field_that_starts_to_vary_gives_one_birth_in_any_unit(level):
    rng = np.random.default_rng(0)
    is_faulty = (np.arange(3200) > 2200) & (rng.random(3200) < 0.3)
    points = rng.normal([7, 90, level], [1, 2, level / 10], (3200, 3))
    points[:, 2] *= is_faulty
    result = run_pipeline([dict(zip("abc", row, strict=True)) for row in points.tolist()])
    assert get_lifecycle_types(result, 2200) == ["born"]


@pytest.mark.parametrize("absent_share", [0.1, 0.5, 1.0])
def test_record_without_automatically_selected_field_is_labeled(absent_share):
    rng = np.random.default_rng(0)
    is_absent = (np.arange(1500) > 40) & (rng.random(1500) < absent_share)
    values = np.where(is_absent, None, rng.normal(5, 1, 1500))
    result = run_pipeline([*add_field(generate_xy_records(1500), "z", values), {"other": 1}])
    assert list(result.rejection_reasons) == [1500] and len(result.centers) == 3
    assert "model_by" in result.rejection_reasons[1500]
    assert ("z" in result.field_names) == (absent_share < 0.5)


def generate_changing_records(count, seed, names):
    """Return records with a serial number, a sentinel, a gap and a late field."""
    rng = np.random.default_rng(seed)
    points = generate_points(count, 3, seed)
    points[rng.random(count) < 0.05, 0] = -9999
    records = [dict(zip(names, row, strict=True)) for row in points.tolist()]
    for row, record in enumerate(records):
        if row < count // 3:
            del record[names[2]]
        if row % 23 == 5:
            record[names[1]] = None
    return add_field(records, "unit", rng.choice(rng.integers(10**6, 10**8, 20), count))


@pytest.mark.parametrize(("batch_size", "restart"), [(1, False), (97, True)])
def test_field_changes_are_independent_of_batching_and_restarts(batch_size, restart):
    tenants = [generate_changing_records(600, 0, "abc"), generate_changing_records(600, 1, "cde")]
    records = [record for pair in zip(*tenants, strict=True) for record in pair]
    records[50::101] = [{"a": True, "d": True}] * len(records[50::101])
    options = {"keys": [b"p", b"q"] * 600, "model_by": "key"}
    expected = run_pipeline(records, **options)
    assert {tuple(center) for center in expected.centers} == {tuple("abc"), tuple("cde")}
    result = run_pipeline(records, batch_size=batch_size, restart=restart, **options)
    assert result == expected
    assert pack_state(result.pipeline.to_state()) == pack_state(expected.pipeline.to_state())


def test_history_after_field_changes_counts_every_record_in_current_fields():
    records = generate_changing_records(1500, 3, "abc")
    run = PipelineRun(add_field(records, "time", START_MS + 200 * np.arange(1500)))
    result = run.get_history().horizon("4m")
    assert result["missing"] == 0 and result["records"] > 1000
    centers = sorted(list(cluster["centre"].values()) for cluster in result["clusters"])
    assert centers == pytest.approx(np.outer([20, 40, 60], np.ones(3)), abs=1)


def test_clusterer_on_one_tenant_equals_that_tenants_model():
    first, second = generate_changing_records(700, 2, "abc"), generate_xy_records(700)
    records = [
        record | {"tenant": name}
        for pair in zip(first, second, strict=True)
        for name, record in zip("pq", pair, strict=True)
    ]
    result = run_pipeline(records, times=np.full(1400, NO_TIME), model_by="tenant")
    expected = [-1 if id_ is None else id_ for id_ in result.cluster_ids[::2]]
    assert max(expected) >= 2
    assert Clusterer().update(first).cluster.tolist() == expected
    assert Clusterer().update(pd.DataFrame(first)).cluster.tolist() == expected


@pytest.mark.parametrize(
    ("settings", "suggestion"),
    [
        ({"fields": "latncy,size"}, "Latency"),
        ({"fields": "size,load"}, "cpu.load"),
        ({"model_by": "tennant"}, "tenant"),
        ({"entity_field": "Tenant"}, "tenant"),
        ({"explode": "item"}, "items"),
        ({"ignore": "sise"}, "size"),
    ],
)
def test_misspelled_field_name_gets_suggestion(settings, suggestion):
    record = {"Latency": 1.5, "size": 2, "cpu": {"load": 1}, "tenant": "a", "items": [{"x": 1}]}
    result = run_pipeline([record] * 20, **settings)
    assert f"did you mean {suggestion}?" in f"{result.rejection_reasons} {result.notice_text}"
