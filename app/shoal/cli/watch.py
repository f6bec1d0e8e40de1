"""`shoal watch`."""

from contextlib import suppress

import click
import orjson

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, add_settings_options
from shoal.kafka.client import Client, StartPosition
from shoal.queries.formatting import format_event
from shoal.settings.load import Settings


@click.command("watch")
@add_settings_options(*KAFKA_FLAGS)
@click.option("--model", metavar="NAME", help="Only this model's events.")
@click.option(
    "--from",
    "start",
    type=click.Choice(["earliest", "latest"]),
    default="earliest",
    show_default=True,
    help="Begin with the first event, or with the next.",
)
@click.option("--follow/--no-follow", default=True, help="Wait for more, or stop at the end.")
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
def command(
    settings: Settings, model: str | None, start: StartPosition, follow: bool, as_json: bool
) -> None:
    """Follow the events."""
    configure_logs(settings)
    with Client(settings) as client, suppress(KeyboardInterrupt):
        for event in client.events(model, start=start, follow=follow):
            click.echo(orjson.dumps(event) if as_json else format_event(event))
