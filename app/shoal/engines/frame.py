"""A grid's coordinate frame: its axes and cell size, estimated from recent points.

In high dimensions nearly every record would have its own cell, so such points are projected onto
their leading principal axes. A cell is sized to hold a target number of the recent records.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from shoal.engines.distance_scale import (
    compute_kth_distances,
    find_discrete_spacing,
    measure_group_gap,
    sample_rows,
)
from shoal.engines.table import MAX_COORDINATE, compute_cell_keys, compute_key_strides
from shoal.numeric.arrays import IntArray, PointArray, kernel
from shoal.numeric.principal_axes import compute_principal_axes
from shoal.state import State

_FIT_VALUE_COUNT = 8192  # axes are fitted to about this many coordinates
_SIZE_PER_RADIUS = 1.6  # in low dimensions, a cube of this side has about the unit ball's volume
_SIZE_PER_SPARSE_RADIUS = 0.65  # gives about the same size on a Gaussian, and more on heavier tails
_MAX_SPACING_RATIO = 3.0  # a greater ratio is a step between two densities, so not extrapolated
_CELLS_PER_GAP = 3.5  # between well-separated groups
_MAX_SIZE_RATIO = 5  # to the cell size that density alone gives
_SIZE_TOLERANCE = 1.5  # the factor by which a new cell size must differ to replace the old
_STRICT_SIZE_TOLERANCE = 1.1
_AXES_TOLERANCE = 0.04  # the fraction of the variance that new axes must gain to replace the old


class Frame(NamedTuple):
    axes: PointArray  # (k, d), orthonormal; empty if the points are not projected
    cell_size: float

    def compute_coordinates(self, points: PointArray) -> PointArray:
        """Return the grid coordinates of `points`, in cells."""
        return _project_points(points, self.axes, np.float32(1 / self.cell_size))

    def locate_points(
        self, points: PointArray, key_strides: IntArray
    ) -> tuple[PointArray, IntArray]:
        """Return the grid coordinates of `points`, and the keys of their cells."""
        coordinates = self.compute_coordinates(points)
        return coordinates, compute_cell_keys(coordinates, key_strides)

    def to_state(self) -> State:
        return {"axes": self.axes, "size": self.cell_size}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(axes=state["axes"], cell_size=state["size"])


def compute_target_occupancy(record_count: int) -> float:
    """Return how many of `record_count` records a typical record's cell should hold."""
    return max(min(record_count / 8, 12.0), record_count / 340, 3.0)


