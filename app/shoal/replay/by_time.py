"""Replays a task that has no recorded order, from an empty model, merging partitions by time."""

from collections.abc import Callable, Iterator
from contextlib import closing

from shoal.kafka.broker import OffsetBound, RawRecords
from shoal.replay.sinks import ReplaySink
from shoal.worker.context import Context
from shoal.worker.merge_buffer import MergeBuffer
from shoal.worker.processor import Processor

_BATCH_RECORDS = 2000


def replay_by_time(
    context: Context, task_id: int, since_ms: int | None, until_ms: int | None, sink: ReplaySink
) -> None:
    """The bounds are Kafka timestamps. None is unbounded."""
    reader, topic = context.reader, context.input_topic
    since = OffsetBound.FIRST if since_ms is None else since_ms
    until = OffsetBound.STABLE_END if until_ms is None else until_ms
    start_offsets = reader.get_offsets(topic, context.get_input_partitions(task_id), since)
    end_offsets = reader.get_offsets(topic, start_offsets, until)
    nonempty_offsets = {
        partition: offset
        for partition, offset in start_offsets.items()
        if offset < end_offsets[partition]
    }
    processor = Processor.create_empty(context.settings, task_id, context.registry)
    sink.start_output(task_id, processor)
    with closing(reader.broker.open_consumer(topic)) as consumer:
        buffer = processor.create_merge_buffer(consumer, nonempty_offsets)

        def fill_buffer() -> None:
            for partition, fetch in reader.wait_for_fetch(consumer, topic).items():
                buffer.add_fetches({partition: fetch.truncate_at(end_offsets[partition])})
                if fetch.position >= end_offsets[partition]:
                    consumer.unassign_partition(partition)

        for records in _read_fixed_size_batches(buffer, fill_buffer):
            sink.write_batch(processor.process_records(records))
    sink.finish_task(is_complete=True)


def _read_fixed_size_batches(
    buffer: MergeBuffer, fill_buffer: Callable[[], None]
) -> Iterator[RawRecords]:
    """A fixed size makes the interleaving of events and outcomes independent of fetch timing."""
    while not buffer.is_drained:
        parts: list[RawRecords] = []
        while (missing_count := _BATCH_RECORDS - sum(map(len, parts))) and not buffer.is_drained:
            if not buffer.is_ready:
                fill_buffer()
            parts.append(buffer.pop_ready(missing_count))
        if records := RawRecords.concatenate(parts):
            yield records
