"""Starts and stops a development broker in the background. Stopping it deletes its data."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import click

from tests.support.broker import jars
from tests.support.broker.cluster import Cluster

_PORT = 9092
_DATA_DIRECTORY = jars.CACHE_DIRECTORY / "broker"
_PID_FILE = _DATA_DIRECTORY / "pid"


def _find_broker_pid() -> int | None:
    """Return the broker's pid if it is running. Pids are reused, so check the command line too."""
    if not _PID_FILE.exists():
        return None
    pid = _PID_FILE.read_text()
    ps_result = subprocess.run(
        ["ps", "-ww", "-o", "args=", "-p", pid], capture_output=True, text=True
    )
    return int(pid) if str(_DATA_DIRECTORY) in ps_result.stdout else None


@click.group()
def main() -> None:
    """A development broker."""


@main.command("start")
def start_broker() -> None:
    if not _find_broker_pid():
        if not jars.is_available():
            sys.exit("the broker needs Java 25 and Maven; or use docker/compose.yaml")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", _PORT)) == 0:
                sys.exit(f"port {_PORT} is in use; stop that process, or use it as the broker")
        shutil.rmtree(_DATA_DIRECTORY, ignore_errors=True)
        cluster = Cluster(_DATA_DIRECTORY, ports=[_PORT])
        cluster.start_all(detached=True)
        _PID_FILE.write_text(str(cluster.processes[0].pid))
    print(
        f"Kafka {jars.KAFKA_VERSION} is ready on 127.0.0.1:{_PORT} (process {_find_broker_pid()})"
    )


@main.command("stop")
def stop_broker() -> None:
    if pid := _find_broker_pid():
        os.kill(pid, signal.SIGKILL)  # no clean shutdown: the data is deleted next
        shutil.rmtree(_DATA_DIRECTORY, ignore_errors=True)
    print("Kafka is stopped")


main()
