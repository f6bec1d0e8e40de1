"""Cost per record as a function of window, dimensions, clusters, batch size and model count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.learners import LabeledStream, Timing, time_learner, time_shoal
from bench.options import DEFAULT_ENGINE, BenchOptions
from bench.streams import encode_json, generate_drifting_blobs
from bench.tables import format_ari, format_table
from shoal.decoding.batch import Batch
from shoal.numeric.arrays import IntArray
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings
from shoal.timestamps import NO_TIME

_WINDOW_SIZES = (4_000, 40_000, 400_000)
_MAX_STREAM_VALUES = 100_000_000  # records times dimensions
_MULTI_MODEL_BATCH_SIZE = 5000


def benchmark_window(options: BenchOptions) -> Iterator[str]:
    """Fill each window untimed, then time at least one full window of records."""
    window_sizes = _WINDOW_SIZES[:2] if options.quick else _WINDOW_SIZES
    rows = []
    for dims in options.dims:
        row, previous = [f"{dims}-d"], None
        for size in window_sizes:
            count = size + max(size, options.scale_size(100_000))
            if count * dims > _MAX_STREAM_VALUES:
                row.append("not run")
                continue
            stream = _generate_stream(options, dims, count)
            timing = time_shoal(stream, untimed_count=size, window=size)
            ratio = f", {previous.rate / timing.rate:.1f}x" if previous else ""
            row.append(_format_cost(timing) + ratio)
            previous = timing
        rows.append(row)
    title = "Window: CPU µs a record (adjusted Rand), times the last"
    yield format_table([title, *(f"{size:,}" for size in window_sizes)], rows)


def benchmark_shapes(options: BenchOptions) -> Iterator[str]:
    engines = (DEFAULT_ENGINE, options.fastest_engine)
    rows = [
        [title, *(_format_cost(time_shoal(stream, engine=e, **arguments)) for e in engines)]
        for title, stream, arguments in _generate_cases(options)
    ]
    for model_count in (1, 1000):
        costs = (_format_cost(_time_models(options, engine, model_count)) for engine in engines)
        rows.append([f"models: {model_count:,}, from JSON to JSON (2-d)", *costs])
    yield format_table(["Shape: CPU µs a record (adjusted Rand)", *engines], rows)


def _generate_cases(options: BenchOptions) -> Iterator[tuple[str, LabeledStream, dict[str, Any]]]:
    """Yield (title, stream, keyword arguments of `time_shoal`)."""
    count = options.scale_size(100_000)
    for dims in (2, 34, 384, 1536):
        stream = _generate_stream(options, dims, count if dims < 1000 else count // 2)
        yield f"dimensions: {dims:,}", stream, {}
    for cluster_count, window in ((10, 8192), (100, 8192), (1000, 8192), (1000, 80_000)):
        stream = _generate_stream(options, 34, window + count, cluster_count)
        title = f"clusters: {cluster_count:,}, window {window:,} (34-d)"
        yield title, stream, {"window": window, "untimed_count": window}
    for size in (1, 10, 100, 1000, 5000):
        yield f"batch: {size:,} (2-d)", _generate_stream(options, 2, count), {"batch_size": size}


def _generate_stream(
    options: BenchOptions, dims: int, record_count: int, cluster_count: int = 10
) -> LabeledStream:
    points, labels = generate_drifting_blobs(options.seed, dims, record_count, cluster_count)
    return LabeledStream(f"{dims}-d", points, labels)


def _format_cost(timing: Timing) -> str:
    return f"{1e6 / timing.rate:.2f} {format_ari(timing.ari)}"


def _time_models(options: BenchOptions, engine: str, model_count: int) -> Timing:
    """Time `model_count` keys that each get the same three blobs; score the first key's labels.

    The keys are interleaved round-robin, which is the most expensive order.
    """
    record_count = options.scale_size(1_000_000 if model_count > 1 else 200_000)
    points, labels = generate_drifting_blobs(options.seed, 2, record_count // model_count, 3)
    values, keys = encode_json(points), [b"%d" % key for key in range(model_count)]
    settings = PipelineSettings(engine=engine, model_by="key")
    pipeline = Pipeline(settings)

    def build_batch(start: int) -> Batch:
        rows = np.arange(start, min(start + _MULTI_MODEL_BATCH_SIZE, record_count))
        return Batch.from_values(
            [values[row] for row in rows // model_count],
            np.full(len(rows), NO_TIME),
            keys=[keys[row] for row in rows % model_count],
            first_offset=start,
        )

    def learn_batch(batch: Batch) -> IntArray:
        cluster_ids: IntArray = pipeline.process_batch(batch).cluster
        return cluster_ids[batch.offset % model_count == 0]

    Pipeline(settings).process_batch(build_batch(0))  # compiles before the measurement
    batches = map(build_batch, range(0, record_count, _MULTI_MODEL_BATCH_SIZE))
    timing = time_learner(learn_batch, batches, labels)
    return Timing(timing.rate * model_count, timing.ari)
