"""All measures, per block of a stream and for the whole stream."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import scale

from shoal.evaluation import measures
from shoal.evaluation.cmm import cmm
from shoal.numeric.arrays import AnyArray, BoolArray, FloatArray, IntArray

MEASURE_TITLES = {
    "adjusted_rand": "adjusted Rand",
    "purity": "purity",
    "cross_entropy": "cross entropy",
    "cmm": "CMM",
    "sum_of_squares": "sum of squares",
    "clusters": "clusters",
    "unclustered": "in no cluster",
    "detection_rate": "detection rate",
    "false_alarm_rate": "false alarms",
}

type Scores = dict[str, float]


def score_blocks(
    points: FloatArray,
    true_labels: IntArray,
    predicted_labels: IntArray,
    block_size: int = 1000,
    is_anomalous: BoolArray | None = None,
) -> list[Scores]:
    """Score each block of `block_size` rows. `is_anomalous` defaults to the true noise."""
    is_anomalous = true_labels < 0 if is_anomalous is None else is_anomalous
    scorer = StreamScorer(block_size)
    scorer.add_rows(
        np.arange(len(true_labels)), points, true_labels, predicted_labels, is_anomalous
    )
    scorer.finalize_scores()
    return scorer.blocks


def average_scores(blocks: Sequence[Scores]) -> Scores:
    """Return each measure's mean over the blocks where it is defined, weighted by record count."""
    means = {}
    for name in MEASURE_TITLES:
        weighted_values = [
            (block[name], block["records"]) for block in blocks if not math.isnan(block[name])
        ]
        record_count = sum(count for _, count in weighted_values)
        means[name] = (
            sum(value * count for value, count in weighted_values) / record_count
            if weighted_values
            else math.nan
        )
    return means


def _score_labels(
    true_labels: IntArray, predicted_labels: IntArray, is_anomalous: BoolArray
) -> Scores:
    detection_rate, false_alarm_rate = measures.detection(is_anomalous, predicted_labels)
    return {
        "records": len(true_labels),
        "adjusted_rand": measures.adjusted_rand(true_labels, predicted_labels),
        "purity": measures.purity(true_labels, predicted_labels),
        "cross_entropy": measures.cross_entropy(true_labels, predicted_labels),
        "clusters": measures.cluster_count(predicted_labels),
        "unclustered": float(np.mean(predicted_labels < 0)),
        "detection_rate": detection_rate,
        "false_alarm_rate": false_alarm_rate,
    }


class StreamScorer:
    """Scores a stream incrementally. It stores all labels, but only one block of points."""

    def __init__(self, block_size: int) -> None:
        self.block_size = block_size
        self.blocks: list[Scores] = []
        self._pending_columns: list[AnyArray] = []
        self._labels: list[Sequence[AnyArray]] = []
        self._cluster_means: dict[int, tuple[int, FloatArray]] = {}  # by id: record count and mean
        self._sum_of_squares = 0.0

    def add_rows(
        self,
        rows: IntArray,
        points: FloatArray,
        true_labels: IntArray,
        predicted_labels: IntArray,
        is_anomalous: BoolArray,
    ) -> None:
        columns: list[AnyArray] = [rows, points, true_labels, predicted_labels, is_anomalous]
        if self._pending_columns:
            columns = [
                np.concatenate(pair) for pair in zip(self._pending_columns, columns, strict=True)
            ]
        complete_row_count = len(columns[0]) // self.block_size * self.block_size
        for start in range(0, complete_row_count, self.block_size):
            self._score_block(*(column[start : start + self.block_size] for column in columns))
        self._pending_columns = [column[complete_row_count:] for column in columns]

    def finalize_scores(self) -> Scores:
        """Score the last partial block, and return the scores of the whole stream."""
        if self._pending_columns and len(self._pending_columns[0]):
            self._score_block(*self._pending_columns)
        self._pending_columns = []
        if not self.blocks:
            return {"records": 0} | dict.fromkeys(MEASURE_TITLES, math.nan)
        scores = _score_labels(*map(np.concatenate, zip(*self._labels, strict=True)))
        sum_of_squares = self._sum_of_squares if self._cluster_means else math.nan
        return scores | {
            "cmm": average_scores(self.blocks)["cmm"],
            "sum_of_squares": sum_of_squares,
        }

    def _score_block(
        self,
        rows: IntArray,
        points: FloatArray,
        true_labels: IntArray,
        predicted_labels: IntArray,
        is_anomalous: BoolArray,
    ) -> None:
        self._labels.append((true_labels, predicted_labels, is_anomalous))
        sum_of_squares = measures.sum_of_squares(points, predicted_labels)
        # Standardize, so that CMM does not depend on the fields' units.
        cmm_score = cmm(scale(points - points[0]), true_labels, predicted_labels)
        row_range = {"first_row": int(rows[0]), "last_row": int(rows[-1])}
        scores = _score_labels(true_labels, predicted_labels, is_anomalous)
        self.blocks.append(
            row_range | scores | {"cmm": cmm_score, "sum_of_squares": sum_of_squares}
        )
        self._accumulate_squares(points, predicted_labels, sum_of_squares)

    def _accumulate_squares(
        self, points: FloatArray, predicted_labels: IntArray, sum_of_squares: float
    ) -> None:
        """Add a block's sum of squares, plus the term for the shift of each cluster's mean."""
        self._sum_of_squares += 0 if math.isnan(sum_of_squares) else sum_of_squares
        for cluster in np.unique(predicted_labels[predicted_labels >= 0]).tolist():
            members = points[predicted_labels == cluster]
            count, mean = self._cluster_means.get(cluster, (0, members[0]))
            shift, total = members.mean(axis=0) - mean, count + len(members)
            self._sum_of_squares += float(shift @ shift) * count * len(members) / total
            self._cluster_means[cluster] = total, mean + shift * len(members) / total
