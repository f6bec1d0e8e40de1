"""Child processes and their CPU and memory use, read from Linux's /proc."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import IO, NamedTuple

import click

SHOAL_COMMAND = (sys.executable, "-m", "shoal")
_REPOSITORY_ROOT = Path(__file__).parent.parent


class CommandTiming(NamedTuple):
    wall_s: float
    cpu_s: float
    stdout: str = ""


def run_command(*command: object) -> str:
    """Run `command` to completion, and return its stdout."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        output = result.stdout[-500:] + result.stderr[-2000:]
        raise click.ClickException(f"{result.args} exited with {result.returncode}:\n{output}")
    return result.stdout


def time_shoal_command(*arguments: object, repeat_count: int = 1) -> CommandTiming:
    """Return the median times of `repeat_count` runs of `shoal`, and the last run's stdout."""
    wall_times, cpu_times, stdout = [], [], ""
    for _ in range(repeat_count):
        initial_cpu_s, start = _get_children_cpu_seconds(), time.monotonic()
        stdout = run_command(*SHOAL_COMMAND, *arguments)
        wall_times.append(time.monotonic() - start)
        cpu_times.append(_get_children_cpu_seconds() - initial_cpu_s)
    return CommandTiming(median(wall_times), median(cpu_times), stdout)


def _get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class ChildProcess:
    popen: subprocess.Popen[bytes]
    log: IO[bytes]

    def check_alive(self) -> None:
        if self.popen.poll() is not None:
            self.log.seek(0)
            raise click.ClickException(f"{self.popen.args!r} exited:\n{self.log.read().decode()}")

    def get_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def get_peak_memory_mb(self) -> float:
        return self._read_status_mb("VmHWM")

    def get_anonymous_memory_mb(self) -> float:
        """Return resident and swapped anonymous memory.

        This excludes file-backed pages, which the kernel reclaims under pressure, so that a fall
        in those cannot hide a leak.
        """
        return self._read_status_mb("RssAnon") + self._read_status_mb("VmSwap")

    def _read_status_mb(self, key: str) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition(f"{key}:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def start_process(*command: object) -> Iterator[ChildProcess]:
    """Run `command` in the background. On exit send SIGTERM, then SIGKILL after a minute."""
    with tempfile.TemporaryFile() as log:
        popen = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, cwd=_REPOSITORY_ROOT
        )
        try:
            yield ChildProcess(popen, log)
        finally:
            popen.terminate()
            try:
                popen.wait(60)
            finally:
                popen.kill()
