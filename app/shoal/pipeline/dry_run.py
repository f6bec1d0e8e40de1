"""A dry run over a sample: the fields and times that would be used, and the rejections."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.decoding.batch import Batch
from shoal.decoding.records import Notice
from shoal.features.layout import Layout
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings


class DryRunResult(NamedTuple):
    layout: Layout | None  # None if no record could be used
    points: FloatArray  # unscaled
    notices: list[Notice]
    rejection_counts: Counter[str]  # by reason
    times: IntArray  # of the accepted records


def perform_dry_run(
    settings: PipelineSettings,
    values: Sequence[bytes | None],
    keys: Sequence[bytes | None],
    timestamps: Sequence[int] | IntArray,
    registry: Any = None,
) -> DryRunResult:
    """Run the records through a real `Pipeline`, so that the result matches a worker's."""
    pipeline = Pipeline(settings, snapshots=False, registry=registry)
    times = pipeline.read_times(values, np.array(timestamps, np.int64))
    output = pipeline.process_batch(Batch.from_values(values, times, keys=keys))
    notices = output.notices + (pipeline.flush().notices if pipeline.is_buffering else [])
    _, points = pipeline.decode_points([values[row] for row in np.unique(output.accepted_rows)])
    counts = Counter(rejection.reason for rejection in output.rejections)
    return DryRunResult(pipeline.layout, points, notices, counts, times[output.accepted_rows])
