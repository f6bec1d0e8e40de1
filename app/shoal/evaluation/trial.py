"""The evaluation of one engine on a labeled file."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from shoal.errors import InputError
from shoal.evaluation.report import Scores, StreamScorer, average_scores
from shoal.evaluation.truth import UNLABELED, GroundTruth
from shoal.files.labeling import LabeledRows
from shoal.pipeline.pipeline import Pipeline

_WARMING_MARKER = b'"status":"warming"'


@dataclass(frozen=True)
class Trial:
    """The field names are the keys of `shoal evaluate --json`."""

    left_out: dict[str, int]  # the number of unscored rows, by cause
    overall: Scores
    block_mean: Scores
    blocks: list[Scores]


def run_trial(
    pipeline: Pipeline,
    labeled_blocks: Iterable[LabeledRows],
    ground_truth: GroundTruth,
    block_size: int,
) -> Trial:
    scorer = StreamScorer(block_size)
    left_out = {"rejected": 0, "warming": 0, "unlabelled": 0}
    first_reason = ""
    for labeled_rows in labeled_blocks:
        output = labeled_rows.output
        is_ready = np.array([_WARMING_MARKER not in line for line in output.assignments], np.bool_)
        values = [labeled_rows.values[row] for row in compress(output.accepted_rows, is_ready)]
        classes, is_anomalous = ground_truth.read_classes(values)
        left_out["rejected"] += len(output.rejections)
        left_out["warming"] += int((~is_ready).sum())
        left_out["unlabelled"] += int((classes == UNLABELED).sum())
        first_reason = first_reason or next(iter(labeled_rows.get_rejection_reasons().values()), "")
        decoded_rows, points = pipeline.decode_points(values)
        has_label = classes[decoded_rows] != UNLABELED
        if has_label.any():
            scored_rows = decoded_rows[has_label]
            row_numbers = labeled_rows.offsets[output.accepted_rows[is_ready]]
            predicted_labels = output.cluster[is_ready]
            scorer.add_rows(
                row_numbers[scored_rows],
                points[has_label],
                classes[scored_rows],
                predicted_labels[scored_rows],
                is_anomalous[scored_rows],
            )
    overall = scorer.finalize_scores()
    if not scorer.blocks:
        cause = (
            f"rows were rejected ({first_reason})"
            if first_reason
            else "it is too short; try --final"
        )
        raise InputError(f"the file has nothing to score: {cause}")
    ground_truth.check_normal_labels()
    return Trial(left_out, overall, average_scores(scorer.blocks), scorer.blocks)
