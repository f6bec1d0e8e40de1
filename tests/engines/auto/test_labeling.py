"""The vote of the nearest members."""

import numpy as np
import pytest

from shoal.engines.auto.labeling import Members

POINTS = np.float32([[0, 0], [2.1, 0], [2.2, 0], [2.3, 0]])
MEMBERS = Members(np.array([10, 11, 12, 13]), POINTS, np.array([0, 1, 1, 1]), np.full(4, 2.0))


@pytest.mark.parametrize(
    ("x", "vote_count", "expected_row"),
    [(1.0, 1, 10), (1.0, 4, 11), (0.2, 4, 10), (0.0, 4, 10), (1.0, 9, 11)],
)
def test_label_points_returns_the_nearest_member_of_the_winning_group(x, vote_count, expected_row):
    assert MEMBERS.label_points(np.float32([[x, 0]]), vote_count)[0].tolist() == [expected_row]


def test_label_points_scores_zero_at_a_member_and_one_half_at_its_reach():
    _, scores = MEMBERS.label_points(np.float32([[0, 0], [-2, 0], [-6, 0]]), 1)
    assert scores == pytest.approx([0, 0.5, 0.75])


def test_label_points_without_members_returns_noise():
    members = Members(MEMBERS.rows[:0], POINTS[:0], MEMBERS.groups[:0], MEMBERS.reaches[:0])
    rows, scores = members.label_points(POINTS, 4)
    assert rows.tolist() == [-1] * 4 and scores.tolist() == [1] * 4
