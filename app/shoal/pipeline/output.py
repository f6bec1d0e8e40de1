"""Encodes assignments and rejections as JSON."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from shoal.decoding.batch import Batch
from shoal.decoding.diagnostics import EMBEDDING_CHANGE
from shoal.decoding.explode import NO_ITEM, Items
from shoal.decoding.formats import RejectionReasons
from shoal.decoding.records import Notice, get_remaining_rows
from shoal.decoding.tokens import DOT, MINUS, ZERO, ByteArray, inline_kernel
from shoal.history.messages import Event
from shoal.model.members import MemberRecord
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray, kernel
from shoal.pipeline.labels import LabeledBatch
from shoal.state import KeyedRecord
from shoal.timestamps import NO_TIME, get_time_or_none

# An outcome and its key must fit in a Kafka record; otherwise publishing it would block the stream.
MAX_KEY_BYTES = 512 << 10
_MAX_REJECTION_BYTES = 880_000  # with its key
_TRUNCATED_KEY_BYTES, _TRUNCATED_VALUE_BYTES = 1_024, 65_536
_MAX_REASON_CHARS = 2_000  # a reason may quote the record

_TOKENS = [
    *(b'{"model":', b',"seq":', b',"partition":', b',"offset":', b',"time":', b',"id":'),
    *(b',"status":"warming","cluster":', b',"status":"noise","cluster":'),
    *(b',"status":"member","cluster":', b',"nearest":', b',"score":', b',"fields":'),
    *(b"null", b"}\n"),
]
# These are numpy integers, because numba would recompile each helper for every int literal.
_CONSTANTS: Any = np.array([*range(len(_TOKENS)), -1, NO_TIME])
_MODEL, _SEQ, _PARTITION, _OFFSET, _TIME, _ID, _WARMING, _NOISE, _MEMBER = _CONSTANTS[:9]
_NEAREST, _SCORE, _FIELDS, _NULL, _END, _NO_ID, _NO_TIME = _CONSTANTS[9:]
_TOKEN_BYTES = np.array([list(token.ljust(32)) for token in _TOKENS], np.uint8)
_TOKEN_LENGTHS = np.array([len(token) for token in _TOKENS])
_MAX_LINE_BYTES = 288  # the tokens plus numbers of maximum length, without strings
_NEWLINE = ord("\n")
_NO_LINES = np.frombuffer(b"", np.uint8)
_CHUNK_ROWS = 512  # keeps the output buffer in the CPU cache, and below malloc's mmap threshold


class Rejection(NamedTuple):
    row: int
    reason: str
    value: bytes
    key: bytes | None  # the record's, truncated if it exceeds MAX_KEY_BYTES
    item_index: int | None = None  # under `explode`, unless the whole record is rejected


class BatchResult(NamedTuple):
    """The result of a batch, before JSON encoding. Under `explode`, rows are those of `items`."""

    labels: LabeledBatch  # of the accepted rows
    rejection_reasons: RejectionReasons
    time: IntArray  # of every row
    items: Items | None = None


@dataclass(slots=True)
class Output:
    # The batch row of each of `assignments` and `cluster`. Under `explode`, rows repeat.
    accepted_rows: IntArray
    assignments: list[bytes]
    cluster: IntArray
    rejections: list[Rejection] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    writes: list[KeyedRecord] = field(default_factory=list)  # for the snapshots topic
    notices: list[Notice] = field(default_factory=list)
    noise_count: int = 0
    item_indices: IntArray | None = None  # under `explode`, that of each of `assignments`
    members: list[KeyedRecord] = field(default_factory=list)  # for the members topic

    @property
    def embedding_changes(self) -> list[str]:
        """`length` or `region`, for each sign that the producer's embedding model changed."""
        return [kind for notice in self.notices if (kind := notice.fields.get(EMBEDDING_CHANGE))]

    @classmethod
    def from_side_outputs(cls, labels: LabeledBatch) -> Self:
        no_rows = np.empty(0, np.int64)
        output = cls(no_rows, [], no_rows, events=labels.events, notices=labels.notices)
        for write in labels.writes:
            (output.members if isinstance(write, MemberRecord) else output.writes).append(write)
        return output


