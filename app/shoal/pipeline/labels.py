"""The labels and side outputs of a batch of records, across all the models of a task."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from shoal.decoding.records import Notice, get_remaining_rows
from shoal.history.messages import Event
from shoal.model.result import Labels, ModelResult, concatenate_labels
from shoal.numeric.arrays import IntArray
from shoal.state import KeyedRecord


@dataclass(slots=True)
class LabeledBatch(Labels):
    models: list[str]  # each record's model name, or a single name for all records
    seq: IntArray
    events: list[Event] = field(default_factory=list)
    writes: list[KeyedRecord] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    record_ids: list[str | None] | None = None  # None if no record has an id
    copied_fields: list[bytes | None] | None = None  # None unless `copy_fields` is set

    @classmethod
    def create_warming(cls, models: list[str]) -> Self:
        """Return a batch with one `warming` row for each of `models`."""
        labels = Labels.create_unlabeled(len(models), warming=True)
        return cls(*labels.columns, models, np.zeros(len(models), np.int64))

    @classmethod
    def from_result(cls, models: list[str], result: ModelResult) -> Self:
        seq = np.arange(result.first_seq, result.first_seq + len(result.cluster))
        return cls(*result.columns, models, seq, result.events, result.writes)

    @classmethod
    def concatenate_batches(cls, parts: list[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.create_warming([])
        models = [name for part in parts for name in part.get_row_models()]
        seq = np.concatenate([part.seq for part in parts])
        batch = cls(*concatenate_labels(parts).columns, models, seq)
        for part in parts:
            batch.add_side_outputs(part)
        if any(part.record_ids for part in parts):
            batch.record_ids = [
                record_id
                for part in parts
                for record_id in part.record_ids or [None] * len(part.seq)
            ]
        batch.copied_fields = [text for part in parts for text in part.copied_fields or ()] or None
        return batch

    def drop_rows(self, rows: list[int]) -> Self:
        if not rows:
            return self
        remaining = get_remaining_rows(len(self.seq), rows).tolist()
        return replace(
            self,
            cluster=self.cluster[remaining],
            nearest=self.nearest[remaining],
            score=self.score[remaining],
            warming=self.warming[remaining],
            models=[self.models[row] for row in remaining],
            seq=self.seq[remaining],
            record_ids=_take_items(self.record_ids, remaining),
            copied_fields=_take_items(self.copied_fields, remaining),
        )

    def get_row_models(self) -> list[str]:
        return self.models * len(self.seq) if len(self.models) == 1 else self.models

    def add_side_outputs(self, other: Self) -> None:
        self.events += other.events
        self.writes += other.writes
        self.notices += other.notices


def _take_items[T](items: list[T] | None, rows: list[int]) -> list[T] | None:
    return items and [items[row] for row in rows]
