"""JSON with a Schema Registry prefix, validated against its schema."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from confluent_kafka.schema_registry.json_schema import JSONDeserializer

from shoal.decoding.deserializer import DeserializedRecord
from shoal.decoding.framing import split_prefix
from shoal.decoding.registry import MAX_CACHED_SCHEMAS, SchemaRegistry


class JsonSchemaDeserializer:
    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        self._get_validator = lru_cache(MAX_CACHED_SCHEMAS)(self._create_validator)

    def deserialize_value(self, value: bytes) -> DeserializedRecord:
        prefix, payload = split_prefix(value)
        self._get_validator(prefix)(value)
        return payload

    def _create_validator(self, prefix: bytes) -> Any:
        """Return confluent-kafka's deserializer, with its lookups routed through the registry."""
        schema = self._registry.fetch_schema(prefix, "json_schema")
        client: Any = SimpleNamespace(
            get_schema=lambda *_: schema,
            get_schema_by_guid=lambda *_: schema,
            get_version=lambda subject, version, *_: self._registry.fetch_version(subject, version),
            config=dict,
        )
        # The default strategy would request the subject, which validation does not need.
        conf = {"subject.name.strategy": lambda context, name: None}
        return JSONDeserializer(None, schema_registry_client=client, conf=conf)
