"""The rows of the cluster list: each cluster's size, growth, trend, keywords and marks."""

from itertools import takewhile
from typing import Any

import numpy as np

from shoal.history.messages import Cluster
from shoal.numeric.arrays import FloatArray
from shoal.queries.formatting import summarize_records
from shoal.queries.snapshot import Snapshot
from shoal.web.feed import FeedEntry

type ClusterRow = dict[str, Any]

_TREND_BIN_COUNT = 12
_MIN_TREND_SNAPSHOTS = 8  # on a fast stream, one window lies between two snapshots
_MAX_FEATURED_CLUSTERS = 5


def build_cluster_rows(
    clusters: dict[int, Cluster], snapshots: list[Snapshot], entries: list[FeedEntry]
) -> list[ClusterRow]:
    """Return the rows, largest first. `snapshots` and `entries` end at the displayed time."""
    ranked = sorted(clusters.values(), key=lambda cluster: -cluster["size"])
    window_length = ranked[0]["size"] / ranked[0]["share"] if ranked and ranked[0]["share"] else 0
    trends = _compute_trends([cluster["id"] for cluster in ranked], snapshots, window_length)
    recent = list(takewhile(lambda e: e.seq > snapshots[-1].seq - window_length, entries))
    novel_ids = {cluster_id for entry in recent for cluster_id in entry.novel_ids}
    surged_ids = {entry.cluster_id for entry in recent if entry.event_type == "surged"}
    return [
        {
            "id": cluster["id"],
            "size": cluster["size"],
            "gist": summarize_records(cluster),
            "keywords": cluster.get("keywords", []),
            "gain": _compute_gain(cluster),
            "trend": trend,
            "marks": ["novel"] * (cluster["id"] in novel_ids)
            + ["surging"] * (cluster["id"] in surged_ids and not _has_subsided(cluster)),
        }
        for cluster, trend in zip(ranked, trends.round(4).tolist(), strict=True)
    ]


def select_featured_ids(rows: list[ClusterRow]) -> list[int]:
    """Return the clusters that get a timeline band at any size: marked, then fastest-growing."""
    candidates = [row for row in rows if row["marks"] or (row["gain"] or 0) > 0]
    candidates.sort(key=lambda row: (not row["marks"], -(row["gain"] or 0)))
    marked_count = sum(bool(row["marks"]) for row in candidates)
    return [row["id"] for row in candidates[: marked_count + _MAX_FEATURED_CLUSTERS]]


def _compute_gain(cluster: Cluster) -> float | None:
    """Return the recent share minus the baseline share, or minus `share` if that is unknown.

    Unlike the ratio `growth`, a difference does not rank a few records above a large surge.
    """
    if (recent_rate := cluster.get("recent_rate")) is None:
        return None
    growth = cluster.get("growth")
    return round(recent_rate - (recent_rate / growth if growth else cluster["share"]), 4)


def _has_subsided(cluster: Cluster) -> bool:
    growth = cluster.get("growth")
    return growth is not None and growth <= 1


def _compute_trends(ids: list[int], snapshots: list[Snapshot], window_length: float) -> FloatArray:
    """Return each cluster's share of the arriving records, in equal bins of the last window.

    Snapshots are unevenly spaced, so their cumulative counts are interpolated at the bin edges.
    """
    seqs = [snapshot.seq for snapshot in snapshots]
    start = max(min(seqs[-1] - window_length, seqs[-_MIN_TREND_SNAPSHOTS:][0]), seqs[0])
    if start >= seqs[-1] or not ids:
        return np.empty((len(ids), 0))
    tables = (snapshot.state["ledger"] for snapshot in snapshots)
    counts = [dict(zip(t["ids"].tolist(), t["counts"].tolist(), strict=True)) for t in tables]
    edges = np.linspace(start, seqs[-1], _TREND_BIN_COUNT + 1)
    cumulative_counts = [
        np.interp(edges, seqs, [count_by_id.get(cluster_id, 0) for count_by_id in counts])
        for cluster_id in ids
    ]
    shares: FloatArray = np.maximum(np.diff(cumulative_counts), 0) / np.diff(edges)
    return shares
