"""Dithering of rounded columns."""

import numpy as np
import pytest

from shoal.engines.auto.rounding import dither_points

SEQ = np.arange(200)
CONTINUOUS = np.random.default_rng(0).normal(0, 3, (200, 2)).astype(np.float32)
ROUNDED = np.c_[CONTINUOUS[:, 0].round(), CONTINUOUS[:, 1]]


def test_dither_points_spreads_only_the_rounded_column_by_less_than_a_step():
    offsets = dither_points(ROUNDED, SEQ) - ROUNDED
    assert offsets[:, 0].min() < -0.5 and 0.5 < offsets[:, 0].max() < 1
    assert not offsets[:, 1].any()


def test_dither_points_offsets_depend_on_seq_and_not_on_the_row():
    assert (dither_points(ROUNDED[30:], SEQ[30:]) == dither_points(ROUNDED, SEQ)[30:]).all()


@pytest.mark.parametrize(
    "points",
    [CONTINUOUS, np.c_[np.sign(CONTINUOUS[:, 0]), CONTINUOUS[:, 1]], CONTINUOUS[SEQ % 8]],
    ids=["continuous", "categories", "repeated points"],
)
def test_dither_points_without_rounded_amounts_changes_nothing(points):
    assert (dither_points(points, SEQ) == points).all()
