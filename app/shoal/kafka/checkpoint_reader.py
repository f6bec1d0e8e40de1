"""Follows a task's checkpoints from outside the worker, for prediction."""

from collections.abc import Callable
from dataclasses import dataclass

from shoal.errors import ShoalError, StateError
from shoal.kafka.broker import OffsetBound, PartitionId
from shoal.kafka.checkpoints import load_checkpoint
from shoal.kafka.journal import Checkpoint, read_last_progress
from shoal.kafka.subscriber import Subscriber
from shoal.pipeline.predictor import StoredTask


@dataclass
class CheckpointReader:
    """Connects for each read, so that it can outlive its client and needs no closing."""

    open_subscriber: Callable[[], Subscriber]
    state_topic: str
    model: str | None
    _last_checkpoint: Checkpoint | None = None

    def read_task(self) -> StoredTask | None:
        """Return the newest checkpoint of the model's task, or None if it was returned before."""
        with self.open_subscriber() as subscriber:
            partition = self._find_partition(subscriber)
            try:
                return self._read_checkpoint(subscriber, partition)
            except StateError:  # compaction can remove a checkpoint that is replaced during a read
                return self._read_checkpoint(subscriber, partition)

    def _find_partition(self, subscriber: Subscriber) -> int | None:
        """Return the input partition of the model under `tasks: per_partition`, or else None."""
        task_ids = subscriber.get_ranges(self.state_topic).keys()
        first_task = PartitionId(self.state_topic, 0)
        progress = read_last_progress(subscriber.reader, first_task, OffsetBound.STABLE_END)
        if not progress or progress.settings["tasks"] != "per_partition":
            return None
        suffix = (self.model or "").rpartition("@")[2]
        if suffix not in map(str, task_ids) and len(task_ids) > 1:
            raise ShoalError(
                f"each of {len(task_ids)} partitions has its own models; give a model name that"
                " ends in its partition, such as default@0"
            )
        return int(suffix) if len(task_ids) > 1 else 0

    def _read_checkpoint(self, subscriber: Subscriber, partition: int | None) -> StoredTask | None:
        partition_id = PartitionId(self.state_topic, partition or 0)
        progress = read_last_progress(subscriber.reader, partition_id, OffsetBound.STABLE_END)
        if not progress or not (checkpoint := progress.latest_checkpoint):
            raise ShoalError(f"{self.state_topic} holds no checkpoint; start `shoal run` first")
        if checkpoint == self._last_checkpoint:
            return None
        state = load_checkpoint(subscriber.reader, partition_id, checkpoint)
        self._last_checkpoint = checkpoint
        return StoredTask(progress.settings, state["pipeline"], partition)
