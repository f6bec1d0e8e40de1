"""Data loading, method runners and scoring that the experiments share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import joblib
import numpy as np
import pandas as pd
from river.cluster import DenStream
from sklearn.preprocessing import scale

from bench.learners import split_blocks
from bench.river_peer import create_dbstream, label_then_learn
from bench.streams import KDD_FILE_NAME, load_kdd
from bench.tables import format_rate, format_table
from shoal import Clusterer
from shoal.evaluation.measures import block_rand, encode_labels
from shoal.evaluation.report import MEASURE_TITLES, average_scores, score_blocks
from shoal.numeric.arrays import FloatArray, IntArray

BLOCK_SIZE = 500
WARM_UP_RECORDS = 2_000
_TUNING_RECORDS = 5_000  # the prefix on which a peer's radius is tuned
_RADIUS_FACTORS = 0.25, 0.5, 1.0  # times the square root of the number of fields
_MEASURES = "purity", "cross_entropy", "cmm", "clusters", "unclustered"


class ResultTable(NamedTuple):
    title: str
    rows: list[dict[str, Any]]

    def __str__(self) -> str:
        cells = ([_format_cell(value) for value in row.values()] for row in self.rows)
        return f"### {self.title}\n\n{format_table(list(self.rows[0]), cells)}"


def _format_cell(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else value


class RunResult(NamedTuple):
    cluster_ids: IntArray
    rate: float  # records per CPU second


def read_dataframe(
    data_directory: Path, name: str, record_count: int | None = None
) -> pd.DataFrame:
    return pd.read_csv(
        _find_dataset(data_directory, name), nrows=record_count, dtype={"label": str}
    )


def _find_dataset(data_directory: Path, name: str) -> Path:
    path = data_directory / f"{name}.csv.gz"
    if not path.is_file():
        raise click.ClickException(f"{path} is missing; docs/papers.md lists the data sets")
    return path


def load_dataset(
    data_directory: Path, name: str, record_count: int | None = None
) -> tuple[FloatArray, IntArray]:
    if _find_dataset(data_directory, name).name == KDD_FILE_NAME:
        return load_kdd(data_directory, record_count or 10**6)
    frame = read_dataframe(data_directory, name, record_count)
    labels = encode_labels(frame.pop("label"))
    return np.ascontiguousarray(frame, np.float64), labels


def _time_learner(learn_block: Callable[[FloatArray], Any], points: FloatArray) -> RunResult:
    start = time.process_time()
    predictions = [learn_block(block) for block in split_blocks(points, BLOCK_SIZE)]
    return RunResult(np.concatenate(predictions), len(points) / (time.process_time() - start))


def run_stream(points: FloatArray, **settings: Any) -> RunResult:
    """Run `Clusterer`, which labels each record before learning it."""
    Clusterer(**settings).update(points[:WARM_UP_RECORDS])  # compiles before the measurement
    model = Clusterer(**settings)
    return _time_learner(lambda block: model.update(block).cluster, points)


def label_with_final_model(points: Any, **settings: Any) -> IntArray:
    """Label every record with the last model, as `--final` does."""
    return Clusterer(**settings).fit_predict(points)


_peer_result_cache: dict[tuple[str, str], RunResult] = {}


def run_peer(name: str, points: FloatArray, labels: IntArray) -> RunResult:
    """Run one of river's methods on standardized fields, with whichever of three radii best
    matches the true labels at the start of the stream."""
    key = name, joblib.hash(points)
    if key not in _peer_result_cache:
        create_learner, points = (
            {"DBSTREAM": _create_dbstream_learner, "DenStream": _create_denstream_learner}[name],
            scale(points),
        )

        def score_radius(radius: float) -> float:
            return block_rand(
                labels[:_TUNING_RECORDS],
                _time_learner(create_learner(radius), points[:_TUNING_RECORDS]).cluster_ids,
            )

        radius = max(np.sqrt(points.shape[1]) * np.array(_RADIUS_FACTORS), key=score_radius)
        _peer_result_cache[key] = _time_learner(create_learner(float(radius)), points)
    return _peer_result_cache[key]


def _create_dbstream_learner(radius: float) -> Callable[[FloatArray], Any]:
    model = create_dbstream("KDD").clone({"clustering_threshold": radius})
    return lambda block: label_then_learn(model, [dict(enumerate(x)) for x in block.tolist()])


def _create_denstream_learner(radius: float) -> Callable[[FloatArray], Any]:
    model = DenStream(
        decaying_factor=0.2, beta=0.5, mu=6, epsilon=radius / 2, n_samples_init=BLOCK_SIZE
    )

    def learn_block(block: FloatArray) -> IntArray:
        # DenStream reclusters at every prediction, so predict once and search its centers here.
        rows = [dict(enumerate(x)) for x in block.tolist()]
        model.predict_one(rows[0])
        centers = [
            [*cluster.calc_center(model.timestamp).values()] for cluster in model.clusters.values()
        ]
        predictions = np.full(len(block), -1)
        if centers:
            predictions = np.square(block[:, None] - centers).sum(axis=2).argmin(axis=1)
        for record in rows:
            model.learn_one(record)
        return predictions

    return learn_block


def score_run(points: FloatArray, labels: IntArray, result: RunResult) -> dict[str, Any]:
    """Return the mean scores of the blocks after the warm-up, and their adjusted Rand index."""
    scored_rows = slice(WARM_UP_RECORDS, None)
    means = average_scores(
        score_blocks(
            points[scored_rows], labels[scored_rows], result.cluster_ids[scored_rows], BLOCK_SIZE
        )
    )
    return {
        **{MEASURE_TITLES[name]: means[name] for name in _MEASURES},
        "clusters": f"{means['clusters']:.1f}",
        "adjusted Rand": block_rand(labels, result.cluster_ids, BLOCK_SIZE, WARM_UP_RECORDS),
        "records/s": format_rate(result.rate),
    }
