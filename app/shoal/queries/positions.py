"""Converts geographic points to the coordinates of an equirectangular map."""

import numpy as np

from shoal.numeric.arrays import FloatArray

_MAX_SCALE_LATITUDE = 80  # the aspect ratio diverges at the poles


def convert_to_degrees(points: FloatArray) -> FloatArray:
    """Return (longitude, latitude) rows for `points`, whose first three columns are x, y and z."""
    x, y, z = points[:, :3].T
    latitude, longitude = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    if len(x) and np.ptp(longitude % 360) < np.ptp(longitude) / 2:
        longitude %= 360  # the records straddle the antimeridian
    return np.column_stack([longitude, latitude])


def compute_aspect_ratio(latitudes: FloatArray) -> float:
    """Return the length of a degree of latitude over one of longitude, at mid-range."""
    middle = abs(latitudes.min() + latitudes.max()) / 2
    return float(1 / np.cos(np.radians(min(middle, _MAX_SCALE_LATITUDE))))
