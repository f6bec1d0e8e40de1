import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.neighbors.graph import NeighborGraph, find_distinct_rows
from shoal.neighbors.grid_index import GridIndex
from shoal.neighbors.search import FlatIndex, compute_squared_distance
from shoal.pipeline.clock import PartitionClocks
from shoal.timestamps import NO_TIME
from tests.support.engine_driver import generate_random_mixture


def compute_pairwise_squares(a, b):
    return np.square(a[:, None].astype(float) - b).sum(axis=2)


@given(st.integers(0, 999), st.sampled_from([1, 3, 40]), st.sampled_from([0, 100_000]))
def test_flat_index_with_ties_and_large_offset_matches_brute_force(seed, dims, offset):
    rng = np.random.default_rng(seed)
    points, queries = (
        (rng.integers(0, 6, (count, dims)) + offset).astype(np.float32) for count in (300, 40)
    )
    k = int(rng.integers(1, 20))
    rows, _ = FlatIndex(points).find_nearest(queries, k)
    assert (
        rows == np.argsort(compute_pairwise_squares(queries, points), axis=1, kind="stable")[:, :k]
    ).all()


@given(st.integers(0, 999))
def test_neighbor_graph_after_insertions_and_removals_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    stream, graph = rng.integers(0, 9, (450, 3)).astype(np.float32), NeighborGraph(6)
    for end in range(2, 450, 22):
        seq = np.arange(max(end - 120, 0), end)
        seq = seq[rng.random(len(seq)) < 0.9]
        rows, _ = graph.update(stream[seq], seq)
        exact = compute_pairwise_squares(stream[seq], stream[seq]) + np.diag(
            np.full(len(seq), np.inf)
        )
        assert (rows == np.argsort(exact, axis=1, kind="stable")[:, : min(6, len(seq) - 1)]).all()


def test_neighbor_graph_after_points_move_matches_a_new_graph():
    points, seq = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32), np.arange(200)
    graph = NeighborGraph(6)
    graph.update(points, seq)
    points[::3] += 1
    assert (graph.update(points, seq)[0] == NeighborGraph(6).update(points, seq)[0]).all()


@pytest.mark.parametrize("dims", [3, 16, 34, 384])
def test_compute_squared_distance_sums_in_the_fixed_lane_order(dims):
    for a, b in np.random.default_rng(dims).normal(size=(20, 2, dims)).astype(np.float32):
        blocks, remainder = np.split((a - b) ** 2, [dims // 16 * 16])
        lanes = sum(blocks.reshape(-1, 16), np.zeros(16, np.float32))
        while len(lanes) > 1:
            lanes = np.add(*np.split(lanes, 2))
        assert compute_squared_distance(a, b) == sum(remainder, lanes[0])


def test_find_distinct_rows_counts_copies_at_the_newest_row():
    rows, copy_counts = find_distinct_rows(np.array([[1, 2], [3, 4], [1, 2], [2, 1]], np.float32))
    assert (rows.tolist(), copy_counts.tolist()) == ([1, 2, 3], [1, 2, 1])


@given(
    st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 300), st.integers(1, 40), st.booleans()
)
def test_grid_index_matches_brute_force(seed, dims, count, k, use_integers):
    points = generate_random_mixture(seed, dims, count + 40)
    points = points.round() if use_integers else points
    points[::17] *= 1e6
    exact = compute_pairwise_squares(points, points[:count]).astype(np.float32)
    rows, distances = GridIndex(points[:count]).find_nearest(points, k)
    assert (rows == np.argsort(exact, axis=1, kind="stable")[:, :k]).all()
    assert (distances == np.sqrt(np.take_along_axis(exact, rows, axis=1))).all()


@given(st.lists(st.integers(0, 50), min_size=5, max_size=30))
def test_partition_clock_is_the_running_maximum_of_the_median_of_five(times):
    padded = [NO_TIME] * 4 + times
    medians = [sorted(padded[start : start + 5])[2] for start in range(len(times))]
    clock = PartitionClocks().advance_clocks(np.zeros(len(times), np.int64), np.array(times))
    assert clock.tolist() == np.maximum.accumulate(medians).tolist()
