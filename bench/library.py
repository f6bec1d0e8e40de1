"""The speed of each engine through `Clusterer`, compared with other libraries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from bench.learners import (
    LabeledStream,
    Timing,
    time_clustree,
    time_hdbscan,
    time_river,
    time_shoal,
)
from bench.options import DEFAULT_ENGINE, BenchOptions
from bench.streams import generate_drifting_blobs, load_kdd
from bench.tables import format_ari, format_rate, format_table

type Timers = Mapping[str, Callable[[LabeledStream], Timing]]  # by learner name

_RIVER = "river DBSTREAM"
_RECORD_COUNT = 100_000


def benchmark_engines(options: BenchOptions) -> Iterator[str]:
    yield _compare_with_river(options, "Engine", _build_engine_timers(options.engines))


def benchmark_peers(options: BenchOptions) -> Iterator[str]:
    timers = {
        "fast-hdbscan, windowed": time_hdbscan,
        "MOA ClusTree": time_clustree,
        **_build_engine_timers([DEFAULT_ENGINE, options.fastest_engine]),
    }
    yield _compare_with_river(options, "Learner", timers)


def _build_engine_timers(engines: Iterable[str]) -> Timers:
    return {engine: partial(time_shoal, engine=engine) for engine in engines}


def _generate_streams(options: BenchOptions) -> Iterator[LabeledStream]:
    count = options.scale_size(_RECORD_COUNT)
    for dims in options.dims:
        yield LabeledStream(f"{dims}-d", *generate_drifting_blobs(options.seed, dims, count))
    if options.data_directory:
        # The first fifth of KDD is nearly all one class, so a quick run uses every row too.
        yield LabeledStream("KDD", *load_kdd(options.data_directory, _RECORD_COUNT), min_ari=0.25)


def _compare_with_river(options: BenchOptions, title: str, timers: Timers) -> str:
    header = [f"{title}: records per CPU second, times river (adjusted Rand)"]
    rows: dict[str, list[str]] = {}
    for stream in _generate_streams(options):
        header.append(stream.name)
        timings = {name: timer(stream) for name, timer in {_RIVER: time_river, **timers}.items()}
        for name, timing in timings.items():
            speed = f"{format_rate(timing.rate)}, {timing.rate / timings[_RIVER].rate:.1f}x"
            rows.setdefault(name, [name]).append(
                f"{speed} {format_ari(timing.ari, stream.min_ari)}"
            )
    return format_table(header, rows.values())
