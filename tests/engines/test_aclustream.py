import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.engines import boxes
from shoal.engines.aclustream import group_by_mode
from shoal.numeric.indexing import hash_seq
from tests.support.engine_driver import EngineDriver, build_partition, generate_random_mixture


@dataclass(eq=False)
class Box:
    founder: int
    low: np.ndarray
    high: np.ndarray
    count: float = 0.0
    period_count: float = 0.0
    sums: np.ndarray | float = 0.0
    squares: np.ndarray | float = 0.0
    time_sum: float = 0.0

    def contains_point(self, point):
        return ((self.low <= point) & (point < self.high)).all()

    @property
    def volume(self):
        return (self.high - self.low).prod()

    @property
    def density(self):
        return self.count / self.volume


class ReferenceMethod:
    """The method on unit cells, with a list of boxes, and sums relative to the origin."""

    def __init__(self, **options):
        vars(self).update(options)
        self.boxes, self.seq = [], 0

    def add_point(self, point):
        box = next((box for box in self.boxes if box.contains_point(point)), None)
        draw = hash_seq(~np.array([self.seq % 8191]))[0] / 2**31
        if box is None and (self.seq < self.period or draw < self.start_probability):
            self.boxes.append(box := Box(self.seq, np.floor(point), np.floor(point) + 1))
        if box:
            box.count, box.period_count, box.time_sum = (
                box.count + 1,
                box.period_count + 1,
                box.time_sum + self.seq,
            )
            box.sums, box.squares = box.sums + point, box.squares + point**2
        self.seq += 1
        if self.seq % self.period == 0:
            self.end_period(self.min_density * self.seq / self.period)

    def end_period(self, threshold):
        unpaired = [box for box in self.boxes if box.density >= threshold]
        for box, axis in itertools.product(list(unpaired), range(len(self.boxes[0].low))):
            other = next(
                (o for o in unpaired if box in unpaired and self.can_merge(box, o, axis)), None
            )
            if other:
                for name in ("count", "period_count", "sums", "squares", "time_sum"):
                    setattr(box, name, getattr(box, name) + getattr(other, name))
                box.high, unpaired = other.high, [o for o in unpaired if o not in (box, other)]
                self.boxes.remove(other)
        for box in list(self.boxes):
            if box.density < threshold and box.period_count < 0.6 * self.min_density * box.volume:
                self.boxes.remove(box)
            elif box.density < threshold:
                shrink_box(box)
            box.period_count = 0

    def can_merge(self, box, other, axis):
        other_axes = np.arange(len(box.low)) != axis
        has_equal_face = (box.low == other.low)[other_axes].all() and (box.high == other.high)[
            other_axes
        ].all()
        is_similar = 1 / 1.5 <= box.density / other.density <= 1.5
        is_small = box.volume + other.volume <= self.max_volume
        return has_equal_face and box.high[axis] == other.low[axis] and is_similar and is_small


def shrink_box(box):
    box.low, box.high = box.low.copy(), box.high.copy()
    for axis in np.flatnonzero(box.high - box.low > 1):
        low, high, mean = box.low[axis], box.high[axis], box.sums[axis] / box.count
        deviation = np.sqrt(max(box.squares[axis] / box.count - mean**2, 0))
        center_offset = (mean - (low + high) / 2) / (high - low)
        if deviation <= (high - low) / np.sqrt(48):
            box.low[axis] = max(np.floor(mean - 2 * deviation), low)
            box.high[axis] = min(np.floor(mean + 2 * deviation) + 1, high)
        elif abs(center_offset) > 1 / 8:
            half = np.ceil((high - low) / 2)
            box.low[axis] = high - half if center_offset > 0 else low
            box.high[axis], middle = box.low[axis] + half, box.low[axis] + half / 2
            box.sums[axis] = box.count * middle
            box.squares[axis] = box.count * (middle**2 + half**2 / 12)
            for name in ("count", "sums", "squares", "time_sum"):
                setattr(box, name, getattr(box, name) * min(0.5 + 2 * abs(center_offset), 1))
            return


def create_driver(dims, **options):
    options = {"cell_size": 1, "start_probability": 1, **options}
    return EngineDriver("aclustream", dims, options)


