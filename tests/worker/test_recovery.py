import orjson
import pytest
from structlog.testing import capture_logs

from shoal.decoding.registry import RegistryUnavailableError
from shoal.errors import SettingsError, ShoalError, StateError
from shoal.kafka.checkpoints import REPLAY_CHECKPOINTS_PER_PERIOD
from shoal.pipeline.pipeline import Pipeline
from shoal.replay.runner import TimeRange
from shoal.replay.verify import verify_replay
from shoal.worker.reset import Reset, Skip
from shoal.worker.validation import LostInputError
from tests.support import oracle
from tests.support.memory_broker import Partition
from tests.support.memory_deployment import MemoryDeployment


def modify_state_records(deployment, key_prefix, modify):
    partition = deployment.kafka.state_partitions[0]
    partition.records = [
        record._replace(value=modify(record.value))
        if record.key.startswith(key_prefix) and record.value
        else record
        for record in partition.records
    ]


def test_backlog_with_uneven_fetches_is_merged_by_time():
    deployment = MemoryDeployment(partition_count=3)
    for partition in (2, 0, 1, 0):
        deployment.produce_records(150, partition)
    deployment.run_until_idle()
    # A partition's clock is a median of five times, so each run's first two records sort early.
    times = [
        assignment["time"]
        for assignment in deployment.read_assignments()
        if assignment["offset"] % 150 >= 2
    ]
    assert len(times) == 592
    assert times == sorted(times)


def test_burst_at_idle_worker_is_merged_by_time():
    deployment = MemoryDeployment(partition_count=8)
    worker = deployment.create_worker()
    deployment.run_worker(worker, 2)
    deployment.produce_records(2400)
    deployment.run_worker(worker)
    times = [
        assignment["time"]
        for assignment in deployment.read_assignments()
        if assignment["offset"] >= 2
    ]
    assert len(times) == 2384
    assert times == sorted(times)


def test_idle_partition_does_not_delay_other_partitions():
    deployment = MemoryDeployment(partition_count=3)
    worker = deployment.create_worker()
    deployment.run_worker(worker, 2)
    deployment.produce_records(103, partition=1)
    deployment.run_worker(worker, 1)
    assert len(deployment.read_assignments()) == 103


@pytest.mark.parametrize(
    ("start", "expected_count"), [("earliest", 70), ("latest", 10), ("time", 30)]
)
def test_from_setting_applies_only_to_first_start(start, expected_count):
    deployment = MemoryDeployment()
    deployment.produce_records(40)
    time_ms = deployment.produce_records(20)
    deployment.update_settings(**{"from": str(time_ms) if start == "time" else start})
    deployment.run_until_idle()
    deployment.run_until_idle(10)
    assert len(deployment.read_assignments()) == expected_count


@pytest.mark.parametrize("tasks", ["single", "per_partition"])
def test_added_partition_is_read_from_first_offset(tasks):
    deployment = MemoryDeployment(tasks=tasks, **{"from": "latest"})
    worker = deployment.create_worker()
    deployment.run_worker(worker, 1)
    deployment.kafka.add_partitions("in", 3)
    deployment.produce_records(60)
    deployment.run_worker(worker)
    oracle.assert_one_outcome_per_record(deployment.kafka)


def test_toggling_assignments_does_not_change_events():
    toggled, reference = MemoryDeployment(1, assignments=False), MemoryDeployment(1)
    for deployment in (toggled, reference):
        deployment.run_until_idle(400, killed=True)
        deployment.update_settings(assignments=True)
        deployment.run_until_idle(100)
    assert toggled.read_published("events") == reference.read_published("events") != []
    assert toggled.read_assignments() == reference.read_assignments()[400:]
    assert verify_replay(toggled.create_context(), TimeRange()).record_count == 500


