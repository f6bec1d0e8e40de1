"""A logarithm from basic arithmetic. The library's may differ in the last bit by processor."""

import numpy as np

from shoal.numeric.arrays import kernel


@kernel
def compute_log(value: float) -> float:
    """Return the natural logarithm of a positive, normal `value`, to within 2e-6."""
    bits = np.float64(value).view(np.int64)
    mantissa = np.int64(bits & 0xFFFFFFFFFFFFF | 0x3FF0000000000000).view(np.float64)
    ratio = (mantissa - 1.4142135623730951) / (mantissa + 1.4142135623730951)
    series = 2 * ratio * (1 + ratio * ratio * (1 / 3 + ratio * ratio / 5))
    return float(series + ((bits >> 52) - 1022.5) * 0.6931471805599453)
