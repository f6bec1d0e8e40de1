"""When a refit is due."""

import pytest

from shoal.engines.auto.schedule import RefitSchedule


def test_schedule_without_noise_is_due_after_its_interval():
    schedule = RefitSchedule(100, 0.0, 5.0)
    schedule.add_records(99, 0)
    assert not schedule.is_due
    schedule.add_records(1, 0)
    assert schedule.is_due


def test_schedule_with_the_usual_noise_rate_is_not_due_until_noise_surges():
    schedule = RefitSchedule(10_000, 0.1, 5.0)
    for _ in range(50):
        schedule.add_records(100, 10)
        assert not schedule.is_due
    schedule.add_records(100, 26)
    assert schedule.is_due


@pytest.mark.parametrize("noise_rate", [0.0, 0.03, 0.2])
def test_schedule_at_its_noise_limit_is_due(noise_rate):
    schedule = RefitSchedule(10_000, noise_rate, 7.5)
    schedule.add_records(schedule.step_length, schedule.noise_limit)
    assert schedule.is_due


@pytest.mark.parametrize(("remaining", "expected"), [(-3, 16), (100, 100), (10_000, 500)])
def test_step_length_is_the_remaining_count_within_its_limits(remaining, expected):
    assert RefitSchedule(remaining).step_length == expected
