"""Zeek's tab-separated logs, whose `#` lines declare the delimiter, names and types."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from shoal.files.source import Source, UnreadableRow
from shoal.text import parse_number

_NUMBER_TYPES = {"count", "int", "port", "double", "interval", "time"}
_HEX_ESCAPE = re.compile(r"\\x([0-7][0-9a-fA-F])")


def read_zeek(source: Source) -> Iterator[list[bytes]]:
    parser = _ZeekParser()
    for block in source.read_lines():
        yield [record for record in map(parser.parse_line, block) if record is not None]


class _ZeekParser:
    """Directives may occur again, as in concatenated logs, and apply to the lines after them."""

    def __init__(self) -> None:
        self._separator = "\t"
        self._names: list[str] = []
        self._types: list[str] = []
        self._markers = {"empty_field": "(empty)", "unset_field": "-"}

    def parse_line(self, line: str) -> bytes | None:
        """Return the line's record, or None for a directive or a blank line."""
        if line.startswith("#"):
            self._apply_directive(line[1:])
        if line.startswith("#") or not line.strip():
            return None
        cells = line.split(self._separator)
        if len(cells) < len(self._names) or any(map(str.strip, cells[len(self._names) :])):
            reason = f"the line has {len(cells)} cells, but #fields has {len(self._names)} names"
            return UnreadableRow(line, reason)
        values = map(self._convert_cell, cells, self._types, strict=False)
        return orjson.dumps(dict(zip(self._names, values, strict=False)))

    def _apply_directive(self, line: str) -> None:
        if line.startswith("separator "):
            self._separator = _unescape_text(line.removeprefix("separator ").strip()) or "\t"
        name, *arguments = line.rstrip().split(self._separator)
        if name == "fields":
            self._names, self._types = arguments, ["string"] * len(arguments)
        elif name == "types":
            self._types[: len(arguments)] = arguments
        elif name in self._markers and arguments:
            self._markers[name] = arguments[0]

    def _convert_cell(self, cell: str, type_name: str) -> Any:
        if cell == self._markers["unset_field"]:
            return None
        if type_name in _NUMBER_TYPES:
            if cell.isdecimal() and len(cell) < 20:
                return int(cell)
            return cell if (number := parse_number(cell)) is None else number
        if type_name == "bool":
            return cell == "T"
        if cell == self._markers["empty_field"]:
            return ""
        # A set or vector varies in length. The brackets keep one item from being read as a number.
        return f"[{_unescape_text(cell)}]" if type_name.endswith("]") else _unescape_text(cell)


def _unescape_text(text: str) -> str:
    return _HEX_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
