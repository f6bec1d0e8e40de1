"""Checks on a real broker the behavior that the in-memory Kafka only simulates."""

import signal
from itertools import islice

import numpy as np
import orjson
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from shoal import Clusterer, testing
from shoal.kafka import adapter
from shoal.worker import merge_buffer
from shoal.worker.processor import Processor
from shoal.worker.validation import LostInputError
from tests.support.broker.cluster import Cluster
from tests.support.broker.records import create_topic, produce_records, read_topic
from tests.support.worker_group import ForkedWorker, wait_until
from tests.support.worker_process import run_cli
from tests.worker import chaos


def test_worker_after_sigterm_exits_0_and_resumes_with_state(
    kafka, deployment_name, create_input_topic, tmp_path
):
    topic, records = create_input_topic(3), testing.scripted_stream()
    target_options = ("--brokers", kafka, "--name", deployment_name, "--input", topic)
    for expected_count in (1500, 3000):
        values = [*islice(records, 1500), b"bad"]
        produce_records(kafka, topic, values, [b"%d" % key for key in range(len(values))])
        worker = ForkedWorker([*target_options, "--set", "window=500"], tmp_path / "log")
        try:
            wait_until(worker.get_running_tasks, "the worker to start")
            wait_until(
                lambda count=expected_count: (
                    len(read_topic(kafka, f"{deployment_name}.assignments")) == count
                ),
                "outcomes",
            )
        finally:
            assert worker.stop_process(signal.SIGTERM) == 0
        backlogs = [entry["backlog"] for entry in worker.read_log() if entry["event"] == "running"]
        assert backlogs == [1501]
    published = sorted(
        (message.value() for message in read_topic(kafka, f"{deployment_name}.assignments")),
        key=lambda value: orjson.loads(value)["seq"],
    )
    replay = run_cli("replay", *target_options, "--only", "assignments")
    assert replay.stdout_bytes.splitlines() == published
    assert "3,002 records" in run_cli("replay", *target_options, "--verify").stdout
    what_if = run_cli("replay", *target_options, "--verify", "--set", "window=100")
    assert (what_if.exit_code, "first difference" in what_if.stderr) == (1, True)


def test_replay_writes_to_other_topics_and_to_fixture(create_deployment, tmp_path):
    deployment = create_deployment(2, window=300)
    deployment.produce_records(800)
    deployment.run_new_worker(800)
    events, copy_name = deployment.read_published("events"), f"{deployment.name}-copy"
    command = ("replay", *deployment.target_options)
    assert run_cli(*command, "--to", copy_name).exit_code == 0
    copied = read_topic(deployment.address, f"{copy_name}.events")
    assert [orjson.loads(message.value()) for message in copied] == events != []
    assert len(read_topic(deployment.address, f"{copy_name}.assignments")) == 800
    for used_name in (deployment.name, copy_name):
        assert "in use" in run_cli(*command, "--to", used_name).stderr
    assert run_cli(*command, "--export", tmp_path / "fixture").exit_code == 0
    assert testing.load_fixture(tmp_path / "fixture").run().events == events


@pytest.mark.parametrize("batch_size", [1, 19, 5000])
def test_worker_cli_and_library_produce_same_assignments(
    create_deployment, batch_size, monkeypatch, tmp_path
):
    monkeypatch.setattr("shoal.kafka.consumer._POLL_RECORDS", (batch_size, batch_size))
    record_count = 1200 if batch_size == 1 else 6000
    deployment = create_deployment(time_field="time", window=600)
    records = deployment.produce_records(record_count)
    deployment.run_new_worker(record_count)
    published = deployment.read_published()

    path = tmp_path / "records.jsonl"
    path.write_bytes(b"\n".join(map(orjson.dumps, records)))
    settings = ("--set", "time_field=time", "--set", "window=600")
    lines = run_cli("cluster", path, *settings).stdout.splitlines()
    assert list(map(orjson.loads, lines)) == published

    model = Clusterer(window=600)
    points = np.array([[record["x"], record["y"]] for record in records])
    times = np.array([record["time"] for record in records])
    rows = (slice(start, start + batch_size) for start in range(0, record_count, batch_size))
    labels = np.concatenate([model.update(points[part], times[part]).cluster for part in rows])
    assert labels.tolist() == [
        -1 if assignment["cluster"] is None else assignment["cluster"] for assignment in published
    ]
    assert len(set(labels)) > 2


def test_group_lag_accounts_for_markers_and_aborted_records(create_deployment, kafka_jars):
    deployment = create_deployment(2)
    producer = Producer(
        {"bootstrap.servers": deployment.address, "transactional.id": deployment.topic}
    )
    producer.init_transactions()
    for end_transaction in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        for record in islice(deployment.records, 30):
            producer.produce(deployment.topic, orjson.dumps(record), partition=0)
        producer.flush()
        end_transaction()
    with deployment.create_worker() as worker:
        deployment.run_worker(worker, 30)
        for _ in range(20):
            worker.run_iteration()
    deployment.produce_records(7, partition=1)
    arguments = ("--bootstrap-server", deployment.address, "--describe", "--group", deployment.name)
    table = Cluster.run_tool(
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *arguments
    )
    rows = [line.split() for line in table.splitlines() if deployment.topic in line]
    assert {row[2]: row[5] for row in rows} == {"0": "0", "1": "7"}
    assert len(deployment.read_published()) == 30


def test_worker_fenced_during_transaction_publishes_nothing(create_deployment):
    deployment = create_deployment(commit_every="45s")
    deployment.produce_records(50)
    with deployment.create_worker() as worker:
        wait_until(
            lambda: (
                worker.run_iteration()
                or any(task.has_uncommitted_work for task in worker._tasks.values())
            ),
            "work",
        )
        with adapter.KafkaBroker(deployment.settings) as next_owner:
            next_owner.open_producer(f"{deployment.name}-task-0", [])
        worker.release_tasks()
    assert deployment.read_published() == []


