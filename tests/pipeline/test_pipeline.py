import numpy as np
import orjson
import pytest

from shoal.errors import StateError
from shoal.pipeline import model_manager
from shoal.pipeline.pipeline import Pipeline
from shoal.state import pack_state
from tests.support.record_streams import (
    START_MS,
    build_batch,
    build_settings,
    generate_xy_records,
    run_pipeline,
)

DAY_MS = 86_400_000


def generate_tenant_records(count=3000):
    """Return records and times: changing tenants over 40 days, late categories and bad records."""
    rng = np.random.default_rng(1)
    records = [
        record
        | {
            "t": int(row // 500 + rng.integers(0, 3)) % 6,
            "c": min(row // 700, 9 * (row % 50 == 0)),
            "id": row,
        }
        for row, record in enumerate(generate_xy_records(count))
    ]
    records[5::97] = [b"{"] * len(records[5::97])
    return records, START_MS + np.arange(count) // 300 * 4 * DAY_MS + np.arange(count) * 10


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ({"expire_after": "7d", "max_models": 3}, "expired"),
        ({"memory_mb": 1, "expire_after": None}, "evicted"),
    ],
)
@pytest.mark.parametrize(("batch_size", "restart"), [(1, False), (211, True)])
def test_output_with_model_eviction_is_independent_of_batching_and_restarts(
    batch_size, restart, policy, reason, monkeypatch
):
    monkeypatch.setattr(model_manager, "MEMORY_CHECK_INTERVAL", 256)
    records, times = generate_tenant_records()
    settings = {
        "model_by": "t",
        "categorical": "c",
        "copy_fields": "t",
        "max_categories": 100,
    } | policy
    expected = run_pipeline(records, times=times, **settings)
    assert reason in {event.get("reason") for event in expected.events} and expected.writes
    hit_model_limit = any("max_models" in text for text in expected.rejection_reasons.values())
    assert hit_model_limit == ("max_models" in policy)
    result = run_pipeline(records, times=times, batch_size=batch_size, restart=restart, **settings)
    assert result == expected
    assert pack_state(result.pipeline.to_state()) == pack_state(expected.pipeline.to_state())


def test_restart_during_schema_inference_loses_no_record():
    records = [{"odd": 1}, *generate_xy_records(200)]
    assert run_pipeline(records, batch_size=7, restart=True) == run_pipeline(records)


def test_model_by_key_matches_separate_runs():
    first, second = generate_xy_records(600), generate_xy_records(600, seed=1, group_count=2)
    interleaved = [record for pair in zip(first, second, strict=True) for record in pair]
    result = run_pipeline(
        interleaved, keys=[b"acme", b"\xff\x00"] * 600, times=np.zeros(1200), model_by="key"
    )
    assert {row["model"] for row in result.assignments} == {"acme", "hex:ff00"}
    assert result.cluster_ids[0::2] == run_pipeline(first, times=np.zeros(600)).cluster_ids
    assert result.cluster_ids[1::2] == run_pipeline(second, times=np.zeros(600)).cluster_ids


def test_model_by_key_rejects_invalid_keys_and_avoids_name_collisions():
    result = run_pipeline(
        generate_xy_records(4), keys=[None, b"\xff", b"hex:ff", b"k" * 201], model_by="key"
    )
    assert list(result.rejection_reasons) == [0, 3]
    assert len({row["model"] for row in result.assignments}) == 2


def test_idle_model_expires_after_14_days_and_returns_with_new_ids():
    keys = [b"a"] * 300 + [b"b"] * 600 + [b"a"] * 300
    days = np.repeat([0, 13, 15, 16], 300)
    result = run_pipeline(
        generate_xy_records(1200), keys=keys, times=START_MS + days * DAY_MS, model_by="key"
    )
    events = [event for event in result.events if event["model"] == "a"]
    deaths = [event for event in events if event.get("reason") == "expired"]
    assert deaths and {event["time"] for event in deaths} == {START_MS + 15 * DAY_MS}
    assert {event["cluster"] for event in deaths} == set(result.cluster_ids[200:300]) - {None}
    assert min(set(result.cluster_ids[900:]) - {None}) > max(event["cluster"] for event in deaths)
    assert [event["number"] for event in events] == [*range(len(events))]
    assert result.assignments[900]["seq"] == 300
    assert any(write.value is None for write in result.writes)


def test_eviction_over_memory_budget_drops_longest_idle_model(monkeypatch):
    monkeypatch.setattr(model_manager, "MEMORY_CHECK_INTERVAL", 100)
    keys = [b"%d" % (row // 300) for row in range(3001)]
    times = START_MS + np.arange(3001) // 300 * DAY_MS
    result = run_pipeline(generate_xy_records(3001), keys, times, model_by="key", memory_mb=1)
    evicted = [int(event["model"]) for event in result.events if event.get("reason") == "evicted"]
    assert evicted == sorted(evicted) and evicted[0] == 0 and "memory_mb" in result.notice_text
    *older_models, _ = result.pipeline.models.values()
    assert 2**19 < sum(model.nbytes for model in older_models) <= 2**20


def test_single_outlying_time_expires_no_model():
    times = np.full(400, START_MS)
    times[300] += 9999 * DAY_MS
    result = run_pipeline(
        generate_xy_records(400), keys=[b"a", b"b"] * 200, times=times, model_by="key"
    )
    assert "expired" not in {event.get("reason") for event in result.events}


def test_state_of_thousand_small_models_is_under_4_mb():
    keys = [b"%d" % (row % 1000) for row in range(5000)]
    pipeline = run_pipeline(generate_xy_records(5000), keys=keys, model_by="key").pipeline
    assert pipeline.model_count == 1000 and len(pack_state(pipeline.to_state())) < 4_000_000


def test_model_name_includes_partition():
    pipeline = Pipeline(build_settings(), partition=3)
    lines = pipeline.process_batch(build_batch(pipeline, generate_xy_records(40))).assignments
    assert {orjson.loads(line)["model"] for line in lines} == {"default@3"}


def test_invalidate_ids_on_new_pipeline_ends_published_ids_and_continues_counters():
    original = run_pipeline(generate_xy_records(500))
    markers = orjson.loads(orjson.dumps(original.pipeline.get_markers()))
    restarted = Pipeline(build_settings())
    deaths = restarted.invalidate_ids(markers).events
    assert [event["cluster"] for event in deaths] == markers["models"]["default"]["live"] != []
    assert restarted.get_markers()["models"]["default"]["live"] == []
    output = restarted.process_batch(build_batch(restarted, generate_xy_records(1500)))
    numbers = [event["number"] for event in original.events + deaths + output.events]
    assert numbers == [*range(len(numbers))]
    assert [orjson.loads(line)["seq"] for line in output.assignments] == [*range(500, 2000)]
    assert output.cluster[output.cluster >= 0].min() >= original.pipeline.next_id


def test_relabel_batch_uses_latest_model_and_changes_no_state():
    records = [*generate_xy_records(150), b"{"]
    pipeline = run_pipeline(records).pipeline
    pipeline.flush()
    before = pack_state(pipeline.to_state())
    output = pipeline.relabel_batch(build_batch(pipeline, records))
    assert len(set(output.cluster[:15]) - {-1}) == 3 and len(output.rejections) == 1
    assert pack_state(pipeline.to_state()) == before


def test_from_state_with_missing_key_raises_state_error():
    state = run_pipeline(generate_xy_records(50)).pipeline.to_state()
    del state["fleet"]["seen"]
    with pytest.raises(StateError, match="corrupt"):
        Pipeline.from_state(state, build_settings())