def encode_output(batch: Batch, result: BatchResult) -> Output:
    labels, reasons, time, items = result
    output, rows = Output.from_side_outputs(labels), get_remaining_rows(len(time), reasons)
    output.accepted_rows, output.cluster = rows, labels.cluster
    output.noise_count = int(np.count_nonzero(labels.cluster < 0) - labels.warming.sum())
    if items is None:
        output.assignments = encode_assignments(batch, rows, labels)
        output.rejections = [encode_rejection(batch, row, reasons[row]) for row in sorted(reasons)]
        return output
    item_batch = _build_item_batch(batch, items, time)
    output.accepted_rows, output.item_indices = items.rows[rows], items.indices[rows]
    pairs = zip(
        encode_assignments(item_batch, rows, labels), items.indices[rows].tolist(), strict=True
    )
    output.assignments = [_add_item_index(line, index) for line, index in pairs]
    for row in sorted(reasons):
        _, reason, value, key, _ = encode_rejection(item_batch, row, reasons[row])
        index = None if items.indices[row] == NO_ITEM else int(items.indices[row])
        value = _add_item_index(value, index)
        output.rejections.append(Rejection(int(items.rows[row]), reason, value, key, index))
    return output


def _build_item_batch(batch: Batch, items: Items, time: IntArray) -> Batch:
    """A record that was not exploded keeps its value."""
    values: list[bytes | None] = list(items.documents)
    for index in items.rejection_reasons:
        values[index] = batch.values[items.rows[index]]
    keys = [batch.keys[row] for row in items.rows.tolist()]
    return Batch(values, keys, batch.partition[items.rows], batch.offset[items.rows], time)


def _add_item_index(outcome: bytes, index: int | None) -> bytes:
    if index is None:
        return outcome[:-1] + b',"item_index":null}'
    return b'%b,"item_index":%d}' % (outcome[:-1], index)


def find_oversized_keys(keys: Sequence[bytes | None], is_exploded: bool) -> RejectionReasons:
    """The key of an exploded record is copied to every item's outcome, so its limit is lower."""
    limit = _TRUNCATED_KEY_BYTES if is_exploded else MAX_KEY_BYTES
    if max(map(len, filter(None, keys)), default=0) <= limit:
        return {}
    return {
        row: f"the key has {len(key)} bytes: the limit is {limit}"
        for row, key in enumerate(keys)
        if key and len(key) > limit
    }


def encode_rejection(batch: Batch, row: int, reason: str) -> Rejection:
    key, value, reason = batch.keys[row], batch.values[row], reason[:_MAX_REASON_CHARS]
    if key and len(key) > MAX_KEY_BYTES:
        key = key[:_TRUNCATED_KEY_BYTES]
    max_bytes = _MAX_REJECTION_BYTES - len(key or b"")
    header = {
        "partition": int(batch.partition[row]),
        "offset": int(batch.offset[row]),
        "time": get_time_or_none(batch.time[row]),
        "reason": reason,
        "bytes": None if value is None else len(value),
    }
    if value is None or len(value) < max_bytes:
        encoded = orjson.dumps(header | _encode_value(value) | {"truncated": False})
        if value is None or len(encoded) <= max_bytes:
            return Rejection(row, reason, encoded, key)
    truncated = header | _encode_value(value[:_TRUNCATED_VALUE_BYTES]) | {"truncated": True}
    return Rejection(row, reason, orjson.dumps(truncated), key)


def _encode_value(value: bytes | None) -> dict[str, str | None]:
    if value is None:
        return {"encoding": None, "value": None}
    try:
        return {"encoding": "utf-8", "value": value.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "value": base64.b64encode(value).decode()}


