"""Operating mistakes and changes: deleted topics, new settings, outages and upgrades."""

from dataclasses import replace

import numpy as np
import orjson
import pytest
from structlog.testing import capture_logs

from shoal.decoding.registry import RegistryUnavailableError
from shoal.errors import SettingsError, ShoalError, StateError
from shoal.kafka.broker import InterruptedWorkError
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.topics import TOPIC_KINDS
from shoal.pipeline.pipeline import Pipeline
from shoal.replay.runner import TimeRange, run_replay
from shoal.replay.sinks import FixtureSink
from shoal.replay.verify import MismatchError, verify_replay
from shoal.worker.processor import IncompleteOutputError
from shoal.worker.recovery import rebuild_task
from shoal.worker.reset import Reset, Skip
from shoal.worker.validation import check_deployment
from tests.support import oracle
from tests.support.memory_broker import Partition, Transaction
from tests.support.memory_deployment import MemoryDeployment


def start_worker(record_count=100, **settings):
    """Return a deployment and its running worker, which has processed `record_count` records."""
    deployment = MemoryDeployment(**settings)
    worker = deployment.create_worker()
    deployment.produce_records(record_count)
    deployment.run_worker(worker, 3)
    return deployment, worker


def get_metric(deployment, name, **labels):
    return deployment.monitor.registry.get_sample_value(f"shoal_{name}", labels)


@pytest.mark.parametrize("topic", ["in", *(f"shoal.{kind}" for kind in TOPIC_KINDS)])
def test_worker_with_deleted_topic_stops_naming_it_and_loses_no_outcome(topic):
    deployment, worker = start_worker()
    deployment.kafka.deleted_topics.add(topic)
    deployment.produce_records(50)
    deployment.kafka.input_partitions[0].append_record(None, b"invalid", 0)
    with pytest.raises(MissingTopicError, match=f"topic {topic}"):
        deployment.run_worker(worker, 30)
    worker.close()
    deployment.kafka.deleted_topics.clear()
    deployment.run_until_idle()
    oracle.assert_one_outcome_per_record(deployment.kafka)


def test_worker_with_recreated_state_topic_stops_and_advises_reset():
    deployment, worker = start_worker()
    deployment.kafka.recreate_topic("shoal.state")
    with pytest.raises(MissingTopicError, match=r"shoal\.state was deleted.*shoal reset"):
        deployment.run_worker(worker, 30)


def test_worker_with_topic_missing_from_one_response_continues():
    deployment, worker = start_worker()
    deployment.kafka.deleted_topics.add("shoal.rejected")
    with capture_logs() as logs:
        while not logs:
            worker.run_iteration()
    deployment.kafka.deleted_topics.clear()
    deployment.produce_records(10)
    deployment.run_worker(worker, 30)
    oracle.assert_one_outcome_per_record(deployment.kafka)


@pytest.mark.parametrize("kind", ["assignments", "rejected", "events", "snapshots", "order"])
def test_verify_with_deleted_topic_names_it(kind):
    deployment = MemoryDeployment()
    deployment.run_until_idle(100)
    deployment.kafka.deleted_topics.add(f"shoal.{kind}")
    with pytest.raises(MismatchError, match=f"shoal.{kind} was deleted"):
        verify_replay(deployment.create_context(), TimeRange())


def test_worker_with_record_lacking_outcome_commits_nothing(monkeypatch):
    process_batch = Pipeline.process_batch

    def drop_last_assignment(pipeline, batch):
        output = process_batch(pipeline, batch)
        return replace(output, assignments=output.assignments[:-1])

    deployment, worker = start_worker()
    monkeypatch.setattr(Pipeline, "process_batch", drop_last_assignment)
    deployment.produce_records(10)
    with pytest.raises(IncompleteOutputError, match="got no outcome"):
        deployment.run_worker(worker)
    assert sum(deployment.kafka.group_offsets.values()) == 100


def test_exploded_records_publish_each_item_under_its_record_key():
    deployment = MemoryDeployment(1, explode="items")
    for index in range(30):
        items = [{"x": index, "y": item} for item in range(index % 3)]
        value = orjson.dumps({"items": items})
        deployment.kafka.input_partitions[0].append_record(b"%d" % index, value, 0)
    deployment.run_until_idle()
    records = deployment.kafka.read_topic("shoal.assignments")
    assert [int(record.key) for record in records] == [
        index for index in range(30) for _ in range(index % 3)
    ]
    assert len(deployment.read_published("rejected")) == 10
    assert verify_replay(deployment.create_context(), TimeRange()).record_count == 30


