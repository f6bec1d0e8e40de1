"""Conversion of table cells to JSON text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import orjson

from shoal.errors import InputError

_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_MISSING_MARKERS |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # formula errors
_ACCOUNTING_NEGATIVE = re.compile(r"^\(([\d.,]+)\)$|^([\d.,]+)-$")  # (1.5) and 1.5-
_JSON_NUMBER_BYTES = b"0123456789+-.eE,"


def _compile_number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    integer_part = rf"[1-9]\d{{0,2}}(?:[{group_mark} '\u2019]\d{{3}})+|\d*"
    return re.compile(
        rf"([+-]?)({integer_part})(?:[{decimal_mark}](\d*))?([eE][+-]?\d{{1,3}})?", re.ASCII
    )


# By decimal mark. If the first lines showed none, a later `1,234` is ambiguous and stays text.
_NUMBER_PATTERNS = {
    ".": _compile_number_pattern(".", ","),
    ",": _compile_number_pattern(",", "."),
    "": _compile_number_pattern(".", ""),
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING_MARKERS


def to_json_number(cell: str, decimal_mark: str) -> str | None:
    """Return `cell` as a JSON number with the same digits, or None if it is not a number."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    match = _NUMBER_PATTERNS[decimal_mark].fullmatch(
        _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell.strip())
    )
    if not match or not (match[2] or match[3]):
        return None
    sign, integer_part, fraction, exponent = match.groups("")
    integer_part = "".join(filter(str.isdigit, integer_part)).lstrip("0") or "0"
    return f"{sign.strip('+')}{integer_part}{'.' if fraction else ''}{fraction}{exponent}"


def is_number(cell: str) -> bool:
    return any(to_json_number(cell, decimal_mark) for decimal_mark in ".,")


def infer_decimal_mark(cells: Iterable[tuple[int, str]], delimiter: str) -> str:
    """Infer the decimal mark from (line number, cell) pairs. Return "" if no cell shows it."""
    votes = {".": 0, ",": 0}
    ambiguous_cell = None
    for line, cell in cells:
        as_point, as_comma = to_json_number(cell, "."), to_json_number(cell, ",")
        if as_point and as_comma:
            # Only semicolon-delimited files are likely to group thousands with points.
            if as_point != as_comma and ("," in cell or delimiter == ";"):
                ambiguous_cell = ambiguous_cell or (line, cell)
        elif as_point or as_comma:
            votes["." if as_point else ","] += 1
    if ambiguous_cell and votes["."] == votes[","]:
        line, cell = ambiguous_cell
        raise InputError(
            f"{cell.strip()!r} on line {line} may hold decimals or thousands; "
            "say which mark is the decimal one with --decimal . or --decimal ,"
        )
    return max(votes, key=votes.__getitem__) if any(votes.values()) else ""


def to_json_column(cells: Sequence[str], is_numeric: bool, decimal_mark: str) -> Sequence[str]:
    if is_numeric and decimal_mark != "," and _are_json_numbers(cells):
        return cells
    json_by_cell = {
        cell: _convert_numeric_cell(cell, decimal_mark) if is_numeric else _convert_text_cell(cell)
        for cell in set(cells)
    }
    return [json_by_cell[cell] for cell in cells]


def _are_json_numbers(cells: Sequence[str]) -> bool:
    """Check a whole column in one call: the fast path for the common case."""
    joined = ",".join(cells).encode()
    if joined.translate(None, _JSON_NUMBER_BYTES):
        return False
    try:
        return len(orjson.loads(b"[%b]" % joined)) == len(cells)
    except orjson.JSONDecodeError:
        return False


def _convert_numeric_cell(cell: str, decimal_mark: str) -> str:
    number = to_json_number(cell, decimal_mark)
    if not number and not decimal_mark:  # `1,5` and `1,234.5` have one reading each
        readings = {to_json_number(cell, mark) for mark in ".,"} - {None}
        number = readings.pop() if len(readings) == 1 else None
    return number or ("null" if is_missing(cell) else _convert_text_cell(cell))


def _convert_text_cell(cell: str) -> str:
    cell = cell.strip()
    if cell.lower() in ("", "true", "false"):
        return cell.lower() or "null"
    if cell.startswith("[") and cell.endswith("]"):  # a vector as printed by Python or numpy
        numbers = [to_json_number(part, ".") or "" for part in cell[1:-1].replace(",", " ").split()]
        if numbers and _are_json_numbers(numbers):
            return f"[{','.join(numbers)}]"
    return orjson.dumps(cell).decode()
