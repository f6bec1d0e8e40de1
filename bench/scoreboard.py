"""Loads a directory of labeled streams, and scores cluster labels and events on them."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shoal import Clusterer
from shoal.evaluation.measures import block_rand

UNSCORED_RECORDS = 2_000  # at the start of each stream
STABILIZATION_RECORDS = 10_000  # earlier events are not scored
LIFECYCLE_TYPES = ("born", "died", "split", "merged")
_MIN_CHURN_RECORDS = 13_000
_BLOCK_SIZE = 500


class Stream(NamedTuple):
    name: str
    family: str
    is_stationary: bool
    points: np.ndarray
    labels: np.ndarray  # -1 is noise


class StreamScore(NamedTuple):
    block_ari: float  # over the pairs within each block of 500 records
    whole_ari: float  # over all pairs, so it also requires persistent ids
    churn: float  # false lifecycle events per 10,000 records; NaN on a short or drifting stream


def load_streams(directory: Path, names: Sequence[str] = ()) -> list[Stream]:
    """Load NAME.npz (`label`, and `vector` or `fields`) for each row of `directory`/peers.tsv
    (`stream`, `family`, `stationary`). `names`, if given, selects streams or families."""
    streams = []
    with (directory / "peers.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            name, family = row["stream"], row["family"]
            if not names or name in names or family in names:
                with np.load(directory / f"{name}.npz") as arrays:
                    points = arrays["vector" if "vector" in arrays else "fields"].astype(float)
                    is_stationary = row["stationary"] == "yes"
                    streams.append(Stream(name, family, is_stationary, points, arrays["label"]))
    return streams


def score_stream(stream: Stream, **settings: Any) -> StreamScore:
    """Score the labels that a new `Clusterer(**settings)` gives each record on arrival."""
    result = Clusterer(**settings).update(stream.points)
    return StreamScore(
        compute_ari(stream, result.cluster),
        compute_ari(stream, result.cluster, len(stream.labels)),
        compute_churn(stream, result.events),
    )


def compute_ari(stream: Stream, clusters: np.ndarray, block_size: int = _BLOCK_SIZE) -> float:
    return block_rand(stream.labels, clusters, block_size, UNSCORED_RECORDS)


def compute_churn(stream: Stream, events: Iterable[dict]) -> float:
    if not stream.is_stationary or len(stream.labels) < _MIN_CHURN_RECORDS:
        return np.nan
    event_count = sum(
        event["seq"] >= STABILIZATION_RECORDS
        for event in events
        if event["type"] in LIFECYCLE_TYPES
    )
    return 10_000 * event_count / (len(stream.labels) - STABILIZATION_RECORDS)


def compute_family_means(streams: Sequence[Stream], scores: Sequence) -> dict[str, np.ndarray]:
    """Return the mean of `scores`, one row per stream, for each family."""
    families, table = np.array([stream.family for stream in streams]), np.array(scores)
    return {name: table[families == name].mean(0) for name in dict.fromkeys(families.tolist())}
