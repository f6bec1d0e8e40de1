"""The members topic's writes, and the independence of the models under `model_by`."""

from itertools import islice

import numpy as np
import orjson
import pytest

from shoal import Clusterer
from shoal.settings.engines import ENGINE_OPTIONS
from shoal.testing.script import scripted_stream
from tests.support.pipeline_runs import START_MS, generate_evolving_records
from tests.support.record_streams import build_batch, run_pipeline
from tests.support.worker_process import run_cli


def generate_records(count):
    return [
        record | {"id": f"r{seq}", "text": "west side" if record["x"] < 0 else "east side"}
        for seq, record in enumerate(generate_evolving_records(count))
    ]


def fold_members(writes):
    return {key.decode(): orjson.loads(value) for key, value in dict(writes).items() if value}


def assert_window_is_published(run):
    published = fold_members(run.members)
    for name, model in run.pipeline.models.items():
        members = model.get_members()
        assert members and members == {key: published[f"{name}/{key}"] for key in members}
        assert {member["cluster"] for member in members.values()} <= {None, *model.live_ids}


@pytest.mark.parametrize("engine", ENGINE_OPTIONS)
def test_members_and_keywords_under_any_batching_and_restarts_are_equal(engine):
    records = generate_records(1200)
    settings = {"engine": engine, "window": 400, "members": True, "text_field": "text"}
    expected = run_pipeline(records, time_field="time", **settings)
    actual = run_pipeline(records, batch_size=97, restart=True, time_field="time", **settings)
    assert (actual.members, actual.events) == (expected.members, expected.events)
    assert any(cluster["keywords"] for event in actual.events for cluster in event["clusters"])
    assert len(fold_members(actual.members)) == len(records)
    assert_window_is_published(actual)


def test_members_of_stationary_stream_correct_warm_up_with_few_writes():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3000, 2)) + 20 * rng.integers(0, 3, (3000, 1))
    run = run_pipeline([{"x": x, "y": y} for x, y in points.tolist()], members=True, window=1000)
    first_members = [fold_members(run.members)[f"default/#{seq}"] for seq in range(16)]
    assert all(orjson.loads(line)["cluster"] is None for line in run.lines[:16])
    assert sum(member["cluster"] is not None for member in first_members) >= 14
    assert len(run.members) < 1.5 * len(points)


def test_members_when_off_cause_no_writes_and_no_stored_column():
    run = run_pipeline(generate_records(200))
    assert not run.members
    assert not run.pipeline.models["default"].to_state()["window"].keys() & {"published", "texts"}


@pytest.mark.parametrize("settings", [{}, {"max_age": "2m"}])
def test_members_with_repeated_id_follow_the_newest_record(settings):
    records = [record | {"id": seq % 50} for seq, record in enumerate(generate_records(1200))]
    run = run_pipeline(records, members=True, window=200, time_field="time", **settings)
    assert {member["seq"] for member in fold_members(run.members).values()} == {*range(1150, 1200)}


def test_members_after_enabling_or_invalidating_ids_cover_the_whole_window():
    records = generate_records(900)
    run = run_pipeline(records[:600], window=300)
    pipeline = run.pipeline
    pipeline.apply_settings(pipeline.settings.model_copy(update={"members": True}))
    run.members += pipeline.process_batch(
        build_batch(pipeline, records[600:], None, None, 0)
    ).members
    assert_window_is_published(run)
    run.members = pipeline.invalidate_ids(pipeline.get_markers()).members
    assert_window_is_published(run)
    retired = fold_members(run.members + pipeline.retire_all_models("expired").members)
    assert {member["cluster"] for member in retired.values()} == {None}


def test_members_after_entity_tombstone_delete_its_key():
    records = [{"x": record["x"], "y": record["y"]} for record in generate_records(300)]
    keys = [b"v%d" % (seq % 100) for seq in range(300)]
    batch = [*records, None, *records[10:90]], [*keys, b"v7", *keys[10:90]]
    run = run_pipeline(*batch, entity_field="key", members=True)
    assert dict(run.members)[b"default/v7"] is None
    assert len(fold_members(run.members)) == 99
    assert_window_is_published(run)


def test_member_keys_of_models_with_slashes_do_not_collide():
    records = [{"x": 1, "id": "b/c"}] * 20 + [{"x": 1, "id": "c"}] * 20
    run = run_pipeline(records, [b"a"] * 20 + [b"a/b"] * 20, model_by="key", members=True)
    assert fold_members(run.members).keys() == {"a/b/c", "a%2Fb/c"}


def test_cluster_command_with_members_writes_each_rows_last_label(tmp_path):
    records, path, members_path = generate_records(1500), tmp_path / "in.jsonl", tmp_path / "out"
    path.write_bytes(b"\n".join(map(orjson.dumps, records)))
    command = ("cluster", path, "--set", "window=400")
    assert run_cli(*command, "--members", members_path).stdout == run_cli(*command).stdout
    run = run_pipeline(records, times=None, members=True, window=400)
    expected = list(fold_members(run.members + run.pipeline.flush().members).values())
    assert list(map(orjson.loads, members_path.read_bytes().splitlines())) == expected


@pytest.mark.parametrize("settings", [{"window": 300}, {"max_age": "5m"}])
def test_clusterer_on_one_tenant_equals_its_model_under_model_by(settings):
    rng = np.random.default_rng(0)
    is_own = rng.random(3000) < 0.3
    # Times are out of order, and have one gap.
    times = START_MS + 90 * np.arange(3000) + rng.integers(-400, 400, 3000)
    times[2000:] += 3_600_000
    records = [
        {"id": record["id"], "x": record["x"], "y": record["y"], "time": time}
        for record, time in zip(islice(scripted_stream(), 3000), times.tolist(), strict=True)
    ]
    keys = [b"default" if own else b"other" for own in is_own]
    settings = settings | {"time_field": "time"}
    run = run_pipeline(records, keys, batch_size=700, restart=True, model_by="key", **settings)

    clusterer = Clusterer(**settings)
    result = clusterer.update([records[row] for row in np.flatnonzero(is_own)])
    assignments = [orjson.loads(run.lines[row]) for row in np.flatnonzero(is_own)]
    assert result.events == [event for event in run.events if event["model"] == "default"] != []
    assert [None if id_ < 0 else id_ for id_ in result.cluster] == [
        assignment["cluster"] for assignment in assignments
    ]
    assert clusterer.get_members() == run.pipeline.models["default"].get_members()
