import math

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from shoal import Clusterer
from shoal.features.layout import Layout
from shoal.features.logarithm import apply_logarithm, invert_logarithm
from shoal.features.scaling import fit_scaling
from tests.support.record_streams import generate_points, run_pipeline


def to_records(names, columns):
    return [dict(zip(names, row, strict=True)) for row in np.column_stack(columns).tolist()]


def compute_agreement(labels, result):
    return adjusted_rand_score(labels[-600:], list(map(str, result.cluster_ids[-600:])))


def fit_columns(*columns):
    return fit_scaling(np.column_stack(columns), Layout(("a", "b")), "auto", None)


def test_logarithm_matches_library_and_inverts():
    values, offsets = np.geomspace(1e-3, 1e19, 200)[:, None] * [1, -1], np.array([0.5, 2.0])
    result = apply_logarithm(values, offsets)
    assert result == pytest.approx(np.sign(values) * np.log1p(np.abs(values) / offsets), rel=1e-9)
    assert invert_logarithm(result, offsets) == pytest.approx(values, rel=1e-8)


@pytest.mark.parametrize(
    ("seed", "medians", "shares"),
    [(0, [0.02, 0.4, 9], [0.4, 0.4, 0.2]), (1, [900, 2e4, 7e5], [0.6, 0.3, 0.1])],
)
def test_lognormal_modes_beside_uninformative_field_are_separated(seed, medians, shares):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 2500, p=shares)
    amounts = np.array(medians)[labels] * rng.lognormal(0, 0.3, 2500)
    result = run_pipeline(to_records(("cost", "weight"), (amounts, rng.uniform(40, 120, 2500))))
    assert compute_agreement(labels, result) > 0.9
    assert sorted(center["cost"] for center in result.centers) == pytest.approx(medians, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_fit_scaling_keeps_symmetric_and_light_tailed_columns_linear(seed):
    rng = np.random.default_rng(seed)
    centered = rng.normal(size=512) + 300 * (rng.random(512) < 0.1)
    for column in (rng.random(512), rng.exponential(size=512), rng.poisson(2, 512), centered):
        assert not fit_columns(column, rng.normal(size=512)).log_offset.any()


@pytest.mark.parametrize(("width", "keeps_units"), [(5, True), (8, True), (40, False)])
def test_fit_scaling_keeps_units_of_flat_picture(width, keeps_units):
    x, y = np.random.default_rng(0).random((2, 512))
    assert (fit_columns(x * width, y).gain == 1).all() == keeps_units


def test_fit_scaling_widens_narrow_column_of_few_values():
    x, y = np.random.default_rng(0).random((2, 512))
    gain = fit_columns(x * 8, y > 0.5).gain
    assert gain[1] / gain[0] == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize(
    ("sentinel", "settings"),
    [(-9999, {}), (65535, {}), (3276.7, {}), (-500, {}), (0, {"missing_values": "0,1"})],
)
def test_sentinel_values_are_imputed_without_biasing_centers(sentinel, settings):
    points, rng = generate_points(1500, 3), np.random.default_rng(1)
    points[rng.random(1500) < 0.1, 0] = points[rng.random(1500) < 0.1, 2] = sentinel
    result = run_pipeline(to_records("abc", points.T), **settings)
    centers = np.array(sorted(list(center.values()) for center in result.centers))
    assert centers == pytest.approx(np.outer([20, 40, 60], np.ones(3)), abs=0.5)
    assert not result.rejections
    assert (f"extreme value {sentinel}" in result.notice_text) == (not settings)


@pytest.mark.parametrize(
    ("extreme", "settings"),
    [(30000, {}), (99.9, {}), (65536, {}), (-999, {"missing_values": "none"})],
)
def test_repeated_extreme_that_is_no_sentinel_forms_cluster(extreme, settings):
    points = generate_points(1200, group_count=1)
    points[::5, 0] = extreme
    result = run_pipeline(to_records("ab", points.T), **settings)
    assert pytest.approx(extreme, rel=1e-3) in [center["a"] for center in result.centers]


def test_sentinel_that_other_values_approach_becomes_reading_again():
    rng = np.random.default_rng(0)
    levels = np.r_[rng.integers(1, 90, 300), rng.integers(1, 255, 500)]
    levels[::6] = 255
    result = run_pipeline(to_records("ab", (levels, rng.normal(size=800))))
    assert "extreme value 255" in result.notice_text
    assert result.pipeline.decode_points([b'{"a":255,"b":0}'])[1].tolist() == [[255, 0]]


def test_listed_missing_value_in_named_field_is_rejected():
    result = run_pipeline([{"a": 1}, {"a": -1}], fields="a", missing_values="-1")
    assert result.rejection_reasons == {1: "field a is one of missing_values"}


def test_missing_typical_replaces_infinity():
    frame = to_records("ab", generate_points(600).T)
    frame[500]["b"] = math.inf
    result = Clusterer(missing="typical").update(frame)
    assert not result.rejected and result.cluster[500] >= 0


def test_position_0_0_is_rejected_as_missing():
    records = [{"lat": 0, "lon": 0}, {"lat": 0, "lon": 9}, {"lat": 9, "lon": 0}]
    [reason] = run_pipeline(records, metric="geo").rejection_reasons.values()
    assert reason == "field lat, lon is exactly 0,0, which stands for a missing position"


@pytest.mark.parametrize(("seed", "period"), [(0, 24), (1, math.tau), (2, 86_400)])
def test_periodic_field_joins_values_across_wraparound(seed, period):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, 1500)
    phases = (0.4 * labels + rng.normal(0, 0.02, 1500)) % 1 * period
    records = to_records(("load", "phase"), (rng.normal(3, 0.2, 1500), phases))
    result = run_pipeline(records, periodic={"phase": period})
    assert compute_agreement(labels, result) > 0.9
    turns = sorted((center["phase"] / period + 0.1) % 1 for center in result.centers)
    assert turns == pytest.approx([0.1, 0.5], abs=0.01)
