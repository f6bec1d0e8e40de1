"""The three experiments of Fan, Qian and Yao: `knn-incremental` on Iris and Wine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.papers.common import ResultTable, label_with_final_model, load_dataset
from shoal.evaluation.measures import adjusted_rand, cluster_count, purity
from shoal.numeric.arrays import FloatArray, IntArray

PUBLISHED_PURITY = {
    "all classes at the start": {"iris": 0.8911, "wine": 0.6925},
    "a class unseen, and noise": {"iris": 0.9072, "wine": 0.8912},
    "two clusters that must split": {"iris": 0.9183, "wine": 0.8952},
}
# The paper sets its two thresholds for each data set, and does not say to what.
OPTION_VARIANTS: dict[str, dict[str, Any] | None] = {
    "paper's start": {"merge": False},
    "and eager thresholds": {"merge": False, "tightness": 0, "separation": 1.5},
    "defaults": None,
}
ORDER_COUNT, NOISE_COUNT = 30, 10


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    rows = []
    for index, (experiment, published) in enumerate(PUBLISHED_PURITY.items()):
        for name, published_purity in published.items():
            points, labels = load_dataset(data_directory, name)
            orders = [_generate_order(index, seed, points, labels) for seed in range(ORDER_COUNT)]
            row = {
                "experiment": experiment,
                "set": name,
                "published purity": f"{published_purity:.4f}",
            }
            rows.append(
                row
                | {
                    title: _format_mean_scores(orders, variant)
                    for title, variant in OPTION_VARIANTS.items()
                }
            )
    title = f"knn-incremental, means over {ORDER_COUNT} orders"
    yield ResultTable(f"{title}: purity (adjusted Rand, clusters, share in no cluster)", rows)


type ArrivalOrder = tuple[FloatArray, IntArray, dict[str, Any]]


def _generate_order(
    experiment: int, seed: int, points: FloatArray, labels: IntArray
) -> ArrivalOrder:
    """Return the points and labels in arrival order, and the engine's initial options.

    The paper's record counts are not available."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    initial_options = {
        "start_records": len(labels) // 2,
        "start_clusters": 3 if experiment == 0 else 2,
    }
    if experiment == 1:
        is_unseen = labels[order] == seed % 3
        low, high = points.min(axis=0), points.max(axis=0)
        noise = rng.uniform(1.5 * low - high / 2, 1.5 * high - low / 2, (NOISE_COUNT, len(low)))
        late_rows = rng.permutation(
            np.append(order[is_unseen], len(labels) + np.arange(NOISE_COUNT))
        )
        order, initial_options["start_records"] = (
            np.append(order[~is_unseen], late_rows),
            int((~is_unseen).sum()),
        )
        points, labels = np.vstack([points, noise]), np.append(labels, np.full(NOISE_COUNT, -1))
    return points[order], labels[order], initial_options


def _format_mean_scores(orders: list[ArrivalOrder], variant: dict[str, Any] | None) -> str:
    scores = []
    for points, labels, initial_options in orders:
        options = initial_options | variant if variant else {}
        predictions = label_with_final_model(
            points, engine="knn-incremental", **{"knn-incremental": options}
        )
        measures = (
            purity(labels, predictions),
            adjusted_rand(labels, predictions),
            cluster_count(predictions),
        )
        scores.append((*measures, np.mean(predictions < 0)))
    return "{:.3f} ({:.2f}, {:.1f}, {:.2f})".format(*np.mean(scores, axis=0))
