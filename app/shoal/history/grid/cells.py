"""Sparse cells with decayed weights and additive sums.

A cell summarizes the records of one cluster id in one grid box. It stores their weight and mean
coordinates. The box is derived from that mean, so boxes can be resized or rotated at any time.
"""

from typing import NamedTuple, Self

import numpy as np

from shoal.numeric.arrays import BoolArray, FloatArray, IntArray
from shoal.state import State

_MIN_WIDTH, _MAX_WIDTH = 2.0**-6, 4.0  # of a box, in the projection's units
_WIDTH_FACTOR = 1.25
_MIN_WEIGHT = 0.05  # in records; a lighter cell is dropped
_KEY_BITS_PER_AXIS = 15


class Cells(NamedTuple):
    coordinates: FloatArray  # (n, k), on the projection's axes
    weights: FloatArray
    ids: IntArray  # -1 for noise

    @classmethod
    def create_empty(cls, axis_count: int) -> Self:
        return cls(np.empty((0, axis_count)), np.empty(0), np.empty(0, np.int64))

    def take_rows(self, rows: IntArray | BoolArray) -> Cells:
        return Cells(self.coordinates[rows], self.weights[rows], self.ids[rows])

    def append_cells(self, other: Cells) -> Cells:
        return Cells(
            np.vstack([self.coordinates, other.coordinates]),
            np.append(self.weights, other.weights),
            np.append(self.ids, other.ids),
        )

    def merge_groups(self, groups: IntArray) -> Cells:
        """Return one cell per group. `groups` must be numbered from 0 without gaps."""
        weights = np.bincount(groups, self.weights).astype(np.float64)
        sums = [np.bincount(groups, self.weights * column) for column in self.coordinates.T]
        ids = np.empty(len(weights), np.int64)
        ids[groups] = self.ids
        return Cells(np.stack(sums, axis=1) / weights[:, None], weights, ids)

    def to_state(self) -> State:
        return {"places": self.coordinates, "weights": self.weights, "ids": self.ids}

    def to_snapshot_state(self) -> State:
        """As `to_state`, in single precision."""
        coordinates, weights = self.coordinates.astype(np.float32), self.weights.astype(np.float32)
        return {"places": coordinates, "weights": weights, "ids": self.ids}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["places"], state["weights"], state["ids"])


class Grid:
    def __init__(self, axis_count: int, max_cells: int) -> None:
        self.cells = Cells.create_empty(axis_count)
        self.width = _MIN_WIDTH
        self._max_cells = max_cells

    def add_cells(self, new_cells: Cells, decay: float) -> None:
        """Multiply the weights by `decay`, add `new_cells`, and adjust the box width toward the
        smallest that gives at most `max_cells` cells."""
        decayed = self.cells._replace(weights=self.cells.weights * decay)
        cells = decayed.take_rows(decayed.weights > _MIN_WEIGHT).append_cells(new_cells)
        if len(cells.ids):
            cells = _merge_by_box(cells, self.width)
        if len(cells.ids) < self._max_cells // 2:
            self.width = max(self.width / _WIDTH_FACTOR, _MIN_WIDTH)
        while len(cells.ids) > self._max_cells and self.width < _MAX_WIDTH:
            self.width *= _WIDTH_FACTOR
            cells = _merge_by_box(cells, self.width)
        if len(cells.ids) > self._max_cells:
            cells = cells.take_rows(np.argsort(-cells.weights, kind="stable")[: self._max_cells])
        self.cells = cells

    def to_state(self) -> State:
        return {"cells": self.cells.to_state(), "width": self.width}

    def restore_state(self, state: State) -> None:
        self.cells, self.width = Cells.from_state(state["cells"]), state["width"]


def _merge_by_box(cells: Cells, width: float) -> Cells:
    """Merge the cells that have the same id and fall in the same box of side `width`."""
    bias = 1 << (_KEY_BITS_PER_AXIS - 1)
    keys = np.zeros(len(cells.ids), np.int64)
    for column in cells.coordinates.T:
        box_indices = np.floor(column / width).clip(-bias, bias - 1).astype(np.int64)
        keys = (keys << _KEY_BITS_PER_AXIS) + box_indices + bias
    order = np.lexsort((keys, cells.ids))
    keys, ids = keys[order], cells.ids[order]
    groups = np.zeros(len(order), np.int64)
    groups[order[1:]] = np.cumsum((keys[1:] != keys[:-1]) | (ids[1:] != ids[:-1]))
    return cells.merge_groups(groups)
