"""The reference parser: converts one record's values, or raises the rejection reason.

`scan.py` is a fast path with identical results. The `InputError` messages are rejection reasons and
must not change; see `shoal.decoding`.
"""

import base64
import binascii
import json
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from shoal.errors import InputError
from shoal.text import parse_number

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_PATH_BYTES = 1024
MAX_MAGNITUDE = 1e19  # its square still fits a float32
MAX_NAME_CHARS = 200
MAX_COPY_CHARS = 1000
VECTOR_FIELD = "vector"  # the field name given to a record that is a bare vector
WRONG_LENGTH = "has the wrong length"

type FlatRecord = dict[str, Any]  # values by dotted path, including nested objects

_MISSING_MARKERS = frozenset({"", "na", "n/a", "nan", "null", "none"})
TOO_DEEP_REASON = f"the record is nested more than {MAX_DEPTH} deep"


def check_size(value: bytes) -> None:
    if len(value) > MAX_RECORD_BYTES:
        raise InputError(f"the record is larger than {MAX_RECORD_BYTES:,} bytes")


def parse_document(document: bytes) -> FlatRecord:
    record = load_json(document)
    if isinstance(record, list):
        record = {VECTOR_FIELD: record}
    if not isinstance(record, dict):
        raise InputError("the record is not a JSON object or array")
    flat_record: FlatRecord = {}
    _flatten_object(record, "", 1, flat_record)
    return flat_record


def load_json(document: bytes) -> Any:
    try:
        return orjson.loads(document)
    except orjson.JSONDecodeError:
        if document[:1] in (b"\x00", b"\x01"):
            raise InputError(
                "the record is not JSON; for Schema Registry set format to avro, json_schema or"
                " protobuf"
            ) from None
    # Python producers write NaN and Infinity. Parsing them lets the reason name the field.
    try:
        record = json.loads(document.decode("utf-8-sig"), parse_int=_parse_integer)
        json.dumps(record, ensure_ascii=False).encode()  # raises on an unpaired surrogate
    except RecursionError:
        raise InputError(TOO_DEEP_REASON) from None
    except UnicodeError:
        raise InputError("the record is not valid UTF-8") from None
    except ValueError:
        raise InputError("the record is not valid JSON") from None
    return record


def serialize_json(record: Any, default: Callable[[Any], Any]) -> bytes:
    """Serialize a record of Python objects as a document. Raise `TypeError` or `ValueError` if
    it is not serializable."""
    document = orjson.dumps(record, default=default, option=orjson.OPT_NON_STR_KEYS)
    # orjson serializes infinity as null, which would be read as a missing value.
    return json.dumps(record, default=default).encode() if b"null" in document else document


def convert_to_json_value(value: Any) -> Any:
    """The `default` hook of JSON serialization, for values read from Avro or Parquet."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, bytes):  # the encoding that `base64_fields` reads
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _parse_integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else float(digits)


def _flatten_object(
    record: dict[str, Any], prefix: str, depth: int, flat_record: FlatRecord
) -> None:
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP_REASON)
    for key, value in record.items():
        path = prefix + key
        if len(path) > MAX_PATH_BYTES:
            raise InputError(f"a field's name is longer than {MAX_PATH_BYTES} characters")
        flat_record[path] = value
        if type(value) is dict:
            _flatten_object(value, path + ".", depth + 1, flat_record)
        elif type(value) is list:
            _check_depth(value, depth + 1)


def _check_depth(values: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP_REASON)
    if not {list, dict}.isdisjoint(map(type, values)):
        for value in values:
            if isinstance(value, list | dict):
                _check_depth(value.values() if isinstance(value, dict) else value, depth + 1)


def get_field(flat_record: FlatRecord, name: str) -> Any:
    """Return the value of field `name`, or None. `position.0` is item 0 of the array `position`."""
    if name in flat_record:
        return flat_record[name]
    parent, _, index = name.rpartition(".")
    items = flat_record.get(parent)
    if isinstance(items, list) and index.isdecimal() and int(index) < len(items):
        return items[int(index)]
    return None


def format_field_name(name: str) -> str:
    """Format a field name for a message: at most 80 characters, with control characters escaped."""
    return name if name.isprintable() and 0 < len(name) <= 80 else repr(name[:80])


def make_field_error(name: str, predicate: str) -> InputError:
    return InputError(f"field {format_field_name(name)} {predicate}")


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_MARKERS
    return value is None or value != value


def to_number(name: str, value: Any) -> float:
    number = parse_number(value)
    if number is None:
        raise make_field_error(name, _describe_non_number(value))
    if math.isinf(number):
        raise make_field_error(name, "is infinite; missing=typical can replace it")
    if abs(number) > MAX_MAGNITUDE:
        raise make_field_error(name, f"is too large: the limit is {MAX_MAGNITUDE:g}")
    return number + 0.0  # normalizes -0.0 to 0.0


def _describe_non_number(value: Any) -> str:
    if is_missing(value):
        description = {type(None): "missing or null", str: "empty or NaN", float: "NaN"}[
            type(value)
        ]
        return f"is {description}; the setting missing can fill it in"
    type_names = {bool: "true or false", str: "text", list: "an array", dict: "an object"}
    remedy = "; if it is a category, set categorical" if isinstance(value, str) else ""
    return f"is {type_names[type(value)]}, not a number{remedy}"


def to_vector(name: str, value: Any, width: int) -> list[float]:
    if not isinstance(value, list):
        raise make_field_error(name, "is missing or null" if value is None else "is not an array")
    if len(value) != width:
        raise make_field_error(name, f"{WRONG_LENGTH}: {len(value)} numbers, not {width}")
    return [to_number(name, item) for item in value]


def decode_base64(text: str | bytes) -> bytes:
    try:
        return binascii.a2b_base64(text.strip(), strict_mode=True)
    except ValueError:
        raise InputError("is not valid base64") from None


def unpack_floats(packed: bytes) -> list[float]:
    if len(packed) % 4:
        raise InputError("is not packed float32: its length is not a multiple of 4")
    floats: list[float] = np.frombuffer(packed, "<f4").tolist()
    return floats


def to_label(name: str, value: Any) -> str | None:
    """Convert `value` to a record id, category or model name. 80, 80.0 and "80" give one label."""
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    if len(text) > MAX_NAME_CHARS:
        raise make_field_error(name, f"is longer than {MAX_NAME_CHARS} characters")
    return text


def key_to_name(key: bytes | None, setting: str) -> str:
    """Convert a record key to the name of a model or an entity, for `setting`. Distinct keys give
    distinct names."""
    if not key:
        raise InputError(f"the record has no key, and {setting} is key")
    text = key.decode(errors="surrogateescape")
    if not text.isprintable() or text.startswith("hex:"):
        text = "hex:" + key.hex()
    if len(text) > MAX_NAME_CHARS:
        raise InputError(f"the key is too long for {setting}: the limit is {MAX_NAME_CHARS}")
    return text


def truncate_value(value: Any) -> Any:
    """Truncate a copied field to `MAX_COPY_CHARS`, which bounds the size of events."""
    if isinstance(value, list | dict):
        text = orjson.dumps(value).decode()
        return value if len(text) <= MAX_COPY_CHARS else truncate_value(text)
    if isinstance(value, str) and len(value) > MAX_COPY_CHARS:
        return value[: MAX_COPY_CHARS - 1] + "…"
    return value
