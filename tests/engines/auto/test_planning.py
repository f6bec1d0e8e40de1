"""The plan for the period after a refit."""

import numpy as np
import pytest

from shoal.engines.auto.constants import Constants
from shoal.engines.auto.planning import plan_refit
from shoal.engines.base import Representatives
from tests.support.auto_engine import build_window
from tests.support.blobs import generate_blobs

CONSTANTS = Constants(refit_fraction=0.25, isolation_ratio=3.0, max_travel=0.5, min_sample_size=32)
COUNT = 1000


def plan_blobs(gap, speed=0.0, horizon=np.inf, noise_period=None):
    """Plan for two blobs that are `gap` apart in y, and move in x at `speed`."""
    (points, groups), keys = generate_blobs([(0, 0), (0, gap)], COUNT), np.arange(COUNT)
    points = (points + np.outer(keys, [speed, 0])).astype(np.float32)
    members = np.where(keys % noise_period, groups, -1) if noise_period else groups
    representatives = Representatives(keys, points, np.ones(COUNT), members)
    plan = plan_refit(build_window(points), representatives, groups, np.full(2, horizon), CONSTANTS)
    return plan, representatives


def test_plan_for_stationary_clusters_refits_after_a_fraction_of_the_window():
    plan, _ = plan_blobs(gap=4)
    assert plan.interval == pytest.approx(0.25 * COUNT, rel=0.05)
    assert not plan.retention.velocities.any() and plan.noise_rate == 0


def test_plan_with_a_short_horizon_refits_after_a_fraction_of_it():
    assert plan_blobs(gap=4, horizon=200.0)[0].interval == pytest.approx(50, abs=1)


def test_plan_for_fast_clusters_refits_before_they_travel_a_fraction_of_the_gap():
    plan, _ = plan_blobs(gap=20, speed=0.5, horizon=900.0)
    assert plan.interval == pytest.approx(0.5 * 20 / 0.5, abs=1.5)


def test_plan_limits_the_capacity_of_isolated_clusters_only():
    assert np.isinf(plan_blobs(gap=4)[0].retention.capacities).all()
    plan, representatives = plan_blobs(gap=50)
    sizes = np.bincount(representatives.group)
    assert plan.retention.capacities == pytest.approx(sizes * sizes / COUNT)


def test_plan_measures_the_recent_noise_rate():
    assert plan_blobs(gap=4, noise_period=10)[0].noise_rate == pytest.approx(0.1, abs=0.01)


def test_place_members_moves_them_to_the_middle_of_the_interval_and_extends_their_reach():
    plan, representatives = plan_blobs(gap=4, speed=0.05, horizon=900.0)
    members = plan.place_members(representatives, np.arange(COUNT), np.ones(2))
    expected_x = 0.05 * (COUNT - 1 + plan.interval / 2)
    assert members.points[:, 0].mean() == pytest.approx(expected_x, abs=0.3)
    assert members.reaches == pytest.approx(1 + 0.05 * plan.interval, rel=0.05)
