"""`python -m bench.papers DATA_DIRECTORY`: rerun the papers' experiments, and print Markdown."""

from importlib import import_module
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from bench.options import DATA_DIRECTORY

MODULES = ("shapes", "streams", "intrusions", "increments", "gcstream", "aclustream")


@click.command()
@click.argument("data_directory", type=DATA_DIRECTORY)
@click.option("--only", multiple=True, type=click.Choice(MODULES), help="Run only these.")
@click.option(
    "--records",
    "record_count",
    default=50_000,
    show_default=True,
    type=click.IntRange(5_000),
    help="The number of rows to read from the start of each large data set.",
)
def main(data_directory: Path, only: tuple[str, ...], record_count: int) -> None:
    """DATA_DIRECTORY contains the public data sets that docs/papers.md lists."""
    for name in only or MODULES:
        module = import_module(f"{__package__}.{name}")
        with threadpool_limits(1):
            for table in module.run_experiments(data_directory, record_count):
                print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
