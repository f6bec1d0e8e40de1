"""CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import orjson

from shoal.errors import InputError
from shoal.files.cells import is_number, to_json_column
from shoal.files.dialect import HEAD_LINES, Dialect, infer_dialect, is_blank, split_rows
from shoal.files.source import Source, UnreadableRow

_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}

type _Row = list[str] | UnreadableRow


def read_delimited(source: Source) -> Iterator[list[bytes]]:
    blocks = source.read_lines()
    head: list[str] = []
    head_line_count = HEAD_LINES + (source.options.header_line or 0)
    for block in blocks:
        head += block
        if len(head) >= head_line_count:
            break
    if is_blank(head):
        return
    dialect = infer_dialect(head[:head_line_count], source.options, source.on_warning)
    body = _parse_rows(chain([head[dialect.header_line :]], blocks), dialect)
    for rows in _reject_totals_row(_reject_units_row(body, dialect)):
        records = iter(_serialize_rows([row for row in rows if isinstance(row, list)], dialect))
        yield [row if isinstance(row, UnreadableRow) else next(records) for row in rows]


class _LineCounter:
    """Flattens blocks of lines for `csv.reader`, where a quoted cell may span several blocks."""

    def __init__(self, blocks: Iterable[list[str]]) -> None:
        self.blocks = blocks
        self.line_count = 0
        self.is_exhausted = False

    def __iter__(self) -> Iterator[str]:
        for block in self.blocks:
            self.line_count += len(block)
            yield from block
        self.is_exhausted = True


def _parse_rows(blocks: Iterable[list[str]], dialect: Dialect) -> Iterator[list[_Row]]:
    """Yield blocks of rows, each as soon as all lines received so far are consumed."""
    lines = _LineCounter(blocks)
    reader = split_rows(lines, dialect.delimiter)
    rows: list[_Row] = []
    consumed_line_count = 0
    try:
        for cells in reader:
            if lines.is_exhausted:
                raise csv.Error
            if len(cells) == dialect.width and cells[0].strip():
                rows.append(cells)
            elif not is_blank(cells):
                rows += _validate_row(cells, dialect, dialect.header_line + consumed_line_count + 1)
            consumed_line_count = reader.line_num
            if consumed_line_count == lines.line_count:
                yield rows
                rows = []
    except csv.Error:
        yield rows
        line_number = dialect.header_line + consumed_line_count + 1
        raise InputError(
            f"line {line_number} opens a quote that is never closed, or has a "
            f"cell of over {csv.field_size_limit():,} characters; correct that line"
        ) from None


def _validate_row(cells: list[str], dialect: Dialect, line_number: int) -> list[_Row]:
    text = dialect.delimiter.join(cells)
    min_cell_count = dialect.columns[-1].index + 1 if dialect.columns else 0
    if len(cells) < min_cell_count or not is_blank(cells[dialect.width :]):
        if text.startswith("#"):
            return []
        return [
            UnreadableRow(text, f"line {line_number} has {len(cells)} cells, not {dialect.width}")
        ]
    return [(cells + [""] * dialect.width)[: dialect.width]]


def _reject_units_row(blocks: Iterator[list[_Row]], dialect: Dialect) -> Iterator[list[_Row]]:
    """Reject a first row without numbers, which schema inference would accept as a record."""
    for rows in filter(None, blocks):
        if isinstance(cells := rows[0], list) and not any(map(is_number, cells)):
            numeric_cells = (cells[column.index] for column in dialect.columns if column.is_numeric)
            if not is_blank(list(numeric_cells)):
                rows[0] = UnreadableRow(" ".join(cells), "the first row holds units, or no numbers")
        yield rows
        yield from blocks


def _reject_totals_row(blocks: Iterator[list[_Row]]) -> Iterator[list[_Row]]:
    """Reject a last row that starts with `Total`. Such a row is buffered until the next block."""
    pending_rows: list[_Row] = []
    for block in filter(None, blocks):
        rows, last_row = pending_rows + block, block[-1]
        is_total = isinstance(last_row, list) and last_row[0].strip().lower() in _TOTAL_LABELS
        pending_rows = [rows.pop()] if is_total else []
        yield rows
    if pending_rows:
        yield [UnreadableRow("", "the last row holds totals")]


def _serialize_rows(rows: Sequence[list[str]], dialect: Dialect) -> list[bytes]:
    if not rows:
        return []
    keys = (orjson.dumps(column.name).decode().replace("%", "%%") for column in dialect.columns)
    template = "{" + ",".join(f"{key}:%s" for key in keys) + "}"
    cells = list(zip(*rows, strict=True))
    columns = [
        to_json_column(cells[column.index], column.is_numeric, dialect.decimal_mark)
        for column in dialect.columns
    ]
    return [(template % row).encode() for row in zip(*columns, strict=True)]
