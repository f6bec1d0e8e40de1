import numpy as np
import pytest

from shoal.queries.table import ClusterTable
from shoal.web.chart import build_lattice_chart, build_projected_chart, is_crowded
from shoal.web.cluster_layout import assign_positions
from shoal.web.feed import FeedEntry
from shoal.web.freshness import assess_freshness
from shoal.web.timeline import OTHERS_ID, Column, build_timeline
from shoal.web.view import Selection, build_view
from tests.support.blobs import generate_blobs
from tests.support.pipeline_runs import START_MS, PipelineRun
from tests.support.published_output import WINDOW_LENGTH, PublishedModel, build_cluster


def build_bands_by_id(*arguments):
    return {band["id"]: band for band in build_timeline(*arguments)}


def test_timeline_band_of_a_split_then_merged_cluster_starts_and_ends_in_its_parent():
    columns = [Column([0, 1], [90, 30]), Column([0, 1, 7], [60, 30, 30]), Column([0, 1], [90, 30])]
    bands = build_bands_by_id(columns, {7: 5, 5: 0}, {7: 0}, [])
    for end in (0, -1):
        _, bottom, top = bands[0]["stops"][end]
        assert bands[7]["path"][end][1:] == pytest.approx([top - (top - bottom) / 3, top], abs=1e-3)
    assert bands[0]["stops"][1][2] < bands[7]["stops"][0][1] < bands[1]["stops"][1][1]


def test_timeline_gives_small_clusters_one_shared_band_unless_selected():
    columns = [Column(list(range(500)), [1000.0 - index for index in range(500)])] * 3
    assert len(build_bands_by_id(columns, {}, {}, [])) < 20
    assert {0, 499, OTHERS_ID} <= set(build_bands_by_id(columns, {}, {}, [499]))


def build_live_view(model):
    table = ClusterTable()
    for key, value in model.writes:
        table.snapshot_store.apply_record(key, value)
    entries = [FeedEntry.from_event(event) for event in reversed(model.events)]
    return build_view(table, model.name, entries, Selection(None, None, False), {})


def test_view_gives_a_small_fast_growing_cluster_a_band_without_any_event():
    model, steady = PublishedModel(), [build_cluster(n, 120 - n) for n in range(13)]
    model.add_snapshot([*steady, build_cluster(13, 75, recent_rate=0.3, growth=None)])
    assert {band["id"] for band in build_live_view(model)["timeline"]} == {*range(10), 13, -1}


@pytest.mark.parametrize(
    ("record_count", "growth", "expected"),
    [(100, 4.0, ["novel", "surging"]), (100, 0.9, ["novel"]), (WINDOW_LENGTH, 4.0, [])],
)
def test_view_marks_end_after_one_window_or_when_growth_stops(record_count, growth, expected):
    model, cluster = PublishedModel(), build_cluster(0, 500, recent_rate=0.4, growth=growth)
    model.add_event("born", cluster | {"novel": True})
    model.add_event("surged", cluster, recent_rate=0.4, baseline_rate=0.1)
    model.add_snapshot([cluster], record_count)
    assert build_live_view(model)["clusters"][0]["marks"] == expected


@pytest.mark.parametrize(
    ("age_s", "idle_s", "has_update", "tick_s", "expected"),
    [
        (5, 1, False, 10, "current"),
        (-9000, 1, True, 10, "current"),
        (-9000, 1, False, 10, "stale"),
        (-9000, 61, True, 10, "stale"),
        (0, 9000, True, 10, "stale"),
        (9000, 1, True, 10, "delayed"),
        (9000, 1, False, 10, "stale"),
        (500, 500, True, 600, "current"),
    ],
)
def test_assess_freshness_is_current_only_while_snapshots_arrive(
    age_s, idle_s, has_update, tick_s, expected
):
    freshness = assess_freshness(age_s * 1000, idle_s * 1000, has_update, tick_s * 1000)
    assert freshness["state"] == expected


def compute_last_snapshot(columns, **settings):
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    records = [
        {"time": START_MS + 100 * index, **dict(zip(columns, row, strict=True))}
        for index, row in enumerate(rows)
    ]
    return PipelineRun(records, **settings).get_history().snapshots[-1]


def build_chart(columns, **settings):
    snapshot = compute_last_snapshot(columns, **settings)
    return build_projected_chart(snapshot, snapshot.state["ids"].tolist())


def test_chart_axis_range_excludes_a_far_outlier():
    x = np.random.default_rng(0).normal(500, 1, 400)
    x[300] = 1e9
    (axis,) = build_chart({"x": x})["axes"]
    assert axis["name"] == "x"
    assert axis["range"] == pytest.approx([497, 503], abs=1.5)


@pytest.mark.parametrize("other_field_count", [0, 3])
def test_chart_of_positions_across_the_antimeridian_is_contiguous(other_field_count):
    rng = np.random.default_rng(0)
    columns = {"lat": rng.normal(-17, 0.5, 400), "lon": rng.normal(0, 0.5, 400) % 360 - 180}
    columns |= {f"f{index}": rng.normal(size=400) for index in range(other_field_count)}
    chart = build_chart(columns, metric="geo", fields=list(columns))
    assert [axis["name"] for axis in chart["axes"]] == ["lon", "lat"]
    assert chart["points"]["values"].mean(axis=1) == pytest.approx([180, -17], abs=0.2)
    assert np.ptp(chart["axes"][0]["range"]) < 6


def test_lattice_chart_of_crowded_clusters_puts_each_point_in_its_own_disc():
    points, _ = generate_blobs(np.eye(12, 24), 600, spread=0.01)
    settings = {"engine": "single-pass", "single-pass": {"threshold": 0.5}, "scale": "none"}
    snapshot = compute_last_snapshot({"v": points}, **settings)
    size_by_id = {cluster["id"]: cluster["size"] for cluster in snapshot.clusters}
    assert is_crowded(snapshot, list(size_by_id))
    chart = build_lattice_chart(snapshot, size_by_id, {})
    offsets = chart["points"]["values"][:, :, None] - chart["centres"]["values"][:, None]
    nearest_ids = chart["centres"]["ids"][np.hypot(*offsets).argmin(axis=1)]
    assert len(nearest_ids) > 400
    assert (nearest_ids == chart["points"]["ids"]).all()


def test_assign_positions_keeps_existing_sites_and_puts_new_clusters_near_similar_ones():
    means, cache = np.random.default_rng(0).normal(size=(40, 30)), {}
    before = assign_positions(np.arange(40), means, cache)
    edge_rows = [before.real.argmin(), before.real.argmax()]
    after = assign_positions(np.arange(42), np.vstack([means, means[edge_rows] + 0.1]), cache)
    assert (after[:40] == before).all()
    assert len(set(after.tolist())) == 42
    assert (abs(after[40:] - before[edge_rows]) < 2).all()
