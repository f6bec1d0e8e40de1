"""Tests on a field's sampled values, in arrival order, that do not depend on its name."""

import re
from collections.abc import Collection

import numpy as np

from shoal.numeric.arrays import FloatArray, IntArray

MIN_VALUES = 8  # fewer are no evidence
_MAX_EARLY_INDEX = 256
_MAX_SENTINELS = 4
_MIN_SERIAL, _MIN_LONG_SERIAL = 1e5, 1e13
# The digits of the limits of integer types, which sensors may scale by a power of ten.
_UPPER_LIMITS = {str(2**bits - 1) for bits in (7, 8, 15, 16, 31, 32)}
_LOWER_LIMITS = {str(2**bits) for bits in (7, 15, 31)}
_MIN_POSITIVE_CODE = 255  # 99 and 99.9 are more often percentages


def are_integers(values: FloatArray) -> bool:
    return bool((values == np.rint(values)).all())


def _get_rise(values: FloatArray, indices: IntArray) -> tuple[FloatArray, IntArray] | None:
    """Return `values` and `indices` from the first change, negated if they fall, or None unless
    they nearly always rise. Records from several partitions arrive slightly out of order."""
    start = max(int(np.argmax(values != values[0])) - 1, 0)
    values = values[start:] if values[-1] >= values[0] else -values[start:]
    steps = values[1:] - values[:-1]
    is_rising = 8 * (steps < 0).sum() <= len(steps) and 2 * (steps > 0).sum() >= len(steps)
    return (values, indices[start:]) if is_rising and len(values) >= MIN_VALUES else None


def _measure_unsteadiness(values: FloatArray, indices: IntArray) -> float:
    """Return the highest over the median rate of rise, among eight parts of the sample."""
    bounds = np.linspace(0, len(values) - 1, min(9, len(values))).astype(np.int64)
    rates = np.diff(values[bounds]) / np.diff(indices[bounds])
    return float(rates.max() / np.median(rates)) if np.median(rates) > 0 else np.inf


def is_counter(values: FloatArray, indices: IntArray, others: Collection[FloatArray]) -> bool:
    """Return whether `values` only measure the position in the stream. A feature by which the
    records are sorted rises too, but irregularly, and the `others` change along with it."""
    if (rise := _get_rise(values, indices)) is None:
        return False
    is_integer, (values, indices) = are_integers(values), rise
    steps = np.diff(values)
    if is_integer and 8 * (steps != 0).sum() < 7 * len(steps):
        return False
    if is_integer and abs(values[0]) > 1000 * (values[-1] - values[0]):
        return True
    unsteadiness = _measure_unsteadiness(values, indices)
    # The gaps between sorted values are exponential at best, so they deviate by their mean.
    steps = steps[np.diff(indices) == 1]
    max_deviation = (0.65 if is_integer else 0.3) * steps.mean() if len(steps) >= 7 else -1.0
    if max_deviation > 0 and steps.std() <= max_deviation and unsteadiness <= 3:
        return True
    # Sorted values rise steadily within a uniform cluster too, so a fractional field must also
    # look like a timer that started with the stream.
    is_timer = indices[-1] < _MAX_EARLY_INDEX and abs(values[0]) < (values[-1] - values[0]) / 8
    if len(values) < 64 or not (is_integer or (is_timer and (np.diff(values) >= 0).all())):
        return False
    return unsteadiness <= 3 and not any(map(_depends_on_order, others))


def may_be_counter(values: FloatArray, indices: IntArray) -> bool:
    """A weaker test than `is_counter`, which a field must fail to be added later."""
    rise = _get_rise(values, indices)
    return rise is not None and (are_integers(values) or _measure_unsteadiness(*rise) <= 8)


def _depends_on_order(values: FloatArray) -> bool:
    """Return whether a field's level changes over the sample, other than by rising throughout."""
    values = values[~np.isnan(values)]
    if len(values) < 32 or _get_rise(values, np.arange(len(values))):
        return False
    means = np.array([part.mean() for part in np.array_split(values, 4)])
    return bool(means.var() > 0.25 * values.var())


def _pair_rows(labels: FloatArray) -> tuple[IntArray, IntArray]:
    """Return each row that has a later row with the same label, and the next such row."""
    order = np.argsort(labels, kind="stable")
    is_pair = labels[order[:-1]] == labels[order[1:]]
    return order[:-1][is_pair], order[1:][is_pair]


