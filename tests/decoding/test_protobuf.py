"""Protobuf from a descriptor file and from a loopback mock of Schema Registry."""

import orjson
import pytest
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import (
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from shoal.decoding.formats import RecordFormat
from shoal.decoding.framing import attach_schema_id
from shoal.errors import SettingsError
from tests.support.record_streams import START_MS, build_settings, generate_xy_records, run_pipeline
from tests.support.schema_registry import encode_guid_prefix, serve_registry

COMMON_FILE = text_format.Parse(
    """name: "common.proto" package: "common" syntax: "proto2"
    message_type { name: "Limits"
      field { name: "low" number: 1 type: TYPE_INT32 default_value: "5" }
      field { name: "high" number: 2 type: TYPE_INT32 } }""",
    FileDescriptorProto(),
)
FILE = text_format.Parse(
    """name: "plant.proto" package: "plant" syntax: "proto3"
    dependency: ["common.proto", "google/protobuf/timestamp.proto", "confluent/type/decimal.proto",
      "google/protobuf/duration.proto", "google/protobuf/wrappers.proto",
      "google/protobuf/struct.proto"]
    enum_type { name: "Mode" value { name: "IDLE" number: 0 } value { name: "BUSY" number: 1 } }
    message_type { name: "Point"
      field { name: "x" number: 1 type: TYPE_DOUBLE }
      field { name: "y" number: 2 type: TYPE_DOUBLE }
      field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
      nested_type { name: "Inner" field { name: "depth" number: 1 type: TYPE_SINT32 } } }
    message_type { name: "Reading"
      field { name: "byte_count" number: 1 type: TYPE_UINT64 }
      field { name: "mode" number: 2 type_name: ".plant.Mode" }
      field { name: "vector" number: 3 type: TYPE_FLOAT label: LABEL_REPEATED }
      field { name: "points" number: 4 type_name: ".plant.Point" label: LABEL_REPEATED }
      field { name: "load" number: 5 type: TYPE_DOUBLE oneof_index: 0 proto3_optional: true }
      field { name: "parent" number: 6 type_name: ".plant.Reading" }
      field { name: "elapsed" number: 7 type_name: ".google.protobuf.Duration" }
      field { name: "gain" number: 8 type_name: ".google.protobuf.DoubleValue" }
      field { name: "tags" number: 9 type_name: ".plant.Reading.TagsEntry" label: LABEL_REPEATED }
      field { name: "limits" number: 10 type_name: ".common.Limits" }
      field { name: "extra" number: 11 type_name: ".google.protobuf.Struct" }
      field { name: "fee" number: 12 type_name: ".confluent.type.Decimal" }
      oneof_decl { name: "_load" }
      nested_type { name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_INT32 }
        field { name: "value" number: 2 type_name: ".plant.Mode" } } }""",
    FileDescriptorProto(),
)
POOL = descriptor_pool.DescriptorPool()
for module in (timestamp_pb2, duration_pb2, wrappers_pb2, struct_pb2, decimal_pb2):
    POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
POOL.Add(COMMON_FILE)
POOL.Add(FILE)
DEFAULTS = {"byte_count": 0, "mode": "IDLE", "vector": [], "points": [], "tags": {}}


def encode_message(type_name, text):
    message = message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"plant.{type_name}"))()
    return text_format.Parse(text, message).SerializeToString()


def encode_prefix(schema_id, *indexes):
    return SchemaId("PROTOBUF", schema_id, message_indexes=list(indexes)).id_to_bytes()


def decode_values(values, registry=None, **settings):
    record_format = RecordFormat(build_settings(format="protobuf", **settings), registry)
    documents, reasons = record_format.extract_documents(values)
    return [reasons.get(row) or orjson.loads(document) for row, document in enumerate(documents)]


@pytest.fixture
def descriptor_path(tmp_path):
    path = tmp_path / "plant.binpb"
    path.write_bytes(FileDescriptorSet(file=[COMMON_FILE, FILE]).SerializeToString())
    return str(path)


