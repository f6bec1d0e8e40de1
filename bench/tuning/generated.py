"""Generated labeled streams of four families, for choosing and checking the engine's constants.

Each generator draws its own difficulty (overlap, cluster count, size imbalance, noise dimensions,
drift speed) from the seed, so a range of seeds covers a range of cases.
"""

from collections.abc import Callable
from itertools import count

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

type LabeledPoints = tuple[np.ndarray, np.ndarray]  # label -1 is noise


def _draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_labels(rng: Generator, class_count: int, record_count: int) -> np.ndarray:
    shares = np.exp(rng.choice([0, 0.3, 0.7, 1.2]) * rng.normal(size=class_count))
    return rng.choice(class_count, record_count, p=shares / shares.sum())


def _draw_centers(rng: Generator, radii: np.ndarray, dimensions: int, separation: float):
    """Return centers whose distances are at least `separation` times the mean of their radii."""
    centers = np.zeros((len(radii), dimensions))
    extent = 0.5 * separation * radii.mean() / np.sqrt(dimensions)
    for index in range(1, len(radii)):
        while True:
            candidates = rng.uniform(-extent, extent, (8, 1, dimensions))
            distances = np.linalg.norm(centers[:index] - candidates, axis=2)
            is_free = (distances >= separation * (radii[:index] + radii[index]) / 2).all(axis=1)
            if is_free.any():
                centers[index] = candidates[is_free.argmax(), 0]
                break
            extent *= 1.02
    return centers


def _add_noise(rng: Generator, points: np.ndarray, labels: np.ndarray, share: float):
    is_noise = rng.random(len(points)) < share
    low, high = np.quantile(points, [0.001, 0.999], axis=0)
    margin = (high - low) * rng.choice([0.05, 0.05, 0.5])
    points[is_noise] = rng.uniform(low - margin, high + margin, (is_noise.sum(), len(low)))
    return points, np.where(is_noise, -1, labels)


def _draw_mixture(rng: Generator, record_count: int, dimensions: int, class_count: int):
    radii = np.exp(rng.choice([0, 0.2, 0.5]) * rng.normal(size=class_count))
    separation = 2.6 + _draw_log_uniform(rng, 0.7, 10) + 0.25 * np.sqrt(dimensions)
    centers = _draw_centers(rng, radii, dimensions, separation)
    labels = _draw_labels(rng, class_count, record_count)
    offsets = rng.normal(size=(record_count, dimensions))
    if rng.random() < 0.25:
        offsets /= np.sqrt(rng.chisquare(6, (record_count, 1)) / 5)
    anisotropy = rng.choice([0, 0.25, 0.5])
    for label in range(class_count):
        rotation = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
        deviations = np.exp(anisotropy * rng.normal(size=dimensions))
        deviations *= radii[label] / np.sqrt(np.square(deviations).mean())
        offsets[labels == label] = offsets[labels == label] * deviations @ rotation
    return centers[labels] + offsets, labels


def generate_plane_mixture(rng: Generator, record_count: int) -> LabeledPoints:
    """Two to a hundred round or elliptical clusters in 2 or 3 dimensions, touching or apart."""
    class_count = round(_draw_log_uniform(rng, 2, 100))
    points, labels = _draw_mixture(rng, record_count, rng.choice([1, 2, 2, 2, 2, 3]), class_count)
    return _add_noise(rng, points, labels, rng.choice([0, 0, 0.03, 0.1]))


def _draw_shape(rng: Generator, point_count: int) -> np.ndarray:
    """Return points of one band, ring, arc, spiral or disk, around the origin."""
    kind, position = rng.integers(5), np.linspace(0, 1, 400)
    length, width = _draw_log_uniform(rng, 6, 40), _draw_log_uniform(rng, 0.15, 2.5)
    bend = np.interp(position, np.linspace(0, 1, 6), rng.normal(0, 5, 6))
    curvature = [0 * bend, 2 * np.pi + 0 * bend, 3.5 + 0 * bend, bend, 20 / (1 + 4 * position)][
        kind
    ]
    angle = np.cumsum(curvature) / 400 + rng.uniform(0, 2 * np.pi)
    curve = np.cumsum(np.c_[np.cos(angle), np.sin(angle)], axis=0) * length / 400
    if kind == 0 and rng.random() < 0.5:
        curve, width = curve * 0.1, width + 1.5
    along = rng.random(point_count)
    points = np.c_[[np.interp(along, position, axis) for axis in (curve - curve.mean(0)).T]].T
    if rng.random() < 0.3:
        return points + rng.normal(0, width / 2.5, points.shape)
    return points + rng.uniform(-width, width, points.shape) / 1.3