def fit_frame(
    points: PointArray,
    axis_count: int,
    cell_size: float | None,
    previous: Frame | None,
    strict: bool,
) -> Frame:
    """Fit a frame to `points`, estimating `cell_size` if it is None. Return `previous` itself if
    the fit is within tolerance of it; `strict` narrows the tolerance of the cell size."""
    sample = sample_rows(points, min(max(1024, len(points) // 4), 8192))
    is_projected = points.shape[1] > axis_count
    axes = _fit_axes(sample, axis_count, previous) if is_projected else sample[:0].copy()
    if cell_size is None:
        occupancy = round(compute_target_occupancy(len(points)) * len(sample) / len(points))
        cell_size = _estimate_cell_size(sample, Frame(axes, 1.0), max(occupancy, 2))
    if previous is None or (is_projected and axes is not previous.axes):
        return Frame(axes, cell_size or (previous.cell_size if previous else 1.0))
    tolerance = _STRICT_SIZE_TOLERANCE if strict else _SIZE_TOLERANCE
    if not cell_size or 1 / tolerance < cell_size / previous.cell_size < tolerance:
        return previous
    return Frame(axes, cell_size)


def _fit_axes(sample: PointArray, axis_count: int, previous: Frame | None) -> PointArray:
    """Return new axes if they explain more variance of held-out points than `previous.axes`."""
    dims = sample.shape[1]
    row_count = min(max(_FIT_VALUE_COUNT // dims, 128), 512)
    centered = _normalize_sample(sample[: 2 * row_count])
    training = centered[::2] if len(centered) > row_count else centered
    held_out = centered[1::2] if len(centered) > row_count else centered
    seeds = (compute_key_strides(dims * axis_count) % 1021).reshape(dims, axis_count) / 510 - 1
    principal_axes = compute_principal_axes(training.astype(np.float64), seeds)
    new_axes = np.ascontiguousarray(principal_axes.T, np.float32)
    if previous is None:
        return new_axes
    held_out = np.ascontiguousarray(held_out)
    new_variance, previous_variance = (
        np.square(Frame(axes, 1.0).compute_coordinates(held_out)).sum()
        for axes in (new_axes, previous.axes)
    )
    min_gain = _AXES_TOLERANCE * np.square(held_out).sum()
    return new_axes if new_variance - previous_variance > min_gain else previous.axes


def _normalize_sample(sample: PointArray) -> PointArray:
    """Center and scale, clipping norms at the 90th percentile so that no outlier sets an axis."""
    head = np.sort(sample[:15], axis=0)
    centered = sample.astype(np.float64) - head[len(head) // 2]
    norms = np.sqrt(np.square(centered).sum(axis=1))
    max_norm = np.sort(norms)[len(norms) * 9 // 10] or norms.max() or 1.0
    centered /= np.maximum(norms, max_norm)[:, None]
    return np.asarray(centered - centered.mean(axis=0), np.float32)


def _estimate_cell_size(sample: PointArray, unit_frame: Frame, occupancy: int) -> float:
    """Return the size at which a cell holds `occupancy` distinct points, or 0 if all are equal.

    Cells are larger if the groups are well separated, which is faster and tolerates drift, and if
    density is so uneven that small cells would suit only the densest region.
    """
    coordinates = unit_frame.compute_coordinates(sample)
    bits = coordinates.view(np.int32).astype(np.int64)
    row_hashes = (bits * compute_key_strides(bits.shape[1])).sum(axis=1)
    distinct_rows = np.sort(np.unique(row_hashes, return_index=True)[1])
    distinct_points = coordinates[distinct_rows]
    if (spacing := find_discrete_spacing(distinct_points, len(coordinates))) is not None:
        return spacing / 4
    if coordinates.shape[1] == 1:  # in one dimension, any randomly sparse cell splits a cluster
        occupancy = max(occupancy, min(5 * occupancy, len(distinct_points) // 16))
    median, sparse = _estimate_radii(distinct_points, min(occupancy, len(distinct_points) - 1))
    density_size = max(_SIZE_PER_RADIUS * median, _SIZE_PER_SPARSE_RADIUS * sparse)
    min_size = measure_group_gap(distinct_points) / _CELLS_PER_GAP
    if len(distinct_points) >= 128 * occupancy:
        # This gives the same size on a surface, and a larger one on a curve, which splits easily.
        radius = _estimate_radii(distinct_points, 9 * occupancy)[0] / 3
        min_size = max(min_size, min(_SIZE_PER_RADIUS * radius, 2 * density_size))
    if len(unit_frame.axes):
        # Projection hides uneven density, so measure it unprojected. The distance that most
        # records have in common is noise, and is subtracted.
        median, sparse = _estimate_radii(sample[distinct_rows[:384]], 2)
        min_size = max(min_size, _SIZE_PER_RADIUS * math.sqrt(max(sparse**2 - 4 * median**2, 0)))
    return min(max(density_size, min_size), _MAX_SIZE_RATIO * density_size)


def _estimate_radii(points: PointArray, k: int) -> tuple[float, float]:
    """Return the distance to the k-th neighbor for the median point, and in a sparse region. The
    second is extrapolated from central quantiles, so that up to 30% of noise does not affect it."""
    radii = np.sort(compute_kth_distances(points, points, k)).tolist()
    low, median, high = (radii[len(radii) * percentile // 100] for percentile in (35, 50, 68))
    return median, high * min(high / max(low, 1e-30), _MAX_SPACING_RATIO)


@kernel
def _project_points(points: PointArray, axes: PointArray, scale: np.float32) -> PointArray:
    """Four axes are summed at a time, so that the processor pipelines their additions."""
    last = len(axes) - 1
    coordinates = np.empty((len(points), len(axes) or points.shape[1]), np.float32)
    for first in range(0, len(axes), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for row in range(len(points)):
            a = b = c = d = np.float32(0)
            for column in range(points.shape[1]):
                value = points[row, column]
                a += value * axes[first, column]
                b += value * axes[second, column]
                c += value * axes[third, column]
                d += value * axes[fourth, column]
            coordinates[row, first], coordinates[row, second] = a, b
            coordinates[row, third], coordinates[row, fourth] = c, d
    source, target = (coordinates if len(axes) else points).reshape(-1), coordinates.reshape(-1)
    limit = np.float32(MAX_COORDINATE)
    for index in range(len(target)):
        target[index] = min(max(source[index] * scale, -limit), limit)
    return coordinates
