"""Schema Registry's wire format: a magic byte and a schema id or GUID, then the payload."""

from collections.abc import Mapping, Sequence

from shoal.errors import InputError

_SCHEMA_ID_HEADER = "__value_schema_id"
_PREFIX_BYTES = {b"\0": 5, b"\1": 17}  # by magic byte: it and a schema id or GUID

type HeaderValue = str | bytes | None
type Headers = Sequence[tuple[str, HeaderValue]] | Mapping[str, HeaderValue] | None


def attach_schema_id(value: bytes | None, headers: Headers) -> bytes | None:
    """Return `value` with its schema id in the prefix, if the producer put it in a header.

    The header holds the same bytes as a prefix, so nothing downstream needs the headers.
    """
    if value is None or not headers:
        return value
    prefix = dict(headers).get(_SCHEMA_ID_HEADER)  # the last one, as in the Java client
    return prefix + value if isinstance(prefix, bytes) else value


def has_prefix(value: bytes) -> bool:
    return value[:1] in _PREFIX_BYTES


def split_prefix(value: bytes) -> tuple[bytes, bytes]:
    """Return the prefix and the payload."""
    size = _PREFIX_BYTES.get(value[:1])
    if size is None or len(value) < size:
        raise InputError("the record has no Schema Registry prefix; check the setting format")
    return value[:size], value[size:]
