"""Avro records, and a mock Schema Registry on loopback that serves their one schema."""

from collections.abc import Iterator
from contextlib import contextmanager

import fastavro

from shoal.numeric.arrays import FloatArray
from tests.support import schema_registry

_VECTOR_FIELD = {"name": "vector", "type": {"type": "array", "items": "float"}}
_SCHEMA = {"type": "record", "name": "Point", "fields": [_VECTOR_FIELD]}


def encode_avro(points: FloatArray) -> list[bytes]:
    schema, prefix = fastavro.parse_schema(_SCHEMA), schema_registry.encode_id_prefix(1)
    return [
        prefix + schema_registry.encode_avro(schema, {"vector": row}) for row in points.tolist()
    ]


@contextmanager
def serve_registry() -> Iterator[str]:
    """Yield the URL of the mock registry."""
    with schema_registry.serve_registry() as server:
        server.register_schema(_SCHEMA)
        yield server.url
