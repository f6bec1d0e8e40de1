"""Decoded records in columnar form, and the field selection under which each was decoded."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from shoal.decoding.formats import RejectionReasons
from shoal.features.layout import Layout
from shoal.numeric.arrays import FloatArray, IntArray

type TextColumn = list[str | None]

_LIST_COLUMNS = ("record_ids", "copied_fields", "model_names", "entities", "selections", "texts")


class Notice(NamedTuple):
    """A message and its structured fields, for the caller to log."""

    message: str
    fields: dict[str, Any]
    is_warning: bool = False


@dataclass(frozen=True)
class Revision:
    """The result of a review of a model's fields. It applies after the record that carries it."""

    notices: list[Notice]
    layout: Layout | None = None  # None if unchanged
    sample: FloatArray | None = None  # for a later layout: recent points in it, with NaN if unknown
    held_records: DecodedRecords | None = None  # for the first layout: all records so far
    dropped_rows: Collection[int] = ()  # those of `held_records` that do not fit it


@dataclass(frozen=True, eq=False)
class Selection:
    """A model's fields at one record. Records share one instance until a revision."""

    layout: Layout | None  # None while the model's first records are held
    revision: Revision | None = None
    held_bytes: int = 0  # the size of the record, if it is held


@dataclass(slots=True)
class DecodedRecords:
    """A column that no record has is None. Rows of `numbers` are padded to the widest layout."""

    numbers: FloatArray
    time: IntArray
    has_missing: bool = False  # whether `numbers` may contain NaN
    categories: list[TextColumn] = dataclasses.field(default_factory=list)
    record_ids: TextColumn | None = None
    copied_fields: list[bytes | None] | None = None  # one JSON object per record
    model_names: list[str] | None = None
    entities: list[str] | None = None
    selections: list[Selection] = dataclasses.field(default_factory=list)
    texts: TextColumn | None = None  # `text_field`, normalized

    def __len__(self) -> int:
        return len(self.time)

    def select_rows(self, rows: IntArray | slice) -> Self:
        row_list = [] if isinstance(rows, slice) else rows.tolist()

        def select_items(column: Any) -> Any:
            if not column:
                return column
            return column[rows] if isinstance(rows, slice) else [column[row] for row in row_list]

        return type(self)(
            self.numbers[rows],
            self.time[rows],
            self.has_missing,
            list(map(select_items, self.categories)),
            select_items(self.record_ids),
            select_items(self.copied_fields),
            select_items(self.model_names),
            select_items(self.entities),
            select_items(self.selections),
            select_items(self.texts),
        )

    def drop_rejected(self, rejection_reasons: RejectionReasons) -> tuple[Self, IntArray]:
        """Return the records that are not in `rejection_reasons`, and their row indices."""
        rows = get_remaining_rows(len(self), rejection_reasons)
        return self.select_rows(rows) if rejection_reasons else self, rows


def concatenate_records(parts: Sequence[DecodedRecords]) -> DecodedRecords:
    if len(parts) <= 1:
        return parts[0] if parts else DecodedRecords(np.empty((0, 0)), np.empty(0, np.int64))
    time = np.concatenate([part.time for part in parts])
    numbers, start = np.zeros((len(time), max(part.numbers.shape[1] for part in parts))), 0
    for part in parts:
        numbers[start : (start := start + len(part)), : part.numbers.shape[1]] = part.numbers
    records = DecodedRecords(numbers, time, any(part.has_missing for part in parts))
    columns = zip(*(part.categories for part in parts), strict=True)
    records.categories = [list(chain.from_iterable(pieces)) for pieces in columns]
    for name in _LIST_COLUMNS:
        if any(getattr(part, name) for part in parts):
            pieces = (getattr(part, name) or [None] * len(part) for part in parts)
            setattr(records, name, list(chain.from_iterable(pieces)))
    return records


def get_remaining_rows(row_count: int, excluded_rows: Collection[int]) -> IntArray:
    rows = np.arange(row_count)
    return np.delete(rows, list(excluded_rows)) if excluded_rows else rows