@pytest.fixture(scope="module")
def client():
    with serve_registry() as server:
        assert server.register_schema(COMMON_FILE, "PROTOBUF", subject="common") == 1
        assert server.register_schema(FILE, "PROTOBUF", {"common.proto": "common"}) == 2
        yield server.create_client()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("load: 0 gain {}", {"load": 0, "gain": 0}),
        (f"byte_count: {2**64 - 1}", {"byte_count": 2**64 - 1}),
        ("mode: BUSY", {"mode": "BUSY"}),
        ("mode: 9", {"mode": "UNKNOWN_9"}),
        ("vector: [0, 1.5]", {"vector": [0, 1.5]}),
        ("points { y: 2 } points {}", {"points": [{"x": 0, "y": 2}, {"x": 0, "y": 0}]}),
        ("parent { parent {} }", {"parent": DEFAULTS | {"parent": DEFAULTS}}),
        ("elapsed { seconds: -1 nanos: -500000000 }", {"elapsed": -1.5}),
        ("tags { key: 7 value: BUSY }", {"tags": {"7": "BUSY"}}),
        ("limits {}", {"limits": {"low": 5}}),
        ('extra { fields { key: "a" value { number_value: 2 } } }', {"extra": {"a": 2}}),
        (r'fee { value: "\203" scale: 2 }', {"fee": -1.25}),
        (
            f"points {{ at {{ seconds: {2**63 - 1} }} }}",
            {"points": [{"x": 0, "y": 0, "at": "invalid timestamp"}]},
        ),
    ],
)
def test_protobuf_fields_convert_alike_from_file_and_registry(
    descriptor_path, client, text, expected
):
    payload = encode_message("Reading", text)
    prefixed = encode_prefix(2, 1) + payload
    settings = {"protobuf_descriptor": descriptor_path, "protobuf_message": "plant.Reading"}
    records = decode_values([payload, prefixed], **settings) + decode_values([prefixed], client)
    assert records == [DEFAULTS | expected] * 3


def test_protobuf_with_zeros_and_timestamps_clusters_like_json(client):
    records = [
        record | {"x": record["x"] if row % 3 else 0.0, "at": START_MS + 1000 * row + 250}
        for row, record in enumerate(generate_xy_records(300))
    ]
    texts = (
        f"x: {item['x']} y: {item['y']} at {{ seconds: {item['at'] // 1000} nanos: 250000000 }}"
        for item in records
    )
    values = [encode_prefix(2, 0) + encode_message("Point", text) for text in texts]
    result = run_pipeline(values, format="protobuf", time_field="at", registry=client)
    assert len(result.assignments) == 300
    assert result.lines == run_pipeline(records, time_field="at").lines


def test_message_indexes_select_nested_type_from_prefix_or_header(client):
    payload = encode_message("Point.Inner", "depth: -3")
    headers = [("__value_schema_id", encode_guid_prefix(2) + b"\4\0\0")]
    values = [encode_prefix(2, 0, 0) + payload, attach_schema_id(payload, headers)]
    assert decode_values(values, client) == [{"depth": -3}] * 2


def test_invalid_protobuf_records_are_rejected(client):
    payload = encode_message("Point", "x: 1")
    values = [
        encode_prefix(2, 0) + payload[:-1],
        encode_prefix(2, 5) + payload,
        encode_prefix(2, -1) + payload,
        encode_prefix(2, 0)[:-1],
    ]
    assert set(decode_values(values, client)) == {
        "the record does not match its schema, as protobuf"
    }
    assert "prefix" in decode_values([payload], client)[0]


def test_descriptor_with_one_message_needs_no_message_name(tmp_path):
    path = tmp_path / "common.binpb"
    path.write_bytes(FileDescriptorSet(file=[COMMON_FILE]).SerializeToString())
    assert decode_values([b"\x10\x09"], protobuf_descriptor=str(path)) == [{"low": 5, "high": 9}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read protobuf_descriptor"),
        (b'syntax = "proto3";\nmessage A {}', "--descriptor_set_out"),
        (FileDescriptorSet(file=[FILE]).SerializeToString(), "--include_imports"),
        (FileDescriptorSet(file=[COMMON_FILE, FILE]).SerializeToString(), "plant.Point, plant.R"),
    ],
    ids=["absent", "source", "incomplete", "ambiguous"],
)
def test_unusable_descriptor_raises_settings_error_with_remedy(tmp_path, content, message):
    path = tmp_path / "input.binpb"
    if content:
        path.write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        decode_values([], protobuf_descriptor=str(path))
