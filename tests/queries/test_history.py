import numpy as np
import pytest

from shoal.errors import ShoalError
from shoal.pipeline.pipeline import Pipeline
from shoal.queries import report
from shoal.queries.formatting import format_event
from shoal.queries.history import History
from shoal.queries.lineage import trace_lineage
from shoal.queries.macro import METHODS
from shoal.queries.table import ClusterTable, apply_events
from shoal.state import pack_state, unpack_state
from tests.support.blobs import generate_blob_records, generate_blobs
from tests.support.pipeline_runs import START_MS, PipelineRun, assert_horizon_matches


def get_cluster_ids(result):
    return {cluster["id"] for cluster in result["clusters"]}


@pytest.mark.parametrize("until", [None, "5m"])
@pytest.mark.parametrize("length", ["10s", "2m", "7m", "13m", "30d"])
def test_horizon_covers_exactly_the_records_between_its_snapshots(evolving_run, length, until):
    result = evolving_run.get_history().horizon(length, until)
    assert_horizon_matches(result, evolving_run.records, evolving_run.assignments)


def test_horizon_without_final_totals_reports_missing_records(evolving_run):
    events = [event | {"totals": []} for event in reversed(evolving_run.events)]
    snapshots = evolving_run.get_history().snapshots
    result = History("default", snapshots, lambda: iter(events), 0).horizon("1d")
    assert result["missing"] > 0
    assert "unaccounted" in list(report.format_horizon(result))[-1]


def test_apply_events_from_the_start_gives_the_ids_of_each_snapshot(evolving_run):
    for snapshot in evolving_run.get_history().snapshots:
        earlier_events = evolving_run.events[: snapshot.number]
        assert set(apply_events(None, earlier_events)) == set(apply_events(snapshot, []))


def test_snapshots_of_a_sparse_stream_are_unchanged_by_restarts():
    records = generate_blob_records(START_MS + 60_000 * np.arange(1500), [(0, 0), (40, 0)])
    uninterrupted, restarted = PipelineRun(records), PipelineRun()
    for start in range(0, len(records), 250):
        restarted.feed_records(records[start : start + 250])
        state = unpack_state(pack_state(restarted.pipeline.to_state()))
        restarted.pipeline = Pipeline.from_state(state, uninterrupted.pipeline.settings)
    assert restarted.writes == uninterrupted.writes


def test_at_an_earlier_time_returns_a_cluster_that_has_since_died():
    times = START_MS + 200 * np.arange(3000)
    records = generate_blob_records(times[:1500], [(0, 0)])
    records += generate_blob_records(times[1500:], [(40, 0)])
    history = PipelineRun(records, window=400).get_history()
    (old,), (new,) = history.at(int(times[1400]))["clusters"], history.at()["clusters"]
    assert old["id"] != new["id"]
    assert (old["centre"]["x"], new["centre"]["x"]) == pytest.approx((0, 40), abs=0.5)


def test_at_with_iso_epoch_or_relative_time_gives_the_same_result(evolving_run):
    history = evolving_run.get_history()
    time_ms = history.snapshots[-1].time - 120_000
    iso_time = f"{np.datetime64(time_ms, 'ms')}Z"
    results = [history.at(when) for when in ("2m", iso_time, str(time_ms), time_ms)]
    assert all(result == results[0] for result in results)
    assert time_ms - 70_000 <= results[0]["snapshots"][0]["time"] <= time_ms
    assert results[0]["age_ms"] == evolving_run.records[-1]["time"] + 5_000 - results[0]["time"]


def test_since_lists_the_changes_from_the_earlier_ids_to_the_live_ids(evolving_run):
    history = evolving_run.get_history()
    result = history.since("16m")
    new_ids = {event["cluster"] for event in result["born"]}
    new_ids |= {cluster_id for event in result["split"] for cluster_id in event["into"]}
    ended_ids = {event["cluster"] for event in result["died"]}
    ended_ids |= {c for event in result["merged"] for c in event["from"] if c != event["cluster"]}
    assert new_ids and ended_ids
    expected_ids = (get_cluster_ids(history.at("16m")) | new_ids) - ended_ids
    assert expected_ids == get_cluster_ids(result) == get_cluster_ids(history.at())


