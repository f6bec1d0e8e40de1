"""Stable cluster ids through births, deaths, splits and merges.

Each representative carries its id from the previous step. A birth is reported immediately. A
split, merge or death must persist for a confirmation delay, during which the representatives keep
their ids, so an engine whose grouping oscillates causes no event and changes no label.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple, Self

import numpy as np

from shoal.engines.base import Representatives
from shoal.numeric.arrays import BoolArray, IntArray, sum_by_group
from shoal.numeric.indexing import find_indices, take_or_default
from shoal.state import State
from shoal.tracking.matching import Matching, match_groups

_SPLIT, _MERGE, _DEATH = range(3)  # the columns of the per-cluster delay and pending tables
_MERGE_TARGET_EXPIRY = 3_000  # records without contact after which a merge target is cleared


class Change(NamedTuple):
    type: Literal["born", "died", "split", "merged"]
    cluster: int
    other_ids: tuple[int, ...] = ()  # the new ids of a split, or the ended ids of a merge

    @property
    def live_ids(self) -> tuple[int, ...]:
        """The ids that are alive after this change."""
        if self.type == "died":
            return ()
        return (self.cluster, *self.other_ids) if self.type == "split" else (self.cluster,)


class IdTracker:
    def __init__(self, next_id: int) -> None:
        self.next_id = next_id
        self.live_ids: IntArray = np.empty(0, np.int64)  # ascending
        self.representative_keys: IntArray = np.empty(0, np.int64)
        self.representative_ids: IntArray = np.empty(0, np.int64)
        # One row per live cluster; -1 means none.
        self._pending_since: IntArray = np.empty((0, 3), np.int64)  # seq at which a change began
        self._merge_target: IntArray = np.empty(0, np.int64)  # the id that it is merging into
        self._newest_key: IntArray = np.empty(0, np.int64)  # of any representative it has had
        self._contact_key: IntArray = np.empty(0, np.int64)  # `_newest_key` at the last contact

    def update_ids(
        self,
        representatives: Representatives,
        default_ids: IntArray,
        seq: int,
        delays: IntArray,
        min_size: int,
    ) -> list[Change]:
        """Assign ids to `representatives`, and return the changes to the set of live ids.

        `default_ids` holds the id of each representative's founding record, which is used for a
        representative that is new. `delays` holds, per live cluster, the number of records for
        which a split, a merge and a death must persist.
        """
        keys, weights = representatives.key, representatives.weight
        previous_ids, cluster_count = self.get_ids(keys, default_ids), len(self.live_ids)
        indices = find_indices(self.live_ids, previous_ids)
        matching = match_groups(indices, representatives.group, weights, cluster_count, min_size)
        # A dying cluster is not a parent; otherwise its fragments could never be born.
        matching.parent[take_or_default(matching.main_group, matching.parent, 0) < 0] = -1
        self._update_merge_targets(matching, indices, keys)
        due = self._find_due_changes(matching, seq, delays, min_size)
        # A cluster with no weight left skips the delay.
        due[:, _MERGE] |= (self._pending_since[:, _MERGE] >= 0) & (matching.shared_weight == 0)
        cluster_weight = sum_by_group(indices, weights, cluster_count)
        due[:, _DEATH] |= (cluster_weight == 0) & (matching.main_group < 0)

        changes, group_ids, survives = self._apply_changes(matching, due, min_size)
        is_pending = np.append(survives & (self._pending_since[:, _MERGE:] >= 0).any(axis=1), False)
        in_main_group = take_or_default(matching.main_group, indices, 0) == matching.group
        self.representative_keys = keys.copy()
        self.representative_ids = np.where(
            is_pending[indices] & in_main_group,
            previous_ids,
            take_or_default(group_ids, matching.group, -1),
        )
        if changes:
            self._resize_tables(survives, changes)
        return changes

    def get_ids(self, keys: IntArray, default: IntArray | int = -1) -> IntArray:
        """Return the id of the representative with each of `keys`, or `default` if unknown."""
        rows = find_indices(self.representative_keys, keys)
        return np.where(rows >= 0, take_or_default(self.representative_ids, rows, -1), default)

    def set_merge_targets(self, indices: IntArray, target_indices: IntArray) -> None:
        """Record that clusters are in contact with others. Both arguments index `live_ids`."""
        self._merge_target[indices] = self.live_ids[target_indices]
        self._contact_key[indices] = self._newest_key[indices]

    def _update_merge_targets(self, matching: Matching, indices: IntArray, keys: IntArray) -> None:
        """Track which cluster absorbed each cluster's newest representative, so that the expiry of
        its remaining records is reported as a merge and not as a death."""
        targets = find_indices(self.live_ids, self._merge_target)
        is_absorbed = (matching.main_group < 0) & (targets >= 0)
        matching.main_group[is_absorbed] = matching.main_group[targets[is_absorbed]]
        newest_key = np.full(len(self.live_ids) + 1, -1)
        np.maximum.at(newest_key, indices, keys)
        rows = np.flatnonzero((indices >= 0) & (keys == newest_key[indices]))
        rows = rows[keys[rows] > self._newest_key[indices[rows]]]
        owners = take_or_default(matching.owner, matching.group[rows], -1)
        self._newest_key[indices[rows]] = keys[rows]
        has_other_owner = (owners >= 0) & (owners != indices[rows])
        self.set_merge_targets(indices[rows[has_other_owner]], owners[has_other_owner])
        self._merge_target[self._newest_key - self._contact_key > _MERGE_TARGET_EXPIRY] = -1

    def _find_due_changes(
        self, matching: Matching, seq: int, delays: IntArray, min_size: int
    ) -> BoolArray:
        """Update the pending changes, and return those that have persisted for their delay."""
        since = self._pending_since
        is_pending = np.zeros(since.shape, bool)
        is_fragment = (matching.parent >= 0) & (matching.group_weight >= min_size)
        is_pending[matching.parent[is_fragment], _SPLIT] = True
        is_pending[:, _DEATH] = matching.main_group < 0
        owners = take_or_default(matching.owner, matching.main_group, -1)
        is_merging = (matching.main_group >= 0) & (owners != np.arange(len(self.live_ids)))
        is_pending[:, _MERGE] = is_merging
        # A pending merge keeps its start seq when the other side becomes the heavier one.
        for index in np.flatnonzero(is_merging & (since[:, _MERGE] < 0)):
            since[index, _MERGE] = since[owners[index], _MERGE]
        self.set_merge_targets(np.flatnonzero(is_merging), owners[is_merging])
        # Either side's representatives may be the first to expire.
        self.set_merge_targets(owners[is_merging], np.flatnonzero(is_merging))
        self._pending_since = np.where(is_pending, np.where(since < 0, seq, since), -1)
        return is_pending & (seq - self._pending_since >= delays)

    def _apply_changes(
        self, matching: Matching, due: BoolArray, min_size: int
    ) -> tuple[list[Change], IntArray, BoolArray]:
        """Return the changes, the id of each group, and which live clusters survive."""
        group_ids = take_or_default(self.live_ids, np.maximum(matching.owner, matching.parent), -1)
        ended_ids = self.live_ids[due[:, _DEATH]].tolist()
        changes = [Change("died", cluster_id) for cluster_id in ended_ids]
        changes += self._apply_splits(matching, due, group_ids, min_size)
        for merge in self._find_merges(matching, due):
            group_ids[np.isin(group_ids, merge.other_ids)] = merge.cluster
            ended_ids += merge.other_ids
            changes.append(merge)
        for group in np.flatnonzero((group_ids < 0) & (matching.group_weight >= min_size)):
            group_ids[group] = self._allocate_id()
            changes.append(Change("born", int(group_ids[group])))
        if not ended_ids:
            return changes, group_ids, np.ones(len(self.live_ids), bool)
        return changes, group_ids, ~np.isin(self.live_ids, ended_ids)

    def _apply_splits(
        self, matching: Matching, due: BoolArray, group_ids: IntArray, min_size: int
    ) -> list[Change]:
        changes = []
        for index in np.flatnonzero(due[:, _SPLIT]):
            groups = np.flatnonzero(
                (matching.parent == index) & (matching.group_weight >= min_size)
            )
            group_ids[groups] = new_ids = [self._allocate_id() for _ in groups]
            self._pending_since[index, _SPLIT] = -1
            changes.append(Change("split", int(self.live_ids[index]), tuple(new_ids)))
        return changes

    def _find_merges(self, matching: Matching, due: BoolArray) -> list[Change]:
        changes = []
        for group in np.unique(matching.main_group[due[:, _MERGE]]) if due.any() else ():
            survivor_id = int(self.live_ids[matching.owner[group]])
            merged_ids = self.live_ids[matching.main_group == group]
            ended_ids = merged_ids[merged_ids != survivor_id].tolist()
            changes.append(Change("merged", survivor_id, tuple(ended_ids)))
        return changes

    def _allocate_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1

    def _resize_tables(self, survives: BoolArray, changes: list[Change]) -> None:
        """Drop the rows of ended clusters, and append a row for each new id."""
        new_count = sum(
            len(change.other_ids) if change.type == "split" else change.type == "born"
            for change in changes
        )
        new_ids = np.arange(self.next_id - new_count, self.next_id)
        self.live_ids = np.append(self.live_ids[survives], new_ids)
        self._pending_since = np.vstack(
            [self._pending_since[survives], np.full((new_count, 3), -1)]
        )
        self._merge_target, self._newest_key, self._contact_key = (
            np.append(column[survives], np.full(new_count, -1))
            for column in (self._merge_target, self._newest_key, self._contact_key)
        )

    def renumber_clusters(self, min_id: int, kept_ids: Collection[int] = ()) -> IntArray:
        """Give each live cluster outside `kept_ids` a new id of at least `min_id`. Return the
        previous id of each cluster, in the new order of `live_ids`."""
        is_kept = np.isin(self.live_ids, list(kept_ids))
        order = np.argsort(~is_kept, kind="stable")
        previous_ids, first_id = self.live_ids[order], max(min_id, self.next_id)
        self.next_id = first_id + int(np.count_nonzero(~is_kept))
        indices = find_indices(self.live_ids, self.representative_ids)
        self.live_ids = np.append(self.live_ids[is_kept], np.arange(first_id, self.next_id))
        self.representative_ids = take_or_default(self.live_ids[np.argsort(order)], indices, -1)
        self._pending_since = self._pending_since[order]
        self._newest_key, self._contact_key = self._newest_key[order], self._contact_key[order]
        self._merge_target[:] = -1
        return previous_ids

    def to_state(self) -> State:
        return {
            "next_id": self.next_id,
            "live": self.live_ids.copy(),
            "key": self.representative_keys.copy(),
            "cluster": self.representative_ids.copy(),
            "_since": self._pending_since.copy(),
            "_partner": self._merge_target.copy(),
            "_last": self._newest_key.copy(),
            "_met": self._contact_key.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        tracker = cls(state["next_id"])
        tracker.live_ids = np.copy(state["live"])
        tracker.representative_keys = np.copy(state["key"])
        tracker.representative_ids = np.copy(state["cluster"])
        tracker._pending_since = np.copy(state["_since"])
        tracker._merge_target = np.copy(state["_partner"])
        tracker._newest_key = np.copy(state["_last"])
        tracker._contact_key = np.copy(state["_met"])
        return tracker
