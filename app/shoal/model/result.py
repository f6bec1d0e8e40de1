"""The labels of a batch of records, and a model's result for one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from shoal.engines.base import NOISE_SCORE
from shoal.history.messages import Event
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, kernel
from shoal.state import KeyedRecord

type ModelWarning = Literal["new_region", "entity_limit"]


@dataclass(slots=True)
class Labels:
    """The label columns that every result type shares. Each has one element per record."""

    cluster: IntArray  # -1 for none
    nearest: IntArray  # the nearest cluster, also for noise
    score: FloatArray  # from 0 (typical) to 1 (outlying); NaN if the record has no label
    warming: BoolArray

    @staticmethod
    def create_unlabeled(row_count: int, warming: bool) -> Labels:
        cluster, nearest = np.full(row_count, -1), np.full(row_count, -1)
        return Labels(cluster, nearest, np.full(row_count, np.nan), np.full(row_count, warming))

    @property
    def columns(self) -> tuple[IntArray, IntArray, FloatArray, BoolArray]:
        return self.cluster, self.nearest, self.score, self.warming

    def set_rows(self, rows: IntArray | list[int], source: Labels) -> None:
        """Copy all the labels of `source` into `rows`."""
        for column, values in zip(self.columns, source.columns, strict=True):
            column[rows] = values


def concatenate_labels(parts: Sequence[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*(part.columns for part in parts), strict=True)))


@dataclass(slots=True)
class ModelResult(Labels):
    first_seq: int
    events: list[Event] = field(default_factory=list)
    event_rows: list[int] = field(default_factory=list)  # the row that triggered each event
    writes: list[KeyedRecord] = field(default_factory=list)  # of snapshots and members
    write_rows: list[int] = field(default_factory=list)  # the row that triggered each write
    warnings: list[tuple[int, ModelWarning]] = field(default_factory=list)  # each with its row

    @classmethod
    def allocate_rows(cls, first_seq: int, row_count: int) -> Self:
        """Return a result whose label columns are uninitialized."""
        ids = np.empty((2, row_count), np.int64)
        return cls(ids[0], ids[1], np.empty(row_count), np.zeros(row_count, bool), first_seq)

    def add_side_outputs(
        self,
        row: int,
        events: list[Event],
        writes: Sequence[KeyedRecord],
        warnings: Sequence[ModelWarning] = (),
    ) -> None:
        self.warnings += [(row, warning) for warning in warnings]
        self.events += events
        self.event_rows += [row] * len(events)
        self.writes += writes
        self.write_rows += [row] * len(writes)

    def add_row_writes(self, first_row: int, writes: Sequence[KeyedRecord]) -> None:
        """Add one write for each row from `first_row` on."""
        self.writes += writes
        self.write_rows += range(first_row, first_row + len(writes))

    @classmethod
    def concatenate_results(cls, parts: Sequence[Self]) -> Self:
        """Join consecutive results. A part without rows belongs to the row before it."""
        result, start = cls(*concatenate_labels(parts).columns, parts[0].first_seq), 0
        for part in parts:
            offset = start if len(part.cluster) else start - 1
            result.events += part.events
            result.event_rows += [offset + row for row in part.event_rows]
            result.writes += part.writes
            result.write_rows += [offset + row for row in part.write_rows]
            result.warnings += [(offset + row, warning) for row, warning in part.warnings]
            start += len(part.cluster)
        return result

    def drop_labels(self) -> Self:
        """Return a result without rows that has only the side outputs."""
        result = self.allocate_rows(self.first_seq, 0)
        result.add_side_outputs(0, self.events, self.writes, [item for _, item in self.warnings])
        return result

    def fill_labels(
        self, rows: slice, ids: IntArray, matches: IntArray, scores: FloatArray
    ) -> None:
        """Label `rows` from an engine's `matches` and `scores`. `matches` indexes `ids`, the id of
        each representative."""
        _fill_labels(ids, matches, scores, self.cluster[rows], self.nearest[rows], self.score[rows])


@kernel
def _fill_labels(
    ids: IntArray,
    matches: IntArray,
    raw_scores: FloatArray,
    cluster: IntArray,
    nearest: IntArray,
    score: FloatArray,
) -> None:
    for row in range(len(matches)):
        nearest[row] = ids[matches[row]] if matches[row] >= 0 else -1
        cluster[row] = nearest[row] if raw_scores[row] <= NOISE_SCORE else -1
        value = raw_scores[row] if nearest[row] >= 0 else 1.0
        score[row] = np.ceil(value * 10_000) / 10_000
