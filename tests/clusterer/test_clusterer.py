import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shoal import Clusterer
from shoal.errors import InputError, SettingsError, StateError
from shoal.timestamps import NO_TIME
from tests.support.blobs import generate_blobs
from tests.support.record_streams import (
    START_MS,
    generate_points,
    generate_xy_records,
    run_pipeline,
)

POINTS = generate_points(6000, 3)
POINTS[[3, 700], 1] = np.nan, 1e39
POINTS[3000:] += 7


def get_labels(result, count):
    labels = np.full(count, -1)
    for assignment in result.assignments:
        labels[assignment["offset"]] = (
            -1 if assignment["cluster"] is None else assignment["cluster"]
        )
    return labels.tolist()


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("batch_size", [1, 19, 20, 21, 1000, 5000])
def test_update_matches_pipeline_at_any_batch_size(batch_size, has_times):
    count = 1500 if batch_size == 1 else len(POINTS)
    times = START_MS + 3 * np.arange(count) if has_times else np.full(count, NO_TIME)
    expected, model = (
        run_pipeline(POINTS[:count].tolist(), times=times, batch_size=777, window=600),
        Clusterer(window=600),
    )
    results = [
        model.update(
            POINTS[:count][start : start + batch_size],
            times[start : start + batch_size] if has_times else None,
        )
        for start in range(0, count, batch_size)
    ]
    assert np.concatenate([result.cluster for result in results]).tolist() == get_labels(
        expected, count
    )
    scores = [score for result in results for score in result.score.tolist() if not np.isnan(score)]
    assert scores == [
        assignment["score"]
        for assignment in expected.assignments
        if assignment["score"] is not None
    ]
    assert [event for result in results for event in result.events] == expected.events != []


def test_update_gives_same_result_for_frames_dicts_and_json():
    records = [
        record | {"id": row, "kind": "a"} for row, record in enumerate(generate_xy_records(700))
    ]
    records[300]["x"] = records[400]["x"] = records[400]["y"] = None
    expected = run_pipeline(records, times=np.full(700, NO_TIME))
    for data in (records, pd.DataFrame(records), pa.Table.from_pylist(records)):
        result = Clusterer().update(data)
        assert result.cluster.tolist() == get_labels(expected, 700)
        assert result.events == expected.events and list(result.rejected) == [400]


def test_update_matches_frame_columns_by_name_including_times_and_categories():
    frame = pd.DataFrame(generate_xy_records(600)).assign(
        kind="a", at=pd.date_range("2027-01-01", periods=600, freq="s")
    )
    model = Clusterer(categorical="kind", time_field="at")
    assert model.update(frame).events[0]["time"] > 1_798_761_600_000
    labels = model.predict(frame[["y", "kind", "x"]])
    assert labels.tolist() == model.predict(frame).tolist() and set(labels) >= {0, 1, 2}


def test_learn_one_and_predict_one_match_update():
    records, model = generate_xy_records(400), Clusterer()
    labels = []
    for record in records:
        labels.append(model.predict_one(record))
        model.learn_one(record)
    assert labels == Clusterer().update(records).cluster.tolist() and max(labels) >= 2
    with pytest.raises(InputError, match="field y"):
        model.learn_one({"x": 1, "y": True})


def test_predict_after_partial_fit_finds_clusters_and_changes_no_state():
    points, model = generate_points(600), Clusterer()
    assert model.predict(points[:3]).tolist() == [-1] * 3
    before = model.partial_fit(points).to_bytes()
    assert set(model.predict(points)) >= {0, 1, 2} and model.to_bytes() == before
    assert len(set(Clusterer().fit_predict(points[:150])) - {-1}) == 3


def test_clone_works_as_last_step_of_sklearn_pipeline():
    steps = clone(make_pipeline(StandardScaler(), Clusterer(window=500))).fit(generate_points(300))
    assert (
        len(set(steps.predict(generate_points(300))) - {-1}) == 3
        and steps[-1].settings.window == 500
    )


