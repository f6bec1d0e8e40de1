"""`python -m bench`: measure the speed and quality of Shoal and its peers, as Markdown tables."""

import os
import pkgutil
import platform
import secrets
import time
from pathlib import Path
from typing import Any

import click

from bench.options import DATA_DIRECTORY, BenchOptions
from shoal.engines import ENGINES

# Imported on demand, so that a benchmark needs only its own dependencies.
BENCHMARKS = {
    "engines": "bench.library:benchmark_engines",
    "window": "bench.scaling:benchmark_window",
    "worker": "bench.throughput:benchmark_worker",
    "latency": "bench.latency:benchmark_latency",
    "startup": "bench.commands:benchmark_startup",
    "peers": "bench.library:benchmark_peers",
    "shapes": "bench.scaling:benchmark_shapes",
    "formats": "bench.throughput:benchmark_formats",
    "commands": "bench.commands:benchmark_commands",
    "quality": "bench.quality:benchmark_quality",
}
GROUPS = {"targets": list(BENCHMARKS)[:5], "all": list(BENCHMARKS)}


@click.command()
@click.argument("benchmarks", nargs=-1, type=click.Choice([*BENCHMARKS, *GROUPS]))
@click.option("--quick", is_flag=True, help="Use a fifth of the records.")
@click.option("--seed", type=int, help="The seed of the generated streams.  [default: random]")
@click.option(
    "--data",
    "data_directory",
    type=DATA_DIRECTORY,
    help="A directory with kddcup99_10pct.csv.gz or, for `quality`, peers.tsv and its streams.",
)
@click.option("--brokers", default=BenchOptions.brokers, show_default=True, help="Kafka address.")
@click.option("--engine", "engines", multiple=True, type=click.Choice(list(ENGINES)))
@click.option(
    "--fastest",
    "fastest_engine",
    default=BenchOptions.fastest_engine,
    show_default=True,
    help="The engine to measure beside the default engine.",
)
@click.option("--dims", multiple=True, type=click.Choice([2, 34, 384]), help="Only these streams.")
@click.option("--stream", "streams", multiple=True, help="`quality`: only this stream or family.")
def main(benchmarks: tuple[str, ...], seed: int | None, **option_values: Any) -> None:
    """Run BENCHMARKS, or all of them. `targets` runs those that have a speed target."""
    overrides = {name: value for name, value in option_values.items() if value}
    options = BenchOptions(secrets.randbelow(10**6) if seed is None else seed, **overrides)
    mode = ", quick" if options.quick else ""
    print(f"Seed {options.seed}{mode}; {_describe_hardware()}.\n", flush=True)
    for name in [name for group in benchmarks or ["all"] for name in GROUPS.get(group, [group])]:
        start = time.monotonic()
        for table in pkgutil.resolve_name(BENCHMARKS[name])(options):
            print(table, end="\n\n", flush=True)
        click.echo(f"({name} took {time.monotonic() - start:.0f} s)\n", err=True)


def _describe_hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{os.process_cpu_count()} cores of {next(names, platform.machine())}, "
        f"load {os.getloadavg()[0]:.1f}; Python {platform.python_version()}"
    )


if __name__ == "__main__":
    main()
