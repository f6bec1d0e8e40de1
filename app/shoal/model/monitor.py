"""Watches a window for conditions that the user should be warned about."""

import numpy as np

from shoal.features.layout import Layout
from shoal.model.result import ModelWarning
from shoal.model.scaler import WindowScaler
from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import FloatArray, PointArray, kernel
from shoal.numeric.indexing import sample_evenly
from shoal.window import Window

_MIN_EMBEDDING_DIMS, _MIN_UNNORMALIZED_DIMS = 16, 256
_MAX_CHECK_INTERVAL = 512  # in records
_RECENT_ROWS, _PROBE_COUNT, _REFERENCE_COUNT = 128, 12, 96


class WindowMonitor:
    def __init__(self, next_warning_seq: int = 0) -> None:
        self.next_warning_seq = next_warning_seq  # a warning is not repeated within one window

    def find_warnings(
        self, window: Window, layout: Layout, scaler: WindowScaler, seq: int, step_length: int
    ) -> list[ModelWarning]:
        """Check `window` after the step that ended at `seq`, at most once per interval."""
        interval = min(_MAX_CHECK_INTERVAL, 1 << (seq // 8).bit_length())
        if seq // interval == (seq - step_length) // interval or seq < self.next_warning_seq:
            return []
        warnings: list[ModelWarning] = []
        if len(window) == window.max_entities:
            warnings.append("entity_limit")
        max_change_age = (interval + step_length) // window.stride
        if _holds_embeddings(window, layout, scaler) and _has_left_region(
            window.points, max_change_age
        ):
            warnings.append("new_region")
        self.next_warning_seq = seq + window.max_row_count if warnings else 0
        return warnings


def _holds_embeddings(window: Window, layout: Layout, scaler: WindowScaler) -> bool:
    """A table of measurements changes regime for ordinary reasons. Embeddings differ from it in
    being compared by direction, or in having norm 1, or any similar norm if they are long."""
    if layout.fields[0].role != "vector" or layout.fields[0].width < _MIN_EMBEDDING_DIMS:
        return False
    if layout.metric == "cosine":
        return True
    rows = sample_evenly(np.arange((len(window) + 1) // 2), _PROBE_COUNT)
    norms = np.sqrt(np.square(scaler.get_unscaled_rows(rows)).sum(axis=1))
    if layout.dims >= _MIN_UNNORMALIZED_DIMS:
        return bool(norms.max() <= 1.5 * norms.min())
    return bool((np.abs(norms - 1) < 0.01).all())


def _has_left_region(points: PointArray, max_change_age: int) -> bool:
    """Return whether all recent `points` are far from the earlier ones, and about as diverse. A
    burst on one new topic is not diverse. The last `max_change_age` points are not "earlier"."""
    earlier_count = len(points) - max_change_age - _RECENT_ROWS
    if earlier_count < _REFERENCE_COUNT + _PROBE_COUNT:
        return False
    earlier = points[sample_evenly(np.arange(earlier_count), _REFERENCE_COUNT + _PROBE_COUNT)]
    is_probe = np.arange(len(earlier)) % (len(earlier) // _PROBE_COUNT) == 0
    old, references = earlier[is_probe], earlier[~is_probe]
    new = points[sample_evenly(np.arange(len(points) - _RECENT_ROWS, len(points)), _PROBE_COUNT)]
    old_distances = _compute_squared_distances(old, references)
    new_gap = _compute_squared_distances(new, references).min()
    if new_gap <= 1.2 * np.median(old_distances.min(axis=1)):
        return False
    return bool(np.median(_compute_squared_distances(new, new)) > 0.6 * np.median(old_distances))


@kernel
def _compute_squared_distances(points: PointArray, others: PointArray) -> FloatArray:
    distances = np.empty((len(points), len(others)))
    for row in range(len(points)):
        for other in range(len(others)):
            distances[row, other] = compute_squared_distance(points[row], others[other])
    return distances
