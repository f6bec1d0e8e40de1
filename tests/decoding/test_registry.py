"""Avro, JSON Schema and registry failures, with confluent-kafka's client on a loopback mock."""

import time
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import formatdate
from types import SimpleNamespace

import orjson
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationContext

from shoal import state
from shoal.decoding import registry
from shoal.decoding.formats import RecordFormat
from shoal.decoding.framing import attach_schema_id
from shoal.decoding.registry import RegistryUnavailableError, create_registry_client
from shoal.errors import SettingsError
from shoal.pipeline.pipeline import Pipeline
from tests.support.record_streams import (
    START_MS,
    build_batch,
    build_settings,
    generate_xy_records,
    run_pipeline,
)
from tests.support.schema_registry import (
    encode_avro,
    encode_guid_prefix,
    encode_id_prefix,
    serve_registry,
)


def build_schema(name="Point", **field_types):
    fields = [{"name": key, "type": value} for key, value in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


TIMESTAMP = {"type": "long", "logicalType": "timestamp-millis"}
AVRO = {
    1: build_schema(x=["null", "double"], y="double"),
    2: build_schema(at=TIMESTAMP, y="double", x=["null", "double"]),
}
JSON = {"type": "object", "properties": {"y": {"type": "number"}}, "required": ["y"]}
POINT = {"x": 1.0, "y": 2.0}


@pytest.fixture
def server():
    with serve_registry() as server:
        for schema in AVRO.values():
            server.register_schema(schema)
        server.register_schema(JSON, "JSON", subject="point")
        server.client = server.create_client(**{"basic.auth.user.info": "user:hunter2"})
        yield server


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=1000.0, time=time.time, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(registry, "time", clock)
    return clock


def encode_with_schema(schema_id, record):
    if schema_id not in AVRO:
        return encode_id_prefix(schema_id) + orjson.dumps(record)
    timestamp = datetime.fromtimestamp(START_MS / 1000, UTC)
    return encode_id_prefix(schema_id) + encode_avro(AVRO[schema_id], record | {"at": timestamp})


def decode_values(client, values, format_name="avro"):
    """Return each value's fields, or its rejection reason."""
    record_format = RecordFormat(build_settings(format=format_name), client)
    documents, reasons = record_format.extract_documents(values)
    return [reasons.get(row) or orjson.loads(document) for row, document in enumerate(documents)]


def test_registry_formats_decode_like_json_across_schema_versions(server):
    records = generate_xy_records(400)
    expected = run_pipeline(records).lines
    avro = [encode_with_schema(1 + (row > 200), record) for row, record in enumerate(records)]
    assert run_pipeline(avro, format="avro", registry=server.client).lines == expected
    json_values = [encode_with_schema(3, record) for record in records]
    assert run_pipeline(json_values, format="json_schema", registry=server.client).lines == expected


def test_avro_timestamp_works_as_time_field(server):
    values = [encode_with_schema(2, record) for record in generate_xy_records(20)]
    result = run_pipeline(values, format="avro", time_field="at", registry=server.client)
    assert [record["time"] for record in result.assignments] == [START_MS] * 20


def test_invalid_registry_records_are_rejected(server):
    valid_value = encode_with_schema(1, POINT)
    values = [
        valid_value[:-3],
        encode_with_schema(9, {}),
        b'{"x":1,"y":2}',
        encode_with_schema(1, {"x": None, "y": 1}),
        None,
        encode_with_schema(3, POINT),
        valid_value,
    ]
    reasons = run_pipeline(
        values, format="avro", fields="x,y", registry=server.client
    ).rejection_reasons
    expected = ["not match", "not in the registry", "prefix", "field x", "tombstone", "json_schema"]
    assert all(part in reason for part, reason in zip(expected, reasons.values(), strict=True))
    [reason] = decode_values(server.client, [encode_with_schema(3, {"x": 1})], "json_schema")
    assert "does not match" in reason


@pytest.mark.parametrize(
    ("declaration", "wire_type", "value"),
    [
        ({"type": "string", "default": None}, "string", "a"),
        ({"type": ["null", "int"], "default": "none"}, ["null", "int"], 3),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, "int", 0),
        ({"type": TIMESTAMP}, "long", 2**63 - 1),
        (
            {"type": {"type": "array", "items": TIMESTAMP}},
            {"type": "array", "items": "long"},
            [-(2**63)],
        ),
        ({"type": {"type": "int", "logicalType": "date"}}, "int", 2**31 - 1),
        ({"type": {"type": "int", "logicalType": "time-millis"}}, "int", 86_400_000),
        ({"type": {"type": "string", "logicalType": "uuid"}}, "string", ""),
        ({"type": {"type": "bytes", "logicalType": "decimal", "scale": 9}}, "bytes", b"\1"),
        ({"type": "string"}, "bytes", b"caf\xe9"),
    ],
)
def test_avro_invalid_default_or_value_in_unused_field_is_accepted(
    server, declaration, wire_type, value
):
    schema = build_schema(x="double", y="double")
    schema["fields"].insert(0, {"name": "extra"} | declaration)
    wire_schema = build_schema(extra=wire_type, x="double", y="double")
    payload = encode_avro(wire_schema, POINT | {"extra": value})
    [record] = decode_values(
        server.client, [encode_id_prefix(server.register_schema(schema)) + payload]
    )
    assert (record["x"], record["y"]) == (1, 2)


def test_avro_time_field_out_of_range_rejects_record_by_field_name(server):
    value = encode_id_prefix(2) + encode_avro(AVRO[2], POINT | {"at": 2**63 - 1})
    result = run_pipeline([value], format="avro", time_field="at", registry=server.client)
    assert "field at is not a time" in result.rejection_reasons[0]


