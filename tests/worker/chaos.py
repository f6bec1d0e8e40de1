"""Kills and freezes workers, and restarts and removes brokers, under load on real Kafka.

Two deployments read one topic, one with a single task and one with a task per partition. Each
receives all the kills and freezes. Afterward every record must have one outcome, and the replay
must match.
"""

import argparse
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import mkdtemp

import orjson
from confluent_kafka import Consumer, TopicPartition

from tests.support.broker.cluster import Cluster
from tests.support.broker.records import create_topic, read_topic
from tests.support.worker_group import SHOAL_COMMAND, ForkedWorker, generate_load, wait_until

TOPIC, PARTITION_COUNT = "chaos", 4


@dataclass(frozen=True)
class FaultPlan:
    """Each field is a command-line option."""

    kills: int = 50
    freezes: int = 10
    restarts: int = 5
    nodes: int = 3  # with three or more, one is killed permanently
    workers: int = 3
    records_per_s: int = 500
    session_s: int = 3
    seed: int = 0


class ChaosDeployment:
    def __init__(self, address, task_mode, plan, log_directory):
        self.address, self.name = address, f"chaos-{task_mode}"
        self.plan, self.log_directory = plan, log_directory
        self.target_options = ["--brokers", address, "--input", TOPIC, "--name", self.name]
        settings = {
            "tasks": task_mode,
            "window": 1200,
            "checkpoint_every": "2s",
            "commit_every": "200ms",
            "session_timeout": f"{plan.session_s}s",
            "connect_timeout": "2m",
        }
        self.setting_options = [f"--set={name}={value}" for name, value in settings.items()]
        self.task_ids = set(range(PARTITION_COUNT if task_mode == "per_partition" else 1))
        self.random, self.fault_counts, self.started_workers = Random(plan.seed), Counter(), []
        self.workers = [self.start_worker() for _ in range(plan.workers)]

    def start_worker(self):
        log_path = self.log_directory / f"{self.name}-{len(self.started_workers)}.log"
        worker = ForkedWorker([*self.target_options, *self.setting_options], log_path)
        self.started_workers.append(worker)
        return worker

    def restart_exited_workers(self):
        """Return the workers. Only one that started during a Kafka outage may have exited."""
        for index, worker in enumerate(self.workers):
            if worker.process.exitcode is not None:
                message = f"a worker exited: see {worker.log_path}"
                assert "check that Kafka is running" in worker.log_path.read_text(), message
                assert not worker.has_logged("joining"), message
                self.workers[index] = self.start_worker()
        return self.workers

    def runs_all_tasks(self, excluded_worker=None):
        return self.task_ids <= {
            task_id
            for worker in self.restart_exited_workers()
            if worker is not excluded_worker
            for task_id in worker.get_running_tasks()
        }

    def list_owners(self):
        return [worker for worker in self.workers if worker.get_running_tasks()]

    def inject_faults(self):
        faults = ["kill"] * self.plan.kills + ["freeze"] * self.plan.freezes
        self.random.shuffle(faults)
        for fault in faults:
            wait_until(self.runs_all_tasks, f"{self.name} to run every task")
            time.sleep(self.random.uniform(0.2, 1.5))
            worker = self.random.choice(wait_until(self.list_owners, "an owner"))
            (self.kill_worker if fault == "kill" else self.freeze_worker)(worker)
            self.fault_counts[fault] += 1

    def kill_worker(self, worker):
        worker.stop_process(signal.SIGKILL)
        self.workers[self.workers.index(worker)] = self.start_worker()

    def freeze_worker(self, worker):
        """Suspend `worker` until its session expires and the new owners have published."""
        worker.send_signal(signal.SIGSTOP)
        time.sleep(self.plan.session_s)
        wait_until(lambda: self.runs_all_tasks(worker), f"{self.name} to replace a frozen worker")
        time.sleep(0.5)
        worker.send_signal(signal.SIGCONT)

    def wait_for_commits(self, end_offsets):
        config = {"bootstrap.servers": self.address, "group.id": self.name, "log_level": 0}
        # This level also returns only committed offsets, but does not wait for pending ones.
        consumer = Consumer(config | {"isolation.level": "read_uncommitted"})
        partitions = [TopicPartition(TOPIC, partition) for partition in end_offsets]

        def is_caught_up():
            committed = consumer.committed(partitions, 60)
            return {position.partition: position.offset for position in committed} == end_offsets

        wait_until(is_caught_up, f"{self.name} to catch up")
        consumer.close()

    def verify_output(self, input_positions):
        """Check the outcomes against the (partition, offset) of each input; return a summary."""
        wait_until(
            lambda: all(worker.has_logged("joining") for worker in self.restart_exited_workers()),
            "workers to start",
        )
        self.wait_for_commits(
            {partition: offset + 1 for partition, offset in sorted(input_positions)}
        )
        exit_codes = {worker.log_path.name: worker.stop_process() for worker in self.workers}
        assert set(exit_codes.values()) == {0}, f"exit codes after SIGTERM: {exit_codes}"
        outcome_counts = Counter(
            (outcome["partition"], outcome["offset"])
            for kind in ("assignments", "rejected")
            for message in read_topic(self.address, f"{self.name}.{kind}")
            for outcome in [orjson.loads(message.value())]
        )
        assert outcome_counts == Counter(input_positions), (
            f"{self.name} lost or duplicated a record"
        )
        assert not any(worker.has_logged("live ids die") for worker in self.started_workers)
        command = [*SHOAL_COMMAND, "replay", "--verify", *self.target_options]
        replay = subprocess.run(command, capture_output=True, text=True)
        assert replay.returncode == 0, replay.stderr
        return (
            f"{self.name}: {self.fault_counts['kill']} kills,"
            f" {self.fault_counts['freeze']} freezes;"
            f" each of {len(input_positions):,} records has one outcome. {replay.stdout.strip()}"
        )

    def kill_all_workers(self):
        for worker in self.workers:
            if worker.process.exitcode is None:
                worker.send_signal(signal.SIGUSR1)  # logs a traceback, to diagnose a hang
                time.sleep(0.1)
        for worker in self.started_workers:
            worker.stop_process(signal.SIGKILL)


