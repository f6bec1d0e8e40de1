"""`shoal demo`: runs a worker on a scripted stream, and prints its events."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched, islice
from threading import Event

import click
import orjson

from shoal.cli.feed import create_rate_option
from shoal.cli.logs import configure_logs
from shoal.cli.options import add_settings_options
from shoal.cli.precompile import precompile_kernels
from shoal.cli.progress import announce_compilation, print_status
from shoal.kafka.adapter import KafkaBroker
from shoal.kafka.admin import Admin, get_input_topic
from shoal.kafka.broker import RawRecord
from shoal.kafka.embedded import EmbeddedBroker
from shoal.kafka.producer import TopicProducer, limit_rate
from shoal.kafka.subscriber import Subscriber, get_end_offsets
from shoal.kafka.topics import Deployment, Topics
from shoal.queries.formatting import format_event
from shoal.settings.load import Settings, validate_settings
from shoal.testing.script import SCRIPT_RECORDS, SCRIPTED_SETTINGS, scripted_stream
from shoal.web.server import DEFAULT_PORT, serve_page
from shoal.worker.metrics import Monitor
from shoal.worker.worker import Worker

_DEFAULTS = {**SCRIPTED_SETTINGS, "snapshot_tick": "1s", "log_level": "warning"}
_MAX_LAG_RECORDS = 20_000  # the embedded broker retains only 5 MiB per partition
_BLOCK_RECORDS = 500
_EVENT_COLORS = {
    "surged": "cyan",
    "born": "green",
    "died": "red",
    "split": "yellow",
    "merged": "magenta",
}

type _DeploymentSource = Callable[[], Deployment]


@click.command()
@click.option(
    "--records",
    "record_count",
    type=click.IntRange(0),
    metavar="N",
    help=f"[default: {SCRIPT_RECORDS:,}; endless with --ui or --feed-only]",
)
@create_rate_option(1000)
@click.option("--ui", is_flag=True, help="Also serve the live page.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="The page's port."
)
@click.option("--feed-only", is_flag=True, help="Only send the records, for a worker of your own.")
@add_settings_options("brokers", "engine")
def command(
    settings: Settings, record_count: int | None, rate: float, ui: bool, port: int, feed_only: bool
) -> None:
    """Watch the real worker cluster an evolving stream.

    It uses an embedded broker unless --brokers is given. There, its topics are shoal-demo.*.
    """
    embedded = None if "brokers" in settings.model_fields_set else EmbeddedBroker()
    if feed_only and (embedded or ui):
        raise click.UsageError("--feed-only needs --brokers, and does not go with --ui")
    settings = _build_demo_settings(settings, embedded)
    configure_logs(settings)
    if record_count is None and not (ui or feed_only):
        record_count = SCRIPT_RECORDS
    bursts = limit_rate(_generate_blocks(record_count, rate), rate)
    if feed_only:
        Admin(settings).create_input_topic(1)
        _send_bursts(settings, bursts, lambda sent_count: None)
    else:
        _run_demo(settings, _create_deployment(settings, embedded), bursts, port if ui else None)


def _build_demo_settings(settings: Settings, embedded: EmbeddedBroker | None) -> Settings:
    """Override `name` and `input`, so that the demo cannot write to a deployment's topics."""
    name = f"{settings.name}-demo"
    overrides: dict[str, object] = {"name": name, "input": f"{name}.input"}
    if embedded:
        overrides |= {"brokers": embedded.address, "kafka": {}, "oauth_hook": None}
    user_values = settings.model_dump(by_alias=True, exclude_unset=True)
    return validate_settings(Settings, _DEFAULTS | user_values | overrides)


def _create_deployment(settings: Settings, embedded: EmbeddedBroker | None) -> _DeploymentSource:
    if embedded:
        topic = get_input_topic(settings)
        partitions = embedded.create_topics([topic, *Topics(settings.name, settings.members).all])
        deployment = Deployment("", partitions.pop(topic), partitions)
        return lambda: deployment
    admin = Admin(settings)
    admin.create_input_topic(1)
    admin.prepare_deployment()
    return admin.describe_deployment


