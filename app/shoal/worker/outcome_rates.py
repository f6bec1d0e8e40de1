"""Tracks the recent noise and rejection rates, and describes the likely cause of a high one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

DECAY_RECORDS = 1000
_MIN_RECORD_COUNT = 100  # for a rejection warning
_WARNING_RATE = 0.9


@dataclass(frozen=True)
class RecentOutcomes:
    """Exponentially decayed counts, with a time constant of DECAY_RECORDS records."""

    record_count: float = 0
    noise_count: float = 0
    rejected_count: float = 0
    top_reason: str = ""  # the most frequent one in the last batch that had rejections

    def add_batch(
        self, record_count: int, noise_count: int, rejection_reasons: Sequence[str]
    ) -> RecentOutcomes:
        """Return a copy that includes one more batch."""
        decay = (1 - 1 / DECAY_RECORDS) ** record_count
        most_common = Counter(rejection_reasons).most_common(1)
        return RecentOutcomes(
            self.record_count * decay + record_count,
            self.noise_count * decay + noise_count,
            self.rejected_count * decay + len(rejection_reasons),
            most_common[0][0] if most_common else self.top_reason,
        )

    @property
    def noise_share(self) -> float:
        return self.noise_count / max(self.record_count - self.rejected_count, 1)

    def get_rejection_warning(self, max_rate: float) -> str | None:
        record_count = self.record_count
        if record_count < _MIN_RECORD_COUNT or self.rejected_count <= max_rate * record_count:
            return None
        return (
            f"{self.rejected_count / record_count:.0%} of recent records are rejected, mostly"
            f" because: {self.top_reason}. The producer's format has probably changed, or the"
            " settings do not match it; `shoal check` shows which"
        )

    def get_warning(self) -> str | None:
        # A new model labels many records as noise, so this check requires more records.
        accepted_count = self.record_count - self.rejected_count
        if accepted_count >= DECAY_RECORDS / 2 and self.noise_share > _WARNING_RATE:
            return (
                f"{self.noise_share:.0%} of recent records are noise. Probably an id, a time or a "
                "code is among the fields (`shoal check` shows them), or the clusters are too "
                "small for the window: raise `window` or lower `min_cluster_size`"
            )
        return self.get_rejection_warning(_WARNING_RATE)
