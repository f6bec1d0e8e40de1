import copy
from itertools import islice

import pytest

from shoal import testing
from shoal.replay.runner import ReplayError, TimeRange, merge_recorded_settings, run_replay
from shoal.replay.sinks import FixtureSink
from shoal.replay.verify import MismatchError, verify_replay
from shoal.settings.load import Settings
from tests.support.memory_deployment import MemoryDeployment


@pytest.fixture
def deployment():
    """Six worker runs of 100 records, 12 s apart; the last three are within the replay period."""
    deployment = MemoryDeployment(replay_period="30s")
    deployment.start_times = [
        deployment.run_until_idle(100, killed=index == 4) for index in range(6)
    ]
    return deployment


def test_replay_from_start_matches_published_output_and_writes_nothing(deployment):
    partitions = [partition for topic in deployment.kafka.topics.values() for partition in topic]
    end_offsets = [partition.end_offset for partition in partitions]
    assert deployment.replay_output() == deployment.read_assignments()
    assert deployment.replay_output("events") == deployment.read_published("events") != []
    assert [partition.end_offset for partition in partitions] == end_offsets


def test_replay_of_time_range_needs_no_input_before_checkpoint(deployment):
    for partition in deployment.kafka.input_partitions:
        partition.delete_before(100)
    since_ms, until_ms = deployment.start_times[4] + 500, deployment.start_times[5] + 1000
    replayed = deployment.replay_output(since_ms=since_ms, until_ms=until_ms)
    first_seq = replayed[0]["seq"]
    assert replayed == deployment.read_assignments()[first_seq : first_seq + len(replayed)]
    in_range = [
        assignment
        for assignment in deployment.read_assignments()
        if since_ms <= assignment["time"] < until_ms
    ]
    assert [assignment for assignment in replayed if assignment in in_range] == in_range
    assert replayed[0] == in_range[0]
    assert replayed[-1] == in_range[-1]


def test_replay_from_time_outside_replay_period_is_refused(deployment):
    with pytest.raises(ReplayError, match="outside the replay period"):
        deployment.replay_output(since_ms=deployment.start_times[1])


def test_replay_with_changed_settings_keeps_recorded_order(deployment):
    published = deployment.read_assignments()
    deployment.update_settings(fields="x", min_cluster_size=150)
    what_if = deployment.replay_output()
    assert [assignment["id"] for assignment in what_if] == [
        assignment["id"] for assignment in published
    ]
    assert what_if != published
    with pytest.raises(MismatchError, match="first difference"):
        verify_replay(deployment.create_context(), TimeRange())


def test_merge_recorded_settings_prefers_explicit_settings(deployment):
    assert merge_recorded_settings(Settings(input="in"), deployment.read_progress()).window == 200
    assert (
        merge_recorded_settings(
            Settings(input="in", window=8192), deployment.read_progress()
        ).window
        == 8192
    )


def test_replay_without_recorded_order_is_independent_of_fetch_sizes():
    deployment = MemoryDeployment(partition_count=3)
    deployment.produce_records(500, partition=2)
    deployment.produce_records(2000)
    replayed = deployment.replay_output()
    assert len(replayed) == 2500
    assert deployment.replay_output() == replayed
    with pytest.raises(ReplayError, match="has published nothing"):
        verify_replay(deployment.create_context(), TimeRange())


@pytest.mark.parametrize(
    ("mutation", "message"),
    [
        ("change", r"assignments, partition 1, offset \d+: published .*differing in seq"),
        ("remove", r"assignments, partition 1, offset \d+: published"),
        ("repeat", "the replay ends without"),
        ("truncate", "it ends without"),
    ],
)
def test_verify_with_modified_output_reports_first_difference(deployment, mutation, message):
    partition = deployment.kafka.topics[deployment.kafka.topic_names.assignments][1]
    record = partition.records[70]
    if mutation == "change":
        partition.records[70] = record._replace(value=record.value.replace(b'"seq":', b'"seq":9'))
    elif mutation == "repeat":
        partition.append_record(record.key, record.value, 0)
    else:
        del partition.records[70 if mutation == "remove" else -1]
    with pytest.raises(MismatchError, match=message):
        verify_replay(deployment.create_context(), TimeRange())


