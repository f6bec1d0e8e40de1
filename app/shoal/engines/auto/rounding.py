"""Dithers columns of rounded amounts. Each of their values would otherwise be a cluster."""

import numpy as np

from shoal.engines.base import EMBEDDING_DIMS
from shoal.neighbors.graph import find_distinct_rows
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import sample_evenly

_SAMPLE_SIZE = 256
_MIN_ROUNDED_VALUES = 5  # a column with fewer distinct values holds categories, not amounts


def dither_points(points: PointArray, seq: IntArray) -> PointArray:
    """Return `points` with rounded columns spread over 1.5 steps, by a hash of `seq`."""
    if points.shape[1] >= EMBEDDING_DIMS:
        return points
    subset = points[sample_evenly(np.arange(len(points)), _SAMPLE_SIZE)]
    gaps = np.diff(np.sort(subset, axis=0), axis=0).astype(np.float64)
    is_gap = gaps > 1e-5 * gaps.sum(axis=0)  # a change of scaling leaves equal values a bit apart
    gap_counts = is_gap.sum(axis=0)
    is_rounded = gap_counts < len(find_distinct_rows(subset)[0]) / 2
    is_rounded &= gap_counts + 1 >= _MIN_ROUNDED_VALUES
    if not is_rounded.any():
        return points
    gaps = np.sort(np.where(is_gap, gaps, np.inf), axis=0)
    mantissas, exponents = np.frexp(gaps[gap_counts // 4, np.arange(points.shape[1])])
    # Two significant bits keep the dithered points, and so the cached graph, the same at refits.
    steps = np.where(is_rounded, np.ldexp(np.ceil(mantissas * 4) / 4, exponents), 0)
    return _add_offsets(points, seq, 1.5 * steps)


@kernel
def _add_offsets(points: PointArray, seq: IntArray, widths: FloatArray) -> PointArray:
    dithered = np.empty_like(points)
    for row in range(len(points)):
        state = np.uint64(seq[row] + 1) * np.uint64(0x9E3779B97F4A7C15)
        for column in range(points.shape[1]):
            state = (state ^ (state >> np.uint64(31))) * np.uint64(0xD6E8FEB86659FD93)
            offset = np.int64(state >> np.uint64(40)) / 2**24 - 0.5
            dithered[row, column] = points[row, column] + offset * widths[column]
    return dithered
