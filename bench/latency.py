"""The time from producing a record to reading its committed assignment, and idle CPU use."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
from confluent_kafka import OFFSET_END

from bench.options import BenchOptions
from bench.processes import ChildProcess, start_process
from bench.streams import DRIFT_PERIOD_RECORDS, encode_json, generate_drifting_blobs
from bench.tables import format_table
from bench.throughput import WARM_UP_RECORDS, build_worker_command
from bench.topic import TIMEOUT_S, BenchTopic, create_temporary_topic
from shoal.numeric.arrays import FloatArray

_DURATION_S = 20
# Ten times the default frequency, so that a short run includes several checkpoints.
_CHECKPOINT_FLAGS = ("--set", "checkpoint_every=3s")


def benchmark_latency(options: BenchOptions) -> Iterator[str]:
    # One full period of the drift, so that the values can be repeated without a jump.
    values = encode_json(generate_drifting_blobs(options.seed, 2, DRIFT_PERIOD_RECORDS)[0])
    duration_s = options.scale_size(_DURATION_S)
    rows = []
    with (
        create_temporary_topic(options.brokers) as topic,
        start_process(*build_worker_command(topic, _CHECKPOINT_FLAGS)) as worker,
    ):
        topic.process_backlog(values[:WARM_UP_RECORDS], worker)
        backlog = values[WARM_UP_RECORDS:] + values * options.scale_size(5)
        max_rate = len(backlog) / topic.process_backlog(backlog, worker)[1]
        for title, rate in (("5 records a second", 5), ("half the top rate", max_rate / 2)):
            latencies_s, actual_rate = _measure_latencies(topic, worker, values, rate, duration_s)
            percentiles = (f"{ms:.0f}" for ms in np.percentile(latencies_s * 1000, (50, 99, 100)))
            rows.append([title, f"{actual_rate:,.0f}", *percentiles])
        idle_cpu_share = _measure_idle_cpu_share(worker, duration_s / 2)
    yield format_table(["Latency in ms (2-d)", "records a second", "median", "99%", "max"], rows)
    yield f"An idle worker uses {idle_cpu_share:.1%} of a core."


def _measure_latencies(
    topic: BenchTopic, worker: ChildProcess, values: Sequence[bytes], rate: float, duration_s: float
) -> tuple[FloatArray, float]:
    """Send `values` cyclically at `rate`. Return each record's latency, and the actual rate.

    Latency counts from a record's scheduled send time, so a stalled sender cannot hide a stall.
    The topic has one partition, so the nth assignment belongs to the nth record.
    """
    record_count, first_row = int(rate * duration_s), topic.sent_count
    producer = topic.create_producer({"linger.ms": 2})
    producer.list_topics(topic.input_topic, TIMEOUT_S)
    arrival_times, received_count, last_send_s = np.empty(record_count), 0, 0.0
    gc.freeze()  # otherwise this process's garbage collections stall the sender
    with closing(topic.open_output_consumer(OFFSET_END)) as consumer:
        consumer.consume(1, 1)  # resolves OFFSET_END before the first record is sent
        start = time.monotonic()
        while received_count < record_count:
            elapsed_s = time.monotonic() - start
            scheduled_count = min(record_count, int(elapsed_s * rate) + 1)
            end_row = min(first_row + scheduled_count, topic.sent_count + 2000)
            if rows := range(topic.sent_count, end_row):
                topic.send_values(producer, [values[row % len(values)] for row in rows])
                producer.poll(0)
                last_send_s = elapsed_s
            new_count = len(consumer.consume(5000, 0.002))
            arrival_times[received_count : received_count + new_count] = time.monotonic() - start
            received_count += new_count
            worker.check_alive()
            if elapsed_s > duration_s + TIMEOUT_S:
                raise TimeoutError(f"received {received_count:,} of {record_count:,} assignments")
    return arrival_times - np.arange(record_count) / rate, (record_count - 1) / last_send_s


def _measure_idle_cpu_share(worker: ChildProcess, duration_s: float) -> float:
    time.sleep(1)
    initial_cpu_s = worker.get_cpu_seconds()
    time.sleep(duration_s)
    return (worker.get_cpu_seconds() - initial_cpu_s) / duration_s
