"""Loads an engine's numba kernels before they are needed."""

from itertools import islice

from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings
from shoal.testing.script import build_batch, scripted_stream

_RECORD_COUNT = 1500


def precompile_kernels(settings: PipelineSettings) -> None:
    """Run `settings.engine` on synthetic records, so that a failover does not wait for numba."""
    pipeline = Pipeline(PipelineSettings(engine=settings.engine, time_field="time"))
    pipeline.process_batch(build_batch(islice(scripted_stream(), _RECORD_COUNT), pipeline))
