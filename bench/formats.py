"""`python -m bench.formats`: CPU microseconds to deserialize one record as Avro and as Protobuf."""

import time
import timeit
from typing import Any

import fastavro
import numpy as np
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from shoal.decoding.formats import RecordFormat
from shoal.settings.records import RecordSettings
from tests.support.schema_registry import (
    MockRegistry,
    encode_avro,
    encode_id_prefix,
    serve_registry,
)

RECORD_COUNT = 2000

type Records = list[dict[str, Any]]


def encode_avro_records(server: MockRegistry, records: Records) -> list[bytes]:
    vector_type = {"type": "array", "items": "float"}
    fields = [
        {"name": name, "type": vector_type if name == "vector" else "double"} for name in records[0]
    ]
    schema = {"type": "record", "name": "Point", "fields": fields}
    prefix, parsed_schema = (
        encode_id_prefix(server.register_schema(schema)),
        fastavro.parse_schema(schema),
    )
    return [prefix + encode_avro(parsed_schema, record) for record in records]


def encode_protobuf_records(server: MockRegistry, records: Records) -> list[bytes]:
    file, pool = FileDescriptorProto(name="p", syntax="proto3"), descriptor_pool.DescriptorPool()
    fields = file.message_type.add(name="Point").field
    for number, name in enumerate(records[0], 1):
        field = fields.add(name=name, number=number, type=FieldDescriptorProto.TYPE_DOUBLE)
        if name == "vector":
            field.type, field.label = field.TYPE_FLOAT, field.LABEL_REPEATED
    pool.Add(file)
    message_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Point"))
    prefix = encode_id_prefix(server.register_schema(file, "PROTOBUF")) + b"\0"
    return [prefix + message_class(**record).SerializeToString() for record in records]


def measure_cost_us(server: MockRegistry, format_name: str, values: list[bytes]) -> float:
    settings = RecordSettings.model_validate({"format": format_name})
    record_format = RecordFormat(settings, server.create_client())
    assert not record_format.extract_documents(values)[1]
    timer = timeit.Timer(lambda: record_format.extract_documents(values), timer=time.process_time)
    return float(np.median(timer.repeat(9, 1))) / len(values) * 1e6


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"{'':16}{'Avro':>10}{'Protobuf':>10}")
    with serve_registry() as server:
        for shape, size in [("fields", 2), ("fields", 34), ("vector", 34), ("vector", 384)]:
            records: Records = [
                {"vector": row} if shape == "vector" else {f"x{i}": x for i, x in enumerate(row)}
                for row in rng.normal(size=(RECORD_COUNT, size)).tolist()
            ]
            avro_us = measure_cost_us(server, "avro", encode_avro_records(server, records))
            values = encode_protobuf_records(server, records)
            protobuf_us = measure_cost_us(server, "protobuf", values)
            print(f"{f'{size}-d {shape}':16}{avro_us:10.1f}{protobuf_us:10.1f}")


if __name__ == "__main__":
    main()
