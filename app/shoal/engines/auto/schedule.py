"""Decides when to refit: after a planned number of records, or at once when noise surges."""

from dataclasses import dataclass

_MIN_STEP_LENGTH, _MAX_STEP_LENGTH = 16, 500


@dataclass
class RefitSchedule:
    remaining_records: int = 0
    noise_rate: float = 0.0  # the share of noise among the records just before the refit
    noise_threshold: float = 0.0
    noise_excess: float = 0.0  # a cumulative sum of the noise beyond twice that share

    @property
    def step_length(self) -> int:
        return min(max(self.remaining_records, _MIN_STEP_LENGTH), _MAX_STEP_LENGTH)

    @property
    def noise_limit(self) -> int:
        """The noise count that makes a refit due however long the step would have been."""
        return int(self.noise_threshold + 2 * self.noise_rate * self.step_length) + 1

    @property
    def is_due(self) -> bool:
        return self.remaining_records <= 0 or self.noise_excess >= self.noise_threshold

    def add_records(self, record_count: int, noise_count: int) -> None:
        self.remaining_records -= record_count
        excess = noise_count - 2 * self.noise_rate * record_count
        self.noise_excess = max(self.noise_excess + excess, 0.0)
