"""Runs real workers on the in-memory Kafka under seeded faults, and checks their output.

python -m tests.worker.simulation --seeds 1000
python -m tests.worker.simulation --first 417 --seeds 1      # rerun one seed
"""

import argparse
import logging
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import orjson
import structlog

from shoal.kafka.broker import InterruptedWorkError
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.reader import RangeReader
from shoal.replay.runner import TimeRange, merge_recorded_settings, read_recorded_progress
from shoal.replay.verify import verify_replay
from shoal.settings.load import Settings
from shoal.worker.context import Context
from shoal.worker.metrics import Monitor
from shoal.worker.recovery import create_task
from shoal.worker.worker import Worker
from tests.support import oracle
from tests.support.memory_broker import MAX_RECORD_BYTES, MemoryBroker, MemoryKafka, Transaction

RECORD_COUNT = 300
# Small enough that RECORD_COUNT records reach every limit.
_LIMITS = {
    "shoal.state.CHUNK_BYTES": 1024,
    "shoal.worker.merge_buffer.MAX_BATCH_BYTES": 6000,
    "shoal.worker.merge_buffer.MAX_BUFFERED_BYTES": 6000,
    "shoal.worker.topic_watcher.REFRESH_INTERVAL_S": 1,
    "shoal.worker.topic_watcher._CONFIRMATION_DELAY_S": 0.2,
}
_OPERATIONAL_VALUES = {
    "max_models": (1, 2, 100),
    "memory_mb": (1, 1024),
    "expire_after": (None, "3s", "14d"),
    "snapshot_tick": ("2s", "10s"),
    "text_field": (None, "text"),
    "copy_fields": ((), ("y",), ("x", "time")),
}
_CLOCK_SKEWS_MS = (-(10**10), -60_000, 60_000, 10**10)


class ProcessExit(BaseException):
    """Terminates a simulated process, bypassing the worker's error handling."""


class SimulatedProcess:
    def __init__(self, simulation):
        kafka, self.is_running = simulation.kafka, False
        self.broker = MemoryBroker(kafka, partial(simulation.inject_fault, self))
        monitor = Monitor(kafka.settings)
        self.worker = Worker(kafka.settings, self.broker, kafka.inspect_deployment, monitor)