def test_verify_with_expired_output_compares_digests(deployment):
    deployment.kafka.topics[deployment.kafka.topic_names.assignments][0].delete_before(50)
    assert verify_replay(deployment.create_context(), TimeRange()).record_count == 600
    last = deployment.kafka.input_partitions[0].records.pop()
    deployment.kafka.input_partitions[0].records.append(
        last._replace(value=last.value.replace(b'"r', b'"other'))
    )
    with pytest.raises(MismatchError, match="output digest differs"):
        verify_replay(deployment.create_context(), TimeRange())


def test_verify_after_upgrade_skips_old_version_and_compares_new_range(monkeypatch):
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    partition = deployment.kafka.input_partitions[
        0
    ]  # simulates new code: same offsets, different output
    partition.records = [record._replace(value=b'{"x":90,"y":90}') for record in partition.records]
    next_version = deployment.read_progress().algorithm_version + 1
    for module in ("worker.recovery", "replay.verify", "replay.runner"):
        monkeypatch.setattr(f"shoal.{module}.ALGORITHM_VERSION", next_version)
    with pytest.raises(ReplayError, match=r"nothing was verified\. Skipped"):
        verify_replay(deployment.create_context(), TimeRange())
    upgrade_time_ms = deployment.run_until_idle(200)
    result = verify_replay(deployment.create_context(), TimeRange())
    assert result.record_count == 200
    assert f"algorithm version {next_version - 1} wrote" in result.describe_skipped()
    assert (
        verify_replay(deployment.create_context(), TimeRange(since_ms=upgrade_time_ms)).record_count
        == 200
    )
    assert deployment.replay_output()[400:] == deployment.read_assignments()[400:]


@pytest.mark.parametrize("tasks", ["single", "per_partition"])
def test_exported_fixture_reproduces_output_without_broker(tasks, tmp_path):
    deployment = MemoryDeployment(tasks=tasks, model_by="key")
    deployment.run_until_idle(300)
    since_ms = deployment.produce_records(300)
    deployment.kafka.input_partitions[0].append_record(None, None, since_ms + 20_000)
    deployment.run_until_idle()
    sink = FixtureSink(deployment.create_context())
    run_replay(deployment.create_context(), TimeRange(since_ms), sink)
    (tmp_path / "fixture").write_bytes(sink.fixture.to_bytes())

    fixture = testing.load_fixture(tmp_path / "fixture")
    results = fixture.run()
    assert results == fixture.expected == fixture.run()
    published = [
        assignment
        for assignment in deployment.read_published("assignments")
        if assignment["time"] >= since_ms
    ]
    assert sorted(results.assignments, key=str) == sorted(published, key=str)
    assert results.rejections == deployment.read_published("rejected") != []


def test_assert_matches_tolerates_only_small_float_differences():
    expected = testing.Results([{"cluster": 1000000, "score": 0.5}])
    near, far, relabeled = (copy.deepcopy(expected) for _ in range(3))
    near.assignments[0]["score"] += 1e-6
    far.assignments[0]["score"] += 1e-2
    relabeled.assignments[0]["cluster"] += 1
    testing.assert_matches(near, expected)
    testing.assert_matches(far, expected, tolerance=0.1)
    for actual, message in (
        (far, "score is 0.51"),
        (relabeled, "cluster"),
        (testing.Results(), "0 it"),
    ):
        with pytest.raises(AssertionError, match=rf"results\.assignments.*{message}"):
            testing.assert_matches(actual, expected)


@pytest.mark.parametrize("seed", [0, 1])
def test_scripted_stream_produces_all_six_event_types(seed):
    records = islice(testing.scripted_stream(seed), testing.SCRIPT_RECORDS)
    events = testing.run_records(records, **testing.SCRIPTED_SETTINGS).events
    # A share surges only where one weight rises to 6, or falls back and doubles the others'.
    phases = [item["seq"] / testing.SCRIPT_RECORDS for item in events if item["type"] == "surged"]
    assert all(0.45 < phase < 0.55 or 0.7 < phase < 0.8 for phase in phases), phases
    assert {event["type"] for event in events} - {"surged"} == {
        "born",
        "died",
        "split",
        "merged",
        "moved",
        "resized",
    }
