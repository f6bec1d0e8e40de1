"""The default engine as a whole."""

import numpy as np
import pytest

from shoal import Clusterer
from shoal.evaluation.measures import adjusted_rand
from shoal.state import pack_state
from tests.support.auto_engine import build_window
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import EngineDriver

CENTERS = [(0, 0), (40, 0), (0, 40)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("group_count", [2, 3])
def test_model_of_40_records_in_obvious_groups_has_a_cluster_per_group(group_count, seed):
    points, labels = generate_blobs(CENTERS[:group_count], 40, seed)
    model = Clusterer()
    clusters = model.fit_predict(points)
    assert len(model.clusters) == group_count
    assert adjusted_rand(labels, clusters) > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_stream_of_40_records_in_two_groups_has_two_clusters_without_a_flush(seed):
    model = Clusterer()
    model.update(generate_blobs(CENTERS[:2], 40, seed)[0])
    assert len(model.clusters) == 2


@pytest.mark.parametrize("initial_count", [300, 1000, 3000])
def test_warm_up_is_true_only_for_clusters_that_were_there_at_the_start(initial_count):
    model = Clusterer()
    initial = model.update(generate_blobs(CENTERS[:2], initial_count)[0]).events
    later = model.update(generate_blobs(CENTERS, 1000, seed=1)[0]).events
    assert {event["warm_up"] for event in initial if event["type"] == "born"} == {True}
    assert [event["warm_up"] for event in later if event["type"] == "born"] == [False]


def test_engine_learning_a_drifting_rounded_stream_does_not_write_the_window():
    points, labels = generate_blobs(CENTERS, 1200)
    points[:, 0] += np.linspace(0, 10, 1200)
    points[:, 1] = points[:, 1].round()
    engine = EngineDriver("auto", 2).engine
    for end in range(200, 1201, 200):
        window = build_window(points[:end], labels[:end])
        expected = pack_state(window.to_state())
        engine.learn_rows(window, 200)
        assert pack_state(window.to_state()) == expected
    assert engine.to_state()["retention"]["velocities"].any()
    engine.flush_pending(window)
    assert pack_state(window.to_state()) == expected
