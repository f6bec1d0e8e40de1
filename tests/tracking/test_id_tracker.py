"""`IdTracker` on hand-written representatives, with no engine."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shoal.engines.base import Representatives
from shoal.tracking.identity import Change, IdTracker


def apply_groups(tracker, groups, seq=0, delay=0, keys=None):
    keys = np.arange(len(groups)) if keys is None else np.array(keys, np.int64)
    points, weights = np.zeros((len(keys), 1), np.float32), np.ones(len(keys))
    representatives = Representatives(keys, points, weights, np.array(groups, np.int64))
    delays = np.full((len(tracker.live_ids), 3), delay)
    return tracker.update_ids(representatives, np.full(len(keys), -1), seq, delays, 3)


def test_update_ids_on_uneven_split_keeps_id_in_heavier_group():
    tracker = IdTracker(0)
    apply_groups(tracker, [0] * 10)
    assert apply_groups(tracker, [0] * 4 + [1] * 6) == [Change("split", 0, (1,))]
    assert tracker.representative_ids.tolist() == [1] * 4 + [0] * 6


def test_update_ids_with_oscillating_groups_changes_no_id():
    tracker, separate = IdTracker(0), [0] * 5 + [1] * 8
    apply_groups(tracker, separate)
    for step, groups in enumerate([[0] * 13, separate, [0] * 5 + [1] * 4 + [2] * 4] * 3):
        assert apply_groups(tracker, groups, seq=100 * step, delay=150) == []
        assert tracker.representative_ids.tolist() == separate


def test_update_ids_reports_persistent_merge_once():
    tracker = IdTracker(0)
    apply_groups(tracker, [0] * 5 + [1] * 8)
    changes = [apply_groups(tracker, [0] * 13, seq, delay=150) for seq in (100, 200, 300, 400)]
    assert changes == [[], [], [Change("merged", 1, (0,))], []]


GROUPS_BY_KEY = st.dictionaries(st.integers(0, 30), st.integers(-1, 3), min_size=0, max_size=31)


@given(st.lists(GROUPS_BY_KEY, max_size=25), st.integers(0, 3))
def test_changes_applied_in_order_give_live_ids_and_reuse_no_id(steps, delay):
    tracker, live_ids, used_ids = IdTracker(0), set(), set()
    for seq, groups in enumerate(steps):
        changes = apply_groups(tracker, [*groups.values()], seq, delay, [*groups])
        for change_type, cluster_id, other_ids in changes:
            new_ids = {"born": {cluster_id}, "split": set(other_ids)}.get(change_type, set())
            ended_ids = {"died": {cluster_id}, "merged": set(other_ids)}.get(change_type, set())
            assert not new_ids & used_ids
            assert ended_ids | {cluster_id} <= live_ids | new_ids
            live_ids, used_ids = (live_ids | new_ids) - ended_ids, used_ids | new_ids
        assert live_ids == set(tracker.live_ids.tolist())
        assert live_ids >= set(tracker.representative_ids.tolist()) - {-1}
