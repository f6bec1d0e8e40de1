"""Inference of a table's delimiter, header and column types from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from shoal.errors import InputError
from shoal.files.cells import infer_decimal_mark, is_missing, is_number
from shoal.files.source import MAX_COLUMNS, ReadOptions, WarningCallback

HEAD_LINES = 100
_HEAD_CHARACTERS = 100_000
_DELIMITERS = "\t;|,"
_NUMBER_WITH_UNIT = re.compile(r"\(?[$€£¥] ?-?[\d.,]+\)?|-?[\d.,]+ ?[^\W\d]{0,3}[%$€£°]?[CF]?")

type Row = tuple[int, list[str]]  # the number of its last line, and its cells


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    is_numeric: bool


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_mark: str
    header_line: int  # data rows start after this line
    width: int
    columns: tuple[Column, ...]


def split_rows(lines: Iterable[str], delimiter: str) -> Any:
    """Return a `csv.reader` over `lines`, which have no line terminators."""
    if delimiter == " ":
        lines = map(str.strip, lines)
    terminated_lines = (line + "\n" for line in lines)
    return csv.reader(terminated_lines, delimiter=delimiter, skipinitialspace=True)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def infer_dialect(
    head: Sequence[str], options: ReadOptions, on_warning: WarningCallback
) -> Dialect:
    head = _limit_head(head, (options.header_line or 0) + 8)
    delimiter = options.delimiter or _infer_delimiter(head)
    rows = _parse_rows(head, delimiter)
    header = _find_header(rows, options.header_line)
    body = [row for row in rows if not header or row[0] > header[0]]
    width = (
        len(header[1]) if header and options.header_line else _find_most_common_width(body or rows)
    )
    body = [row for row in body if len(row[1]) == width]
    if header:
        header_line, names = header
    else:
        header_line, names = body[0][0] - 1 if body and options.header_line is None else 0, []
        if options.header_line is None:
            on_warning(
                "Found no header, so the columns are column1, column2...; see --header-line."
            )
    if header and header != rows[0]:
        on_warning(
            f"Took line {header_line} as the header and skipped those above; see --header-line."
        )
    columns = _infer_columns(names, [cells for _, cells in body], width, on_warning)
    numbers = (
        (line, cells[column.index])
        for line, cells in body
        for column in columns
        if column.is_numeric
    )
    decimal = options.decimal or infer_decimal_mark(numbers, delimiter)
    return Dialect(delimiter, decimal, header_line, width, columns)


def _limit_head(head: Sequence[str], min_line_count: int) -> Sequence[str]:
    """Truncate `head` to about `_HEAD_CHARACTERS`, because inference parses every cell."""
    cumulative_lengths = accumulate(map(len, head))
    head = head[
        : max(min_line_count, sum(total <= _HEAD_CHARACTERS for total in cumulative_lengths))
    ]
    if any(head[-1].count(delimiter) >= MAX_COLUMNS for delimiter in _DELIMITERS):
        raise InputError(f"rows have over {MAX_COLUMNS:,} cells; transpose or reduce the table")
    return head


def _parse_rows(head: Sequence[str], delimiter: str) -> list[Row]:
    reader = split_rows(head, delimiter)
    rows = []
    try:
        for cells in reader:
            if not is_blank(cells):
                rows.append((reader.line_num, cells))
    except csv.Error:
        pass  # a wrong delimiter, or an error that `read_delimited` reports with its line
    return rows


def _find_most_common_width(rows: Sequence[Row]) -> int:
    """Return the most common cell count. Later rows win a tie, because titles come first."""
    widths = Counter(len(cells) for _, cells in reversed(rows))
    return widths.most_common(1)[0][0] if rows else 0


def _infer_delimiter(head: Sequence[str]) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', head[0]):
        return declared[1]
    return max(_DELIMITERS + " ", key=lambda delimiter: _score_delimiter(head[-20:], delimiter))


def _score_delimiter(lines: Sequence[str], delimiter: str) -> tuple[bool, bool, float, bool]:
    """Return a sort key: whether `delimiter` gives a consistent width, then the fraction of
    numeric cells."""
    rows = _parse_rows(lines, delimiter)
    width = _find_most_common_width(rows)
    regular_rows = [cells[:50] for _, cells in rows if len(cells) == width]
    cells = [cell for row in regular_rows[1:] or regular_rows for cell in row if cell.strip()]
    numeric_fraction = sum(map(is_number, cells)) / max(len(cells), 1)
    # Spaces also occur in text, so they delimit only tables that are mostly numeric.
    is_consistent = (
        width > 1
        and 2 * len(regular_rows) >= len(rows)
        and (delimiter != " " or numeric_fraction >= 0.5)
    )
    return (
        is_consistent and delimiter != " ",
        is_consistent,
        numeric_fraction * is_consistent,
        delimiter == ",",
    )


def _is_numeric(cells: Iterable[str]) -> bool:
    """Return whether most `cells` are numbers. Zero-padded values are codes and stay text."""
    present_cells = [cell.strip() for cell in cells if not is_missing(cell)]
    numbers = [
        cell for cell in present_cells if is_number(cell) and not re.fullmatch(r"0\d+", cell)
    ]
    return 2 * len(numbers) >= len(present_cells)


def _find_header(rows: Sequence[Row], header_line: int | None) -> Row | None:
    if header_line is not None:
        header = next((row for row in rows if row[0] == header_line), None)
        if header_line and not header:
            raise InputError(f"line {header_line} has no column names; correct --header-line")
        return header
    width = _find_most_common_width(rows)
    default_names = [str(index) for index in range(width)]  # pandas' default column names
    if width > 1 and rows[0][1] in (default_names, ["", *default_names[:-1]]):
        return rows[0]
    sample = [cells for _, cells in rows if len(cells) == width][-20:]
    numeric_indices = [
        index for index in range(width) if any(is_number(cells[index]) for cells in sample[1:])
    ]
    numeric_indices = [
        index for index in numeric_indices if _is_numeric(cells[index] for cells in sample[1:])
    ]
    leading_rows = _get_leading_rows(rows, width, numeric_indices)
    # Rows may have a trailing delimiter that the header lacks, or vice versa.
    used_width = max(
        (index + 1 for cells in sample for index in range(width) if cells[index].strip()), default=0
    )
    candidates = [
        row for row in leading_rows if len(row[1]) >= used_width and is_blank(row[1][width:])
    ]
    candidates = [row for row in candidates if _has_names(row[1], numeric_indices)]
    if candidates:
        # Title, group and unit rows have fewer distinct names. A blank line follows a preamble.
        lines = {line for line, _ in rows}
        return max(candidates, key=lambda row: (_count_names(row[1]), row[0] + 1 in lines))
    if leading_rows:
        line, names = leading_rows[-1]
        if not names[0].startswith("#") and len(names) != width:
            raise InputError(
                f"line {line} has {len(names)} names but the rows have {width} cells; "
                "correct the header, or give --delimiter or --header-line"
            )
    return None


def _get_leading_rows(
    rows: Sequence[Row], width: int, numeric_indices: Sequence[int]
) -> Sequence[Row]:
    """Return the rows before the first data row, which are the header candidates."""
    for row_index, (_, cells) in enumerate(rows):
        if len(cells) == width and not numeric_indices:
            return rows[: row_index + 1]
        if len(cells) == width and all(is_number(cells[index]) for index in numeric_indices):
            return rows[:row_index]
    return rows


def _count_names(cells: Sequence[str]) -> int:
    return len({cell for cell in cells if cell and not is_number(cell)})


def _has_names(cells: Sequence[str], numeric_indices: Sequence[int]) -> bool:
    """Return whether a numeric column has text in `cells`. A data row with missing values has
    none."""
    is_name = (
        not is_number(cells[index]) and not is_missing(cells[index]) for index in numeric_indices
    )
    return not numeric_indices or any(is_name)


def _infer_columns(
    names: Sequence[str], body: Sequence[list[str]], width: int, on_warning: WarningCallback
) -> tuple[Column, ...]:
    columns: dict[str, Column] = {}
    for index in range(width):
        cells = [row[index] for row in body]
        name = names[index].strip() if index < len(names) else ""
        name = name.removeprefix("# ") if index == 0 else name
        if names and not name and is_blank(cells):
            continue
        # pandas and R write the row index as an unnamed first column.
        name = name or ("index" if names and index == 0 else f"column{index + 1}")
        while name in columns:
            on_warning(f"Two columns are named {name!r}; the later one is '{name}_{index + 1}'.")
            name = f"{name}_{index + 1}"
        columns[name] = Column(index, name, _is_numeric(cells))
        if not columns[name].is_numeric and (example := _find_number_with_unit(cells)):
            on_warning(f"Column {name!r} is text, such as {example!r}; remove its units to use it.")
    return tuple(columns.values())


def _find_number_with_unit(cells: Sequence[str]) -> str | None:
    matches = [
        cell
        for cell in cells
        if _NUMBER_WITH_UNIT.fullmatch(cell.strip()) and is_number(_strip_unit(cell))
    ]
    matches = [cell for cell in matches if not is_number(cell)]
    return matches[0] if 2 * len(matches) > len(cells) else None


def _strip_unit(cell: str) -> str:
    return re.sub(r"[^\d.,]", "", cell)
