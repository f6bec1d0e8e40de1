"""Files that earlier releases stored still open and continue."""

import gzip
from operator import itemgetter

import numpy as np
import orjson
import pytest

from shoal import Clusterer
from shoal.pipeline.pipeline import ALGORITHM_VERSION, Pipeline
from shoal.queries.snapshot import Snapshot, SnapshotStore
from shoal.state import FORMAT_VERSION, unpack_state
from shoal.testing import Fixture, assert_matches
from tests.compatibility.deployments import (
    append_input,
    create_deployment,
    process_input,
    restore_topics,
)
from tests.compatibility.scenarios import SCENARIOS
from tests.compatibility.write_fixtures import (
    BLOB_WINDOW,
    BUILDERS,
    CENTERS,
    FIXTURE_DIRECTORY,
    SAVED_RECORD_COUNT,
    DeploymentSpec,
    generate_blob_stream,
    write_missing_fixtures,
)
from tests.support.oracle import assert_one_outcome_per_record
from tests.support.pipeline_runs import PipelineRun


def parametrize_fixtures(kind):
    paths = sorted(FIXTURE_DIRECTORY.glob(f"*/*.{kind}.gz"))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}"
    )


def read_blob(path):
    return gzip.decompress(path.read_bytes())


def load_fixture_state(path):
    return unpack_state(read_blob(path))


def has_current_algorithm(path):
    release = orjson.loads(path.with_name("release.json").read_bytes())
    return release["algorithm_version"] == ALGORITHM_VERSION


def restore_deployment(path):
    """Return the stored deployment, its spec, and the records that it has not received yet."""
    stored = load_fixture_state(path)
    spec = DeploymentSpec(**stored["spec"])
    scenario = SCENARIOS[spec.scenario]
    deployment, records = create_deployment(scenario, spec.engine), scenario.generate_records()
    append_input(deployment, records[: spec.record_count])
    restore_topics(deployment, stored["topics"])
    return deployment, spec, records[spec.record_count :]


def test_current_format_has_every_fixture():
    directory = FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}"
    assert {path.name for path in directory.iterdir()} == BUILDERS.keys(), "run `make fixtures`"


def test_write_missing_fixtures_leaves_existing_files_unchanged(tmp_path):
    existing_paths = [tmp_path / name for name in BUILDERS if name != "release.json"]
    for path in existing_paths:
        path.write_bytes(b"frozen")
    assert write_missing_fixtures(tmp_path) == ["release.json"]
    assert {path.read_bytes() for path in existing_paths} == {b"frozen"}


@parametrize_fixtures("checkpoint")
def test_stored_checkpoint_continues_with_its_ids(path):
    run = PipelineRun(engine=path.name.split(".")[0], window=BLOB_WINDOW)
    run.pipeline = Pipeline.from_state(load_fixture_state(path), run.pipeline.settings)
    ids = run.pipeline.models["default"].get_marker()["live"]
    run.feed_records(generate_blob_stream()[SAVED_RECORD_COUNT:])
    assert len(ids) == len(CENTERS)
    assert run.assignments[0]["seq"] == SAVED_RECORD_COUNT
    for assignments in (run.assignments[:20], run.assignments[-200:]):
        assert {assignment["cluster"] for assignment in assignments} - {None} == set(ids)


@parametrize_fixtures("snapshot")
def test_stored_snapshot_gives_its_clusters_totals_and_summaries(path):
    snapshot = Snapshot(load_fixture_state(path))
    centers = [np.round([*cluster["centre"].values()], -1) for cluster in snapshot.clusters]
    assert sorted(map(tuple, centers)) == sorted(CENTERS)
    assert {cluster["id"] for cluster in snapshot.clusters} <= set(snapshot.totals)
    summaries = snapshot.summaries
    points = snapshot.lift_coordinates(summaries.coordinates, summaries.ids)
    assert np.average(points, 0, summaries.weights) == pytest.approx(np.mean(CENTERS, 0), abs=4)


@parametrize_fixtures("deployment")
def test_stored_deployment_continues_with_its_ids_and_one_outcome_per_record(path):
    deployment, spec, records = restore_deployment(path)
    live_ids = deployment.compute_live_ids()
    process_input(deployment, records[:120])
    # After a kill, another algorithm cannot reproduce the last transactions, and ends their ids.
    if has_current_algorithm(path) or not spec.killed:
        assert deployment.compute_live_ids() >= live_ids
    process_input(deployment, records[120:])
    assert deployment.compute_live_ids()
    assert_one_outcome_per_record(deployment.kafka)


@parametrize_fixtures("deployment")
def test_stored_deployment_replays_its_recorded_order(path):
    deployment, _, _ = restore_deployment(path)
    replayed = deployment.replay_output() + deployment.replay_output("rejected")
    published = deployment.read_assignments() + deployment.read_published("rejected")
    # Another algorithm version may accept other records, but gives each record one outcome.
    get_position = itemgetter("partition", "offset")
    assert published
    assert sorted(map(get_position, replayed)) == sorted(map(get_position, published))
    if has_current_algorithm(path):
        assert sorted(replayed, key=str) == sorted(published, key=str)


@parametrize_fixtures("deployment")
def test_stored_deployment_has_readable_snapshots_of_each_model(path):
    deployment, _, _ = restore_deployment(path)
    (records,) = load_fixture_state(path)["topics"]["snapshots"]
    store = SnapshotStore((key, value) for _, key, value in records)
    assert set(store.models) == {model for model, _ in deployment.compute_live_ids()}
    for snapshot in (snapshot for model in store.models for snapshot in store.get_snapshots(model)):
        summaries = snapshot.summaries
        points = snapshot.lift_coordinates(summaries.coordinates, summaries.ids)
        assert points.shape == (len(summaries.ids), snapshot.layout.dims)


@parametrize_fixtures("clusterer")
def test_saved_clusterer_predicts_and_continues_with_its_ids(path):
    clusterer = Clusterer.from_bytes(read_blob(path))
    ids = {cluster["id"] for cluster in clusterer.clusters}
    records = generate_blob_stream()[SAVED_RECORD_COUNT:]
    assert len(ids) == len(CENTERS)
    assert set(clusterer.predict(records)) - {-1} == ids
    assert set(clusterer.update(records).cluster) - {-1} == ids


@parametrize_fixtures("export")
def test_exported_fixture_reproduces_its_outcomes(path):
    fixture = Fixture.from_bytes(read_blob(path))
    results, expected = fixture.run(), fixture.expected
    assert len(results.assignments) == len(expected.assignments) > 0
    assert len(results.rejections) == len(expected.rejections) > 0
    cluster_ids, expected_ids = (
        {assignment["cluster"] for assignment in output.assignments} - {None}
        for output in (results, expected)
    )
    assert cluster_ids == expected_ids
    if has_current_algorithm(path):
        assert_matches(results, expected)
