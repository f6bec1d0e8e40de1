"""Weighs the evidence for each boundary of a hierarchy, and selects the nodes that are clusters."""

import numpy as np

from shoal.engines.auto.constants import EvidenceWeights
from shoal.engines.auto.hierarchy import (
    AGE,
    CENTER_DISTANCE,
    CLUSTERS,
    COUNT,
    CUT,
    CUT_LEVEL,
    INVERSE_DIMENSION,
    LABELED,
    LEVEL,
    MASS,
    MAX_DENSITY_EXPONENT,
    OUTER_CUT,
    PEAK,
    RECORDS,
    SADDLE,
    SCATTER,
    SUPPORT,
    VOLUME,
)  # fmt: skip
from shoal.numeric.arrays import FloatArray, IntArray, kernel
from shoal.numeric.logarithm import compute_log

_MEASURE_COUNT = len(EvidenceWeights._fields)
_DECISIVE_EVIDENCE = 9.0
_MAX_MEASURE = 3.0  # no log ratio counts for more, except the depth of a saddle


@kernel
def _clip_measure(value: float) -> float:
    return min(max(value, -_MAX_MEASURE), _MAX_MEASURE)


@kernel
def measure_boundaries(nodes: FloatArray, children: IntArray) -> FloatArray:
    """Return the measures of the boundary between each node's children, one column per field of
    `EvidenceWeights`. None depends on the unit of distance."""
    measures, total_size = np.zeros((len(nodes), _MEASURE_COUNT)), 0.0
    for index in range(len(nodes)):
        if children[index, 0] < 0:
            total_size += nodes[index, SUPPORT] * nodes[index, MASS] / nodes[index, COUNT]
            continue
        node, large, small = nodes[index], nodes[children[index, 0]], nodes[children[index, 1]]
        inverse_dimension = min(node[INVERSE_DIMENSION] / node[MASS] + 0.01, 1.0)
        exponent = min(1 / inverse_dimension, MAX_DENSITY_EXPONENT)
        degree, log_size = node[VOLUME] / node[SUPPORT] + 1e-30, compute_log(small[SUPPORT])
        cut_level, lower_peak = node[CUT_LEVEL] / node[CUT], max(large[PEAK], small[PEAK])
        log_radius = compute_log(node[SCATTER] / node[MASS] + 1e-60) / 2
        log_ball_radius = node[LEVEL] / node[MASS] + compute_log(node[COUNT]) * inverse_dimension
        variance = large[SCATTER] / large[MASS] + small[SCATTER] / small[MASS]
        row = measures[index]
        row[0], row[1] = 1, compute_log(node[CUT] / degree + 0.1)
        # Through uniform density in d dimensions, the cut around n points is n ** (1 - 1 / d).
        row[2], row[3], row[4] = log_size, log_size * inverse_dimension, inverse_dimension
        row[5] = compute_log(node[SUPPORT] * node[MASS] / node[COUNT] / total_size)
        row[6] = compute_log(node[OUTER_CUT] / degree + 0.3)
        row[7] = _clip_measure(exponent * (cut_level - node[PEAK]))
        row[8] = _clip_measure(exponent * (cut_level - lower_peak))
        row[9] = max(exponent * (node[SADDLE] - lower_peak), -_MAX_MEASURE)
        row[10] = _clip_measure(log_radius - log_ball_radius)
        row[11] = _clip_measure(compute_log((node[CENTER_DISTANCE] + 1e-60) / (variance + 1e-60)))
    return measures


@kernel
def compute_hysteresis(
    nodes: FloatArray,
    children: IntArray,
    window_length: int,
    rare_size: float,
    boundary_bonus: float,
    merge_resistance: float,
    split_resistance: float,
    birth_resistance: float = 0.0,
) -> FloatArray:
    """Return the evidence that the live clusters add to each boundary: for it if both sides hold
    most of a cluster, and otherwise against it. The resistances apply as far as both sides are as
    old as the window, so a new or drifting cluster is free to change."""
    evidence = np.zeros(len(nodes))
    for index in range(len(nodes)):
        if children[index, 0] < 0:
            continue
        large, small = nodes[children[index, 0]], nodes[children[index, 1]]
        # AGE is weighted by MASS, so this extrapolates a thinned sample to all of its records.
        span = 2 * min(large[AGE] / large[COUNT], small[AGE] / small[COUNT])
        maturity = min(span / window_length + 1 / np.sqrt(small[COUNT]), 1.0) ** 4
        is_known = min(max(4 * min(large[CLUSTERS], small[CLUSTERS]) - 2.4, 0.0), 1.0)
        rarity = max(compute_log(rare_size / min(large[RECORDS], small[RECORDS]) + 1e-9), 0.0)
        support = is_known * (boundary_bonus + maturity * merge_resistance)
        resistance = (1 - is_known) * maturity * split_resistance * (1 + rarity)
        labeled_share = small[LABELED] / small[COUNT]
        # Connected noise is more often one new cluster, or a cluster's leading edge, than two.
        novelty = (1 - labeled_share) * birth_resistance
        evidence[index] = (support - resistance) * labeled_share - novelty
    return evidence


@kernel
def select_clusters(
    nodes: FloatArray,
    children: IntArray,
    weights: FloatArray,
    hysteresis: FloatArray,
    max_contrast: float = np.inf,
) -> IntArray:
    """Return the selected ancestor of each node, or -1 above the selection.

    A split gains its evidence times the square root of its smaller side's records. The splits
    above the selection have the highest total gain, so a weak boundary is accepted when it exposes
    enough strong ones. Sides whose mean levels differ by over `max_contrast` are always split:
    a cluster in sparse background has no valley around it. So are sides with a saddle twice as
    deep, whatever their shape.
    """
    measures, totals = measure_boundaries(nodes, children), np.zeros(len(nodes))
    for node in range(len(nodes)):
        large, small, evidence = children[node, 0], children[node, 1], 0.0
        if large >= 0:
            for column in range(len(weights)):
                evidence += weights[column] * measures[node, column]
            contrast = abs(
                nodes[large, LEVEL] / nodes[large, MASS] - nodes[small, LEVEL] / nodes[small, MASS]
            )
            if contrast > max_contrast or measures[node, 9] > 2 * max_contrast:
                evidence = max(evidence, _DECISIVE_EVIDENCE)
            gain = (evidence + hysteresis[node]) * np.sqrt(
                min(nodes[large, RECORDS], nodes[small, RECORDS])
            )
            totals[node] = max(gain + totals[large] + totals[small], 0.0)
    selected = np.full(len(nodes), -1)
    for node in range(len(nodes) - 1, -1, -1):
        if selected[node] < 0 and totals[node] == 0:
            selected[node] = node
        if children[node, 0] >= 0:
            selected[children[node, 0]] = selected[children[node, 1]] = selected[node]
    return selected