def test_since_reports_grown_shrunk_and_moved_clusters():
    records = generate_blob_records(START_MS + 200 * np.arange(1500), [(0, 0)] + [(50, 0)] * 3)
    for block in range(15):
        times = START_MS + 200 * np.arange(1500 + 100 * block, 1600 + 100 * block)
        records += generate_blob_records(times, [(0, block / 3)] * 3 + [(50, 0)], seed=block)
    result = PipelineRun(records, window=500).get_history().since("5m")
    left, right = (c["id"] for c in sorted(result["clusters"], key=lambda c: c["centre"]["x"]))
    changed_ids = [[row["cluster"] for row in result[key]] for key in ("grew", "shrank", "moved")]
    assert changed_ids == [[left], [right], [left]]


def test_queries_before_the_first_record_return_empty_results(evolving_run):
    empty = History("default", [], lambda: iter(()), START_MS)
    results = [empty.at(), empty.at("1h"), empty.since("1h"), empty.horizon("1h")]
    for result in [*results, empty.macro("kmeans"), evolving_run.get_history().at("2001-01-01")]:
        assert result["clusters"] == result["snapshots"] == []
    assert empty.listing()["snapshots"] == []


@pytest.mark.parametrize(
    "run_query",
    [
        lambda history: history.at("teatime"),
        lambda history: history.horizon("soon"),
        lambda history: history.since("1m", "10m"),
    ],
)
def test_query_with_invalid_time_raises_one_line_with_cause_and_remedy(evolving_run, run_query):
    with pytest.raises(ShoalError, match=r"^[^\n]+; [^\n]+$"):
        run_query(evolving_run.get_history())


@pytest.fixture(scope="module", params=[2, 20])
def three_blobs(request):
    centers = 1000 + 30 * np.eye(3, request.param)
    points, _ = generate_blobs(centers, 2000, shares=[0.5, 0.3, 0.2])
    records = [
        {"time": START_MS + 20 * row, "v": point} for row, point in enumerate(points.tolist())
    ]
    return PipelineRun(records, scale="none").get_history(), centers


@pytest.mark.parametrize("method", METHODS)
def test_macro_with_each_method_finds_the_blobs_in_input_units(three_blobs, method):
    history, centers = three_blobs
    clusters = history.macro(method, 3)["clusters"]
    np.testing.assert_allclose([cluster["centre"]["v"] for cluster in clusters], centers, atol=0.6)
    assert [cluster["share"] for cluster in clusters] == pytest.approx([0.5, 0.3, 0.2], abs=0.04)


def build_events(*changes):
    """Return events oldest first. Each change is (type, retained id, *other ids)."""
    return [
        {"seq": 10 * index, "type": event_type, "cluster": ids[0], "into": ids, "from": ids}
        for index, (event_type, *ids) in enumerate(changes)
    ]


def test_trace_lineage_resolves_an_old_id_through_merges_splits_and_deaths():
    events = build_events(
        *[("born", 0), ("born", 1), ("born", 2), ("split", 0, 3), ("merged", 0, 1)],
        *[("split", 0, 4, 5), ("died", 5), ("moved", 0), ("died", 2)],
    )
    successor_ids = [trace_lineage(cluster_id, events).successor_ids for cluster_id in range(6)]
    assert successor_ids == [[0, 3, 4], [0, 4], [], [3], [4], []]
    assert trace_lineage(0, events, seq=30).successor_ids == [0, 4]
    event_types = [event["type"] for event in trace_lineage(1, events).events]
    assert event_types == ["born", "merged", "split", "died"]


def test_cluster_table_after_a_model_is_dropped_and_recreated_has_only_new_ids():
    times = START_MS + 200 * np.arange(600)
    run, table = PipelineRun(window=300), ClusterTable()
    outputs = run.feed_records(generate_blob_records(times, [(0, 0), (40, 0)]))
    outputs.append(run.pipeline.retire_all_models("expired"))
    outputs += run.feed_records(generate_blob_records(times + 10**6, [(0, 40)]))
    id_sets = []
    for output in outputs:
        for write in output.writes:
            table.snapshot_store.apply_record(*write)
        table.add_events(output.events)
        id_sets.append(set(table.clusters()))
    assert [bool(ids) for ids in id_sets[1:]] == [True, False, True, True]
    assert id_sets[-1] == set(run.pipeline.models["default"].get_marker()["live"])
    assert id_sets[-1].isdisjoint(id_sets[1])


def test_report_escapes_control_characters_from_records():
    text = "\x1b[2J\nfake"
    records = generate_blob_records(START_MS + 200 * np.arange(300), [(0, 0)])
    run = PipelineRun([r | {"note": text, text: r["x"] * 2} for r in records], copy_fields="note")
    lines = [*map(format_event, run.events), *report.format_clusters(run.get_history().at())]
    assert any("fake" in line for line in lines)
    assert all(line.isprintable() for line in lines)