def test_checkpoint_of_50_mb_is_restored_completely(create_deployment, monkeypatch):
    padding, loaded_states = np.random.default_rng(0).random(50_000_000 // 8), []
    to_state, from_state = Processor.to_state, Processor.from_state
    deployment = create_deployment()
    deployment.produce_records(1)
    deployment.run_new_worker(1)
    monkeypatch.setattr(Processor, "to_state", lambda self: to_state(self) | {"padding": padding})
    monkeypatch.setattr(
        Processor, "from_state", lambda *args: loaded_states.append(args[0]) or from_state(*args)
    )
    for _ in range(2):
        deployment.produce_records(50)
        deployment.run_new_worker(50)
    assert np.array_equal(loaded_states[-1]["padding"], padding)
    assert [assignment["seq"] for assignment in deployment.read_published()] == list(range(101))


def test_backpressure_on_leading_partitions_loses_no_record(create_deployment, monkeypatch):
    monkeypatch.setattr(merge_buffer, "MAX_BUFFERED_BYTES", 30_000)
    deployment = create_deployment(
        3, time_field="time", kafka={"max.partition.fetch.bytes": 10_000}
    )
    for partition in (2, 1, 0):
        for _ in range(3):
            deployment.produce_records(700, partition)
    deployment.run_new_worker(6300)
    assignments = sorted(deployment.read_published(), key=lambda assignment: assignment["seq"])
    assert [assignment["id"] for assignment in assignments if assignment["offset"] >= 2] == [
        f"r{seq}" for seq in range(6300) if seq % 2100 >= 2
    ]


def test_deleted_input_records_stop_worker_until_confirmed_skip(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(100)
    deployment.run_new_worker(100)
    deployment.produce_records(30)
    for future in deployment.admin.client.delete_records(
        [TopicPartition(deployment.topic, 0, 120)]
    ).values():
        future.result()
    with pytest.raises(LostInputError, match="offsets 100 to 119"):
        deployment.run_new_worker(10)
    unconfirmed = run_cli("reset", "--skip", *deployment.target_options)
    assert "skip offsets 100 to 119" in unconfirmed.stdout
    assert "nothing was changed" in unconfirmed.stderr
    assert run_cli("reset", "--skip", "--yes", *deployment.target_options).exit_code == 0
    deployment.run_new_worker(10)
    assert [
        (assignment["seq"], assignment["offset"])
        for assignment in deployment.read_published()[99:101]
    ] == [(99, 99), (100, 120)]


def test_recreated_input_stops_worker_until_reset(create_deployment):
    deployment = create_deployment()
    deployment.produce_records(300)
    deployment.run_new_worker(300)
    deployment.admin.client.delete_topics([deployment.topic])[deployment.topic].result()
    wait_until(
        lambda: not deployment.admin.describe_topic(deployment.topic), "the topic to be deleted"
    )
    create_topic(deployment.address, deployment.topic)
    deployment.produce_records(400)
    with pytest.raises(LostInputError, match="deleted and created again"):
        deployment.run_new_worker(1)
    assert "Discard 1 model" in run_cli("reset", "--yes", *deployment.target_options).stdout
    deployment.run_new_worker(400)
    clusters = [assignment["cluster"] for assignment in deployment.read_published()]
    assert set(clusters[:300]) & set(clusters[300:]) == {None}


def test_running_worker_reads_added_partition(create_deployment, monkeypatch):
    monkeypatch.setattr("shoal.worker.topic_watcher.REFRESH_INTERVAL_S", 0.3)
    kafka_properties = {"topic.metadata.refresh.interval.ms": 300}
    deployment = create_deployment(tasks="per_partition", kafka=kafka_properties)
    deployment.produce_records(20)
    with deployment.create_worker() as worker:
        deployment.run_worker(worker, 20)
        client = AdminClient({"bootstrap.servers": deployment.address})
        client.create_partitions([NewPartitions(deployment.topic, 2)])[deployment.topic].result()
        wait_until(
            lambda: deployment.admin.require_topic(deployment.topic).partition_count == 2,
            "the partition",
        )
        deployment.produce_records(20, partition=1)
        deployment.run_worker(worker, 40)
    assert {assignment["model"] for assignment in deployment.read_published()} == {
        "default@0",
        "default@1",
    }


def test_rebalance_moves_running_tasks_to_new_worker(create_deployment, tmp_path):
    deployment = create_deployment(4, tasks="per_partition")
    deployment.produce_records(200)
    arguments = [*deployment.target_options, "--set", "tasks=per_partition"]
    workers = [ForkedWorker(arguments, tmp_path / "first")]
    try:
        wait_until(lambda: len(deployment.read_published()) == 200, "outcomes")
        workers.append(ForkedWorker(arguments, tmp_path / "second"))
        wait_until(
            lambda: [len(worker.get_running_tasks()) for worker in workers] == [2, 2],
            "a balanced assignment",
            60,
        )
        deployment.produce_records(200)
        wait_until(lambda: len(deployment.read_published()) == 400, "more outcomes")
    finally:
        for worker in workers:
            worker.stop_process(signal.SIGKILL)
    assert (
        len(
            {(assignment["model"], assignment["seq"]) for assignment in deployment.read_published()}
        )
        == 400
    )


def test_kills_freeze_and_broker_restart_leave_one_outcome_per_record(kafka_jars, tmp_path):
    plan = chaos.FaultPlan(kills=2, freezes=1, restarts=1, nodes=1, workers=2, session_s=2)
    assert all("replay matches" in line for line in chaos.run_plan(plan, tmp_path))
