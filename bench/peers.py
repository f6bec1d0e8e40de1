"""Batch clusterers at their defaults, refitted on a sliding window.

They get two advantages over Shoal: the window suits the stream's stationarity, and tabular fields
are standardized over the whole stream. Their ids do not persist between fits.
"""

import random
from collections.abc import Callable

import faiss
import igraph
import numpy as np
from fast_plscan import PLSCAN
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
lazy from evoc import EVoC  # the import compiles for minutes on a first run

from bench.scoreboard import UNSCORED_RECORDS, Stream

_NEIGHBOR_COUNT = 15
_WINDOW_AND_INTERVAL = {True: (8_192, 2_000), False: (1_000, 500)}  # by stationarity

type Peer = Callable[[Stream], np.ndarray]  # clusters one window


def fit_density_peer(window: Stream) -> np.ndarray:
    model = EVoC(random_state=0) if window.family == "embeddings" else PLSCAN(num_threads=1)
    return model.fit_predict(window.points)


def fit_leiden(window: Stream) -> np.ndarray:
    """Maximize modularity on the neighbor graph, where a mutual edge has weight 2."""
    _, neighbors = faiss.knn(window.points, window.points, _NEIGHBOR_COUNT + 1)
    edges = [(row, other) for row, others in enumerate(neighbors.tolist()) for other in others[1:]]
    graph = igraph.Graph(len(neighbors), edges, edge_attrs={"weight": [1] * len(edges)})
    random.seed(0)  # igraph draws from this generator
    communities = graph.simplify(combine_edges="sum").community_leiden("modularity", "weight")
    return np.array(communities.membership)


def fit_kmeans(window: Stream) -> np.ndarray:
    class_count = len(np.unique(window.labels[window.labels >= 0]))
    return KMeans(class_count or 1, n_init=2, random_state=0).fit_predict(window.points)


PEERS: dict[str, Peer] = {
    "PLSCAN or EVōC": fit_density_peer,
    "Leiden": fit_leiden,
    "k-means, true k": fit_kmeans,
}


def label_stream(peer: Peer, stream: Stream) -> np.ndarray:
    """Give each record the cluster of the nearest clustered point in the latest fit."""
    points = stream.points
    if stream.family != "embeddings":
        points = StandardScaler(with_std=stream.family == "tabular").fit_transform(points)
    points = np.ascontiguousarray(points, np.float32)
    length, interval = _WINDOW_AND_INTERVAL[stream.is_stationary]
    clusters = np.full(len(points), -1)
    for end in range(UNSCORED_RECORDS, len(points), interval):
        past, future = slice(max(end - length, 0), end), slice(end, end + interval)
        groups = peer(stream._replace(points=points[past], labels=stream.labels[past]))
        members = np.flatnonzero(groups >= 0)
        if len(members):
            _, nearest = faiss.knn(points[future], points[past][members], 1)
            clusters[future] = groups[members[nearest.ravel()]]
    return clusters
