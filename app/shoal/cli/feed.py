"""`shoal feed`."""

from collections.abc import Callable, Iterator
from pathlib import Path

import click

from shoal.cli.file_options import add_read_options
from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, CommandFunction, add_settings_options
from shoal.cli.progress import print_status, show_progress_bar
from shoal.cli.topics import partitions_option
from shoal.decoding.values import get_field, parse_document, to_label
from shoal.errors import InputError, SettingsError
from shoal.files.multi_pass import MultiPassReader
from shoal.files.source import ReadOptions
from shoal.kafka.admin import Admin, get_input_topic
from shoal.kafka.producer import TopicProducer, limit_rate
from shoal.settings.load import Settings


def _parse_rate(text: str) -> float:
    if not 0.001 <= (rate := float(text)) <= 1e9:
        raise ValueError("give from 0.001 to 1e9 records a second")
    return rate


def create_rate_option(default: float | None) -> Callable[[CommandFunction], CommandFunction]:
    return click.option(
        "--rate",
        type=_parse_rate,
        default=default,
        show_default=True,
        metavar="N",
        help="Send at most N records a second.",
    )


@click.command()
@add_settings_options(*KAFKA_FLAGS)
@click.option("--key", metavar="FIELD", help="Make this field each record's Kafka key.")
@create_rate_option(None)
@partitions_option
@add_read_options
def command(
    settings: Settings,
    file: Path,
    read_options: ReadOptions,
    key: str | None,
    rate: float | None,
    partitions: int | None,
) -> None:
    """Write each row of FILE (`-` for stdin) to the input topic, as a JSON record.

    It reads CSV, TSV, JSON Lines, GeoJSON, Zeek logs, Parquet and .npy, gzipped or not.
    """
    configure_logs(settings)
    topic = get_input_topic(settings)
    if settings.format != "json":
        raise SettingsError(f"feed writes JSON, which a worker of format {settings.format} rejects")
    admin = Admin(settings)
    if partitions:
        admin.create_input_topic(partitions)
    admin.require_topic(topic)
    keyless_count = 0
    with show_progress_bar("Feeding") as on_progress, TopicProducer(settings, topic) as producer:
        reader = MultiPassReader(file, read_options, print_status, on_progress)
        for values in limit_rate(_read_in_time_order(reader, settings), rate):
            keys = [_extract_key(value, key) for value in values] if key else []
            if keys and not producer.sent_count and not any(keys):
                raise InputError(f"the first rows have no field {key}; check --key")
            keyless_count += keys.count(None)
            producer.send_records(values, keys)
            if producer.has_failed:
                break
    suffix = f", {keyless_count:,} of them with no key" if keyless_count else ""
    print_status(f"Put {producer.sent_count:,} records on {topic}{suffix}.")


def _read_in_time_order(reader: MultiPassReader, settings: Settings) -> Iterator[list[bytes]]:
    time_format = reader.resolve_settings(settings).time_format
    if time_format != settings.time_format:
        raise SettingsError(
            f"a worker cannot infer that; set time_format={time_format} for feed and the worker"
        )
    return (block.values for block in reader())


def _extract_key(value: bytes, field: str) -> bytes | None:
    """Return the key of a row, or None. An invalid row is still sent, for the worker to reject."""
    try:
        text = to_label(field, get_field(parse_document(value), field))
    except InputError:
        return None
    return text.encode() if text else None
