"""The `Deserializer` protocol, and the loading of a user's implementation."""

import pkgutil
from typing import Any, Protocol, runtime_checkable

from shoal.decoding.registry import SchemaRegistry
from shoal.errors import SettingsError

type DeserializedRecord = dict[str, Any] | list[Any] | bytes


@runtime_checkable
class Deserializer(Protocol):
    """Converts Kafka values to records. The result must depend on the value alone."""

    def deserialize_value(self, value: bytes) -> DeserializedRecord:
        """Return a dict of fields, a list of numbers, or the JSON text of either.

        Raise `shoal.errors.InputError` to reject the record with that message as the reason.
        `ConnectionError` and `TimeoutError` cause a retry; any other exception rejects it.
        """
        ...


def load_deserializer(path: str) -> Deserializer:
    """Instantiate the class at `path`, which has the form `module:Class`."""
    try:
        implementation = pkgutil.resolve_name(path)
        # A saved model names its deserializer, so nothing but a deserializer may be called.
        if isinstance(implementation, type) and issubclass(implementation, Deserializer):
            return implementation()
    except Exception as error:  # the user's module may raise any exception type
        cause = str(error) if isinstance(error, ImportError) else type(error).__name__
        raise SettingsError(
            f"cannot load deserializer {path} ({cause}); it must be on PYTHONPATH, and its"
            " constructor must take no arguments"
        ) from error
    raise SettingsError(
        f"deserializer {path} is not a class with a method deserialize_value(value)"
    )


def require_registry(format_name: str, client: Any) -> SchemaRegistry:
    """Return `client`, which may be a `SchemaRegistryClient`, as a `SchemaRegistry`."""
    if client is None:
        alternative = " or protobuf_descriptor" if format_name == "protobuf" else ""
        raise SettingsError(
            f"format {format_name} needs the setting schema_registry.url{alternative}"
        )
    return client if isinstance(client, SchemaRegistry) else SchemaRegistry(client)
