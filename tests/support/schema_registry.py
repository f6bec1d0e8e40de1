"""A loopback mock of Schema Registry's lookups, and encoders for its wire format."""

import base64
import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from uuid import UUID

import fastavro
import orjson

from shoal.decoding.registry import create_registry_client

PLAIN_NOT_FOUND = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failure = None  # an HTTP status, or "disconnect"
        self.retry_after = None
        self.supports_guids = True
        self.requests = []
        self._schemas = {}  # by (context, id) and by subject

    def create_client(self, **properties):
        return create_registry_client({"url": self.url} | properties)

    def register_schema(
        self, schema, schema_type="AVRO", references=None, subject=None, context=""
    ):
        """Return the id of `schema`: JSON data, or a `FileDescriptorProto`. Its GUID is the same
        number. `references` maps names to subjects."""
        is_protobuf = schema_type == "PROTOBUF"
        text = base64.b64encode(schema.SerializeToString()) if is_protobuf else orjson.dumps(schema)
        schema_id = 1 + sum(key[0] == context for key in self._schemas if isinstance(key, tuple))
        body = {"schema": text.decode(), "schemaType": schema_type, "id": schema_id, "version": 1}
        body["references"] = [
            {"name": name, "subject": target, "version": 1}
            for name, target in (references or {}).items()
        ]
        self._schemas[context, schema_id] = body
        if subject:
            self._schemas[f":.{context}:{subject}" if context else subject] = body
        return schema_id

    def build_response(self, path, query):
        match path.split("/")[1:]:
            case ["schemas", "ids", number] if int(number) < 2**31:
                subject = query.get("subject", "")
                key = subject.split(":")[1][1:] if subject.startswith(":.") else "", int(number)
            case ["schemas", "guids", guid] if self.supports_guids:
                key = "", UUID(guid).int
            case ["subjects", subject, "versions", "1"]:
                key = unquote(subject)
            case _:
                return PLAIN_NOT_FOUND
        if not (body := self._schemas.get(key)):
            return 404, {"error_code": 40403 if isinstance(key, tuple) else 40401, "message": "no"}
        if body["schemaType"] == "PROTOBUF" and query.get("format") != "serialized":
            return 200, body | {"schema": 'syntax = "proto3";'}
        return 200, body


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.failure == "disconnect":
            return
        path, _, query = self.path.partition("?")
        status, body = server.build_response(path, dict(parse_qsl(query)))
        if server.failure:
            status, body = server.failure, {"error_code": server.failure, "message": "no"}
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        if server.failure and server.retry_after:
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()
        self.wfile.write(orjson.dumps(body))

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_registry():
    with MockRegistry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def encode_avro(schema, record):
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, record)
    return payload.getvalue()


def encode_id_prefix(schema_id):
    return b"\0" + schema_id.to_bytes(4)


def encode_guid_prefix(schema_id):
    return b"\1" + schema_id.to_bytes(16)
