"""Schema lookups, which distinguish an invalid record from an outage and from a wrong URL.

The `InputError` messages are rejection reasons and must not change; see `shoal.decoding`.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any
from uuid import UUID

from shoal.errors import InputError, SettingsError, ShoalError

MISS_TTL_S = 5.0  # short, because the id may be registered later
MAX_RETRY_AFTER_S = 300.0
MAX_CACHED_SCHEMAS = 1000
_MAX_CACHED_MISSES = 10_000
_PROBE_ID = 2**31 - 1
_NOT_FOUND_CODES = (40401, 40402, 40403)  # subject, version, schema
_INVALID_REQUEST_STATUSES = (400, 404, 422)
_NUMERIC_SUFFIXES = ("timeout", "retries", "capacity", ".ms", ".sec")  # settings are strings
_NOT_FOUND_REASON = "the record's schema is not in the registry; check schema_registry.url"
_FORMATS = {"AVRO": "avro", "JSON": "json_schema", "PROTOBUF": "protobuf"}  # by schema type


class RegistryUnavailableError(ShoalError):
    """The registry failed and the record may be valid: retry the same batch later."""

    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s  # the delay that the registry requested


def create_registry_client(config: Mapping[str, Any]) -> SchemaRegistry:
    """Create a client with a short timeout and no retries, so that the caller can keep its group
    membership during a registry outage."""
    try:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        properties = {"max.retries": 0, "timeout": 3} | {
            key: int(value) if key.endswith(_NUMERIC_SUFFIXES) else value
            for key, value in config.items()
            if key != "subject"
        }
        client: Any = SchemaRegistryClient(properties)
    except ImportError:
        raise SettingsError(
            "Schema Registry needs an extra: install shoal[avro], shoal[json-schema]"
            " or shoal[protobuf]"
        ) from None
    except ValueError, TypeError, OSError:
        # The client's error message may contain a setting's value, such as a password.
        raise SettingsError(
            "setting schema_registry is not valid; it needs url, and takes subject and the"
            " properties of confluent-kafka's SchemaRegistryClient"
        ) from None
    registry = SchemaRegistry(client, config.get("subject"))
    # The client's exceptions omit the response headers.
    client._rest_client.session.event_hooks["response"].append(registry.record_retry_after)
    return registry


class SchemaRegistry:
    """Wraps confluent-kafka's `SchemaRegistryClient`, whose schema objects it returns."""

    def __init__(self, client: Any, subject: str | None = None) -> None:
        self._client, self._subject = client, subject
        self._miss_deadlines: dict[bytes, float] = {}  # by prefix
        self._retry_deadline = 0.0
        self._has_responded = False

    def fetch_schema(self, prefix: bytes, format_name: str) -> Any:
        """Return the schema that a wire `prefix` identifies, which must be of `format_name`."""
        if self._miss_deadlines.get(prefix, 0) > time.monotonic():
            raise InputError(_NOT_FOUND_REASON)
        encoding = _get_encoding(format_name)
        if prefix[0]:
            request = partial(self._client.get_schema_by_guid, str(UUID(bytes=prefix[1:])))
        else:
            request = partial(self._client.get_schema, int.from_bytes(prefix), self._subject)
        try:
            schema = self._send_request(partial(request, encoding))
        except _NotFoundError:
            if len(self._miss_deadlines) >= _MAX_CACHED_MISSES:
                self._miss_deadlines.clear()
            self._miss_deadlines[prefix] = time.monotonic() + MISS_TTL_S
            raise
        actual_format = _FORMATS.get(schema.schema_type or "AVRO", "unknown")
        if actual_format != format_name:
            raise InputError(f"the record's schema is {actual_format}; check the setting format")
        return schema

    def fetch_references(self, schema: Any, format_name: str) -> dict[str, str]:
        """Return the text of each schema that `schema` depends on, by name, dependencies first."""
        texts: dict[str, str] = {}
        visited_names: set[str] = set()
        encoding = _get_encoding(format_name)

        def visit_references(parent: Any) -> None:
            for reference in parent.references or ():
                if reference.name not in visited_names:
                    visited_names.add(reference.name)
                    child = self.fetch_version(
                        reference.subject, reference.version, encoding
                    ).schema
                    visit_references(child)
                    texts[reference.name] = child.schema_str

        visit_references(schema)
        return texts

    def fetch_version(self, subject: str, version: int, encoding: str | None = None) -> Any:
        if self._subject and self._subject.startswith(":.") and not subject.startswith(":."):
            subject = f":{self._subject.split(':')[1]}:{subject}"  # relative to the context
        request = partial(self._client.get_version, subject, version, True, encoding)
        return self._send_request(request)

    def record_retry_after(self, response: Any) -> None:
        if response.status_code in (429, 503):
            delay_s = _parse_retry_after(response.headers.get("Retry-After", ""))
            self._retry_deadline = time.monotonic() + min(delay_s, MAX_RETRY_AFTER_S)

    def _send_request(self, request: Callable[[], Any]) -> Any:
        with suppress(_InvalidRequestError):
            return self._call_client(request)
        # The URL is wrong, or a stray record made a request that this registry does not support:
        # a GUID, or an id past 2^31. A request that every registry supports distinguishes them.
        self._probe_registry()
        try:
            return self._call_client(request)  # the first failure may have been a proxy's
        except _InvalidRequestError:
            raise _NotFoundError(_NOT_FOUND_REASON) from None

    def _probe_registry(self) -> None:
        try:
            with suppress(_NotFoundError):
                self._call_client(partial(self._client.get_schema, _PROBE_ID))
        except _InvalidRequestError as error:
            if self._has_responded:
                raise _create_outage_error(str(error)) from None
            raise SettingsError(
                f"schema_registry.url is not a Schema Registry ({error} for /schemas/ids/N);"
                " correct its host and path"
            ) from None

    def _call_client(self, request: Callable[[], Any]) -> Any:
        if delay_s := self._get_retry_delay_s():
            raise _create_outage_error("it asked for a pause", delay_s)
        try:
            result = request()
        except Exception as error:  # the client passes on its HTTP library's exception types
            status = getattr(error, "http_status_code", None)
            cause = f"HTTP {status}" if status else type(error).__name__
            if getattr(error, "error_code", None) in _NOT_FOUND_CODES:
                self._has_responded = True
                raise _NotFoundError(_NOT_FOUND_REASON) from None
            if status in _INVALID_REQUEST_STATUSES:
                raise _InvalidRequestError(cause) from None
            raise _create_outage_error(cause, self._get_retry_delay_s(), status) from None
        self._has_responded = True
        return result

    def _get_retry_delay_s(self) -> float | None:
        delay_s = self._retry_deadline - time.monotonic()
        return delay_s if delay_s > 0 else None


class _NotFoundError(InputError):
    """The registry works, and has no such schema."""


class _InvalidRequestError(Exception):
    """The server refused the request's path, with no Schema Registry error code."""


def _get_encoding(format_name: str) -> str | None:
    return "serialized" if format_name == "protobuf" else None  # a descriptor, not .proto text


def _parse_retry_after(text: str) -> float:
    """Return the delay in seconds, given as a number or an HTTP date, or 0 if it is invalid."""
    if text.isdecimal():
        return float(text)
    try:
        return parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return 0


def _create_outage_error(
    cause: str, retry_after_s: float | None = None, status: int | None = None
) -> RegistryUnavailableError:
    remedy = "its credentials" if status in (401, 403) else "that it is up, and schema_registry.url"
    if retry_after_s or status == 429:
        remedy = "its rate limit"
    message = f"Schema Registry cannot be used ({cause}); check {remedy}"
    return RegistryUnavailableError(message, retry_after_s)
