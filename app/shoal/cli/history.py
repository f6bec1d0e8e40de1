"""`shoal history`."""

from collections.abc import Callable, Iterator
from typing import Any

import click
import orjson

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, add_settings_options
from shoal.kafka.client import Client
from shoal.queries import report
from shoal.queries.history import History, QueryResult
from shoal.queries.macro import METHODS
from shoal.settings.load import Settings

_QUERY_FLAGS = ("list", "since", "horizon", "macro")


@click.command("history")
@add_settings_options(*KAFKA_FLAGS)
@click.option("--model", metavar="NAME", help="Which model, if there are several.")
@click.option("--list", is_flag=True, help="List the snapshots.")
@click.option("--at", metavar="TIME", help="The time to show, or the end of the range.")
@click.option("--since", metavar="TIME", help="What has changed since then.")
@click.option("--horizon", metavar="LENGTH", help="Only the records of a period, such as 1h.")
@click.option("--macro", type=click.Choice(METHODS), help="Recluster a snapshot's summaries.")
@click.option(
    "-k",
    "--clusters",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="How many clusters --macro makes.  [default: as many as are live]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(settings: Settings, model: str | None, as_json: bool, **options: Any) -> None:
    """Show the clusters now or at a time, or what changed.

    A TIME is ISO (2027-01-02T15:04Z), epoch, or how long before the newest snapshot (10m).
    """
    query_flags = [f"--{name}" for name in _QUERY_FLAGS if options[name] not in (None, False)]
    if len(query_flags) > 1 or (options["list"] and options["at"]):
        raise click.UsageError(f"give only one of {' and '.join([*query_flags, '--at'][:2])}")
    if options["clusters"] and options["macro"] in (None, "dbscan"):
        raise click.UsageError(
            "-k goes with --macro, and dbscan determines the cluster count itself"
        )
    configure_logs(settings)
    with Client(settings) as client:
        result, format_result = _run_query(client.history(model), options)
    click.echo(orjson.dumps(result) if as_json else "\n".join(format_result(result)))


def _run_query(
    history: History, options: dict[str, Any]
) -> tuple[QueryResult, Callable[[QueryResult], Iterator[str]]]:
    at = options["at"]
    if options["list"]:
        return history.listing(), report.format_listing
    if options["since"] is not None:
        return history.since(options["since"], at), report.format_changes
    if options["horizon"] is not None:
        return history.horizon(options["horizon"], at), report.format_horizon
    if options["macro"]:
        return history.macro(
            options["macro"], options["clusters"], at
        ), report.format_macro_clusters
    return history.at(at), report.format_clusters
