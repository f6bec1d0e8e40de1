"""The members topic and the predictor, against workers on a real broker."""

import signal

import numpy as np
import pytest

from shoal.errors import InputError, ShoalError
from shoal.kafka.client import Client
from shoal.testing.client import MemoryClient
from tests.support.broker.records import produce_records
from tests.support.worker_group import ForkedWorker, wait_until
from tests.support.worker_process import run_cli


def test_members_topic_after_kill_folds_to_the_workers_labels(create_deployment, tmp_path):
    deployment = create_deployment(2, window=1000, members=True)
    options = (*deployment.target_options, "--set", "window=1000", "--set", "members=true")
    deployment.produce_records(1500)
    worker = ForkedWorker(options, tmp_path / "log")
    try:
        wait_until(deployment.read_published, "the first outcomes")
        deployment.produce_records(1500)
    finally:
        worker.stop_process(signal.SIGKILL)
    with deployment.create_worker() as successor:
        deployment.produce_records(500)
        deployment.run_worker(successor, 500)
        while len(deployment.read_published()) < 3500:
            for _ in range(20):
                successor.run_iteration()
        successor.release_tasks()

    with Client(deployment.settings) as client:
        expected, actual = client.load_predictor()._model.get_members(), client.get_members()
        assert len(actual) == 3500 and len(expected) >= 1000
        assert {name: actual[name] for name in expected} == expected
        assert "3,500 records" in run_cli("replay", *deployment.target_options, "--verify").stdout

        produce_records(deployment.address, f"{deployment.name}.members", [b"{}"], [b"default/x"])
        result = run_cli("replay", *deployment.target_options, "--verify")
        assert f"first difference at {deployment.name}.members" in result.stderr

        assert run_cli("reset", *options, "--yes").exit_code == 0
        assert client.get_members("default") == {}


def test_predictor_on_default_deployment_matches_next_assignments(create_deployment):
    deployment = create_deployment()
    assert not deployment.admin.describe_topic(f"{deployment.name}.members")
    with Client(deployment.settings) as client:
        with pytest.raises(ShoalError, match="holds no checkpoint"):
            client.load_predictor()
        deployment.produce_records(2000)
        deployment.run_new_worker(2000)
        predictor = client.load_predictor()
    assert (predictor.model, predictor.seq, predictor.refresh()) == ("default", 2000, False)
    predicted = predictor.predict(deployment.produce_records(200))
    deployment.run_new_worker(200)
    assigned = [assignment["cluster"] for assignment in deployment.read_published()[2000:]]
    assert np.mean(predicted == [-1 if id_ is None else id_ for id_ in assigned]) >= 0.98
    assert len(set(predicted) - {-1}) > 1
    assert (predictor.refresh(), predictor.seq) == (True, 2200)


def test_predictor_per_partition_needs_the_models_partition(create_deployment):
    deployment = create_deployment(2, tasks="per_partition")
    deployment.produce_records(100, partition=0)
    deployment.produce_records(300, partition=1)
    deployment.run_new_worker(400)
    with Client(deployment.settings) as client:
        assert client.load_predictor("default@1").seq == 300
        with pytest.raises(ShoalError, match="such as default@0"):
            client.load_predictor()


def test_predictor_of_one_tenant_needs_only_the_clustered_fields():
    points = np.random.default_rng(0).normal(size=(600, 2)) + 30 * (np.arange(600) % 2)[:, None]
    client = MemoryClient(model_by="tenant", time_field="at", fields=["x", "y"])
    client.feed_records(
        {"tenant": tenant, "at": 1_800_000_000 + seq, "x": x, "y": y}
        for seq, (x, y) in enumerate(points.tolist())
        for tenant in "ab"
    )
    predictor = client.load_predictor("b")
    expected = [item["cluster"] for item in client.assignments("b", follow=False)][-2:]
    assert predictor.predict([{"x": 0, "y": 0}, {"x": 30, "y": 30}]).tolist() == expected
    assert predictor.predict([[0, 0], [30, 30], [900, 0]]).tolist() == [*expected, -1]
    with pytest.raises(InputError, match=r"record 1: .*y"):
        predictor.predict([{"x": 0, "y": 0}, {"x": 0}])
    with pytest.raises(ShoalError, match="there are 2 models"):
        client.load_predictor()
