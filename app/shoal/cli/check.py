"""`shoal check`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import click
import numpy as np

from shoal.cli.check_report import check_sample, describe_sample, is_mostly_rejected
from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, MODEL_FLAGS, add_settings_options
from shoal.cli.progress import announce_compilation
from shoal.cli.topics import report_findings
from shoal.decoding.formats import RecordFormat
from shoal.errors import InputError, ShoalError
from shoal.kafka.adapter import KafkaBroker, validate_client_settings
from shoal.kafka.admin import Admin, get_input_topic
from shoal.kafka.admin_access import check_access
from shoal.kafka.admin_plan import Finding
from shoal.kafka.broker import RawRecords
from shoal.kafka.reader import OffsetRanges, RangeReader
from shoal.kafka.subscriber import Subscriber
from shoal.pipeline.dry_run import perform_dry_run
from shoal.settings.load import Settings
from shoal.text import escape_control_characters
from shoal.worker.context import Context
from shoal.worker.processor import create_registry_client
from shoal.worker.validation import check_deployment


@click.command()
@add_settings_options(*KAFKA_FLAGS, "from", *MODEL_FLAGS)
@click.option(
    "--sample",
    "sample_size",
    type=click.IntRange(2, 100_000),
    default=1000,
    show_default=True,
    metavar="N",
    help="The number of records to sample.",
)
def command(settings: Settings, sample_size: int) -> None:
    """Try the settings on a sample of the topic, and check topics, permissions and state.

    It changes nothing, and exits 1 if a check fails.
    """
    configure_logs(settings)
    announce_compilation()
    topic = get_input_topic(settings)
    admin = Admin(settings)
    partition_count = admin.require_topic(topic).partition_count
    click.echo(f"Topic {topic}: {partition_count} partition{'s' * (partition_count > 1)}")
    input_findings = _run_check(lambda: _check_input(settings, topic, sample_size))
    findings = [
        *_run_check(lambda: _check_topics(admin)),
        *_run_check(lambda: check_access(admin)),
        *_run_check(lambda: validate_client_settings(settings)),
    ]
    # Without the group's ACL, for example, reading the state would only time out.
    if not any(finding.is_fatal for finding in findings):
        findings += _run_check(lambda: _check_stored_state(admin))
    report_findings([*input_findings, *findings])
    click.echo("Ready for `shoal run`.")


def _run_check(check: Callable[[], Iterable[Finding] | None]) -> list[Finding]:
    """Convert an error in `check` to a finding, so that the remaining checks still run."""
    try:
        return list(check() or ())
    except ShoalError as error:
        return [Finding(str(error))]


def _check_stored_state(admin: Admin) -> None:
    deployment = admin.describe_deployment(add_partitions=False)
    with KafkaBroker(admin.settings) as broker:
        check_deployment(Context(admin.settings, RangeReader(broker), deployment))


def _check_input(settings: Settings, topic: str, sample_size: int) -> list[Finding]:
    sample = _read_sample(settings, topic, sample_size)
    if not sample:
        return [Finding(f"topic {topic} is empty, so no field was checked", is_fatal=False)]
    registry = create_registry_client(settings)
    values, keys, times = sample.values.tolist(), sample.keys.tolist(), sample.time.tolist()
    result = perform_dry_run(settings.get_pipeline_settings(), values, keys, times, registry)
    selection = "oldest and newest" if settings.start == "earliest" else "newest"
    click.echo(f"Sample: {len(sample):,} of its {selection} records")
    for line in describe_sample(settings, result):
        click.echo(escape_control_characters(line))
    if is_mostly_rejected(result):
        _print_field_names(RecordFormat(settings, registry), values[-1])
    return list(check_sample(result))


def _print_field_names(record_format: RecordFormat, value: bytes | None) -> None:
    with suppress(InputError):  # the rejection reasons report why `value` cannot be parsed
        documents, _ = record_format.extract_documents([value])
        field_names = ", ".join(record_format.parse_fields(documents[0]))
        click.echo(escape_control_characters(f"The newest record has: {field_names[:1000]}"))


def _read_sample(settings: Settings, topic: str, sample_size: int) -> RawRecords:
    """Read the oldest records, from which a worker selects fields, and the newest, for drift."""
    with Subscriber(settings, KafkaBroker(settings)) as subscriber:  # it reads schema id headers
        ranges = subscriber.get_ranges(topic)
        nonempty_count = sum(start < end for start, end in ranges.values())
        quota = -(-sample_size // max(nonempty_count, 1))
        oldest_count = quota // 2 if settings.start == "earliest" else 0
        oldest, newest = {}, {}
        for partition, (start, end) in ranges.items():
            oldest_end = min(start + oldest_count, end)
            oldest[partition] = (start, oldest_end)
            newest[partition] = (max(end - quota + oldest_count, oldest_end), end)
        parts = [_read_by_time(subscriber, topic, part) for part in (oldest, newest)]
    return RawRecords.concatenate(parts)


def _read_by_time(subscriber: Subscriber, topic: str, ranges: OffsetRanges) -> RawRecords:
    records = RawRecords.concatenate(list(subscriber.reader.read_ranges(topic, ranges)))
    return records[np.argsort(records.time, kind="stable")]


def _check_topics(admin: Admin) -> Iterator[Finding]:
    plans = admin.plan_topics()
    missing = [plan for plan in plans if not admin.describe_topic(plan.topic)]
    if missing:
        click.echo(f"To be created: {', '.join(plan.topic for plan in missing)}")
    if not all(map(admin.can_create_topic, missing)):
        yield Finding(
            "this user may not create them; have an administrator run `shoal topics apply`"
        )
    yield from admin.audit_topics(plans)
