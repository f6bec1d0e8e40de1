import json
import time
from types import SimpleNamespace

import pytest

from shoal.errors import ShoalError
from shoal.kafka.client import Client
from tests.support.pipeline_runs import PipelineRun, Publisher, generate_evolving_records
from tests.support.worker_process import run_cli

YEAR_MS = 365 * 86_400_000


@pytest.fixture(scope="module")
def run():
    """A run in which clusters are born, split, merge and die. Tests must not modify it."""
    # `START_MS` may be ahead of the wall clock, from which `history` computes a snapshot's age.
    records = generate_evolving_records()
    return PipelineRun([item | {"time": item["time"] - YEAR_MS} for item in records], window=600)


@pytest.fixture(scope="module")
def connection(kafka, run):
    deployment_name = f"history-{time.time_ns()}"
    Publisher(kafka, deployment_name).publish_outputs(run.outputs, assignments=True)
    return {"brokers": kafka, "name": deployment_name}


def run_query(connection, *arguments):
    return run_cli(*arguments, "--brokers", connection["brokers"], "--name", connection["name"])


def wait_until_current(table, run):
    """Poll until the table has the run's newest snapshots and events."""
    deadline, expected = time.monotonic() + 30, {}
    for model in run.pipeline.models:
        history = run.get_history(model)
        expected[model] = history.snapshots[-1].seq, history.at()["time"], history.at()["clusters"]
    while time.monotonic() < deadline:
        table.poll(0.02)
        actual = {
            model: (
                table.snapshot_store.get_snapshots(model)[-1].seq,
                table.get_time(model),
                list(table.clusters(model).values()),
            )
            for model in table.models
        }
        if actual == expected:
            return True
    return False


def test_table_opened_late_equals_table_following_from_start(kafka, deployment_name):
    records = [
        record | {"site": f"site/{index % 2}"}
        for index, record in enumerate(generate_evolving_records(6000, interval_ms=100))
    ]
    run = PipelineRun(window=300, model_by="site", snapshot_tick="3m")
    publisher, joins_after_snapshot = Publisher(kafka, deployment_name), 0
    with Client(brokers=kafka, name=deployment_name) as client, client.table() as follower:
        for start in range(0, len(records), 750):
            publisher.publish_outputs(run.feed_records(records[start : start + 750]))
            assert wait_until_current(follower, run)
            with client.table() as late_table:
                assert late_table.models == follower.models == ["site/0", "site/1"]
                for model, state in run.pipeline.models.items():
                    assert late_table.clusters(model) == follower.clusters(model)
                    assert list(late_table.clusters(model)) == sorted(state.get_marker()["live"])
                    joins_after_snapshot += (
                        state.event_count
                        > late_table.snapshot_store.get_snapshots(model)[-1].number
                    )
        with pytest.raises(ShoalError, match="2 models; choose one"):
            client.history()
        assert client.history("site/1").at()["clusters"] == [*follower.clusters("site/1").values()]
    assert joins_after_snapshot, "no join needed the events after a snapshot"


def test_client_with_aborted_transaction_omits_its_records(kafka, deployment_name, run):
    publisher = Publisher(kafka, deployment_name)
    publisher.publish_outputs(run.outputs[:2], assignments=True)
    publisher.publish_outputs(run.outputs[2:], commit=False, assignments=True)
    with Client(brokers=kafka, name=deployment_name) as client:
        assert list(client.assignments(follow=False)) == run.assignments[:1000]
        assert list(client.events(follow=False)) == [e for e in run.events if e["seq"] <= 1000]
        assert client.history().snapshots[-1].seq <= 1000


def test_events_from_latest_yields_only_new_events(kafka, deployment_name, run):
    publisher, first_batch_event_count = (
        Publisher(kafka, deployment_name),
        len(run.outputs[0].events),
    )
    with Client(brokers=kafka, name=deployment_name) as client:
        all_events = client.events()
        publisher.publish_outputs(run.outputs[:1])
        assert next(all_events) == run.events[0]
        events = client.events(start="latest")
        publisher.publish_outputs(run.outputs[1:])
        assert next(events) == run.events[first_batch_event_count]


def test_lineage_across_multiple_blocks_returns_all_events(kafka, deployment_name, run):
    born = run.events[0]
    moves = [born | {"type": "moved", "distance": 1.0, "number": index} for index in range(1, 3000)]
    publisher = Publisher(kafka, deployment_name)
    for events in ([born], moves[:255], moves[255:]):
        publisher.publish_outputs([SimpleNamespace(events=events, writes=[])])
    with Client(brokers=kafka, name=deployment_name) as client:
        next(event for event in client.events() if event["number"] == 2999)
        assert client.lineage(born["cluster"])["events"] == [born, *moves]


def test_watch_without_follow_prints_every_event(connection, run):
    lines = run_query(connection, "watch", "--json", "--no-follow").output.splitlines()
    assert [json.loads(line) for line in lines] == run.events
    text_lines = run_query(connection, "watch", "--no-follow").output.splitlines()
    assert [line.split()[2] for line in text_lines] == [event["type"] for event in run.events]


@pytest.mark.parametrize(
    "query", ["", "--at 5m", "--since 15m", "--horizon 10m", "--macro kmeans -k 2"]
)
def test_history_query_reports_its_snapshots_and_their_age(connection, query):
    result = json.loads(run_query(connection, "history", "--json", *query.split()).output)
    heading, *rest = run_query(connection, "history", *query.split()).output.splitlines()
    assert result["clusters"] and result["snapshots"]
    assert all(f"(record {used['seq']:,})" in heading for used in result["snapshots"])
    assert heading.endswith(" old.")
    assert {str(c["id"]) for c in result["clusters"]} <= {line.split()[0] for line in rest}


def test_history_list_prints_every_snapshot(connection, run):
    listed = json.loads(run_query(connection, "history", "--list", "--json").output)["snapshots"]
    assert [row["seq"] for row in listed] == [
        snapshot.seq for snapshot in run.get_history().snapshots
    ]
    assert len(run_query(connection, "history", "--list").output.splitlines()) == len(listed) + 2


def test_lineage_of_ended_id_reports_successor_or_death(connection, run):
    merged = [event for event in run.events if event["type"] == "merged"][-1]
    died = next(event for event in run.events if event["type"] == "died")
    merged_id = merged["from"][-1]
    assert (
        f"lives on in {merged['cluster']} "
        in run_query(connection, "lineage", str(merged_id)).output
    )
    assert "is dead" in run_query(connection, "lineage", str(died["cluster"])).output
    with Client(**connection) as client:
        assert client.resolve(merged_id) == [merged["cluster"]]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("history --model other", "choose one with --model: default"),
        ("history --at teatime", "give one like"),
        ("history --since 1m --horizon 1m", "only one of"),
        ("lineage 999", "no cluster 999"),
    ],
)
def test_cli_with_invalid_query_prints_remedy(connection, arguments, remedy):
    result = run_query(connection, *arguments.split())
    assert result.exit_code and remedy in result.output.splitlines()[-1]


@pytest.mark.parametrize("command", ["watch", "history"])
def test_cli_with_missing_topic_prints_one_line(kafka, deployment_name, command):
    result = run_query({"brokers": kafka, "name": deployment_name}, command)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert f"there is no topic {deployment_name}." in result.output
