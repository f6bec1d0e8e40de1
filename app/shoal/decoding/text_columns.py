"""Conversion of a batch's non-numeric columns: record ids, categories, model names, copied fields.

The error messages are rejection reasons and must not change; see `shoal.decoding`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import orjson

from shoal.decoding import values
from shoal.decoding.formats import RejectionReasons
from shoal.decoding.records import TextColumn
from shoal.decoding.scan import Columns
from shoal.errors import InputError


def to_labels(name: str, column: list[Any], rejection_reasons: RejectionReasons) -> TextColumn:
    value_types = set(map(type, column)) - {type(None)}
    if (
        value_types <= {str}
        and max(map(len, filter(None, column)), default=0) <= values.MAX_NAME_CHARS
    ):
        return column
    if value_types == {int}:
        return [None if value is None else str(value) for value in column]
    labels: TextColumn = [None] * len(column)
    for row, value in enumerate(column):
        try:
            labels[row] = values.to_label(name, value)
        except InputError as error:
            rejection_reasons.setdefault(row, str(error))
    return labels


def reject_missing(name: str, labels: TextColumn, rejection_reasons: RejectionReasons) -> None:
    if None in labels:
        for row in (row for row, label in enumerate(labels) if label is None):
            rejection_reasons.setdefault(
                row, str(values.make_field_error(name, "is missing or null"))
            )


def to_model_name(label: str | None) -> str:
    if not label:
        raise InputError("the model_by field is empty")
    return values.key_to_name(label.encode(), "model_by")


def keys_to_names(
    keys: Sequence[bytes | None], setting: str, rejection_reasons: RejectionReasons
) -> list[str]:
    """Convert `keys` as `values.key_to_name` does. Ordinary keys are decoded in one call, because
    a batch may hold as many entities as records."""
    if all(keys) and max(map(len, filter(None, keys)), default=0) <= values.MAX_NAME_CHARS:
        joined = b"\n".join(filter(None, keys)).decode(errors="surrogateescape")
        names = joined.split("\n")
        if len(names) == len(keys) and "".join(names).isprintable() and "hex:" not in joined:
            return names
    return convert_distinct(partial(values.key_to_name, setting=setting), keys, rejection_reasons)


def convert_distinct(
    convert: Callable[[Any], str], column: Sequence[Any], rejection_reasons: RejectionReasons
) -> list[str]:
    """Map `convert` over `column`, calling it once per distinct value."""
    results, reason_by_value = dict.fromkeys(column, ""), {}
    for value in results:
        try:
            results[value] = convert(value)
        except InputError as error:
            reason_by_value[value] = str(error)
    for row, value in enumerate(column if reason_by_value else ()):
        if value in reason_by_value:
            rejection_reasons.setdefault(row, reason_by_value[value])
    return list(map(results.__getitem__, column))


def serialize_copied_fields(
    field_names: Sequence[str], columns: Columns, row_count: int
) -> list[bytes | None]:
    copies = [
        map(values.truncate_value, columns.get(name, [None] * row_count)) for name in field_names
    ]
    return [
        orjson.dumps(dict(zip(field_names, row, strict=True))) for row in zip(*copies, strict=True)
    ]
