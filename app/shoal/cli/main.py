"""The entry point. A command's module is imported only when it runs, to keep `--help` fast."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from shoal.errors import ShoalError

COMMANDS = {
    "demo": "Watch the real worker cluster an evolving stream.",
    "run": "Cluster a topic: the worker.",
    "cluster": "Cluster a file, with no broker.",
    "check": "Try the settings on a sample of the topic, changing nothing.",
    "topics": "Create or verify Shoal's topics.",
    "feed": "Write a file's records to the input topic.",
    "watch": "Follow the events.",
    "history": "Show the clusters at a time, or what changed.",
    "lineage": "Show one cluster's events and its live successors.",
    "ui": "Serve the live page.",
    "replay": "Reprocess a time range of the input, offline.",
    "fixture": "Update the expected output of test fixtures.",
    "reset": "Discard the model, or skip expired input.",
    "evaluate": "Measure quality against known labels.",
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Importing numba and decoding batches allocate many objects but no cyclic garbage. At the
        # default threshold, garbage collection takes a quarter of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        command: click.Command = import_module(f"shoal.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ShoalError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shoal")
def main() -> None:
    """Shoal clusters a Kafka topic as it flows."""
