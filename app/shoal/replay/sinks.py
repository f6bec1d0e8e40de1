"""Destinations for a replay's output: a JSON Lines stream, other topics, or a fixture."""

from collections.abc import Collection
from typing import BinaryIO, override

from shoal.errors import ShoalError
from shoal.kafka.journal import Entry
from shoal.state import State
from shoal.testing.fixture import Fixture, FixturePart
from shoal.worker.committer import PendingTransaction, send_batch, send_snapshots
from shoal.worker.context import Context
from shoal.worker.processor import ProcessedBatch, Processor

_COMMIT_INTERVAL_S = 1.0


class ReplaySink:
    """The callbacks of a replay. Each one does nothing by default."""

    # Whether to skip the transactions that another algorithm version wrote.
    requires_same_algorithm = False

    def start_task(self, task_id: int, checkpoint_state: State) -> None:
        """Called when a task with a recorded order starts from `checkpoint_state`."""

    def start_output(self, task_id: int, processor: Processor) -> None:
        """Called with the state from which the following `write_batch` calls are computed."""

    def write_batch(self, batch: ProcessedBatch) -> None:
        """Called for each batch within the time range."""

    def observe_batch(self, entry: Entry, batch: ProcessedBatch) -> None:
        """Called for each batch in a recorded order, including those before the time range."""

    def skip_transaction(self, entry: Entry) -> None:
        """Called for each skipped transaction. `start_task` is called again after the last."""

    def finish_transaction(self, entry: Entry) -> None:
        """Called after the last batch of a recorded transaction."""

    def finish_task(self, is_complete: bool) -> None:
        """Called at the end of a task; `is_complete` if its last transaction was replayed."""


class JsonLinesSink(ReplaySink):
    """Writes the published bytes of each value. An event precedes the assignments it affects."""

    def __init__(self, stream: BinaryIO, kinds: Collection[str]) -> None:
        self._stream, self._kinds = stream, kinds

    @override
    def write_batch(self, batch: ProcessedBatch) -> None:
        values = {
            "events": [event.value or b"" for event in batch.encode_events()],
            "assignments": batch.output.assignments,
            "rejected": [rejection.value for rejection in batch.output.rejections],
        }
        lines = [line for kind in values if kind in self._kinds for line in values[kind]]
        self._stream.write(b"\n".join([*lines, b""]))


class TopicSink(ReplaySink):
    """Writes to the topics of the `target` deployment, in the same format as a worker."""

    def __init__(self, target: Context) -> None:
        self._target, self._get_time_s = target, target.reader.broker.get_time_s
        self._producer = target.create_fencing_producer("replay")
        self._begin_transaction()

    @override
    def write_batch(self, batch: ProcessedBatch) -> None:
        self._transaction.output_digest.snapshots.update(batch.output.writes)
        send_batch(self._producer, self._target, self._transaction, batch)
        if self._get_time_s() >= self._next_commit_s:
            self._commit_transaction()

    @override
    def finish_task(self, is_complete: bool) -> None:
        self._commit_transaction()

    def close(self) -> None:
        self._producer.close()

    def _begin_transaction(self) -> None:
        self._transaction = PendingTransaction.create_empty(self._target)
        self._next_commit_s = self._get_time_s() + _COMMIT_INTERVAL_S

    def _commit_transaction(self) -> None:
        send_snapshots(self._producer, self._target, self._transaction)
        self._producer.commit_transaction()
        self._begin_transaction()


class FixtureSink(ReplaySink):
    """Collects the initial state, the input batches and their output in `fixture`."""

    def __init__(self, context: Context) -> None:
        self.fixture = Fixture(context.settings.get_pipeline_settings(), [])
        self._is_per_partition = context.is_per_partition

    @override
    def start_output(self, task_id: int, processor: Processor) -> None:
        settings = processor.pipeline.settings
        if self.fixture.parts and settings != self.fixture.settings:
            raise ShoalError(
                "the operational settings changed within the time range, and a fixture has only one"
                " set; narrow --from and --until to one side of the change"
            )
        self.fixture.settings = settings
        partition = task_id if self._is_per_partition else None
        self.fixture.parts.append(FixturePart(partition, processor.pipeline.to_state()))

    @override
    def write_batch(self, batch: ProcessedBatch) -> None:
        if batch.records:
            self.fixture.parts[-1].batches.append(batch.records.to_batch())
            self.fixture.expected.add_output(batch.output)
