"""`shoal fixture`: maintain the files that `shoal replay --export` writes."""

from pathlib import Path

import click

from shoal.cli.options import add_settings_options
from shoal.cli.progress import announce_compilation
from shoal.errors import ShoalError
from shoal.settings.load import Settings

# Lazy, so that `--help` does not wait for numba and FAISS to load.
lazy from shoal.testing import load_fixture
lazy from shoal.worker.processor import create_registry_client


@click.group()
def command() -> None:
    """Maintain the test fixtures that `shoal replay --export` writes."""


@command.command("update")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@add_settings_options()
def update_fixtures(settings: Settings, paths: tuple[Path, ...]) -> None:
    """Rewrite each fixture's expected output with that of the installed algorithm version.

    A fixture keeps its own settings, initial state and records. Of the settings given here, only
    those of the Schema Registry are used.
    """
    announce_compilation()
    registry = create_registry_client(settings)
    for path in paths:
        try:
            fixture = load_fixture(path)
            old_expected, old_version = fixture.expected, fixture.algorithm_version
            fixture.update_expected(registry)
        except ShoalError as error:
            raise ShoalError(f"cannot update {path}: {error}") from error
        if (fixture.expected, fixture.algorithm_version) == (old_expected, old_version):
            click.echo(f"{path} is up to date.")
            continue
        fixture.save(path)
        click.echo(
            f"Updated {path} from algorithm version {old_version} to {fixture.algorithm_version};"
            f" it had {len(old_expected.events):,} events, and has"
            f" {len(fixture.expected.events):,}."
        )