def inject_broker_faults(cluster, plan, deployments, worker_fault_futures):
    """Space the broker faults evenly among the worker faults. Every other restart is a kill."""
    fault_count = plan.restarts + (plan.nodes >= 3)
    for index in range(fault_count):
        threshold = (index + 1) / (fault_count + 1) * (plan.kills + plan.freezes)
        while min(deployment.fault_counts.total() for deployment in deployments) < threshold:
            for future in worker_fault_futures:
                if future.done():
                    future.result()
            time.sleep(0.1)
        node, is_permanent = index % plan.nodes, index == plan.restarts
        (cluster.kill_node if is_permanent or index % 2 == 0 else cluster.stop_node)(node)
        if not is_permanent:
            cluster.start_node(node)
        print(f"broker {node} {'lost' if is_permanent else 'restarted'}", flush=True)


def run_plan(plan, directory):
    """Return a summary line for each deployment."""
    deployments = []
    with Cluster(directory / "kafka", plan.nodes) as cluster, ThreadPoolExecutor() as executor:
        create_topic(cluster.address, TOPIC, PARTITION_COUNT)
        try:
            for task_mode in ("single", "per_partition"):
                deployments.append(ChaosDeployment(cluster.address, task_mode, plan, directory))
            with generate_load(cluster.address, TOPIC, plan.records_per_s):
                futures = [executor.submit(deployment.inject_faults) for deployment in deployments]
                inject_broker_faults(cluster, plan, deployments, futures)
                for future in futures:
                    future.result()
            messages = read_topic(cluster.address, TOPIC)
            positions = [(message.partition(), message.offset()) for message in messages]
            return list(
                executor.map(lambda deployment: deployment.verify_output(positions), deployments)
            )
        finally:
            for deployment in deployments:
                deployment.kill_all_workers()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in vars(FaultPlan()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    plan, directory = FaultPlan(**vars(parser.parse_args())), Path(mkdtemp(prefix="shoal-chaos-"))
    print(f"Logs are in {directory}", flush=True)
    print(*run_plan(plan, directory), sep="\n")


if __name__ == "__main__":
    main()