def test_change_of_vector_length_is_counted_as_embedding_change():
    deployment = MemoryDeployment(1, format="float32")
    random = np.random.default_rng(0)
    for dims in [64] * 300 + [96] * 300:
        value = random.standard_normal(dims, np.float32).tobytes()
        deployment.kafka.input_partitions[0].append_record(None, value, 0)
    deployment.run_until_idle()
    assert get_metric(deployment, "embedding_changes_total", kind="length") == 1


def test_event_above_size_limit_is_published_without_clusters(monkeypatch):
    monkeypatch.setattr("shoal.worker.processor.MAX_EVENT_BYTES", 100)
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    assert deployment.compute_live_ids()
    assert all(event["clusters"] == [] for event in deployment.read_published("events"))
    assert verify_replay(deployment.create_context(), TimeRange()).record_count == 400


@pytest.mark.parametrize("tasks", ["single", "per_partition"])
@pytest.mark.parametrize("deleted_kinds", [["state"], ["state", "events"]])
def test_first_start_over_used_topics_is_refused_and_reset_reuses_no_id(tasks, deleted_kinds):
    deployment = MemoryDeployment(tasks=tasks)
    deployment.run_until_idle(800)
    used_ids = {assignment["cluster"] for assignment in deployment.read_assignments()} - {None}
    for kind in deleted_kinds:
        deployment.kafka.recreate_topic(f"shoal.{kind}")
    deployment.kafka.group_offsets.clear()
    for start in (deployment.run_until_idle, lambda: check_deployment(deployment.create_context())):
        with pytest.raises(StateError, match=r"shoal\.assignments holds records.*shoal reset"):
            start()
    Reset(deployment.create_context(), "latest").apply_changes()
    deployment.run_until_idle(800)
    assert used_ids
    assert deployment.read_published("events")[-1]["cluster"] > max(used_ids)


def test_standby_with_changed_model_setting_stops_before_it_is_ready():
    deployment, _ = start_worker()
    deployment.update_settings(window=300)
    with pytest.raises(SettingsError, match="window was 200 and is now 300"):
        check_deployment(deployment.create_context())
    standby = deployment.create_worker()
    with pytest.raises(SettingsError, match="window was 200 and is now 300"):
        standby.run_iteration()
    assert not deployment.monitor.is_ready


@pytest.mark.parametrize("killed", [False, True])
def test_changed_operational_settings_keep_ids_and_replay_agrees(killed):
    deployment = MemoryDeployment()
    initial_settings = deployment.kafka.settings
    deployment.run_until_idle(400, killed)
    original_ids = deployment.compute_live_ids()
    for changes in ({"copy_fields": "x", "memory_mb": 2048}, {"snapshot_tick": "2s"}, {}):
        deployment.update_settings(**changes)
        since_ms = deployment.run_until_idle(60, killed)
    assert deployment.compute_live_ids() >= original_ids != set()
    assignments = deployment.read_assignments()
    assert ["fields" in assignment for assignment in assignments] == [False] * 400 + [True] * 180
    oracle.assert_matches_uninterrupted_run(deployment.kafka, {0: initial_settings})
    context = deployment.create_context()
    assert verify_replay(context, TimeRange()).record_count == 580
    run_replay(context, TimeRange(since_ms), sink := FixtureSink(context))
    assert sink.fixture.run() == sink.fixture.expected
    with pytest.raises(ShoalError, match="one side of the change"):
        run_replay(context, TimeRange(), FixtureSink(context))


def test_lag_behind_open_transaction_is_reported_while_idle():
    deployment, worker = start_worker()
    transaction = Transaction(deployment.kafka.now_s)
    deployment.kafka.input_partitions[0].append_record(None, b"{}", 0, transaction)
    deployment.produce_records(30, partition=0)
    deployment.run_worker(worker)
    assert get_metric(deployment, "lag_records", task="0") == 31
    deployment.kafka.end_transaction(transaction, "aborted")
    deployment.run_worker(worker)
    assert get_metric(deployment, "lag_records", task="0") == 0


def test_commit_writes_markers_of_changed_models_only():
    deployment = MemoryDeployment(1, model_by="key")
    worker, state = deployment.create_worker(), deployment.kafka.state_partitions[0]
    for model_count in (300, 3):
        start_offset = state.end_offset
        for index in range(model_count):
            deployment.kafka.input_partitions[0].append_record(b"%d" % index, b'{"x":1}', 0)
        deployment.run_worker(worker, 3)
    records = state.read_committed(start_offset)
    assert {record.key for record in records} == {
        b"progress",
        *(b"marker/%d" % i for i in range(3)),
    }
    assert max(len(record.value) for record in records) < 3000
    assert len(oracle.read_markers(state)) == 300


