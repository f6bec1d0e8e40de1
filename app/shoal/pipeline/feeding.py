"""Passes one model its decoded records, and applies the revisions of its fields between them."""

from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from shoal.decoding.diagnostics import describe_embedding_change
from shoal.decoding.point_encoding import encode_points, register_categories
from shoal.decoding.records import DecodedRecords, Notice, Revision
from shoal.features.imputation import impute_missing
from shoal.features.layout import Layout
from shoal.model.model import Model
from shoal.model.result import ModelResult, ModelWarning
from shoal.numeric.arrays import FloatArray, IntArray
from shoal.pipeline.stream_clock import StreamClock

type RowNotices = list[tuple[int, Notice]]  # each with the row that caused it

NOTICE_BY_WARNING: dict[ModelWarning, Notice] = {
    "new_region": describe_embedding_change(
        "region", "all recent vectors lie far from the earlier ones"
    ),
    "entity_limit": Notice(
        "the window is full of entities, so those that were silent longest are dropped; set"
        " max_age, or raise window or memory_mb",
        {},
        is_warning=True,
    ),
}


def feed_model(
    model: Model, records: DecodedRecords, clock: IntArray
) -> tuple[ModelResult, RowNotices]:
    """Label and learn `records`, whose stream times are `clock`."""
    feeder = _Feeder(model)
    feeder.feed_records(records, clock)
    return feeder.get_result()


def feed_keyed_model(
    model: Model, records: DecodedRecords, model_clock: StreamClock
) -> tuple[ModelResult, RowNotices]:
    """Label and learn `records` in the stream time of this model's own records, so that the other
    values of `model_by` have no effect on the result."""
    feeder = _Feeder(model)
    clock, corrections = model_clock.advance_time(np.zeros_like(records.time), records.time)
    corrections_by_row = {correction.row: correction for correction in corrections}
    for start, stop in pairwise(sorted({0, *corrections_by_row, len(records)})):
        if correction := corrections_by_row.get(start):
            model.correct_clock(correction.earlier_clocks, correction.time)
        part = records.select_rows(slice(start, stop)) if corrections else records
        feeder.feed_records(part, clock[start:stop])
    return feeder.get_result()


def apply_revision(model: Model, revision: Revision) -> tuple[ModelResult, RowNotices]:
    """Apply a `revision` that no record carries."""
    feeder = _Feeder(model)
    feeder.apply_revision(revision)
    return feeder.get_result()


def predict_records(model: Model, records: DecodedRecords) -> ModelResult:
    if not model.has_layout:
        return model.predict(np.zeros((len(records), model.layout.dims)))
    return model.predict(encode_records(model.layout, records))


def encode_records(layout: Layout, records: DecodedRecords) -> FloatArray:
    numbers = records.numbers
    if numbers.shape[1] > layout.input_width:
        numbers = np.ascontiguousarray(numbers[:, : layout.input_width])
    return encode_points(layout, numbers, records.categories)


class _Feeder:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._results: list[ModelResult] = []
        self._notices: RowNotices = []
        self._row_count = 0

    def get_result(self) -> tuple[ModelResult, RowNotices]:
        results = self._results or [ModelResult.allocate_rows(self._model.seq, 0)]
        result = results[0] if len(results) == 1 else ModelResult.concatenate_results(results)
        notices = self._notices + [(row, NOTICE_BY_WARNING[key]) for row, key in result.warnings]
        if notices and self._model.settings.model_by:
            fields = {"model": self._model.name}
            notices = [(row, item._replace(fields=item.fields | fields)) for row, item in notices]
        return result, notices

    def feed_records(self, records: DecodedRecords, clock: IntArray) -> None:
        selections, start = records.selections, 0
        if selections[0] is selections[-1]:
            self._feed_run(records, clock)
            return
        for _, run in groupby(selections):
            rows = slice(start, start := start + len(list(run)))
            self._feed_run(records.select_rows(rows), clock[rows])

    def _feed_run(self, records: DecodedRecords, clock: IntArray) -> None:
        """Feed `records` that share one selection."""
        model, selection = self._model, records.selections[0]
        if selection.layout is None:
            self._results.append(model.hold_records(clock, records.entities, selection.held_bytes))
        else:
            if not model.has_layout:
                model.set_layout(_copy_layout(selection.layout, model.layout))
            self._results += self._learn_records(records, clock, self._row_count)
        self._row_count += len(records)
        if selection.revision:
            self.apply_revision(selection.revision)

    def apply_revision(self, revision: Revision) -> None:
        model = self._model
        self._notices += [(self._row_count - 1, notice) for notice in revision.notices]
        if revision.layout is None:
            return
        layout = _copy_layout(revision.layout, model.layout)
        if revision.sample is not None:
            self._results.append(model.change_layout(layout, revision.sample))
        else:
            self._learn_held_records(revision, model.set_layout(layout))

    def _learn_held_records(self, revision: Revision, clock: IntArray) -> None:
        """They were labeled `warming` already. The model holds only the last of them if the others
        were refused, or went to an evicted model of the same name."""
        held, start = revision.held_records, 0
        assert held is not None
        held = replace(held, entities=None, numbers=_impute_within(held, revision))
        offset = len(held) - len(clock)
        for is_dropped, run in groupby(
            range(offset, len(held)), revision.dropped_rows.__contains__
        ):
            rows = slice(start, start := start + len(list(run)))
            if is_dropped:
                self._model.skip_records(rows.stop - rows.start)
                continue
            records = held.select_rows(slice(offset + rows.start, offset + rows.stop))
            results = self._learn_records(records, clock[rows], self._row_count - 1, is_held=True)
            self._results += [result.drop_labels() for result in results]

    def _learn_records(
        self, records: DecodedRecords, clock: IntArray, first_row: int, is_held: bool = False
    ) -> list[ModelResult]:
        model, results = self._model, []
        for span, notices in register_categories(model.layout, records.categories, len(records)):
            part = records if span.stop - span.start == len(records) else records.select_rows(span)
            self._notices += [(first_row + span.start * (not is_held), item) for item in notices]
            points = encode_records(model.layout, part)
            columns = part.record_ids, part.copied_fields, part.entities
            results.append(
                model.update(points, clock[span], *columns, part.has_missing, part.texts)
            )
        return results


def _impute_within(held: DecodedRecords, revision: Revision) -> FloatArray:
    """Impute the first records from each other, as the model has no earlier ones."""
    is_donor = ~np.isnan(held.numbers).any(axis=1)
    is_donor[list(revision.dropped_rows)] = False
    if not held.has_missing or not is_donor.any():
        return held.numbers
    return impute_missing(held.numbers, held.numbers[is_donor])


def _copy_layout(layout: Layout, previous: Layout) -> Layout:
    """Return a model's own copy of a selected `layout`, with the categories that it has seen."""
    categories = {field.name: field.categories for field in previous.category_fields}
    fields = [
        replace(field, categories=list(categories.get(field.name, ()))) for field in layout.fields
    ]
    return Layout(layout.column_names, tuple(fields), layout.metric)
