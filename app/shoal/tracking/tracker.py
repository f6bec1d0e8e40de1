"""Derives lifecycle events from an engine's successive representatives."""

from collections.abc import Collection

import numpy as np

from shoal.engines.base import Representatives
from shoal.history.messages import Founder
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray
from shoal.numeric.indexing import find_indices, take_or_default
from shoal.state import State
from shoal.tracking.centroids import Centroids, find_displaced
from shoal.tracking.events import EventBuilder
from shoal.tracking.identity import Change, IdTracker
from shoal.tracking.novelty import find_onset_seq
from shoal.tracking.relabeling import PointLabeler, relabel_window
from shoal.window import Window

MAX_FOUNDERS = 100
_MIN_MOVING_RECORDS = 20  # with fewer records, a cluster's displacement is attributed to decay
_DRIFT_CHECK_INTERVAL = 256  # records between checks for `moved` and `resized`, after warm-up


class ClusterTracker:
    """Maintains the cluster ids, their centroids, and the ids stored in the window."""

    def __init__(self, window: Window, dims: int, next_id: int) -> None:
        self.id_tracker = IdTracker(next_id)
        self.centroids = Centroids(dims)
        self._window = window
        self._drift_check_seq = self._update_seq = 0

    @property
    def live_ids(self) -> IntArray:
        return self.id_tracker.live_ids

    def update_clusters(
        self,
        representatives: Representatives,
        label_points: PointLabeler,
        builder: EventBuilder,
        seq: int,
        confirmation_records: int,
        min_size: int,
    ) -> None:
        """Apply new `representatives`, and add the resulting events to `builder`. `label_points`
        returns the ids of points under these representatives."""
        window, id_tracker = self._window, self.id_tracker
        rows = find_indices(window.seq, representatives.key)
        default_ids = np.where(rows >= 0, window.cluster[rows], -1)
        delays = self._compute_delays(seq, confirmation_records)
        self._update_seq = seq
        changes = id_tracker.update_ids(representatives, default_ids, seq, delays, min_size)
        was_noise, ids = window.cluster < 0, id_tracker.representative_ids
        relabel_window(window, representatives, ids, rows, changes, label_points)
        if changes:
            dead_ids = [change.cluster for change in changes if change.type == "died"]
            self.centroids.set_live_ids(self.live_ids, dead_ids, seq, int(window.clock[-1]))
        is_check_due = seq - self._drift_check_seq >= min(_DRIFT_CHECK_INTERVAL, seq // 8)
        if not (changes or is_check_due):
            return
        sample_counts = self._measure_extents(representatives)
        sizes, total_size = self._compute_sizes()
        changed_ids = np.array([id_ for change in changes for id_ in change.live_ids], np.int64)
        self.centroids.mark_reported(find_indices(self.live_ids, changed_ids), sizes, total_size)
        for change in changes:
            self._report_change(builder, change, was_noise, seq)
        if is_check_due:
            self._drift_check_seq = seq
            self._report_moves(builder, sample_counts)
            self._report_resizes(builder, sizes, total_size)

    def _compute_delays(self, seq: int, confirmation_records: int) -> IntArray:
        """Return each live cluster's confirmation delays for a split, a merge and a death."""
        # A young or drifting cluster rests on a short period, so it is corrected sooner.
        ages = seq - self.centroids.births[:, 0]
        spans = (seq - self._find_oldest_keys()[:-1]).clip(0)
        # While a cluster's first window fills, a change counts as pending since the last update.
        elapsed = (seq - self._update_seq) * (ages < self._window.length)
        # A split has the longest delay, so that near-simultaneous fragments make one event.
        split_delays = (
            np.minimum(2 * confirmation_records, np.minimum(ages // 8, spans // 4)) - elapsed
        )
        merge_delays = np.minimum(confirmation_records, ages // 8) - elapsed
        death_delays = np.full(len(ages), min(confirmation_records, seq // 4))
        return np.stack([split_delays, merge_delays, death_delays], axis=1)

    def clear_labels(self, seqs: IntArray) -> None:
        """Remove the records `seqs` from their clusters, so that a group of them is a birth."""
        self._window.cluster[np.isin(self._window.seq, seqs)] = -1
        self.id_tracker.representative_ids[np.isin(self.id_tracker.representative_keys, seqs)] = -1

    def find_index(self, cluster_id: int) -> int:
        """Return the index of `cluster_id` in `live_ids`."""
        return int(np.searchsorted(self.live_ids, cluster_id))

    def _find_row_indices(self) -> IntArray:
        """Return the index in `live_ids` of each window row's cluster, or -1. Rows older than all
        of their cluster's representatives get -1, since it may have moved away from them."""
        indices = find_indices(self.live_ids, self._window.cluster)
        indices[self._window.seq < self._find_oldest_keys()[indices]] = -1
        return indices

    def find_member_indices(self) -> IntArray:
        """Return the index in `live_ids` of the cluster whose description covers each window row,
        or -1. A cluster that has moved away from its older rows is described without them."""
        indices, current = (
            find_indices(self.live_ids, self._window.cluster),
            self._find_row_indices(),
        )
        older = np.where(current < 0, indices, -1)
        is_displaced = find_displaced(self._window.points, current, older, len(self.live_ids))
        return np.where(take_or_default(is_displaced, indices, False), current, indices)

    def _find_oldest_keys(self) -> IntArray:
        """Return the oldest representative key of each live cluster, then that of the rest."""
        oldest_keys = np.full(len(self.live_ids) + 1, np.iinfo(np.int64).max)
        indices = find_indices(self.live_ids, self.id_tracker.representative_ids)
        np.minimum.at(oldest_keys, indices, self.id_tracker.representative_keys)
        return oldest_keys

    def _compute_sizes(self) -> tuple[FloatArray, float]:
        """Return the number of records that the window covers, per live cluster and in total."""
        window = self._window
        indices = find_indices(self.live_ids, window.cluster)
        counts = np.bincount(indices + 1, minlength=len(self.live_ids) + 1)[1:]
        return counts.astype(np.float64) * window.stride, float(max(len(window), 1) * window.stride)

    def _measure_extents(self, representatives: Representatives) -> IntArray:
        """Measure clusters on their window rows, and a new one with none on its representatives."""
        centroids = self.centroids
        sample_counts = centroids.measure_extents(self._window.points, self._find_row_indices())
        is_unmeasured = (sample_counts == 0) & (centroids.reported_sizes[:, 1] == 0)
        if is_unmeasured.any():
            indices = find_indices(self.live_ids, self.id_tracker.representative_ids)
            indices = np.where(take_or_default(is_unmeasured, indices, 0), indices, -1)
            centroids.measure_extents(representatives.points, indices)
        return sample_counts

    def _report_change(
        self, builder: EventBuilder, change: Change, was_noise: BoolArray, seq: int
    ) -> None:
        if change.type in ("born", "split"):
            builder.novel_ids.update(id_ for id_ in change.live_ids if self._is_novel(id_, change))
        match change.type:
            case "born":
                self._report_birth(builder, change.cluster, was_noise, seq)
            case "died":
                builder.add_died(change.cluster, "faded")
            case "split":
                builder.add_split(change.cluster, change.other_ids)
            case "merged":
                builder.add_merged(change.cluster, change.other_ids)

    def _is_novel(self, cluster_id: int, change: Change) -> bool:
        """A novel cluster's records are all recent, and no earlier cluster was formed from them."""
        centroids, onset_seq = self.centroids, find_onset_seq(self._window, cluster_id)
        if onset_seq is None:
            return False
        parent_seq = centroids.births[self.find_index(change.cluster), 0]
        if change.type == "split" and parent_seq > 2 * onset_seq - self._update_seq:
            return False
        return centroids.find_similar_dead_row(self.find_index(cluster_id)) is None

    def _report_birth(
        self, builder: EventBuilder, cluster_id: int, was_noise: BoolArray, seq: int
    ) -> None:
        window = self._window
        rows = np.flatnonzero(was_noise & (window.cluster == cluster_id))
        first_seq = window.seq[rows[0]] if len(rows) else seq
        warm_up = bool(seq <= window.length and first_seq <= max(seq // 4, 16))
        resembles = self.centroids.pop_similar_dead_id(self.find_index(cluster_id))
        founders = [
            Founder(seq=int(window.seq[row]), id=window.record_ids[row])
            for row in rows[:MAX_FOUNDERS]
        ]
        if warm_up:
            builder.novel_ids.discard(cluster_id)
        builder.add_born(cluster_id, warm_up, resembles, founders)

    def _report_moves(self, builder: EventBuilder, sample_counts: IntArray) -> None:
        centroids = self.centroids
        for index in np.flatnonzero(centroids.find_moved(sample_counts)).tolist():
            previous, current = centroids.reported_extents[index], centroids.extents[index]
            builder.add_moved(int(self.live_ids[index]), previous[0], current[0])
            centroids.reported_extents[index] = current
            is_moving = sample_counts[index] >= _MIN_MOVING_RECORDS
            if is_moving and len(target := centroids.find_contact(index)):
                self.id_tracker.set_merge_targets(np.array([index]), target)

    def _report_resizes(self, builder: EventBuilder, sizes: FloatArray, total_size: float) -> None:
        reported_sizes = self.centroids.reported_sizes
        for index in np.flatnonzero(self.centroids.find_resized(sizes, total_size)):
            # Rows that the cluster's description omits are omitted from its previous size too.
            size = np.count_nonzero(self.find_member_indices() == index) * self._window.stride
            previous_size = reported_sizes[index, 0] * (size / sizes[index] if size else 1)
            builder.add_resized(int(self.live_ids[index]), round(previous_size))
            reported_sizes[index] = sizes[index], total_size

    def renumber_clusters(
        self, min_id: int, seq: int, clock: int, kept_ids: Collection[int] = ()
    ) -> None:
        """Give each live cluster outside `kept_ids` a new id of at least `min_id`, born at `seq`
        and `clock`."""
        centroids, sorted_previous_ids = self.centroids, self.live_ids
        previous_ids = self.id_tracker.renumber_clusters(min_id, kept_ids)
        order = find_indices(sorted_previous_ids, previous_ids)
        indices = find_indices(sorted_previous_ids, self._window.cluster)
        self._window.cluster[:] = take_or_default(self.live_ids[np.argsort(order)], indices, -1)
        centroids.ids, centroids.births = self.live_ids, centroids.births[order]
        centroids.extents = centroids.extents[order]
        centroids.reported_extents = centroids.reported_extents[order]
        centroids.reported_sizes = centroids.reported_sizes[order]
        centroids.births[self.live_ids != previous_ids] = seq, clock

    def to_state(self) -> State:
        return {
            "identity": self.id_tracker.to_state(),
            "places": self.centroids.to_state(),
            "reviewed": self._drift_check_seq,
            "followed": self._update_seq,
        }

    def restore_state(self, state: State) -> None:
        self.id_tracker = IdTracker.from_state(state["identity"])
        self.centroids = Centroids.from_state(state["places"])
        self._drift_check_seq, self._update_seq = state["reviewed"], state["followed"]
