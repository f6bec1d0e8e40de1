"""Finds the first records of a new subject among embeddings.

In many dimensions they are not noise: each gets the label of a nearby cluster. They differ from its
records in that their nearest neighbors are all recent. Only likely ones are searched for.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shoal.neighbors.search import FlatIndex, select_nearest
from shoal.numeric.arrays import BoolArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import sample_evenly
from shoal.tracking.significance import compute_excess_evidence
from shoal.window import Window

_MIN_WINDOW_ROWS = 512
_MAX_RECENT_ROWS, _WINDOW_ROWS_PER_RECENT_ROW = 256, 16
_SCORE_SAMPLE_SIZE, _PROBE_RANK = 256, 16  # the highest sixteenth of the scores are probed
_MIN_PROBE_EVIDENCE = 3.5  # and so are records whose label has become this frequent
_PROBE_NEIGHBORS, _MIN_RECENT_PROBE_NEIGHBORS = 12, 4
_CORE_NEIGHBORS, _MIN_RECENT_CORE_NEIGHBORS, _MIN_CORE_COUNT = 4, 3, 5
_CONTROL_COUNT, _MAX_RECENT_CONTROL_SHARE = 16, 0.3


type BurstFilter = Callable[[IntArray], bool]  # takes window rows, the last of them the newest


class Burst(NamedTuple):
    row: int  # the window row after which it was detected
    rows: IntArray  # of its records; empty if recent neighbors are normal for the stream


def find_first_burst(
    window: Window, step_row: int, first_row: int, is_explained: BurstFilter
) -> Burst | None:
    """Return the first burst from `first_row` on. A row's result ignores all later rows.

    Scores are compared with those before `step_row`. Candidates for which `is_explained`
    returns true are skipped.
    """
    if step_row < _MIN_WINDOW_ROWS or window.stride > 1:
        return None
    length = min(step_row // _WINDOW_ROWS_PER_RECENT_ROW, _MAX_RECENT_ROWS)
    threshold = np.sort(window.score[step_row - _SCORE_SAMPLE_SIZE : step_row])[-_PROBE_RANK]
    is_probe = window.score[first_row:] > threshold
    is_probe |= _flag_frequent_labels(window.cluster, step_row - length, first_row, length)
    probes = first_row + np.flatnonzero(is_probe)
    if not len(probes):
        return None
    neighbors = _find_neighbors(window.points, probes, probes, _PROBE_NEIGHBORS)
    is_recent = neighbors >= probes[:, None] - length
    for index in np.flatnonzero(is_recent.sum(axis=1) >= _MIN_RECENT_PROBE_NEIGHBORS):
        row = int(probes[index])
        rows = np.append(neighbors[index, is_recent[index]], row)
        if not is_explained(rows):
            burst = _verify_burst(window.points[: row + 1], rows, length)
            if burst is not None:
                return burst
    return None


@kernel
def _flag_frequent_labels(
    cluster: IntArray, baseline_length: int, first_row: int, length: int
) -> BoolArray:
    """Flag the rows from `first_row` on whose label is more frequent in the last `length` rows than
    in the first `baseline_length`."""
    is_frequent = np.zeros(max(len(cluster) - first_row, 0), np.bool_)
    for row in range(first_row, len(cluster)):
        label = cluster[row]
        count = baseline_count = 0
        for other in cluster[row + 1 - length : row + 1]:
            count += other == label
        for other in cluster[:baseline_length]:
            baseline_count += other == label
        share = (baseline_count + 1) / (baseline_length + 2)
        evidence = compute_excess_evidence(count, length, share)
        is_frequent[row - first_row] = evidence >= _MIN_PROBE_EVIDENCE
    return is_frequent


def _verify_burst(points: PointArray, candidates: IntArray, length: int) -> Burst | None:
    """Keep the `candidates` whose own neighbors are among the last `length` points too."""
    row, recent_row = len(points) - 1, len(points) - 1 - length
    neighbors = _find_neighbors(points, candidates, len(points), _CORE_NEIGHBORS)
    rows = candidates[(neighbors >= recent_row).sum(axis=1) >= _MIN_RECENT_CORE_NEIGHBORS]
    if len(rows) < _MIN_CORE_COUNT:
        return None
    controls = sample_evenly(np.arange(recent_row, row), _CONTROL_COUNT)
    neighbors = _find_neighbors(points, controls, len(points), _CORE_NEIGHBORS)
    is_drifting = (neighbors >= recent_row).mean() > _MAX_RECENT_CONTROL_SHARE
    return Burst(row, rows[:0] if is_drifting else np.sort(rows))


def _find_neighbors(
    points: PointArray, rows: IntArray, end_rows: IntArray | int, count: int
) -> IntArray:
    """Return, for each of `rows`, the `count` nearest other rows before its entry in `end_rows`."""
    neighbors, ends = np.empty((len(rows), count), np.int64), np.broadcast_to(end_rows, len(rows))
    squares, index = np.empty(neighbors.shape, np.float32), FlatIndex(points)
    for block, queries, estimates in index.estimate_distances(points[rows]):
        for distances, row, end_row in zip(estimates, rows[block], ends[block], strict=True):
            distances[row] = distances[end_row:] = np.inf
        select_nearest(index.points, queries, estimates, neighbors[block], squares[block])
    return neighbors
