"""`python -m bench.engine_comparison DATA_DIRECTORY`: the table in docs/engines.md."""

from pathlib import Path

import click

from bench.learners import LabeledStream, time_shoal
from bench.options import DATA_DIRECTORY
from bench.papers.common import load_dataset
from bench.streams import generate_drifting_blobs
from bench.tables import format_rate, format_table
from shoal.engines import ENGINES

PUBLIC_DATASETS = {
    "Chameleon t4.8k": "chameleon_t4_8k",
    "Chameleon t7.10k": "chameleon_t7_10k",
    "KDD": "kddcup99_10pct",
}


@click.command()
@click.argument("data_directory", type=DATA_DIRECTORY)
@click.option(
    "--records", "record_count", default=30_000, show_default=True, help="Per generated stream."
)
@click.option("--seed", default=0, show_default=True)
def main(data_directory: Path, record_count: int, seed: int) -> None:
    """Run every engine at its defaults. DATA_DIRECTORY has the data sets of docs/papers.md."""
    streams = [
        LabeledStream(f"Blobs, {dims}-d", *generate_drifting_blobs(seed, dims, record_count))
        for dims in (2, 34, 384)
    ]
    streams += [
        LabeledStream(title, *load_dataset(data_directory, name, 100_000))
        for title, name in PUBLIC_DATASETS.items()
    ]
    rows = []
    for engine in ENGINES:
        timings = (time_shoal(stream, engine=engine) for stream in streams)
        rows.append([f"`{engine}`", *(f"{t.ari:.2f}, {format_rate(t.rate)}" for t in timings)])
    print(format_table(["Engine", *(stream.name for stream in streams)], rows))


if __name__ == "__main__":
    main()
