"""Extraction of one field from a batch of documents, without decoding the other fields."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shoal.decoding.scan import Scanner
from shoal.decoding.values import FlatRecord
from shoal.errors import InputError


class FieldReader:
    def __init__(self, name: str, parse_fields: Callable[[bytes], FlatRecord]) -> None:
        """`parse_fields` is the fallback for documents that the scanner does not support."""
        self._name, self._parse_fields = name, parse_fields
        self._scanner = Scanner([], 0, [name])

    def read_column(self, documents: Sequence[bytes], stop_at_field: bool = False) -> list[Any]:
        """Return the field's value in each document, or None if it is absent or unreadable.

        `stop_at_field` skips the rest of each document, so the first of duplicate keys is used.
        """
        _, columns, is_parsed = self._scanner.scan_documents(documents, stop_at_field)
        column = columns.get(self._name, [None] * len(documents))
        for row in np.flatnonzero(~is_parsed).tolist():
            with suppress(InputError):
                column[row] = self._parse_fields(documents[row]).get(self._name)
        return column
