"""Selection of the fields to cluster on, from the settings and a sample of records."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from shoal.decoding import field_heuristics as heuristics
from shoal.decoding.values import MAX_MAGNITUDE, FlatRecord, get_field, is_missing
from shoal.errors import InputError
from shoal.features.layout import MAX_DIMENSIONS, Field, Layout
from shoal.settings.fields import FieldSettings
from shoal.text import format_option, parse_number

MIN_EMBEDDING_WIDTH = 16  # a vector of this length excludes the record's other numbers
_SERIAL_NUMBER = re.compile(r"0\d+|\d{20,}")  # digit strings that are identifiers, not quantities
_SCALAR = 0
TIME_REASON = "a time"
SPARSE_REASON = "often missing or of another shape"

type Shape = dict[str, int]  # by field name: the vector length, or _SCALAR


class FieldSelection(NamedTuple):
    layout: Layout
    excluded_fields: dict[str, str]  # the exclusion reason, by numeric field name


def select_fields(
    settings: FieldSettings, records: list[FlatRecord], non_features: Mapping[str, str] = {}
) -> FieldSelection:
    """`non_features` holds the reason for each field that other evidence excludes."""
    excluded_fields: dict[str, str] = {}
    if settings.fields:
        numeric_names = [name for name in settings.fields if name not in settings.categorical]
        shape = {name: _find_most_common_length(name, records) for name in numeric_names}
    else:
        shape = _find_most_common_shape(settings, records, excluded_fields)
        excluded_fields |= _find_non_features(settings, shape, records)
        if shape.keys() - excluded_fields.keys() - non_features.keys():
            excluded_fields = {**non_features, **excluded_fields}
        shape = {name: length for name, length in shape.items() if name not in excluded_fields}
    fields = [
        build_field(settings, name, length, collect_numbers(name, records))
        for name, length in shape.items()
    ]
    if settings.metric == "geo":
        fields = _merge_position_fields(settings, fields, excluded_fields)
    for name in settings.categorical:
        weight = settings.weights.get(name, 1.0)
        fields.append(Field(name, "category", settings.max_categories + 1, weight))
    if not fields:
        raise InputError(f"the record has no numbers to cluster on; {_suggest_remedy(records[-1])}")
    _check_width(sum(field.width for field in fields))
    return FieldSelection(Layout.from_fields(fields, settings.metric), excluded_fields)


def collect_numbers(name: str, records: list[FlatRecord]) -> list[float]:
    numbers = (parse_number(get_field(record, name)) for record in records)
    return [number for number in numbers if number is not None]


def _suggest_remedy(record: FlatRecord) -> str:
    name = find_record_array(record)
    if name is None:
        return "set fields or categorical"
    return f"if it holds many records, use {format_option('set', f'explode={name}')}"


def find_record_array(record: FlatRecord) -> str | None:
    """Return the name of the first array of objects or of arrays."""
    names = (
        name
        for name, value in record.items()
        if isinstance(value, list) and value and isinstance(value[0], dict | list)
    )
    return next(filter(str.isprintable, names), None)


def _check_width(dimensions: int) -> None:
    if dimensions > MAX_DIMENSIONS:
        raise InputError(f"the record has more than {MAX_DIMENSIONS} dimensions; set fewer fields")


def _get_numeric_length(value: Any) -> int | None:
    """Return the length of a numeric vector, `_SCALAR` for a number, or None."""
    if type(value) is int or (type(value) is float and value == value):
        return _SCALAR
    if isinstance(value, list):
        is_numeric = any(parse_number(item) is not None for item in value[:4])
        return len(value) if is_numeric else None
    if isinstance(value, str) and _SERIAL_NUMBER.fullmatch(value) and len(value) > 2:
        return None
    return None if parse_number(value) is None else _SCALAR


def _find_most_common_length(name: str, records: list[FlatRecord]) -> int:
    lengths = Counter(_get_numeric_length(get_field(record, name)) for record in records)
    del lengths[None]
    return (lengths.most_common(1)[0][0] or _SCALAR) if lengths else _SCALAR


def get_record_shape(settings: FieldSettings, record: FlatRecord) -> Shape:
    reserved_names = {settings.id_field, settings.time_field, settings.model_field}
    reserved_names |= {settings.entity_path, settings.text_field}
    reserved_names |= {*settings.ignore, *settings.categorical}
    ignored_prefixes = tuple(f"{name}." for name in settings.ignore)
    return {
        name: length
        for name, value in record.items()
        if name not in reserved_names
        and not name.startswith(ignored_prefixes)
        and (length := _get_numeric_length(value)) is not None
    }


def _find_most_common_shape(
    settings: FieldSettings, records: list[FlatRecord], excluded_fields: dict[str, str]
) -> Shape:
    """Return the most common record shape, without the fields that would cause over a quarter of
    the related records (those that share a field with it) to be rejected."""
    shapes = [get_record_shape(settings, record) for record in records]
    _check_width(min(map(len, shapes)))  # fail before the expensive comparison
    shape_counts = Counter(frozenset(shape.items()) for shape in shapes)
    majority_shape = max(shapes, key=lambda shape: shape_counts[frozenset(shape.items())])
    related_rows = [row for row, shape in enumerate(shapes) if majority_shape.keys() & shape.keys()]
    selected_shape = dict(majority_shape)
    for name, length in dict(pair for row in related_rows for pair in shapes[row].items()).items():
        length = majority_shape.get(name, length)
        usable_count = present_count = sum(shapes[row].get(name) == length for row in related_rows)
        if (
            settings.missing != "reject"
            and length == _SCALAR
            and 4 * present_count >= len(related_rows)
        ):
            usable_count += sum(is_missing(records[row].get(name)) for row in related_rows)
        if 4 * usable_count >= 3 * len(related_rows):
            selected_shape[name] = length
        elif len(selected_shape) > 1 or name not in selected_shape:
            selected_shape.pop(name, None)
            excluded_fields[name] = SPARSE_REASON
    return selected_shape


def _find_non_features(
    settings: FieldSettings, shape: Shape, records: list[FlatRecord]
) -> dict[str, str]:
    """Return the numeric fields of `shape` that are not features, with the reason for each."""
    longest_name = max(shape, key=shape.__getitem__, default="")
    if shape.get(longest_name, 0) >= MIN_EMBEDDING_WIDTH:
        return {name: "beside a long vector" for name in shape if name != longest_name}
    columns = {name: collect_numbers(name, records) for name in shape if shape[name] == _SCALAR}
    has_other_fields = len(columns) < len(shape)
    may_exclude_all = has_other_fields or bool(settings.categorical) or len(records) == 1
    return find_named_non_features(settings, columns, has_other_fields, may_exclude_all)


def find_named_non_features(
    settings: FieldSettings,
    columns: dict[str, list[float]],
    has_vectors: bool,
    may_exclude_all: bool,
) -> dict[str, str]:
    """Return the ids, labels and times among `columns`, with the reason for each."""
    reasons = {}
    for name, numbers in columns.items():
        if heuristics.is_id_field(name, numbers):
            reasons[name] = "an id"
        elif heuristics.is_label_field(name, numbers):
            reasons[name] = "a label"
    candidates = {name: numbers for name, numbers in columns.items() if name not in reasons}
    all_in_epoch_range = not has_vectors and all(
        map(heuristics.is_in_epoch_range, candidates.values())
    )
    time_fields = [
        name
        for name, numbers in candidates.items()
        if heuristics.is_time_field(name, numbers, all_in_epoch_range)
    ]
    if len(reasons) + len(time_fields) < len(columns) or may_exclude_all:
        reasons |= dict.fromkeys(time_fields, TIME_REASON)
    return {name: reason for name, reason in reasons.items() if not is_pinned(settings, name)}


def is_pinned(settings: FieldSettings, name: str) -> bool:
    """Return whether a setting shows that field `name` is meant as a feature."""
    return name in settings.weights or name in settings.periodic


def build_field(settings: FieldSettings, name: str, length: int, numbers: list[float]) -> Field:
    """`length` is that of a vector, or 0 for a scalar, whose sampled values are `numbers`."""
    weight = settings.weights.get(name, 1.0)
    if length != _SCALAR:
        return Field(name, "vector", length, weight)
    fill_value = 0.0 if settings.missing == "zero" else None
    if name in settings.periodic:
        return Field(name, "periodic", 2, weight, fill_value, period=settings.periodic[name])
    if settings.metric == "cosine" and fill_value is None:  # a direction needs every number
        fill_value = median([number for number in numbers if abs(number) <= MAX_MAGNITUDE] or [0.0])
    return Field(name, weight=weight, fill_value=fill_value)


def _merge_position_fields(
    settings: FieldSettings, fields: list[Field], excluded_fields: dict[str, str]
) -> list[Field]:
    scalar_fields = {field.name: field for field in fields if field.role == "number"}
    pair = settings.fields[:2] or heuristics.find_position_fields(scalar_fields)
    if not pair or not scalar_fields.keys() >= set(pair):
        raise InputError("the record has no latitude and longitude; set fields to their names")
    position = replace(
        scalar_fields[pair[0]], role="position", width=3, fill_value=None, longitude_name=pair[1]
    )
    other_fields = [field for field in fields if field.name not in pair]
    if settings.fields:
        return [position, *other_fields]
    excluded_fields |= {field.name: "not part of the position" for field in other_fields}
    return [position]
