"""Agglomerates groups of points into a binary forest, with additive statistics for each node."""

import numpy as np

from shoal.engines.auto.affinity import AffinityGraph
from shoal.engines.auto.sample import Sample
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, kernel
from shoal.numeric.logarithm import compute_log

# Columns of the node table. Those before PEAK are sums over the node's points.
COUNT = 0  # distinct points
SUPPORT = 1  # the same, with n copies of a point counted as sqrt(n)
RECORDS = 2  # records of the window that the points represent
MASS = 3  # sampling weights, by which the next four are weighted
LEVEL, INVERSE_DIMENSION, AGE = 4, 5, 6
SCATTER = 7  # squared distances from the center
VOLUME = 8  # the affinity of all edges at the points
LABELED = 9  # points in a live cluster
CLUSTERS = 10  # the fraction that the node holds of each live cluster
PEAK = 11  # the lowest level
OUTER_CUT = 12  # the affinity of the edges that leave the node
# The boundary between the node's children. The first four are also the columns of an edge.
CUT = 13  # affinity
CUT_LEVEL = 14  # levels, weighted by affinity
LINKAGE = 15  # affinity, discounted between live clusters
SADDLE = 16  # the lowest level at which an edge crosses
CENTER_DISTANCE = 17  # squared
_COLUMN_COUNT = 18
# Noise this far above the mean level has little mass, or it would distort a cluster in its node.
_SPARSE_LEVEL, _NOISE_MASS = 1.5, 0.002
MAX_DENSITY_EXPONENT = 4.0  # log density is level times dimension, but is too noisy beyond this


@kernel
def build_hierarchy(
    graph: AffinityGraph,
    sample: Sample,
    leaves: IntArray,
    leaf_count: int,
    valley_penalty: float,
    boundary_discount: float,
) -> tuple[FloatArray, IntArray]:
    """In rounds, merge each pair of nodes that are each other's strongest link. Nodes that no
    edge connects are never merged.

    Return the node table, and each node's children: the one with more support first, or -1 for a
    leaf. The leaves come first, and every node precedes its parent."""
    nodes, centers = _summarize_leaves(graph, sample, leaves, leaf_count)
    ends, edges = _collect_edges(
        graph, sample.clusters, sample.is_settled, leaves, boundary_discount
    )
    children, parents = np.full((len(nodes), 2), -1), np.arange(len(nodes))
    first_new, node_count = 0, leaf_count
    while True:
        ends, edges = _contract_edges(ends, edges, parents, node_count)
        if not len(ends):
            return nodes[:node_count], children[:node_count]
        best_edges, best_scores = np.full(node_count, -1), np.full(node_count, -np.inf)
        for edge in range(len(ends)):
            score = _score_link(nodes, ends[edge, 0], ends[edge, 1], edges, edge, valley_penalty)
            for side in range(2):
                node = ends[edge, side]
                if node >= first_new:
                    nodes[node, OUTER_CUT] += edges[edge, 0]
                if score > best_scores[node]:
                    best_edges[node], best_scores[node] = edge, score
        first_new = node_count
        for edge in range(len(ends)):
            large, small = ends[edge, 0], ends[edge, 1]
            if best_edges[large] == edge and best_edges[small] == edge:
                if nodes[large, SUPPORT] < nodes[small, SUPPORT]:
                    large, small = small, large
                children[node_count, 0], children[node_count, 1] = large, small
                parents[large] = parents[small] = node_count
                _merge_nodes(nodes, centers, large, small, node_count)
                for column in range(4):
                    nodes[node_count, CUT + column] = edges[edge, column]
                node_count += 1


@kernel
def _summarize_leaves(
    graph: AffinityGraph, sample: Sample, leaves: IntArray, leaf_count: int
) -> tuple[FloatArray, FloatArray]:
    nodes = np.zeros((2 * leaf_count, _COLUMN_COUNT))
    centers = np.zeros((2 * leaf_count, sample.points.shape[1]))
    cluster_counts = np.bincount(sample.clusters + 1)[1:]
    sparse_level = np.sum(graph.levels * sample.weights) / np.sum(sample.weights) + _SPARSE_LEVEL
    for row in range(len(leaves)):
        leaf, weight, support = leaves[row], sample.weights[row], np.sqrt(sample.copy_counts[row])
        is_scattered = sample.clusters[row] < 0 and graph.levels[row] > sparse_level
        mass = _NOISE_MASS if is_scattered else weight
        if nodes[leaf, COUNT] == 0 or graph.levels[row] < nodes[leaf, PEAK]:
            nodes[leaf, PEAK] = graph.levels[row]
        nodes[leaf, COUNT] += 1
        nodes[leaf, SUPPORT] += support
        nodes[leaf, RECORDS] += weight * sample.copy_counts[row]
        nodes[leaf, MASS] += mass
        nodes[leaf, AGE] += mass * (sample.seq[-1] - sample.seq[row])
        nodes[leaf, LEVEL] += mass * graph.levels[row]
        nodes[leaf, INVERSE_DIMENSION] += mass * graph.inverse_dimensions[row]
        for rank in range(graph.neighbors.shape[1]):
            nodes[leaf, VOLUME] += (2 * support - 1) * graph.affinities[row, rank]
            nodes[leaves[graph.neighbors[row, rank]], VOLUME] += graph.affinities[row, rank]
        fraction, square = mass / nodes[leaf, MASS], 0.0
        for column in range(centers.shape[1]):  # Welford's update
            offset = sample.points[row, column] - centers[leaf, column]
            centers[leaf, column] += fraction * offset
            square += offset * offset
        nodes[leaf, SCATTER] += mass * (1 - fraction) * square
        if sample.clusters[row] >= 0:
            nodes[leaf, LABELED] += 1
            nodes[leaf, CLUSTERS] += 1 / cluster_counts[sample.clusters[row]]
    return nodes, centers


