"""Builds the inputs of the default engine's parts."""

import numpy as np
from scipy.spatial.distance import cdist

from shoal.engines.auto.affinity import build_affinity_graph
from shoal.engines.auto.sample import Sample
from shoal.timestamps import NO_TIME
from shoal.window import Window

SPACING_RANK = 4


def build_graph(points, neighbor_count=15):
    """Return the affinity graph over neighbors that are found by brute force."""
    distances = cdist(points, points).astype(np.float32)
    np.fill_diagonal(distances, np.inf)
    neighbors = np.argsort(distances, axis=1, kind="stable")[:, :neighbor_count].copy()
    lengths = np.take_along_axis(distances, neighbors, axis=1)
    return build_affinity_graph(neighbors, lengths, SPACING_RANK, 2.5)


def build_sample(points, **overrides):
    """Return a sample of unlabeled points with weight 1, in order of arrival."""
    count = len(points)
    return Sample(
        points=np.asarray(points, np.float32),
        seq=np.arange(count),
        clusters=np.full(count, -1),
        weights=np.ones(count),
        copy_counts=np.ones(count, np.int64),
        is_settled=np.zeros(count, bool),
    )._replace(**overrides)


def build_window(points, cluster_ids=-1):
    """Return a full window, with `seq` from 0."""
    count = len(points)
    window = Window(points.shape[1], count)
    window.append_rows(points, 0, np.full(count, NO_TIME), np.full(count, cluster_ids))
    return window
