"""A batch of raw records from a topic or a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shoal.numeric.arrays import IntArray


@dataclass(frozen=True, slots=True)
class Batch:
    """Records in processing order."""

    values: Sequence[bytes | None]
    keys: Sequence[bytes | None]
    partition: IntArray
    offset: IntArray
    time: IntArray  # from `Pipeline.read_times`

    @classmethod
    def from_values(
        cls,
        values: Sequence[bytes | None],
        time: IntArray,
        *,
        keys: Sequence[bytes | None] | None = None,
        first_offset: int = 0,
    ) -> Self:
        """Build a batch on partition 0 with consecutive offsets from `first_offset`."""
        offsets = np.arange(first_offset, first_offset + len(values))
        keys = [None] * len(values) if keys is None else keys
        return cls(values, keys, np.zeros_like(offsets), offsets, time)

    def __len__(self) -> int:
        return len(self.values)
