"""The serialized form of checkpoints and snapshots: arrays and plain data, never a pickle.

A blob is a prefix (magic, format version, CRC-32 of the rest, header length), a JSON header in
which each array is replaced by its type and shape, and then the arrays' bytes in that order.
A blob is stored in Kafka as chunks, each of which carries the SHA-256 of the whole blob.
"""

import hashlib
import io
import math
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from shoal.errors import NewerFormatError, StateError

# Nested dicts and lists of arrays, bytes, text, finite numbers and None.
type State = dict[str, Any]

# Raise it in a release that changes any stored part, so that earlier releases refuse the blob.
# The parts themselves are upgraded by `shoal.migration`.
FORMAT_VERSION = 2
CHUNK_BYTES = 512 * 1024
_MAGIC = b"SHOL"
_PREFIX = struct.Struct("<4sHIQ")
_CHUNK_HEADER = struct.Struct("<32sII")
_ARRAY_KEY = "$array"
_BYTES_TYPE = "bytes"
_ARRAY_TYPES = frozenset({"|b1", "|i1", "|u1", "<i2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"})


class KeyedRecord(NamedTuple):
    """A record for a compacted topic. A value of None is a tombstone."""

    key: bytes
    value: bytes | None


class Chunk(NamedTuple):
    digest: bytes
    number: int
    chunk_count: int
    data: bytes


def pack_state(state: State) -> bytes:
    """Serialize `state`. Keys keep their order, so the order affects the bytes."""
    return b"".join(pack_segments(state))


def pack_segments(state: State) -> list[bytes]:
    """Return the blob of `state` as consecutive segments, which share no memory with it.

    If the caller keeps no reference to `state`, each array is freed as soon as it is serialized.
    """
    arrays: deque[NDArray[Any] | bytes] = deque()

    def extract_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            arrays.append(value)
            return {_ARRAY_KEY: [_BYTES_TYPE, [len(value)]]}
        if isinstance(value, np.ndarray) and value.dtype.str in _ARRAY_TYPES:
            arrays.append(value)
            return {_ARRAY_KEY: [value.dtype.str, value.shape]}
        raise TypeError(f"{type(value).__name__} cannot be stored")

    header = orjson.dumps(state, default=extract_array)
    del state
    segments, checksum = [header], zlib.crc32(header)
    while arrays:
        array = arrays.popleft()
        segments.append(array if isinstance(array, bytes) else array.tobytes())
        checksum = zlib.crc32(segments[-1], checksum)
    return [_PREFIX.pack(_MAGIC, FORMAT_VERSION, checksum, len(header)), *segments]


def unpack_state(blob: bytes) -> State:
    if len(blob) < _PREFIX.size or not blob.startswith(_MAGIC):
        raise StateError("the stored state is corrupt, or was not written by Shoal")
    _, version, checksum, header_size = _PREFIX.unpack_from(blob)
    if version > FORMAT_VERSION:
        raise NewerFormatError("the stored state", version, FORMAT_VERSION)
    body = memoryview(blob)[_PREFIX.size :]
    if zlib.crc32(body) != checksum:
        raise StateError("the stored state is corrupt: its checksum does not match")
    try:
        header = orjson.loads(body[:header_size])
        return dict(_ArrayReader(body[header_size:]).restore_arrays(header))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise StateError(f"the stored state is corrupt: {error}") from error


class _ArrayReader:
    """Replaces each placeholder in a header with the next array in `data`."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def restore_arrays(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.restore_arrays(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {_ARRAY_KEY}:
            return self._read_array(*value[_ARRAY_KEY])
        return {key: self.restore_arrays(item) for key, item in value.items()}

    def _read_array(self, type_code: str, shape: list[int]) -> NDArray[Any] | bytes:
        if type_code != _BYTES_TYPE and type_code not in _ARRAY_TYPES:
            raise ValueError(f"unknown array type {type_code!r}")
        dtype = np.dtype("|u1" if type_code == _BYTES_TYPE else type_code)
        size = math.prod(map(int, shape)) * dtype.itemsize
        array = np.frombuffer(self._data[:size], dtype).reshape(shape)
        self._data = self._data[size:]
        return array.tobytes() if type_code == _BYTES_TYPE else array.copy()


class ChunkStream:
    """Splits a blob into values that each fit in a Kafka record, freeing it as they are read."""

    def __init__(self, segments: Iterable[bytes]) -> None:
        self._segments = deque(memoryview(segment) for segment in segments)
        hasher = hashlib.sha256()
        for segment in self._segments:
            hasher.update(segment)
        self._digest = hasher.digest()
        self.nbytes = sum(map(len, self._segments))
        self.chunk_count = math.ceil(self.nbytes / CHUNK_BYTES)
        self.next_number = 0

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        if self.next_number == self.chunk_count:
            raise StopIteration
        header = _CHUNK_HEADER.pack(self._digest, self.next_number, self.chunk_count)
        parts, missing_bytes = [], CHUNK_BYTES
        while missing_bytes and self._segments:
            segment = self._segments.popleft()
            if len(segment) > missing_bytes:
                self._segments.appendleft(segment[missing_bytes:])
            parts.append(segment[:missing_bytes])
            missing_bytes -= len(parts[-1])
        self.next_number += 1
        return b"".join([header, *parts])


def split_chunks(blob: bytes) -> list[bytes]:
    return list(ChunkStream([blob]))


def parse_chunk(value: bytes) -> Chunk:
    if len(value) < _CHUNK_HEADER.size:
        raise StateError("the stored state is corrupt: a chunk is too short")
    digest, number, chunk_count = _CHUNK_HEADER.unpack_from(value)
    return Chunk(digest, number, chunk_count, value[_CHUNK_HEADER.size :])


def join_chunks(values: Iterable[bytes]) -> bytes:
    """Reassemble a blob from all of its chunks. Only those that arrive early are buffered."""
    stream, early_chunks = io.BytesIO(), dict[int, Chunk]()
    chunk, joined_count = None, 0
    for chunk in map(parse_chunk, values):
        early_chunks[chunk.number] = chunk
        while joined_count in early_chunks:
            stream.write(early_chunks.pop(joined_count).data)
            joined_count += 1
    if chunk is None or early_chunks or joined_count != chunk.chunk_count:
        raise StateError("the stored state is incomplete: chunks are missing")
    blob = stream.getvalue()
    if hashlib.sha256(blob).digest() != chunk.digest:
        raise StateError("the stored state is corrupt: its chunks do not match their hash")
    return blob
