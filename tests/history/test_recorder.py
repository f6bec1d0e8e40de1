import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.features.layout import Layout
from shoal.history.pyramid import Pyramid, parse_slot_key
from shoal.history.recorder import HistoryRecorder
from shoal.queries.history import History
from shoal.queries.snapshot import SnapshotStore
from shoal.settings.load import PipelineSettings
from shoal.state import pack_state, split_chunks, unpack_state
from shoal.timestamps import NO_TIME

TICK_MS = 10_000


class RecorderDriver:
    """A fake model, so that a test controls the ids and the steps."""

    def __init__(self, dims=2, **settings):
        layout = Layout(tuple(f"f{n}" for n in range(dims)))
        self.create_recorder = lambda: HistoryRecorder(
            "m", layout, PipelineSettings(**settings), True
        )
        self.recorder, self.store, self.seq = self.create_recorder(), SnapshotStore(), 0

    def run_step(self, points, clock, ids=None, batch_size=10**9):
        self.points = np.ascontiguousarray(points, float)
        self.ids = np.zeros(len(points), np.int64) if ids is None else ids
        for start in range(0, len(points), batch_size):
            rows = slice(start, start + batch_size)
            self.recorder.add_points(self.points[rows], self.ids[rows], self.seq + start)
        self.seq += len(points)
        writes = self.recorder.record_step(self.seq, clock, 0, self)
        for write in writes:
            self.store.apply_record(*write)
        return writes

    def describe_clusters(self):
        return []

    def sample_recent_points(self, count):
        return self.points[-count:], self.ids[-count:]

    def get_engine_summary(self):
        return None

    @property
    def snapshots(self):
        return self.store.get_snapshots("m")

    def get_history(self):
        return History("m", self.snapshots, lambda: iter(()), 0)


