import numpy as np
import orjson
import pytest

from shoal.pipeline.dry_run import perform_dry_run
from tests.support.record_streams import (
    START_MS,
    build_settings,
    generate_points,
    generate_xy_records,
    run_pipeline,
)


def test_first_record_of_different_shape_is_labeled_warming_then_dropped_and_counted():
    result = run_pipeline([{"a": 1, "b": 2, "c": 3}, *generate_xy_records(600)])
    assert result.assignments[0]["status"] == "warming" and not result.rejections
    assert result.field_names == ["x", "y"] and "'dropped': 1" in result.notice_text
    assert [record["seq"] for record in result.assignments] == [*range(601)]
    assert len(result.centers) == 3


@pytest.mark.parametrize(
    "make_extra_fields",
    [
        lambda row: {"id": row, "timestamp": 1_800_000_000 + row},
        lambda row: {"orderId": 7919 * row % 1000, "meta": {"created_at": str(START_MS - row)}},
        lambda row: {"Unnamed: 0": row, "label": row % 3, "seen": START_MS + row * 7919 % 100},
    ],
)
def test_field_selection_excludes_and_logs_ids_labels_and_times(make_extra_fields):
    result = run_pipeline(
        [make_extra_fields(row) | record for row, record in enumerate(generate_xy_records(300))]
    )
    assert result.field_names == ["x", "y"] and "'fields': 'x,y'" in result.notice_text
    assert result.cluster_ids == run_pipeline(generate_xy_records(300)).cluster_ids


def test_field_selection_keeps_measurements_resembling_times_or_labels():
    assert run_pipeline(
        [{"x": x, "y": y} for x, y in (generate_points(20) + 1.7e9).tolist()]
    ).field_names == ["x", "y"]
    records = [
        {"response_time": x, "target": y, "valid": 1} for x, y in generate_points(20).tolist()
    ]
    assert run_pipeline(records).field_names == ["response_time", "target", "valid"]


def test_field_selection_excludes_often_missing_field_instead_of_rejecting_records():
    records = [
        record | {"z": 1} if row % 3 else record
        for row, record in enumerate(generate_xy_records(100))
    ]
    result = run_pipeline(records)
    assert (
        result.field_names == ["x", "y"]
        and not result.rejections
        and "z (often" in result.notice_text
    )
    assert run_pipeline(records, missing="zero").field_names == ["x", "y", "z"]


def test_field_selection_uses_embedding_alone_and_ignores_nested_fields():
    assert run_pipeline(
        [{"likes": 3, "e": row} for row in generate_points(20, 32).tolist()]
    ).field_names == ["e"]
    assert run_pipeline(
        [record | {"m": {"a": 1}} for record in generate_xy_records(20)], ignore="m,y"
    ).field_names == ["x"]


def test_dry_run_warns_about_coordinates_and_codes_used_as_magnitudes():
    values = [
        orjson.dumps({"lat": x / 2, "lng": y, "dstPort": 80})
        for x, y in generate_points(9).tolist()
    ]
    dry_run = perform_dry_run(build_settings(), [*values, b"{"], [None] * 10, [START_MS] * 10)
    warnings = " ".join(notice.message for notice in dry_run.notices if notice.is_warning)
    assert "--set metric=geo --fields lat,lng" in warnings and "categorical=dstPort" in warnings
    assert dry_run.points.shape == (9, 3) and dry_run.rejection_counts == {
        "the record is not valid JSON": 1
    }


def test_diagnostics_report_unknown_names_and_escape_control_characters():
    notice_text = run_pipeline(
        [record | {"\x1b[2J": 1.5} for record in generate_xy_records(20)],
        ignore="yy",
        weights={"z": 2},
    ).notice_text
    assert (
        "ignore names yy" in notice_text
        and "weights names z" in notice_text
        and "\x1b" not in notice_text
    )


def test_geo_metric_joins_positions_across_date_line():
    jitter = np.random.default_rng(0).normal(size=(600, 2)) * 0.002
    records = [
        {"lat": 10 + north, "lon": (360 + east) % 360 - 180, "mag": 5}
        for north, east in jitter.tolist()
    ]
    result = run_pipeline([*records, {"lat": 120, "lon": 0}], metric="geo")
    [cluster] = result.pipeline.models["default"].describe_clusters()
    assert abs(cluster["centre"]["lon"]) > 179.999 and abs(cluster["centre"]["lat"] - 10) < 0.001
    assert cluster["radius"] == pytest.approx(0.002 * 111_195 * 2**0.5, rel=0.15)
    assert result.rejection_reasons == {600: "field lat is not a latitude (-90 to 90)"}


def test_geo_metric_reads_position_from_array_items():
    result = run_pipeline([{"at": [151.2, -33.9]}] * 20, metric="geo", fields="at.1,at.0")
    center = result.pipeline.layout.describe_center(
        result.pipeline.decode_points([b'{"at":[2.35,48.85]}'])[1][0]
    )
    assert center == {"at.1": 48.85, "at.0": 2.35}


def test_cosine_metric_ignores_vector_length():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 2, 800)
    points = (np.eye(8)[group] + rng.normal(size=(800, 8)) * 0.03) * 10 ** rng.uniform(
        -3, 3, (800, 1)
    )
    pairs = set(
        zip(
            group[400:],
            run_pipeline(points.tolist(), metric="cosine").cluster_ids[400:],
            strict=True,
        )
    )
    assert len({pair for pair in pairs if pair[1] is not None}) == len(dict(pairs)) == 2


def test_low_weight_stops_field_from_separating_clusters():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1500, 2)) + 15 * rng.integers(0, 2, (1500, 2))
    records = [{"x": x, "y": y} for x, y in points.tolist()]
    assert len(run_pipeline(records).centers) == 4
    centers = run_pipeline(records, weights={"y": 0.001}).centers
    assert sorted(round(center["x"] / 15) for center in centers) == [0, 1]


def test_categories_are_at_unit_distance_and_limited_to_max_categories():
    ports = [80, "80", 80.0, 81, 8080, 22, 23]
    result = run_pipeline(
        [{"port": port} for port in ports * 3], categorical="port", max_categories=3
    )
    layout = result.pipeline.layout
    points = result.pipeline.decode_points([orjson.dumps({"port": port}) for port in ports])[1]
    scaled = points * layout.column_weights
    assert np.linalg.norm(scaled - scaled[0], axis=1) == pytest.approx([0, 0, 0, 1, 1, 1, 1])
    assert layout.dims == 4 and layout.describe_center(points[5]) == layout.describe_center(
        points[6]
    ) == {"port": "(other)"}
    assert "max_categories" in result.notice_text


def test_categorical_field_separates_clusters_and_appears_in_centers():
    records = [
        record | {"proto": ["tcp", "udp"][row % 2]}
        for row, record in enumerate(generate_xy_records(1500, group_count=1))
    ]
    result = run_pipeline(records, categorical="proto", weights={"proto": 8})
    assert sorted(center["proto"] for center in result.centers) == ["tcp", "udp"]
