"""A range of a topic in one blob: settings, initial state, records and their expected output."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import orjson

from shoal.decoding.batch import Batch
from shoal.errors import ShoalError, StateError
from shoal.migration import StateFormat
from shoal.numeric.arrays import IntArray
from shoal.pipeline.output import Output
from shoal.pipeline.pipeline import ALGORITHM_VERSION, Pipeline
from shoal.settings.load import PipelineSettings, validate_settings
from shoal.state import State, pack_state, unpack_state

_FORMAT = StateFormat("the fixture", [lambda state: state | {"algorithm_version": 1}])


class StoredMessages(list[dict[str, Any]]):
    """A list of expected output that knows its algorithm version, so that `assert_matches` can
    report the version when it receives only `expected.events`, for example."""

    def __init__(self, messages: Iterable[dict[str, Any]], algorithm_version: int) -> None:
        super().__init__(messages)
        self.algorithm_version = algorithm_version


@dataclass
class Results:
    """The output of a range of records, as the dicts that the topics would carry."""

    assignments: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    rejections: list[dict[str, Any]] = field(default_factory=list)

    def add_output(self, output: Output) -> None:
        self.assignments += map(orjson.loads, output.assignments)
        self.events += orjson.loads(orjson.dumps(output.events))
        self.rejections += (orjson.loads(rejection.value) for rejection in output.rejections)

    def to_state(self) -> State:
        return {
            "assignments": self.assignments,
            "events": self.events,
            "rejections": self.rejections,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["assignments"], state["events"], state["rejections"])


@dataclass
class FixturePart:
    """Batches that continue from one state. A task has one part, plus one per id invalidation."""

    partition: int | None
    state: State
    batches: list[Batch] = field(default_factory=list)

    def restore_pipeline(self, settings: PipelineSettings, registry: Any) -> Pipeline:
        state = unpack_state(pack_state(self.state))  # a copy, as the pipeline may modify it
        return Pipeline.from_state(state, settings, self.partition, registry=registry)

    def to_state(self) -> State:
        batches = list(map(_serialize_batch, self.batches))
        return {"partition": self.partition, "state": self.state, "batches": batches}

    @classmethod
    def from_state(cls, state: State) -> Self:
        batches = list(map(_deserialize_batch, state["batches"]))
        return cls(state["partition"], state["state"], batches)


@dataclass
class Fixture:
    settings: PipelineSettings
    parts: list[FixturePart]
    expected: Results = field(default_factory=Results)
    algorithm_version: int = ALGORITHM_VERSION  # the version that computed `expected`

    def run(self, registry: Any = None) -> Results:
        """Cluster the records again, with no broker. Avro and JSON Schema need a `registry`."""
        results = Results()
        for part in self.parts:
            pipeline = part.restore_pipeline(self.settings, registry)
            for batch in part.batches:
                results.add_output(pipeline.process_batch(batch))
        return results

    def update_expected(self, registry: Any = None) -> None:
        """Replace `expected` with the output of the installed algorithm version."""
        self.expected, self.algorithm_version = self.run(registry), ALGORITHM_VERSION

    def omit_earlier_text(self, registry: Any = None) -> None:
        """Remove the text that was copied from records before the fixture's range. Events may
        quote that text in `notes`, so `expected` is recomputed."""
        for part in self.parts:
            pipeline = part.restore_pipeline(self.settings, registry)
            if pipeline.is_buffering:
                raise ShoalError(
                    "cannot omit earlier text: the range starts among the first records of the"
                    " stream, which are stored whole until the fields are chosen; start the range"
                    " at the first record, or later"
                )
            for model in pipeline.models.values():
                model.clear_copied_fields()
            part.state = pipeline.to_state()
        self.update_expected(registry)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fixture to `path` atomically."""
        target = Path(path).resolve()  # a symbolic link keeps pointing at the fixture
        try:
            with TemporaryDirectory(dir=target.parent) as directory:
                temporary_path = Path(directory, target.name)
                temporary_path.write_bytes(self.to_bytes())
                if target.exists():
                    shutil.copymode(target, temporary_path)
                temporary_path.replace(target)
        except OSError as error:
            raise ShoalError(f"cannot write {path}: {error.strerror}") from None

    def to_bytes(self) -> bytes:
        state = {
            "settings": self.settings.model_dump(mode="json"),
            "parts": [part.to_state() for part in self.parts],
            "expected": orjson.dumps(self.expected.to_state()),
            "algorithm_version": self.algorithm_version,
        }
        return pack_state(_FORMAT.add_version(state))

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        state = _FORMAT.upgrade_state(unpack_state(blob))
        try:
            parts = list(map(FixturePart.from_state, state["parts"]))
            settings = validate_settings(PipelineSettings, state["settings"])
            version = state["algorithm_version"]
            expected = {
                kind: StoredMessages(messages, version)
                for kind, messages in orjson.loads(state["expected"]).items()
            }
            return cls(settings, parts, Results.from_state(expected), version)
        except LookupError, TypeError:
            raise StateError(
                "this is not a fixture; make one with `shoal replay --export`"
            ) from None


def _serialize_batch(batch: Batch) -> State:
    return {
        "values": _join_items(batch.values),
        "keys": _join_items(batch.keys),
        "partition": batch.partition,
        "offset": batch.offset,
        "time": batch.time,
    }


def _deserialize_batch(state: State) -> Batch:
    values, keys = _split_items(*state["values"]), _split_items(*state["keys"])
    return Batch(values, keys, state["partition"], state["offset"], state["time"])


def _join_items(items: Sequence[bytes | None]) -> list[bytes | IntArray]:
    """Return the concatenated `items`, and the size of each, with -1 for None."""
    sizes = np.array([-1 if item is None else len(item) for item in items], np.int64)
    return [b"".join(filter(None, items)), sizes]


def _split_items(data: bytes, sizes: IntArray) -> list[bytes | None]:
    ends = np.maximum(sizes, 0).cumsum().tolist()
    pairs = zip(sizes.tolist(), ends, strict=True)
    return [None if size < 0 else data[end - size : end] for size, end in pairs]
