"""The contract of every engine. Each entry in ENGINES is tested automatically."""

import multiprocessing
import pickle
from itertools import pairwise

import faiss
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from shoal import Clusterer
from shoal.engines import ENGINES, load_engine_class
from shoal.errors import ShoalError
from shoal.evaluation.measures import adjusted_rand
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.engines import ENGINE_OPTIONS
from shoal.state import pack_state, unpack_state
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import EngineDriver, generate_random_mixture
from tests.support.pipeline_runs import START_MS, PipelineRun, generate_evolving_records

A, B, C, D = (0, 0), (40, 0), (0, 40), (40, 40)
HIGH_DIM_CENTERS = np.random.default_rng(0).uniform(-8, 8, (5, 34))


@pytest.fixture(params=list(ENGINES))
def engine(request):
    return request.param


def generate_lattice_records(dims, count=900):
    """Return records of integers, so that points repeat and distances tie."""
    centers = 12 * np.eye(3, dims)
    points = (centers[np.arange(count) % 3] + 0.6 * generate_blobs([[0] * dims], count)[0]).round()
    return [{"time": START_MS + 40 * row, "v": point} for row, point in enumerate(points.tolist())]


def collect_output(run):
    lines = [line for output in run.outputs for line in output.assignments]
    return lines, run.events, run.writes, pack_state(run.pipeline.to_state())


def predict_ids(model, *centers):
    """Return the most frequent id among records drawn around each of `centers`."""
    labels = (model.predict(generate_blobs([center], 50, seed=99)[0]) for center in centers)
    return [int(np.bincount(ids + 1).argmax()) - 1 for ids in labels]


def get_live_ids(model):
    return {cluster["id"] for cluster in model.clusters}


def select_lifecycle_events(events):
    return [event for event in events if event["type"] not in ("moved", "resized")]


def test_engine_options_lists_every_engine_with_its_options_class():
    classes = [(name, load_engine_class(name).options_class) for name in ENGINES]
    assert classes == list(ENGINE_OPTIONS.items())


@pytest.mark.parametrize(
    "records",
    [generate_evolving_records(1200), generate_lattice_records(6)],
    ids=["evolving", "lattice"],
)
def test_engine_restored_from_checkpoints_gives_identical_bytes(engine, records):
    uninterrupted, restored = (
        PipelineRun(records, engine=engine, window=400),
        PipelineRun(engine=engine, window=400),
    )
    checkpoint_offsets = [0, 7, 16, 17, 101, 333, 334, 750, len(records)]
    for start, end in pairwise(checkpoint_offsets):
        saved = unpack_state(pack_state(restored.pipeline.to_state()))
        restored.pipeline = Pipeline.from_state(saved, restored.pipeline.settings)
        restored.feed_records(records[start:end])
    assert uninterrupted.events
    assert collect_output(restored) == collect_output(uninterrupted)


@pytest.mark.parametrize("dims", [2, 24])
def test_engine_output_with_tied_distances_is_independent_of_batch_size_and_threads(engine, dims):
    records = generate_lattice_records(dims, 600)
    expected = collect_output(PipelineRun(records, 5000, engine=engine, window=300))
    assert expected[1]
    original_threads = faiss.omp_get_max_threads()
    for batch_size, thread_count in ((1, 1), (19, 1), (20, 8), (21, 1)):
        with threadpool_limits(thread_count):
            faiss.omp_set_num_threads(thread_count)
            actual = collect_output(PipelineRun(records, batch_size, engine=engine, window=300))
        faiss.omp_set_num_threads(original_threads)
        assert actual == expected, f"in batches of {batch_size}"


@pytest.mark.parametrize("dims", [2, 24])
def test_assign_points_has_no_side_effects_and_scores_points_independently(engine, dims):
    driver, representatives = EngineDriver(engine, dims, window=500), None
    points = generate_random_mixture(1, dims, 900)
    for batch in np.split(points[:800], 8):
        representatives = driver.run_step(batch) or representatives
    queries = np.vstack([points[700:], np.full((1, dims), 1e15, np.float32)])
    saved = pack_state(driver.engine.to_state())
    rows, scores = driver.engine.assign_points(queries)
    single_results = [driver.engine.assign_points(query[None]) for query in queries]
    driver.engine.find_step_break(driver.window, 0, queries)
    assert pack_state(driver.engine.to_state()) == saved
    assert [(row[0], score[0]) for row, score in single_results] == list(
        zip(rows, scores, strict=True)
    )
    assert len(set(representatives.key)) == len(representatives.key) > rows.max() >= 0
    assert scores.min() >= 0 and scores[:-1].max() <= scores[-1] <= 1