def compute_retained_ticks(now, base, detail):
    newest = range(base**detail + 1)
    return {(now // base**order - n) * base**order for order in range(40) for n in newest}


def test_pyramid_at_tick_55_matches_paper():
    driver = RecorderDriver()
    for tick in range(1, 56):
        driver.run_step(np.ones((16, 2)), tick * TICK_MS)
    ticks = [snapshot.tick for snapshot in driver.snapshots]
    assert ticks == [16, 24, 32, 36, 40, 44, 46, 48, 50, 51, 52, 53, 54, 55]


GAPS = st.lists(st.sampled_from([1, 1, 1, 1, 2, 3, 7, 50, 5000]), min_size=1, max_size=120)


@given(st.integers(-3000, 10**8), GAPS, st.integers(2, 3), st.integers(1, 3))
def test_pyramid_retains_snapshot_while_any_covered_tick_is_retained(first, gaps, base, detail):
    pyramid, topic, spans = Pyramid("a/b", base, detail), {}, []
    for tick in (first + np.cumsum(gaps)).tolist():
        spans.append((spans[-1][1] + 1 if spans else tick, tick))
        topic.update(pyramid.add_snapshot(tick, [b"%d" % tick] * (1 + tick % 3)))
    retained = compute_retained_ticks(spans[-1][1], base, detail)
    expected = [last for first, last in spans if any(first <= tick <= last for tick in retained)]
    actual = sorted(int(value) for value in topic.values() if value is not None)
    assert actual == [tick for tick in expected for _ in range(1 + tick % 3)]
    assert {parse_slot_key(key)[0] for key in topic} == {"a/b"}
    topic.update(pyramid.delete_snapshots())
    assert not any(topic.values())


def test_pyramid_over_one_month_uses_under_50_keys():
    pyramid = Pyramid("m", 2, 2)
    ticks = range(180_000_000, 180_000_000 + 30 * 8640, 13)
    assert len({write.key for tick in ticks for write in pyramid.add_snapshot(tick, [b"."])}) < 50


PAUSES = st.lists(
    st.sampled_from([0, 0, 1_000, 4_000, 10_000, 10_000, 25_000, 600_000, 10**8]),
    min_size=10,
    max_size=100,
)


@given(PAUSES, st.sampled_from([(2, 1), (2, 2), (2, 3), (3, 2)]))
def test_horizon_error_is_within_bound_plus_one_tick_and_one_step(pauses, shape):
    base, detail = shape
    driver, step_length = RecorderDriver(1, pyramid_base=base, pyramid_detail=detail), 60
    clocks = 1_800_000_003_000 + np.cumsum(pauses)
    for clock in clocks.tolist():
        driver.run_step(np.zeros((step_length, 1)), clock)
    history, now = driver.get_history(), driver.snapshots[-1].time
    for length in np.geomspace(1_000, 2 * (now - clocks[0]) + 1_000, 25).astype(int).tolist():
        start, end = (
            snapshot["seq"] // step_length for snapshot in history.horizon(length)["snapshots"]
        )
        max_length = (1 + base ** (1 - detail)) * length + TICK_MS
        assert (clocks[:start] > now - length).sum() <= 1, (
            "more than one step of the horizon is excluded"
        )
        assert (clocks[start:end] >= now - max_length).all(), (
            "records older than the bound are included"
        )


@pytest.mark.parametrize("clock", [5 * TICK_MS, NO_TIME])
def test_burst_within_one_tick_gets_provisional_snapshot(clock):
    driver = RecorderDriver()
    for _ in range(100):
        driver.run_step(np.ones((500, 2)), clock)
    first, draft = driver.snapshots
    assert first.seq == 500
    assert draft.seq > 0.85 * driver.seq


def test_horizon_includes_burst_after_idle_period():
    driver = RecorderDriver()
    for clock in [0] * 20 + [86_400_000] * 10:
        driver.run_step(np.ones((500, 2)), clock)
    assert 3000 <= driver.get_history().horizon("1h")["records"] <= 5000


def test_cluster_totals_far_from_zero_keep_precision():
    points = 1.7e12 + np.random.default_rng(0).normal(size=(3000, 2))
    driver = RecorderDriver()
    for tick in range(3):
        driver.run_step(points[1000 * tick : 1000 * (tick + 1)], tick * TICK_MS)
    (row,) = driver.get_history().horizon(TICK_MS)["clusters"]
    last = points[2000:] - 1.7e12
    np.testing.assert_allclose(list(row["spread"].values()), last.std(axis=0), rtol=1e-3)
    assert row["centre"]["f0"] - 1.7e12 == pytest.approx(last[:, 0].mean(), abs=2e-3)


@pytest.mark.parametrize("dims", [1, 3, 40])
def test_snapshots_are_independent_of_batching_and_restarts(dims):
    rng = np.random.default_rng(dims)
    unbatched, batched = RecorderDriver(dims), RecorderDriver(dims)
    for step in range(14):
        points, ids = rng.normal(size=(400, dims)), rng.integers(-1, 5, 400)
        assert unbatched.run_step(points, step * 4000, ids) == batched.run_step(
            points, step * 4000, ids, 19
        )
        state, batched.recorder = (
            unpack_state(pack_state(batched.recorder.to_state())),
            batched.create_recorder(),
        )
        batched.recorder.restore_state(state)
        assert batched.recorder.nbytes == unbatched.recorder.nbytes


@pytest.mark.parametrize(("dims", "ids"), [(2, 1), (4, 300), (768, 1)])
def test_grid_at_any_dimension_is_bounded_and_preserves_weight(dims, ids):
    rng = np.random.default_rng(0)
    driver = RecorderDriver(dims, grid_cells=128, grid_half_life=10**9)
    for tick in range(20):
        driver.run_step(rng.normal(size=(500, dims)), tick * TICK_MS, rng.integers(0, ids, 500))
        coordinates, weights, _ = driver.snapshots[-1].summaries
        assert 16 < len(coordinates) <= 128
        assert coordinates.shape[1] == min(dims, 4)
    assert ids > 128 or weights.sum() == pytest.approx(driver.seq, rel=0.1)


def test_grid_weights_halve_per_half_life():
    driver = RecorderDriver(grid_half_life=500)
    for tick in range(3):
        driver.run_step(np.full((500, 2), tick), tick * TICK_MS, np.full(500, tick))
    assert driver.snapshots[-1].summaries.weights.tolist() == [125, 250, 500]


def test_grid_after_5000_half_lives_is_finite():
    driver, rng = RecorderDriver(max_age="1m"), np.random.default_rng(0)
    driver.run_step(rng.normal(size=(300, 2)), 1_800_000_000_000)
    driver.run_step(
        rng.normal(20, size=(300, 2)), 1_800_000_000_000 + 5000 * 240_000, np.full(300, 1)
    )
    coordinates, weights, ids = driver.snapshots[-1].summaries
    assert (weights.sum(), set(ids)) == (300, {1})
    assert np.isfinite(coordinates).all()


@pytest.mark.parametrize("dims", [2, 30])
def test_grid_with_duplicates_and_outlier_is_finite(dims):
    driver, points = RecorderDriver(dims), np.full((200, dims), 3.0)
    driver.run_step(points, 0)
    points[7] = 1e19
    driver.run_step(points, TICK_MS)
    assert all(np.isfinite(column).all() for column in driver.snapshots[-1].summaries)


def test_projection_separates_groups_that_differ_in_few_columns():
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 2, 500)
    points = rng.normal(size=(500, 100))
    points[:, 60:70] += 3 * ids[:, None]
    driver = RecorderDriver(100)
    driver.run_step(points, 0, ids)
    first = driver.snapshots[-1].state["recent"]["places"][:, 0]
    assert abs(np.corrcoef(first, ids)[0, 1]) > 0.95


def test_snapshot_store_skips_snapshot_with_missing_chunks():
    driver = RecorderDriver()
    driver.run_step(np.ones((16, 2)), 0)
    state, rng = driver.snapshots[0].state, np.random.default_rng(0)
    old, new = (
        split_chunks(pack_state(state | {"seq": n, "more": rng.random(n)}))
        for n in (150_000, 70_000)
    )
    store = SnapshotStore(
        [(b"m/0/%d" % n, chunk) for n, chunk in enumerate(old)] + [(b"junk", b"?")]
    )
    assert [snapshot.seq for snapshot in store.get_snapshots("m")] == [150_000]
    store.apply_record(b"m/0/0", new[0])
    assert store.get_snapshots("m") == []
    store.apply_record(b"m/0/1", new[1])
    assert [snapshot.seq for snapshot in store.get_snapshots("m")] == [70_000]
