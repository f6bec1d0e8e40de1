"""A scripted stream, in which clusters are born, move, grow, split, merge and die."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
import orjson

from shoal.decoding.batch import Batch
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.pipeline import Pipeline
from shoal.timestamps import NO_TIME

SCRIPT_RECORDS = 24_000  # the period of the script
SCRIPTED_SETTINGS: dict[str, Any] = {"window": 1200}
_START_MS = 1_767_225_600_000
_SPREAD = 0.5
_NOISE_SHARE = 0.01
_BLOCK_SIZE = 500

# Per group, a sequence of (fraction of the period, x, y, weight), interpolated linearly.
_KEYFRAMES = (
    # Stationary; grows and shrinks.
    ((0, -7, -5, 1), (0.45, -7, -5, 1), (0.5, -7, -5, 6), (0.7, -7, -5, 6), (0.75, -7, -5, 1)),
    # These two split, and merge again.
    ((0.12, 5, 4, 1), (0.3, 1, 6, 1), (0.55, 1, 6, 1), (0.75, 5, 4, 1)),
    ((0.12, 5, 4, 1), (0.3, 9, 2, 1), (0.55, 9, 2, 1), (0.75, 5, 4, 1)),
    # Is born, moves and dies.
    ((0.2, -7, 7, 0), (0.21, -7, 7, 1.5), (0.3, -7, 7, 1.5), (0.8, -2, 0, 1.5), (0.81, -2, 0, 0)),
)


def scripted_stream(
    seed: int = 0, start_ms: int = _START_MS, interval_ms: int = 10
) -> Iterator[dict[str, Any]]:
    """Yield an infinite stream of records with `id`, `time`, `x` and `y`. Under
    `SCRIPTED_SETTINGS`, the first `SCRIPT_RECORDS` of them cause all six types of event."""
    rng = np.random.default_rng(seed)
    for first_seq in count(0, _BLOCK_SIZE):
        points = _generate_points(np.arange(first_seq, first_seq + _BLOCK_SIZE), rng)
        for seq, (x, y) in enumerate(points.round(3).tolist(), first_seq):
            yield {"id": f"r{seq}", "time": start_ms + seq * interval_ms, "x": x, "y": y}


def _generate_points(seq: IntArray, rng: np.random.Generator) -> FloatArray:
    phase = seq % SCRIPT_RECORDS / SCRIPT_RECORDS
    keyframes = [np.array(group, float).T for group in _KEYFRAMES]
    parameters = np.array(  # indexed by group, then (x, y, weight), then record
        [[np.interp(phase, phases, column) for column in columns] for phases, *columns in keyframes]
    )
    cumulative_weights = parameters[:, 2].cumsum(axis=0)
    groups = (rng.random(len(seq)) * cumulative_weights[-1] > cumulative_weights).sum(axis=0)
    points = parameters[groups, :2, np.arange(len(seq))] + rng.normal(0, _SPREAD, (len(seq), 2))
    is_noise = rng.random((len(seq), 1)) < _NOISE_SHARE
    return np.where(is_noise, rng.uniform(-11, 11, (len(seq), 2)), points)


def build_batch(
    records: Iterable[dict[str, Any]], pipeline: Pipeline, first_offset: int = 0
) -> Batch:
    """Return `records` as a single-partition batch, without keys or Kafka timestamps."""
    values = list(map(orjson.dumps, records))
    times = pipeline.read_times(values, np.full(len(values), NO_TIME))
    return Batch.from_values(values, times, first_offset=first_offset)
