"""Labels points by the clustered cells of a grid engine, and finds the pairs of nearby cells.

An array named `..._by_axis` has shape (axes, rows), so that loops over rows vectorize.
"""

from typing import NamedTuple, Self

import numpy as np

from shoal.engines.table import find_slot
from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import AnyArray, FloatArray, IntArray, PointArray, kernel
from shoal.state import State

_MAX_RADIUS_RATIO = 2.0  # a record this many RMS radii from a representative's center is noise


class CellMap(NamedTuple):
    """What labeling needs of the representatives. Coordinates, extents and `reach` are in cells."""

    cell_keys: IntArray  # of the cells that the representatives cover
    cell_owners: IntArray  # the row of each cell's representative
    coordinates_by_axis: PointArray
    extents_by_axis: PointArray  # half-widths, less that of a single cell
    centers: PointArray  # (rows, dims), unprojected; empty unless the grid is projected
    max_squares: FloatArray  # the squared distance from each center beyond which a point is noise
    reach: float  # the maximum distance from a representative at which a point is a member

    def to_state(self) -> State:
        return {
            "cells": self.cell_keys,
            "owners": self.cell_owners,
            "places": self.coordinates_by_axis,
            "extents": self.extents_by_axis,
            "centres": self.centers,
            "limits": self.max_squares,
            "reach": self.reach,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            cell_keys=state["cells"],
            cell_owners=state["owners"],
            coordinates_by_axis=state["places"],
            extents_by_axis=state["extents"],
            centers=state["centres"],
            max_squares=state["limits"],
            reach=state["reach"],
        )


def compute_max_squares(variance: FloatArray, reach: float) -> FloatArray:
    """Return `CellMap.max_squares`. `variance` is the mean squared distance of records from each
    center, and `reach` is in scaled units."""
    return np.square(_MAX_RADIUS_RATIO * np.sqrt(variance) + reach)


@kernel
def label_points(
    points: PointArray,
    coordinates: PointArray,
    keys: IntArray,
    table: IntArray,
    coordinates_by_axis: PointArray,
    extents_by_axis: PointArray,
    centers: PointArray,
    max_squares: FloatArray,
    reach: float,
) -> tuple[IntArray, FloatArray]:
    """Return each point's representative and score. A point in a clustered cell or within `reach`
    of one is a member, unless its unprojected distance from the center exceeds `max_squares`."""
    rows, scores = np.empty(len(points), np.int64), np.empty(len(points))
    squares = np.empty(coordinates_by_axis.shape[1], np.float32)
    for point in range(len(points)):
        row = table[find_slot(table, keys[point]), 1]
        squared_ratio: float
        if row >= 0:
            square = np.float32(0)
            for axis in range(len(coordinates_by_axis)):
                offset = abs(coordinates[point, axis] - coordinates_by_axis[axis, row])
                gap = offset - extents_by_axis[axis, row]
                square += max(gap, np.float32(0)) * gap
            squared_ratio = min(float(square) / (reach * reach), 1.0)
        else:
            row = _find_nearest_box(
                coordinates[point], coordinates_by_axis, extents_by_axis, squares
            )
            squared_ratio = squares[row] / (reach * reach)
        if len(centers):
            center_square = compute_squared_distance(points[point], centers[row])
            squared_ratio = max(squared_ratio, center_square / max_squares[row])
        rows[point], scores[point] = row, 1 - 1 / (1 + np.sqrt(squared_ratio))
    return rows, scores


@kernel
def _find_nearest_box(
    query: PointArray,
    coordinates_by_axis: PointArray,
    extents_by_axis: PointArray,
    squares: PointArray,
) -> int:
    """Fill `squares` with the squared distances from `query`, and return the row of the least."""
    for row in range(len(squares)):
        squares[row] = 0
    for axis in range(len(coordinates_by_axis)):
        coordinate = query[axis]
        for row in range(len(squares)):
            offset = abs(coordinate - coordinates_by_axis[axis, row])
            gap = max(offset - extents_by_axis[axis, row], np.float32(0))
            squares[row] += gap * gap
    return find_argmin(squares)


@kernel
def find_argmin(values: PointArray) -> int:
    """Return the first index of the minimum of non-negative `values`. They are compared as
    integers, which sort in the same order, because an integer minimum vectorizes."""
    bits, count = values.view(np.int32), np.int32(len(values))
    minimum, first_index = bits[0], count
    for index in range(len(bits)):
        minimum = min(minimum, bits[index])
    for index in range(len(bits)):
        first_index = min(first_index, np.int32(index) if bits[index] == minimum else count)
    return int(first_index)


def find_close_pairs(coordinates: FloatArray, extents: FloatArray, reach: float) -> IntArray:
    """Return the pairs of rows whose boxes (`coordinates` ± `extents`) are within `reach`."""
    order = np.argsort(coordinates[:, 0], kind="stable")
    pairs = _sweep_close_pairs(
        transpose_by_axis(coordinates[order]), transpose_by_axis(extents[order]), reach
    )
    return order[pairs]


def transpose_by_axis(values: AnyArray) -> PointArray:
    return np.ascontiguousarray(values.T, np.float32)


@kernel
def _sweep_close_pairs(
    coordinates_by_axis: PointArray, extents_by_axis: PointArray, reach: float
) -> IntArray:
    """The rows must be sorted along the first axis."""
    row_count = coordinates_by_axis.shape[1]
    pairs, pair_count = np.empty((16 * row_count, 2), np.int64), 0
    squares = np.empty(row_count, np.float32)
    max_extent, end = np.float32(0), 0
    for row in range(row_count):
        max_extent = max(max_extent, extents_by_axis[0, row])
    positions, max_offset = coordinates_by_axis[0], reach + 2 * max_extent
    for row in range(row_count):
        while end < row_count and positions[end] - positions[row] <= max_offset:
            end += 1
        candidate_count = end - row - 1
        if pair_count + candidate_count > len(pairs):
            pairs = np.concatenate((pairs, pairs))
        _compute_squared_gaps(coordinates_by_axis, extents_by_axis, row, candidate_count, squares)
        for candidate in range(candidate_count):
            pairs[pair_count, 0], pairs[pair_count, 1] = row, row + 1 + candidate
            pair_count += squares[candidate] <= reach * reach
    return pairs[:pair_count]


@kernel
def _compute_squared_gaps(
    coordinates_by_axis: PointArray,
    extents_by_axis: PointArray,
    row: int,
    candidate_count: int,
    squares: PointArray,
) -> None:
    """Fill `squares` for the `candidate_count` rows that follow `row`."""
    for candidate in range(candidate_count):
        squares[candidate] = 0
    for axis in range(len(coordinates_by_axis)):
        coordinate, extent = coordinates_by_axis[axis, row], extents_by_axis[axis, row]
        coordinates = coordinates_by_axis[axis, row + 1 :]
        extents = extents_by_axis[axis, row + 1 :]
        for candidate in range(candidate_count):
            offset = abs(coordinate - coordinates[candidate])
            gap = max(offset - extent - extents[candidate], np.float32(0))
            squares[candidate] += gap * gap


@kernel
def update_center(
    centers: PointArray, variance: FloatArray, row: int, point: PointArray, rate: float
) -> None:
    """Update the moving average `centers[row]` and its `variance` with `point`, at `rate`."""
    center = centers[row]
    if rate >= 1:
        variance[row] = 0
        for column in range(len(point)):
            center[column] = point[column]
        return
    variance[row] += rate * ((1 - rate) * compute_squared_distance(point, center) - variance[row])
    for column in range(len(point)):
        center[column] += np.float32(rate) * (point[column] - center[column])