def test_engine_output_is_unchanged_by_reading_the_model(engine):
    points = generate_blobs([A, B], 600)[0]
    control, observed = Clusterer(engine=engine, window=200), Clusterer(engine=engine, window=200)
    expected = control.update(points).cluster
    actual = []
    for batch in np.split(points, 30):
        actual += observed.update(batch).cluster.tolist()
        observed.predict(batch + 5), observed.clusters, observed.to_bytes()
    assert actual == expected.tolist()
    assert observed.to_bytes() == control.to_bytes()


@pytest.mark.parametrize("kind", ["noise", "gaussian", "duplicates", "drifting"])
def test_engine_memory_and_checkpoint_size_are_bounded(engine, kind):
    rng, count = np.random.default_rng(0), 9600
    points = {
        "noise": rng.uniform(0, 100, (count, 3)),
        "gaussian": rng.normal(size=(count, 3)),
        "duplicates": rng.normal(size=(3, 3))[rng.integers(3, size=count)],
        "drifting": rng.normal(size=(count, 3)) + np.arange(count)[:, None] / 500,
    }[kind]
    model, sizes = Clusterer(engine=engine, window=480), []
    for batch in np.split(points, 8):
        model.update(batch)
        sizes.append((len(model.to_bytes()), len(pickle.dumps(model._pipeline.models))))
    assert (np.max(sizes[4:], axis=0) < 1.3 * np.max(sizes[:4], axis=0)).all(), sizes


def test_applied_events_give_the_live_ids_and_every_assigned_id_is_live(engine):
    run = PipelineRun(generate_evolving_records(3000), engine=engine, window=400)
    events, assigned = run.events, [assignment["cluster"] for assignment in run.assignments]
    assert [event["number"] for event in events] == list(range(len(events)))
    ids, used_ids, seq = set(), set(), 0
    for event in select_lifecycle_events(events):
        assert set(assigned[seq : event["seq"]]) <= ids | {None}
        kind, seq = event["type"], event["seq"]
        before = set() if kind == "born" else set(event.get("from", [event["cluster"]]))
        after = set() if kind == "died" else set(event.get("into", [event["cluster"]]))
        assert before <= ids and not (after - before) & used_ids
        ids, used_ids = ids - before | after, used_ids | after
    assert set(assigned[seq:]) <= ids | {None}
    assert ids == set(run.pipeline.models["default"].get_marker()["live"])
    assert used_ids > ids > set()


@pytest.mark.parametrize("centers", [[[0], [30], [60]], [A, B, C, D], HIGH_DIM_CENTERS], ids=len)
def test_engine_with_default_settings_finds_separated_blobs(engine, centers):
    points, labels = generate_blobs(centers, 3000)
    model = Clusterer(engine=engine)
    assert adjusted_rand(labels[2000:], model.update(points).cluster[2000:]) > 0.85
    assert len(model.clusters) == len(centers)


def test_engine_in_768_dimensions_finds_groups_or_raises_an_explanation(engine):
    """Cosine similarities are 0.9 within a group and 0.7 between."""
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=600)
    shared, groups, noise = (rng.normal(size=(count, 768)) for count in (1, 5, 600))
    points = np.sqrt(0.7) * shared + np.sqrt(0.2) * groups[labels] + np.sqrt(0.1) * noise
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    try:
        actual = Clusterer(engine=engine).fit_predict(points)
    except ShoalError as error:
        assert "dimensions" in str(error)
    else:
        assert adjusted_rand(labels, actual) > 0.9


