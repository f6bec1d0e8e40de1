"""The default engine's labels beside those of batch clusterers, and its events against a script."""

from collections.abc import Iterator, Sequence

import numpy as np

from bench.options import BenchOptions
from bench.peers import PEERS, label_stream
from bench.scoreboard import Stream, compute_ari, compute_family_means, load_streams, score_stream
from bench.scripted_events import generate_scripted_stream, score_events
from bench.tables import format_table
from shoal import Clusterer

_SCRIPT_DIMS = (2, 8, 32)


def benchmark_quality(options: BenchOptions) -> Iterator[str]:
    directory = options.data_directory
    if not directory or not (directory / "peers.tsv").exists():
        yield "Labels are not scored: --data names no directory that contains peers.tsv."
    elif streams := load_streams(directory, options.streams):
        yield _format_label_scores(streams)
    else:
        yield f"Labels are not scored: peers.tsv lists no stream or family in {options.streams}."
    if not options.streams:
        yield _format_event_scores(range(options.seed, options.seed + (1 if options.quick else 2)))


def _format_label_scores(streams: Sequence[Stream]) -> str:
    """The overall mean weights families equally, except for churn, which weights streams."""
    scores, churns = [], []
    for stream in streams:
        block_ari, whole_ari, churn = score_stream(stream)
        peer_scores = [compute_ari(stream, label_stream(peer, stream)) for peer in PEERS.values()]
        scores.append([block_ari, whole_ari, *peer_scores])
        churns.append(churn)
    means = compute_family_means(streams, scores)
    mean_churn = np.nan if np.isnan(churns).all() else np.nanmean(churns)
    rows = [
        *map(_format_row, (stream.name for stream in streams), scores, churns, strict=True),
        *(_format_row(f"Mean: {family}", mean) for family, mean in means.items()),
        _format_row("Mean of families", np.mean(list(means.values()), axis=0), mean_churn),
    ]
    return format_table(["Stream", "Shoal", "As one block", *PEERS, "Shoal's churn"], rows)


def _format_row(title: str, scores: Sequence[float], churn: float = np.nan) -> list[str]:
    return [title, *(f"{score:.3f}" for score in scores), "" if np.isnan(churn) else f"{churn:.1f}"]


def _format_event_scores(seeds: Sequence[int]) -> str:
    rows = []
    for dims in _SCRIPT_DIMS:
        delays, miss_count, false_count = [], 0, 0
        for seed in seeds:
            points, script = generate_scripted_stream(seed, dims)
            score = score_events(script, Clusterer().update(points).events)
            delays += score.delays
            miss_count += score.miss_count
            false_count += score.false_count
        f1 = 2 * len(delays) / (2 * len(delays) + miss_count + false_count)
        delay = f"{np.median(delays):,.0f}" if delays else ""
        rows.append([dims, len(delays), miss_count, false_count, f"{f1:.2f}", delay])
    return format_table(["Dimensions", "Hits", "Misses", "False", "F1", "Median delay"], rows)