def generate_shapes(rng: Generator, record_count: int) -> LabeledPoints:
    """Curved shapes packed closely, at times in background noise or crossed by a line of noise."""
    class_count, gap = rng.integers(2, 11), _draw_log_uniform(rng, 0.25, 1.5)
    labels = rng.integers(class_count, size=record_count)
    points, occupied = np.empty((record_count, 2)), np.empty((0, 2))
    for label in range(class_count):
        shape = _draw_shape(rng, max((labels == label).sum(), 300))
        tree = KDTree(occupied)
        for attempt in count():
            shift = rng.normal(0, 0.15 * attempt, 2)
            if tree.query(shape[:300] + shift)[0].min() > gap:
                break
        occupied = np.vstack([occupied, shape[:300] + shift])
        points[labels == label] = shape[: (labels == label).sum()] + shift
    if rng.random() < 0.3:
        on_line = rng.random(record_count) < 0.03
        ends = points[[points[:, 0].argmin(), points[:, 0].argmax()]]
        along = rng.random((on_line.sum(), 1))
        points[on_line] = (
            ends[0] + along * (ends[1] - ends[0]) + rng.normal(0, 0.1, (len(along), 2))
        )
        labels[on_line] = -1
    return _add_noise(rng, points, labels, rng.choice([0, 0, 0.05, 0.1]))


def generate_table_mixture(rng: Generator, record_count: int) -> LabeledPoints:
    """Clusters in 4 to 60 dimensions, beside columns that carry no information."""
    dimensions, class_count = (round(_draw_log_uniform(rng, *span)) for span in ((4, 60), (2, 40)))
    points, labels = _draw_mixture(rng, record_count, dimensions, class_count)
    points = np.c_[points, rng.normal(size=(record_count, rng.choice([0, 0, 3, 10])))]
    return _add_noise(rng, points, labels, rng.choice([0, 0, 0.03]))


def generate_manifolds(rng: Generator, record_count: int) -> LabeledPoints:
    """Classes that are curved sheets of 1 to 6 dimensions with uneven density."""
    dimensions, class_count = (round(_draw_log_uniform(rng, *span)) for span in ((8, 64), (3, 25)))
    labels = _draw_labels(rng, class_count, record_count)
    points = rng.normal(0, rng.uniform(0.1, 0.5), (record_count, dimensions))
    separation, rank = rng.uniform(0.5, 1.3), rng.integers(4, dimensions + 1)
    basis = rng.normal(size=(rank, dimensions)) / np.sqrt(rank)
    for label in range(class_count):
        size, sheet_dimensions = (labels == label).sum(), rng.integers(1, 7)
        modes = rng.normal(0, 0.8, (rng.integers(1, 5), sheet_dimensions))
        latent = modes[rng.integers(len(modes), size=size)]
        latent = latent + rng.normal(0, 0.8, latent.shape)
        hidden = latent @ rng.normal(size=(sheet_dimensions, 12)) / np.sqrt(sheet_dimensions)
        sheet = np.tanh(hidden + rng.normal(size=12)) @ rng.normal(size=(12, rank)) / 3
        sheet = (sheet - sheet.sum(0) / max(size, 1)) * rng.uniform(0.6, 1.4)
        points[labels == label] += (sheet + separation * rng.normal(size=rank)) @ basis
    return points, labels


