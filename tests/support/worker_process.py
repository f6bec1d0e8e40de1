"""Runs Shoal's commands, and reads a worker's HTTP endpoints."""

import logging
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import structlog
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from shoal.cli.main import main
from tests.support.broker.cluster import find_free_ports

STARTUP_TIMEOUT_S = 240  # the first run compiles the kernels


def fetch_url(url):
    """Return the response's status code and body."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def fetch_metrics(port, until=lambda metrics: True, check_alive=lambda: None):
    """Poll until `until(metrics)` is true, and return each metric summed over its labels."""
    deadline, metrics = time.monotonic() + STARTUP_TIMEOUT_S, None
    while time.monotonic() < deadline:
        check_alive()
        with suppress(URLError):
            families = text_string_to_metric_families(
                fetch_url(f"http://127.0.0.1:{port}/metrics")[1]
            )
            metrics = defaultdict(float)
            for sample in (sample for family in families for sample in family.samples):
                metrics[sample.name] += sample.value
            if until(metrics):
                return metrics
        time.sleep(0.1)
    raise TimeoutError(f"timed out after {STARTUP_TIMEOUT_S} s; last metrics: {metrics}")


def run_cli(*arguments, stdin=None, **environment):
    """Run a command in this process, which avoids the import time."""
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, environment)
    # The command configured logging with a stream that is now closed.
    logging.getLogger().handlers.clear()
    structlog.reset_defaults()
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result


class WorkerProcess:
    """`shoal run` in a subprocess."""

    def __init__(self, log_directory, *arguments, **environment):
        (self.port,) = find_free_ports(1)
        self._log_path = log_directory / f"worker-{self.port}.log"
        command = [sys.executable, "-m", "shoal", "run", "--set", f"metrics={self.port}"]
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, *map(str, arguments)], stderr=log, env=os.environ | environment
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def log(self):
        return self._log_path.read_text()

    def fetch_path(self, path):
        return fetch_url(f"http://127.0.0.1:{self.port}{path}")

    def fetch_metrics(self, until=lambda metrics: True):
        def check_alive():
            assert self._process.poll() is None, self.log

        return fetch_metrics(self.port, until, check_alive)

    def terminate_process(self):
        """Send SIGTERM, and return the exit code."""
        self._process.terminate()
        return self._process.wait(60)
