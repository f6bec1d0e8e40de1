"""Storage for engines: growable columns, and a hash table from grid cells to rows.

A cell's key is a weighted sum of its integer coordinates, modulo 2**64, so an adjacent cell's key
takes one addition, and a key takes eight bytes for any number of axes.
"""

import numpy as np

from shoal.numeric.arrays import AnyArray, BoolArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import hash_seq
from shoal.state import State

MAX_COORDINATE = 2.0**30  # in cells; larger coordinates are clamped to it


class Columns(dict[str, AnyArray]):
    """Arrays of equal length, of which the first `row_count` rows are in use.

    The column names and their order are part of the stored format.
    """

    row_count = 0

    def get_column(self, name: str) -> AnyArray:
        """Return a view of the rows in use."""
        return self[name][: self.row_count]

    def reserve_rows(self, extra_count: int) -> None:
        """Ensure capacity for `extra_count` more rows, which are uninitialized."""
        for name, column in self.items():
            if len(column) >= self.row_count + extra_count:
                return
            capacity = self.row_count * 3 // 2 + extra_count
            self[name] = np.empty((capacity, *column.shape[1:]), column.dtype)
            self[name][: self.row_count] = column[: self.row_count]

    def retain_rows(self, is_kept: BoolArray) -> IntArray:
        """Delete the other rows by moving the last kept rows into the holes, which minimizes
        copying. Return each kept row's new index, indexed by its old one."""
        kept_count, row_map = int(np.count_nonzero(is_kept)), np.arange(self.row_count)
        if kept_count < self.row_count:
            holes = np.flatnonzero(~is_kept[:kept_count])
            moved_rows = np.flatnonzero(is_kept[kept_count:]) + kept_count
            for column in self.values():
                column[holes] = column[moved_rows]
            self.row_count, row_map[moved_rows] = kept_count, holes
        return row_map

    def to_state(self) -> State:
        return {name: self.get_column(name).copy() for name in self}

    def restore_state(self, state: State) -> None:
        for name, column in state.items():
            self[name], self.row_count = column.copy(), len(column)


def compute_key_strides(axis_count: int) -> IntArray:
    """Return what one cell along each axis adds to a key: fixed, odd, pseudo-random numbers."""
    hashes = hash_seq(np.arange(1, 3 * axis_count + 1)).reshape(3, axis_count)
    strides: IntArray = (hashes[0] << 42) ^ (hashes[1] << 21) ^ hashes[2] | 1
    return strides


@kernel
def compute_cell_keys(coordinates: PointArray, key_strides: IntArray) -> IntArray:
    keys = np.empty(len(coordinates), np.int64)
    for row in range(len(coordinates)):
        key = 0
        for axis in range(len(key_strides)):
            key += np.int64(np.floor(coordinates[row, axis])) * key_strides[axis]
        keys[row] = key
    return keys


@kernel
def build_hash_table(keys: IntArray, rows: IntArray, spare_capacity: int) -> IntArray:
    """Build an open-addressing table of (key, row). Row -1 marks a free slot."""
    slot_count = 16
    while slot_count < 3 * len(keys) + 2 * spare_capacity:
        slot_count *= 2
    table = np.full((slot_count, 2), -1, np.int64)
    for index in range(len(keys)):
        slot = find_slot(table, keys[index])
        table[slot, 0], table[slot, 1] = keys[index], rows[index]
    return table


@kernel
def find_slot(table: IntArray, key: int) -> int:
    """Return the slot that holds `key`, or the free slot in which to insert it."""
    mask = len(table) - 1
    slot = ((key ^ (key >> 29)) * 0x2545F4914F6CDD1D >> 36) & mask
    while table[slot, 1] >= 0 and table[slot, 0] != key:
        slot = (slot + 1) & mask
    return slot
