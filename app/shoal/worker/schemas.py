"""A JSON Schema for each topic. `python -m shoal.worker.schemas DIRECTORY` writes them."""

import sys
from pathlib import Path
from typing import Any

import orjson
from pydantic import ConfigDict, TypeAdapter

from shoal.history.messages import Assignment, Event, Member, Rejection, SnapshotHeader
from shoal.kafka.journal import Entry, Progress

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_RECORD_TYPES = {
    "assignments": Assignment,
    "events": Event,
    "members": Member,
    "rejected": Rejection,
    "snapshots": SnapshotHeader,
    "order": Entry,
    "state": Progress,
}


def build_schemas() -> dict[str, dict[str, Any]]:
    """Return the schemas, keyed by topic name suffix."""
    return {
        suffix: {"$schema": _DIALECT, "title": f"NAME.{suffix}", **_build_schema(record_type)}
        for suffix, record_type in _RECORD_TYPES.items()
    }


def _build_schema(record_type: Any) -> dict[str, Any]:
    # Wrapped in a list because pydantic takes no configuration for a bare TypedDict.
    config = ConfigDict(use_attribute_docstrings=True)
    list_schema = TypeAdapter(list[record_type], config=config).json_schema()
    return {**list_schema["items"], "$defs": list_schema["$defs"]}


def write_schemas(output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    for suffix, schema in build_schemas().items():
        (output_directory / f"{suffix}.json").write_bytes(orjson.dumps(schema, option=options))


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
