"""Fits a straight line through time to each cluster, and moves points along it."""

from typing import NamedTuple

import numpy as np

from shoal.neighbors.grid_index import build_index
from shoal.neighbors.search import compute_squared_distance
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel

_MIN_RECORDS = 16  # for a velocity


class Motion(NamedTuple):
    """One row per group."""

    centers: PointArray  # at age 0
    radii: FloatArray  # root mean square, about the moving center
    velocities: PointArray  # per record
    speeds: FloatArray


@kernel
def fit_motion(
    points: PointArray, ages: IntArray, groups: IntArray, thresholds: FloatArray
) -> Motion:
    """Regress each group's points on time. Chance alone explains one variance, so a velocity is
    shrunk toward 0, and is 0 unless it explains more variances than the group's threshold."""
    shape = len(thresholds), points.shape[1]
    centers, slopes = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    counts, mean_ages, age_scatters, scatters, radii, speeds = np.zeros((6, shape[0]))
    for row in range(len(points)):
        group = groups[row]
        if group >= 0:  # Welford's update
            counts[group] += 1
            fraction, age_offset = 1 / counts[group], ages[row] - mean_ages[group]
            mean_ages[group] += fraction * age_offset
            age_scatters[group] += (1 - fraction) * age_offset * age_offset
            square = compute_squared_distance(points[row], centers[group])
            scatters[group] += (1 - fraction) * square
            step, leverage = np.float32(fraction), np.float32((1 - fraction) * age_offset)
            for column in range(shape[1]):
                offset = points[row, column] - centers[group, column]
                centers[group, column] += step * offset
                slopes[group, column] -= leverage * offset
    for group in range(shape[0]):
        age_scatter, square = age_scatters[group] + 1e-30, 0.0
        for column in range(shape[1]):
            square += np.float64(slopes[group, column]) * slopes[group, column]
        explained = square / age_scatter + 1e-60
        variance = max(scatters[group] - explained, 0.0) / max(counts[group] - 2, 1) + 1e-60
        shrinkage = max(1 - thresholds[group] * variance / explained, 0.0)
        shrinkage *= counts[group] > _MIN_RECORDS
        radii[group], speeds[group] = np.sqrt(variance), shrinkage * np.sqrt(square) / age_scatter
        for column in range(shape[1]):
            slopes[group, column] *= shrinkage / age_scatter
            centers[group, column] += mean_ages[group] * slopes[group, column]
    return Motion(centers, radii, slopes, speeds)


@kernel
def advance_points(
    points: PointArray, ages: IntArray, groups: IntArray, velocities: PointArray
) -> PointArray:
    """Move `points` in place by their group's velocity times `ages`. Group -1 does not move."""
    for row in range(len(points)):
        for column in range(points.shape[1] if groups[row] >= 0 else 0):
            points[row, column] += np.float32(ages[row]) * velocities[groups[row], column]
    return points


def measure_gaps(motion: Motion, clusters: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return, per group, the distance to the nearest other center among `clusters`, and the sum of
    the two radii. A group with no such neighbor counts as touching a copy of itself."""
    distances, summed_radii = 2 * motion.radii, 2 * motion.radii
    if len(clusters) > 1:
        centers = motion.centers[clusters]
        nearest, lengths = build_index(centers).find_nearest(centers, 2)
        distances[clusters] = lengths[:, 1]
        summed_radii[clusters] = motion.radii[clusters] + motion.radii[clusters[nearest[:, 1]]]
    return distances, summed_radii
