"""The engine interface.

An engine summarizes the stream as representatives (window points, cells, boxes or centroids) and
partitions them into groups. It has no knowledge of cluster ids or events: `shoal.tracking` derives
those by matching representatives from step to step. Its only source of randomness is a hash of
`seq`, and none of its arithmetic depends on the batch or the processor.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from shoal.numeric.arrays import FloatArray, IntArray, PointArray
from shoal.settings.base import Section
from shoal.settings.model import ModelSettings
from shoal.state import State
from shoal.window import Window

NOISE_SCORE = 0.5  # a record that scores above this belongs to no cluster
EMBEDDING_DIMS = 64  # points of at least this many dimensions are treated as embeddings


class Representatives(NamedTuple):
    """An engine's representatives after a step, one per row."""

    key: IntArray  # the seq of the record that created each; unique and constant
    points: PointArray
    weight: FloatArray  # the number of recent records that each represents
    group: IntArray  # equal within a cluster, -1 outside any; may be renumbered at every step


class PinnedGroups(NamedTuple):
    """The records of new subjects, each set by ascending seq."""

    founders: IntArray  # if there are any, the next step must make them a group
    clusters: list[IntArray]  # recently founded in that way


class Engine[OptionsT: Section = Section](ABC):
    options_class: type[OptionsT]  # the engine's entry in `ENGINE_OPTIONS`
    default_min_cluster_size: ClassVar[int] = 5  # in records
    confirmation_windows: ClassVar[float] = 0.25  # how long a split or merge must persist
    supports_pinning: ClassVar[bool] = False  # whether it implements `pin_groups`

    def __init__(self, settings: ModelSettings, dims: int) -> None:
        self.settings = settings
        self.options = self.options_class(**settings.engine_options.get(settings.engine, {}))
        self.dims = dims

    @abstractmethod
    def learn_rows(self, window: Window, new_row_count: int) -> Representatives | None:
        """Learn the last `new_row_count` rows of `window`. None means that the previous
        representatives remain valid, and that `assign_points` still returns their rows."""

    @abstractmethod
    def assign_points(self, points: PointArray) -> tuple[IntArray, FloatArray]:
        """Return, for each point, a row of the latest representatives (-1 if there is none) and a
        score from 0 (typical) to 1 (outlier). It has no side effects, and is called only after
        the engine has returned representatives."""

    def create_rescaled(self) -> Self:
        """Create the engine to use after the scaling changed. Every window row is new to it."""
        return type(self)(self.settings, self.dims)

    def get_step_length(self) -> int:
        """Return the maximum number of records in the next step."""
        return 500

    def get_noise_limit(self) -> int | None:
        """Return the number of noise records that ends the next step early, or None."""
        return None

    def pin_groups(self, pins: PinnedGroups) -> None:
        """Keep `pins` apart from other groups. They are passed before each step, and not stored."""
        raise NotImplementedError

    def find_step_break(self, window: Window, new_row_count: int, points: PointArray) -> int:
        """Return the index of the first of the incoming `points` that must be learned before it is
        labeled, or `len(points)`. The last `new_row_count` rows of `window` are not learned yet.
        It has no side effects."""
        return len(points)

    def flush_pending(self, window: Window) -> Representatives | None:
        """Return up-to-date representatives, if `learn_rows` does not at every step. It is called
        at the end of a file."""
        return None

    def get_summaries(self) -> Representatives | None:
        """Return the summaries that snapshots store instead of grid cells, or None."""
        return None

    @abstractmethod
    def to_state(self) -> State: ...

    @abstractmethod
    def restore_state(self, state: State) -> None: ...


def count_noise_rows(window: Window, new_row_count: int) -> int:
    """Count the records labeled noise among the last `new_row_count` rows of `window`."""
    return int(np.count_nonzero(window.cluster[len(window) - new_row_count :] < 0))
