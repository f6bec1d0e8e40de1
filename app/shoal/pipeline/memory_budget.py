"""Keeps a task's models within `memory_mb`, without dropping a busy one.

Idle models are evicted first. Then every window is halved until the models fit, and at the minimum
length new models are refused. Sizes are estimates that depend only on the log.
"""

from collections.abc import Collection

from shoal.decoding.records import Notice
from shoal.model.model import Model
from shoal.pipeline.labels import LabeledBatch
from shoal.settings.load import PipelineSettings
from shoal.state import State

MIN_WINDOW_LENGTH = 256


class MemoryBudget:
    def __init__(self, settings: PipelineSettings) -> None:
        self.settings = settings
        self.is_exhausted = False  # whether new models are refused
        self._halving_count = 0
        self._enforced_mb = settings.memory_mb  # at the last check

    @property
    def window_length(self) -> int:
        window = self.settings.window
        return max(window >> self._halving_count, min(window, MIN_WINDOW_LENGTH))

    @property
    def has_changed(self) -> bool:
        return self._enforced_mb != self.settings.memory_mb

    def get_excess_bytes(self, models: Collection[Model]) -> int:
        return sum(model.nbytes for model in models) - (self.settings.memory_mb << 20)

    def resize_windows(self, models: Collection[Model]) -> LabeledBatch:
        """Shrink the windows until `models` fit, or grow them if there is room."""
        side_outputs, previous_length = LabeledBatch.create_warming([]), self.window_length
        excess_bytes = self.get_excess_bytes(models)
        while excess_bytes > 0 and self.window_length > MIN_WINDOW_LENGTH:
            self._halving_count += 1
            for model in models:
                model.set_window_length(self.window_length)
                side_outputs.add_side_outputs(LabeledBatch.from_result([], model.trim_window()))
            excess_bytes = self.get_excess_bytes(models)
        if self._halving_count and self.window_length == previous_length:
            self._grow_windows(models, -excess_bytes)
        side_outputs.notices += self._describe_changes(previous_length, excess_bytes > 0)
        self.is_exhausted, self._enforced_mb = excess_bytes > 0, self.settings.memory_mb
        return side_outputs

    def _grow_windows(self, models: Collection[Model], free_bytes: int) -> None:
        """Double the length if the models that could use more rows have room to double."""
        if sum(model.nbytes for model in models if model.seq > self.window_length) <= free_bytes:
            self._halving_count -= 1
            for model in models:
                model.set_window_length(self.window_length)

    def _describe_changes(self, previous_length: int, is_exhausted: bool) -> list[Notice]:
        notices, fields = [], {"window": self.window_length}
        if self.window_length < previous_length:
            message = "memory_mb is exceeded, so every model's window was shortened; raise it"
            notices.append(Notice(message, fields, is_warning=True))
        elif self.window_length > previous_length:
            notices.append(Notice("memory_mb has room, so the windows were lengthened", fields))
        if is_exhausted and not self.is_exhausted:
            message = "memory_mb is exceeded, so records of new models are rejected; raise it"
            notices.append(Notice(message, fields, is_warning=True))
        elif self.is_exhausted and not is_exhausted:
            notices.append(Notice("memory_mb has room, so new models are accepted again", fields))
        return notices

    def to_state(self) -> State:
        return {
            "is_exhausted": self.is_exhausted,
            "halving_count": self._halving_count,
            "enforced_mb": self._enforced_mb,
        }

    def restore_state(self, state: State) -> None:
        self.is_exhausted, self._halving_count = state["is_exhausted"], state["halving_count"]
        self._enforced_mb = state["enforced_mb"]
