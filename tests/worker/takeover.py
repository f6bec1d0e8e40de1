"""Measures the output gap when the owner is killed or stopped, with defaults and one standby.

    python -m tests.worker.takeover [--brokers ADDR] [--rounds N]

Each figure is the time from the signal to the end of the longest gap that a `read_committed`
consumer observes after it.
"""

import argparse
import signal
import time
import uuid
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from tests.support.broker.records import create_topic
from tests.support.worker_group import ForkedWorker, generate_load, wait_until

PARTITION_COUNT = 3


def measure_outage_s(consumer, owner, standby, signal_number):
    while consumer.consume(100_000, 0.01):
        pass
    arrival_times = [time.monotonic()]
    owner.send_signal(signal_number)
    batches_after_takeover = 0
    while batches_after_takeover < 20:
        assert time.monotonic() < arrival_times[0] + 120, "output did not resume"
        if consumer.consume(100_000, 0.02):
            arrival_times.append(time.monotonic())
            batches_after_takeover += bool(standby.get_running_tasks())
    owner.process.join()
    return max(pairwise(arrival_times), key=lambda gap: gap[1] - gap[0])[1] - arrival_times[0]


def measure_takeovers(address, round_count, records_per_s, log_directory):
    name, workers = f"takeover-{uuid.uuid4().hex[:8]}", []
    create_topic(address, name, PARTITION_COUNT)

    def start_worker():
        arguments = ["--brokers", address, "--input", name, "--name", name]
        workers.append(ForkedWorker(arguments, log_directory / f"{len(workers)}.log"))
        wait_until(lambda: workers[-1].has_logged("joining"), "a worker to start")
        time.sleep(3)

    consumer = Consumer({"bootstrap.servers": address, "group.id": f"{name}.reader"})
    try:
        start_worker()
        wait_until(workers[0].get_running_tasks, "the first owner")
        topic = f"{name}.assignments"
        consumer.assign(
            [TopicPartition(topic, index, OFFSET_END) for index in range(PARTITION_COUNT)]
        )
        with generate_load(address, name, records_per_s):
            for signal_number in [signal.SIGKILL, signal.SIGTERM] * round_count:
                start_worker()
                outage_s = measure_outage_s(consumer, *workers[-2:], signal_number)
                print(f"{signal_number.name}: {outage_s:.1f} s", flush=True)
    finally:
        consumer.close()
        for worker in workers:
            worker.stop_process(signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="127.0.0.1:9092")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--records-per-s", type=int, default=2000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        measure_takeovers(
            arguments.brokers, arguments.rounds, arguments.records_per_s, Path(directory)
        )


if __name__ == "__main__":
    main()
