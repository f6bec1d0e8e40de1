"""Decides at which record a model's current step ends."""

import numpy as np

from shoal.engines.base import Engine
from shoal.numeric.arrays import IntArray, kernel
from shoal.timestamps import NO_TIME
from shoal.window import Window

MIN_STEP_LENGTH = 16  # records in the first step, and in any shortened by model age or stream time
_MAX_STEP_MS = 1_000
# A step costs time in proportion to the number of entities, so their number bounds its frequency.
_MAX_STEPS_PER_ENTITY_WINDOW, _MAX_TIMED_STEPS_PER_ENTITY_WINDOW = 8, 128


class StepSchedule:
    def __init__(self, window: Window) -> None:
        self.new_row_count = 0  # window rows appended since the previous step
        self.step_clock = NO_TIME  # the stream time of the previous step
        self._window = window

    def get_capacity(self, engine: Engine, seq: int, clock: IntArray) -> int:
        """Return how many more records the current step takes, given their stream times in
        `clock`. The result exceeds `len(clock)` if the step is still open after them."""
        row_count, entity_count = self.new_row_count, self._count_learned_entities()
        age_limit = max((seq - row_count) // 8, MIN_STEP_LENGTH)
        step_length = min(engine.get_step_length(), self._window.length // 4, age_limit)
        step_length = max(step_length, entity_count // _MAX_STEPS_PER_ENTITY_WINDOW)
        capacity = max(step_length - row_count, 1)
        if clock[-1] - self.step_clock >= _MAX_STEP_MS:
            timeout_index = int(np.searchsorted(clock[:capacity], self.step_clock + _MAX_STEP_MS))
            min_length = max(MIN_STEP_LENGTH, entity_count // _MAX_TIMED_STEPS_PER_ENTITY_WINDOW)
            capacity = min(capacity, max(timeout_index + 1, min_length - row_count))
        return capacity

    def count_rows_to_noise_limit(self, engine: Engine, cluster: IntArray) -> int:
        """Return the number of rows of `cluster` at which the step's noise count reaches the
        engine's limit, or 0."""
        limit = engine.get_noise_limit()
        if limit is None or self.new_row_count + len(cluster) < limit:
            return 0
        earlier = self._window.cluster[len(self._window) - self.new_row_count :]
        limit = max(limit, self._count_learned_entities() // _MAX_STEPS_PER_ENTITY_WINDOW)
        return _count_rows_to_limit(earlier, cluster, limit)

    def is_due_after_removals(self, removal_count: int) -> bool:
        return removal_count > len(self._window) // _MAX_STEPS_PER_ENTITY_WINDOW

    def _count_learned_entities(self) -> int:
        return len(self._window) - self.new_row_count if self._window.max_entities else 0


@kernel
def _count_rows_to_limit(earlier: IntArray, cluster: IntArray, noise_limit: int) -> int:
    """Return the number of rows of `cluster` at which the noise count, including that of
    `earlier`, reaches `noise_limit`, or 0 if it does not."""
    for cluster_id in earlier:
        noise_limit -= cluster_id < 0
    for row in range(len(cluster)):
        noise_limit -= cluster[row] < 0
        if noise_limit <= 0:
            return row + 1
    return 0
