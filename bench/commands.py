"""The duration of each `shoal` command, from process start to exit."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson

from bench.options import BenchOptions
from bench.processes import CommandTiming, start_process, time_shoal_command
from bench.streams import encode_json, generate_drifting_blobs
from bench.tables import format_ari, format_table
from bench.throughput import WARM_UP_RECORDS, build_deployment_flags, build_worker_command
from bench.topic import create_temporary_topic
from shoal.evaluation.measures import block_rand
from shoal.numeric.arrays import FloatArray, IntArray

_TIME_COLUMNS = ["seconds", "CPU seconds"]


def benchmark_startup(options: BenchOptions) -> Iterator[str]:
    """Report medians of five runs, which exclude a first run that compiles."""
    rows = [_format_row("`shoal --help`", time_shoal_command("--help", repeat_count=5))]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        rows += [_time_cluster_command(options, path, dims, 10_000, 5) for dims in (2, 34)]
    yield format_table(["Start to exit (adjusted Rand)", *_TIME_COLUMNS], rows)


def benchmark_commands(options: BenchOptions) -> Iterator[str]:
    row_count = options.scale_size(200_000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        rows = [_time_cluster_command(options, path, dims, row_count) for dims in (2, 34)]
        timing = time_shoal_command("evaluate", path, "--label", "label")
        rows.append(_format_row("`shoal evaluate`, the 34-d file", timing))
        with create_temporary_topic(options.brokers) as topic:
            flags = "--brokers", topic.brokers, "--input", topic.input_topic
            timing = time_shoal_command("feed", path, *flags)
        rows.append(_format_row("`shoal feed`, the 34-d file", timing))
    rows += _time_deployment_commands(options, row_count)
    yield format_table(["Command (adjusted Rand)", *_TIME_COLUMNS], rows)


def _format_row(title: str, timing: CommandTiming) -> list[str]:
    return [title, f"{timing.wall_s:.2f}", f"{timing.cpu_s:.2f}"]


def _write_csv(path: Path, points: FloatArray, labels: IntArray) -> None:
    names = [*(f"x{column}" for column in range(points.shape[1])), "label"]
    formats = ["%.6f"] * points.shape[1] + ["%d"]
    table = np.column_stack([points, labels])
    np.savetxt(path, table, formats, ",", header=",".join(names), comments="")


def _time_cluster_command(
    options: BenchOptions, path: Path, dims: int, row_count: int, repeat_count: int = 1
) -> list[str]:
    points, labels = generate_drifting_blobs(options.seed, dims, row_count)
    _write_csv(path, points, labels)
    timing = time_shoal_command("cluster", path, "--ignore", "label", repeat_count=repeat_count)
    cluster_ids = (orjson.loads(line)["cluster"] for line in timing.stdout.splitlines())
    ari = block_rand(labels, np.array([-1 if id_ is None else id_ for id_ in cluster_ids]))
    title = f"`shoal cluster`, {row_count:,} rows of {dims}-d CSV {format_ari(ari)}"
    return _format_row(title, timing)


def _time_deployment_commands(options: BenchOptions, record_count: int) -> Iterator[list[str]]:
    points, _ = generate_drifting_blobs(options.seed, 34, WARM_UP_RECORDS + record_count)
    values = encode_json(points)
    with create_temporary_topic(options.brokers) as topic:
        for title, timed_values, untimed_values in (
            ("start, to the first commit", values[:1], values[1:-1]),
            ("restart from a checkpoint, to the first commit", values[-1:], []),
        ):
            start = time.monotonic()
            with start_process(*build_worker_command(topic)) as worker:
                topic.process_backlog(timed_values, worker)
                timing = CommandTiming(time.monotonic() - start, worker.get_cpu_seconds())
                if untimed_values:
                    topic.process_backlog(untimed_values, worker)
            yield _format_row(f"`shoal run`: {title}", timing)
        timing = time_shoal_command("replay", "--verify", *build_deployment_flags(topic))
        yield _format_row(f"`shoal replay --verify`, {len(values):,} records of 34-d", timing)
        timing = time_shoal_command("history", "--brokers", topic.brokers, "--name", topic.name)
        yield _format_row("`shoal history`", timing)
