"""A compiled JSON scanner that reads selected fields of a batch directly into an array.

The scanner never rejects a record. It marks one as parsed only if it is valid JSON and has every
required number. Other records fall back to `values.py`, which returns the same numbers or the
rejection reason.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import orjson

from shoal.decoding.tokens import (
    BACKSLASH,
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    DOT,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    UNSUPPORTED,
    ByteArray,
    get_byte,
    inline_kernel,
    read_number,
    skip_scalar,
    skip_whitespace,
)
from shoal.decoding.values import MAX_DEPTH, MAX_PATH_BYTES, MAX_RECORD_BYTES, VECTOR_FIELD
from shoal.features.layout import Field
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, kernel

type Columns = dict[str, list[Any]]  # values by field name; a field that no record has is omitted

_CHUNK_BYTES = 1 << 18  # a chunk of this size fits in the CPU cache
_NONE = -1
_NULL = np.array(list(b"null"), np.uint8)
_HASH_MASK = 2**32 - 1
# Columns of the slot table, which has one row per requested path. A scalar has width 0.
_NAME_START, _NAME_LENGTH, _COLUMN, _WIDTH, _TEXT_INDEX, _LAST_SEEN_ROW, _IS_OPTIONAL = range(7)
# Columns of the stack of open objects and arrays. Values inside an array have no path.
_CLOSING_BYTE, _PATH_LENGTH, _PATH_HASH = range(3)


class Scanner:
    def __init__(
        self,
        inputs: list[tuple[Field, int]],
        width: int,
        text_fields: Sequence[str],
        optional_names: Collection[str] = (),
    ) -> None:
        """`inputs` pairs each numeric field with its first column. The values of `text_fields`
        are returned unconverted. An absent or null scalar in `optional_names` gives NaN."""
        self._width = width
        self._optional_columns = [start for field, start in inputs if field.name in optional_names]
        self._required_count = len(inputs) - len(self._optional_columns)
        self._text_fields = list(dict.fromkeys(text_fields))
        paths = [VECTOR_FIELD, *(field.name for field, _ in inputs), *self._text_fields]
        # Parent paths have slots too, to detect a duplicate key, which overrides the first.
        parents = [
            name[:index]
            for name in paths
            for index, character in enumerate(name)
            if character == "."
        ]
        slot_by_path = {name: slot for slot, name in enumerate(dict.fromkeys(paths + parents))}
        names = [name.encode(errors="surrogatepass") for name in slot_by_path]
        self._names = np.frombuffer(b"".join(names), np.uint8)
        self._slots = np.full((len(names), 7), _NONE)
        self._slots[:, _NAME_LENGTH] = lengths = np.array([len(name) for name in names])
        self._slots[:, _NAME_START] = lengths.cumsum() - lengths
        for field, column in inputs:
            self._slots[slot_by_path[field.name], _COLUMN] = column
            self._slots[slot_by_path[field.name], _WIDTH] = field.width * (field.role == "vector")
            self._slots[slot_by_path[field.name], _IS_OPTIONAL] = field.name in optional_names
        for index, name in enumerate(self._text_fields):
            self._slots[slot_by_path[name], _TEXT_INDEX] = index
        self._hash_table = _build_hash_table(names)

    def scan_documents(
        self, documents: Sequence[bytes], stop_at_first_text: bool = False
    ) -> tuple[FloatArray, Columns, BoolArray]:
        """Return the numbers, the text columns, and a mask of the rows for which they are valid.
        With `stop_at_first_text`, the rest of a record after a text field is not validated."""
        row_count = len(documents)
        lengths = np.fromiter(map(len, documents), np.int64, row_count)
        numbers, is_parsed = np.empty((row_count, self._width)), np.empty(row_count, np.bool_)
        if self._optional_columns:
            numbers.fill(np.nan)
        columns: Columns = {}
        chunk_rows = max(1, _CHUNK_BYTES * row_count // max(1, int(lengths.sum())))
        tables = self._names, self._slots, self._hash_table, self._required_count
        for start in range(0, row_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            text = _join_documents(documents[rows])
            spans = np.zeros((len(lengths[rows]), len(self._text_fields), 2), np.int64)
            has_text = _scan_chunk(
                text,
                lengths[rows],
                *tables,
                stop_at_first_text,
                numbers[rows],
                spans,
                is_parsed[rows],
            )
            for index, name in enumerate(self._text_fields if has_text else ()):
                if spans[:, index, 1].any():
                    values = orjson.loads(_gather_text_field(text, spans, index).data)
                    columns.setdefault(name, [None] * row_count)[rows] = values
        return numbers, columns, is_parsed


def _build_hash_table(names: list[bytes]) -> IntArray:
    hash_table = np.full(8 << len(names).bit_length(), _NONE)
    for slot, name in enumerate(names):
        bucket = 0
        for character in name:
            bucket = (bucket * 31 + character) & _HASH_MASK
        while hash_table[bucket % len(hash_table)] != _NONE:
            bucket += 1
        hash_table[bucket % len(hash_table)] = slot
    return hash_table


def _join_documents(documents: Sequence[bytes]) -> ByteArray:
    text = b"\0".join([*documents, b""])
    if not _is_utf8(text):
        # Zero bytes make the scanner leave a document to the fallback parser.
        masked = (item if _is_utf8(item) else bytes(len(item)) for item in documents)
        text = b"\0".join([*masked, b""])
    return np.frombuffer(text, np.uint8)


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


@kernel
def _scan_chunk(
    text: ByteArray,
    lengths: IntArray,
    names: ByteArray,
    slots: IntArray,
    hash_table: IntArray,
    required_count: int,
    stop_at_first_text: bool,
    numbers: FloatArray,
    spans: IntArray,
    is_parsed: BoolArray,
) -> bool:
    """Fill `numbers`, `spans` and `is_parsed`, and return whether any text field was found. This
    is one function because a call with this many arrays costs as much as scanning a small
    record."""
    path, stack = np.empty(MAX_PATH_BYTES + 1, np.uint8), np.empty((MAX_DEPTH, 3), np.int64)
    for slot in range(len(slots)):
        slots[slot, _LAST_SEEN_ROW] = _NONE
    end, has_text = -1, False
    for row in range(len(lengths)):
        position = skip_whitespace(text, end + 1)
        end += 1 + lengths[row]
        slot = 0 if get_byte(text, position) == OPEN_ARRAY else _NONE  # a bare array is `vector`
        is_valid = lengths[row] <= MAX_RECORD_BYTES and (
            slot == 0 or get_byte(text, position) == OPEN_OBJECT
        )
        depth, filled_count, length, path_hash = 0, 0, -1, 0
        while is_valid:
            # Read a value.
            start, first_byte, expects_item = position, get_byte(text, position), False
            is_container = first_byte in (OPEN_OBJECT, OPEN_ARRAY)
            if slot != _NONE:
                if slots[slot, _LAST_SEEN_ROW] == row or (
                    is_container and slots[slot, _TEXT_INDEX] != _NONE
                ):
                    is_valid = False
                    break
                slots[slot, _LAST_SEEN_ROW] = row
            if slot != _NONE and slots[slot, _COLUMN] != _NONE:
                column, width = slots[slot, _COLUMN], slots[slot, _WIDTH]
                if slots[slot, _IS_OPTIONAL] and first_byte == _NULL[0]:
                    position = skip_scalar(text, position)
                elif width == 0:
                    position, numbers[row, column] = read_number(text, position)
                else:
                    position = _read_vector(text, position, numbers, row, column, width)
                filled_count += 1 - slots[slot, _IS_OPTIONAL]
            elif not is_container:
                position = skip_scalar(text, position)
            else:
                has_path = first_byte == OPEN_OBJECT and (depth == 0 or length >= 0)
                stack[depth, _CLOSING_BYTE] = (
                    CLOSE_OBJECT if first_byte == OPEN_OBJECT else CLOSE_ARRAY
                )
                stack[depth, _PATH_LENGTH] = length + 1 if has_path else _NONE
                stack[depth, _PATH_HASH] = path_hash * 31 + DOT if depth else 0
                if has_path and depth:
                    path[length] = DOT
                position = skip_whitespace(text, position + 1)
                expects_item = get_byte(text, position) != stack[depth, _CLOSING_BYTE]
                depth += 1
            if position == UNSUPPORTED or depth >= MAX_DEPTH - 1:
                is_valid = False
                break
            if slot != _NONE and slots[slot, _TEXT_INDEX] != _NONE:
                spans[row, slots[slot, _TEXT_INDEX], 0] = start
                spans[row, slots[slot, _TEXT_INDEX], 1] = position
                has_text = True
                if stop_at_first_text:  # check the delimiter: a number may be partly read
                    next_byte = get_byte(text, skip_whitespace(text, position))
                    is_valid, position = next_byte in (COMMA, CLOSE_OBJECT), end
                    break
            # Read closing brackets, then a comma or the end of the record.
            if not expects_item:
                position = skip_whitespace(text, position)
                while depth and get_byte(text, position) == stack[depth - 1, _CLOSING_BYTE]:
                    position = skip_whitespace(text, position + 1)
                    depth -= 1
                if depth == 0 or get_byte(text, position) != COMMA:
                    is_valid = depth == 0
                    break
                position = skip_whitespace(text, position + 1)
            # Inside an object, read the next key.
            slot, length = _NONE, _NONE
            if stack[depth - 1, _CLOSING_BYTE] == CLOSE_OBJECT:
                prefix_length = stack[depth - 1, _PATH_LENGTH]
                path_hash = stack[depth - 1, _PATH_HASH]
                if prefix_length == _NONE:
                    is_string = get_byte(text, position) == QUOTE
                    position = skip_scalar(text, position) if is_string else UNSUPPORTED
                else:
                    position, length, path_hash = _read_key(
                        text, position, path, prefix_length, path_hash
                    )
                    slot = _find_slot(names, slots, hash_table, path, length, path_hash)
                colon_position = skip_whitespace(text, position)
                is_valid = position != UNSUPPORTED and get_byte(text, colon_position) == COLON
                position = skip_whitespace(text, colon_position + is_valid)
        is_parsed[row] = is_valid and position == end and filled_count == required_count
        if not is_parsed[row]:
            for index in range(spans.shape[1]):
                spans[row, index, 1] = 0
    return has_text


@inline_kernel
def _read_vector(
    text: ByteArray, position: int, numbers: FloatArray, row: int, column: int, width: int
) -> int:
    separator = OPEN_ARRAY
    for index in range(column, column + width):
        if get_byte(text, position) != separator:
            return UNSUPPORTED
        position, numbers[row, index] = read_number(text, skip_whitespace(text, position + 1))
        if position == UNSUPPORTED:
            return UNSUPPORTED
        position, separator = skip_whitespace(text, position), COMMA
    return position + 1 if get_byte(text, position) == CLOSE_ARRAY else UNSUPPORTED


@inline_kernel
def _read_key(
    text: ByteArray, position: int, path: ByteArray, length: int, path_hash: int
) -> tuple[int, int, int]:
    """Append an object key to `path`. Return the end position, path length and path hash."""
    if get_byte(text, position) != QUOTE:
        return UNSUPPORTED, 0, 0
    position += 1
    while length < MAX_PATH_BYTES:
        character = get_byte(text, position)
        if character == QUOTE:
            return position + 1, length, path_hash & _HASH_MASK
        if character < SPACE or character == BACKSLASH:
            break
        path[np.uint64(length)] = character
        path_hash = path_hash * 31 + character
        position, length = position + 1, length + 1
    return UNSUPPORTED, 0, 0


@inline_kernel
def _find_slot(
    names: ByteArray,
    slots: IntArray,
    hash_table: IntArray,
    path: ByteArray,
    length: int,
    path_hash: int,
) -> int:
    while True:
        slot = int(hash_table[path_hash & (len(hash_table) - 1)])
        if slot == _NONE:
            return slot
        if slots[slot, _NAME_LENGTH] == length:
            start, offset = slots[slot, _NAME_START], 0
            while offset < length and get_byte(names, start + offset) == get_byte(path, offset):
                offset += 1
            if offset == length:
                return slot
        path_hash += 1


@kernel
def _gather_text_field(text: ByteArray, spans: IntArray, index: int) -> ByteArray:
    """Return text field `index` of every record as one JSON array."""
    size = 1
    for row in range(len(spans)):
        size += max(spans[row, index, 1] - spans[row, index, 0], len(_NULL)) + 1
    output, position = np.empty(size, np.uint8), 0
    for row in range(len(spans)):
        output[position] = COMMA if row else OPEN_ARRAY
        start, stop = spans[row, index, 0], spans[row, index, 1]
        for offset in range(stop - start if stop else len(_NULL)):
            position += 1
            output[position] = text[start + offset] if stop else _NULL[offset]
        position += 1
    output[position] = CLOSE_ARRAY
    return output[: position + 1]