def run_period(driver, points):
    driver.run_step(np.asarray(points, np.float32).reshape(len(points), -1))
    driver.engine.flush_pending(driver.window)
    shape = driver.engine.columns.get_column("shape")
    return sorted((*corner, *span) for corner, span in shape.tolist())


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    seed=st.integers(0, 999),
    dims=st.integers(1, 3),
    options=st.fixed_dictionaries(
        {
            "min_density": st.sampled_from([0.53, 1.57, 4.01]),
            "start_probability": st.sampled_from([0.3, 1.0]),
            "max_volume": st.sampled_from([2, 6, 18]),
        }
    ),
)
def test_boxes_match_reference_implementation(seed, dims, options):
    driver, reference = (
        create_driver(dims, period=64, **options),
        ReferenceMethod(period=64, **options),
    )
    stream = generate_random_mixture(seed, dims, 640)
    stream[256:] += np.linspace(0, 3, 384, dtype=np.float32)[:, None]  # makes old boxes sparse
    for points in np.split(stream, 10):
        run_period(driver, points)
        for point in points.astype(float):
            reference.add_point(point)
        columns, by_founder = driver.engine.columns, {box.founder: box for box in reference.boxes}
        assert sorted(columns.get_column("founder")) == sorted(by_founder)
        # The paper merges in its hash table's order, which is arbitrary: follow the engine's.
        reference.boxes = [by_founder[founder] for founder in columns.get_column("founder")]
        for row, box in enumerate(reference.boxes):
            corner, span = columns["shape"][row]
            assert (corner.tolist(), span.tolist()) == (list(box.low), list(box.high - box.low))
            count, _, time_sum, _ = columns["tally"][row]
            assert (count, time_sum) == pytest.approx((box.count, box.time_sum))
            assert np.allclose(columns["sums"][row, boxes.SUM] + count * corner, box.sums)
        cell_keys = boxes.list_covered_cells(
            columns.get_column("shape"), driver.engine.key_strides
        )[0]
        assert len(set(cell_keys)) == len(cell_keys)


def create_driver_with_merged_box():
    driver = create_driver(1, period=64, min_density=12, max_volume=4)
    uniform = np.arange(64) / 16
    assert run_period(driver, uniform) == [(0, 2), (2, 2)]
    assert run_period(driver, uniform) == [(0, 4)]
    return driver


def test_sparse_box_is_split_to_the_half_with_its_records():
    driver = create_driver_with_merged_box()
    skewed = [*np.linspace(2, 3.99, 32), *[50] * 32]
    shapes = [run_period(driver, skewed)[0] for _ in range(5)]
    assert shapes[0] == (0, 4)
    assert shapes[-1] == (2, 2)


def test_sparse_box_with_low_variance_shrinks_around_its_records():
    driver = create_driver(1, period=64, min_density=12, max_volume=2)
    assert run_period(driver, [0.99, 1.01] * 32) == [(0, 2)]
    shapes = [run_period(driver, [1.3] * 15 + [50] * 49)[0] for _ in range(60)]
    assert shapes[0] == (0, 2)
    assert shapes[-1] == (1, 1)


def test_dense_box_survives_idle_periods_until_the_threshold_passes_it():
    driver = create_driver(1, period=64, min_density=10)
    run_period(driver, [0.5] * 64)
    has_box = [(0, 1) in run_period(driver, [50] * 64) for _ in range(7)]
    assert has_box == [True] * 5 + [False] * 2


def test_record_outside_every_box_creates_one_with_start_probability():
    driver = create_driver(1, period=4096, start_probability=0.25)
    run_period(driver, [-5] * 2100)
    assert len(run_period(driver, np.arange(1000))) == pytest.approx(250, abs=45)


def test_get_summaries_returns_the_boxes():
    driver = create_driver_with_merged_box()
    summaries = driver.engine.get_summaries()
    assert summaries.weight.tolist() == [128]
    assert summaries.points[0, 0] == pytest.approx(2 - 1 / 32)


def test_box_count_is_limited_to_max_boxes():
    driver = create_driver(3, cell_size=0.01, period=500, min_density=0.001, max_boxes=50)
    assert len(run_period(driver, generate_random_mixture(0, 3, 2000))) == 50


@pytest.mark.parametrize(
    ("profile", "mode_count"),
    [([100, 20, 90], 2), ([100, 70, 90], 1), ([4, 1.5, 3], 1), ([100, 20, 90, 10, 80, 70, 85], 3)],
)
def test_group_by_mode_separates_modes_only_at_a_deep_significant_saddle(profile, mode_count):
    order = np.argsort(np.negative(profile))
    rank = np.argsort(order)
    group = group_by_mode(np.array(profile, float)[order], np.stack([rank[:-1], rank[1:]], axis=1))
    assert len(build_partition(order, group)) == mode_count
