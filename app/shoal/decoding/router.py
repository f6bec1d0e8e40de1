"""Decodes each record under the fields that its model has selected at that record.

Models that share a layout are decoded together. When a review changes a model's layout, that
model's later rows are decoded again, so the result does not depend on batch boundaries.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from shoal.decoding import diagnostics
from shoal.decoding.decoder import Decoder
from shoal.decoding.field_reader import FieldReader
from shoal.decoding.field_selection import select_fields
from shoal.decoding.field_selector import FieldSelector, RawRecord
from shoal.decoding.formats import RecordFormat, RejectionReasons
from shoal.decoding.records import DecodedRecords, Notice, Selection, concatenate_records
from shoal.decoding.sources import RecordSource, take_items
from shoal.decoding.text_columns import (
    convert_distinct,
    keys_to_names,
    reject_missing,
    to_labels,
    to_model_name,
)
from shoal.decoding.values import WRONG_LENGTH, format_field_name, get_field
from shoal.errors import InputError
from shoal.features.layout import Layout
from shoal.numeric.arrays import IntArray
from shoal.settings.fields import FieldSettings
from shoal.state import State

DEFAULT_MODEL = "default"
_MAX_CACHED_DECODERS = 256
_WRONG_LENGTH_INTERVAL = 65_536  # rejections between warnings about an embedding's length
_FIRST_WRONG_LENGTH_WARNING = 8  # fewer are stray records

type Groups = dict[str, list[int]]  # ascending rows, by model name


class RoutedRecords(NamedTuple):
    records: DecodedRecords  # the accepted ones, in order
    rows: IntArray
    notices: list[Notice]


@dataclass
class _Pass:
    """The inputs and the accumulated results of one call."""

    source: RecordSource
    rejection_reasons: RejectionReasons
    is_learning: bool
    parts: list[tuple[IntArray, DecodedRecords]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def get_record(self, row: int) -> RawRecord:
        source = self.source
        return RawRecord(source.get_document(row), source.keys[row], int(source.time[row]))


def group_rows_by_model(names: Iterable[str], rows: Iterable[int]) -> Groups:
    groups = defaultdict(list)
    for row, name in zip(rows, names, strict=True):
        groups[name].append(row)
    return groups


class FieldRouter:
    def __init__(self, settings: FieldSettings, record_format: RecordFormat) -> None:
        self.selectors: dict[str, FieldSelector] = {}
        self._settings, self._record_format = settings, record_format
        self._decoders: dict[str, Decoder] = {}  # by the text of their layout
        self._decoder_by_selection = WeakKeyDictionary[Selection, Decoder]()
        name = settings.model_field
        self._name_reader = FieldReader(name, record_format.parse_fields) if name else None

    def get_or_create_selector(self, name: str) -> FieldSelector:
        if name not in self.selectors:
            self.selectors[name] = FieldSelector(self._settings, self._record_format)
        return self.selectors[name]

    def retain_selectors(self, names: Container[str]) -> None:
        self.selectors = {name: item for name, item in self.selectors.items() if name in names}

    def get_decoder(self, selection: Selection) -> Decoder:
        if selection not in self._decoder_by_selection:
            assert selection.layout is not None
            self._decoder_by_selection[selection] = self._find_decoder(selection.layout)
        return self._decoder_by_selection[selection]

    def decode_rows(
        self,
        source: RecordSource,
        rows: IntArray,
        rejection_reasons: RejectionReasons,
        is_learning: bool,
    ) -> RoutedRecords:
        """Decode the ascending `rows`, and add the invalid ones to `rejection_reasons`. The
        selections change only if `is_learning`."""
        current = _Pass(source, rejection_reasons, is_learning)
        groups = self._group_rows(current, rows)
        while groups:
            groups_by_decoder: dict[Decoder, Groups] = defaultdict(dict)
            for name, model_rows in groups.items():
                if model_rows := self._hold_rows(current, name, model_rows):
                    decoder = self.get_decoder(self.selectors[name].selection)
                    groups_by_decoder[decoder][name] = model_rows
            groups = {}
            for decoder, shared_groups in groups_by_decoder.items():
                groups |= self._decode_groups(current, decoder, shared_groups)
        records = concatenate_records([part for _, part in current.parts])
        rows = np.concatenate([rows[:0], *(part_rows for part_rows, _ in current.parts)])
        if len(current.parts) > 1 and (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            records, rows = records.select_rows(order), rows[order]
        return RoutedRecords(records, rows, current.notices)

    def _find_decoder(self, layout: Layout) -> Decoder:
        key = repr((layout.fields, layout.metric))
        if key not in self._decoders:
            if len(self._decoders) >= _MAX_CACHED_DECODERS:
                self._decoders.clear()
            self._decoders[key] = Decoder(self._settings, self._record_format, layout)
        return self._decoders[key]

    def _group_rows(self, current: _Pass, rows: IntArray) -> Groups:
        if not self._settings.model_by:
            return {DEFAULT_MODEL: rows.tolist()}
        reasons: RejectionReasons = {}
        if self._name_reader and (name := self._settings.model_field):
            documents = list(map(current.source.get_document, rows.tolist()))
            column = self._name_reader.read_column(documents)
            reject_missing(name, labels := to_labels(name, column, reasons), reasons)
            names = convert_distinct(to_model_name, labels, reasons)
        else:
            names = keys_to_names(take_items(current.source.keys, rows), "model_by", reasons)
        groups = group_rows_by_model(names, rows.tolist())
        groups.pop("", None)
        for index, reason in reasons.items():
            self._reject_row(current, int(rows[index]), reason)
        return groups

    def _reject_row(self, current: _Pass, row: int, reason: str) -> None:
        """Reject a row that has no layout, with the likely spelling of a field that it lacks."""
        try:
            record = self._record_format.parse_fields(current.get_record(row).document)
        except InputError as error:
            current.rejection_reasons[row] = str(error)
            return
        required_names = self._settings.required_names
        unused_names = [name for name in record if name not in required_names]
        for name in required_names:
            is_cause = f"field {format_field_name(name)} " in reason
            if is_cause and get_field(record, name) is None and name not in record:
                reason += diagnostics.suggest_field_name(name, unused_names)
        current.rejection_reasons[row] = reason

    def _hold_rows(self, current: _Pass, name: str, rows: list[int]) -> list[int]:
        """Decode rows singly until model `name` has a layout. Return the remaining rows."""
        selector = self.selectors.get(name)
        for index, row in enumerate(rows):
            if selector and selector.selection.layout:
                return rows[index:] if index else rows
            raw_record = current.get_record(row)
            try:
                records = self._validate_record(raw_record)
            except InputError as error:
                self._reject_row(current, row, str(error))
                continue
            records.selections = [Selection(None)]
            if current.is_learning:
                selector = self.get_or_create_selector(name)
                records.selections = [selector.hold_record(raw_record)]
            records.model_names = [name] if self._settings.model_by else None
            current.parts.append((np.array([row]), records))
        return []

    def _validate_record(self, record: RawRecord) -> DecodedRecords:
        """Decode one record under its own layout. Raise `InputError` if it is invalid regardless
        of the other records."""
        fields = self._record_format.parse_fields(record.document)
        layout = select_fields(self._settings, [fields]).layout
        decoder = Decoder(self._settings, self._record_format, layout, use_scanner=False)
        reasons: RejectionReasons = {}
        time = np.array([record.time])
        records = decoder.decode_documents([record.document], [record.key], time, reasons)
        if reasons:
            raise InputError(reasons[0])
        return records

    def _decode_groups(self, current: _Pass, decoder: Decoder, groups: Groups) -> Groups:
        """Decode the `groups` of models that share `decoder`. Return the rows to decode again."""
        all_rows = np.fromiter(chain.from_iterable(groups.values()), np.int64)
        order = np.argsort(all_rows, kind="stable")
        rows, local_reasons = all_rows[order], dict[int, str]()
        records = current.source.decode_rows(decoder, rows, local_reasons)
        reasons = {int(rows[index]): reason for index, reason in local_reasons.items()}
        selections: list[Selection | None] = []
        postponed = {}
        for name, model_rows in groups.items():
            taken = self._select_rows(current, self.selectors[name], model_rows, reasons)
            selections += taken + [None] * (len(model_rows) - len(taken))
            if len(taken) < len(model_rows):
                postponed[name] = model_rows[len(taken) :]
        names = [*groups] if self._settings.model_by else []
        if len(groups) > 1:
            selections = [selections[index] for index in order.tolist()]
            counts = list(map(len, groups.values()))
            names = np.array(names, object).repeat(counts)[order].tolist()
        records.model_names = (names if len(groups) > 1 else names * len(rows)) or None
        if reasons or postponed:
            kept = np.flatnonzero([selection is not None for selection in selections])
            records, rows = records.select_rows(kept), rows[kept]
        records.selections = list(filter(None, selections))
        current.parts.append((rows, records))
        return postponed

    def _select_rows(
        self, current: _Pass, selector: FieldSelector, rows: list[int], reasons: RejectionReasons
    ) -> list[Selection | None]:
        """Pass `rows` to `selector` until a review has a result. Return the selection of each row
        up to there, or None for a row in `reasons`."""
        selection, revision = selector.selection, None
        accepted = [row for row in rows if row not in reasons] if reasons else rows
        if current.is_learning:
            count, revision = selector.observe_records(
                len(accepted), lambda index: current.get_record(accepted[index])
            )
            rows = rows[: rows.index(accepted[count - 1]) + 1] if revision else rows
        selections: list[Selection | None] = [selection] * len(rows)
        for index, row in enumerate(rows if reasons else ()):
            if row in reasons:
                selections[index], current.rejection_reasons[row] = None, reasons[row]
                if current.is_learning and WRONG_LENGTH in reasons[row]:
                    current.notices += _count_wrong_length(selector, reasons[row])
        if revision:
            selections[-1] = Selection(selection.layout, revision)
        return selections

    def to_state(self) -> State:
        """The order of creation depends on batching, so selectors are sorted by name."""
        names = sorted(self.selectors)
        return {"selectors": [[name, self.selectors[name].to_state()] for name in names]}

    def restore_state(self, state: State) -> None:
        for name, selector_state in state["selectors"]:
            self.get_or_create_selector(name).restore_state(selector_state)


def _count_wrong_length(selector: FieldSelector, reason: str) -> Sequence[Notice]:
    if selector.embedding_name is None:
        return ()
    selector.wrong_length_count += 1
    if selector.wrong_length_count % _WRONG_LENGTH_INTERVAL != _FIRST_WRONG_LENGTH_WARNING:
        return ()
    return [diagnostics.describe_embedding_change("length", f"records are rejected as {reason}")]
