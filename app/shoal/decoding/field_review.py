"""Revises a model's scalar fields from a sample of its records.

A field needs stronger evidence to enter or leave the layout than to stay where it is, because each
change makes the model learn its window again.
"""

from dataclasses import replace

import numpy as np

from shoal.decoding import field_evidence as evidence
from shoal.decoding.field_sample import FieldSample
from shoal.decoding.field_selection import (
    SPARSE_REASON,
    FieldSelection,
    build_field,
    find_named_non_features,
    is_pinned,
)
from shoal.decoding.point_encoding import encode_periodic
from shoal.features.layout import MAX_DIMENSIONS, Field, Layout
from shoal.numeric.arrays import FloatArray
from shoal.settings.fields import FieldSettings

_COUNTER_REASON, _SERIAL_REASON, _CONSTANT_REASON = "a counter", "a serial number", "constant"
_RECENT_ROWS = 32
# By the setting `missing`: the share of recent records that must have a field for it to be added,
# and the share at which it is dropped. Imputed values repeat, so too many of them form clusters.
_ADD_PRESENCE = {"reject": 15 / 16, "typical": 1 / 4, "zero": 0}
_DROP_PRESENCE = {"reject": 5 / 8, "typical": 1 / 12, "zero": 0}
_MIN_NONZERO_COUNT = 4  # under `missing: zero`


class FieldReview:
    def __init__(self, settings: FieldSettings, sample: FieldSample) -> None:
        self._settings, self._indices = settings, sample.indices
        self._columns = sample.get_numbers()
        self._absent = np.full(len(sample), np.nan)
        self._present = {name: values[~np.isnan(values)] for name, values in self._columns.items()}
        self._labels = sample.get_labels()
        self._sources = evidence.SourcePairs(self._labels)

    def find_non_features(self) -> dict[str, str]:
        """Return the reason for each field that its values exclude from a first selection."""
        reasons = {
            name: self._find_reason(name) or _CONSTANT_REASON * evidence.is_large_constant(values)
            for name, values in self._present.items()
            if len(values) >= evidence.MIN_VALUES and not is_pinned(self._settings, name)
        }
        return {name: reason for name, reason in reasons.items() if reason}

    def revise_layout(self, layout: Layout) -> FieldSelection:
        """Return `layout` itself if nothing changes. The exclusions are the dropped fields."""
        fields, dropped = list(map(self._revise_sentinels, layout.fields)), dict[str, str]()
        if not self._settings.fields and layout.metric != "geo":
            names = [field.name for field in fields if field.is_scalar]
            reasons = {name: reason for name in names if (reason := self._find_drop_reason(name))}
            if len(reasons) < len(fields):
                fields, dropped = [field for field in fields if field.name not in reasons], reasons
            added = self._find_new_fields(layout)[: (MAX_DIMENSIONS - layout.dims) // 2]
            end = len(fields) - len(layout.category_fields)
            fields[end:end] = added
        if tuple(fields) == layout.fields:
            return FieldSelection(layout, {})
        return FieldSelection(Layout.from_fields(fields, layout.metric), dropped)

    def find_sparse_fields(self, layout: Layout) -> list[str]:
        """Return the unselected fields that `missing: zero` would add."""
        if self._settings.fields or self._settings.missing == "zero" or layout.metric == "geo":
            return []
        names = self._find_candidates(layout, _MIN_NONZERO_COUNT)
        return [name for name in names if not self._is_present(name) and self._present[name].all()]

    def find_entity_field(self, layout: Layout) -> str | None:
        names = [name for field in layout.input_fields if (name := field.name) in self._columns]
        if not names:
            return None
        points = np.nan_to_num(np.stack([self._columns[name] for name in names], axis=1))
        return self._sources.find_entity_field(points / np.maximum(points.std(axis=0), 1e-300))

    def get_points(self, layout: Layout) -> FloatArray:
        """Return the sampled scalars as points in `layout`. Unknown values are NaN."""
        points = np.full((len(self._indices), layout.dims), np.nan)
        for field in layout.fields:
            if field.is_scalar and field.name in self._columns:
                values = self._columns[field.name]
                values = np.where(np.isin(values, field.sentinels), np.nan, values)
                points[:, layout.get_columns(field)] = (
                    encode_periodic(values, field.period) if field.period else values[:, None]
                )
        return points

    def _revise_sentinels(self, field: Field) -> Field:
        is_detecting = self._settings.missing_values is None and field.role == "number"
        if not is_detecting or field.name not in self._present:
            return field
        sentinels = evidence.find_sentinels(self._present[field.name], field.sentinels)
        return field if sentinels == field.sentinels else replace(field, sentinels=sentinels)

    def _find_reason(self, name: str) -> str | None:
        values, column = self._present[name], self._columns[name]
        others = [other for key, other in self._columns.items() if key != name]
        is_counter = evidence.is_counter(values, self._indices[~np.isnan(column)], others)
        if is_counter or self._sources.is_counter_per_source(column):
            return _COUNTER_REASON
        return _SERIAL_REASON if evidence.is_serial_number(values) else None

    def _find_drop_reason(self, name: str) -> str | None:
        if is_pinned(self._settings, name):
            return None
        column = self._columns.get(name, self._absent)
        if len(column) >= 2 * _RECENT_ROWS:
            min_presence = _DROP_PRESENCE[self._settings.missing]
            recent = column[-2 * _RECENT_ROWS :] if min_presence else column
            if np.count_nonzero(~np.isnan(recent)) <= min_presence * len(recent):
                return SPARSE_REASON
        has_evidence = len(self._present.get(name, ())) >= evidence.MIN_VALUES
        return self._find_reason(name) if has_evidence else None

    def _is_present(self, name: str) -> bool:
        recent = self._columns[name][-_RECENT_ROWS:]
        min_presence = _ADD_PRESENCE[self._settings.missing]
        return bool(np.count_nonzero(~np.isnan(recent)) >= min_presence * len(recent))

    def _find_new_fields(self, layout: Layout) -> list[Field]:
        is_zero = self._settings.missing == "zero"
        names = self._find_candidates(layout, _MIN_NONZERO_COUNT if is_zero else 0)
        return [
            build_field(self._settings, name, 0, self._present[name].tolist())
            for name in filter(self._is_present, names)
        ]

    def _find_candidates(self, layout: Layout, min_nonzero_count: int) -> list[str]:
        """Return the unselected fields that vary and may be features. If `min_nonzero_count` is
        not 0, an absent value counts as zero, and that many others are enough."""
        selected = {field.name for field in layout.fields}
        names = [
            name
            for name in self._columns
            if name not in selected and self._is_informative(name, min_nonzero_count)
        ]
        if not names:
            return []
        compared = {
            name: self._present[name].tolist()
            for name in self._columns
            if name in {*names, *selected}
        }
        named = find_named_non_features(self._settings, compared, False, True)
        return [name for name in names if name not in named]

    def _is_informative(self, name: str, min_nonzero_count: int) -> bool:
        values, column = self._present[name], self._columns[name]
        is_sparse = 0 < min_nonzero_count <= min(len(values), len(column) - len(values))
        if not is_sparse:
            mode_count = np.unique(values, return_counts=True)[1].max()
            if len(values) - mode_count < evidence.MIN_VALUES:
                return False
        if is_pinned(self._settings, name):
            return True
        if evidence.may_be_counter(values, self._indices[~np.isnan(column)]):
            return False
        # An earlier sample may have dropped a serial number that rarely repeats in this one.
        is_serial = evidence.is_serial_number(values, min_repeat_share=1 / 32)
        return not (is_serial or self._sources.is_counter_per_source(column, min_pair_count=6))
