"""Single-pass clustering: a record joins the nearest cluster within a threshold, or creates one.

A cluster is one centroid, and exists while any of its records is in the window. The record that
makes a cluster large enough to report ends the step, so that it gets the new id immediately.
Our addition: two centroids that drift within two thirds of the threshold of each other merge.
"""

import numpy as np

from shoal.engines import single_pass_kernels as kernels
from shoal.engines.base import EMBEDDING_DIMS, Engine, Representatives
from shoal.engines.distance_scale import estimate_threshold
from shoal.engines.table import Columns
from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.settings.engines import SinglePassOptions
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

_ESTIMATE_RECORD_COUNT = 2048  # the threshold is estimated from this many recent records
_MERGE_DISTANCE_FRACTION = 2 / 3  # of the threshold
_THRESHOLD_TOLERANCE = 1.5  # the factor by which a new estimate must differ to replace the old
_WARM_UP_TOLERANCE = 1.1  # the same, during the first `_ESTIMATE_RECORD_COUNT` records


class SinglePass(Engine[SinglePassOptions]):
    options_class = SinglePassOptions
    default_min_cluster_size = 1
    confirmation_windows = 0.0

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        super().__init__(settings, dims)
        self._are_embeddings = dims >= EMBEDDING_DIMS or getattr(settings, "metric", "") == "cosine"
        self.threshold = self.options.threshold or 0.0
        self.columns = Columns(
            {
                "founder": np.empty(0, np.int64),  # the seq of the cluster's first record
                "count": np.empty(0, np.int64),  # records in the mean; at most `options.memory`
                "size": np.empty(0, np.int64),  # records in the window
                "into": np.empty(0, np.int64),  # the row to merge into, or the row itself
                "reported": np.empty(0, bool),
                "centre": np.empty((0, dims), np.float32),
            }
        )
        self._window_seq = np.empty(0, np.int64)
        self._cluster_rows = np.empty(0, np.int64)  # for each record of `_window_seq`
        self._record_count = self._count_at_estimate = 0
        self._created_count = 0  # clusters created since the last threshold estimate
        self._reported_centers = self.columns["centre"]

    def learn_rows(self, window: Window, new_row_count: int) -> Representatives:
        self._record_count += new_row_count
        columns = self.columns
        self._apply_merges()
        if not self.options.threshold and self._update_threshold(window):
            columns.row_count, new_row_count = 0, len(window)
        first_new_row, old_cluster_count = len(window) - new_row_count, columns.row_count
        columns.reserve_rows(new_row_count)
        cluster_rows = np.empty(new_row_count, np.int64)
        columns.row_count = kernels.add_records(
            window.points[first_new_row:],
            window.seq[first_new_row:],
            cluster_rows,
            columns["centre"],
            columns["count"],
            columns["founder"],
            old_cluster_count,
            self._squared_threshold,
            self.options.memory,
        )
        self._created_count += columns.row_count - old_cluster_count
        columns.get_column("reported")[old_cluster_count:] = False
        self._expire_clusters(window.seq, first_new_row, cluster_rows)
        return self._build_representatives(self._cluster_rows[first_new_row:])

    def _build_representatives(self, updated_rows: IntArray) -> Representatives:
        columns, min_size = self.columns, self._min_size
        centers, sizes, is_reported = map(columns.get_column, ("centre", "size", "reported"))
        is_reported[:] = (sizes >= min_size) | (is_reported & (2 * sizes >= min_size))
        max_square = self._squared_threshold * _MERGE_DISTANCE_FRACTION**2
        targets = kernels.find_merge_targets(centers, sizes, updated_rows, max_square)
        columns.get_column("into")[:] = targets
        # Among near-duplicates this runs for most records, so avoid a copy of every centroid.
        rows = slice(None) if is_reported.all() else is_reported
        self._reported_centers = centers[rows]
        keys, weight = columns.get_column("founder")[rows].copy(), sizes[rows].astype(float)
        return Representatives(keys, self._reported_centers, weight, targets[rows])

    def _apply_merges(self) -> None:
        """Merge the centroids that the previous step put in one group."""
        targets, sizes, centers = map(self.columns.get_column, ("into", "size", "centre"))
        sources = np.flatnonzero(targets != np.arange(len(targets)))
        for source, target in zip(sources, targets[sources], strict=True):
            fraction = np.float32(sizes[source] / (sizes[source] + sizes[target]))
            centers[target] += fraction * (centers[source] - centers[target])
            centers[source] = np.inf  # no record can join it, so `_expire_clusters` drops it
        if len(sources):
            self._cluster_rows = targets[self._cluster_rows]

    @property
    def _min_size(self) -> int:
        """To group near-duplicates, every original needs an id. Otherwise a single record is noise,
        as is a cluster of under 1/400 of the window."""
        groups_duplicates = self._are_embeddings or self.options.threshold
        default_size = 1 if groups_duplicates else max(len(self._window_seq) // 400, 2)
        return self.settings.min_cluster_size or default_size

    @property
    def _squared_threshold(self) -> float:
        return max(self.threshold * self.threshold, 1e-30)

    def _update_threshold(self, window: Window) -> bool:
        """Estimate the threshold each time the record count doubles, then once per window, and
        earlier if most records create clusters. Return whether it changed."""
        elapsed = self._record_count - self._count_at_estimate
        interval = min(self._count_at_estimate, window.length)
        is_urgent = elapsed >= max(interval // 8, 64) and 2 * self._created_count > elapsed
        if elapsed < interval and not is_urgent:
            return False
        self._count_at_estimate, self._created_count = self._record_count, 0
        points = window.points[-_ESTIMATE_RECORD_COUNT:]
        estimate = estimate_threshold(points, self._are_embeddings, self.threshold)
        is_warm = self._record_count > _ESTIMATE_RECORD_COUNT
        tolerance = _THRESHOLD_TOLERANCE if is_warm else _WARM_UP_TOLERANCE
        if not estimate or self.threshold / tolerance < estimate < self.threshold * tolerance:
            return False
        self.threshold = estimate
        return True

    def _expire_clusters(self, seq: IntArray, old_count: int, new_cluster_rows: IntArray) -> None:
        """Count each cluster's records in the window, and drop the clusters with none. The first
        `old_count` of `seq` were in the window at the previous step."""
        if old_count and self._window_seq[-old_count] != seq[0]:  # `max_age` downsampled the window
            retained = self._cluster_rows[np.searchsorted(self._window_seq, seq[:old_count])]
        else:
            retained = self._cluster_rows[len(self._cluster_rows) - old_count :]
        self._window_seq = seq.copy()
        self._cluster_rows = np.concatenate([retained, new_cluster_rows])
        sizes = self.columns.get_column("size")
        sizes[:] = np.bincount(self._cluster_rows, minlength=len(sizes))
        if not sizes.all():
            self._cluster_rows = self.columns.retain_rows(sizes > 0)[self._cluster_rows]

    def assign_points(self, points: PointArray) -> tuple[IntArray, FloatArray]:
        return kernels.label_points(points, self._reported_centers, self._squared_threshold)

    def find_step_break(self, window: Window, new_row_count: int, points: PointArray) -> int:
        first_new_row, columns = len(window) - new_row_count, self.columns
        return kernels.find_first_birth(
            points,
            window.points[first_new_row:],
            window.cluster[first_new_row:],
            self._reported_centers,
            columns.get_column("centre"),
            columns.get_column("size"),
            columns.get_column("reported"),
            self._squared_threshold,
            self._min_size,
        )

    def to_state(self) -> State:
        return {
            "threshold": self.threshold,
            "rows": self.columns.to_state(),
            "seq": self._window_seq,
            "joined": self._cluster_rows,
            "counts": [self._record_count, self._count_at_estimate, self._created_count],
        }

    def restore_state(self, state: State) -> None:
        self.threshold = state["threshold"]
        self.columns.restore_state(state["rows"])
        self._window_seq, self._cluster_rows = state["seq"], state["joined"]
        self._record_count, self._count_at_estimate, self._created_count = state["counts"]
        self._reported_centers = self.columns["centre"][self.columns["reported"]]
