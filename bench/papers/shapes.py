"""`sndstream` and `sknn` on shapes in a plane: Chameleon, unequal densities, and a bridge."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.papers.common import ResultTable, label_with_final_model, load_dataset
from shoal.evaluation.measures import adjusted_rand, cluster_count
from shoal.numeric.arrays import FloatArray, IntArray

CHAMELEON_DATASETS = "chameleon_t4_8k", "chameleon_t7_10k"
SNDSTREAM_PAPER_OPTIONS = {"k": 10, "min_shared": 4, "outlier_ratio": 1.2, "fence": False}
METHODS: dict[str, dict[str, Any]] = {
    "sndstream, defaults": {"engine": "sndstream"},
    "sndstream, paper's settings": {"engine": "sndstream", "sndstream": SNDSTREAM_PAPER_OPTIONS},
    "sndstream, no fence": {"engine": "sndstream", "sndstream": {"fence": False}},
    "sndstream, no fence or outlier test": {
        "engine": "sndstream",
        "sndstream": {"fence": False, "outlier_ratio": 1e9},
    },
    "sknn, no fence": {"engine": "sknn", "sknn": {"fence": False}},
    "sknn, defaults": {"engine": "sknn"},
}
SEED_COUNT = 10
MIN_ARI = 0.85  # the adjusted Rand index at which two clusters count as found


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    datasets = {name: load_dataset(data_directory, name) for name in CHAMELEON_DATASETS}
    methods_by_k = {f"sknn, k = {k}": {"engine": "sknn", "sknn": {"k": k}} for k in range(15, 31)}
    rows = []
    for method, settings in (METHODS | methods_by_k).items():
        rows.append({"method": method})
        for name, (points, labels) in datasets.items():
            predictions = label_with_final_model(points, window=10_000, **settings)
            rows[-1][name] = (
                f"{adjusted_rand(labels, predictions):.3f} ({cluster_count(predictions)})"
            )
    yield ResultTable("Chameleon, by the last model: adjusted Rand (clusters)", rows)
    generators = {
        "10:1, apart": generate_separated_squares,
        "3:1, touching": generate_touching_squares,
        "bridge": generate_bridged_squares,
        "dense line": partial(generate_bridged_squares, strip_width=0.02, strip_count=120),
    }
    yield ResultTable(
        f"Two clusters, {SEED_COUNT} draws: mean adjusted Rand (draws at {MIN_ARI} or more)",
        [
            {"method": method}
            | {
                name: _score_over_seeds(generate_dataset, settings)
                for name, generate_dataset in generators.items()
            }
            for method, settings in (METHODS | dict(list(methods_by_k.items())[:15:5])).items()
        ],
    )


type DatasetGenerator = Callable[[np.random.Generator], tuple[FloatArray, IntArray]]


def _score_over_seeds(generate_dataset: DatasetGenerator, settings: dict[str, Any]) -> str:
    scores = []
    for seed in range(SEED_COUNT):
        points, labels = generate_dataset(np.random.default_rng(seed))
        predictions = label_with_final_model(points, **settings)
        scores.append(adjusted_rand(labels[labels >= 0], predictions[labels >= 0]))
    return f"{np.mean(scores):.3f} ({np.sum(np.array(scores) >= MIN_ARI)})"


def _sample_boxes(
    rng: np.random.Generator, *boxes: tuple[Any, Any, int, int]
) -> tuple[FloatArray, IntArray]:
    """Sample shuffled uniform points. Each box is (low corner, high corner, count, label)."""
    points = np.vstack([rng.uniform(low, high, (count, 2)) for low, high, count, _ in boxes])
    labels = np.concatenate([np.full(count, label) for *_, count, label in boxes])
    order = rng.permutation(len(labels))
    return points[order], labels[order]


def generate_separated_squares(rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
    """Generate 3,000 points, as in the paper. The squares replace its unavailable figure."""
    noise = ((-0.3, -0.3), (2.6, 1.3), 30, -1)
    return _sample_boxes(rng, ((0, 0), (1, 1), 2700, 0), ((1.3, 0), (2.3, 1), 270, 1), noise)


def generate_touching_squares(rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
    return _sample_boxes(rng, ((0, 0), (1, 1), 2250, 0), ((1, 0), (2, 1), 750, 1))


def generate_bridged_squares(
    rng: np.random.Generator, strip_width: float = 0.1, strip_count: int = 30
) -> tuple[FloatArray, IntArray]:
    """Generate two squares, and a strip between them, by default at a third of their density."""
    strip = ((1, 0.5 - strip_width / 2), (1.6, 0.5 + strip_width / 2), strip_count, -1)
    return _sample_boxes(rng, ((0, 0), (1, 1), 1500, 0), ((1.6, 0), (2.6, 1), 1500, 1), strip)
