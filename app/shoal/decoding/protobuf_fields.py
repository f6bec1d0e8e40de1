"""Conversion of a Protobuf message to a dict of fields.

`json_format.MessageToDict` is not used: it writes 64-bit integers and durations as text, and is
pure Python that inspects the descriptor again for every value.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from operator import attrgetter, itemgetter
from typing import Any

from google.protobuf.json_format import MessageToDict

type Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_to_list = itemgetter(slice(None))  # faster than `list`, which iterates


def _convert_timestamp(message: Any) -> datetime | str:
    try:
        return _EPOCH + timedelta(0, message.seconds, message.nanos // 1000)
    except OverflowError:  # the record is rejected only if this field is used
        return "invalid timestamp"


def _convert_decimal(message: Any) -> float:
    return float(Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}"))


_WRAPPED_TYPES = (
    "Double",
    "Float",
    "Int64",
    "UInt64",
    "Int32",
    "UInt32",
    "Bool",
    "String",
    "Bytes",
)
_WELL_KNOWN_CONVERTERS: dict[str, Converter] = {
    "google.protobuf.Timestamp": _convert_timestamp,
    "google.protobuf.Duration": lambda message: message.seconds + message.nanos / 1e9,
    "confluent.type.Decimal": _convert_decimal,
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED_TYPES},
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
}


def create_converter(descriptor: Any, converters: dict[str, Converter]) -> Converter:
    """Return the converter for a message type. `converters` holds those already created, by type
    name, which lets a type refer to itself."""
    name = descriptor.full_name
    if known_converter := _WELL_KNOWN_CONVERTERS.get(name) or converters.get(name):
        return known_converter
    fields: list[tuple[str, bool, Converter | None]] = []

    def convert_message(message: Any) -> dict[str, Any]:
        record = {}
        for field_name, is_optional, convert_value in fields:
            if not is_optional or message.HasField(field_name):
                value = getattr(message, field_name)
                record[field_name] = convert_value(value) if convert_value else value
        return record

    converters[name] = convert_message
    for field in descriptor.fields:
        # A proto3 scalar is omitted from the wire when it is 0, so only a field that tracks
        # presence can be missing. A proto2 field with a declared default has that value.
        has_default = field.has_default_value and not field.containing_oneof
        is_optional = field.has_presence and not has_default
        fields.append((field.name, is_optional, _create_field_converter(field, converters)))
    return convert_message


def _create_field_converter(field: Any, converters: dict[str, Converter]) -> Converter | None:
    """Return None if the field's value needs no conversion."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert = _create_item_converter(field.message_type.fields_by_name["value"], converters)
        # Sorted, because a map's iteration order varies between processes.
        return lambda items: {
            key: convert(items[key]) if convert else items[key] for key in sorted(items)
        }
    convert_item = _create_item_converter(field, converters)
    if not field.is_repeated:
        return convert_item
    return (lambda items: list(map(convert_item, items))) if convert_item else _to_list


def _create_item_converter(field: Any, converters: dict[str, Converter]) -> Converter | None:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number) or f"UNKNOWN_{number}"
    return create_converter(field.message_type, converters) if field.message_type else None
