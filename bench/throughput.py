"""The worker's throughput on a Kafka backlog, compared with a bare loop and Quix Streams."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import click

from bench.avro import encode_avro, serve_registry
from bench.options import CACHE_DIRECTORY, DEFAULT_ENGINE, BenchOptions
from bench.processes import SHOAL_COMMAND, run_command, start_process
from bench.streams import encode_json, generate_drifting_blobs
from bench.tables import format_ari, format_rate, format_table
from bench.topic import BenchTopic, create_temporary_topic
from shoal.evaluation.measures import block_rand
from shoal.numeric.arrays import FloatArray, IntArray

WARM_UP_RECORDS = 12_000  # untimed, to exclude startup and compilation
_RECORD_COUNT_BY_DIMS = {2: 300_000, 34: 200_000, 384: 40_000}
_QUIX_REQUIREMENT = "quixstreams==3.28.2"
_QUIX_PYTHON = "python3.14"  # its dependency rocksdict has no build for 3.15

type CommandBuilder = Callable[[BenchTopic], Sequence[object]]


@dataclass(frozen=True)
class Measurement:
    cpu_us: float  # per record
    rate: float  # records per wall-clock second
    peak_memory_mb: float
    ari: float  # adjusted Rand index

    def format_cost(self) -> str:
        return f"{self.cpu_us:.2f} {format_ari(self.ari)}"


def build_worker_command(topic: BenchTopic, flags: Sequence[str] = ()) -> Sequence[object]:
    return *SHOAL_COMMAND, "run", *build_deployment_flags(topic), *flags


def build_deployment_flags(topic: BenchTopic) -> tuple[str, ...]:
    return "--brokers", topic.brokers, "--input", topic.input_topic, "--name", topic.name


def benchmark_worker(options: BenchOptions) -> Iterator[str]:
    engines, columns = (DEFAULT_ENGINE, options.fastest_engine), []
    for dims in options.dims:
        points, labels = _generate_stream(options, dims)
        values = encode_json(points)
        builders: list[CommandBuilder] = [
            _build_bare_loop_command,
            partial(_build_quix_command, python=_install_quix(), stream_name=f"{dims}-d"),
            *(partial(build_worker_command, flags=("--engine", engine)) for engine in engines),
        ]
        bare, quix, default, fastest = (
            _measure_process(options, builder, values, labels) for builder in builders
        )
        costs = (measurement.format_cost() for measurement in (quix, default, fastest))
        ratios = f"{quix.cpu_us / default.cpu_us:.1f}x", f"{bare.cpu_us / fastest.cpu_us:.0%}"
        usage = format_rate(default.rate), f"{default.peak_memory_mb:.0f} MB"
        columns.append([f"{bare.cpu_us:.2f}", *costs, *ratios, *usage])
    row_titles = [
        *("bare transactional loop", "Quix Streams with river", *engines),
        f"{DEFAULT_ENGINE}: times as fast as Quix",
        f"{options.fastest_engine}: share of the bare loop's rate",
        f"{DEFAULT_ENGINE}: records a second, by the wall clock",
        f"{DEFAULT_ENGINE}: peak memory",
    ]
    header = ["Worker: CPU µs a record (adjusted Rand)", *(f"{dims}-d" for dims in options.dims)]
    yield format_table(header, zip(row_titles, *columns, strict=True))


def benchmark_formats(options: BenchOptions) -> Iterator[str]:
    rows: dict[str, list[str]] = {}
    with serve_registry() as url:
        avro_flags = "--set", "format=avro", "--set", f"schema_registry.url={url}"
        build_avro_command = partial(build_worker_command, flags=avro_flags)
        for dims in options.dims:
            points, labels = _generate_stream(options, dims)
            vectors, avro_values = encode_json(points), encode_avro(points)
            named_values = encode_json(points, named_fields=True)
            cases: dict[str, tuple[CommandBuilder, list[bytes], int]] = {
                "bare loop, JSON vector, 24 partitions": (_build_bare_loop_command, vectors, 24),
                "JSON vector, 1 partition": (build_worker_command, vectors, 1),
                "JSON vector, 24 partitions": (build_worker_command, vectors, 24),
                "JSON named fields, 1 partition": (build_worker_command, named_values, 1),
                "Avro vector, 1 partition": (build_avro_command, avro_values, 1),
                "Avro vector, 24 partitions": (build_avro_command, avro_values, 24),
            }
            for title, (builder, values, partition_count) in cases.items():
                result = _measure_process(options, builder, values, labels, partition_count)
                is_bare_loop = builder is _build_bare_loop_command
                cell = f"{result.cpu_us:.2f}" if is_bare_loop else result.format_cost()
                rows.setdefault(title, [title]).append(cell)
    title = f"Input, with {DEFAULT_ENGINE}: CPU µs a record (adjusted Rand)"
    yield format_table([title, *(f"{dims}-d" for dims in options.dims)], rows.values())


def _build_bare_loop_command(topic: BenchTopic) -> Sequence[object]:
    return sys.executable, "-m", "bench.bare_loop", topic.brokers, topic.name


def _build_quix_command(topic: BenchTopic, python: Path, stream_name: str) -> Sequence[object]:
    return python, "-m", "bench.quix_peer", topic.brokers, topic.name, stream_name


def _install_quix() -> Path:
    """Install Quix Streams in a cached virtual environment, and return its interpreter."""
    requirements = (_QUIX_REQUIREMENT, f"river=={version('river')}")
    directory = CACHE_DIRECTORY / "-".join(requirements).replace("==", "-")
    python = directory / "bin" / "python"
    if not (directory / "ready").exists():
        if not shutil.which(_QUIX_PYTHON):
            raise click.ClickException(f"Quix Streams needs {_QUIX_PYTHON} on the PATH")
        run_command(_QUIX_PYTHON, "-m", "venv", directory)
        run_command(python, "-m", "pip", "install", *requirements)
        (directory / "ready").touch()
    return python


def _measure_process(
    options: BenchOptions,
    build_command: CommandBuilder,
    values: Sequence[bytes],
    labels: IntArray,
    partition_count: int = 1,
) -> Measurement:
    timed_count = len(values) - WARM_UP_RECORDS
    with (
        create_temporary_topic(options.brokers, partition_count) as topic,
        start_process(*build_command(topic)) as process,
    ):
        topic.process_backlog(values[:WARM_UP_RECORDS], process)
        cpu_s, wall_s = topic.process_backlog(values[WARM_UP_RECORDS:], process)
        ari = block_rand(labels, topic.read_cluster_ids(), skip=WARM_UP_RECORDS)
        peak_memory_mb = process.get_peak_memory_mb()
    return Measurement(cpu_s / timed_count * 1e6, timed_count / wall_s, peak_memory_mb, ari)


def _generate_stream(options: BenchOptions, dims: int) -> tuple[FloatArray, IntArray]:
    record_count = WARM_UP_RECORDS + options.scale_size(_RECORD_COUNT_BY_DIMS[dims])
    return generate_drifting_blobs(options.seed, dims, record_count)
