"""Checks arriving records for surges, and for new subjects that need a cluster at once."""

from typing import NamedTuple

import numpy as np

from shoal.engines.base import EMBEDDING_DIMS, Engine, PinnedGroups
from shoal.numeric.arrays import IntArray
from shoal.state import State
from shoal.tracking.bursts import Burst, find_first_burst
from shoal.tracking.surges import Surge, find_first_surges
from shoal.tracking.tracker import ClusterTracker
from shoal.window import Window

_PIN_RECORDS = 1_024  # the age up to which a cluster is pinned
_YOUNG_AGE = 512  # the median age of its records up to which a cluster explains a burst
_SURGE_RECORDS = 256  # the same for the age of its last surge
_MAX_PIN_COUNT = 6  # this also bounds the rate of early refits
_DRIFT_PAUSE_RECORDS = 1_024  # no burst is searched for in these, after drift was seen


class Alerts(NamedTuple):
    row_count: int  # of the checked rows, up to and including the one that raised the alerts
    surges: list[Surge]
    needs_refit: bool


class AlertDetector:
    def __init__(self, window: Window, tracker: ClusterTracker) -> None:
        self._window, self._tracker = window, tracker
        self._surge_seqs: dict[int, int] = {}  # the seq of each cluster's last surge
        self._burst_seqs: list[int] = []  # at which the last bursts became clusters
        self._resume_seq = 0  # no burst is searched for before this seq
        self._founders: IntArray = np.empty(0, np.int64)  # until the step that follows at once

    def check_rows(self, rows: range, step_row: int, engine: Engine) -> Alerts | None:
        """Return the alerts of the first of the window's `rows` that raises any. The current step
        starts at `step_row`. The caller must drop the rows after the alert."""
        window, centroids = self._window, self._tracker.centroids
        if window.max_entities:  # the ages of such rows show only how often each entity reports
            return None
        ids = centroids.ids.tolist()
        seqs = [self._surge_seqs.get(cluster_id, 0) for cluster_id in ids]
        baseline_seqs = np.maximum(centroids.births[:, 0], np.array(seqs, np.int64))
        surges = find_first_surges(window, rows, centroids.ids, baseline_seqs)
        burst = self._find_burst(step_row, rows.start, engine)
        if burst is not None and surges and surges[0].row != burst.row:
            burst, surges = (burst, []) if burst.row < surges[0].row else (None, surges)
        if surges:
            self._surge_seqs = dict(zip(ids, seqs, strict=True))
            self._surge_seqs |= {surge.cluster: int(window.seq[surge.row]) + 1 for surge in surges}
        if burst is None:
            return Alerts(surges[0].row + 1 - rows.start, surges, False) if surges else None
        self._record_burst(burst)
        return Alerts(burst.row + 1 - rows.start, surges, len(burst.rows) > 0)

    def _find_burst(self, step_row: int, first_row: int, engine: Engine) -> Burst | None:
        # In few dimensions a new subject's records are noise, which the engine already counts.
        if not engine.supports_pinning or engine.dims < EMBEDDING_DIMS:
            return None
        first_row = max(first_row, int(np.searchsorted(self._window.seq, self._resume_seq)))
        return find_first_burst(self._window, step_row, first_row, self._is_burst_explained)

    def _is_burst_explained(self, rows: IntArray) -> bool:
        """Return whether `rows` touch a cluster of recent records, or are mostly in one that has
        just surged. The last of `rows` is the newest."""
        seq, cluster = self._window.seq[: rows[-1] + 1], self._window.cluster[: rows[-1] + 1]
        ids, counts = np.unique(cluster[rows], return_counts=True)
        for cluster_id, count in zip(ids.tolist(), counts.tolist(), strict=True):
            has_surged = seq[-1] - self._surge_seqs.get(cluster_id, -np.inf) < _SURGE_RECORDS
            if has_surged and 2 * count > len(rows):
                return True
            if cluster_id >= 0 and seq[-1] - np.median(seq[cluster == cluster_id]) < _YOUNG_AGE:
                return True
        return False

    def _record_burst(self, burst: Burst) -> None:
        seq = int(self._window.seq[burst.row]) + 1
        if not len(burst.rows):
            self._resume_seq = seq + _DRIFT_PAUSE_RECORDS
            return
        self._founders = self._window.seq[burst.rows]
        self._burst_seqs = [*self._burst_seqs, seq][-_MAX_PIN_COUNT:]
        if len(self._burst_seqs) == _MAX_PIN_COUNT:
            self._resume_seq = self._burst_seqs[0] + _PIN_RECORDS

    def pin_groups(self, engine: Engine, seq: int) -> None:
        """Tell `engine` which records to keep apart in the step that ends at `seq`."""
        if not engine.supports_pinning or not self._burst_seqs:
            return
        window, centroids = self._window, self._tracker.centroids
        founders, self._founders = self._founders, np.empty(0, np.int64)
        self._tracker.clear_labels(founders)
        births = centroids.births[:, 0]
        ids = centroids.ids[np.isin(births, self._burst_seqs) & (births > seq - _PIN_RECORDS)]
        clusters = [window.seq[window.cluster == cluster_id] for cluster_id in ids]
        engine.pin_groups(PinnedGroups(founders, clusters))

    def to_state(self) -> State:
        return {
            "surges": [list(item) for item in self._surge_seqs.items()],
            "bursts": list(self._burst_seqs),
            "resume_seq": self._resume_seq,
        }

    def restore_state(self, state: State) -> None:
        self._surge_seqs = dict(state["surges"])
        self._burst_seqs, self._resume_seq = list(state["bursts"]), state["resume_seq"]
