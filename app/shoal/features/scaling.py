"""The transform from the user's units to the space in which distances are measured."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from shoal.features.layout import ColumnKind, Layout
from shoal.features.logarithm import apply_logarithm, fit_log_offsets, invert_logarithm
from shoal.migration import StateFormat
from shoal.numeric.arrays import FloatArray, IntArray, PointArray, kernel
from shoal.numeric.indexing import sample_evenly
from shoal.state import State

_MAX_SCALED_VALUE = 1e15  # its square, summed over all columns, fits a float32
_SAME_UNIT_RATIO = 4.0  # columns whose spreads are within this ratio share a unit
# Two or three continuous columns are often the axes of a picture, which may be wide and flat.
_PICTURE_RATIO, _MAX_PICTURE_DIMS = 12.0, 3
_MIN_AGREEING_COLUMNS = 6  # with fewer, similar spreads are no evidence of a shared unit
_KNEE_SPREADS = 4.0  # distance from the median, in spreads, at which compression starts
_SPREAD_DECAY = 0.9  # fraction of the previous spread that a refit retains
_MIN_FULL_RANGE_ROWS = 100  # from this sample size, one differing value gives a nonzero spread


def _add_log_offset(state: State) -> State:
    return state | {"log_offset": np.zeros(len(state["origin"]))}


_FORMAT = StateFormat("the stored scaling", [_add_log_offset])


@dataclass(frozen=True)
class Scaling:
    """Per column: `(value - origin) * gain`, compressed logarithmically beyond `knee`. Where
    `log_offset` is not 0, `value` stands for `log(1 + value / log_offset)`."""

    origin: FloatArray
    gain: FloatArray
    knee: FloatArray
    spread: FloatArray  # the measured spread, or the decayed previous one if larger
    log_offset: FloatArray

    @cached_property
    def _has_logarithm(self) -> bool:
        return bool(self.log_offset.any())

    def transform(self, values: FloatArray) -> PointArray:
        if self._has_logarithm:
            values = apply_logarithm(values, self.log_offset)
        points = np.empty(values.shape, np.float32)
        _transform_values(values, self.origin, self.gain, self.knee, points)
        return points

    def transform_incomplete(self, values: FloatArray) -> FloatArray:
        """As `transform`, for `values` that contain NaN, which is preserved."""
        is_missing = np.isnan(values)
        points = self.transform(np.where(is_missing, 0.0, values))
        return np.where(is_missing, np.nan, points.astype(np.float64))

    def inverse_transform(self, points: PointArray) -> FloatArray:
        values = _invert_points(points, self.origin, self.gain, self.knee)
        return invert_logarithm(values, self.log_offset) if self._has_logarithm else values

    def to_state(self) -> State:
        linear = {"origin": self.origin, "gain": self.gain, "knee": self.knee}
        return _FORMAT.add_version(linear | {"spread": self.spread, "log_offset": self.log_offset})

    @classmethod
    def from_state(cls, state: State) -> Self:
        state = _FORMAT.upgrade_state(state)
        return cls(*(state[key] for key in ("origin", "gain", "knee", "spread", "log_offset")))


def fit_scaling(
    sample: FloatArray, layout: Layout, mode: str, previous: Scaling | None, is_stable: bool = False
) -> Scaling:
    """Fit a scaling to `sample`. The result shares the arrays of `previous` (callers compare
    them by identity) unless they fit poorly. With `is_stable`, earlier spreads decay gradually
    and the tolerance for keeping `previous` is wider."""
    is_eligible = layout.is_measurement & (mode == "auto")
    log_offset = fit_log_offsets(sample, is_eligible, previous.log_offset if previous else None)
    if previous and (log_offset != previous.log_offset).any():
        previous = None
    sorted_sample = np.sort(apply_logarithm(sample, log_offset), axis=0)
    origin, spread = sorted_sample[len(sample) // 2], _measure_spread(sorted_sample, mode)
    if previous and is_stable:
        spread = np.maximum(spread, previous.spread * _SPREAD_DECAY)
    estimates = _estimate_spreads(spread, sorted_sample, layout, mode)
    may_share_unit = mode == "auto" and not log_offset.any()
    has_same_unit = may_share_unit and _share_unit(estimates, sorted_sample, layout.column_kinds)
    divisors = _compute_divisors(estimates, layout.column_kinds, mode, has_same_unit)
    gain = layout.column_weights / divisors
    knee = np.full(len(gain), _MAX_SCALED_VALUE)
    if mode == "auto" and spread.any():
        extent = np.where(spread > 0, spread * gain, np.median((spread * gain)[spread > 0]))
        knee = np.where(layout.column_kinds == ColumnKind.NUMBER, _KNEE_SPREADS * extent, knee)
    candidate = Scaling(origin, gain, knee, spread, log_offset)
    if previous is None or (spread.any() and _is_out_of_range(previous, candidate)):
        return candidate
    if _is_close_enough(previous, candidate, estimates, layout, mode, is_stable):
        return replace(previous, spread=spread)
    return candidate


def _estimate_spreads(
    spread: FloatArray, sorted_sample: FloatArray, layout: Layout, mode: str
) -> list[FloatArray]:
    """Return the spreads with and, in mode `auto`, also without the gaps between modes. Both
    columns of a periodic field get the larger of theirs, here and in `spread`."""
    pairs = layout.periodic_columns
    spread[pairs] = spread[pairs].max(axis=1, keepdims=True)
    if mode != "auto":
        return [spread]
    estimates = [
        _widen_sparse_columns(estimate, sorted_sample)
        for estimate in (spread, spread * _compute_dense_fraction(sorted_sample))
    ]
    for estimate in estimates:
        estimate[pairs] = estimate[pairs].max(axis=1, keepdims=True)
    return estimates


def _share_unit(
    spread_estimates: list[FloatArray], sorted_sample: FloatArray, column_kinds: IntArray
) -> bool:
    """Return whether the numeric columns may be compared in the user's own units."""
    is_scalar = (column_kinds == ColumnKind.NUMBER) & (spread_estimates[-1] > 0)
    ratios = [_compute_max_min_ratio(estimate[is_scalar]) for estimate in spread_estimates]
    if min(ratios) <= _SAME_UNIT_RATIO:
        return True
    # A narrow column that consists of gaps or of a few values separates clusters, so it is widened.
    if is_scalar.sum() > _MAX_PICTURE_DIMS or max(ratios) > _PICTURE_RATIO:
        return False
    quantiles = sample_evenly(np.arange(len(sorted_sample)), 16)
    return bool((np.median(np.diff(sorted_sample[quantiles], axis=0), axis=0) > 0)[is_scalar].all())


