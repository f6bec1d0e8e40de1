"""Protobuf, with message types from Schema Registry or from a descriptor file."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

# The import registers the files that the registry treats as built in, such as google/type.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from shoal.decoding.deserializer import DeserializedRecord
from shoal.decoding.framing import has_prefix, split_prefix
from shoal.decoding.protobuf_fields import create_converter
from shoal.decoding.registry import MAX_CACHED_SCHEMAS, SchemaRegistry
from shoal.errors import SettingsError

type Parser = Callable[[bytes], DeserializedRecord]


class RegistryProtobufDeserializer:
    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        self._get_file = lru_cache(MAX_CACHED_SCHEMAS)(self._load_file)
        self._get_parser = lru_cache(MAX_CACHED_SCHEMAS)(self._load_parser)

    def deserialize_value(self, value: bytes) -> DeserializedRecord:
        prefix, indexes, payload = _split_message(value)
        return self._get_parser(prefix, indexes)(payload)

    def _load_parser(self, prefix: bytes, indexes: tuple[int, ...]) -> Parser:
        file, pool = self._get_file(prefix)
        names, messages = [file.package] if file.package else [], file.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return _create_parser(pool.FindMessageTypeByName(".".join(names)))

    def _load_file(self, prefix: bytes) -> tuple[FileDescriptorProto, Any]:
        schema = self._registry.fetch_schema(prefix, "protobuf")
        texts = self._registry.fetch_references(schema, "protobuf") | {"root": schema.schema_str}
        files = [FileDescriptorProto.FromString(base64.b64decode(text)) for text in texts.values()]
        for file, name in zip(files, texts, strict=True):
            file.name = name  # the registry names every file `default`
        return files[-1], _build_pool(files)


class DescriptorProtobufDeserializer:
    def __init__(self, path: str, message_name: str | None) -> None:
        try:
            files = FileDescriptorSet.FromString(Path(path).read_bytes()).file
            pool, last_file = _build_pool(files), files[-1]
        except OSError as error:
            raise SettingsError(
                f"cannot read protobuf_descriptor {path}: {error.strerror}"
            ) from None
        except DecodeError, LookupError, TypeError:
            raise SettingsError(
                f"protobuf_descriptor {path} is not a complete descriptor set; create it with"
                " protoc --include_imports --descriptor_set_out"
            ) from None
        messages = pool.FindFileByName(last_file.name).message_types_by_name.values()
        names = sorted(message.full_name for message in messages)
        try:
            name = message_name or (names[0] if len(names) == 1 else "")
            self._parse = _create_parser(pool.FindMessageTypeByName(name))
        except KeyError:
            raise SettingsError(
                f"set protobuf_message to a message type of {path}, such as {', '.join(names[:10])}"
            ) from None

    def deserialize_value(self, value: bytes) -> DeserializedRecord:
        # A message cannot start with a magic byte, which would be the tag of field number 0.
        return self._parse(_split_message(value)[2] if has_prefix(value) else value)


def _split_message(value: bytes) -> tuple[bytes, tuple[int, ...], bytes]:
    """Return the prefix, the path of indexes to the message type in its file, and the payload."""
    prefix, payload = split_prefix(value)
    if payload[0] == 0:  # the abbreviation of the first message type
        return prefix, (0,), payload[1:]
    schema_id = SchemaId("PROTOBUF")
    payload = schema_id.from_bytes(io.BytesIO(value)).read()
    indexes = tuple(schema_id.message_indexes or ())
    if min(indexes) < 0:
        raise ValueError("a message index is negative")
    return prefix, indexes, payload


def _build_pool(files: Sequence[FileDescriptorProto]) -> Any:
    """Return a descriptor pool of `files` and the built-in files that they import."""
    pool, added_names = descriptor_pool.DescriptorPool(), set()
    files_by_name = {file.name: file for file in files}

    def add_files(names: Iterable[str]) -> None:
        for name in names:
            if name not in added_names:
                added_names.add(name)
                file = files_by_name.get(name) or FileDescriptorProto.FromString(
                    descriptor_pool.Default().FindFileByName(name).serialized_pb
                )
                add_files(file.dependency)
                pool.Add(file)

    add_files(files_by_name)
    return pool


def _create_parser(descriptor: Any) -> Parser:
    parse_message = message_factory.GetMessageClass(descriptor).FromString
    convert_message = create_converter(descriptor, {})
    return lambda payload: convert_message(parse_message(payload))
