"""A Kafka cluster on loopback: one Java process per node, each both broker and controller."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.broker.jars import build_java_command

START_TIMEOUT_S = 180
# Short intervals, so that compaction, retention and failover happen within seconds.
FAST_PROPERTIES = {
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 100,
    "log.segment.delete.delay.ms": 1000,
}


def build_replication_properties(node_count: int) -> dict[str, int]:
    replica_count, min_in_sync = min(node_count, 3), 2 if node_count >= 3 else 1
    return {
        "default.replication.factor": replica_count,
        "offsets.topic.replication.factor": replica_count,
        "transaction.state.log.replication.factor": replica_count,
        "transaction.state.log.min.isr": min_in_sync,
        "min.insync.replicas": min_in_sync,
    }


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


def wait_for_broker(address: str, node: int, is_alive=lambda: True) -> bool:
    """Return whether `node` appears in the metadata before its process exits or the timeout."""
    config = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 200}
    client = AdminClient(config)
    deadline = time.monotonic() + START_TIMEOUT_S
    while is_alive() and time.monotonic() < deadline:
        with suppress(KafkaException):
            if node in client.list_topics(timeout=1).brokers:
                return True
        time.sleep(0.1)
    return False


class Cluster:
    """Node ids start at 0. `listeners` maps extra listener names to protocols; see `get_port`."""

    def __init__(
        self,
        directory: Path,
        node_count: int = 1,
        properties: Mapping[str, object] | None = None,
        ports: Sequence[int] | None = None,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(directory)
        self.node_ids = range(node_count)
        self.processes: dict[int, subprocess.Popen] = {}
        self._properties = properties or {}
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        unused_ports = iter(find_free_ports(node_count * len(self._protocols)))
        self._ports = {
            name: [next(unused_ports) for _ in self.node_ids] for name in self._protocols
        }
        self._ports["PLAINTEXT"] = list(ports or self._ports["PLAINTEXT"])
        self.address = ",".join(f"127.0.0.1:{port}" for port in self._ports["PLAINTEXT"])

    def __enter__(self) -> Self:
        try:
            self.start_all()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_port(self, listener: str, node: int = 0) -> int:
        return self._ports[listener][node]

    def start_all(self, detached: bool = False) -> None:
        """Format and start every node. A detached one outlives this process and its terminal."""
        self.directory.mkdir(parents=True, exist_ok=True)
        cluster_id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for node in self.node_ids:
            lines = (f"{key}={value}\n" for key, value in self._build_properties(node).items())
            self._get_config_path(node).write_text("".join(lines))
            arguments = ("format", "-t", cluster_id, "-c", str(self._get_config_path(node)))
            self.run_tool("kafka.tools.StorageTool", *arguments)
        for node in self.node_ids:
            self._spawn_node(node, detached)
        for node in self.node_ids:
            self._wait_for_node(node)

    def start_node(self, node: int = 0) -> None:
        self._spawn_node(node)
        self._wait_for_node(node)

    def stop_node(self, node: int = 0) -> None:
        process = self.processes.pop(node)
        process.terminate()
        process.wait()

    def kill_node(self, node: int = 0) -> None:
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def restart_node(self, node: int = 0) -> None:
        self.stop_node(node)
        self.start_node(node)

    def close(self) -> None:
        for node in list(self.processes):
            self.kill_node(node)

    @staticmethod
    def run_tool(main_class: str, *arguments: str) -> str:
        """Run one of Kafka's command-line tools, and return its standard output."""
        result = subprocess.run(
            build_java_command(main_class, *arguments), capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(f"{main_class} failed: {result.stdout}{result.stderr}")
        return result.stdout

    def _get_config_path(self, node: int) -> Path:
        return self.directory / f"node-{node}.properties"

    def _spawn_node(self, node: int, detached: bool = False) -> None:
        command = build_java_command("kafka.Kafka", str(self._get_config_path(node)))
        with self._get_config_path(node).with_suffix(".log").open("ab") as log:
            self.processes[node] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=detached,
            )

    def _wait_for_node(self, node: int) -> None:
        address = f"127.0.0.1:{self.get_port('PLAINTEXT', node)}"
        if not wait_for_broker(address, node, lambda: self.processes[node].poll() is None):
            log = self._get_config_path(node).with_suffix(".log").read_text()
            raise RuntimeError(f"Kafka node {node} did not start:\n{log[-3000:]}")

    def _build_properties(self, node: int) -> dict[str, object]:
        listeners = {
            name: f"{name}://127.0.0.1:{self.get_port(name, node)}" for name in self._ports
        }
        voters = (
            f"{voter}@127.0.0.1:{self.get_port('CONTROLLER', voter)}" for voter in self.node_ids
        )
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "log.dirs": self.directory / f"data-{node}",
            **FAST_PROPERTIES,
            **build_replication_properties(len(self.node_ids)),
            **self._properties,
        }