def test_skip_after_recreated_input_keeps_no_checkpoint_beyond_replay_period():
    deployment = MemoryDeployment(replay_period="20s")
    deployment.run_until_idle(100)
    deployment.kafka.topics["in"], deployment.kafka.input_id = [Partition()], "second"
    Skip(deployment.create_context(), "earliest").apply_changes()
    skip_time_s = deployment.kafka.now_s
    for _ in range(4):
        deployment.run_until_idle(10)
    checkpoints = deployment.read_progress().get_checkpoints_by_slot().values()
    assert min(checkpoint.timestamp_s for checkpoint in checkpoints) > skip_time_s
    oracle.assert_no_orphaned_chunks(deployment.kafka)


def test_broker_outage_logs_loss_reminders_and_recovery():
    def fail_request(request):
        raise InterruptedWorkError("the broker is down")

    deployment, worker = start_worker(tasks="per_partition")
    with capture_logs() as logs, pytest.MonkeyPatch.context() as outage:
        for client in (worker._broker, worker._consumer):
            outage.setattr(client, "inject_fault", fail_request)
        deployment.run_worker(worker, 150)
        outage.undo()
        deployment.run_worker(worker)
    messages = [entry["event"] for entry in logs if entry["event"] != "running"]
    assert messages == ["the broker is down"] * 3 + ["recovered"]


def test_commit_every_near_transaction_timeout_is_refused():
    with pytest.raises(SettingsError, match=r"commit_every.*at most 45s"):
        MemoryDeployment(commit_every="2m").run_until_idle()
    deployment = MemoryDeployment(commit_every="2m", kafka={"transaction.timeout.ms": 300_000})
    check_deployment(deployment.create_context())


def test_backlog_does_not_extend_transaction_past_timeout(monkeypatch):
    monkeypatch.setattr("shoal.worker.merge_buffer.MergeBuffer.lag", 10**6)
    deployment, worker = start_worker(commit_every="10s")
    deployment.run_worker(worker, 55)
    assert len(deployment.read_assignments()) == 100


@pytest.mark.parametrize("method_name", ["read_times", "process_batch"])
def test_registry_rate_limit_keeps_task_and_waits_as_asked(monkeypatch, method_name):
    method, failure_times_s = getattr(Pipeline, method_name), []

    def fail_twice(*arguments):
        if len(failure_times_s) == 2:
            return method(*arguments)
        failure_times_s.append(deployment.kafka.now_s)
        raise RegistryUnavailableError("429", retry_after_s=7)

    monkeypatch.setattr(Pipeline, method_name, lambda *arguments: method_in_use(*arguments))
    method_in_use = method
    deployment, worker = start_worker()
    method_in_use = fail_twice
    deployment.produce_records(100)
    deployment.run_worker(worker, 20)
    assert failure_times_s[1] - failure_times_s[0] == pytest.approx(7, abs=0.2)
    assert get_metric(deployment, "restarts_total") == 0
    assert deployment.monitor.is_ready
    oracle.assert_one_outcome_per_record(deployment.kafka)
    oracle.assert_matches_uninterrupted_run(deployment.kafka)


def test_recovery_mismatch_keeps_ids_that_are_live_since_checkpoint():
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    original_ids = deployment.compute_live_ids()
    deployment.run_until_idle(40, killed=True)
    partition = deployment.kafka.input_partitions[0]  # simulates new code: other output
    partition.records[-1] = partition.records[-1]._replace(value=b'{"x":90,"y":90}')
    deployment.run_until_idle(40, killed=True)
    deployment.run_until_idle(40)
    entries = [orjson.loads(record.value) for record in deployment.kafka.read_topic("shoal.order")]
    assert sum(entry["renounce"] is not None for entry in entries) == 1
    assert deployment.compute_live_ids() == original_ids != set()
    last_ids = {assignment["cluster"] for assignment in deployment.read_assignments()[-40:]}
    assert {("default", cluster) for cluster in last_ids - {None}} == original_ids


def test_invalidate_ids_with_kept_id_above_renumbered_id_keeps_its_records():
    deployment = MemoryDeployment()
    deployment.run_until_idle(400)
    pipeline = rebuild_task(
        deployment.create_context(), 0, deployment.read_progress()
    ).processor.pipeline
    model, markers = pipeline.models["default"], pipeline.get_markers()
    ended, kept = model.describe_clusters()
    markers["models"]["default"]["kept"] = [kept["id"]]
    death, birth = pipeline.invalidate_ids(markers).events
    assert (death["cluster"], birth["cluster"]) == (ended["id"], kept["id"] + 1)
    continued, renumbered = model.describe_clusters()
    assert continued == kept
    assert (renumbered["centre"], renumbered["size"]) == (ended["centre"], ended["size"])
    centers = np.array([list(cluster["centre"].values()) for cluster in (kept, ended)])
    assert model.predict(centers).cluster.tolist() == [kept["id"], birth["cluster"]]
