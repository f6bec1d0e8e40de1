"""Avro with Schema Registry. Only what decoding needs is taken from the writer's schema."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from shoal.decoding.deserializer import DeserializedRecord
from shoal.decoding.framing import split_prefix
from shoal.decoding.registry import MAX_CACHED_SCHEMAS, SchemaRegistry

_LENIENT_SUFFIX = "-or-text"


class AvroDeserializer:
    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        self._get_schema = lru_cache(MAX_CACHED_SCHEMAS)(self._load_schema)

    def deserialize_value(self, value: bytes) -> DeserializedRecord:
        prefix, payload = split_prefix(value)
        wrapper: Any = fastavro.schemaless_reader(
            io.BytesIO(payload), self._get_schema(prefix), handle_unicode_errors="replace"
        )
        record: DeserializedRecord = wrapper["value"]
        return record

    def _load_schema(self, prefix: bytes) -> Any:
        schema = self._registry.fetch_schema(prefix, "avro")
        named_schemas: dict[str, Any] = {}
        for text in self._registry.fetch_references(schema, "avro").values():
            fastavro.parse_schema(_relax_schema(json.loads(text)), named_schemas)
        # A wrapper adds no bytes. Without it fastavro parses a top-level union for every record.
        field = {"name": "value", "type": _relax_schema(json.loads(schema.schema_str))}
        wrapper = {"type": "record", "name": "ShoalWrapper", "fields": [field]}
        return fastavro.parse_schema(wrapper, named_schemas)


def _relax_schema(schema: Any) -> Any:
    """Remove defaults, which only a reader's schema uses and fastavro validates more strictly
    than the registry. Replace each logical type with its lenient version."""
    if isinstance(schema, list):
        return list(map(_relax_schema, schema))
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: _relax_schema(value) for key, value in schema.items() if key != "default"}
    if "logicalType" in relaxed:
        relaxed["logicalType"] = f"{relaxed['logicalType']}{_LENIENT_SUFFIX}"
    return relaxed


def _make_lenient(name: str, read_value: Callable[..., Any]) -> Callable[..., Any]:
    """Return a reader that gives text for an invalid value, such as a time past the year 9999.
    The record is then rejected only if that field is used."""

    def read_value_or_text(*arguments: Any) -> Any:
        with suppress(ArithmeticError, ValueError, KeyError, TypeError):
            return read_value(*arguments)
        return f"invalid {name.partition('-')[2]}"

    return read_value_or_text


# Registered under new names, so other users of fastavro in the process are unaffected.
LOGICAL_READERS.update(
    {
        name + _LENIENT_SUFFIX: _make_lenient(name, reader)
        for name, reader in LOGICAL_READERS.items()
    }
)