def encode_assignments(batch: Batch, accepted_rows: IntArray, labels: LabeledBatch) -> list[bytes]:
    """Return one JSON line for each of `accepted_rows`, the rows of `batch` that `labels` holds."""
    lines: list[bytes] = []
    selection = slice(None) if len(accepted_rows) == len(batch) else accepted_rows
    source_columns = [
        np.ascontiguousarray(column, np.int64)[selection]
        for column in (batch.partition, batch.offset, batch.time)
    ]
    columns: list[Any] = [labels.seq, *source_columns, *labels.columns]
    record_ids: list[Any] = labels.record_ids or []
    copied_fields: list[Any] = labels.copied_fields or []
    for start in range(0, len(accepted_rows), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        models = labels.models if len(labels.models) == 1 else labels.models[chunk]
        text = _write_assignments(
            _join_lines(list(map(orjson.dumps, models))),
            _join_lines(list(map(orjson.dumps, record_ids[chunk]))),
            _join_lines(copied_fields[chunk]),
            *(column[chunk] for column in columns),
        )
        lines += text.tobytes().split(b"\n")
    return lines


def _join_lines(lines: Sequence[bytes]) -> ByteArray:
    return np.frombuffer(b"\n".join([*lines, b""]), np.uint8) if lines else _NO_LINES


@kernel
def _write_assignments(
    models: ByteArray,
    record_ids: ByteArray,
    copied_fields: ByteArray,
    seq: IntArray,
    partition: IntArray,
    offset: IntArray,
    time: IntArray,
    cluster: IntArray,
    nearest: IntArray,
    score: FloatArray,
    warming: BoolArray,
) -> ByteArray:
    """Return one line per record. Each byte array holds one line per record too, except that
    `models` may hold a single line, which is repeated."""
    model_length = 0
    while models[model_length] != _NEWLINE:
        model_length += 1
    string_bytes = len(models) + len(record_ids) + len(copied_fields)
    out = np.empty(len(seq) * (_MAX_LINE_BYTES + model_length) + string_bytes, np.uint8)
    end = model_start = id_start = fields_start = 0
    for row in range(len(seq)):
        end, model_start = _copy_line(out, _write_token(out, end, _MODEL), models, model_start)
        model_start = model_start if model_start < len(models) else 0
        end = _write_integer(out, _write_token(out, end, _SEQ), seq[row], _NO_TIME)
        end = _write_integer(out, _write_token(out, end, _PARTITION), partition[row], _NO_TIME)
        end = _write_integer(out, _write_token(out, end, _OFFSET), offset[row], _NO_TIME)
        end = _write_integer(out, _write_token(out, end, _TIME), time[row], _NO_TIME)
        end, id_start = _copy_line(out, _write_token(out, end, _ID), record_ids, id_start)
        status = _WARMING if warming[row] else _NOISE if cluster[row] < 0 else _MEMBER
        end = _write_integer(out, _write_token(out, end, status), cluster[row], _NO_ID)
        end = _write_integer(out, _write_token(out, end, _NEAREST), nearest[row], _NO_ID)
        end = _write_score(out, _write_token(out, end, _SCORE), score[row])
        if len(copied_fields):
            end = _write_token(out, end, _FIELDS)
            end, fields_start = _copy_line(out, end, copied_fields, fields_start)
        end = _write_token(out, end, _END)
    return out[: end - 1]


@inline_kernel
def _write_token(out: ByteArray, position: int, token: int) -> int:
    for index in range(_TOKEN_LENGTHS[token]):
        out[np.uint64(position + index)] = _TOKEN_BYTES[token, index]
    return int(position + _TOKEN_LENGTHS[token])


@inline_kernel
def _copy_line(out: ByteArray, position: int, lines: ByteArray, start: int) -> tuple[int, int]:
    """Copy the line at `start`, or null if `lines` is empty. Return the next `position` and
    `start`."""
    if len(lines) == 0:
        return _write_token(out, position, _NULL), start
    while lines[np.uint64(start)] != _NEWLINE:
        out[np.uint64(position)] = lines[np.uint64(start)]
        position, start = position + 1, start + 1
    return position, start + 1


@inline_kernel
def _write_integer(out: ByteArray, position: int, value: int, null_value: int) -> int:
    if value == null_value:
        return _write_token(out, position, _NULL)
    out[np.uint64(position)] = MINUS
    position += value < 0
    remainder, end, bound = np.uint64(abs(value)), position + 1, np.uint64(10)
    while remainder >= bound:
        end, bound = end + 1, bound * np.uint64(10)
    for index in range(end - 1, position - 1, -1):
        out[np.uint64(index)] = np.uint64(ZERO) + remainder % np.uint64(10)
        remainder //= np.uint64(10)
    return end


@inline_kernel
def _write_score(out: ByteArray, position: int, value: float) -> int:
    """Write `value` with four decimals and no trailing zeros, or null if it is NaN."""
    if not 0 <= value < 1e9:
        return _write_token(out, position, _NULL)
    fixed_point = int(value * 10_000 + 0.5)
    position = _write_integer(out, position, fixed_point // 10_000, _NO_ID)
    end = _write_integer(out, position, 10_000 + fixed_point % 10_000, _NO_ID)
    out[position] = DOT  # overwrites the leading 1
    while end > position + 2 and out[end - 1] == ZERO:
        end -= 1
    return end
