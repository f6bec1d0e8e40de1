"""`shoal run`: the worker."""

import os
import signal
from collections.abc import Callable
from threading import Event

import click
import structlog

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, MODEL_FLAGS, add_settings_options
from shoal.cli.progress import announce_compilation
from shoal.kafka.admin import Admin
from shoal.settings.load import Settings

# Lazy, so that the topic checks do not wait for numba and FAISS to load.
lazy from shoal.cli.precompile import precompile_kernels
lazy from shoal.kafka.adapter import KafkaBroker
lazy from shoal.worker.health import serve_health
lazy from shoal.worker.metrics import Monitor
lazy from shoal.worker.worker import Worker


@click.command()
@add_settings_options(*KAFKA_FLAGS, "from", *MODEL_FLAGS)
def command(settings: Settings) -> None:
    """Cluster a topic. Additional workers share the tasks or stand by.

    SIGTERM or Ctrl-C commits what has been read, takes a checkpoint and exits with 0.
    """
    configure_logs(settings)
    # Nothing is held before the worker runs, and numba can swallow an exception while it compiles.
    _handle_stop_signals(lambda: os._exit(0))
    admin = Admin(settings)
    admin.prepare_deployment()
    monitor = Monitor(settings)
    announce_compilation(log=structlog.get_logger().info)
    with serve_health(monitor, settings), KafkaBroker(settings) as broker:
        precompile_kernels(settings.get_pipeline_settings())
        stop = Event()
        # Only set a flag: an exception raised inside a poll would lose that poll's records.
        _handle_stop_signals(stop.set)
        Worker(settings, broker, admin.describe_deployment, monitor).run(stop)


def _handle_stop_signals(handler: Callable[[], None]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: handler())
