"""Formats numbers with their units, and with enough digits to distinguish adjacent clusters."""

import math
from collections.abc import Mapping
from typing import Any

from shoal.text import escape_control_characters

_MIN_DIGITS, _MAX_DIGITS = 4, 15
_CONSTANT_DIGITS = 7  # for a value without spread; points are stored as float32
_METERS_PER_DEGREE = 111_195


def format_number(value: object, spread: float | None = None) -> str:
    """Format `value` with four significant digits, or more if that resolves half of `spread`."""
    if not isinstance(value, float):
        return escape_control_characters(str(value))
    digits = _count_digits(value, spread)
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.{max(digits, len(f'{abs(value):.0f}'))}g}"
    return f"{value:.{digits}g}"


def format_distance(distance: float, cluster: Mapping[str, Any]) -> str:
    """Format a radius or a move of `cluster`, with a unit if `cluster` is geographic."""
    if not get_position_fields(cluster):
        return format_number(distance)
    if distance >= 1000:
        return f"{format_number(round(distance / 1000, 1))} km"
    return f"{format_number(round(distance, 1))} m"


def format_coordinate(degrees: float, cluster: Mapping[str, Any]) -> str:
    """Format a latitude or longitude of the geographic `cluster`."""
    return f"{format_number(degrees, cluster['spread']['metres'] / _METERS_PER_DEGREE)}°"


def get_position_fields(cluster: Mapping[str, Any]) -> list[str]:
    """Return the names of the latitude and longitude fields, or [] without `metric: geo`.

    They are the first two fields of the center, and share the one spread `metres`.
    """
    names, spread = list(cluster["centre"])[:2], cluster.get("spread", {})
    return names if "metres" in spread and spread.keys().isdisjoint(names) else []


def _count_digits(value: float, spread: float | None) -> int:
    if spread is None or not value or not math.isfinite(value + spread):
        return _MIN_DIGITS
    if not spread:
        return _CONSTANT_DIGITS
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread / 2)) + 1
    return min(max(digits, _MIN_DIGITS), _MAX_DIGITS)
