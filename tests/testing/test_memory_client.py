"""The in-memory clients, compared with what a worker publishes."""

from itertools import islice

import pytest

from shoal.testing import FixtureClient, MemoryClient, run_records, scripted_stream
from tests.support.memory_deployment import MemoryDeployment
from tests.testing.export import export_fixture

SETTINGS = {"window": 200, "time_field": "time"}


def get_live_ids(table):
    return {(model, cluster) for model in table.models for cluster in table.clusters(model)}


def test_memory_client_fed_in_batches_publishes_output_of_one_run():
    records, client = list(islice(scripted_stream(), 900)), MemoryClient(**SETTINGS)
    table, polled_events = client.table(), []
    assert table.clusters() == {} and table.poll(60) == []
    for start in range(0, 900, 300):
        client.feed_records(records[start : start + 300])
        polled_events += table.poll()
    expected = run_records(records, **SETTINGS)
    assert list(client.events()) == polled_events == expected.events != []
    assert list(client.assignments()) == expected.assignments
    assert table.clusters() == client.table().clusters() != {}
    cluster_id = min(table.clusters())
    assert cluster_id in client.resolve(cluster_id)
    assert cluster_id in [cluster["id"] for cluster in client.history().at()["clusters"]]


def test_memory_client_iterator_from_latest_yields_only_later_records():
    records, client = scripted_stream(), MemoryClient(**SETTINGS)
    client.feed_records(islice(records, 50))
    assignments = client.assignments(start="latest")
    client.feed_records(islice(records, 3))
    assert [assignment["offset"] for assignment in assignments] == [50, 51, 52]


@pytest.mark.parametrize("tasks", ["single", "per_partition"])
def test_fixture_client_table_matches_deployment_before_and_after_feed(tasks):
    deployment = MemoryDeployment(tasks=tasks, model_by="key")
    deployment.run_until_idle(600)
    initial_ids = deployment.compute_live_ids()
    deployment.records = islice(deployment.records, 7000, None)  # skip to a phase with more groups
    fixture = export_fixture(deployment, deployment.run_until_idle(1800))

    client = FixtureClient(fixture)
    table = client.table()
    assert get_live_ids(table) == initial_ids != set()
    assert list(client.events()) == list(client.assignments()) == []
    model, cluster_id = min(initial_ids)
    assert client.resolve(cluster_id, model) == [cluster_id]

    client.feed_fixture()
    client.feed_fixture()
    assert table.poll() == fixture.expected.events != []
    assert list(client.assignments()) == fixture.expected.assignments
    assert get_live_ids(table) == deployment.compute_live_ids() != initial_ids
