"""The experiment of Zhu, Yin and Xie: a million points from an image, against CluStream."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from river.cluster import CluStream
from sklearn.cluster import KMeans

from bench.papers.clustream import compute_micro_clusters
from bench.papers.common import ResultTable
from shoal.engines import boxes
from shoal.engines.aclustream import ACluStream
from shoal.numeric.arrays import BoolArray, FloatArray, PointArray
from shoal.settings.model import ModelSettings
from shoal.timestamps import NO_TIME
from shoal.window import Window

WIDTH, HEIGHT = 800, 600
RECORD_COUNT, PERIOD, NOISE_SHARE = 1_000_000, 100_000, 0.1
GRIDS = ((2, 4), (3, 4))  # (cell side in pixels, maximum cells per box)
PAINT_DENSITY_SHARE = 0.4  # a summary is painted if it has this share of the foreground's density
KMEANS_CLUSTERS = 10
RIVER_RECORDS, RIVER_SUMMARIES = 5_000, 100


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    foreground = draw_image()
    points = sample_points(foreground, RECORD_COUNT)
    min_density = PAINT_DENSITY_SHARE * RECORD_COUNT * (1 - NOISE_SHARE) / foreground.sum()
    compute_micro_clusters(points[:100], 10, PERIOD)  # compile both before the measurement
    _train_engine(points[: 2 * PERIOD], *GRIDS[0], min_density)
    rows = []
    for cell_size, max_volume in GRIDS:
        aclustream_result = _run_aclustream(points, cell_size, max_volume, min_density)
        clustream_result = _run_clustream(points, len(aclustream_result[2]), min_density)
        for name, (image, centers, weights, cpu_s) in (
            (f"aclustream, {cell_size}-pixel cells", aclustream_result),
            ("CluStream, compiled", clustream_result),
        ):
            rows.append(
                {
                    "method": name,
                    "summaries": len(weights),
                    "resemblance": float(np.mean(image == foreground)),
                    "sum of squares a point": _compute_sum_of_squares(points, centers, weights),
                    "records a second": round(RECORD_COUNT / cpu_s),
                }
            )
    yield ResultTable(
        f"A million points from an image that is {foreground.mean():.1%} foreground", rows
    )
    yield _time_river(points[:RIVER_RECORDS])


def draw_image() -> BoolArray:
    """Draw rings, narrowing stripes, a spiral, a triangle, a checkerboard and a holed disc."""
    x, y = np.mgrid[:WIDTH, :HEIGHT] + 0.5
    rings, spiral, disc = (x - a + 1j * (y - b) for a, b in ((141, 443), (661, 443), (661, 151)))
    shapes = (
        (abs(rings) < 120) & (abs(rings) % 23 < 9),
        (abs(x - 403) < 105) & (abs(y - 443) < 110) & (np.sin(((x + y / 5) / 62) ** 2) > 0.2),
        (abs(spiral) < 120) & ((abs(spiral) / 29 - np.angle(spiral) / 2 / np.pi) % 1 < 0.4),
        (y > 51) & (abs(x - 141) < (253 - y) / 1.9),
        (abs(x - 403) < 95) & (abs(y - 151) < 95) & ((x // 19 + y // 19) % 2 == 0),
        (abs(disc) < 95) & (abs(disc - 23) > 41),
    )
    return np.any(shapes, axis=0)


def sample_points(foreground: BoolArray, count: int) -> PointArray:
    rng = np.random.default_rng(0)
    points = rng.choice(np.argwhere(foreground), count) + rng.random((count, 2))
    noise = rng.random(count) < NOISE_SHARE
    points[noise] = rng.random((noise.sum(), 2)) * foreground.shape
    return points.astype(np.float32)


def _train_engine(
    points: PointArray, cell_size: int, max_volume: int, min_density: float
) -> ACluStream:
    """Run only the engine's learning, as the paper does: no record is labeled."""
    options = {
        "cell_size": cell_size,
        "period": PERIOD,
        "min_density": min_density * cell_size**2 * PERIOD / RECORD_COUNT,
        "max_volume": max_volume,
        "max_boxes": 100_000,
    }
    settings = ModelSettings(engine="aclustream", window=2 * PERIOD, aclustream=options)
    engine, window = ACluStream(settings, 2), Window(2, settings.window)
    for start in range(0, len(points), PERIOD):
        zeros = np.zeros(PERIOD, np.int64)
        window.append_rows(points[start : start + PERIOD], start, zeros + NO_TIME, zeros)
        window.expire_rows(PERIOD)
        engine.learn_rows(window, PERIOD)
    return engine


def _run_aclustream(
    points: PointArray, cell_size: int, max_volume: int, min_density: float
) -> tuple[BoolArray, PointArray, FloatArray, float]:
    start = time.process_time()
    engine = _train_engine(points, cell_size, max_volume, min_density)
    cpu_s = time.process_time() - start
    summary, shapes = engine.get_summaries(), engine.columns.get_column("shape") * cell_size
    assert summary is not None
    image = np.zeros((WIDTH, HEIGHT), bool)
    for (x, y), (width, height) in shapes[
        summary.weight >= min_density * shapes[:, boxes.SPAN].prod(1)
    ]:
        image[x : x + width, y : y + height] = True
    return image, summary.points, summary.weight, cpu_s


def _run_clustream(
    points: PointArray, count: int, min_density: float
) -> tuple[BoolArray, PointArray, FloatArray, float]:
    """Run CluStream, and paint each micro-cluster as the uniform disc with its variance."""
    start = time.process_time()
    centers, weights, variances = compute_micro_clusters(points, count, PERIOD)
    cpu_s = time.process_time() - start
    image, pixels = np.zeros((WIDTH, HEIGHT), bool), np.mgrid[:WIDTH, :HEIGHT] + 0.5
    is_painted = weights >= min_density * np.pi * 2 * variances
    for center, radius in zip(centers[is_painted], np.sqrt(2 * variances[is_painted]), strict=True):
        x_range, y_range = (slice(max(int(c - radius), 0), int(c + radius) + 1) for c in center)
        image[x_range, y_range] |= (
            np.hypot(*(pixels[:, x_range, y_range] - center[:, None, None])) <= radius
        )
    return image, centers, weights, cpu_s


def _compute_sum_of_squares(points: PointArray, centers: PointArray, weights: FloatArray) -> float:
    """Return the mean squared distance from `points` to the summaries' weighted k-means."""
    kmeans = KMeans(KMEANS_CLUSTERS, n_init=10, random_state=0).fit(centers, sample_weight=weights)
    return float(np.square(kmeans.transform(points).min(axis=1), dtype=float).mean())


def _time_river(points: PointArray) -> ResultTable:
    model = CluStream(max_micro_clusters=RIVER_SUMMARIES, time_gap=RECORD_COUNT, time_window=PERIOD)
    start = time.process_time()
    for x, y in points.tolist():
        model.learn_one({"x": x, "y": y})
    rate = round(len(points) / (time.process_time() - start))
    row = {"method": "river CluStream", "summaries": RIVER_SUMMARIES, "records a second": rate}
    return ResultTable(f"For scale: the first {len(points):,} of those points", [row])