def test_registry_outage_pauses_worker_without_rejections(monkeypatch):
    def raise_unavailable(*_):
        raise RegistryUnavailableError("down")

    deployment = MemoryDeployment()
    worker = deployment.create_worker()
    deployment.produce_records(100)
    deployment.run_worker(worker, 3)
    with monkeypatch.context() as outage:
        outage.setattr(Pipeline, "process_batch", raise_unavailable)
        deployment.produce_records(100)
        deployment.run_worker(worker, 20)
        assert len(deployment.read_assignments()) == 100
        assert not deployment.monitor.is_ready
    deployment.run_worker(worker)
    assert deployment.monitor.is_ready
    assert len(deployment.read_assignments()) == 200
    oracle.assert_matches_uninterrupted_run(deployment.kafka)


@pytest.mark.parametrize("cause", ["changed records", "expired order"])
def test_recovery_that_cannot_recompute_ends_live_ids_and_reuses_none(cause):
    deployment = MemoryDeployment()
    deployment.run_until_idle(600, killed=True)
    original_ids = deployment.compute_live_ids()
    if cause == "changed records":  # simulates new code: same offsets, different output
        partition = deployment.kafka.input_partitions[0]
        partition.records = [
            record._replace(value=b'{"x":90,"y":90}') for record in partition.records
        ]
    else:
        order = deployment.kafka.topics[deployment.kafka.topic_names.order][0]
        order.delete_before(order.end_offset)
    with capture_logs() as logs:
        deployment.run_until_idle(600, killed=True)
        deployment.run_until_idle(100)
    assert sum("ids that are unaffected" in entry["event"] for entry in logs) == 1
    assert original_ids
    assert deployment.compute_live_ids().isdisjoint(original_ids)
    later_ids = {
        ("default", assignment["cluster"]) for assignment in deployment.read_assignments()[600:]
    }
    assert later_ids.isdisjoint(original_ids)
    assert [assignment["seq"] for assignment in deployment.read_assignments()] == list(range(1300))
    events = deployment.read_published("events")
    assert [event["number"] for event in events] == list(range(len(events)))


def test_recovery_after_clean_stop_needs_no_input_records():
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    original_ids = deployment.compute_live_ids()
    for partition in deployment.kafka.input_partitions:
        partition.delete_before(partition.end_offset)
    deployment.run_until_idle(1)
    assert deployment.compute_live_ids() == original_ids != set()


def test_checkpoint_count_is_bounded_by_replay_period():
    deployment = MemoryDeployment(checkpoint_every="1s", replay_period="16s")
    worker = deployment.create_worker()
    for _ in range(60):
        deployment.produce_records(5)
        deployment.run_worker(worker, 1)
    worker.release_tasks()
    assert (
        REPLAY_CHECKPOINTS_PER_PERIOD // 2
        <= len(deployment.read_progress().get_checkpoints_by_slot())
        <= REPLAY_CHECKPOINTS_PER_PERIOD + 4
    )
    keys = {
        record.key for record in deployment.kafka.read_topic(deployment.kafka.topic_names.state)
    }
    assert len(keys) <= REPLAY_CHECKPOINTS_PER_PERIOD + 7
    oracle.assert_no_orphaned_chunks(deployment.kafka)


@pytest.mark.parametrize(
    ("key_prefix", "modify", "message"),
    [
        (b"chunk", lambda value: value[:-1] + b"!", "corrupt.*shoal reset"),
        (b"chunk", lambda value: None, "incomplete.*shoal reset"),
        (b"progress", lambda value: value[:50], "corrupt.*shoal reset"),
        (b"progress", lambda value: None, "corrupt.*shoal reset"),
        (b"progress", lambda value: orjson.dumps({"format": 99}), "newer.*upgrade Shoal$"),
    ],
)
def test_unreadable_state_stops_worker_and_reset_reuses_no_id(key_prefix, modify, message):
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    original_ids = deployment.compute_live_ids()
    modify_state_records(deployment, key_prefix, modify)
    with pytest.raises(StateError, match=message):
        deployment.run_until_idle(400)
    assert len(deployment.read_assignments()) == 400
    Reset(deployment.create_context(), "earliest").apply_changes()
    deployment.run_until_idle()
    assert deployment.compute_live_ids() - original_ids