class Simulation:
    def __init__(self, seed):
        settings = Settings(
            input="in",
            window=48,
            tasks=("single", "per_partition")[seed % 2],
            model_by=(None, None, "key")[seed % 3],
            time_field=(None, "time")[seed % 5 == 0],
            checkpoint_every=("300ms", "2s", "30s")[seed // 2 % 3],
            replay_period="8s",
            members=seed % 4 < 2,
        )
        self.kafka = MemoryKafka(settings, partition_count=1 + seed // 6 % 3, seed=seed)
        self.random, self.produced_count, self.fault_counts = self.kafka.random, 0, Counter()
        self.fault_probability = self.random.choice((0.005, 0.02, 0.04))
        self.processes = [SimulatedProcess(self) for _ in range(self.random.randint(1, 3))]
        self.dead_members, self.input_transaction = [], None
        self.skew_ms = self.skewed_until_seq = 0
        self.initial_settings = {}  # by task id

    def create_task(self, context, task_id, start):
        """Wraps `recovery.create_task`, to note each task's settings for the oracle."""
        restored = create_task(context, task_id, start)
        if self.kafka.producers.get(f"shoal-task-{task_id}") in context.reader.broker.producers:
            self.initial_settings[task_id] = context.settings  # unless the caller was fenced
        return restored

    def run(self):
        while self.produced_count < RECORD_COUNT:
            self.run_random_action()
        self.kafka.end_transaction(self.input_transaction, "committed")
        self.fault_probability = 0
        self.kafka.deleted_topics.clear()
        for member in self.dead_members:
            self.kafka.remove_member(member)
        for _ in range(5000):
            self.call_worker(self.random.choice(self.processes), Worker.run_iteration)
            if self._is_caught_up():
                break
        for process in self.processes:
            process.worker.release_tasks()
        self.kafka.advance_clock(100)  # the dead workers' transactions time out
        self.check_output()

    def _is_caught_up(self):
        """Return whether the group has no lag and every task has started."""
        kafka = self.kafka
        kafka.inspect_deployment()  # adds the state partitions of new tasks
        return all(
            kafka.group_offsets.get(index, 0) == partition.end_offset
            for index, partition in enumerate(kafka.input_partitions)
        ) and all(partition.read_committed() for partition in kafka.state_partitions)

    def check_output(self):
        kafka = self.kafka
        oracle.assert_one_outcome_per_record(kafka)
        oracle.assert_matches_uninterrupted_run(kafka, self.initial_settings)
        oracle.assert_no_orphaned_chunks(kafka)
        assert self._is_caught_up(), "the group has a lag"
        reader = RangeReader(MemoryBroker(kafka))
        context = Context(kafka.settings, reader, kafka.inspect_deployment())
        progress = read_recorded_progress(context, 0)
        settings = merge_recorded_settings(Settings(input="in"), progress)
        verify_replay(Context(settings, reader, context.deployment), TimeRange())

    def run_random_action(self):
        kafka, sample = self.kafka, self.random.random()
        idle_processes = [process for process in self.processes if not process.is_running]
        if sample < 0.15:
            self.produce_records(self.random.choice((1, 5, 20, 60)))
        elif sample < 0.17:
            self.random.choice(kafka.state_partitions).compact_log()
        elif sample < 0.18 and kafka.members:
            self.fault_counts["rebalance"] += 1
            kafka.owners[self.random.choice(list(kafka.owners))] = self.random.choice(kafka.members)
        elif sample < 0.185 and len(kafka.input_partitions) < 4:
            self.fault_counts["added partition"] += 1
            kafka.add_partitions(kafka.settings.input, len(kafka.input_partitions) + 1)
        elif sample < 0.195 and idle_processes:
            self.fault_counts["clean stop"] += 1
            self.call_worker(self.random.choice(idle_processes), self._stop_worker)
        elif sample < 0.205:
            self.change_settings(idle_processes)
        elif sample < 0.215 and not kafka.deleted_topics:
            self.fault_counts["deleted topic"] += 1
            kafka.deleted_topics.add(self.random.choice(kafka.topic_names.all))
        elif sample < 0.225:
            self.fault_counts["skewed clock"] += 1
            self.skew_ms = self.random.choice(_CLOCK_SKEWS_MS)
            self.skewed_until_seq = self.produced_count + self.random.choice((3, 40, 150))
        elif sample < 0.35 and self.dead_members:
            kafka.remove_member(self.dead_members.pop(0))
        elif idle_processes:
            self.call_worker(self.random.choice(idle_processes), Worker.run_iteration)

    def change_settings(self, idle_processes):
        """Change the operational settings, and restart most workers. The others keep theirs."""
        self.fault_counts["changed settings"] += 1
        values = {
            name: self.random.choice(choices) for name, choices in _OPERATIONAL_VALUES.items()
        }
        if self.kafka.topic_names.members in self.kafka.topics:
            values["members"] = self.random.random() < 0.7
        self.kafka.settings = self.kafka.settings.model_copy(update=values)
        for process in idle_processes:
            if process in self.processes and self.random.random() < 0.8:
                self.call_worker(process, self._stop_worker)

    @staticmethod
    def _stop_worker(worker):
        worker.release_tasks()
        worker.close()
        raise ProcessExit

    def call_worker(self, process, action):
        """Call `action` on the process's worker, and replace the process if it exits."""
        process.is_running = True
        try:
            action(process.worker)
        except (ProcessExit, MissingTopicError) as error:
            if isinstance(error, MissingTopicError):
                self.fault_counts["stop at deleted topic"] += 1
            self.kafka.deleted_topics.clear()  # `shoal run` creates missing topics
            self.dead_members.append(process.broker.membership)
            self.processes[self.processes.index(process)] = SimulatedProcess(self)
        process.is_running = False

    def inject_fault(self, process, request):
        probability = self.fault_probability * (0.1 if request in ("fetch", "offsets") else 1)
        if self.random.random() >= probability:
            return
        fault = self.random.choice(("kill", "freeze", "error"))
        self.fault_counts[f"{fault} at {request}"] += 1
        if fault == "kill":
            raise ProcessExit
        if fault == "error":  # the worker cannot distinguish "commit" from "committed"
            raise InterruptedWorkError("timed out")
        if self.random.random() < 0.8:
            self.kafka.remove_member(process.broker.membership)
        for _ in range(self.random.randint(1, 30)):
            self.run_random_action()

    def produce_records(self, record_count):
        """Produce two clusters, one moving, with invalid records, time outliers and aborts."""
        kafka, random = self.kafka, self.random
        transaction_state = random.choice(("committed", "committed", "aborted"))
        kafka.end_transaction(self.input_transaction, transaction_state)
        self.input_transaction = Transaction(kafka.now_s) if random.random() < 0.3 else None
        partition_count = random.randint(1, len(kafka.input_partitions))
        partitions = random.sample(kafka.input_partitions, partition_count)
        for seq in range(
            self.produced_count, min(self.produced_count + record_count, RECORD_COUNT)
        ):
            x = random.gauss(random.choice((0, 20 + 20 * (seq // 100))), 1)
            skew_ms = random.choice((0, 0, 0, -900, 10**9 * (seq % 7 == 0)))
            skew_ms += self.skew_ms * (seq < self.skewed_until_seq)
            time_ms = 1_700_000_000_000 + seq * 100 + skew_ms
            value = orjson.dumps(
                {"x": x, "y": random.gauss(0, 1), "time": time_ms, "text": f"near {x // 10:03.0f}"}
            )
            value = random.choice((None, b"{", b'{"x":null}')) if random.random() < 0.04 else value
            key = b"k%d" % (seq % 2)
            if random.random() < 0.003:
                self.fault_counts["oversized key"] += 1
                key = b"k" * (MAX_RECORD_BYTES - 100)
            random.choice(partitions).append_record(key, value, time_ms, self.input_transaction)
            self.produced_count += 1


def run_simulation(seed):
    """Return the count of each injected fault. A failure's message includes `seed`."""
    with ExitStack() as stack:
        for name, value in _LIMITS.items():
            stack.enter_context(patch(name, value))
        simulation = Simulation(seed)
        stack.enter_context(patch("shoal.worker.recovery.create_task", simulation.create_task))
        try:
            simulation.run()
        except Exception as error:
            raise AssertionError(f"seed {seed} failed: {error!r:.300}") from error
    return simulation.fault_counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    fault_counts = Counter()
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        fault_counts += run_simulation(seed)
    for fault, count in sorted(fault_counts.items()):
        print(f"{count:7}  {fault}")
    print(f"{arguments.seeds} seeds passed, with {fault_counts.total()} faults,", end=" ")
    print(f"in {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
