"""Runs `shoal run` in real processes, and generates a constant load for them."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from itertools import count
from threading import Event, Thread

import orjson
from confluent_kafka import Producer

from shoal.cli.main import main
from shoal.testing.script import scripted_stream

SHOAL_COMMAND = (sys.executable, "-m", "shoal")
# Workers are forked from a process that has done the imports, so that each start is cheap.
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.worker.preload"])


def wait_until(condition, description, timeout_s=180):
    """Poll `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)
    return result


def _run_worker(arguments, log_path):
    os.dup2(os.open(log_path, os.O_WRONLY), sys.stderr.fileno())
    faulthandler.register(signal.SIGUSR1)
    main(["run", *arguments])


class ForkedWorker:
    def __init__(self, arguments, log_path):
        self.log_path = log_path
        log_path.write_bytes(b"")
        self.process = _FORK_CONTEXT.Process(
            target=_run_worker, args=(arguments, log_path), daemon=True
        )
        self.process.start()

    def send_signal(self, signal_number):
        os.kill(self.process.pid, signal_number)

    def read_log(self):
        lines = self.log_path.read_bytes().split(b"\n")[:-1]
        return [orjson.loads(line) for line in lines if line.startswith(b"{")]

    def has_logged(self, text):
        return any(text in entry["event"] for entry in self.read_log())

    def get_running_tasks(self):
        """Return the ids of the tasks that are running according to the log."""
        task_ids = set()
        for entry in self.read_log():
            if entry["event"] == "running":
                task_ids.add(entry["task"])
            elif "retry_in_s" in entry or entry["event"].startswith(("lost the", "handed the")):
                task_ids.discard(entry["task"])
        return task_ids

    def stop_process(self, signal_number=signal.SIGTERM):
        """Return the exit code."""
        if self.process.exitcode is None:
            self.send_signal(signal_number)
        self.process.join()
        return self.process.exitcode


@contextmanager
def generate_load(address, topic, records_per_s):
    """Produce the scripted stream with keys, and with 1% of invalid records."""
    stop = Event()
    config = {"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0}
    producer = Producer(config | {"linger.ms": 20})

    def produce_records():
        records, start_s = scripted_stream(), time.monotonic()
        for seq in count():
            value = b"not JSON" if seq % 100 == 99 else orjson.dumps(next(records))
            producer.produce(topic, value, b"%d" % (seq % 64))
            if seq % 20 == 0:
                producer.poll(0)
                if stop.wait(start_s + seq / records_per_s - time.monotonic()):
                    return

    thread = Thread(target=produce_records)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        producer.flush(120)
