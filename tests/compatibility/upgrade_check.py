"""Checks on real Kafka that a released version's deployment continues under the current code."""

import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import orjson

from tests.support.blobs import generate_blob_records
from tests.support.broker.cluster import Cluster
from tests.support.broker.records import create_topic, produce_records, read_topic
from tests.support.worker_group import wait_until

_ROOT = Path(__file__).parents[2]
_CENTERS = [(0, 0), (30, 0), (0, 30)]
_BATCH_SIZE = 3000


class Deployment:
    """One input topic, and the workers that process it in turn."""

    def __init__(self, brokers, log_directory):
        self.brokers, self.name = brokers, f"upgrade-{uuid.uuid4().hex[:10]}"
        self._input_topic = f"{self.name}-input"
        self._log_path = log_directory / f"{self.name}.log"
        self.record_count = 0
        self._flags = ["--brokers", brokers, "--name", self.name, "--input", self._input_topic]

    def create_topics(self, python):
        create_topic(self.brokers, self._input_topic, partitions=2)
        command = [python, "-m", "shoal", "topics", "apply", *self._flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    @contextmanager
    def run_worker(self, python):
        command = [python, "-m", "shoal", "run", *self._flags]
        command += ["--fields", "x,y", "--set", "window=1000"]
        command += ["--set", "checkpoint_every=1h"]  # so that a kill leaves work to recompute
        with self._log_path.open("ab") as log, subprocess.Popen(command, stderr=log) as worker:
            try:
                yield worker
            except BaseException:
                click.echo(self._log_path.read_text(), err=True)
                raise
            finally:
                worker.kill()

    def produce_batch(self):
        """Produce records from three stable clusters. One in a hundred is invalid."""
        indices = range(self.record_count, self.record_count + _BATCH_SIZE)
        values = generate_blob_records(indices, _CENTERS, seed=self.record_count)
        values[99::100] = [b"not JSON"] * (_BATCH_SIZE // 100)
        produce_records(self.brokers, self._input_topic, values, map(str, indices))
        self.record_count += _BATCH_SIZE

    def read_values(self, kind, key=None):
        messages = read_topic(self.brokers, f"{self.name}.{kind}")
        return [orjson.loads(item.value()) for item in messages if key in (None, item.key())]

    def read_outcomes(self):
        return self.read_values("assignments") + self.read_values("rejected")

    def wait_for_outcomes(self, worker):
        def has_all_outcomes():
            assert worker.poll() is None, "the worker exited"
            return len(self.read_outcomes()) >= self.record_count

        wait_until(has_all_outcomes, f"{self.record_count} outcomes")

    def assert_one_outcome_per_record(self):
        messages = read_topic(self.brokers, self._input_topic)
        expected = sorted((message.partition(), message.offset()) for message in messages)
        actual = sorted((item["partition"], item["offset"]) for item in self.read_outcomes())
        assert actual == expected, "a record has no outcome, or more than one"


def check_upgrade(deployment, released_python, stop_signal):
    deployment.create_topics(released_python)
    # A clean stop writes a checkpoint. A changed algorithm ends the ids born after the last one.
    with deployment.run_worker(released_python) as worker:
        deployment.produce_batch()
        deployment.wait_for_outcomes(worker)
        worker.terminate()
        worker.wait(60)
    with deployment.run_worker(released_python) as worker:
        deployment.produce_batch()
        deployment.wait_for_outcomes(worker)
        deployment.produce_batch()  # still in progress when the signal arrives
        worker.send_signal(stop_signal)
        worker.wait(60)
    deployment.produce_batch()
    progress = deployment.read_values("state", b"progress")[-1]
    marker = progress["markers"]["models"]["default"]
    recomputed_count = progress["next_entry"] - progress["checkpoint"]["entry"]
    assert bool(recomputed_count) == (stop_signal == signal.SIGKILL)
    assert len(marker["live"]) == len(_CENTERS), marker

    with deployment.run_worker(sys.executable) as worker:
        deployment.produce_batch()
        deployment.wait_for_outcomes(worker)
        worker.terminate()
        assert worker.wait(60) == 0
    deployment.assert_one_outcome_per_record()
    assignments = deployment.read_values("assignments")
    assert sorted(item["seq"] for item in assignments) == list(range(len(assignments)))
    ids = {item["cluster"] for item in assignments if item["seq"] >= marker["seq"]} - {None}
    assert ids == set(marker["live"]), f"the ids were {marker['live']} and are now {ids}"
    click.echo(
        f"{stop_signal.name}: ids {sorted(ids)} continue, {recomputed_count} transactions"
        f" recomputed, one outcome for each of {deployment.record_count:,} records"
    )


def build_venv(revision, directory):
    """Install a git revision, with its own locked dependencies, in a new virtual environment."""
    source, venv = directory / "source", directory / "venv"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    for command in (
        ["git", "clone", "--quiet", "--no-checkout", _ROOT, source],
        ["git", "-C", source, "checkout", "--quiet", revision],
        [*uv, "venv", "--python", sys.executable, venv],
        [*uv, "pip", "install", "--python", venv, "-c", source / "requirements.lock", source],
    ):
        subprocess.run(command, check=True)
    return venv


@click.command(help=__doc__)
@click.option("--revision", default="8d6489f", show_default=True, help="The released git revision.")
@click.option("--venv", type=Path, help="A virtual environment that already has the release.")
@click.option("--brokers", envvar="TEST_KAFKA", help="A running Kafka.  [default: start one]")
def main(revision, venv, brokers):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        venv = venv or build_venv(revision, directory)
        brokers = brokers or stack.enter_context(Cluster(directory / "kafka")).address
        for stop_signal in (signal.SIGTERM, signal.SIGKILL):
            check_upgrade(Deployment(brokers, directory), venv / "bin" / "python", stop_signal)


if __name__ == "__main__":
    main()
