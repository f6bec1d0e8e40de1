"""The experiment of Chen, Sun and Xu: `sknn` against k-means at detecting KDD's attacks."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from bench.papers.common import ResultTable, label_with_final_model, read_dataframe
from shoal.evaluation.measures import cluster_count, detection
from shoal.numeric.arrays import IntArray

PREFIX_ROWS, SAMPLE_SIZE, SAMPLE_COUNT, KMEANS_CLUSTERS = 50_000, 10_000, 3, 20
RATE_TITLES = (
    "detection",
    "false alarms",
    "detection, noise left out",
    "false alarms, noise left out",
)
TEXT_FIELDS = ["protocol_type", "service", "flag"]


def run_experiments(data_directory: Path, record_count: int) -> Iterator[ResultTable]:
    frame = read_dataframe(data_directory, "kddcup99_10pct", PREFIX_ROWS)
    is_attack = (frame.pop("label") != "normal").to_numpy()
    methods: dict[str, Callable[[pd.DataFrame], IntArray]] = {
        "sknn, as in the paper": lambda sample: _run_sknn(
            sample, scale="standard", sknn={"k": 20, "max_points": SAMPLE_SIZE, "fence": False}
        ),
        "sknn, defaults": _run_sknn,
        f"k-means, k = {KMEANS_CLUSTERS}": _run_kmeans,
    }
    samples = [
        np.random.default_rng(seed).choice(PREFIX_ROWS, SAMPLE_SIZE, False)
        for seed in range(SAMPLE_COUNT)
    ]
    rows = []
    for method, run_method in methods.items():
        predictions = [run_method(frame.iloc[indices]) for indices in samples]
        pairs = [
            (is_attack[indices], labels)
            for indices, labels in zip(samples, predictions, strict=True)
        ]
        rates = [(*detection(a, p), *detection(a[p >= 0], p[p >= 0])) for a, p in pairs]
        statistics = zip(RATE_TITLES, np.mean(rates, axis=0), np.std(rates, axis=0), strict=True)
        rows.append(
            {
                "method": method,
                **{title: f"{mean:.4f} ± {deviation:.4f}" for title, mean, deviation in statistics},
                "clusters": round(np.mean([cluster_count(labels) for labels in predictions])),
                "in no cluster": float(np.mean(np.array(predictions) < 0)),
            }
        )
    yield ResultTable(
        f"{SAMPLE_COUNT} draws of {SAMPLE_SIZE:,} of KDD's first {PREFIX_ROWS:,} records", rows
    )


def _run_sknn(sample: pd.DataFrame, **settings: object) -> IntArray:
    return label_with_final_model(
        sample,
        engine="sknn",
        window=SAMPLE_SIZE,
        fields=list(sample),
        categorical=TEXT_FIELDS,
        **settings,
    )


def _run_kmeans(sample: pd.DataFrame) -> IntArray:
    """Two different values of a text field lie 1 apart, as they do for `sknn`."""
    one_hot = pd.get_dummies(sample[TEXT_FIELDS], dtype=float) * np.sqrt(0.5)
    points = np.hstack([scale(sample.drop(columns=TEXT_FIELDS).astype(float)), one_hot])
    return KMeans(KMEANS_CLUSTERS, n_init=10, random_state=0).fit_predict(points).astype(np.int64)
