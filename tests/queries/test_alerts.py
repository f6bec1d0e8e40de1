import pytest

from shoal.features.layout import Layout
from shoal.queries.formatting import describe_event, format_center, format_event
from shoal.queries.history import History
from shoal.queries.lineage import trace_lineage
from shoal.queries.report import format_changes, format_clusters
from shoal.queries.snapshot import SnapshotStore
from shoal.queries.table import ClusterTable
from tests.support.published_output import (
    GEO_LAYOUT,
    START_MS,
    PublishedModel,
    build_cluster,
    convert_to_position,
)

OLD_CLUSTER = build_cluster(0, 500)
NOVEL_CLUSTER = build_cluster(1, 20, keywords=["refund", "card"], recent_rate=0.1, growth=None)
SURGING_CLUSTER = OLD_CLUSTER | {"keywords": [], "recent_rate": 0.6, "growth": 3.0}


@pytest.fixture
def model():
    model = PublishedModel()
    model.add_snapshot([OLD_CLUSTER])
    model.add_event("born", NOVEL_CLUSTER | {"novel": True})
    model.add_event("future-type")
    model.add_event("surged", SURGING_CLUSTER, recent_rate=0.6, baseline_rate=0.2)
    model.add_event("future-type", build_cluster(9, 9))
    return model


def build_history(model):
    snapshots = SnapshotStore(model.writes).get_snapshots("default")
    return History("default", snapshots, lambda: reversed(model.events), model.time_ms)


def test_table_applies_surge_and_birth_and_ignores_unknown_event_types(model):
    table = ClusterTable()
    table.snapshot_store = SnapshotStore(model.writes)
    table.add_events(model.events)
    assert table.clusters() == {0: SURGING_CLUSTER, 1: NOVEL_CLUSTER}
    assert model.events[0]["clusters"][0]["novel"]


def test_lineage_with_unknown_event_types_ignores_them(model):
    assert trace_lineage(1, model.events).successor_ids == [1]


def test_format_event_words_novelty_keywords_surges_and_unknown_types(model):
    parts = OLD_CLUSTER | {"novel": False}, NOVEL_CLUSTER | {"novel": True, "keywords": ["\x1b[2J"]}
    model.add_event("split", *parts, into=[0, 1])
    model.add_event("born", OLD_CLUSTER)
    assert [format_event(event).partition("Z  ")[2] for event in model.events] == [
        "born     cluster 1 (novel), 20 records: [refund, card] x=10 y=0",
        "future-type  (an event type of a newer release)",
        "surged   cluster 0 from 20.0% to 60.0% of records: x=0 y=0",
        "future-type  (an event type of a newer release)",
        r"split    cluster 0 into 0 and 1 (novel: 1): [\x1b[2J] x=10 y=0",
        "born     cluster 0, 500 records: x=0 y=0",
    ]


def test_history_since_reports_surges_novelty_growth_and_keywords(model):
    result = build_history(model).since(START_MS)
    assert [row["novel"] for row in result["born"]] == [[1]]
    assert [(row["baseline_rate"], row["recent_rate"]) for row in result["surged"]] == [(0.2, 0.6)]
    text = "\n".join(format_changes(result))
    assert "born    cluster 1 (novel) at" in text
    assert "surged  cluster 0 from 20.0% to 60.0% of records at" in text
    assert all(part in text for part in ("growth", "3.0x", "[refund, card]"))


def test_history_after_snapshot_tick_changes_finds_the_snapshot_that_ended_an_idle_period():
    model = PublishedModel()
    for _ in range(3):
        model.add_snapshot([OLD_CLUSTER])
        model.time_ms += 100_000
    history = build_history(model)
    history.snapshots[1].first_tick = history.snapshots[0].tick + 1
    history.snapshots[2].state["tick_ms"] = 1000
    assert history.find_snapshot(history.snapshots[0].time + 50_000) is history.snapshots[1]


def test_horizon_across_a_layout_change_matches_columns_by_name():
    model = PublishedModel()
    model.add_snapshot([build_cluster(0, 1000, (1, 2)), build_cluster(1, 1000, (7, 8))])
    final = {"id": 1, "count": 200, "centre": {"x": 7, "y": 9}, "mean": [7, 9], "squares": [0, 0]}
    model.add_event("died", cluster=1, clusters=[], reason="faded", totals=[final])
    model.layout = Layout(("y", "z"))
    model.add_snapshot([build_cluster(0, 1000, (3, 5), layout=model.layout)])
    result = build_history(model).horizon("10s")
    assert result["missing"] == 0
    assert result["clusters"][0]["centre"] == {"y": 4, "z": 5}
    assert result["clusters"][1]["centre"]["y"] == 10


def test_history_heading_with_future_record_times_says_they_are_ahead_of_the_clock(model):
    result = build_history(model).at() | {"age_ms": -3 * 3_600_000}
    assert next(format_clusters(result)).endswith("; 3 h ahead of the clock.")


def test_geographic_cluster_is_formatted_with_units_and_the_precision_of_its_radius():
    model, position = PublishedModel(layout=GEO_LAYOUT), convert_to_position(40.75812, -73.98553)
    small, large = (build_cluster(0, 50, position, size, GEO_LAYOUT) for size in (50, 50_000))
    assert format_center(small) == "lat=40.7581° lon=-73.9855°"
    assert format_center(large) == "lat=40.76° lon=-73.99°"
    model.add_snapshot([small])
    assert " 86.6 m " in list(format_clusters(build_history(model).at()))[-1]
    assert "by 2.5 km:" in describe_event(model.add_event("moved", small, distance=2500.0))


@pytest.mark.parametrize(
    ("value", "deviation", "expected"),
    [
        (1000.26, 0.1, "1,000.26"),
        (1000.26, 50.0, "1,000"),
        (1234567.8, 5000.0, "1,234,568"),
        (0.50012345, 0.0001, "0.50012"),
        (5.123456, 0.5, "5.123"),
        (12.3456, 0.0, "12.3456"),
    ],
)
def test_format_center_resolves_the_spread_of_each_field(value, deviation, expected):
    assert format_center(build_cluster(0, 9, (value, 0), deviation)) == f"x={expected} y=0"
