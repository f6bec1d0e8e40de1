"""Stateless decoding of documents into numeric, text and time columns under a known layout."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from shoal.decoding import values
from shoal.decoding.formats import RecordFormat, RejectionReasons
from shoal.decoding.point_encoding import check_metric_domain, find_invalid_rows
from shoal.decoding.records import DecodedRecords
from shoal.decoding.scan import Columns, Scanner
from shoal.decoding.text_columns import (
    keys_to_names,
    reject_missing,
    serialize_copied_fields,
    to_labels,
)
from shoal.errors import InputError
from shoal.features.layout import Field, Layout
from shoal.features.terms import normalize_text
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray
from shoal.settings.fields import FieldSettings
from shoal.text import parse_number
from shoal.timestamps import NO_TIME, parse_field_time


class Decoder:
    def __init__(
        self,
        settings: FieldSettings,
        record_format: RecordFormat,
        layout: Layout,
        use_scanner: bool = True,
    ) -> None:
        self.layout = layout
        self._settings, self._record_format = settings, record_format
        widths = (field.input_width for field in layout.input_fields)
        *starts, self.input_width = accumulate(widths, initial=0)
        self._input_offsets = list(zip(layout.input_fields, starts, strict=True))
        # The scalars that a record may lack. The coordinates of a position are never filled in.
        self._optional_names = {
            field.name
            for field in layout.fields
            if field.is_scalar and (settings.missing != "reject" or not settings.fields)
        }
        text_fields = [settings.id_field, settings.entity_path, settings.text_field]
        text_fields += settings.categorical
        self._text_fields = [
            name for name in [*text_fields, *settings.copy_fields] if name is not None
        ]
        # The scanner returns a base64 field as text, but as a text field it is the decoded vector.
        self._use_scanner = use_scanner and {*self._text_fields}.isdisjoint(settings.base64_fields)

    def decode_documents(
        self,
        documents: Sequence[bytes],
        keys: Sequence[bytes | None],
        time: IntArray,
        rejection_reasons: RejectionReasons,
    ) -> DecodedRecords:
        """Decode `documents`, adding invalid rows to `rejection_reasons`. The values returned
        for those rows are undefined."""
        numbers, columns, is_parsed = self._scan_documents(documents)
        if self._settings.time_field:
            is_parsed &= time != NO_TIME
        for row in () if is_parsed.all() else np.flatnonzero(~is_parsed).tolist():
            numbers[row] = 1
            if row not in rejection_reasons:
                try:
                    record = self._record_format.parse_fields(documents[row])
                    numbers[row] = self._read_numbers(record)
                    if time[row] == NO_TIME:
                        self._check_time(record)
                    for name in self._text_fields:
                        if name not in columns and name in record:
                            columns[name] = [None] * len(documents)
                        if name in columns:
                            columns[name][row] = record.get(name)
                except InputError as error:
                    rejection_reasons[row] = str(error)
        return self._build_records(numbers, columns, keys, time, rejection_reasons)

    def decode_columns(
        self,
        numbers: FloatArray,
        columns: Columns,
        keys: Sequence[bytes | None],
        time: IntArray,
        rejection_reasons: RejectionReasons,
    ) -> DecodedRecords:
        """Decode an array of the layout's input fields, with the same results and rejection
        reasons as the equivalent JSON."""
        invalid_rows = find_invalid_rows(numbers).tolist()
        numbers = numbers.copy() if invalid_rows or self._replaced_inputs else numbers
        for row in invalid_rows:
            record = {
                field.name: numbers[row, start : start + field.width].tolist()
                if field.role == "vector"
                else float(numbers[row, start])
                for field, start in self._input_offsets
            }
            try:
                numbers[row] = self._read_numbers(record)
            except InputError as error:
                rejection_reasons[row] = str(error)
        return self._build_records(numbers, columns, keys, time, rejection_reasons)

    @cached_property
    def _scanner(self) -> Scanner:
        base64_fields = self._settings.base64_fields
        inputs = [
            (field, start)
            for field, start in self._input_offsets
            if field.name not in base64_fields
        ]
        # The scanner does not index arrays, so it cannot tell that `position.0` is absent.
        names = {name for name in self._optional_names if not name.rpartition(".")[2].isdecimal()}
        return Scanner(inputs, self.input_width, [*self._text_fields, *base64_fields], names)

    @cached_property
    def _replaced_inputs(self) -> list[tuple[Field, int]]:
        """The scalars, with their columns, that have a fill value or numbers that mean missing."""
        has_listed_values = bool(self._settings.missing_values)
        return [
            (field, column)
            for field, column in self._input_offsets
            if field.is_scalar
            and (has_listed_values or field.sentinels or field.fill_value is not None)
        ]

    def _scan_documents(self, documents: Sequence[bytes]) -> tuple[FloatArray, Columns, BoolArray]:
        """Run the compiled fast path. Rows that it did not parse are False in the returned mask."""
        row_count = len(documents)
        if not self._use_scanner:
            return np.empty((row_count, self.input_width)), {}, np.zeros(row_count, np.bool_)
        if self._record_format.is_packed:
            numbers, is_parsed = _unpack_rows(documents, self.input_width)
            return numbers, {}, is_parsed
        numbers, columns, is_parsed = self._scanner.scan_documents(documents)
        for name in self._settings.base64_fields:
            packed = list(map(_decode_base64_or_empty, columns.get(name, [None] * row_count)))
            field, start = next(
                (pair for pair in self._input_offsets if pair[0].name == name), (None, 0)
            )
            if field and field.role == "vector":
                vectors, is_valid = _unpack_rows(packed, field.width)
                numbers[:, start : start + field.width] = vectors
                is_parsed &= is_valid
            else:
                is_parsed[:] = False
        return numbers, columns, is_parsed

    def _read_numbers(self, record: values.FlatRecord) -> list[float]:
        numbers: list[float] = []
        for field in self.layout.input_fields:
            value = values.get_field(record, field.name)
            if field.role == "vector":
                numbers += values.to_vector(field.name, value, field.width)
            elif field.name in self._optional_names and self._is_missing(value):
                numbers.append(math.nan)
            else:
                numbers.append(values.to_number(field.name, value))
        return numbers

    def _is_missing(self, value: Any) -> bool:
        is_infinite = self._settings.missing == "typical" and math.isinf(parse_number(value) or 0)
        return is_infinite or values.is_missing(value)

    def _resolve_missing(self, numbers: FloatArray, rejection_reasons: RejectionReasons) -> bool:
        """Replace sentinels with NaN, and NaN with fill values. Return whether any NaN remains."""
        if not (self._optional_names or self._replaced_inputs):
            return False
        settings = self._settings
        # A record with none of the fields has another schema, so nothing can be imputed from it.
        if settings.missing == "reject" and np.isnan(numbers[:, 0]).any():
            name = self.layout.input_fields[0].name
            predicate = "is missing or null, like every other field; for mixed schemas set model_by"
            for row in np.flatnonzero(np.isnan(numbers).all(axis=1)).tolist():
                rejection_reasons.setdefault(row, str(values.make_field_error(name, predicate)))
        for field, column in self._replaced_inputs:
            for sentinel in settings.missing_values or field.sentinels:
                rows = np.flatnonzero(numbers[:, column] == sentinel)
                numbers[rows, column] = np.nan
                if settings.missing_values and field.name not in self._optional_names:
                    error = values.make_field_error(field.name, "is one of missing_values")
                    for row in rows.tolist():
                        rejection_reasons.setdefault(row, str(error))
            if field.fill_value is not None:
                numbers[np.isnan(numbers[:, column]), column] = field.fill_value
        return bool(np.isnan(numbers).any())

    def _check_time(self, record: values.FlatRecord) -> None:
        if name := self._settings.time_field:
            try:
                parse_field_time(record.get(name), self._settings.time_format)
            except InputError as error:
                raise values.make_field_error(name, str(error)) from None

    def _build_records(
        self,
        numbers: FloatArray,
        columns: Columns,
        keys: Sequence[Any],
        time: IntArray,
        rejection_reasons: RejectionReasons,
    ) -> DecodedRecords:
        settings = self._settings
        records = DecodedRecords(numbers, time, self._resolve_missing(numbers, rejection_reasons))
        for row, reason in check_metric_domain(self.layout, numbers).items():
            rejection_reasons.setdefault(row, reason)
        if settings.id_field in columns:
            records.record_ids = to_labels(
                settings.id_field, columns[settings.id_field], rejection_reasons
            )
        for field in self.layout.category_fields:
            column = columns.get(field.name, [None] * len(time))
            records.categories.append(to_labels(field.name, column, rejection_reasons))
            if settings.missing == "reject":
                reject_missing(field.name, records.categories[-1], rejection_reasons)
        if settings.entity_field:
            self._add_entities(records, columns, keys, rejection_reasons)
        if settings.text_field in columns:
            records.texts = list(map(normalize_text, columns[settings.text_field]))
        if settings.copy_fields:
            records.copied_fields = serialize_copied_fields(
                settings.copy_fields, columns, len(time)
            )
        return records

    def _add_entities(
        self,
        records: DecodedRecords,
        columns: Columns,
        keys: Sequence[bytes | None],
        rejection_reasons: RejectionReasons,
    ) -> None:
        """Read each record's entity, which is also its id unless it has one."""
        if name := self._settings.entity_path:
            entities: Any = to_labels(
                name, columns.get(name, [None] * len(records)), rejection_reasons
            )
            reject_missing(name, entities, rejection_reasons)
        else:
            entities = keys_to_names(keys, "entity_field", rejection_reasons)
        ids: list[Any] = records.record_ids or entities
        if None in ids:
            ids = [
                own if own is not None else name for own, name in zip(ids, entities, strict=True)
            ]
        records.record_ids, records.entities = ids, entities


def _decode_base64_or_empty(text: object) -> bytes:
    try:
        return values.decode_base64(text) if isinstance(text, str) else b""
    except InputError:
        return b""


def _unpack_rows(packed: Sequence[bytes], width: int) -> tuple[FloatArray, BoolArray]:
    is_valid = np.fromiter(map(len, packed), np.int64, len(packed)) == 4 * width
    if not is_valid.all():
        packed = [vector if len(vector) == 4 * width else bytes(4 * width) for vector in packed]
    with np.errstate(invalid="ignore"):  # raised by a signaling NaN
        floats = np.frombuffer(b"".join(packed), "<f4").reshape(-1, width)
        numbers = np.add(floats, 0.0, dtype=np.float64)
    is_valid[find_invalid_rows(numbers)] = False
    return numbers, is_valid
