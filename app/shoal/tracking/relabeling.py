"""Keeps the window's `cluster` column consistent with births, splits and merges."""

from collections.abc import Callable

import numpy as np

from shoal.engines.base import Representatives
from shoal.numeric.arrays import IntArray, PointArray
from shoal.tracking.identity import Change
from shoal.window import Window

type PointLabeler = Callable[[PointArray], IntArray]


def relabel_window(
    window: Window,
    representatives: Representatives,
    ids: IntArray,
    rows: IntArray,
    changes: list[Change],
    label_points: PointLabeler,
) -> None:
    """Apply `changes` to `window.cluster`. For each representative, `ids` holds its new id and
    `rows` the window row of its founding record, or -1."""
    is_record = (rows >= 0) & (window.points[rows, 0] == representatives.points[:, 0])
    window.cluster[rows[is_record]] = ids[is_record]
    is_final = np.zeros(len(window), bool)  # representatives are not passed to `label_points`
    is_final[rows[is_record]] = True
    for change in changes:
        if change.type == "merged":
            window.cluster[np.isin(window.cluster, change.other_ids)] = change.cluster
        elif change.type == "split":
            member_rows = np.flatnonzero((window.cluster == change.cluster) & ~is_final)
            window.cluster[member_rows] = label_points(window.points[member_rows])
        elif change.type == "born":
            noise_rows = np.flatnonzero((window.cluster < 0) & ~is_final)
            cluster_rows = np.flatnonzero(ids == change.cluster)
            candidates = _select_candidates(window, noise_rows, representatives, cluster_rows)
            is_member = label_points(window.points[candidates]) == change.cluster
            window.cluster[candidates[is_member]] = change.cluster


def _select_candidates(
    window: Window, noise_rows: IntArray, representatives: Representatives, cluster_rows: IntArray
) -> IntArray:
    """Return the `noise_rows` nearest to a new cluster, whose representatives are `cluster_rows`.
    Their number is bounded by the cluster's weight, which bounds the cost of a birth."""
    max_count = 2 * min(int(representatives.weight[cluster_rows].sum()), 1024) + 8
    if len(noise_rows) <= max_count:
        return noise_rows
    center = representatives.points[cluster_rows].mean(axis=0, keepdims=True, dtype=np.float64)
    squared_distances = np.square(window.points[noise_rows] - center).sum(axis=1)
    return noise_rows[np.argsort(squared_distances, kind="stable")[:max_count]]
