"""Operational settings, the memory budget, changed markers and the size of outcomes."""

import numpy as np
import orjson
import pytest

from shoal.errors import SettingsError
from shoal.pipeline import model_manager
from shoal.pipeline.output import MAX_KEY_BYTES
from shoal.pipeline.pipeline import Pipeline
from shoal.state import pack_state, unpack_state
from tests.support.record_streams import (
    START_MS,
    build_batch,
    build_settings,
    generate_xy_records,
    run_pipeline,
)

DAY_MS = 86_400_000


def process_keys(pipeline, keys, start_ms=0, interval_ms=1):
    times = START_MS + start_ms + interval_ms * np.arange(len(keys))
    return pipeline.process_batch(
        build_batch(pipeline, generate_xy_records(len(keys)), keys, times)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"max_models": 1},
        {"memory_mb": 1},
        {"expire_after": "1h", "copy_fields": "x", "id_field": "y"},
        {"snapshot_tick": "1s", "pyramid_base": 3, "grid_cells": 16},
        {"snapshot_tick": "1m", "pyramid_detail": 3, "grid_half_life": 100},
    ],
)
@pytest.mark.parametrize("record_count", [10, 1800])
def test_apply_settings_keeps_models_and_matches_restore_with_new_settings(changes, record_count):
    switched, settings = (
        Pipeline(build_settings(model_by="key")),
        build_settings(model_by="key", **changes),
    )
    process_keys(switched, [b"a", b"b"] * (record_count // 2), interval_ms=200)
    restored = Pipeline.from_state(unpack_state(pack_state(switched.to_state())), settings)
    switched.apply_settings(settings)
    actual, expected = (
        process_keys(pipeline, [b"a", b"b"] * 100, record_count * 200, 200)
        for pipeline in (switched, restored)
    )
    assert (actual.assignments, actual.writes) == (expected.assignments, expected.writes)
    assert pack_state(switched.to_state()) == pack_state(restored.to_state())
    last = orjson.loads(actual.assignments[-1])
    assert last["seq"] == record_count // 2 + 99 and not actual.rejections
    assert ("fields" in last) == ("copy_fields" in changes)
    assert "died" not in {event["type"] for event in actual.events}


def test_apply_settings_with_lower_max_models_rejects_only_new_models():
    pipeline = Pipeline(build_settings(model_by="key"))
    process_keys(pipeline, [b"a", b"b", b"c"] * 10)
    pipeline.apply_settings(build_settings(model_by="key", max_models=2))
    [rejection] = process_keys(pipeline, [b"a", b"b", b"c", b"d"]).rejections
    assert rejection.key == b"d" and "max_models" in rejection.reason


def test_apply_settings_with_model_setting_raises_settings_error():
    with pytest.raises(SettingsError, match="window"):
        Pipeline(build_settings()).apply_settings(build_settings(window=100))


@pytest.mark.parametrize("snapshot_tick", ["1s", "1m"])
def test_apply_settings_with_new_snapshot_tick_keeps_the_pyramid(snapshot_tick):
    run = run_pipeline(generate_xy_records(2000), times=START_MS + 500 * np.arange(2000))
    stored_keys = {key for key, value in dict(run.writes).items() if value}
    run.pipeline.apply_settings(build_settings(snapshot_tick=snapshot_tick))
    writes = process_keys(run.pipeline, [None] * 17, 1_000_000, 500).writes
    assert len(stored_keys) > 12 and len({write.key for write in writes} & stored_keys) <= 4


def test_memory_budget_with_busy_models_shrinks_windows_then_refuses_new_models(monkeypatch):
    monkeypatch.setattr(model_manager, "MEMORY_CHECK_INTERVAL", 256)
    keys = [b"%d" % (row % 3) for row in range(2400)] + [b"%d" % (row % 8) for row in range(2400)]
    run = run_pipeline(generate_xy_records(2400), keys[:2400], model_by="key", memory_mb=1)
    models = run.pipeline.models
    assert sum(model.nbytes for model in models.values()) < 1.2 * 2**20 and not run.rejections
    assert "shortened" in run.notice_text and "idle" not in run.notice_text
    events = run.events + process_keys(run.pipeline, keys[2400:], 2400).events
    assert len(models) == 8 and "evicted" not in {event.get("reason") for event in events}
    [rejection] = process_keys(run.pipeline, [b"0", b"new"], 4800).rejections
    assert rejection.key == b"new" and "memory_mb" in rejection.reason
    run.pipeline.apply_settings(build_settings(model_by="key", memory_mb=64))
    output = process_keys(run.pipeline, [b"new"], 4802)
    assert not output.rejections and "lengthened" in output.notices[0].message


def test_pop_changed_markers_lists_only_changed_models_and_rebuilds_all_markers():
    pipeline, published = Pipeline(build_settings(model_by="key")), {}
    for keys, day, expected_names in [
        ([b"a", b"b", b"c"] * 150, 0, {"a", "b", "c"}),
        ([b"b"] * 150, 10, {"b"}),
        ([], 10, set()),
        ([b"d"] * 150, 15, {"a", "c", "d"}),
    ]:
        if keys:
            process_keys(pipeline, keys, day * DAY_MS)
        changed = pipeline.pop_changed_markers()
        published = {
            name: marker for name, marker in (published | changed["models"]).items() if marker
        }
        assert changed["models"].keys() == expected_names
        assert changed | {"models": published} == pipeline.get_markers()
        assert pipeline.cluster_count == sum(len(marker["live"]) for marker in published.values())
        assert pipeline.next_id == max(marker["next_id"] for marker in published.values()) > 0


@pytest.mark.parametrize(("max_models", "expected_seq"), [(3, 300), (1, 0)])
def test_returning_model_continues_counters_only_among_last_max_models_dropped(
    max_models, expected_seq
):
    pipeline = Pipeline(build_settings(model_by="key", max_models=max_models))
    outputs = [
        process_keys(pipeline, [key] * 300, 20 * index * DAY_MS)
        for index, key in enumerate(
            [b"a", b"b", b"a"] if max_models > 1 else [b"a", b"b", b"c", b"a"]
        )
    ]
    earlier = [event for output in outputs[:-1] for event in output.events if event["model"] == "a"]
    first = next(event for event in outputs[-1].events if event["model"] == "a")
    assert orjson.loads(outputs[-1].assignments[0])["seq"] == expected_seq
    assert first["number"] == (len(earlier) if expected_seq else 0)
    assert first["cluster"] > max(event["cluster"] for event in earlier)


@pytest.mark.parametrize("row", [0, 20])
def test_oversized_key_is_rejected_with_a_shortened_key(row):
    keys = [b"k" * MAX_KEY_BYTES] * 21
    keys[row] = b"k" * 1_000_000
    [rejection] = process_keys(Pipeline(build_settings()), keys).rejections
    assert (rejection.row, rejection.key) == (row, b"k" * 1024) and "1000000" in rejection.reason


@pytest.mark.parametrize("value", [b"x" * 800_000, b"\x00" * 800_000], ids=["text", "escaped"])
def test_rejection_with_large_key_and_value_fits_in_a_kafka_record(value):
    pipeline, key = Pipeline(build_settings()), b"k" * MAX_KEY_BYTES
    [rejection] = pipeline.process_batch(build_batch(pipeline, [value], [key])).rejections
    assert rejection.key == key and len(key) + len(rejection.value) < 950_000
