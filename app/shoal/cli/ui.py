"""`shoal ui`."""

import signal
import threading

import click

from shoal.cli.logs import configure_logs
from shoal.cli.options import KAFKA_FLAGS, add_settings_options
from shoal.settings.load import Settings
from shoal.web.server import DEFAULT_PORT, serve_page


@click.command("ui")
@add_settings_options(*KAFKA_FLAGS)
@click.option("--model", metavar="NAME", help="Load only this model, to save memory.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. The page has no authentication.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="An additional Host header to accept."
)
def command(
    settings: Settings, model: str | None, host: str, port: int, allow_host: tuple[str, ...]
) -> None:
    """Serve the live page. It waits for a deployment whose worker has not started yet."""
    configure_logs(settings)
    with serve_page(settings, host, port, model=model, allowed_hosts=allow_host) as address:
        stop = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop.set())
        click.echo(f"The page is at {address} (Ctrl-C stops it)")
        stop.wait()