@kernel
def _collect_edges(
    graph: AffinityGraph,
    clusters: IntArray,
    is_settled: BoolArray,
    leaves: IntArray,
    boundary_discount: float,
) -> tuple[IntArray, FloatArray]:
    """Return the ends and the columns CUT to SADDLE of every edge between two leaves."""
    ends, edges = np.empty((graph.neighbors.size, 2), np.int64), np.empty((graph.neighbors.size, 4))
    count = 0
    for row in range(len(leaves)):
        for rank in range(graph.neighbors.shape[1]):
            other, affinity = graph.neighbors[row, rank], graph.affinities[row, rank]
            if leaves[row] != leaves[other] and affinity > 0:
                ends[count, 0], ends[count, 1] = leaves[row], leaves[other]
                edges[count, 0] = affinity
                edges[count, 1] = affinity * (graph.levels[row] + graph.levels[other]) / 2
                edges[count, 2] = affinity
                if clusters[row] != clusters[other] and min(clusters[row], clusters[other]) >= 0:
                    # Two settled clusters are linked only after each is complete.
                    is_last = is_settled[row] and is_settled[other]
                    edges[count, 2] *= 1e-4 if is_last else boundary_discount
                # An edge across a gap is far longer than the levels of its ends suggest.
                gap_level = compute_log(graph.distances[row, rank] + 1e-20) - 1
                edges[count, 3] = max(graph.levels[row], graph.levels[other], gap_level)
                count += 1
    return ends[:count], edges[:count]


@kernel
def _contract_edges(
    ends: IntArray, edges: FloatArray, parents: IntArray, node_count: int
) -> tuple[IntArray, FloatArray]:
    """Move the edges' ends to their `parents`, and combine in place those that then coincide."""
    heads, links = np.full(node_count, -1), np.empty(len(ends), np.int64)
    for edge in range(len(ends)):
        first, second = parents[ends[edge, 0]], parents[ends[edge, 1]]
        low = ends[edge, 0] = min(first, second)
        ends[edge, 1] = max(first, second)
        if first != second:
            links[edge], heads[low] = heads[low], edge
    kept_edges = np.full(node_count, -1)  # by higher end, for the current lower end
    for low in range(node_count):
        edge = heads[low]
        while edge >= 0:
            kept = kept_edges[ends[edge, 1]]
            if kept >= 0 and ends[kept, 0] == low:
                for column in range(3):
                    edges[kept, column] += edges[edge, column]
                edges[kept, 3] = min(edges[kept, 3], edges[edge, 3])
                ends[edge, 1] = low
            else:
                kept_edges[ends[edge, 1]] = edge
            edge = links[edge]
    count = 0
    for edge in range(len(ends)):
        if ends[edge, 0] != ends[edge, 1]:
            ends[count, 0], ends[count, 1] = ends[edge, 0], ends[edge, 1]
            for column in range(4):
                edges[count, column] = edges[edge, column]
            count += 1
    return ends[:count], edges[:count]


@kernel
def _score_link(
    nodes: FloatArray, first: int, second: int, edges: FloatArray, edge: int, valley_penalty: float
) -> float:
    """Return the log share of the smaller node's volume that the edge holds, less a penalty for
    the valley along it. The fourth root of the larger volume makes small nodes merge first."""
    small = min(nodes[first, VOLUME], nodes[second, VOLUME]) + 1e-30
    large = max(nodes[first, VOLUME], nodes[second, VOLUME]) + 1e-30
    dimension = (nodes[first, MASS] + nodes[second, MASS]) / (
        nodes[first, INVERSE_DIMENSION] + nodes[second, INVERSE_DIMENSION] + 1e-9
    )
    depth = edges[edge, 1] / edges[edge, 0] - max(nodes[first, PEAK], nodes[second, PEAK])
    contrast = nodes[first, LEVEL] / nodes[first, MASS] - nodes[second, LEVEL] / nodes[second, MASS]
    depth += 2 * max(abs(contrast) - _SPARSE_LEVEL, 0.0)  # background merges with itself first
    log_share = compute_log((edges[edge, 2] + 1e-40) / (small * np.sqrt(np.sqrt(large))))
    return float(log_share - valley_penalty * min(dimension, MAX_DENSITY_EXPONENT) * depth)


@kernel
def _merge_nodes(
    nodes: FloatArray, centers: FloatArray, large: int, small: int, parent: int
) -> None:
    for column in range(PEAK):
        nodes[parent, column] = nodes[large, column] + nodes[small, column]
    nodes[parent, PEAK] = min(nodes[large, PEAK], nodes[small, PEAK])
    fraction, square = nodes[small, MASS] / nodes[parent, MASS], 0.0
    for column in range(centers.shape[1]):
        offset = centers[small, column] - centers[large, column]
        centers[parent, column] = centers[large, column] + fraction * offset
        square += offset * offset
    nodes[parent, CENTER_DISTANCE] = square
    nodes[parent, SCATTER] += nodes[large, MASS] * fraction * square
