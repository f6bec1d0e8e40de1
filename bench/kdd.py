"""All of KDD Cup 99's 10% set through real Kafka and one worker, with default settings."""

from pathlib import Path

import click

from bench.options import DATA_DIRECTORY, DEFAULT_BROKERS
from bench.processes import start_process
from bench.streams import KDD_FILE_NAME
from bench.throughput import build_worker_command
from bench.topic import create_temporary_topic
from shoal.files.reading import read_records

PARTITION_COUNT = 6
MEMORY_LIMIT_MB = 500
_WARM_UP_RECORDS = 1000  # untimed, to exclude the worker's startup


@click.command()
@click.argument("data_directory", type=DATA_DIRECTORY)
@click.option("--brokers", default=DEFAULT_BROKERS, show_default=True)
def main(data_directory: Path, brokers: str) -> None:
    """DATA_DIRECTORY contains kddcup99_10pct.csv.gz."""
    values = [value for block in read_records(data_directory / KDD_FILE_NAME) for value in block]
    with (
        create_temporary_topic(brokers, PARTITION_COUNT) as topic,
        start_process(*build_worker_command(topic)) as worker,
    ):
        topic.process_backlog(values[:_WARM_UP_RECORDS], worker)
        cpu_s, wall_s = topic.process_backlog(values[_WARM_UP_RECORDS:], worker)
        outcome_count = len(topic.read_cluster_ids())  # raises unless each record has exactly one
        peak_mb = worker.get_peak_memory_mb()
    timed_count = len(values) - _WARM_UP_RECORDS
    print(f"{len(values):,} records on {PARTITION_COUNT} partitions, {outcome_count:,} outcomes")
    print(
        f"{timed_count / wall_s:,.0f} records per second, {timed_count / cpu_s:,.0f} per CPU second"
    )
    print(f"peak worker memory: {peak_mb:.0f} MB")
    if peak_mb >= MEMORY_LIMIT_MB:
        raise click.ClickException(f"peak worker memory exceeds the limit of {MEMORY_LIMIT_MB} MB")


if __name__ == "__main__":
    main()