def _is_close_enough(
    previous: Scaling,
    candidate: Scaling,
    spread_estimates: list[FloatArray],
    layout: Layout,
    mode: str,
    is_stable: bool,
) -> bool:
    """Return whether `previous` weights the columns nearly as `candidate` does."""
    gain_change, kinds = candidate.gain / previous.gain, layout.column_kinds
    is_relevant = (candidate.spread > 0) | (kinds == ColumnKind.CATEGORY)
    gain_ratio = _compute_max_min_ratio(gain_change * is_relevant)
    if mode == "auto" and is_stable:
        spread_ratio = min(
            _compute_max_min_ratio(estimate * previous.gain / layout.column_weights)
            for estimate in spread_estimates
        )
        has_same_unit = spread_ratio <= 1.5 * _SAME_UNIT_RATIO
        return gain_ratio <= 2.5 or (has_same_unit and bool((kinds == ColumnKind.NUMBER).all()))
    return gain_ratio <= 1.3 and (mode != "standard" or 0.7 < float(np.median(gain_change)) < 1.4)


def _measure_spread(sorted_sample: FloatArray, mode: str) -> FloatArray:
    """Return each column's trimmed range, or its standard deviation in mode `standard`."""
    row_count, median = len(sorted_sample), sorted_sample[len(sorted_sample) // 2]
    trim_count = min(max(row_count // 128, 1), (row_count - 1) // 4)
    spread = sorted_sample[-1 - trim_count] - sorted_sample[trim_count]
    if row_count >= _MIN_FULL_RANGE_ROWS:
        spread = np.where(spread > 0, spread, sorted_sample[-1] - sorted_sample[0])
    if mode == "standard":
        spread = np.clip(sorted_sample - median, -100 * spread, 100 * spread).std(axis=0)
    return np.where(spread > np.abs(median) * 1e-15, spread, 0)


def _compute_dense_fraction(sorted_sample: FloatArray) -> FloatArray:
    """Return the fraction of each column's range that is not a gap between modes. A column that
    is wide because it separates clusters must not be scaled down for that."""
    quantile_gaps = np.diff(sorted_sample[(np.arange(1, 64, 2) * len(sorted_sample)) // 64], axis=0)
    median_gap = np.sort(quantile_gaps, axis=0)[len(quantile_gaps) // 2]
    excess_gap = np.maximum(quantile_gaps[1:-1] - 4 * median_gap, 0).sum(axis=0) * (median_gap > 0)
    fraction: FloatArray = np.maximum(
        1 - excess_gap / np.maximum(quantile_gaps.sum(axis=0), 1e-300), 1 / 8
    )
    return fraction


def _widen_sparse_columns(estimate: FloatArray, sorted_sample: FloatArray) -> FloatArray:
    """Raise the spread of nearly constant columns toward the median of the others, if those
    agree. Such a column's range is underestimated, and amplifying it would make a cluster of
    every rare value."""
    trim_count = len(sorted_sample) // 8
    is_sparse = sorted_sample[trim_count] == sorted_sample[-1 - trim_count]
    if np.count_nonzero(~is_sparse) < _MIN_AGREEING_COLUMNS:
        return estimate
    median_spread = float(np.median(estimate[~is_sparse]))
    if not _are_mostly_near_median(estimate[~is_sparse], median_spread):
        return estimate
    return np.where(is_sparse, np.clip(median_spread, estimate, 8 * estimate), estimate)


def _are_mostly_near_median(estimate: FloatArray, median_spread: float) -> bool:
    is_near_median = (estimate > median_spread / 2) & (estimate < median_spread * 2)
    return bool(np.count_nonzero(is_near_median) >= 0.75 * len(estimate))


def _compute_max_min_ratio(values: FloatArray) -> float:
    values = values[values > 0]
    return float(values.max() / values.min()) if len(values) else 1.0


def _compute_divisors(
    spread_estimates: list[FloatArray], column_kinds: IntArray, mode: str, has_same_unit: bool
) -> FloatArray:
    estimate, is_isotropic = spread_estimates[-1], column_kinds == ColumnKind.ISOTROPIC
    is_scalar = (column_kinds == ColumnKind.NUMBER) & (estimate > 0)
    median_spread = float(np.median(estimate[is_scalar])) if is_scalar.any() else 1.0
    # If no column needs rescaling, distances stay in the user's units.
    keep_units = is_isotropic.all() or (
        has_same_unit and (column_kinds == ColumnKind.NUMBER).all() and 1e-6 < median_spread < 1e9
    )
    if mode == "none" or keep_units:
        return np.ones(len(estimate))
    is_near_median = is_scalar & (estimate > median_spread / 2) & (estimate < median_spread * 2)
    is_near_median &= mode == "auto" and _are_mostly_near_median(estimate[is_scalar], median_spread)
    divisors = np.where(is_scalar & ~is_near_median & (not has_same_unit), estimate, median_spread)
    divisors[is_isotropic] = spread_estimates[0][is_isotropic].max(initial=0) or 1
    return np.where(column_kinds == ColumnKind.CATEGORY, 1, divisors)


def _is_out_of_range(previous: Scaling, candidate: Scaling) -> bool:
    """Return whether most records now exceed `previous.knee` or the precision of float32."""
    shift, has_spread = np.abs(candidate.origin - previous.origin), candidate.spread > 0
    width = (candidate.spread * previous.gain).max()
    if not 1e-9 < width < 1e12 or (shift * previous.gain).max() > 100 * width:
        return True
    return bool(((shift + candidate.spread) * previous.gain > previous.knee)[has_spread].any())


@kernel
def _transform_values(
    values: FloatArray, origin: FloatArray, gain: FloatArray, knee: FloatArray, points: PointArray
) -> None:
    for row in range(len(values)):
        compressed_count = 0
        for column in range(values.shape[1]):
            value = (values[row, column] - origin[column]) * gain[column]
            compressed_count += abs(value) > knee[column]
            points[row, column] = min(max(value, -_MAX_SCALED_VALUE), _MAX_SCALED_VALUE) + 0.0
        for column in range(values.shape[1] if compressed_count else 0):
            value = points[row, column]
            if abs(value) > knee[column]:
                # A piecewise-linear logarithm: identical on every processor, and invertible.
                fraction, exponent = math.frexp(abs(value) / knee[column])
                magnitude = knee[column] * (exponent - 1 + 2 * fraction)
                points[row, column] = math.copysign(magnitude, value)


@kernel
def _invert_points(
    points: PointArray, origin: FloatArray, gain: FloatArray, knee: FloatArray
) -> FloatArray:
    values = np.empty(points.shape, np.float64)
    for row in range(len(points)):
        for column in range(points.shape[1]):
            value = float(np.float64(points[row, column]))
            if abs(value) > knee[column]:
                magnitude = abs(value) / knee[column]
                integer_part = int(magnitude)
                value = math.copysign(
                    knee[column] * math.ldexp(1 + magnitude - integer_part, integer_part - 1), value
                )
            values[row, column] = value / gain[column] + origin[column]
    return values
