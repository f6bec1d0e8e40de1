"""Drift horizons, and the detection of autocorrelation."""

import numpy as np
import pytest

from shoal.engines.auto.constants import Constants
from shoal.engines.auto.horizon import compute_horizons, count_run_records, measure_age_correlations
from tests.support.auto_engine import build_graph, build_sample
from tests.support.blobs import generate_blobs

CONSTANTS = Constants(drift_tolerance=0.02, min_sample_size=16)
POINTS, LABELS = generate_blobs([(0, 0), (0, 100)], 600)


def move_second_blob(distance):
    return POINTS + np.outer(LABELS * np.linspace(0, distance, 600), [1, 0])


def measure_horizons(distance, previous_horizon=np.inf):
    points = move_second_blob(distance)
    sample, neighbors = build_sample(points), build_graph(points).neighbors
    return compute_horizons(sample, neighbors, LABELS, 2, np.full(600, previous_horizon), CONSTANTS)


def test_age_correlation_is_significant_only_for_the_moving_blob():
    neighbors = build_graph(move_second_blob(20)).neighbors
    correlations, errors = measure_age_correlations(neighbors, LABELS, 2)
    assert abs(correlations[0]) < 3 * errors[0] < 0.1
    assert correlations[1] > 0.9


def test_horizon_is_infinite_without_drift_and_shorter_with_faster_drift():
    slow, fast = measure_horizons(2), measure_horizons(6)
    assert slow[0] == fast[0] == np.inf
    assert fast[1] < slow[1] < 600


def test_horizon_under_very_fast_drift_holds_min_sample_size_records():
    assert measure_horizons(500)[1] * LABELS.mean() == pytest.approx(16, rel=0.05)


def test_horizon_without_drift_is_the_previous_horizon():
    assert measure_horizons(0, previous_horizon=250.0) == pytest.approx([250, 250])


def test_count_run_records_separates_a_random_walk_from_independent_points():
    steps = np.random.default_rng(0).normal(size=(1000, 8)).astype(np.float32)
    assert np.divide(*count_run_records(steps, 500)) < 0.1
    assert np.divide(*count_run_records(steps.cumsum(axis=0), 500)) > 0.8
