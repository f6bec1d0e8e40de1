"""The benchmarks' input streams."""

import csv
import gzip
from itertools import islice
from pathlib import Path

import numpy as np
import orjson

from shoal.evaluation.measures import encode_labels
from shoal.numeric.arrays import FloatArray, IntArray

KDD_FILE_NAME = "kddcup99_10pct.csv.gz"
DRIFT_PERIOD_RECORDS = 100_000
_KDD_SYMBOLIC_FIELDS = {
    *("protocol_type", "service", "flag", "land", "logged_in"),
    *("is_host_login", "is_guest_login", "label"),
}
_NOISE_SHARE = 0.05


def generate_drifting_blobs(
    seed: int, dims: int, record_count: int, cluster_count: int = 10
) -> tuple[FloatArray, IntArray]:
    """Return the points and labels of unit Gaussians in 5% uniform noise.

    Each center orbits a circle of radius 3√dims, in its own plane, once every
    `DRIFT_PERIOD_RECORDS` records, so the drift rate does not depend on `record_count`.
    """
    rng = np.random.default_rng(seed)
    orbit_centers = _generate_orbit_centers(rng, dims, cluster_count)
    axes = np.linalg.qr(rng.normal(size=(cluster_count, dims, 2))).Q * 3 * np.sqrt(dims)
    phases = rng.random(cluster_count)
    labels = rng.integers(cluster_count, size=record_count)
    points = rng.normal(size=(record_count, dims))
    for label in range(cluster_count):
        rows = np.flatnonzero(labels == label)
        angles = 2 * np.pi * (rows / DRIFT_PERIOD_RECORDS + phases[label])
        offsets = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes[label].T
        points[rows] += orbit_centers[label] + offsets
    noise_rows = np.flatnonzero(rng.random(record_count) < _NOISE_SHARE)
    low, high = points.min(axis=0), points.max(axis=0)
    points[noise_rows] = rng.uniform(low, high, (len(noise_rows), dims))
    labels[noise_rows] = -1
    return points, labels


def _generate_orbit_centers(rng: np.random.Generator, dims: int, count: int) -> FloatArray:
    if dims > 2:
        return rng.uniform(-10, 10, (count, dims))
    # Random centers in a plane would overlap, so use a grid with spacing 20 and jitter 1.
    row, column = np.divmod(np.arange(count), np.ceil(np.sqrt(count)))
    return 20 * np.column_stack([column, row]) + rng.uniform(-1, 1, (count, 2))


def load_kdd(data_directory: Path, row_count: int) -> tuple[FloatArray, IntArray]:
    """Load the first `row_count` rows of KDD Cup 1999, with its 34 continuous fields."""
    with gzip.open(data_directory / KDD_FILE_NAME, "rt") as file:
        header, *rows = islice(csv.reader(file), row_count + 1)
    columns = [column for column, name in enumerate(header) if name not in _KDD_SYMBOLIC_FIELDS]
    points = np.array([[float(row[column]) for column in columns] for row in rows])
    return points, encode_labels(row[-1] for row in rows)


def encode_json(points: FloatArray, named_fields: bool = False) -> list[bytes]:
    """Encode each point with six decimals, as one vector or as one field per dimension."""
    if named_fields:
        names = [f"x{column}" for column in range(points.shape[1])]
        return [orjson.dumps(dict(zip(names, x, strict=True))) for x in points.round(6).tolist()]
    return [orjson.dumps({"vector": x}, option=orjson.OPT_SERIALIZE_NUMPY) for x in points.round(6)]
