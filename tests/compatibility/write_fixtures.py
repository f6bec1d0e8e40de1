"""Writes one file of each kind that Shoal stores, in the current format: `make fixtures`.

Every later release must open these files, so none is ever overwritten. When `FORMAT_VERSION`
rises, the files go into a new directory, and the old directories stay.
"""

import gzip
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from shoal import Clusterer
from shoal.engines import ENGINES
from shoal.pipeline.pipeline import ALGORITHM_VERSION
from shoal.queries.snapshot import SnapshotStore
from shoal.replay.runner import TimeRange, run_replay
from shoal.replay.sinks import FixtureSink
from shoal.state import FORMAT_VERSION, pack_state
from tests.compatibility.deployments import (
    WINDOW,
    create_deployment,
    dump_topics,
    get_partitions,
    process_input,
)
from tests.compatibility.scenarios import SCENARIOS
from tests.support.blobs import generate_blob_records
from tests.support.pipeline_runs import START_MS, PipelineRun

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
CENTERS = [(0, 0), (30, 0), (0, 30)]
BLOB_WINDOW = 300
SAVED_RECORD_COUNT = 613  # in the middle of a step


class DeploymentSpec(NamedTuple):
    scenario: str
    engine: str = "auto"
    record_count: int = 313  # enough to fill the window
    killed: bool = False  # leaves transactions after the last checkpoint, to be recomputed


_DEPLOYMENTS = {name: DeploymentSpec(name) for name in SCENARIOS if name != "evolving"} | {
    "model-by": DeploymentSpec("model-by", record_count=SAVED_RECORD_COUNT),
    "buffering": DeploymentSpec("high-dimensional", record_count=10),
    "killed": DeploymentSpec("geo", "sknn", killed=True),
}


def generate_blob_stream():
    return generate_blob_records(range(START_MS, START_MS + 20 * 2000, 20), CENTERS)


def _run_engine(engine):
    records = generate_blob_stream()[:SAVED_RECORD_COUNT]
    return PipelineRun(records, engine=engine, window=BLOB_WINDOW)


def _build_checkpoint(engine):
    return pack_state(_run_engine(engine).pipeline.to_state())


def _build_snapshot(engine):
    return pack_state(SnapshotStore(_run_engine(engine).writes).get_snapshots("default")[-1].state)


def _run_deployment(spec):
    scenario = SCENARIOS[spec.scenario]
    deployment = create_deployment(scenario, spec.engine)
    records = scenario.generate_records()[: spec.record_count]
    process_input(deployment, records, spec.killed)
    return deployment


def _build_deployment(spec):
    """Return the topics of a deployment: checkpoints, progress, order, snapshots and output."""
    deployment = _run_deployment(spec)
    for kind in ("state", "snapshots"):
        for partition in get_partitions(deployment, kind):
            partition.compact_log()
    return pack_state({"spec": spec._asdict(), "topics": dump_topics(deployment)})


def _build_clusterer():
    clusterer = Clusterer(window=WINDOW, time_field="time")
    clusterer.update(generate_blob_stream()[:SAVED_RECORD_COUNT])
    return clusterer.to_bytes()


def _build_export():
    """Return what `shoal replay --from TIME --export` writes."""
    deployment = _run_deployment(DeploymentSpec("geo", "sknn", SAVED_RECORD_COUNT))
    sink = FixtureSink(deployment.create_context())
    since_ms = SCENARIOS["geo"].generate_records()[400].time
    run_replay(deployment.create_context(), TimeRange(since_ms), sink)
    return sink.fixture.to_bytes()


BUILDERS = {
    **{f"{engine}.checkpoint.gz": partial(_build_checkpoint, engine) for engine in ENGINES},
    **{f"{engine}.snapshot.gz": partial(_build_snapshot, engine) for engine in ENGINES},
    **{
        f"{name}.deployment.gz": partial(_build_deployment, spec)
        for name, spec in _DEPLOYMENTS.items()
    },
    "auto.clusterer.gz": _build_clusterer,
    "sknn.export.gz": _build_export,
    "release.json": lambda: orjson.dumps({"algorithm_version": ALGORITHM_VERSION}),
}


def write_missing_fixtures(directory):
    """Write the files that `directory` lacks, and return their names."""
    directory.mkdir(parents=True, exist_ok=True)
    missing_names = [name for name in BUILDERS if not (directory / name).exists()]
    for name in missing_names:
        content = BUILDERS[name]()
        (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return missing_names


if __name__ == "__main__":
    written_names = write_missing_fixtures(FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}")
    if not written_names:
        sys.exit(f"refusing to overwrite the fixtures of format {FORMAT_VERSION}, which all exist")
    print("Wrote", ", ".join(written_names))
