"""Record streams, and a driver that runs them through a pipeline with any batch size."""

from dataclasses import dataclass, field

import numpy as np
import orjson

from shoal import state
from shoal.decoding.batch import Batch
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings, validate_settings
from tests.support.blobs import generate_blobs

START_MS = 1_800_000_000_000


def generate_points(count, dims=2, seed=0, group_count=3):
    """Return points from unit-variance blobs at 20, 40, 60, ... on the diagonal."""
    centers = np.outer(20 * np.arange(1, group_count + 1), np.ones(dims))
    return generate_blobs(centers, count, seed)[0]


def generate_xy_records(count, **options):
    return [{"x": x, "y": y} for x, y in generate_points(count, **options).tolist()]


def build_settings(**settings):
    return validate_settings(PipelineSettings, settings)


def build_batch(pipeline, records, keys=None, times=None, first_offset=0):
    values = [
        record if isinstance(record, bytes | None) else orjson.dumps(record) for record in records
    ]
    if times is None:
        times = START_MS + first_offset + np.arange(len(values))
    times = pipeline.read_times(values, np.asarray(times, np.int64))
    return Batch.from_values(values, times, keys=keys or None, first_offset=first_offset)


@dataclass
class PipelineRun:
    pipeline: Pipeline = field(compare=False)
    lines: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    events: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    members: list = field(default_factory=list)
    notices: list = field(default_factory=list)

    @property
    def assignments(self):
        return [orjson.loads(line) for line in self.lines]

    @property
    def cluster_ids(self):
        return [assignment["cluster"] for assignment in self.assignments]

    @property
    def rejection_reasons(self):
        return {rejection["offset"]: rejection["reason"] for rejection in self.rejections}

    @property
    def field_names(self):
        return [
            name
            for layout_field in self.pipeline.layout.fields
            for name in layout_field.source_names
        ]

    @property
    def notice_text(self):
        return "\n".join(f"{notice.message} {notice.fields}" for notice in self.notices)

    @property
    def centers(self):
        return [
            cluster["centre"]
            for model in self.pipeline.models.values()
            for cluster in model.describe_clusters()
        ]


def run_pipeline(
    records, keys=None, times=None, batch_size=5000, restart=False, registry=None, **settings
):
    result = PipelineRun(Pipeline(build_settings(**settings), registry=registry))
    for start in range(0, len(records), batch_size):
        rows, pipeline = slice(start, start + batch_size), result.pipeline
        batch_times = None if times is None else times[rows]
        output = pipeline.process_batch(
            build_batch(pipeline, records[rows], keys and keys[rows], batch_times, start)
        )
        result.lines += output.assignments
        result.rejections += [orjson.loads(rejection.value) for rejection in output.rejections]
        result.events += output.events
        result.writes += output.writes
        result.members += output.members
        result.notices += output.notices
        if restart:
            saved = state.unpack_state(state.pack_state(pipeline.to_state()))
            result.pipeline = Pipeline.from_state(saved, pipeline.settings)
    return result
