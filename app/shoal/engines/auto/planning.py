"""Plans the period after a refit: its length, which records to keep, and where members will be."""

from typing import NamedTuple

import numpy as np

from shoal.engines.auto.constants import Constants
from shoal.engines.auto.horizon import SIGNIFICANCE_SIGMAS
from shoal.engines.auto.labeling import Members
from shoal.engines.auto.motion import advance_points, fit_motion, measure_gaps
from shoal.engines.auto.sample import Retention
from shoal.engines.base import Representatives
from shoal.numeric.arrays import FloatArray, IntArray, sum_by_group
from shoal.window import Window

_TRAFFIC_RECORDS = 128  # the newest sampled records, which show the current traffic
_MAX_NOISE_RECORDS = 1_000  # the newest records, which show the current share of noise


class RefitPlan(NamedTuple):
    retention: Retention
    interval: int  # records until the next refit
    noise_rate: float
    travels: FloatArray  # per group: how far it will move in the interval

    def place_members(
        self, representatives: Representatives, rows: IntArray, reaches: FloatArray
    ) -> Members:
        """Return these `rows` as members, moved to where they will be halfway through the
        interval, and with their group's reach extended by its travel. An isolated group's reach is
        doubled, so that it keeps its records when it starts to move."""
        groups, middle_seq = representatives.group[rows], self.retention.seq + self.interval // 2
        points, ages = representatives.points[rows], middle_seq - representatives.key[rows]
        advance_points(points, ages, groups, self.retention.velocities)
        reaches = np.where(self.retention.capacities < np.inf, 2 * reaches, reaches) + self.travels
        return Members(rows, points, groups, reaches[groups])


def plan_refit(
    window: Window,
    representatives: Representatives,
    groups: IntArray,
    horizons: FloatArray,
    constants: Constants,
) -> RefitPlan:
    """`groups` are those of the representatives before noise was removed."""
    keys, points, weights, members = representatives
    now, group_count = int(keys[-1]), len(horizons)
    ages, window_span = now - keys, now - int(window.seq[0]) + 1
    # Drift that is already established needs only to beat chance twice over.
    thresholds = np.where(horizons < window.length, 2, SIGNIFICANCE_SIGMAS**2)
    motion = fit_motion(points, ages, members, np.where(horizons < np.inf, thresholds, np.inf))
    sizes = sum_by_group(members, weights, group_count)
    gaps, summed_radii = measure_gaps(motion, np.flatnonzero(sizes))
    # A few records label an isolated cluster as well as many. It keeps its share of its records,
    # since a large one may hide further clusters.
    is_isolated = gaps > constants.isolation_ratio * summed_radii
    capacities = np.maximum(sizes * sizes / max(sizes.sum(), 1), 2 * constants.min_sample_size)
    capacities[~is_isolated] = np.inf
    spans = 2 * sum_by_group(members, ages * weights * weights, group_count) / np.maximum(sizes, 1)
    spans = np.where(sizes > 0, np.minimum(spans + 1, window_span), window_span)
    intervals = np.minimum(
        constants.refit_fraction * spans,
        np.where(is_isolated, 1, constants.refit_fraction) * horizons,
    )
    max_travels = constants.max_travel * gaps
    intervals = np.minimum(intervals, (max_travels + 1e-30) / (motion.speeds + 1e-40))
    interval = int(1 / np.mean(1 / intervals[groups[-_TRAFFIC_RECORDS:]]))
    lookback = min(max(interval, _TRAFFIC_RECORDS), _MAX_NOISE_RECORDS, window_span)
    noise_rate = float(weights[(ages < lookback) & (members < 0)].sum()) / lookback
    retention = Retention(now, keys, groups, horizons, capacities, motion.velocities)
    travels = np.minimum(motion.speeds * interval, 2 * max_travels)
    return RefitPlan(retention, interval, noise_rate, travels)
