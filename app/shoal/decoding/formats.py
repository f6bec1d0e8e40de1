"""Conversion of a Kafka value to a document (JSON text or packed float32), and then to fields.

The `InputError` messages are rejection reasons and must not change; see `shoal.decoding`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.decoding.deserializer import (
    Deserializer,
    load_deserializer,
    require_registry,
)
from shoal.decoding.registry import RegistryUnavailableError
from shoal.decoding.values import (
    VECTOR_FIELD,
    FlatRecord,
    check_size,
    convert_to_json_value,
    decode_base64,
    make_field_error,
    parse_document,
    serialize_json,
    unpack_floats,
)
from shoal.errors import InputError, SettingsError, ShoalError
from shoal.features.layout import MAX_DIMENSIONS
from shoal.settings.records import RecordSettings

# Each needs an optional extra.
lazy from shoal.decoding.avro import AvroDeserializer
lazy from shoal.decoding.json_schema import JsonSchemaDeserializer
lazy from shoal.decoding.protobuf import (
    DescriptorProtobufDeserializer,
    RegistryProtobufDeserializer,
)

_MAX_REASON_CHARS = 500

type RejectionReasons = dict[int, str]  # by row index


class RecordFormat:
    def __init__(self, settings: RecordSettings, registry: Any = None) -> None:
        self._name = settings.deserializer or settings.format
        self._base64_fields = settings.base64_fields
        self.is_packed = settings.format.startswith("float32")
        self._deserializer = _create_deserializer(settings, registry)
        # A Protobuf message in which every field has its default value is zero bytes long.
        self._accepts_empty = settings.format == "protobuf" and bool(settings.protobuf_descriptor)
        self._is_custom = settings.deserializer is not None

    def extract_documents(
        self, values: Sequence[bytes | None]
    ) -> tuple[Sequence[bytes], RejectionReasons]:
        """Return one document per value, and the rejection reasons. A rejected value gives
        `b""`."""
        documents: list[Any] = list(values)
        rows, rejection_reasons = list(range(len(values))) if self._deserializer else [], {}
        if not self._deserializer and not all(values):
            rows = [row for row, value in enumerate(values) if not value]
        for row in rows:
            try:
                documents[row] = self._extract_document(values[row])
            except InputError as error:
                documents[row], rejection_reasons[row] = b"", str(error)
        return documents, rejection_reasons

    def parse_fields(self, document: bytes) -> FlatRecord:
        check_size(document)
        if self.is_packed:
            return {VECTOR_FIELD: _unpack_vector(VECTOR_FIELD, document)}
        record = parse_document(document)
        for name in self._base64_fields:
            if isinstance(record.get(name), str):
                record[name] = _unpack_vector(name, record[name])
        return record

    def _extract_document(self, value: bytes | None) -> bytes:
        if value is None:
            raise InputError("the record is a tombstone")
        if not value and not self._accepts_empty:
            raise InputError("the record is empty")
        check_size(value)
        try:
            record = self._deserializer.deserialize_value(value) if self._deserializer else value
            return record if type(record) is bytes else serialize_json(record, _to_json_value)
        except InputError as error:
            raise InputError(str(error)[:_MAX_REASON_CHARS]) from None
        except ShoalError, MemoryError:
            raise
        except (ConnectionError, TimeoutError) as error:
            message = f"deserializer {self._name} raised {type(error).__name__}; check its service"
            raise RegistryUnavailableError(message) from None
        except Exception as error:  # invalid bytes raise arbitrary exception types
            # The exception's message may differ between runs, so it is not part of the reason.
            raise InputError(
                f"deserializer {self._name} raised {type(error).__name__}"
                if self._is_custom
                else f"the record does not match its schema, as {self._name}"
            ) from None


class _Base64Deserializer:
    def deserialize_value(self, value: bytes) -> bytes:
        try:
            return decode_base64(value)
        except InputError as error:
            raise InputError(f"the record {error}") from None


def _create_deserializer(settings: RecordSettings, registry: Any) -> Deserializer | None:
    """Return None if values are documents already."""
    if settings.deserializer:
        return load_deserializer(settings.deserializer)
    try:
        match name := settings.format:
            case "avro":
                return AvroDeserializer(require_registry(name, registry))
            case "json_schema":
                return JsonSchemaDeserializer(require_registry(name, registry))
            case "protobuf" if path := settings.protobuf_descriptor:
                return DescriptorProtobufDeserializer(path, settings.protobuf_message)
            case "protobuf":
                return RegistryProtobufDeserializer(require_registry(name, registry))
    except ImportError:
        extra = name.replace("_", "-")
        raise SettingsError(f"format {name} needs an extra: install shoal[{extra}]") from None
    return _Base64Deserializer() if name == "float32_base64" else None


def _to_json_value(value: Any) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return value.tolist() if is_numpy else convert_to_json_value(value)


def _unpack_vector(name: str, packed: bytes | str) -> list[float]:
    try:
        floats = unpack_floats(decode_base64(packed) if isinstance(packed, str) else packed)
    except InputError as error:
        raise make_field_error(name, str(error)) from None
    if not 0 < len(floats) <= MAX_DIMENSIONS:
        raise make_field_error(name, f"is empty or has more than {MAX_DIMENSIONS} dimensions")
    return floats