class SourcePairs:
    """Pairs of successive records that share a label, and so may come from the same source."""

    def __init__(self, label_columns: dict[str, FloatArray]) -> None:
        pairs = {name: _pair_rows(labels) for name, labels in label_columns.items()}
        self._pairs = {name: rows for name, rows in pairs.items() if len(rows[0]) >= 6}
        self._label_columns = label_columns

    def is_counter_per_source(self, values: FloatArray, min_pair_count: int = 16) -> bool:
        """Return whether integer `values`, which may be NaN, rise for each source separately."""
        for earlier, later in self._pairs.values():
            steps = values[later] - values[earlier]
            rise_count = np.count_nonzero(steps > 0)
            if rise_count >= min_pair_count and 16 * np.count_nonzero(steps < 0) <= rise_count:
                present = values[~np.isnan(values)]
                return are_integers(present) and not _get_rise(present, np.arange(len(present)))
        return False

    def find_entity_field(self, points: FloatArray) -> str | None:
        """Return a field whose equal values mark records that nearly repeat one point."""
        distances = np.square(points - np.roll(points, len(points) // 2 - 1, axis=0)).sum(axis=1)
        for name, (earlier, later) in self._pairs.items():
            pair_distances = np.square(points[later] - points[earlier]).sum(axis=1)
            has_values = len(np.unique(self._label_columns[name][earlier])) >= 3
            if has_values and np.median(pair_distances) < np.median(distances) / 100**2:
                return name
        return None


def is_large_constant(values: FloatArray) -> bool:
    """Such a field is one device's serial number, or a log position that has not advanced yet."""
    return bool(values[0] >= _MIN_SERIAL and (values == values[0]).all() and are_integers(values))


def is_serial_number(values: FloatArray, min_repeat_share: float = 1 / 4) -> bool:
    """Return whether `values` are large, arbitrary integers that are too long to be measured, or
    that repeat exactly although they are far apart."""
    if values.min() < 0 or values.max() < _MIN_SERIAL or not are_integers(values):
        return False
    distinct, counts = np.unique(values, return_counts=True)
    # Serial numbers have about the same number of digits, unlike the sizes of popular files.
    lower_quartile = distinct[len(distinct) // 4]
    if len(distinct) < 4 or lower_quartile < max(_MIN_SERIAL, distinct[-1] / 20):
        return False
    if distinct[-1] < 2**53 and np.gcd.reduce(distinct.astype(np.int64)) > 2:  # round amounts
        return False
    if lower_quartile >= _MIN_LONG_SERIAL:
        return True
    repeat_share = 1 - len(distinct) / len(values)
    repeats = repeat_share >= min_repeat_share and np.count_nonzero(counts > 1) >= 4
    return bool(repeats and counts.max() <= len(values) // 2 and np.median(np.diff(distinct)) > 100)


def find_sentinels(values: FloatArray, known: tuple[float, ...]) -> tuple[float, ...]:
    """Return the repeated extremes that look like codes, and that lie farther from the other
    values than those are spread. A timeout of 30000 is no code, and stays a value. One of `known`
    stays a sentinel until other values come close to it, as they do to a saturation limit."""
    rest = np.sort(values[~np.isin(values, known)] if known else values)
    codes = [value for value in map(float, (*rest[:1], *rest[-1:])) if _is_code(value)]
    if len(rest) and rest[0] < 0 and rest[0] == rest[np.searchsorted(rest, 0) - 1]:
        codes.append(float(rest[0]))  # the only negative value
    if not (known or codes) or len(np.unique(rest := rest[~np.isin(rest, codes)])) < MIN_VALUES:
        return known

    def measure_gap(code: float) -> float:
        return float(max(rest[0] - code, code - rest[-1]) / (rest[-1] - rest[0]))

    # One stray value must not end a sentinel, so the extremes are ignored for the known ones.
    trim_count = len(rest) // 16
    repeated = [code for code in dict.fromkeys(codes) if np.count_nonzero(values == code) >= 2]
    new = [code for code in repeated if measure_gap(code) > 1]
    rest = rest[trim_count : len(rest) - trim_count]
    kept = [code for code in known if rest[0] == rest[-1] or measure_gap(code) > 1 / 2]
    return (*kept, *new)[:_MAX_SENTINELS]


def _is_code(value: float) -> bool:
    digits = f"{abs(value):.12g}".replace(".", "")
    if digits in _UPPER_LIMITS or re.fullmatch("99+", digits):
        return not 0 < value < _MIN_POSITIVE_CODE
    return value < 0 and digits in _LOWER_LIMITS
