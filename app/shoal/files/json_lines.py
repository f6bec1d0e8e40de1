"""JSON Lines, indented JSON and GeoJSON. Lines are passed on unparsed, like Kafka values."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import Any

import orjson

from shoal.errors import InputError
from shoal.files.source import MAX_LINE_CHARACTERS, Source, UnreadableRow

# The first line of an array of records, of an indented object, or of a GeoJSON collection.
_DOCUMENT_START = re.compile(
    r'\[\s*([\[{]|\]?$)|\{$|\{.*"FeatureCollection"|\{\s*"features"\s*:\s*\[\s*($|\{\s*"geometry")'
)
_MAX_DETECTION_CHARACTERS = 2000
_SEPARATORS = re.compile(r"[\s\x1e]*")  # 0x1E precedes each item of a JSON text sequence
_COORDINATE_NAMES = ("longitude", "latitude", "altitude")
_BLOCK_ROWS = 4096


def read_json(source: Source, has_features: bool = False) -> Iterator[list[bytes]]:
    # A line with invalid UTF-8 keeps its bytes, so only that record is rejected.
    blocks = source.read_lines(errors="surrogateescape")
    first_block = next((block for block in blocks if any(map(str.strip, block))), [])
    first_line = next(filter(None, map(str.strip, first_block)), "")
    blocks = chain([first_block], blocks)
    is_unfinished_feature = has_features and not first_line.endswith("}")
    if is_unfinished_feature or _DOCUMENT_START.match(first_line[:_MAX_DETECTION_CHARACTERS]):
        records = _read_documents(blocks, has_features)
        yield from map(list, batched(records, _BLOCK_ROWS, strict=False))
    elif has_features:
        for block in blocks:
            yield [row for line in block if line.strip() for row in _read_feature_line(line)]
    else:
        for block in blocks:
            yield [line.encode(errors="surrogateescape") for line in block if line.strip()]


def read_geojson(source: Source) -> Iterator[list[bytes]]:
    return read_json(source, has_features=True)


def _read_documents(blocks: Iterable[list[str]], has_features: bool) -> Iterator[bytes]:
    """Yield the records of consecutive JSON documents, each of which may span lines."""
    text, decoder, position = _join_lines(blocks), json.JSONDecoder(), 0
    while (position := _skip_separators(text, position)) < len(text):
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
        except RecursionError, ValueError:
            raise InputError("a record is nested too deeply, or has too long a number") from None
        yield from _split_document(document, has_features)


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _join_lines(blocks: Iterable[list[str]]) -> str:
    parts, length = [], 0
    for block in blocks:
        parts.append("\n".join(block))
        length += len(parts[-1])
        if length > MAX_LINE_CHARACTERS:
            raise InputError(
                "the JSON exceeds 64 MB; convert it to JSON Lines with `jq -c '.[]'`, or"
                " GeoJSON with `jq -c '.features[]'` and --format geojson"
            )
    return "\n".join(parts)


def _read_feature_line(line: str) -> list[bytes]:
    try:
        return list(_split_document(orjson.loads(line.strip()), has_features=True))
    except orjson.JSONDecodeError:
        return [UnreadableRow(line, "the line is not valid JSON")]


def _split_document(document: Any, has_features: bool) -> Iterator[bytes]:
    match document:
        case {"type": "FeatureCollection", "features": [*features]}:
            return map(_convert_feature, features)
    items = document if isinstance(document, list) else [document]
    return map(_convert_feature if has_features else _serialize_record, items)


def _convert_feature(feature: Any) -> bytes:
    """Return a Point feature as its id, its properties and its named coordinates."""
    match feature:
        case {"geometry": {"type": "Point", "coordinates": [_, _, *_] as coordinates}}:
            record = {"id": feature["id"]} if "id" in feature else {}
            if isinstance(feature.get("properties"), dict):
                record |= feature["properties"]
            return _serialize_record(
                record | dict(zip(_COORDINATE_NAMES, coordinates, strict=False))
            )
        case {"geometry": {"type": str(geometry_type)}} if geometry_type != "Point":
            return UnreadableRow("", f"the geometry is {geometry_type[:30]}, not Point")
    return UnreadableRow("", "the feature has no position")


def _serialize_record(record: Any) -> bytes:
    # Unlike orjson, it keeps Infinity and invalid text for the pipeline to reject by field name.
    return json.dumps(record, ensure_ascii=False).encode(errors="surrogatepass")
