"""One model's field selection: made from its first records, and reviewed as more arrive."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shoal.decoding import diagnostics
from shoal.decoding.decoder import Decoder
from shoal.decoding.field_heuristics import has_id_name
from shoal.decoding.field_review import FieldReview
from shoal.decoding.field_sample import FieldSample, get_stride, is_sampled
from shoal.decoding.field_selection import MIN_EMBEDDING_WIDTH, get_record_shape, select_fields
from shoal.decoding.formats import RecordFormat, RejectionReasons
from shoal.decoding.records import Notice, Revision, Selection
from shoal.decoding.values import MAX_MAGNITUDE, MAX_NAME_CHARS, VECTOR_FIELD, FlatRecord, get_field
from shoal.errors import InputError
from shoal.features.layout import Layout
from shoal.settings.fields import KEY, FieldSettings
from shoal.state import State
from shoal.text import parse_number

SAMPLE_SIZE = 16  # records before the first selection; no model runs a step before this count
_REVIEW_ROWS = 32  # sampled records between reviews, once the stream is long
_MAX_HINT_COUNT = 65_536  # hints are considered only during this many of a model's first records


class RawRecord(NamedTuple):
    document: bytes
    key: bytes | None
    time: int


def _get_next_review(count: int) -> int:
    """Return the first record count above `count` at which the fields are reviewed."""
    power = 1 << max(count, SAMPLE_SIZE).bit_length() - 1
    interval = power if power < 128 else min(power // 4, _REVIEW_ROWS * get_stride(power + 1))
    return (count // interval + 1) * interval


class FieldSelector:
    def __init__(self, settings: FieldSettings, record_format: RecordFormat) -> None:
        self.settings, self._record_format = settings, record_format
        self.selection = Selection(None)
        self.held: list[RawRecord] = []
        self.wrong_length_count = 0  # records rejected for the length of their embedding
        self._count = 0  # accepted records, until the layout is final
        self._is_final = False  # whether the layout is one vector, which no review can change
        self._sample = FieldSample()
        self._emitted_hints: list[str] = []
        self._due_indices: list[int] = []  # a cache: what to sample until the review, last first

    @property
    def embedding_name(self) -> str | None:
        fields = self.selection.layout.fields if self.selection.layout else ()
        names = (f.name for f in fields if f.role == "vector" and f.width >= MIN_EMBEDDING_WIDTH)
        return next(names, None)

    def set_layout(self, layout: Layout) -> None:
        # A format-1 layout holds a model's categories, but decoders are shared between models.
        fields = tuple(replace(field, categories=[]) for field in layout.fields)
        layout = replace(layout, fields=fields) if fields != layout.fields else layout
        self.selection = Selection(layout)
        self._is_final = all(field.role == "vector" for field in layout.input_fields) and (
            bool(self.settings.fields or self.embedding_name)
            or layout.fields[0].name == VECTOR_FIELD
        )

    def hold_record(self, record: RawRecord) -> Selection:
        """Take one of the first records. The one that completes them carries the first layout."""
        self.held.append(record)
        revision = self.select_layout() if len(self.held) >= SAMPLE_SIZE else None
        return Selection(None, revision, len(record.document))

    def select_layout(self) -> Revision:
        """Select the first layout from the held records."""
        held, self.held, self._count = self.held, [], len(self.held)
        records = [self._record_format.parse_fields(record.document) for record in held]
        for index, record in enumerate(records):
            self._add_to_sample(index, record, held[index].key)
        non_features = FieldReview(self.settings, self._sample).find_non_features()
        try:
            selection = select_fields(self.settings, records, non_features)
        except InputError:  # no common layout, but each record was valid under its own
            selection = select_fields(self.settings, records[-1:])
        self.set_layout(layout := selection.layout)
        documents, keys, times = zip(*held, strict=True)
        reasons: RejectionReasons = {}
        decoded = Decoder(self.settings, self._record_format, layout, False).decode_documents(
            documents, keys, np.array(times, np.int64), reasons
        )
        notices = diagnostics.diagnose_selection(self.settings, selection, records)
        reason_counts = Counter(reasons[row] for row in sorted(reasons))
        notices += map(diagnostics.describe_dropped_records, reason_counts.items())
        return Revision(notices, layout, held_records=decoded, dropped_rows=reasons.keys())

    def observe_records(
        self, count: int, get_record: Callable[[int], RawRecord]
    ) -> tuple[int, Revision | None]:
        """Take up to `count` accepted records, stopping after a review that has a result. Return
        the number taken and that result."""
        if self._is_final:  # `Pipeline.learn_points` bypasses this, so nothing may be counted
            return count, None
        start, end = self._count, self._count + count
        while True:
            review_count = _get_next_review(self._count)
            if not self._due_indices:
                indices = np.arange(self._count, review_count)
                sampled = indices[is_sampled(indices, get_stride(review_count))]
                self._due_indices = [review_count, *sampled[::-1].tolist()]
            while self._due_indices[-1] < min(end, review_count):
                index = self._due_indices.pop()
                document, key, _ = get_record(index - start)
                self._add_to_sample(index, self._record_format.parse_fields(document), key)
            if end < review_count:
                break
            self._count, self._due_indices = review_count, []
            if revision := self._review_fields():
                return review_count - start, revision
        self._count = end
        return count, None

    def _add_to_sample(self, index: int, record: FlatRecord, key: bytes | None) -> None:
        settings, numbers, missing_values = self.settings, {}, self.settings.missing_values or ()
        texts = {KEY: key} if key else {}
        shape = get_record_shape(settings, record)
        for name in settings.fields or shape:
            number = parse_number(get_field(record, name))
            if number is not None and abs(number) <= MAX_MAGNITUDE and number not in missing_values:
                numbers[name] = number
        for name, value in record.items():
            is_text = type(value) is str and name not in shape and len(value) <= MAX_NAME_CHARS
            if is_text or (type(value) is int and has_id_name(name)):
                texts[name] = str(value).encode()
        self._sample.add_row(index, numbers, texts)

    def _review_fields(self) -> Revision | None:
        self._sample.thin_rows(get_stride(self._count))
        previous = self.selection.layout
        if previous is None or len(self._sample) < SAMPLE_SIZE:
            return None
        review = FieldReview(self.settings, self._sample)
        selection = review.revise_layout(previous)
        hints = self._find_hints(review, selection.layout)
        if selection.layout is previous:
            self.selection = Selection(previous) if hints else self.selection
            return Revision(hints) if hints else None
        self.set_layout(layout := selection.layout)
        notices = diagnostics.describe_revision(previous, selection)
        return Revision(notices + hints, layout, review.get_points(layout))

    def _find_hints(self, review: FieldReview, layout: Layout) -> list[Notice]:
        """Suggest each setting at most once."""
        hints, emitted = {}, self._emitted_hints
        is_due = self._count <= _MAX_HINT_COUNT and not self.settings.entity_field
        if is_due and "entity_field" not in emitted and (name := review.find_entity_field(layout)):
            hints["entity_field"] = diagnostics.suggest_entity_field(name)
        if "missing" not in emitted and (names := review.find_sparse_fields(layout)):
            hints["missing"] = diagnostics.suggest_missing_zero(names)
        emitted += hints
        return list(hints.values())

    def to_state(self) -> State:
        return {
            "layout": self.selection.layout and self.selection.layout.to_state(),
            "held": [list(record) for record in self.held],
            "count": self._count,
            "wrong_length_count": self.wrong_length_count,
            "sample": self._sample.to_state(),
            "hints": list(self._emitted_hints),
        }

    def restore_state(self, state: State) -> None:
        if state["layout"] is not None:
            self.set_layout(Layout.from_state(state["layout"]))
        self.held = [RawRecord(*record) for record in state["held"]]
        self._count, self.wrong_length_count = state["count"], state["wrong_length_count"]
        self._emitted_hints = list(state["hints"])
        if state["sample"] is not None:
            self._sample.restore_state(state["sample"])