def test_engine_separates_records_that_differ_only_in_a_categorical_field(engine):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    records = [
        {"x": x, "y": y, "port": [22, 23, 8080][label]}
        for label, (x, y) in zip(labels, rng.normal(0, 0.05, (1500, 2)).tolist(), strict=True)
    ]
    model = Clusterer(engine=engine, categorical=["port"], scale="none")
    assert adjusted_rand(labels, model.fit_predict(records)) > 0.9
    assert {str(cluster["centre"]["port"]) for cluster in model.clusters} == {"22", "23", "8080"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_engine_in_forked_child_gives_the_same_labels_as_parent(engine):
    points = generate_blobs(20 * np.eye(3, 24), 1200)[0]
    model = Clusterer(engine=engine)
    model.update(points[:600])
    context = multiprocessing.get_context("fork")
    parent_connection, child_connection = context.Pipe()
    child = context.Process(
        target=lambda: child_connection.send(model.update(points[600:]).cluster)
    )
    child.start()
    try:
        assert parent_connection.poll(120), "the child process sent no result within 120 s"
        assert parent_connection.recv().tolist() == model.update(points[600:]).cluster.tolist()
    finally:
        child.kill()
        child.join()


def test_engine_finds_one_cluster_in_one_gaussian(engine):
    model = Clusterer(engine=engine)
    actual = model.update(generate_blobs([A], 4000)[0]).cluster
    assert len(model.clusters) == 1
    assert np.mean(actual[2000:] >= 0) > 0.85


def test_engine_on_uniform_noise_emits_few_lifecycle_events(engine):
    points = np.random.default_rng(0).random((12_000, 2))
    events = Clusterer(engine=engine, window=2000).update(points).events
    assert len([event for event in select_lifecycle_events(events) if event["seq"] > 4000]) <= 2


def test_engine_finds_two_clusters_in_a_repeated_point_then_a_blob(engine):
    model = Clusterer(engine=engine)
    result = model.update(np.vstack([np.full((1000, 2), 7.0), generate_blobs([D], 1000)[0]]))
    model.flush()
    assert len(model.clusters) == 2
    assert np.isfinite(result.score[~result.warming]).all()
    assert {*model.predict(np.array([[7.0, 7.0]])), *predict_ids(model, D)} == get_live_ids(model)


def test_idle_cluster_dies_while_one_point_of_another_repeats(engine):
    model = Clusterer(engine=engine, window=1000)
    model.update(generate_blobs([A, B], 2000)[0])
    [b] = predict_ids(model, B)
    assert b in get_live_ids(model)
    model.update(np.full((6000, 2), 0.1))
    assert b not in get_live_ids(model) and len(get_live_ids(model)) == 1


def test_surviving_clusters_keep_ids_and_new_cluster_gets_an_unused_id(engine):
    model = Clusterer(engine=engine, window=1000)
    events = model.update(generate_blobs([A, B, C], 2000)[0]).events
    a, b, c = predict_ids(model, A, B, C)
    events += model.update(generate_blobs([B, C], 6000, seed=1)[0]).events
    used_ids = {cluster["id"] for event in events for cluster in event["clusters"]}
    model = Clusterer.from_bytes(model.to_bytes())
    model.update(generate_blobs([B, C, D], 2000, seed=2)[0])
    [d] = predict_ids(model, D)
    assert predict_ids(model, B, C) == [b, c]
    assert get_live_ids(model) == {b, c, d} and a in used_ids and d not in used_ids


def test_engine_finds_one_cluster_in_a_line_in_any_order(engine):
    if engine == "single-pass":
        pytest.skip("single-pass clusters are balls of one radius")
    rng = np.random.default_rng(0)
    line = np.linspace((0, 0), (60, 60), 3000) + rng.normal(0, 0.5, (3000, 2))
    for points in (line, line[::-1], rng.permutation(line)):
        assert len(Clusterer(engine=engine).fit(points).clusters) == 1


def test_extreme_outlier_is_noise_and_leaves_clusters_intact(engine):
    points, labels = generate_blobs([A, B], 1500)
    points[[5, 1400]] = 1e18
    result = Clusterer(engine=engine).update(points)
    assert adjusted_rand(labels[1000:], result.cluster[1000:]) > 0.85
    assert result.cluster[1400] == -1
    assert result.score[1400] > result.score[result.cluster >= 0].max()


def test_cluster_is_replaced_after_a_time_gap_longer_than_max_age(engine):
    model, times = Clusterer(engine=engine, max_age="1m"), START_MS + 50 * np.arange(1000)
    model.update(generate_blobs([A], 1000)[0], times)
    old_ids = get_live_ids(model)
    model.update(generate_blobs([D], 1000)[0], times + 10**9)
    assert len(old_ids) == len(get_live_ids(model)) == 1 and old_ids != get_live_ids(model)


def test_late_and_far_future_timestamps_end_no_cluster(engine):
    model, times = Clusterer(engine=engine, max_age="1m"), START_MS + 50 * np.arange(2000)
    times[1200], times[1400] = 0, 4_071_000_000_000
    points = generate_blobs([A], 2000)[0]
    model.update(points[:1000], times[:1000])
    old_ids = get_live_ids(model)
    actual = model.update(points[1000:], times[1000:]).cluster
    assert get_live_ids(model) == old_ids and np.isin(actual[-500:], list(old_ids)).mean() > 0.8


@pytest.mark.parametrize("count", [0, 1, 2, 17])
def test_fit_predict_on_very_short_stream_labels_every_record(engine, count):
    model = Clusterer(engine=engine)
    actual = model.fit_predict(generate_blobs([A], count)[0])
    assert len(actual) == count and set(actual) <= get_live_ids(model) | {-1}
