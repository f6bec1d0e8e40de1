"""Keeps only the latest point of each entity in a window."""

from collections.abc import Sequence

import numpy as np

from shoal.state import State
from shoal.window import Window

_MAX_ENTITIES, _MAX_VALUES = 1_000_000, 1 << 27  # limits on the window's rows and numbers


def get_max_entities(window_length: int, dims: int) -> int:
    return max(window_length, min(_MAX_ENTITIES, _MAX_VALUES // dims))


class EntityIndex:
    """The seq of each entity's latest record. Superseded rows stay in the window until the next
    step, because engines see the window change only at steps."""

    def __init__(self) -> None:
        self.removal_count = 0  # entities removed since the previous step
        self._latest_seqs: dict[str, int] = {}
        self._superseded_seqs: list[int] = []

    def __len__(self) -> int:
        return len(self._latest_seqs)

    def add_records(self, entities: Sequence[str], first_seq: int) -> None:
        latest_seqs, superseded_seqs = self._latest_seqs, self._superseded_seqs
        for seq, entity in enumerate(entities, first_seq):
            if (previous_seq := latest_seqs.get(entity)) is not None:
                superseded_seqs.append(previous_seq)
            latest_seqs[entity] = seq

    def remove_entity(self, entity: str) -> int | None:
        """Return the seq of the entity's latest record, or None if it is unknown."""
        if (seq := self._latest_seqs.pop(entity, None)) is not None:
            self._superseded_seqs.append(seq)
            self.removal_count += 1
        return seq

    def remove_superseded(self, window: Window, new_row_count: int) -> int:
        """Remove the superseded rows, and return how many of the last `new_row_count` remain."""
        seqs = np.sort(np.array(self._superseded_seqs, np.int64))
        rows = np.searchsorted(window.seq, seqs).clip(max=len(window) - 1)
        rows = rows[window.seq[rows] == seqs]
        self._superseded_seqs, self.removal_count = [], 0
        if len(rows) == len(window):  # engines need one row, so the last waits for another record
            rows, self._superseded_seqs = rows[:-1], [int(window.seq[-1])]
        new_row_count -= int(np.count_nonzero(rows >= len(window) - new_row_count))
        window.remove_rows(rows)
        return new_row_count

    def drop_expired(self, window: Window) -> None:
        """Drop the entities whose rows expired, once they are numerous enough to repay a scan."""
        if len(self) > len(window) * 9 // 8 + 64:
            oldest_seq, items = int(window.seq[0]), self._latest_seqs.items()
            self._latest_seqs = {entity: seq for entity, seq in items if seq >= oldest_seq}

    def to_state(self) -> State:
        return {
            "entities": list(self._latest_seqs),
            "seqs": np.fromiter(self._latest_seqs.values(), np.int64),
            "superseded": np.array(self._superseded_seqs, np.int64),
            "removal_count": self.removal_count,
        }

    def restore_state(self, state: State) -> None:
        self._latest_seqs = dict(zip(state["entities"], state["seqs"].tolist(), strict=True))
        self._superseded_seqs = state["superseded"].tolist()
        self.removal_count = state["removal_count"]
