"""Finds clusters whose share of the newest records has risen beyond chance."""

from typing import NamedTuple

import numpy as np

from shoal.engines.base import EMBEDDING_DIMS
from shoal.neighbors.search import FlatIndex
from shoal.numeric.arrays import IntArray, kernel
from shoal.numeric.indexing import find_indices, sample_evenly
from shoal.tracking.significance import compute_binomial_evidence
from shoal.window import Window

_CHECK_INTERVAL = 16  # in records
_RECENT_LENGTHS = (48, 192, 768)  # in rows; a weak surge needs a long period
_MIN_BASELINE_LENGTH, _MAX_BASELINE_LENGTH = 256, 8_192
_MIN_GROWTH = 2.0
_MIN_EVIDENCE = 14.0
_MAX_VERIFIED_ROWS, _MIN_VERIFIED_AGE = 2_048, 1_024


class Surge(NamedTuple):
    row: int  # the window row after which it was detected
    cluster: int
    length: int  # the number of newest rows that show it
    recent_rate: float
    baseline_rate: float


def find_first_surges(
    window: Window, rows: range, live_ids: IntArray, baseline_seqs: IntArray
) -> list[Surge]:
    """Return the surges at the first of `rows` that has any. The baseline of each of
    `live_ids` starts at its entry in `baseline_seqs`. A row's result ignores all later rows."""
    is_due = (window.seq[rows.start : rows.stop] + 1) % _CHECK_INTERVAL == 0
    check_rows = rows.start + np.flatnonzero(is_due)
    if not len(check_rows) or not len(live_ids):
        return []
    offset = max(rows.start - _MAX_BASELINE_LENGTH - _RECENT_LENGTHS[-1], 0)
    indices = find_indices(live_ids, window.cluster[offset:])
    start_rows = np.searchsorted(window.seq[offset:], baseline_seqs)
    surges: list[Surge] = []
    for row, index, length, count, baseline_length, baseline_count in _test_shares(
        indices, start_rows, check_rows - offset
    ):
        row, cluster_id = row + offset, int(live_ids[index])
        if surges and row > surges[0].row:
            break
        is_reported = any(surge.cluster == cluster_id for surge in surges)
        if not is_reported and _resembles_baseline(window, cluster_id, row + 1, length):
            rates = round(count / length, 6), round(baseline_count / baseline_length, 6)
            surges.append(Surge(row, cluster_id, length, *rates))
    return surges


def _resembles_baseline(window: Window, cluster_id: int, end_row: int, length: int) -> bool:
    """Return whether the cluster's records in the `length` rows before `end_row` mix with its
    earlier ones. Embeddings of a new subject get a nearby cluster's label, but do not mix."""
    if window.points.shape[1] < EMBEDDING_DIMS:
        return True
    rows = np.flatnonzero(window.cluster[:end_row] == cluster_id)[-_MAX_VERIFIED_ROWS:]
    queries = sample_evenly(rows[rows >= end_row - length], 32)
    # The subject may have begun before the rows that show the rise.
    min_age = max(length, min(end_row // 2, _MIN_VERIFIED_AGE))
    baseline_count = int(np.searchsorted(rows, end_row - min_age))
    neighbors, _ = FlatIndex(window.points[rows]).find_nearest(window.points[queries], 4)
    return bool((neighbors[:, 1:] < baseline_count).mean() >= baseline_count / len(rows) / 2)


@kernel
def _test_shares(
    indices: IntArray, start_rows: IntArray, check_rows: IntArray
) -> list[tuple[int, int, int, int, int, int]]:
    """Return (row, cluster index, recent length and count, baseline length and count) for each
    significant rise, by ascending row. `indices` holds each row's cluster index, or -1."""
    rises = []
    for length in _RECENT_LENGTHS:
        # The last element of each array counts the noise.
        recent, baseline = np.zeros((2, len(start_rows) + 1), np.int64)
        starts = np.append(start_rows, 0)
        middle = end = max(check_rows[0] + 1 - length, 0)
        oldest = max(middle - _MAX_BASELINE_LENGTH, 0)
        for row in range(oldest, middle):
            baseline[indices[row]] += row >= starts[indices[row]]
        for check_row in check_rows:
            for row in range(end, check_row + 1):
                recent[indices[row]] += 1
            end = check_row + 1
            while middle < end - length:
                recent[indices[middle]] -= 1
                baseline[indices[middle]] += middle >= starts[indices[middle]]
                middle += 1
            while oldest < middle - _MAX_BASELINE_LENGTH:
                baseline[indices[oldest]] -= oldest >= starts[indices[oldest]]
                oldest += 1
            for index in range(len(start_rows)):
                baseline_length = middle - max(oldest, starts[index])
                if _is_surge(recent[index], length, baseline[index], baseline_length):
                    rises.append(
                        (check_row, index, length, recent[index], baseline_length, baseline[index])
                    )
    return sorted(rises)


@kernel
def _is_surge(count: int, length: int, baseline_count: int, baseline_length: int) -> bool:
    """A G-test of two shares, so the uncertainty of a short baseline is accounted for."""
    if baseline_length < max(length, _MIN_BASELINE_LENGTH) or count < 4:
        return False
    if count * baseline_length < _MIN_GROWTH * baseline_count * length:
        return False
    pooled_share = (count + baseline_count) / (length + baseline_length)
    evidence = compute_binomial_evidence(count, length, pooled_share)
    evidence += compute_binomial_evidence(baseline_count, baseline_length, pooled_share)
    return evidence >= _MIN_EVIDENCE
