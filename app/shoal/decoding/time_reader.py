"""Reading of record times, which the partition merge needs before records are decoded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.decoding.field_reader import FieldReader
from shoal.decoding.formats import RecordFormat
from shoal.errors import InputError
from shoal.numeric.arrays import IntArray
from shoal.timestamps import NO_TIME, parse_field_time


class TimeReader:
    def __init__(self, name: str, time_format: str, record_format: RecordFormat) -> None:
        self._time_format = time_format
        self._reader = FieldReader(name, record_format.parse_fields)

    def read_times(self, documents: Sequence[bytes]) -> IntArray:
        column = self._reader.read_column(documents, stop_at_field=True)
        return parse_time_column(column, self._time_format)


def parse_time_column(column: list[Any], time_format: str) -> IntArray:
    """Return epoch milliseconds, with `NO_TIME` for each value that cannot be parsed."""
    are_integers = time_format in ("auto", "ms") and set(map(type, column)) == {int}
    if are_integers and min(column) >= 10**12 and max(column) < 10**13:  # already milliseconds
        return np.array(column, np.int64)
    times, previous, time = [], None, NO_TIME
    for value in column:
        if value != previous or type(value) is not type(previous):
            try:
                previous, time = value, parse_field_time(value, time_format)
            except InputError:
                previous, time = value, NO_TIME
        times.append(time)
    return np.array(times, np.int64)
