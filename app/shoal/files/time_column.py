"""What only a whole time column can show: its date order, date serials and its direction."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shoal.decoding.time_reader import parse_time_column
from shoal.decoding.values import parse_document
from shoal.errors import InputError
from shoal.files.source import WarningCallback
from shoal.text import parse_number
from shoal.timestamps import DATE_ORDERS, NO_TIME, find_date_orders

_SAMPLE_SIZE = 10_000
_SERIAL_RANGE = 25_569, 54_789  # the years 1970 to 2049
_MAX_RANK_CORRELATION = -0.5  # of time with row number, in a file that is newest first


class TimeColumn(NamedTuple):
    time_format: str
    is_newest_first: bool


def inspect_time_column(
    read_blocks: Callable[[], Iterable[list[bytes]]],
    name: str,
    time_format: str,
    on_warning: WarningCallback,
) -> TimeColumn:
    """Each pass over the file stops as soon as its result is known."""

    def read_columns() -> Iterator[list[Any]]:
        return ([_read_field(row, name) for row in block] for block in read_blocks())

    if time_format == "auto":
        if _holds_date_serials(read_columns()):
            time_format = "serial"
            on_warning(
                f"Field {name!r} is read as spreadsheet date serials;"
                " if it holds seconds, --set time_format=s."
            )
        elif date_order := _infer_date_order(read_columns(), name):
            time_format = date_order
            on_warning(f"Field {name!r} is read as time_format={date_order}.")
    if is_newest_first := _is_newest_first(read_columns(), time_format):
        on_warning("The rows are newest first, so they are read from the last to the first.")
    return TimeColumn(time_format, is_newest_first)


def _read_field(document: bytes, name: str) -> Any:
    try:
        return parse_document(document).get(name)
    except InputError:
        return None


def _holds_date_serials(columns: Iterable[list[Any]]) -> bool:
    """Return whether the column's numbers are in `_SERIAL_RANGE`, apart from 1 in 100 or a units
    row. As seconds, they would be within 8 hours of the first day of 1970."""
    low, high = _SERIAL_RANGE
    serial_count = other_count = 0
    for column in columns:
        numbers = [parse_number(value) for value in column if value is not None]
        block_count = sum(number is not None and low <= number < high for number in numbers)
        serial_count += block_count
        other_count += len(numbers) - block_count
        if other_count > serial_count:
            return False
    return serial_count > 0 and other_count <= max(1, serial_count // 100)


def _infer_date_order(columns: Iterable[list[Any]], name: str) -> str | None:
    """Return the order that dates such as 03/04/2024 need, or None if there are none."""
    examples: dict[tuple[str, ...], tuple[int, str]] = {}  # by the orders that can read them
    row_count = 0
    for column in columns:
        for row, value in enumerate(column, row_count):
            if isinstance(value, str) and (orders := find_date_orders(value)) is not None:
                examples.setdefault(orders, (row, value))
        row_count += len(column)
        if not examples and row_count >= _SAMPLE_SIZE:
            break
    if DATE_ORDERS not in examples:
        return None
    evidence = {order: examples[order,] for order in DATE_ORDERS if (order,) in examples}
    if len(evidence) == 1:
        return next(iter(evidence))
    quoted = " and ".join(
        f"{value!r} at offset {row}" for row, value in evidence.values() or [examples[DATE_ORDERS]]
    )
    problem = "has dates in both orders" if evidence else "may be day first or month first"
    raise InputError(
        f"field {name!r} {problem}: {quoted}; --set time_format=day_first or month_first"
    )


def _is_newest_first(columns: Iterable[list[Any]], time_format: str) -> bool:
    """Use the rank correlation, which tolerates rows that are slightly out of order."""
    sample, unreadable_count = np.empty(0, np.int64), 0
    for column in columns:
        times = parse_time_column(column, time_format)
        unreadable_count += int((times == NO_TIME).sum())
        sample = np.concatenate([sample, times[times != NO_TIME]])
        sample = sample[np.diff(sample, prepend=NO_TIME) != 0][:_SAMPLE_SIZE]
        if len(sample) == _SAMPLE_SIZE or (not len(sample) and unreadable_count >= _SAMPLE_SIZE):
            break
    if len(sample) < 2:
        return False
    order = np.argsort(sample, kind="stable")
    return bool(np.corrcoef(order, np.arange(len(order)))[0, 1] < _MAX_RANK_CORRELATION)
