"""A long run through real Kafka, which checks that memory, checkpoint size and rate level off.

The stream is the demo's, repeated, so clusters keep being born and dying. One record in a hundred
is invalid. Each tenth of the run is sent as ten backlogs, and is reported as their median.
"""

from collections.abc import Iterator
from itertools import cycle, islice
from statistics import median
from typing import NamedTuple

import click
import orjson

from bench.options import DEFAULT_BROKERS
from bench.processes import ChildProcess, start_process
from bench.tables import format_table
from bench.throughput import build_worker_command
from bench.topic import BenchTopic, create_temporary_topic
from shoal.testing import scripted_stream
from tests.support.broker.cluster import find_free_ports
from tests.support.worker_process import fetch_metrics

PARTITION_COUNT = 6
TOLERANCE = 0.1
_INVALID_INTERVAL = 100
_INVALID = (b"not json", b'{"x":1}', b'{"x":"high","y":2}', b'{"x":1e39,"y":0}', b"", b"\xff\xfe")


class Usage(NamedTuple):
    anonymous_memory_mb: float
    checkpoint_kb: float
    records_per_cpu_s: float
    records_per_s: float  # not checked, because other load on the machine affects it


def _generate_values() -> Iterator[bytes]:
    invalid_values = cycle(_INVALID)
    for row, record in enumerate(scripted_stream(), 1):
        yield orjson.dumps(record) if row % _INVALID_INTERVAL else next(invalid_values)


def _measure_backlog(
    topic: BenchTopic, worker: ChildProcess, metrics_port: int, values: list[bytes]
) -> Usage:
    cpu_s, wall_s = topic.process_backlog(values, worker)
    checkpoint_kb = fetch_metrics(metrics_port)["shoal_checkpoint_bytes"] / 1e3
    memory_mb = worker.get_anonymous_memory_mb()
    return Usage(memory_mb, checkpoint_kb, len(values) / cpu_s, len(values) / wall_s)


def check_usage(baseline: Usage, final: Usage) -> None:
    """Raise if memory grew, or checkpoint size or CPU rate changed, by more than `TOLERANCE`."""
    change = Usage(*(new / old - 1 for old, new in zip(baseline, final, strict=True)))
    changes = ", ".join(f"{name} {value:+.1%}" for name, value in change._asdict().items())
    print(f"last tenth against second: {changes}")
    if change.anonymous_memory_mb > TOLERANCE:
        raise click.ClickException(f"anonymous memory grew by more than {TOLERANCE:.0%}")
    if max(abs(change.checkpoint_kb), abs(change.records_per_cpu_s)) > TOLERANCE:
        raise click.ClickException(f"checkpoint size or rate changed by more than {TOLERANCE:.0%}")


@click.command(help=__doc__)
@click.option(
    "--records",
    "record_count",
    type=click.IntRange(1_000_000),
    default=20_000_000,
    show_default=True,
)
@click.option("--brokers", default=DEFAULT_BROKERS, show_default=True)
def main(record_count: int, brokers: str) -> None:
    (port,), values, tenths = find_free_ports(1), _generate_values(), []
    flags = "--set", f"metrics={port}", "--set", "checkpoint_every=1s"
    with (
        create_temporary_topic(brokers, PARTITION_COUNT) as topic,
        start_process(*build_worker_command(topic, flags)) as worker,
    ):
        for tenth in range(1, 11):
            backlogs = (list(islice(values, record_count // 100)) for _ in range(10))
            usages = [_measure_backlog(topic, worker, port, backlog) for backlog in backlogs]
            tenths.append(Usage(*map(median, zip(*usages, strict=True))))
            click.echo(f"{tenth}/10 {tenths[-1]}", err=True)
        sent_count = topic.sent_count
        metrics = fetch_metrics(port, until=lambda m: m["shoal_records_total"] >= sent_count)
    rows = ([tenth, *(f"{value:,.0f}" for value in usage)] for tenth, usage in enumerate(tenths, 1))
    print(format_table(["tenth", *Usage._fields], rows))
    counts = int(metrics["shoal_records_total"]), int(metrics["shoal_rejections_total"])
    print(f"\n{sent_count:,} records gave {counts[0]:,} outcomes, {counts[1]:,} of them rejections")
    if counts != (expected := (sent_count, sent_count // _INVALID_INTERVAL)):
        raise click.ClickException(f"expected (outcomes, rejections) {expected}, got {counts}")
    check_usage(baseline=tenths[1], final=tenths[-1])


if __name__ == "__main__":
    main()
