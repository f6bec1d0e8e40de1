"""Encoding of a record's numbers and categories as a point, for each metric."""

import math
from collections.abc import Iterator

import numpy as np

from shoal.decoding.records import Notice, TextColumn
from shoal.decoding.values import MAX_MAGNITUDE, format_field_name, make_field_error
from shoal.features.layout import Layout
from shoal.numeric.arrays import FloatArray, IntArray, kernel

EARTH_RADIUS_M = 6_371_008.8


def find_invalid_rows(numbers: FloatArray) -> IntArray:
    """Return the rows that contain NaN, infinity or a magnitude above `MAX_MAGNITUDE`."""
    return _find_invalid_rows(numbers, MAX_MAGNITUDE)


def check_metric_domain(layout: Layout, numbers: FloatArray) -> dict[int, str]:
    """Return the rejection reason for each row outside the domain of `layout.metric`."""
    if layout.metric == "cosine" and layout.input_fields:
        name = ", ".join(field.name for field in layout.input_fields[:3])
        reason = str(
            make_field_error(name, "is all zero, so it has no direction for metric cosine")
        )
        return dict.fromkeys(np.flatnonzero(~numbers.any(axis=1)).tolist(), reason)
    rejection_reasons: dict[int, str] = {}
    if layout.metric == "geo":
        name = ", ".join(layout.fields[0].source_names)
        reason = str(make_field_error(name, "is exactly 0,0, which stands for a missing position"))
        rows = np.flatnonzero((numbers[:, 0] == 0) & (numbers[:, 1] == 0))
        rejection_reasons = dict.fromkeys(rows.tolist(), reason)
        for column, coordinate_name, low, high in (
            (1, "longitude", -180, 360),
            (0, "latitude", -90, 90),
        ):
            error = make_field_error(
                layout.input_fields[column].name, f"is not a {coordinate_name} ({low} to {high})"
            )
            is_out_of_range = (numbers[:, column] < low) | (numbers[:, column] > high)
            rejection_reasons |= dict.fromkeys(np.flatnonzero(is_out_of_range).tolist(), str(error))
    return rejection_reasons


def encode_points(layout: Layout, numbers: FloatArray, categories: list[TextColumn]) -> FloatArray:
    """Return unscaled points. A category that is not in `layout` uses its field's last column."""
    if layout.metric == "cosine":
        numbers = _normalize_rows(numbers)
    elif layout.metric == "geo":
        numbers = np.hstack([_to_cartesian(numbers), numbers[:, 2:]])
    for field in layout.fields if len(layout.periodic_columns) else ():
        if field.role == "periodic":
            column = layout.get_columns(field)[0]
            circle = encode_periodic(np.ascontiguousarray(numbers[:, column]), field.period)
            numbers = np.hstack([numbers[:, :column], circle, numbers[:, column + 1 :]])
    if not categories:
        return numbers
    points = np.zeros((len(numbers), layout.dims))
    start = numbers.shape[1]
    points[:, :start] = numbers
    for field, labels in zip(layout.category_fields, categories, strict=True):
        column_by_category = {
            value: start + column for column, value in enumerate(field.categories)
        }
        start += field.width
        columns = [column_by_category.get(value, start - 1) for value in labels]
        points[np.arange(len(points)), columns] = 1
    return points


def register_categories(
    layout: Layout, categories: list[TextColumn], row_count: int
) -> Iterator[tuple[slice, list[Notice]]]:
    """Yield row ranges split before each new category, adding that category to `layout` just
    before its range. Snapshots include the layout, and must not contain a category from a later
    row of the batch."""
    first_occurrences = []
    for index, (field, labels) in enumerate(zip(layout.category_fields, categories, strict=True)):
        if free_slot_count := field.width - 1 - len(field.categories):
            known_categories = set(field.categories)
            new_categories = [
                value for value in dict.fromkeys(labels) if value not in known_categories
            ]
            first_occurrences += [
                (labels.index(value), index) for value in new_categories[:free_slot_count]
            ]
    start, notices = 0, list[Notice]()
    for row, index in sorted(first_occurrences):
        if row > start:
            yield slice(start, row), notices
            start, notices = row, []
        field = layout.category_fields[index]
        field.categories.append(categories[index][row])
        if len(field.categories) == field.width - 1:
            name = format_field_name(field.name)
            message = f"field {name} has max_categories values; more will count as one"
            notices.append(Notice(message, {}, is_warning=True))
    yield slice(start, row_count), notices


@kernel
def _find_invalid_rows(numbers: FloatArray, limit: float) -> IntArray:
    flat = numbers.reshape(-1)
    valid_count = 0
    for index in range(len(flat)):
        valid_count += abs(flat[index]) <= limit
    rows = np.empty(0 if valid_count == len(flat) else len(numbers), np.int64)
    invalid_count = 0
    for row in range(len(rows)):
        for value in numbers[row]:
            if not abs(value) <= limit:
                rows[invalid_count] = row
                invalid_count += 1
                break
    return rows[:invalid_count]


@kernel
def _normalize_rows(numbers: FloatArray) -> FloatArray:
    directions = np.empty_like(numbers)
    for row in range(len(numbers)):
        squared_norm, prescale = 0.0, 1.0
        for value in numbers[row]:
            squared_norm += value * value
        if squared_norm < 1e-200:  # the squares underflowed
            squared_norm, prescale = 0.0, 1e200
            for value in numbers[row]:
                squared_norm += (value * prescale) ** 2
        factor = 1 / math.sqrt(squared_norm)
        for column in range(numbers.shape[1]):
            directions[row, column] = numbers[row, column] * prescale * factor
    return directions


@kernel
def encode_periodic(values: FloatArray, period: float) -> FloatArray:
    """Map `values` onto a circle of circumference `period`, so that short distances keep their
    unit. Rounding removes the differences of `sin` and `cos` between processors."""
    points, resolution = np.empty((len(values), 2)), 2.0**24
    for row in range(len(values)):
        angle = values[row] % period / period * math.tau
        points[row, 0] = np.rint(math.cos(angle) * resolution) / resolution * period / math.tau
        points[row, 1] = np.rint(math.sin(angle) * resolution) / resolution * period / math.tau
    return points


@kernel
def _to_cartesian(degrees: FloatArray) -> FloatArray:
    """Convert latitude and longitude to x, y and z in meters. Rounding to millimeters removes
    the last-bit differences of `sin` and `cos` between processors."""
    positions = np.empty((len(degrees), 3))
    radius_mm = EARTH_RADIUS_M * 1000
    for row in range(len(degrees)):
        latitude, longitude = math.radians(degrees[row, 0]), math.radians(degrees[row, 1])
        positions[row, 0] = round(radius_mm * math.cos(latitude) * math.cos(longitude)) / 1000
        positions[row, 1] = round(radius_mm * math.cos(latitude) * math.sin(longitude)) / 1000
        positions[row, 2] = round(radius_mm * math.sin(latitude)) / 1000
    return positions