def test_avro_decimal_is_number(server):
    schema = build_schema(
        fee={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    )
    value = encode_id_prefix(server.register_schema(schema)) + encode_avro(
        schema, {"fee": Decimal("-1.25")}
    )
    assert decode_values(server.client, [value]) == [{"fee": -1.25}]


def test_avro_recursion_past_depth_limit_is_rejected(server):
    prefix = encode_id_prefix(server.register_schema(build_schema("Node", next=["null", "Node"])))
    shallow, deep = decode_values(server.client, [prefix + b"\2" * n + b"\0" for n in (1, 500_000)])
    assert shallow == {"next": {"next": None}} and "does not match" in deep


def test_subject_selects_context_for_ids_and_references(server):
    inner = build_schema("Inner", depth="int")
    server.register_schema(build_schema("Inner", other="string"), subject="inner")
    server.register_schema(inner, subject="inner", context="staging")
    schema_id = server.register_schema(
        ["null", "Inner"], references={"Inner": "inner"}, context="staging"
    )
    value = encode_id_prefix(schema_id) + encode_avro(["null", inner], {"depth": 7})
    client = server.create_client(subject=":.staging:orders-value")
    assert schema_id in AVRO and decode_values(client, [value]) == [{"depth": 7}]


def test_json_schema_reference_is_validated(server):
    schema_id = server.register_schema({"$ref": "point.json"}, "JSON", {"point.json": "point"})
    values = [encode_with_schema(schema_id, record) for record in (POINT, {"y": "text"})]
    record, reason = decode_values(server.client, values, "json_schema")
    assert record == POINT and "does not match" in reason


def test_schema_id_in_header_decodes_like_prefix(server):
    context = SerializationContext("topic", "value", [("trace", b"1")])
    schema_id = SchemaId("AVRO", guid=f"{1:032x}")
    payload = header_schema_id_serializer(encode_avro(AVRO[1], POINT), context, schema_id)
    values = [
        attach_schema_id(payload, context.headers),
        attach_schema_id(encode_with_schema(1, POINT), [("trace", b"1")]),
        attach_schema_id(None, context.headers),
    ]
    assert decode_values(server.client, values) == [POINT, POINT, "the record is a tombstone"]


@pytest.mark.parametrize("prefix", [encode_guid_prefix(1), encode_id_prefix(2**32 - 1)])
def test_stray_record_with_plain_404_is_rejected(server, prefix):
    server.supports_guids = False
    reason, record = decode_values(server.client, [prefix + b"stray", encode_with_schema(1, POINT)])
    assert "not in the registry" in reason and record == POINT


@pytest.mark.parametrize("prefix", [encode_guid_prefix(1), encode_id_prefix(1)])
def test_wrong_url_raises_settings_error(server, prefix):
    client = server.create_client(url=f"{server.url}/wrong")
    with pytest.raises(SettingsError, match=r"schema_registry\.url is not a Schema Registry"):
        decode_values(client, [prefix + encode_avro(AVRO[1], POINT)])


def test_unknown_id_is_requested_once_until_cache_expires(server, clock):
    value = encode_id_prefix(4) + encode_avro(AVRO[1], POINT)
    assert all("not in the registry" in item for item in decode_values(server.client, [value] * 50))
    assert len(server.requests) == 1
    server.register_schema(AVRO[1])
    clock.now_s += registry.MISS_TTL_S + 1
    assert decode_values(server.client, [value]) == [POINT]


@pytest.mark.parametrize(("header", "expected_s"), [("30", 30), ("date", 60), ("99999", 300)])
def test_rate_limit_sends_no_request_until_retry_after(server, clock, header, expected_s):
    server.failure = 429
    server.retry_after = formatdate(time.time() + 60, usegmt=True) if header == "date" else header
    values = [encode_with_schema(1, POINT)]
    for _ in range(3):
        with pytest.raises(RegistryUnavailableError, match="rate limit") as raised:
            decode_values(server.client, values)
        assert expected_s - 10 < raised.value.retry_after_s <= expected_s
        server.failure = None
    assert len(server.requests) == 1
    clock.now_s += expected_s
    assert decode_values(server.client, values) == [POINT]


@pytest.mark.parametrize("failure", [500, 401, 404, 429, "disconnect"])
def test_registry_outage_changes_no_state_and_retry_succeeds(server, failure):
    pipeline = Pipeline(build_settings(format="avro"), registry=server.client)
    pipeline.process_batch(
        build_batch(pipeline, [encode_with_schema(1, record) for record in generate_xy_records(5)])
    )
    records = enumerate(generate_xy_records(40))
    batch = build_batch(
        pipeline, [encode_with_schema(1 + row // 30, item) for row, item in records]
    )
    before, server.failure = state.pack_state(pipeline.to_state()), failure
    with pytest.raises(RegistryUnavailableError) as raised:
        pipeline.process_batch(batch)
    assert state.pack_state(pipeline.to_state()) == before and "hunter2" not in str(raised.value)
    server.failure = None
    assert len(pipeline.process_batch(batch).assignments) == 40


def test_confluent_client_works_as_registry(server):
    client = SchemaRegistryClient({"url": server.url})
    assert decode_values(client, [encode_with_schema(1, POINT)]) == [POINT]


def test_missing_or_invalid_registry_raises_settings_error_without_secret():
    with pytest.raises(SettingsError, match=r"schema_registry\.url"):
        Pipeline(build_settings(format="avro"))
    with pytest.raises(SettingsError) as raised:
        create_registry_client({"url": "user:hunter2@127.0.0.1"})
    assert "hunter2" not in str(raised.value)
