"""Nearest-neighbor imputation. A constant fill value would create a cluster of its own for each
combination of a real cluster and a missing field."""

import numpy as np

from shoal.numeric.arrays import FloatArray, IntArray, kernel


def impute_missing(points: FloatArray, donors: FloatArray) -> FloatArray:
    """Return `points` with each NaN replaced by the value of the nearest of `donors`, which are
    complete. A point that is all NaN gets their median, and without donors every NaN becomes 0."""
    if not len(donors):
        return np.nan_to_num(points)
    rows = find_nearest_donors(points, donors)
    nearest = donors[rows]
    if (rows < 0).any():
        nearest[rows < 0] = np.median(donors, axis=0)
    return np.where(np.isnan(points), nearest, points)


@kernel
def find_nearest_donors(points: FloatArray, donors: FloatArray) -> IntArray:
    """Return the row of `donors` nearest to each point over its columns that are not NaN, or -1
    if it has no such column or there are no donors."""
    rows, by_column = np.full(len(points), -1), np.ascontiguousarray(donors.T)
    squared_distances = np.empty(len(donors))
    for row in range(len(points) if len(donors) else 0):
        squared_distances[:], has_value = 0.0, False
        for column in range(points.shape[1]):
            value = points[row, column]
            has_value |= value == value
            for donor in range(len(donors) if value == value else 0):
                squared_distances[donor] += (by_column[column, donor] - value) ** 2
        if has_value:
            rows[row] = np.argmin(squared_distances)
    return rows
