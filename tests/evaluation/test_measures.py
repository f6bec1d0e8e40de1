import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.evaluation import measures
from shoal.evaluation.cmm import cmm
from shoal.evaluation.report import StreamScorer, average_scores, score_blocks

TRUTH = np.array([0, 0, 0, 1, 1, 1, 1, -1])
FOUND = np.array([5, 5, 5, 5, 9, 9, -1, -1])

# Two classes of three. A point's mean distance to its two nearest neighbors is 1.5, 1 or 1.5.
# The threshold is their mean plus one deviation, so every own-class connectivity is 1.
LINE = np.array([0.0, 1, 2, 10, 11, 12])[:, None]
CLASSES = np.array([0, 0, 0, 1, 1, 1])
KNN_THRESHOLD = 4 / 3 + math.sqrt(1 / 18)


def test_purity_and_cross_entropy_cover_only_clustered_records():
    assert measures.purity(TRUTH, FOUND) == 5 / 6
    bits = -(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25))
    assert measures.cross_entropy(TRUTH, FOUND) == pytest.approx(4 / 6 * bits)
    assert measures.cluster_count(FOUND) == 2


def test_measures_without_clusters_are_nan_or_zero():
    unclustered = np.full(6, -1)
    assert math.isnan(measures.purity(CLASSES, unclustered))
    assert math.isnan(measures.cross_entropy(CLASSES, unclustered))
    assert math.isnan(measures.sum_of_squares(LINE, unclustered))
    assert measures.block_rand(CLASSES, unclustered, skip=0) == 0


def test_sum_of_squares_is_exact_far_from_origin():
    assert measures.sum_of_squares(LINE + 1e9, np.array([4, 4, 4, 7, -1, 7])) == 4


def test_detection_counts_anomalous_clusters_and_unclustered_records():
    anomalous = TRUTH == 1
    assert measures.detection(anomalous, FOUND) == (3 / 4, 1 / 4)


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(-1, 2)), min_size=8, max_size=30))
def test_block_rand_equals_brute_force_pair_count(rows):
    pairs = [
        (a[0] == b[0] >= 0, a[1] == b[1] >= 0)
        for start in range(2, len(rows), 5)
        for a, b in combinations(rows[start : start + 5], 2)
    ]
    true, found, both = (sum(flags) for flags in (*zip(*pairs, strict=True), map(all, pairs)))
    chance = true * found / len(pairs)
    expected = 1 if true == found == both else (both - chance) / ((true + found) / 2 - chance)
    assert measures.block_rand(*np.array(rows).T, block=5, skip=2) == pytest.approx(expected)


@pytest.mark.parametrize("found", [[3, 3, 3, 8, 8, 8], [0, 1, 2, 3, 4, 4]])
def test_cmm_of_pure_clusters_is_one(found):
    assert cmm(LINE, CLASSES, np.array(found)) == 1


def test_cmm_penalizes_misassigned_point_by_distance_to_other_class():
    near, far = np.array([0, 0, 1, 1, 1, 1]), np.array([1, 0, 0, 1, 1, 1])
    assert cmm(LINE, CLASSES, near) == pytest.approx(1 - (1 - KNN_THRESHOLD / 8.5) / 6)
    assert cmm(LINE, CLASSES, far) == pytest.approx(1 - (1 - KNN_THRESHOLD / 10.5) / 6)


def test_cmm_penalizes_missed_point_by_weight():
    found, miss_cost = np.array([-1, 0, 0, 1, 1, 1]), 1 - 1 / math.e
    assert cmm(LINE, CLASSES, found) == pytest.approx(1 - miss_cost / 6)
    weights = np.array([0.5, 1, 1, 1, 1, 1])
    assert cmm(LINE, CLASSES, found, weights) == pytest.approx(1 - 0.5 * miss_cost / 5.5)


def test_cmm_penalizes_noise_only_when_clustered():
    points, truth = np.vstack([LINE, [[20.0]]]), np.append(CLASSES, -1)
    assert cmm(points, truth, truth) == 1
    assert cmm(points, truth, np.append(CLASSES, 1)) == pytest.approx(
        1 - (1 - KNN_THRESHOLD / 8.5) / 7
    )
    assert cmm(points, truth, np.append(CLASSES, 2)) == pytest.approx(1 - 1 / 7)


def test_cmm_discounts_point_far_from_its_class():
    points = np.array([0.0, 1, 2, 3, 20])[:, None]
    knn_distances = np.array([1.5, 1, 1, 1.5, 17.5])
    own_connectivity = (knn_distances.mean() + knn_distances.std()) / 17.5
    expected = 1 - own_connectivity * (1 - 1 / math.e) / (4 + own_connectivity)
    assert cmm(points, np.zeros(5, int), np.array([0, 0, 0, 0, -1])) == pytest.approx(expected)


def test_cmm_does_not_penalize_merging_overlapping_classes():
    assert cmm(np.arange(6.0)[:, None], np.array([0, 1, 0, 1, 0, 1]), np.zeros(6, int)) == 1
    assert cmm(LINE, CLASSES, np.zeros(6, int)) < 0.6


def test_cmm_handles_duplicates_singletons_and_pure_noise():
    assert cmm(np.zeros((4, 2)), np.array([0, 0, 0, 1]), np.zeros(4, int)) == 1
    assert cmm(LINE, np.full(6, -1), np.full(6, -1)) == 1


def test_stream_scorer_scores_do_not_depend_on_batching():
    rng = np.random.default_rng(0)
    points, (truth, found) = rng.normal(size=(250, 3)), rng.integers(-1, 4, (2, 250))
    scorer = StreamScorer(100)
    for rows in np.array_split(np.arange(250), 7):
        scorer.add_rows(rows, points[rows], truth[rows], found[rows], truth[rows] < 0)
    overall = scorer.finalize_scores()
    assert scorer.blocks == score_blocks(points, truth, found, 100)
    assert [block["records"] for block in scorer.blocks] == [100, 100, 50]
    assert overall["sum_of_squares"] == pytest.approx(measures.sum_of_squares(points, found))
    assert overall["purity"] == measures.purity(truth, found)
    assert average_scores(scorer.blocks)["unclustered"] == pytest.approx(np.mean(found < 0))
