"""`shoal reset`: discard the model, or skip expired input."""

import sys

import click

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, MODEL_FLAGS, add_settings_options
from shoal.errors import ShoalError
from shoal.kafka.admin import Admin
from shoal.kafka.topics import Topics
from shoal.settings.load import Settings

# Lazy, so that `--help` does not wait for numba and FAISS to load.
lazy from shoal.kafka.adapter import KafkaBroker
lazy from shoal.kafka.reader import RangeReader, parse_start_position
lazy from shoal.worker.context import Context
lazy from shoal.worker.reset import Reset, Skip


@click.command()
@click.option("--skip", is_flag=True, help="Keep the model, and skip records that have expired.")
@click.option(
    "--from",
    "start",
    metavar="WHERE",
    help="Where to read from: earliest, latest or a time. With --skip it only moves forward."
    "  [default: the `from` setting; earliest with --skip]",
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@add_settings_options(*KAFKA_FLAGS, *MODEL_FLAGS)
def command(settings: Settings, skip: bool, start: str | None, yes: bool) -> None:
    """Discard the model and restart with these settings. Ids are still never reused.

    Stop the workers first. The command lists what it will discard, and asks for confirmation.
    """
    configure_logs(settings)
    start = start or ("earliest" if skip else settings.start)
    parse_start_position(start)  # rejects an invalid --from before connecting
    admin = Admin(settings)
    deployment = admin.describe_deployment(add_partitions=False)
    if skip or not deployment.partition_counts:  # a reset creates a deleted state topic again
        admin.require_topic(Topics(settings.name).state)
    with KafkaBroker(settings) as broker:
        context = Context(settings, RangeReader(broker), deployment)
        operation_class = Skip if skip else Reset
        if not (effects := operation_class(context, start).describe_effects()):
            click.echo("There is nothing to skip.")
            return
        click.echo("\n  ".join(["This will:", *effects]))
        if not yes and not sys.stdin.isatty():
            raise ShoalError("nothing was changed; pass --yes to confirm")
        if yes or click.confirm("Continue?", abort=True):
            context.deployment = admin.prepare_deployment()
            operation_class(context, start).apply_changes()
    click.echo("Done. Start the workers again.")