def _generate_blocks(record_count: int | None, rate: float) -> Iterator[Sequence[bytes]]:
    stream = scripted_stream(start_ms=int(time.time() * 1000), interval_ms=round(1000 / rate))
    return batched(map(orjson.dumps, islice(stream, record_count)), _BLOCK_RECORDS, strict=False)


def _send_bursts(
    settings: Settings, bursts: Iterator[Sequence[bytes]], on_burst_sent: Callable[[int], None]
) -> int:
    with TopicProducer(settings, get_input_topic(settings)) as producer:
        for burst in bursts:
            producer.send_records(burst, partition=0)  # one partition preserves the order
            if producer.has_failed:
                break
            on_burst_sent(producer.sent_count)
    return producer.sent_count


def _run_demo(
    settings: Settings,
    describe_deployment: _DeploymentSource,
    bursts: Iterator[Sequence[bytes]],
    page_port: int | None,
) -> None:
    announce_compilation()
    precompile_kernels(settings.get_pipeline_settings())
    monitor = Monitor(settings)
    with ExitStack() as stack:
        subscriber = stack.enter_context(Subscriber(settings))
        printer = _EventPrinter(subscriber, Topics(settings.name).events)
        if page_port is not None:
            page_url = stack.enter_context(serve_page(settings, port=page_port))
            print_status(f"The page is at {page_url} (Ctrl-C stops it)")
        print_status(f"Feeding {settings.input} at {settings.brokers} to a worker. Its events:")
        with (
            _run_worker(settings, describe_deployment, monitor) as worker,
            suppress(KeyboardInterrupt),
        ):

            def print_until(condition: Callable[[], bool]) -> None:
                printer.poll(0)
                while worker.done() or not condition():
                    if worker.done():
                        worker.result()  # re-raises the worker's exception
                    printer.poll(0.05)

            def wait_for_worker(sent_count: int) -> None:
                print_until(lambda: sent_count - monitor.outcome_count < _MAX_LAG_RECORDS)

            print_until(lambda: monitor.owns_task)
            sent_count = _send_bursts(settings, bursts, wait_for_worker)
            print_until(lambda: monitor.outcome_count >= sent_count)
        printer.flush()
    click.echo(f"Clustered {monitor.outcome_count:,} records: {printer.format_summary()}.")


@contextmanager
def _run_worker(
    settings: Settings, describe_deployment: _DeploymentSource, monitor: Monitor
) -> Iterator[Future[None]]:
    stop = Event()
    with KafkaBroker(settings) as broker, ThreadPoolExecutor(1) as executor:
        worker = executor.submit(Worker(settings, broker, describe_deployment, monitor).run, stop)
        try:
            yield worker
        finally:
            stop.set()
        worker.result()


class _EventPrinter:
    """Prints the events that are published to `topic` after its construction."""

    def __init__(self, subscriber: Subscriber, topic: str) -> None:
        self._subscriber, self._topic = subscriber, topic
        self._next_offsets = get_end_offsets(subscriber.get_ranges(topic))
        self._type_counts: Counter[str] = Counter()
        subscriber.follow_topic(topic, self._next_offsets)

    def poll(self, timeout_s: float) -> None:
        self._print_events(self._subscriber.poll_topic(self._topic, timeout_s))

    def flush(self) -> None:
        """Print the committed events that `poll` has not returned."""
        ranges = {
            partition: (self._next_offsets[partition], end)
            for partition, (_, end) in self._subscriber.get_ranges(self._topic).items()
        }
        self._print_events(self._subscriber.reader.read_rows(self._topic, ranges))

    def format_summary(self) -> str:
        counts = self._type_counts.items()
        return ", ".join(f"{count} {event_type}" for event_type, count in counts) or "no events"

    def _print_events(self, raw_records: Iterable[RawRecord]) -> None:
        for record in raw_records:
            self._next_offsets[record.partition] = record.offset + 1
            event = orjson.loads(record.value or b"")
            self._type_counts[event["type"]] += 1
            click.secho(format_event(event), fg=_EVENT_COLORS.get(event["type"]))
