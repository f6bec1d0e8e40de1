"""Seeded Gaussian blobs, as arrays or as records."""

import numpy as np


def generate_blobs(centers, count, seed=0, spread=1.0, shares=None):
    """Return `count` points drawn around `centers`, and the index of each point's center.

    `seed` is an integer or a numpy Generator. `spread` is the standard deviation, shared or per
    center. `shares` holds the relative frequency of each center, and defaults to equal.
    """
    rng = np.random.default_rng(seed)
    centers = np.asarray(centers, float)
    probabilities = None if shares is None else np.divide(shares, sum(shares))
    labels = rng.choice(len(centers), count, p=probabilities)
    deviations = np.broadcast_to(spread, len(centers))[labels, None]
    return centers[labels] + deviations * rng.normal(size=(count, centers.shape[1])), labels


def generate_blob_records(times, centers, seed=0, spread=1.0):
    """Return one record with `id`, `time`, `x` and `y` for each of `times`."""
    points, _ = generate_blobs(centers, len(times), seed, spread)
    return [
        {"id": f"r{time}", "time": int(time), "x": x, "y": y}
        for time, (x, y) in zip(times, points.tolist(), strict=True)
    ]
