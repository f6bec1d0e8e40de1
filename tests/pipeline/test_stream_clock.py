import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.pipeline.stream_clock import CONFIRMATION_VOTES, StreamClock
from shoal.state import pack_state, unpack_state
from tests.support.record_streams import START_MS, generate_xy_records, run_pipeline

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
YEARS_MS = 50 * 365 * DAY_MS
ROWS = np.arange(1500)
WRONG_ROWS = {
    "run": (ROWS >= 700) & (ROWS < 784),
    "minority": (ROWS >= 300) & (np.random.default_rng(0).random(1500) < 0.35),
}


def compute_clocks(times, partitions=0):
    partitions = np.zeros(len(times), np.int64) + partitions
    return StreamClock().advance_time(partitions, np.asarray(times, np.int64))[0]


@pytest.mark.parametrize("interval_ms", [1, 50, 60_000, HOUR_MS])
@pytest.mark.parametrize("skew_ms", [YEARS_MS, -YEARS_MS, 20 * DAY_MS, -20 * DAY_MS])
@pytest.mark.parametrize("pattern", WRONG_ROWS)
def test_stream_time_with_wrong_clock_follows_the_correct_records(pattern, skew_ms, interval_ms):
    times, is_wrong = START_MS + ROWS * interval_ms, WRONG_ROWS[pattern]
    clocks = compute_clocks(times + is_wrong * skew_ms)
    assert (clocks <= times).all() and (np.diff(clocks) >= 0).all()
    assert np.median((times - clocks)[~is_wrong]) == 0 and times[-1] - clocks[-1] < 9 * interval_ms


@pytest.mark.parametrize("interval_ms", [0, 50, HOUR_MS, DAY_MS])
def test_stream_time_after_real_gap_catches_up_within_the_confirmation_votes(interval_ms):
    times = START_MS + ROWS * interval_ms + (ROWS >= 700) * 400 * DAY_MS
    clocks, confirmed = compute_clocks(times), 700 + CONFIRMATION_VOTES - 1
    assert (clocks[10:700] == times[10:700]).all() and (
        clocks[confirmed:] == times[confirmed:]
    ).all()


def test_stream_time_with_daily_bursts_has_no_lag():
    times = START_MS + ROWS // 20 * DAY_MS + ROWS
    assert (compute_clocks(times) == times)[300:].all()


@pytest.mark.parametrize("first_wrong_row", [0, 300])
def test_stream_time_after_confirmed_wrong_time_returns_with_the_records(first_wrong_row):
    times = START_MS + ROWS * 50
    clocks = compute_clocks(times + ((first_wrong_row <= ROWS) & (ROWS < 600)) * YEARS_MS)
    assert clocks[599] > START_MS + YEARS_MS and (clocks == times)[1250:].all()


def test_stream_time_with_repeated_long_wrong_runs_jumps_only_once():
    rows = np.arange(6000)
    times = START_MS + rows * 50
    clocks = compute_clocks(times + (rows % 1000 >= 800) * YEARS_MS)
    assert (clocks <= times)[1100:].all()


def test_stream_time_with_long_backfill_does_not_rewind():
    times = START_MS + ROWS * 50 - (ROWS >= 1000) * YEARS_MS
    assert (compute_clocks(times)[1000:] == times[999]).all()


def test_stream_time_with_wrong_run_in_its_own_partition_does_not_jump():
    is_wrong = ROWS >= 1000
    assert compute_clocks(START_MS + ROWS + is_wrong * YEARS_MS, is_wrong).max() == START_MS + 999


@given(st.integers(0, 999))
def test_stream_time_is_independent_of_batching_and_restarts(seed):
    rng = np.random.default_rng(seed)
    skews = np.repeat(rng.choice([0, 0, DAY_MS, -DAY_MS, YEARS_MS], 10), 150)
    times, clock, actual = START_MS + ROWS * rng.choice([1, 9000]) + skews, StreamClock(), []
    for part in np.array_split(times, rng.integers(2, 30)):
        actual += clock.advance_time(np.zeros_like(part), part)[0].tolist()
        clock = StreamClock.from_state(unpack_state(pack_state(clock.to_state())))
    assert actual == compute_clocks(times).tolist()


def run_tenants(times, **options):
    """Tenant `idle` sends only the first 200 records."""
    keys = [b"idle"] * 200 + [b"busy"] * (len(times) - 200)
    records = generate_xy_records(len(times))
    return run_pipeline(records, keys, times, model_by="key", max_age="10m", **options)


def count_snapshots(run):
    return sum(value is not None for value in dict(run.writes).values())


@pytest.mark.parametrize("skew_ms", [YEARS_MS, -YEARS_MS])
@pytest.mark.parametrize("pattern", WRONG_ROWS)
def test_pipeline_with_wrong_clock_keeps_models_windows_and_snapshots(pattern, skew_ms):
    times = START_MS + ROWS * 250
    expected, actual = run_tenants(times), run_tenants(times + WRONG_ROWS[pattern] * skew_ms)
    assert list(actual.pipeline.models) == ["idle", "busy"]
    assert len(actual.pipeline.models["busy"].to_state()["window"]["seq"]) == 1300
    assert count_snapshots(actual) >= count_snapshots(expected) - 2 > 10


def test_pipeline_after_real_gap_expires_idle_model_and_keeps_every_later_record():
    times = START_MS + ROWS * 250 + (ROWS >= 1000) * 20 * DAY_MS
    models = run_tenants(times).pipeline.models
    assert list(models) == ["busy"]
    assert models["busy"].to_state()["window"]["clock"].tolist() == times[1000:].tolist()


def test_pipeline_after_rewind_has_sorted_window_and_is_independent_of_batching():
    times = START_MS + ROWS * 250 + ((ROWS >= 500) & (ROWS < 800)) * YEARS_MS
    run = run_tenants(times)
    clock = run.pipeline.models["busy"].to_state()["window"]["clock"]
    assert len(clock) == 1000 and (np.diff(clock) >= 0).all() and clock[-1] == times[-1]
    assert run == run_tenants(times, batch_size=37, restart=True)
