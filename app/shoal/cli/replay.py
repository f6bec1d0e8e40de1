"""`shoal replay`: reprocess a time range of the input, offline."""

import sys
from contextlib import closing
from pathlib import Path

import click

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, MODEL_FLAGS, add_settings_options
from shoal.cli.progress import announce_compilation, print_status
from shoal.errors import SettingsError
from shoal.kafka.admin import Admin
from shoal.settings.load import Settings, validate_settings

# Lazy, so that `--help` does not wait for numba and FAISS to load.
lazy from shoal.kafka.adapter import KafkaBroker
lazy from shoal.kafka.broker import OffsetBound
lazy from shoal.kafka.reader import RangeReader
lazy from shoal.replay.runner import (
    TimeRange,
    merge_recorded_settings,
    read_recorded_progress,
    run_replay,
)
lazy from shoal.replay.sinks import FixtureSink, JsonLinesSink, TopicSink
lazy from shoal.replay.verify import verify_replay
lazy from shoal.worker.context import Context

_OUTPUT_KINDS = ("assignments", "events", "rejected")


@click.command()
@click.option("--from", "since", metavar="TIME", help="By Kafka's timestamps.  [default: earliest]")
@click.option("--until", metavar="TIME", help="Stop before this time.  [default: latest]")
@click.option(
    "--verify", is_flag=True, help="Compare with the published output; exit 1 on a mismatch."
)
@click.option("--to", metavar="NAME", help="Write to NAME.assignments, NAME.events and so on.")
@click.option("--export", type=Path, metavar="FILE", help="Write a fixture for shoal.testing.")
@click.option(
    "--omit-earlier-text",
    is_flag=True,
    help="With --export, leave out the text copied from records before --from.",
)
@click.option("--only", type=click.Choice(_OUTPUT_KINDS), multiple=True, help="Print only these.")
@add_settings_options(*KAFKA_FLAGS, *MODEL_FLAGS)
def command(
    settings: Settings,
    since: str | None,
    until: str | None,
    verify: bool,
    to: str | None,
    export: Path | None,
    omit_earlier_text: bool,
    only: tuple[str, ...],
) -> None:
    """Print what the workers published, by reprocessing the input in the recorded order.

    It uses the deployment's recorded settings; override them to see the output under others.
    """
    if sum(map(bool, (verify, to, export, only))) > 1:
        raise SettingsError("give only one of --verify, --to, --export and --only")
    if omit_earlier_text and not export:
        raise SettingsError("--omit-earlier-text needs --export")
    configure_logs(settings)
    announce_compilation()
    time_range = TimeRange.from_options(since, until)
    deployment = Admin(settings).describe_deployment(add_partitions=False)
    with KafkaBroker(settings) as broker:
        progress = read_recorded_progress(Context(settings, RangeReader(broker), deployment), 0)
    settings = merge_recorded_settings(settings, progress)
    if settings.members:  # its topic is described only when it is used
        deployment = Admin(settings).describe_deployment(add_partitions=False)
    with KafkaBroker(settings) as broker:  # a new one, as it depends on the recorded `format`
        context = Context(settings, RangeReader(broker), deployment)
        if verify:
            _verify_output(context, time_range)
        elif to:
            _publish_output(context, time_range, to)
        elif export:
            _export_fixture(context, time_range, export, omit_earlier_text)
        else:
            run_replay(context, time_range, JsonLinesSink(sys.stdout.buffer, only or _OUTPUT_KINDS))


def _verify_output(context: Context, time_range: TimeRange) -> None:
    result = verify_replay(context, time_range)
    click.echo(
        f"The replay matches what was published: {result.record_count:,} records and"
        f" {result.event_count:,} events, in {result.transaction_count:,} transactions."
    )
    if result.skipped_count:
        click.echo(f"{result.describe_skipped()}.")


def _publish_output(context: Context, time_range: TimeRange, name: str) -> None:
    values = context.settings.model_dump(by_alias=True) | {"name": name}
    settings = validate_settings(Settings, values)
    admin = Admin(settings)
    target = Context(settings, context.reader, admin.describe_deployment(add_partitions=False))
    if name == context.settings.name or _has_records(target):
        raise SettingsError(f"the topics of {name} are in use; give --to a new name")
    target.deployment = admin.prepare_deployment()
    with closing(TopicSink(target)) as sink:
        run_replay(context, time_range, sink)
    print_status(
        f"Written to {name}.assignments, {name}.events, {name}.snapshots and {name}.rejected."
    )


def _has_records(context: Context) -> bool:
    """Return whether any output or state partition of the deployment was ever written."""
    tasks = range(context.get_partition_count(context.topics.state))
    partition_ids = [*context.list_output_partitions(), *map(context.get_state_partition, tasks)]
    return any(context.reader.broker.get_offsets(partition_ids, OffsetBound.END))


def _export_fixture(
    context: Context, time_range: TimeRange, path: Path, omit_earlier_text: bool
) -> None:
    sink = FixtureSink(context)
    run_replay(context, time_range, sink)
    if omit_earlier_text:
        sink.fixture.omit_earlier_text(context.registry)
    sink.fixture.save(path)
    expected = sink.fixture.expected
    record_count = len(expected.assignments) + len(expected.rejections)
    print_status(f"Wrote {record_count:,} records to {path}.")
