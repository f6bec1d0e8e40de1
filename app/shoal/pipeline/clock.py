"""The clocks by which a task's partitions are merged. Times are epoch milliseconds.

A partition's clock follows the median of its last five times. After a step that is much longer than
any that the partition has had, in either direction, the clock stays until enough records confirm
it. Records with wrong times are therefore merged with their neighbors, and delay no other record.
"""

from typing import Self

import numpy as np

from shoal.migration import StateFormat
from shoal.numeric.arrays import IntArray, kernel
from shoal.state import State
from shoal.timestamps import NO_TIME

_CLOCK, _MAX_STEP, _VOTES, _FIRST_VOTE_TIME = range(5, 9)  # the columns after the five times
# Fewer than stream time needs, so that the records merged early after a real gap cannot move it.
_CONFIRMATION_VOTES = 96
_MIN_STEP_MS, _MAX_STEP_MS = 60_000, 7 * 86_400_000  # the bounds of an unconfirmed step
_STEP_FACTOR = 4
_INITIAL_ROW = [*[NO_TIME] * 6, _MIN_STEP_MS, 0, 0]


def _add_vote_columns(state: State) -> State:
    table = state["table"]
    return {"table": np.hstack([table, np.tile([60_000, 0, 0], (len(table), 1))])}


_FORMAT = StateFormat("the stored partition clocks", [_add_vote_columns])


class PartitionClocks:
    def __init__(self) -> None:
        self._table = np.empty((0, len(_INITIAL_ROW)), np.int64)

    def advance_clocks(self, partition: IntArray, time: IntArray) -> IntArray:
        """Consume records in order, and return the clock of each one's partition after it."""
        missing_count = int(partition.max(initial=-1)) + 1 - len(self._table)
        if missing_count > 0:
            self._table = np.vstack([self._table, np.tile(_INITIAL_ROW, (missing_count, 1))])
        return _advance_clocks(self._table, partition, time)

    def to_state(self) -> State:
        return _FORMAT.add_version({"table": self._table.copy()})

    @classmethod
    def from_state(cls, state: State) -> Self:
        clocks = cls()
        clocks._table = _FORMAT.upgrade_state(state)["table"].copy()
        return clocks


@kernel
def _advance_clocks(table: IntArray, partition: IntArray, time: IntArray) -> IntArray:
    clocks = np.empty(len(time), np.int64)
    for row in range(len(time)):
        state = table[partition[row]]
        if time[row] != NO_TIME:
            a, b, c, d, e = state[1], state[2], state[3], state[4], time[row]
            state[0], state[1], state[2], state[3], state[4] = a, b, c, d, e
            # Median of five. Unset entries sort first, so an outlying first time has no effect.
            low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
            _follow_median(state, max(min(low, high), min(max(low, high), e)))
        clocks[row] = state[_CLOCK]
    return clocks


@kernel
def _follow_median(state: IntArray, median: int) -> None:
    """Update one partition's row. Its votes are positive for a later time, else negative."""
    clock, votes = state[_CLOCK], state[_VOTES]
    if clock == NO_TIME or abs(median - clock) <= state[_MAX_STEP]:
        state[_CLOCK], state[_VOTES] = max(clock, median), votes - np.sign(votes)
        return
    state[_VOTES] += np.sign(median - clock)
    if median > clock and votes <= 0:
        state[_FIRST_VOTE_TIME] = median
    step = state[_FIRST_VOTE_TIME] - clock
    # In a sparse partition, the votes soon cover a period comparable to the step.
    is_sparse = votes > 0 and step <= _STEP_FACTOR * (median - state[_FIRST_VOTE_TIME]) <= 16 * step
    if is_sparse or abs(state[_VOTES]) >= _CONFIRMATION_VOTES:
        max_step = min(max(_STEP_FACTOR * step, state[_MAX_STEP]), _MAX_STEP_MS)
        state[_MAX_STEP] = max_step if median > clock else _MIN_STEP_MS
        state[_CLOCK], state[_VOTES] = median, 0
