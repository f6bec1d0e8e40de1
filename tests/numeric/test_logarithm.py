"""The processor-independent logarithm."""

import numpy as np
import pytest

from shoal.numeric.logarithm import compute_log


@pytest.mark.parametrize(
    "values",
    [np.linspace(0.5, 4, 1001), np.logspace(-300, 300, 1001), np.nextafter([1.0, 2.0], 0)],
    ids=["mantissas", "exponents", "below a power of two"],
)
def test_compute_log_of_normal_values_is_within_its_documented_error(values):
    assert list(map(compute_log, values)) == pytest.approx(np.log(values), abs=2e-6)
