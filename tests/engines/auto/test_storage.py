"""The stored form of the default engine, and its migration."""

import numpy as np

from shoal.state import pack_state, unpack_state
from tests.support.blobs import generate_blobs
from tests.support.engine_driver import EngineDriver, build_partition

CENTERS = np.float32([[0, 0], [40, 0]])


def test_restored_engine_has_the_same_state_and_labels():
    original, restored = EngineDriver("auto", 2), EngineDriver("auto", 2)
    points = generate_blobs(CENTERS, 200)[0].astype(np.float32)
    original.run_step(points)
    saved = pack_state(original.engine.to_state())
    restored.engine.restore_state(unpack_state(saved))
    assert pack_state(restored.engine.to_state()) == saved
    np.testing.assert_equal(*(item.engine.assign_points(points) for item in (original, restored)))


def test_format_1_state_labels_with_its_members_until_the_next_step_refits_the_window():
    driver, (points, labels) = EngineDriver("auto", 2), generate_blobs(CENTERS, 201)
    driver.run_step(points[:200])
    members = {"row": np.array([7, 3]), "points": CENTERS, "reach": np.array([1.0, 3.0])}
    driver.engine.restore_state({"members": members})
    rows, scores = driver.engine.assign_points(CENTERS + np.float32([0, 1]))
    assert rows.tolist() == [7, 3] and scores.tolist() == [0.5, 0.25]
    keys, _, _, groups = driver.run_step(points[200:])
    assert keys.tolist() == list(range(201))
    members = keys[groups >= 0]
    assert len(members) > 190
    assert build_partition(members, groups[members]) == build_partition(members, labels[members])
