"""`shoal lineage`."""

import click
import orjson

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, add_settings_options
from shoal.kafka.client import Client
from shoal.queries.report import format_lineage
from shoal.settings.load import Settings


@click.command("lineage")
@click.argument("cluster", metavar="ID", type=click.IntRange(min=0))
@add_settings_options(*KAFKA_FLAGS)
@click.option("--model", metavar="NAME", help="Which model, if there are several.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(settings: Settings, cluster: int, model: str | None, as_json: bool) -> None:
    """Show one cluster's events and its live successors."""
    configure_logs(settings)
    with Client(settings) as client:
        result = client.lineage(cluster, model)
    click.echo(orjson.dumps(result) if as_json else "\n".join(format_lineage(result)))
