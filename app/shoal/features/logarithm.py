"""Logarithmic scaling of columns whose values span orders of magnitude.

`log` and `exp` are computed from series, because the library versions round differently on
different processors.
"""

import math

import numpy as np

from shoal.numeric.arrays import BoolArray, FloatArray, kernel

_LN_2 = 0.6931471805599453
# In nats per value: the advantage of a log-uniform over a uniform fit that switches a column to
# the logarithm, and that keeps it there. A log-normal column with sigma 1.2 has the first.
_ENTER_ADVANTAGE, _STAY_ADVANTAGE = 1.0, 0.5
_MIN_OFFSET_STEPS = 8  # in units of the resolution, so that small counts stay adjacent


def fit_log_offsets(
    sample: FloatArray, is_eligible: BoolArray, previous: FloatArray | None
) -> FloatArray:
    """Return, per column, the offset of `log(1 + value / offset)`, or 0 for a linear column."""
    offsets = np.zeros(sample.shape[1])
    trim_count = len(sample) // 128
    for column in np.flatnonzero(is_eligible).tolist():
        values = np.sort(sample[:, column])[trim_count : len(sample) - trim_count]
        positive = values[values > 0]
        # With negative values, the logarithm would split a mode at zero in two.
        if values[0] < 0 or len(positive) < max(len(values) // 2, 12):
            continue
        if previous is not None and previous[column]:
            offsets[column] = previous[column]
            if _compute_log_advantage(positive, previous[column]) >= _STAY_ADVANTAGE:
                continue
        steps = np.diff(positive)
        offset = max(positive[0], _MIN_OFFSET_STEPS * steps[steps > 0].min(initial=positive[-1]))
        offsets[column] = offset * (_compute_log_advantage(positive, offset) >= _ENTER_ADVANTAGE)
    return offsets


@kernel
def _compute_log_advantage(sorted_values: FloatArray, offset: float) -> float:
    """Return the mean log-likelihood ratio of a log-uniform to a uniform distribution."""
    low, high = sorted_values[0] + offset, sorted_values[-1] + offset
    if high < 2 * low:
        return 0.0
    total = 0.0
    for value in sorted_values:
        total += _compute_log(value + offset)
    return _compute_log((high - low) / _compute_log(high / low)) - total / len(sorted_values)


@kernel
def apply_logarithm(values: FloatArray, offsets: FloatArray) -> FloatArray:
    result = values.copy()
    for column in np.flatnonzero(offsets):
        for row in range(len(values)):
            value = values[row, column]
            magnitude = _compute_log(1 + min(abs(value) / offsets[column], 1e300))
            result[row, column] = math.copysign(magnitude, value)
    return result


@kernel
def invert_logarithm(values: FloatArray, offsets: FloatArray) -> FloatArray:
    result = values.copy()
    for column in np.flatnonzero(offsets):
        for row in range(len(values)):
            value = values[row, column]
            magnitude = (_compute_exp(min(abs(value), 200.0)) - 1) * offsets[column]
            result[row, column] = math.copysign(magnitude, value)
    return result


@kernel
def _compute_log(value: float) -> float:
    fraction, exponent = math.frexp(value)
    ratio = (2 * fraction - 1) / (2 * fraction + 1)
    series = 0.0
    for power in range(21, 0, -2):  # of atanh
        series = series * ratio * ratio + 1 / power
    return (exponent - 1) * _LN_2 + 2 * ratio * series


@kernel
def _compute_exp(value: float) -> float:
    exponent = int(value / _LN_2)
    remainder, series = value - exponent * _LN_2, 1.0
    for power in range(14, 0, -1):
        series = 1 + series * remainder / power
    return math.ldexp(series, exponent)
