"""The forms in which records reach the decoder: documents, or the columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from shoal.decoding import dataframes
from shoal.decoding.decoder import Decoder
from shoal.decoding.formats import RejectionReasons
from shoal.decoding.records import DecodedRecords
from shoal.decoding.values import VECTOR_FIELD
from shoal.numeric.arrays import AnyArray, FloatArray, IntArray


class RecordSource(Protocol):
    @property
    def keys(self) -> Sequence[bytes | None]: ...

    @property
    def time(self) -> IntArray: ...

    def get_document(self, row: int) -> bytes: ...

    def decode_rows(
        self, decoder: Decoder, rows: IntArray, rejection_reasons: RejectionReasons
    ) -> DecodedRecords:
        """Decode the ascending `rows`. The keys of `rejection_reasons` are indices into them."""


def take_items[T](items: Sequence[T], rows: IntArray) -> Sequence[T]:
    """Return the `items` at `rows`, which are ascending and distinct."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return items[rows[0] : rows[-1] + 1]
    return [items[row] for row in rows.tolist()]


@dataclass(frozen=True)
class DocumentSource:
    documents: Sequence[bytes]
    keys: Sequence[bytes | None]
    time: IntArray

    def get_document(self, row: int) -> bytes:
        return self.documents[row]

    def decode_rows(
        self, decoder: Decoder, rows: IntArray, rejection_reasons: RejectionReasons
    ) -> DecodedRecords:
        return decoder.decode_documents(
            take_items(self.documents, rows),
            take_items(self.keys, rows),
            self.time[rows],
            rejection_reasons,
        )


@dataclass(frozen=True)
class ArraySource:
    """The input numbers of a known layout, by position."""

    numbers: FloatArray
    texts: dict[str, list[Any]]  # ids and entities, by field name
    keys: Sequence[bytes | None]
    time: IntArray

    def get_document(self, row: int) -> bytes:
        return dataframes.serialize_record({VECTOR_FIELD: self.numbers[row]})

    def decode_rows(
        self, decoder: Decoder, rows: IntArray, rejection_reasons: RejectionReasons
    ) -> DecodedRecords:
        numbers = self.numbers if len(rows) == len(self.numbers) else self.numbers[rows]
        texts = {name: list(take_items(column, rows)) for name, column in self.texts.items()}
        keys = take_items(self.keys, rows)
        return decoder.decode_columns(numbers, texts, keys, self.time[rows], rejection_reasons)


@dataclass(frozen=True)
class TableSource:
    """Serializes only the rows that field selection samples, if the columns are numeric."""

    columns: dict[str, Any]
    text_names: Sequence[str]  # the columns that hold ids, entities and text
    keys: Sequence[bytes | None]
    time: IntArray

    @cached_property
    def _arrays(self) -> dict[str, AnyArray]:
        return {name: dataframes.to_column_array(column) for name, column in self.columns.items()}

    def get_document(self, row: int) -> bytes:
        return self._serialize_rows(slice(row, row + 1))[0]

    def _serialize_rows(self, rows: IntArray | slice) -> Sequence[bytes]:
        columns = {name: column[rows] for name, column in self._arrays.items()}
        return list(map(dataframes.serialize_record, dataframes.to_row_dicts(columns)))

    def decode_rows(
        self, decoder: Decoder, rows: IntArray, rejection_reasons: RejectionReasons
    ) -> DecodedRecords:
        keys, time = take_items(self.keys, rows), self.time[rows]
        numbers = dataframes.extract_numeric_inputs(self._arrays, decoder.layout)
        if numbers is None:
            return decoder.decode_documents(
                self._serialize_rows(rows), keys, time, rejection_reasons
            )
        texts = {
            name: dataframes.to_json_values(self._arrays[name][rows])
            for name in self.text_names
            if name in self._arrays
        }
        return decoder.decode_columns(
            np.ascontiguousarray(numbers[rows]), texts, keys, time, rejection_reasons
        )