def test_grid_search_tunes_clusterer_through_set_params():
    points, labels = generate_blobs([[0, 0], [20, 0], [0, 20], [20, 20]], 1200)
    # A weight of 0.001 hides the second column, which joins the blobs in pairs.
    grid = {"clusterer__weights__x1": [0.001, 1.0]}
    estimator = make_pipeline(StandardScaler(), Clusterer(window=1000))
    search = GridSearchCV(estimator, grid, scoring="adjusted_rand_score", cv=2, error_score="raise")
    low_weight_score, full_weight_score = search.fit(points, labels).cv_results_["mean_test_score"]
    assert low_weight_score < 0.6 and full_weight_score > 0.9
    assert search.best_estimator_[-1].get_params() == {"window": 1000, "weights": {"x1": 1.0}}


def test_set_params_on_fitted_model_equals_new_model_with_merged_settings():
    model = Clusterer(window=500, sknn={"k": 10}).fit(generate_points(300))
    assert model.set_params(engine="sknn", sknn__k=20) is model
    assert not hasattr(model, "labels_")
    assert model.to_bytes() == Clusterer(window=500, engine="sknn", sknn={"k": 20}).to_bytes()


@pytest.mark.parametrize("params", [{"windw": 5}, {"window": -1}, {"model_by": "key"}])
def test_set_params_with_invalid_setting_raises_and_keeps_model(params):
    model = Clusterer(window=500).fit(generate_points(300))
    expected = model.to_bytes()
    with pytest.raises(SettingsError):
        model.set_params(**params)
    assert model.set_params().to_bytes() == expected and model.get_params() == {"window": 500}


def test_update_rejects_infinity_in_dict_instead_of_filling_it():
    result = Clusterer(missing="zero").update(
        [*generate_xy_records(20), {"x": np.inf, "y": 1}, {"x": np.nan, "y": 1}]
    )
    assert result.rejected == {20: "field x is infinite; missing=typical can replace it"}


def test_loaded_model_continues_identically_to_original(tmp_path):
    points, model = generate_points(2000), Clusterer(window=1000, metric="cosine")
    model.update(points[:777])
    model.save(tmp_path / "model")
    copies = Clusterer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    model.update(points[777:])
    for copy in copies:
        copy.update(points[777:])
        assert copy.to_bytes() == model.to_bytes()
    with pytest.raises(StateError):
        Clusterer.from_bytes(model.to_bytes()[:-1])


def test_update_reports_invalid_rows_without_modifying_input():
    points = POINTS[:800].copy()
    result = Clusterer().update(points)
    assert list(result.rejected) == [3, 700] and "too large" in result.rejected[700]
    assert np.array_equal(points, POINTS[:800], equal_nan=True)


def test_fit_with_geo_metric_reads_array_as_degrees():
    model = Clusterer(metric="geo").fit(generate_points(400))
    assert sorted(round(cluster["centre"]["latitude"], -1) for cluster in model.clusters) == [
        20,
        40,
        60,
    ]


def test_update_accepts_times_as_dates_text_or_milliseconds():
    points, times = generate_points(300), START_MS + 100 * np.arange(300)
    dates = times.astype("datetime64[ms]")
    expected = Clusterer().update(points, times).events
    zoned = pd.Series(dates).dt.tz_localize("UTC")
    for time_values in (dates, dates.astype(str), dates.tolist(), times.astype(float), zoned):
        assert Clusterer().update(points, time_values).events == expected


def test_invalid_arguments_raise_descriptive_errors():
    model = Clusterer()
    assert len(model.update([]).cluster) == len(model.update(np.empty((0, 2))).cluster) == 0
    model.update(generate_points(50))
    for data, message in (
        (np.zeros(5), "shape"),
        (np.zeros((5, 3)), "3 columns"),
        ([["a"]], "numbers"),
    ):
        with pytest.raises(InputError, match=message):
            model.update(data)
    with pytest.raises(InputError, match="one item for each"):
        model.update(generate_points(5), times=[1, 2])
    with pytest.raises(SettingsError, match="did you mean window"):
        Clusterer(windw=5)
