"""Options shared by commands, which receive them as one validated `settings` argument."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from shoal.settings.load import load_settings

_FLAGS = {
    "brokers": ("ADDR", "Kafka's bootstrap servers.  [default: 127.0.0.1:9092]"),
    "input": ("TOPIC", "The topic to cluster."),
    "name": ("NAME", "Names the group and prefixes the topics.  [default: shoal]"),
    "from": ("WHERE", "Where a new deployment starts: earliest, latest or a time."),
    "engine": ("NAME", "The clustering method.  [default: auto]"),
    "fields": ("A,B.C", "The fields to cluster on.  [default: chosen from the records]"),
    "ignore": ("X,Y", "Fields to exclude."),
}
KAFKA_FLAGS = ("brokers", "input", "name")
MODEL_FLAGS = ("engine", "fields", "ignore")

type CommandFunction = Callable[..., Any]


def add_settings_options(*flags: str) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds `--config`, `--set` and `flags` to a command."""

    def decorate_command(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def run_command(config: Path | None, assignments: tuple[str, ...], **arguments: Any) -> Any:
            flag_values = {flag: arguments.pop(flag) for flag in flags}
            return command(
                settings=load_settings(config, os.environ, assignments, flag_values), **arguments
            )

        options = [
            *(
                click.option(f"--{flag}", metavar=_FLAGS[flag][0], help=_FLAGS[flag][1])
                for flag in flags
            ),
            click.option("--config", type=Path, metavar="FILE", help="A YAML file of settings."),
            click.option(
                "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any setting."
            ),
        ]
        return functools.reduce(lambda inner, option: option(inner), reversed(options), run_command)

    return decorate_command
