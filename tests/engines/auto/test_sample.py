"""The selection of window rows, and the sample that is built from them."""

import numpy as np
import pytest

from shoal.engines.auto.sample import Retention, collect_sample, select_rows
from tests.support.auto_engine import build_window
from tests.support.blobs import generate_blobs

POINTS = generate_blobs([(0, 0)], 400)[0].astype(np.float32)
GROUPS = np.arange(400) % 2
WINDOW = build_window(POINTS, 10 + GROUPS)
EMPTY, UNLIMITED = Retention.create_empty(2), np.full(2, np.inf)
RETENTION = Retention(
    299, np.arange(300), GROUPS[:300], UNLIMITED, UNLIMITED, np.zeros((2, 2), np.float32)
)


def test_select_rows_gives_new_records_the_group_of_their_cluster_id():
    assert select_rows(WINDOW, RETENTION, 1).groups.tolist() == GROUPS.tolist()


def test_select_rows_does_not_readmit_records_that_the_previous_refit_dropped():
    retention = RETENTION._replace(keys=np.arange(100, 300), groups=GROUPS[100:300])
    assert select_rows(WINDOW, retention, 1).rows.tolist() == list(range(100, 400))


def test_select_rows_drops_records_beyond_their_own_groups_horizon():
    rows = select_rows(WINDOW, RETENTION._replace(horizons=np.array([np.inf, 50])), 1).rows
    assert rows.tolist() == [row for row in range(400) if row % 2 == 0 or row >= 350]


def test_select_rows_over_capacity_keeps_the_newest_and_the_total_weight():
    retention = RETENTION._replace(capacities=np.array([np.inf, 20]))
    rows, weights, groups = select_rows(WINDOW, retention, 1)
    assert rows[groups == 1].tolist() == list(range(361, 400, 2))
    assert np.bincount(groups, weights) == pytest.approx([200, 200])


def test_select_rows_with_a_larger_stride_gives_a_reweighted_subset():
    half, quarter = (select_rows(WINDOW, EMPTY, stride) for stride in (2, 4))
    assert {399} < set(quarter.rows) < set(half.rows)
    assert quarter.weights.sum() == pytest.approx(400, rel=0.25)


def test_collect_sample_merges_copies_into_the_newest():
    window = build_window(POINTS[[0, 1, 0, 2, 0]])
    sample, indices = collect_sample(window, select_rows(window, EMPTY, 1), EMPTY)
    assert sample.seq.tolist() == [1, 3, 4] and sample.copy_counts.tolist() == [1, 1, 3]
    assert (sample.points[indices] == window.points).all()


def test_collect_sample_moves_points_to_the_present_and_leaves_the_window_unchanged():
    retention = RETENTION._replace(velocities=np.float32([[0, 0], [0.5, 0]]))
    sample, _ = collect_sample(WINDOW, select_rows(WINDOW, retention, 1), retention)
    expected = POINTS + np.outer(GROUPS * (399 - np.arange(400)), [0.5, 0])
    assert sample.points == pytest.approx(expected, abs=1e-4)
    assert (WINDOW.points == POINTS).all()
