"""A bounded sample of one model's recent records, as evidence about their fields."""

import zlib
from array import array
from collections.abc import Mapping
from math import nan

import numpy as np

from shoal.features.layout import MAX_DIMENSIONS
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray
from shoal.numeric.indexing import hash_seq
from shoal.state import State

MAX_ROWS = 128
_MAX_LABEL_COLUMNS = 32
# Runs of consecutive records show whether a field rises with every record, or only drifts.
_RUN_LENGTH = 4

type _Columns = dict[str, array[float]]


def get_stride(record_count: int) -> int:
    """Return a power of two. Up to 64 it spreads `MAX_ROWS` over all `record_count` records. Then
    it grows more slowly, because a longer stride is cheaper but notices a new field later."""
    covering_stride = 1 << ((record_count - 1) // MAX_ROWS).bit_length()
    return min(covering_stride, max(covering_stride // 8, 64), 256)


def is_sampled(indices: IntArray, stride: int) -> BoolArray:
    """Select one run in `stride`. Each selection contains that of any larger stride."""
    selected: BoolArray = hash_seq(indices // _RUN_LENGTH) % stride == 0
    return selected


class FieldSample:
    """Numbers, and hashes of text, by field. NaN marks a record that lacks the field."""

    def __init__(self) -> None:
        self._indices: list[int] = []  # of each row, among the model's accepted records
        self._numbers: _Columns = {}
        self._labels: _Columns = {}

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def indices(self) -> IntArray:
        return np.array(self._indices, np.int64)

    def get_numbers(self) -> dict[str, FloatArray]:
        return {name: np.array(column) for name, column in self._numbers.items()}

    def get_labels(self) -> dict[str, FloatArray]:
        return {name: np.array(column) for name, column in self._labels.items()}

    def add_row(self, index: int, numbers: Mapping[str, float], texts: Mapping[str, bytes]) -> None:
        hashes = {name: zlib.crc32(text) for name, text in texts.items()}
        _append_values(self._numbers, numbers, len(self), MAX_DIMENSIONS)
        _append_values(self._labels, hashes, len(self), _MAX_LABEL_COLUMNS)
        self._indices.append(index)

    def thin_rows(self, stride: int) -> None:
        """Keep the newest rows that `stride` selects, and the fields that they have."""
        rows = np.flatnonzero(is_sampled(self.indices, stride))[-MAX_ROWS:]
        self._indices = self.indices[rows].tolist()
        for columns in self._numbers, self._labels:
            for name in list(columns):
                values = np.array(columns[name])[rows]
                columns[name] = array("d", values.tobytes())
                if np.isnan(values).all():
                    del columns[name]

    def to_state(self) -> State:
        return {
            "indices": self.indices,
            "numbers": _pack_columns(self._numbers),
            "labels": _pack_columns(self._labels),
        }

    def restore_state(self, state: State) -> None:
        self._indices = state["indices"].tolist()
        self._numbers, self._labels = map(_unpack_columns, (state["numbers"], state["labels"]))


def _append_values(
    columns: _Columns, values: Mapping[str, float], row_count: int, max_columns: int
) -> None:
    for name in values:
        if name not in columns and len(columns) < max_columns:
            columns[name] = array("d", [nan]) * row_count
    for name, column in columns.items():
        column.append(values.get(name, nan))


def _pack_columns(columns: _Columns) -> State:
    return {"names": list(columns), "values": np.array(list(columns.values()), np.float64)}


def _unpack_columns(state: State) -> _Columns:
    rows = (array("d", row.tobytes()) for row in state["values"])
    return dict(zip(state["names"], rows, strict=True))
