"""Velocities of clusters, and the gaps between clusters."""

import numpy as np
import pytest

from shoal.engines.auto.motion import Motion, advance_points, fit_motion, measure_gaps
from tests.support.blobs import generate_blobs

AGES = np.arange(600)[::-1].copy()
BLOBS, LABELS = generate_blobs([(0, 0), (0, 50)], 600)
POINTS = (BLOBS - np.outer(LABELS * AGES, [0.03, -0.04])).astype(np.float32)


def test_fit_motion_with_threshold_zero_equals_least_squares():
    motion = fit_motion(POINTS, AGES, LABELS, np.zeros(2))
    for group in range(2):
        slope, intercept = np.polyfit(AGES[group == LABELS], POINTS[group == LABELS], 1)
        assert motion.velocities[group] == pytest.approx(-slope, abs=1e-5)
        assert motion.centers[group] == pytest.approx(intercept, abs=1e-3)
    assert motion.radii == pytest.approx(np.sqrt(2), rel=0.1)


def test_fit_motion_with_a_threshold_gives_a_speed_only_to_the_moving_group():
    speeds = fit_motion(POINTS, AGES, LABELS, np.full(2, 16.0)).speeds
    assert speeds.tolist() == [0, pytest.approx(0.05, rel=0.05)]


def test_fit_motion_of_a_few_records_gives_no_velocity():
    line = np.c_[AGES[:5], AGES[:5]].astype(np.float32)
    assert not fit_motion(line, AGES[:5], np.zeros(5, np.int64), np.zeros(1)).velocities.any()


def test_advance_points_moves_all_but_group_minus_one():
    points, velocities = np.zeros((3, 2), np.float32), np.float32([[1, 0], [0, 2]])
    advance_points(points, np.array([3, 4, 5]), np.array([0, 1, -1]), velocities)
    assert points.tolist() == [[3, 0], [0, 8], [0, 0]]


def test_measure_gaps_ignores_groups_that_are_not_clusters():
    centers = np.float32([[0, 0], [1, 0], [10, 0], [30, 0]])
    motion = Motion(centers, np.array([1.0, 2, 3, 4]), 0 * centers, np.zeros(4))
    distances, summed_radii = measure_gaps(motion, np.array([0, 2, 3]))
    assert distances.tolist() == [10, 4, 10, 20]
    assert summed_radii.tolist() == [4, 4, 4, 7]