def generate_topics(rng: Generator, record_count: int) -> LabeledPoints:
    """Unit vectors like text embeddings: related topics, with subtopics and off-topic records."""
    class_count, dimensions = round(_draw_log_uniform(rng, 4, 200)), 96
    labels = _draw_labels(rng, class_count, record_count)
    spectrum = np.arange(1, dimensions + 1) ** -0.35

    def draw_vectors(vector_count: int) -> np.ndarray:
        return rng.normal(size=(vector_count, dimensions)) * spectrum

    domains = draw_vectors(class_count // 6 + 2)
    topics = draw_vectors(class_count)
    topics += rng.uniform(0, 0.8) * domains[rng.integers(len(domains), size=class_count)]
    subtopic_count = max(600 // class_count, 3)
    subtopic = rng.zipf(1.3, record_count) % subtopic_count
    subtopic = np.where(
        rng.random(record_count) < 0.3, subtopic, rng.integers(subtopic_count, size=record_count)
    )
    subtopics = draw_vectors(class_count * subtopic_count)[labels * subtopic_count + subtopic]
    mention = topics[rng.integers(class_count, size=record_count)] * rng.beta(
        1, 3, (record_count, 1)
    )
    points = rng.uniform(0.55, 1) * (
        topics[labels] * rng.uniform(0.6, 1.3, (record_count, 1)) + mention
    )
    points += rng.uniform(0.2, 0.6) * subtopics + draw_vectors(record_count)
    is_noise = rng.random(record_count) < rng.choice([0, 0, 0.08])
    points[is_noise] = draw_vectors(is_noise.sum())
    return points / np.linalg.norm(points, axis=1, keepdims=True), np.where(is_noise, -1, labels)


def generate_templates(rng: Generator, record_count: int) -> LabeledPoints:
    """Vectors like embedded log lines: templates with 1 to 1,000 variants that repeat exactly."""
    class_count, dimensions = round(_draw_log_uniform(rng, 3, 150)), 96
    labels = _draw_labels(rng, class_count, record_count)
    variant_counts = np.where(rng.random(class_count) < 0.4, 1, 1000 ** rng.random(class_count))
    variant = (variant_counts[labels] * rng.random(record_count) ** 2).astype(int)
    systems = rng.normal(size=(class_count // 10 + 1, dimensions))
    points = systems[rng.integers(len(systems), size=class_count)]
    points = (points + rng.normal(0, 0.9, points.shape))[labels]
    parameters = rng.normal(size=(1000, 8))
    for label in range(class_count):
        basis = rng.normal(0, rng.uniform(0.03, 0.15), (8, dimensions))
        points[labels == label] += (parameters @ basis)[variant[labels == label]]
    return points / np.linalg.norm(points, axis=1, keepdims=True), labels


def generate_drift(rng: Generator, record_count: int) -> LabeledPoints:
    """Clusters that translate, orbit, wander or jump, at one radius per 150 to 5,000 records."""
    dimensions, class_count = rng.choice([2, 2, 2, 3, 5, 20]), rng.integers(2, 9)
    radii = np.exp(0.25 * rng.normal(size=class_count))
    centers = _draw_centers(rng, radii, dimensions, 3 + _draw_log_uniform(rng, 0.7, 10))
    centers -= centers.mean(axis=0)
    labels, time = _draw_labels(rng, class_count, record_count), np.arange(record_count)[:, None]
    speed, kind = 1 / _draw_log_uniform(rng, 150, 5000), rng.integers(5)
    headings = rng.normal(size=centers.shape)
    headings /= np.linalg.norm(headings, axis=1, keepdims=True)
    points = centers[labels]
    if kind == 0:
        points += speed * time * headings[0]
    elif kind == 1:
        angle = speed * time[:, 0] / np.linalg.norm(centers, axis=1).max()
        plane = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * angle)
        points[:, 0], points[:, 1] = plane.real, plane.imag
    elif kind == 2:
        is_moving = np.arange(class_count) <= rng.integers(class_count)
        points = (
            1.5 * points
            + (8 * np.sin(speed * time / 8) * headings[labels]) * is_moving[labels, None]
        )
    elif kind == 3:
        period = rng.integers(1000, 5000)
        epoch = (time[:, 0] + rng.integers(period, size=class_count)[labels]) // period
        labels = labels + class_count * epoch
        centers = _draw_centers(rng, np.ones(labels.max() + 1), dimensions, rng.uniform(5, 12))
        points, radii = centers[labels], np.ones(len(centers))
    else:
        points *= 1.4 + 0.6 * np.sin(speed * time / np.linalg.norm(centers, axis=1).max())
    points += radii[labels, None] * rng.normal(size=points.shape)
    return _add_noise(rng, points, labels, rng.choice([0, 0, 0.03]))


def generate_lattice(rng: Generator, record_count: int) -> LabeledPoints:
    """Equal Gaussians packed at one spacing, so that each touches several others."""
    shape = (
        rng.integers(1, 10, 2)
        if rng.random() < 0.7
        else np.array([1, 1, 1]) + rng.integers(3, size=3)
    )
    shape = np.array([2, 1]) if rng.random() < 0.3 else np.maximum(shape, 2)
    centers = np.indices(shape).reshape(len(shape), -1).T.astype(float)
    centers[:, 0] += rng.choice([0, 0.5]) * (centers[:, 1] % 2)
    labels = rng.integers(len(centers), size=record_count)
    spacing = rng.uniform(3.3, 4) if len(centers) == 2 else rng.uniform(3.8, 5.5)
    return centers[labels] * spacing + rng.normal(size=(record_count, len(shape))), labels


def generate_single_cluster(rng: Generator, record_count: int) -> LabeledPoints:
    """One Gaussian, box, band or star: any boundary found in it is false."""
    dimensions, kind = rng.choice([1, 1, 2, 2, 2, 3, 8, 32]), rng.integers(4)
    points = rng.normal(size=(record_count, dimensions))
    if kind == 1:
        points = rng.random(points.shape)
    elif kind == 2:
        points += rng.uniform(0, _draw_log_uniform(rng, 5, 200), (record_count, 1))
    elif kind == 3:
        arms = rng.normal(size=(3, dimensions))
        arms *= rng.uniform(10, 30) / np.linalg.norm(arms, axis=1, keepdims=True)
        points += rng.random((record_count, 1)) * arms[rng.integers(3, size=record_count)]
    return points, np.zeros(record_count, int)


GENERATORS: dict[str, list[Callable[[Generator, int], LabeledPoints]]] = {
    "embeddings": [generate_topics, generate_templates],
    "tabular": [generate_table_mixture, generate_manifolds],
    "shapes": [generate_plane_mixture, generate_shapes, generate_lattice],
    "drift": [generate_drift],
    "single": [generate_single_cluster],
}
