"""The record counters from which a grid engine decides when to learn and to refit its frame."""

import math
from dataclasses import dataclass
from typing import Self

from shoal.state import State

_SURGE_FRACTION = 0.03  # the increase in the noise fraction that counts as a surge
_MAX_BASELINE_NOISE = 0.3


@dataclass(slots=True)
class GridSchedule:
    record_count: int = 0
    count_at_frame_check: int = 0  # `record_count` when the frame was last checked
    is_frame_provisional: bool = False  # that check used few records
    next_seq: int = 0  # of the first pending record: one that is not learned yet
    pending_count: int = 0
    pending_steps: int = 0
    pending_noise_count: int = 0
    baseline_noise: float = 1.0  # the noise fraction before the pending records

    def add_step(self, record_count: int, noise_count: int) -> None:
        self.record_count += record_count
        self.pending_count += record_count
        self.pending_steps += 1
        self.pending_noise_count += noise_count

    def has_noise_surge(self) -> bool:
        expected = self.baseline_noise * self.pending_count
        limit = expected + _SURGE_FRACTION * self.pending_count + 4 * math.sqrt(expected + 4)
        return self.pending_noise_count > limit

    def clear_pending(self, next_seq: int) -> None:
        if self.pending_count:
            self.baseline_noise = min(
                self.pending_noise_count / self.pending_count,
                self.baseline_noise + _SURGE_FRACTION,
                _MAX_BASELINE_NOISE,
            )
        self.next_seq = next_seq
        self.pending_count = self.pending_steps = self.pending_noise_count = 0

    def to_state(self) -> State:
        return {
            "seen": self.record_count,
            "checked": self.count_at_frame_check,
            "hasty": self.is_frame_provisional,
            "next_seq": self.next_seq,
            "waiting": self.pending_count,
            "steps": self.pending_steps,
            "strays": self.pending_noise_count,
            "usual": self.baseline_noise,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            record_count=state["seen"],
            count_at_frame_check=state["checked"],
            is_frame_provisional=state["hasty"],
            next_seq=state["next_seq"],
            pending_count=state["waiting"],
            pending_steps=state["steps"],
            pending_noise_count=state["strays"],
            baseline_noise=state["usual"],
        )