def test_deleted_state_topic_raises_state_error():
    deployment = MemoryDeployment()
    deployment.run_until_idle(100)
    deployment.kafka.topics[deployment.kafka.topic_names.state] = [Partition()]
    with pytest.raises(StateError, match="state was deleted"):
        deployment.run_until_idle()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"window": 300}, "window was 200 and is now 300"), ({"tasks": "per_partition"}, "tasks was")],
)
def test_changed_settings_stop_worker_until_reset(change, message):
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    original_ids = deployment.compute_live_ids()
    deployment.update_settings(**change)
    with pytest.raises(SettingsError, match=message):
        deployment.run_until_idle()
    reset = Reset(deployment.create_context(), "latest")
    assert f"`died` for {len(original_ids)} cluster" in reset.describe_effects()[0]
    reset.apply_changes()
    assert deployment.compute_live_ids() == set()
    assert not oracle.get_latest_values(
        deployment.kafka.read_topic(deployment.kafka.topic_names.snapshots)
    )
    deployment.run_until_idle(800)
    assert deployment.compute_live_ids()
    oracle.assert_one_outcome_per_record(deployment.kafka)
    oracle.assert_no_orphaned_chunks(deployment.kafka)
    assert verify_replay(deployment.create_context(), TimeRange()).record_count == 800


def test_expired_saved_offset_stops_worker_and_skip_keeps_model():
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    original_ids = deployment.compute_live_ids()
    assert Skip(deployment.create_context(), "earliest").describe_effects() == []
    deployment.produce_records(20)
    deployment.kafka.input_partitions[1].delete_before(207)
    with pytest.raises(LostInputError, match=r"partition 1 .* offsets 200 to 206.*reset --skip"):
        deployment.run_until_idle()
    skip = Skip(deployment.create_context(), "earliest")
    assert skip.describe_effects() == [
        "Partition 1: skip offsets 200 to 206, which will get no outcome."
    ]
    skip.apply_changes()
    deployment.run_until_idle()
    assert [assignment["seq"] for assignment in deployment.read_assignments()] == list(range(413))
    assert deployment.compute_live_ids() == original_ids
    assert verify_replay(deployment.create_context(), TimeRange()).record_count == 13


def test_recreated_input_stops_running_worker_and_skip_reads_new_topic():
    deployment = MemoryDeployment()
    worker = deployment.create_worker()
    deployment.produce_records(400)
    deployment.run_worker(worker, 40)
    original_ids = deployment.compute_live_ids()
    deployment.kafka.topics["in"], deployment.kafka.input_id = [Partition()], "second"
    deployment.produce_records(10)
    with pytest.raises(LostInputError, match="deleted and created again"):
        deployment.run_worker(worker)
    worker.close()
    Skip(deployment.create_context(), "earliest").apply_changes()
    deployment.run_until_idle()
    assert len(deployment.read_assignments()) == 410
    assert deployment.compute_live_ids() == original_ids


def test_reset_with_running_worker_is_refused():
    deployment = MemoryDeployment()
    deployment.produce_records(100)
    deployment.run_worker(deployment.create_worker())
    with pytest.raises(ShoalError, match="stop them all"):
        Reset(deployment.create_context(), "earliest").apply_changes()
    assert deployment.read_progress().offsets == {0: 50, 1: 50}


def test_externally_changed_group_offsets_are_logged_and_ignored():
    deployment = MemoryDeployment()
    deployment.run_until_idle(100)
    deployment.kafka.group_offsets[0] = 0
    with capture_logs() as logs:
        deployment.run_until_idle(10)
    assert any("changed externally" in entry["event"] for entry in logs)
    oracle.assert_one_outcome_per_record(deployment.kafka)
