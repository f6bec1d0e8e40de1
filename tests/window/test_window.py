import numpy as np
import pytest

from shoal.window import Window


@pytest.mark.parametrize("records_per_second", [1, 100])
def test_window_with_max_age_covers_that_period_within_its_length(records_per_second):
    window = Window(1, 256, max_age_ms=60_000)
    for start in range(0, 300 * records_per_second, 20):
        clock = np.arange(start, start + 20) * 1000 // records_per_second
        window.append_rows(np.zeros((20, 1), np.float32), start, clock, np.full(20, -1))
        window.expire_rows(20)
    assert 57_000 <= window.clock[-1] - window.clock[0] <= 60_000
    assert len(window) <= 256 + 20
