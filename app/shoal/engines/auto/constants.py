"""The default engine's tuned constants. `python -m bench.tuning` chooses and ablates them."""

from typing import NamedTuple


class EvidenceWeights(NamedTuple):
    """The weight of each measure of a boundary, in the order of `evidence.measure_boundaries`."""

    bias: float = -5.75
    cut: float = -1.48
    size: float = 1.6
    surface: float = -2.12
    inverse_dimension: float = -17.98
    share: float = 0.29
    outer_cut: float = 0.59
    valley: float = 1.62
    prominence: float = -1.96
    saddle: float = 4.2
    elongation: float = -7.84
    separation: float = 1.36


class Constants(NamedTuple):
    evidence: EvidenceWeights = EvidenceWeights()
    neighbor_count: int = 15
    edge_range: float = 2.5  # the length, in spacings, at which an edge's affinity is halved
    valley_penalty: float = 1.0  # how much a drop in density delays a merge in the hierarchy
    boundary_discount: float = 0.3  # the share of affinity that links two live clusters
    boundary_bonus: float = 1.5  # evidence for a boundary between live clusters
    merge_resistance: float = 1.5  # further evidence for it, once they are settled
    split_resistance: float = 16.0  # evidence against a boundary inside a settled cluster
    rare_share: float = 0.004  # of the window; a smaller part of a settled cluster needs more
    fence_width: float = 2.0  # interquartile ranges of log spacing above the upper quartile
    background_ratio: float = 4.0  # in spacing and in traffic, between background and a cluster
    vote_count: int = 6  # members that vote on a record's label
    drift_tolerance: float = 0.02  # the odds of the age correlation that a cluster may have
    min_sample_size: int = 64  # records that no horizon goes below; no capacity below twice this
    max_travel: float = 0.3  # between refits, as a share of the distance to the next cluster
    isolation_ratio: float = 2.5  # the center distance over summed radii of an isolated cluster
    refit_fraction: float = 0.3  # of the records that a cluster's sample spans, between refits
    run_share: float = 0.1  # of records nearest to their predecessors, in an autocorrelated stream
    run_sample_size: int = 1024  # the sample size of such a stream


CONSTANTS = Constants()
